//! Numbers and columns, for people.

use std::io::Write;

use crate::engine::Origin;

pub fn seconds(seconds: f64) -> String {
    match seconds.round() as u64 {
        _ if seconds < 0.9995 => format!("{:.0} ms", seconds * 1e3),
        ..60 => format!("{seconds:.1} s"),
        whole @ ..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

pub fn bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

/// `1 stage`, `2 stages`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `2 ran, 5 cached`, without what there is none of.
pub fn tally<'a>(counts: impl IntoIterator<Item = (usize, &'a str)>) -> String {
    let counts = counts.into_iter().filter(|(count, _)| *count > 0);
    counts.map(|(count, what)| format!("{count} {what}")).collect::<Vec<_>>().join(", ")
}

pub fn local_time(time: jiff::Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn when(origin: &Origin) -> String {
    origin.time.parse().map_or_else(|_| origin.time.clone(), local_time)
}

pub fn origin(origin: &Origin) -> String {
    format!("{} by {} on {}, flowtune {}", when(origin), origin.user, origin.host, origin.build)
}

/// Prints rows with their columns lined up.
pub fn columns<const N: usize>(out: &mut dyn Write, indent: &str, rows: &[[String; N]]) -> std::io::Result<()> {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).take(N - 1).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(out, "{}", format!("{indent}{}{}", cells.collect::<String>(), row[N - 1]).trim_end())
    })
}
