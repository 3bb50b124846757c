//! What a stage asks of the machine. None of it is in the stage's key.

use std::time::Duration;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// What a stage asks of the machine. Changing it reruns nothing.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resources {
    /// The CPUs of its Slurm job; locally, how much of `--threads` it holds while it runs. The default is 1.
    pub cpus: Option<std::num::NonZeroU16>,
    /// The memory of its Slurm job, such as "16G".
    #[serde(default, deserialize_with = "mebibytes")]
    #[schemars(with = "Option<String>")]
    pub memory: Option<u64>,
    /// The time limit of its Slurm job, such as "90m", "12h" or "12:00:00". Near it the stage checkpoints and requeues.
    #[serde(default, deserialize_with = "time_limit")]
    #[schemars(with = "Option<String>")]
    pub time: Option<Duration>,
    /// The GPUs of its Slurm job. The default is 1 if it computes on `--device cuda`, and otherwise none.
    pub gpus: Option<u16>,
    /// The Slurm partition.
    pub partition: Option<String>,
    /// Further arguments for `sbatch`, such as "--account=climate".
    pub sbatch: Option<Vec<String>>,
}

impl Resources {
    pub fn or(self, defaults: &Resources) -> Resources {
        Resources {
            cpus: self.cpus.or(defaults.cpus),
            memory: self.memory.or(defaults.memory),
            time: self.time.or(defaults.time),
            gpus: self.gpus.or(defaults.gpus),
            partition: self.partition.or_else(|| defaults.partition.clone()),
            sbatch: self.sbatch.or_else(|| defaults.sbatch.clone()),
        }
    }

    pub fn cpus(&self) -> usize {
        self.cpus.map_or(1, |cpus| cpus.get().into())
    }
}

/// As in Slurm, every unit is a power of 1024.
fn mebibytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let binary = format!("{}ib", text.to_lowercase().trim_end_matches(['i', 'b']));
    let size: bytesize::ByteSize =
        binary.parse().map_err(|_| D::Error::custom(format!("{text:?} is not a size such as \"16G\"")))?;
    Ok(Some(size.as_u64().div_ceil(1 << 20)))
}

fn time_limit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map(Some).map_err(D::Error::custom)
}

/// Reads `90m`, `12h`, `30d` or `12:00:00`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let span = text.parse::<jiff::Span>().and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    let duration = span.ok().and_then(|duration| duration.try_into().ok());
    duration.ok_or_else(|| format!("{text:?} is not a duration such as \"90m\", \"12h\", \"30d\" or \"12:00:00\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_read_as_people_write_them() {
        let read = |text: &str| toml::from_str::<Resources>(text);
        for size in ["16G", "16 GB", "16GiB", "16384m"] {
            assert_eq!(read(&format!("memory = '{size}'")).unwrap().memory, Some(16384), "{size}");
        }
        for time in ["36h", "1d 12h", "36:00:00", "2160 minutes"] {
            assert_eq!(read(&format!("time = '{time}'")).unwrap().time, Some(Duration::from_secs(36 * 3600)), "{time}");
        }
        for ambiguous in ["memory = '16'", "time = '90'", "time = '-1h'", "cpus = 0"] {
            assert!(read(ambiguous).is_err(), "{ambiguous}");
        }
    }
}
