//! Numbers as people read them.

pub const UNDEFINED: &str = "–";

pub fn finite(value: impl Into<Option<f64>>) -> Option<f64> {
    value.into().filter(|value| value.is_finite())
}

/// Four significant digits.
pub fn value(value: impl Into<Option<f64>>) -> String {
    significant(value, 4)
}

/// In scientific notation where it is very small or very large. Digits before the point are all kept.
pub fn significant(value: impl Into<Option<f64>>, digits: usize) -> String {
    let Some(value) = value.into().filter(|value| !value.is_nan()) else { return UNDEFINED.into() };
    let scientific = format!("{value:.*e}", digits - 1);
    // The exponent after rounding: 9.9996 has that of 10.
    let text = match scientific.split_once('e').and_then(|(_, exponent)| exponent.parse::<i32>().ok()) {
        _ if value == 0.0 => "0".into(),
        None => scientific.replace("inf", "∞"),
        Some(exponent @ -4..=5) => format!("{value:.*}", (digits as i32 - 1 - exponent).max(0) as usize),
        Some(_) => scientific,
    };
    text.replace('-', "−")
}

/// Three significant digits and a sign.
pub fn signed(value: Option<f64>) -> String {
    format!("{}{}", if value.is_some_and(|value| value > 0.0) { "+" } else { "" }, significant(value, 3))
}

/// A ratio as a change: 1.06 is +6.0%.
pub fn change(ratio: Option<f64>) -> String {
    finite(ratio).map_or(UNDEFINED.into(), |ratio| format!("{:+.1}%", 100.0 * (ratio - 1.0)).replace('-', "−"))
}

/// A round number, such as a tick's, without trailing zeros.
pub fn short(value: f64) -> String {
    let text = significant(value, 8);
    let (digits, exponent) = text.split_at(text.find('e').unwrap_or(text.len()));
    let digits = if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits };
    format!("{digits}{exponent}")
}

/// With its thousands apart.
pub fn count(count: usize) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

/// `1 window`, `2 windows`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", self::count(count), if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_they_would_be_written() {
        let cases = [(38.2149, "38.21"), (9.99996, "10.00"), (-0.00123456, "−0.001235"), (1.23456e-5, "1.235e−5")];
        for (number, text) in cases.into_iter().chain([(-0.0, "0"), (f64::NAN, "–"), (f64::NEG_INFINITY, "−∞")]) {
            assert_eq!(value(number), text);
        }
        assert_eq!([short(0.1 + 0.2), short(2000.0), short(1e-10), short(2.5e20)], ["0.3", "2000", "1e−10", "2.5e20"]);
        assert_eq!([signed(Some(0.01)), change(Some(0.6)), count(1_002_003)], ["+0.0100", "−40.0%", "1,002,003"]);
    }
}
