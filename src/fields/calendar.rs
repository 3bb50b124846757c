//! Dates as seconds since 1970, in the calendars that climate models use as well as ours.

const DAY: f64 = 86_400.0;
/// The units of all times that are real dates.
const SECONDS_SINCE_1970: &str = "seconds since 1970-01-01";
const MONTHS: [i64; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Calendar {
    /// Gregorian, and Julian before 15 October 1582.
    Standard,
    Proleptic,
    NoLeap,
    AllLeap,
    Days360,
}

impl Calendar {
    /// By its name in the CF conventions.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.trim().to_lowercase().as_str() {
            "standard" | "gregorian" => Self::Standard,
            "proleptic_gregorian" => Self::Proleptic,
            "noleap" | "365_day" => Self::NoLeap,
            "all_leap" | "366_day" => Self::AllLeap,
            "360_day" | "360" => Self::Days360,
            _ => return None,
        })
    }

    /// The calendar of times that have these units, if they are dates.
    pub fn of_units(units: &str) -> Option<Self> {
        [Self::Proleptic, Self::NoLeap, Self::AllLeap, Self::Days360].into_iter().find(|one| one.units() == units)
    }

    pub fn units(self) -> String {
        let name = match self {
            Self::Standard | Self::Proleptic => return SECONDS_SINCE_1970.to_owned(),
            Self::NoLeap => "noleap",
            Self::AllLeap => "all_leap",
            Self::Days360 => "360_day",
        };
        // Without "since", so that no tool takes them for real dates.
        format!("seconds from 1970-01-01 in the {name} calendar")
    }

    /// The start and the length of a unit, in seconds, of units such as `hours since 2001-12-31T23:00Z`.
    pub fn clock(self, units: &str) -> Option<(f64, f64)> {
        let units = units.to_lowercase();
        let (unit, start) = units.split_once(" since ")?;
        let unit = match unit.trim().trim_end_matches('s') {
            "nanosecond" => 1e-9,
            "microsecond" => 1e-6,
            "millisecond" => 1e-3,
            "second" | "sec" | "" => 1.0,
            "minute" | "min" => 60.0,
            "hour" | "hr" | "h" => 3600.0,
            "day" | "d" => DAY,
            "month" if self == Self::Days360 => 30.0 * DAY,
            _ => return None,
        };
        Some((self.parse(start)?, unit))
    }

    /// Year, month and day, then perhaps a time of day and a zone: `2019-06-01`, `1-1-1 0:0:0.0`, `2019-06-01T12:00+02`.
    pub fn parse(self, text: &str) -> Option<f64> {
        let text = text.trim().to_lowercase();
        let text = text.trim_end_matches("utc").trim_end_matches('z').trim_end();
        let (date, clock) = text.split_once([' ', 't']).unwrap_or((text, ""));
        let date: Vec<_> = date.split('-').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        let (clock, zone) = clock.split_at(clock.find(['+', '-']).unwrap_or(clock.len()));
        let east = match zone.split_at_checked(1) {
            None => 0.0,
            Some((sign, digits)) => {
                let whole = digits.len() == 4 && digits.bytes().all(|byte| byte.is_ascii_digit());
                let digits = if whole { format!("{}:{}", &digits[..2], &digits[2..]) } else { digits.to_owned() };
                time_of_day(&digits)? * if sign == "-" { -1.0 } else { 1.0 }
            }
        };
        Some(self.midnight(date.try_into().ok()?)? + time_of_day(clock)? - east)
    }

    /// `None` if there is no such day.
    pub fn midnight(self, date @ [year, month, day]: [i64; 3]) -> Option<f64> {
        let julian = self == Self::Standard && date < [1582, 10, 15];
        let leap_days = |year: i64| match self {
            Self::NoLeap | Self::Days360 => 0,
            Self::AllLeap => year,
            // The two calendars agree in the third century.
            _ if julian => year.div_euclid(4) - 2,
            _ => year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400),
        };
        if !(0..=999_999).contains(&year) || !(1..=12).contains(&month) {
            return None;
        }
        let mut months = if self == Self::Days360 { [30; 12] } else { MONTHS };
        let before_1970 = if julian { 477 } else { leap_days(1969) };
        let years = (year - 1970) * months.iter().sum::<i64>() + leap_days(year - 1) - before_1970;
        months[1] += leap_days(year) - leap_days(year - 1);
        let days = years + months[..month as usize - 1].iter().sum::<i64>() - 1;
        (1..=months[month as usize - 1]).contains(&day).then(|| (days + day) as f64 * DAY)
    }
}

/// Seconds, for `18`, `18:30` or `18:30:00.0`.
pub fn time_of_day(text: &str) -> Option<f64> {
    let parts: Vec<_> = text.trim().split_terminator(':').collect();
    let part = |(part, (unit, end)): (&&str, (f64, f64))| {
        part.parse().ok().filter(|count| (0.0..end).contains(count)).map(|count: f64| count * unit)
    };
    (parts.len() <= 3).then(|| parts.iter().zip([(3600.0, 25.0), (60.0, 60.0), (1.0, 61.0)]).map(part).sum())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_across_five_centuries_agree_with_jiff() {
        let epoch = jiff::civil::Date::constant(1970, 1, 1);
        for date in jiff::civil::Date::constant(1600, 1, 1).series(jiff::Span::new().days(13)).take(14_000) {
            let parts = [date.year().into(), date.month().into(), date.day().into()];
            assert_eq!(Calendar::Standard.midnight(parts), Some(date.duration_since(epoch).as_secs() as f64));
        }
    }

    #[test]
    fn units_are_read_as_files_spell_them() {
        // Each start is `cftime.date2num(num2date(0, units, calendar), "seconds since 1970-01-01", calendar)`.
        for (calendar, units, expected) in [
            ("proleptic_gregorian", "Hour since 2001-12-31T23:00:00Z", (1_009_839_600.0, 3600.0)),
            ("standard", "hours since 1-1-1 00:00:0.0", (-62_135_769_600.0, 3600.0)),
            ("gregorian", "seconds since 1992-10-8 15:15:42.5 -06:00", (718_578_942.5, 1.0)),
            ("360_day", "days since 1900-02-30", (-2_172_182_400.0, DAY)),
            ("noleap", "minutes since 2000-03-01 00:00 UTC", (951_177_600.0, 60.0)),
        ] {
            assert_eq!(Calendar::named(calendar).unwrap().clock(units), Some(expected), "{units}");
        }
        assert_eq!(Calendar::Standard.parse("2019-02-29"), None);
    }
}
