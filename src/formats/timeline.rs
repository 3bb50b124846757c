//! The times of files that hold one moment each, from their names, so that a missing file leaves a gap.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use anyhow::{Result, bail};

use crate::fields::Calendar;

pub struct Timeline {
    /// One for each name.
    pub times: Vec<f64>,
    pub units: Option<String>,
}

/// Takes the names' dates; else their numbering, a `step` for each file; else their order.
pub fn of(names: &[&str], step: f64) -> Result<Timeline> {
    let stamps = best_stamps(names);
    let times: Vec<_> = stamps.iter().flatten().map(|&seconds| seconds as f64).collect();
    if times.len() == names.len() {
        let mut seen = HashMap::new();
        for (name, stamp) in names.iter().zip(&stamps) {
            if let Some(other) = seen.insert(stamp, name) {
                bail!("the names of {other} and {name} give the same time, and each file is to be one moment");
            }
        }
        return Ok(Timeline { times, units: Some(Calendar::Standard.units()) });
    }
    let places = numbering(names);
    if places.is_none()
        && 2 * times.len() > names.len()
        && let Some(undated) = stamps.iter().position(Option::is_none)
    {
        bail!("the name of {} holds no date like the other files', so its place in time is unknown", names[undated]);
    }
    let places = places.unwrap_or_else(|| (0..names.len() as u64).collect());
    Ok(Timeline { times: places.iter().map(|&place| place as f64 * step).collect(), units: None })
}

/// The runs of digits in a name.
fn numbers(name: &str) -> Vec<Range<usize>> {
    let mut start = 0;
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|run| {
        start += run.len();
        start - run.len()..start
    });
    runs.filter(|run| name.as_bytes()[run.start].is_ascii_digit()).collect()
}

/// Each name's time, in the way of reading a date that tells the most names apart. A date that all share is no time.
fn best_stamps(names: &[&str]) -> Vec<Option<i64>> {
    let readings: Vec<_> = names.iter().map(|name| stamps(name)).collect();
    let mut distinct: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (&way, &seconds) in readings.iter().flatten() {
        distinct.entry(way).or_default().insert(seconds);
    }
    let best =
        distinct.iter().filter(|(_, times)| times.len() >= names.len().min(2)).max_by_key(|(_, times)| times.len());
    readings.iter().map(|ways| ways.get(best?.0).copied()).collect()
}

/// Every date in a name, by its count of digits and the run that starts it. A date is year, month, day and perhaps
/// hour, minute and second, with at most one character between two of them.
fn stamps(name: &str) -> BTreeMap<(usize, usize), i64> {
    let runs = numbers(name);
    let mut found = BTreeMap::new();
    for first in (0..runs.len()).filter(|&first| runs[first].len() >= 4) {
        let mut digits = String::new();
        for (index, run) in runs.iter().enumerate().skip(first) {
            if !run.len().is_multiple_of(2) || index > first && run.start > runs[index - 1].end + 1 {
                break;
            }
            digits.push_str(&name[run.clone()]);
            found.extend(seconds(&digits).map(|seconds| ((digits.len(), first), seconds)));
        }
    }
    found
}

/// Seconds since 1970 for `YYYYMMDD[hh[mm[ss]]]`. 24:00 is the midnight that ends the day.
fn seconds(digits: &str) -> Option<i64> {
    if !(8..=14).contains(&digits.len()) {
        return None;
    }
    let year = digits[..4].parse().ok().filter(|year| (1800..2400).contains(year))?;
    let [month, day, hour, minute, second] =
        [4, 6, 8, 10, 12].map(|start| digits.get(start..start + 2).and_then(|pair| pair.parse().ok()).unwrap_or(0_i64));
    let midnight = Calendar::Standard.midnight([year, month, day])? as i64;
    let clock = (hour * 60 + minute) * 60 + second;
    (minute < 60 && second < 60 && clock <= 24 * 3600).then_some(midnight + clock)
}

/// Each name's place in a series of names that differ in one number, which mostly rises in equal steps.
fn numbering(names: &[&str]) -> Option<Vec<u64>> {
    let first = names.first()?;
    let counter = |run: Range<usize>| {
        let (before, after) = (&first[..run.start], &first[run.end..]);
        let number = |name: &&str| name.strip_prefix(before)?.strip_suffix(after)?.parse::<u64>().ok();
        names.iter().map(number).collect::<Option<Vec<_>>>()
    };
    let counts = numbers(first).into_iter().find_map(counter)?;
    let mut sorted = counts.clone();
    sorted.sort_unstable();
    let rises: Vec<_> = sorted.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let least = rises.iter().copied().min().filter(|&least| least > 0)?;
    let usual = 2 * rises.iter().filter(|&&rise| rise == least).count() >= rises.len();
    let even = usual && rises.iter().all(|rise| rise.is_multiple_of(least));
    even.then(|| counts.iter().map(|count| (count - sorted[0]) / least).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(names: &[&str]) -> Vec<f64> {
        of(names, 0.5).unwrap().times
    }

    #[test]
    fn dates_are_read_as_people_spell_them() {
        // `date -u -d 2010-08-26 +%s`
        let midnight = 1_282_780_800.0;
        for (names, after) in [
            (["RAD_NL25_5min_201008260000.h5", "RAD_NL25_5min_201008260005.h5"], [0.0, 300.0]),
            (["é 2010-08-26T01:00:30Z.h5", "é 2010-08-26T02:00:00Z.h5"], [3630.0, 7200.0]),
            (["20100826_0005.h5", "20100826_2400.h5"], [300.0, 86400.0]),
            (["2010/08/26/0005.h5", "2010/08/27/0005.h5"], [300.0, 86700.0]),
            (["20100826/201008260005.h5", "20100826/201008260010.h5"], [300.0, 600.0]),
            (["run20100101_valid2010082606.h5", "run20100101_valid2010082612.h5"], [21600.0, 43200.0]),
            (["sst.20100825.h5", "sst.20100826.h5"], [-86400.0, 0.0]),
        ] {
            assert_eq!(times(&names), after.map(|seconds| midnight + seconds), "{names:?}");
        }
    }

    #[test]
    fn a_missing_number_is_a_gap() {
        assert_eq!(times(&["v2_9.h5", "v2_10.h5", "v2_12.h5"]), [0.0, 0.5, 1.5]);
        assert_eq!(times(&["20200101_step100.h5", "20200101_step200.h5", "20200101_step500.h5"]), [0.0, 0.5, 2.0]);
    }

    #[test]
    fn other_names_go_by_their_order() {
        assert_eq!(times(&["a.h5", "b.h5", "c.h5"]), [0.0, 0.5, 1.0]);
        assert_eq!(times(&["0.h5", "113.h5", "240.h5"]), [0.0, 0.5, 1.0]);
    }

    #[test]
    fn a_repeated_or_absent_date_is_refused() {
        let error = |names: &[&str]| of(names, 1.0).err().unwrap().to_string();
        assert!(error(&["201008260000.h5", "201008260005.h5", "201008260005 copy.h5"]).contains("the same time"));
        assert!(error(&["201008260000.h5", "201008260005.h5", "latest.h5"]).contains("latest.h5 holds no date"));
    }
}
