//! Some columns of a CSV file, which may have been through a spreadsheet.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use csv_core::{ReadRecordResult, ReaderBuilder};

use super::raw::Extent;
use crate::fields::{Calendar, time_of_day};

const MOST_BYTES: u64 = 1 << 30;
const MOST_ROW_BYTES: usize = 1 << 16;
const MOST_COLUMNS: usize = 1024;
/// The header is within this many bytes, perhaps below a title.
const HEAD: usize = 4096;
const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

pub struct Row<const N: usize> {
    pub line: usize,
    pub cells: [String; N],
}

pub struct Sheet<const N: usize> {
    pub rows: Vec<Row<N>>,
}

/// A column's name, however it is capitalised or spaced.
fn plain(name: &str) -> String {
    name.trim_start_matches('\u{feff}').trim().to_lowercase().replace([' ', '-'], "_")
}

/// Whether two of a line's cells name one of the columns. A title may well mention them, but not as cells.
fn is_header(line: &str, columns: &[&str]) -> bool {
    let cells: Vec<_> = line.split(DELIMITERS).map(|cell| plain(&cell.replace('"', ""))).collect();
    columns.iter().filter(|column| cells.contains(&plain(column))).count() >= 2
}

pub fn has_columns(path: &Path, columns: &[&str]) -> bool {
    let head = Extent::whole(path).and_then(|file| file.head(HEAD)).unwrap_or_default();
    // With the zeros gone, UTF-16 is recognised too, and can be refused by name.
    String::from_utf8_lossy(&head).replace('\0', "").split(['\n', '\r']).any(|line| is_header(line, columns))
}

/// With a decimal point or comma, and perhaps as a percentage.
pub fn number(text: &str) -> Option<f64> {
    let value = text.trim().trim_end_matches('%').trim_end().replace(',', ".").replace('−', "-").parse().ok();
    value.filter(|value: &f64| value.is_finite()).map(|value| if text.ends_with('%') { value / 100.0 } else { value })
}

impl<const N: usize> Sheet<N> {
    pub fn read(path: &Path, columns: [&str; N]) -> Result<Self> {
        ensure!(path.metadata()?.len() <= MOST_BYTES, "it is over the limit of 1 GiB");
        let bytes = std::fs::read(path)?;
        let text = String::from_utf8_lossy(&bytes);
        ensure!(!text.contains('\0'), "it is not UTF-8 text: save it as `CSV UTF-8`");
        let lines = || text.split_inclusive(['\n', '\r']);
        let title: usize = lines().take_while(|line| !is_header(line, &columns)).map(str::len).sum();
        ensure!(title < text.len(), "no line names the columns `{}`", columns.join("`, `"));
        let mut rest = text[title..].trim_start_matches('\u{feff}').as_bytes();
        let header = text[title..].split(['\n', '\r']).next().unwrap_or_default();
        let delimiter = DELIMITERS.into_iter().max_by_key(|&mark| header.matches(mark).count());
        let mut reader = ReaderBuilder::new().delimiter(delimiter.unwrap_or(',') as u8).build();

        let (mut cells, mut ends) = (vec![0; MOST_ROW_BYTES], [0; MOST_COLUMNS]);
        let (mut rows, mut places, skipped) = (Vec::new(), None, text[..title].matches('\n').count());
        loop {
            let line = skipped
                + reader.line() as usize
                + rest.iter().take_while(|byte| b"\r\n".contains(byte)).filter(|&&byte| byte == b'\n').count();
            let (mut result, taken, written, mut count) = reader.read_record(rest, &mut cells, &mut ends);
            rest = &rest[taken..];
            if result == ReadRecordResult::InputEmpty {
                // The last line has no ending.
                let last = reader.read_record(&[], &mut cells[written..], &mut ends[count..]);
                (result, count) = (last.0, count + last.3);
            }
            match result {
                ReadRecordResult::Record => {}
                ReadRecordResult::End => return Ok(Self { rows }),
                _ => bail!("line {line} is too long, or has a quote that is never closed"),
            }
            let cell = |place: usize| {
                let range = place.checked_sub(1).map_or(0, |before| ends[before])..ends[place];
                String::from_utf8_lossy(&cells[range]).trim().to_owned()
            };
            let Some(places) = &places else {
                let find = |column| {
                    (0..count)
                        .find(|&place| plain(&cell(place)) == plain(column))
                        .with_context(|| format!("it has no column `{column}`"))
                };
                places = Some(columns.into_iter().map(find).collect::<Result<Vec<_>>>()?);
                continue;
            };
            if (0..count).any(|place| !cell(place).is_empty()) {
                ensure!(places.iter().all(|&place| place < count), "line {line} has only {count} columns");
                rows.push(Row { line, cells: std::array::from_fn(|column| cell(places[column])) });
            }
        }
    }

    /// A column as seconds since 1970. Whether `5/12/19` starts with the month is decided by the whole column.
    pub fn dates(&self, column: usize) -> Result<Vec<f64>> {
        let read = |day_first| self.rows.iter().map(|row| date(&row.cells[column], day_first).ok_or(row)).collect();
        let (row, complaint) = match [false, true].map::<_, Result<Vec<f64>, &Row<N>>>(read) {
            [Ok(one), Ok(other)] => match one.iter().zip(&other).position(|(one, other)| one != other) {
                None => return Ok(one),
                Some(row) => (&self.rows[row], "could start with the month or with the day"),
            },
            [Ok(times), _] | [_, Ok(times)] => return Ok(times),
            [Err(one), Err(other)] => (if one.line > other.line { one } else { other }, "is no date like those above"),
        };
        bail!("line {}: `{}` {complaint}: write dates as 2019-05-12 18:30", row.line, row.cells[column])
    }
}

fn date(text: &str, day_first: bool) -> Option<f64> {
    if let Some(seconds) = Calendar::Standard.parse(text).filter(|_| text.find('-') == Some(4)) {
        return Some(seconds);
    }
    let text = text.to_lowercase();
    let mut words: Vec<_> = text.split([' ', ',', '/', '-']).filter(|word| !word.is_empty()).collect();
    let afternoon = words.pop_if(|word| ["am", "pm"].contains(word)).map(|half| half == "pm");
    let mut clock = time_of_day(words.pop_if(|word| word.contains(':')).unwrap_or_default())?;
    if let Some(afternoon) = afternoon {
        clock = clock % 43_200.0 + if afternoon { 43_200.0 } else { 0.0 };
    }
    let words: Vec<_> = words.iter().flat_map(|word| word.split_terminator('.')).collect();
    let named = |word: &str| MONTHS.iter().position(|month| word.starts_with(month)).map(|month| month as i64 + 1);
    let [year, month, day] = match words[..] {
        [year, month, day] if year.len() == 4 && named(year).is_none() => [year, month, day],
        [day, month, year] if named(month).is_some() || day_first && named(day).is_none() => [year, month, day],
        [month, day, year] => [year, month, day],
        _ => return None,
    };
    let year = year.parse::<i64>().ok().map(|count| if year.len() == 2 { 2000 + count } else { count })?;
    Some(Calendar::Standard.midnight([year, named(month).or(month.parse().ok())?, day.parse().ok()?])? + clock)
}
