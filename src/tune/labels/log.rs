//! One judge's choices: a line of JSON each, only ever added to. A line with no choice takes one back.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{FORMAT, Label, Pair, Pick, judge_name, make_folder, parse, sync_folder};

const MOST_NAME_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
struct Line {
    format: u32,
    judge: String,
    pair: String,
    choice: Option<Pick>,
    time: String,
}

/// A log that is open for writing. No other process has it.
pub struct Log {
    file: File,
    path: PathBuf,
    /// The bytes that hold whole lines.
    length: u64,
    pub judge: String,
    /// The choices that stand, the latest last.
    pub labels: Vec<Label>,
}

impl Log {
    pub const EXTENSION: &str = "jsonl";

    /// The choices that stand in a log.
    pub fn read(path: &Path) -> Result<Vec<Label>> {
        let read = || anyhow::Ok(replay(&std::fs::read(path)?)?.0);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Refuses a name that could not be that of a file.
    pub fn check_judge(judge: &str) -> Result<()> {
        let fit = judge.starts_with(char::is_alphanumeric)
            && judge.chars().all(|letter| letter.is_alphanumeric() || " ._-@'".contains(letter));
        ensure!(
            fit && judge.len() <= MOST_NAME_BYTES,
            "a judge's name is up to {MOST_NAME_BYTES} bytes of letters and digits"
        );
        Ok(())
    }

    pub fn open(folder: &Path, judge: &str) -> Result<Self> {
        let judge = judge_name(judge);
        Self::check_judge(&judge)?;
        let path = folder.join(format!("{judge}.{}", Self::EXTENSION));
        let open = || {
            make_folder(folder)?;
            let mut file = File::options().read(true).append(true).create(true).open(&path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    bail!("`{judge}` is labelling already: stop that, or give another --judge")
                }
                locked => locked?,
            }
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            let (labels, mut length) = replay(&bytes)?;
            if length == bytes.len() && bytes.last().is_some_and(|&last| last != b'\n') {
                length += file.write(b"\n")?;
            }
            sync_folder(folder)?;
            Ok(Self { file, path: path.clone(), length: length as u64, judge: judge.clone(), labels })
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    /// It grows with each choice and each undoing.
    pub fn position(&self) -> u64 {
        self.length
    }

    /// When this returns, the choice is on the disk. `None` takes back the choice on that pair.
    pub fn record(&mut self, pair: &str, choice: Option<Pick>) -> Result<()> {
        let time = format!("{:.0}", jiff::Timestamp::now());
        let line = Line { format: FORMAT, judge: self.judge.clone(), pair: pair.to_owned(), choice, time };
        let text = serde_json::to_string(&line)? + "\n";
        let mut append = || {
            // An earlier write may have been cut short.
            self.file.set_len(self.length)?;
            self.file.write_all(text.as_bytes())?;
            self.file.sync_all()
        };
        append().with_context(|| format!("cannot write {}", self.path.display()))?;
        self.length += text.len() as u64;
        apply(&mut self.labels, line);
        Ok(())
    }
}

/// The choices that stand, and how many of the bytes are not a last line that was cut short.
fn replay(bytes: &[u8]) -> Result<(Vec<Label>, usize)> {
    let (mut labels, mut length) = (Vec::new(), 0);
    for (text, number) in bytes.split_inclusive(|&byte| byte == b'\n').zip(1..) {
        // A power cut can leave zeros in place of the start of the line, as well as cut off its end.
        let unfinished = length + text.len() == bytes.len() && (!text.ends_with(b"\n") || text.contains(&0));
        if unfinished && serde_json::from_slice::<serde_json::Value>(text).is_err() {
            break;
        }
        if !text.trim_ascii().is_empty() {
            let line: Line = parse(text).with_context(|| format!("line {number} is not a choice"))?;
            ensure!(Pair::is_id(&line.pair), "line {number} names no pair");
            apply(&mut labels, line);
        }
        length += text.len();
    }
    Ok((labels, length))
}

fn apply(labels: &mut Vec<Label>, Line { judge, pair, choice, .. }: Line) {
    let judge = judge_name(&judge);
    labels.retain(|label| label.pair != pair || label.judge != judge);
    labels.extend(choice.map(|pick| Label { judge, pair, pick }));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: usize) -> String {
        format!("p{number:016x}")
    }

    fn standing(labels: &[Label]) -> Vec<(String, Pick)> {
        labels.iter().map(|label| (label.pair.clone(), label.pick)).collect()
    }

    #[test]
    fn a_write_that_is_cut_at_any_byte_loses_nothing_else() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (path, mut log) = (folder.path().join("zoë.jsonl"), Log::open(folder.path(), " Zoë")?);
        for (pair, choice) in [(0, Some(Pick::Left)), (1, Some(Pick::Tie)), (0, None), (0, Some(Pick::Right))] {
            log.record(&id(pair), choice)?;
        }
        let before = log.position() as usize;
        log.record(&id(2), Some(Pick::Left))?;
        let (all, bytes) = ([(id(1), Pick::Tie), (id(0), Pick::Right), (id(2), Pick::Left)], std::fs::read(&path)?);
        drop(log);
        for cut in before..=bytes.len() {
            let kept = &all[..if cut + 1 < bytes.len() { 2 } else { 3 }];
            std::fs::write(&path, &bytes[..cut])?;
            assert_eq!(standing(&Log::read(&path)?), kept);
            Log::open(folder.path(), "zoë")?.record(&id(3), Some(Pick::Tie))?;
            assert_eq!(standing(&Log::read(&path)?), [kept, &[(id(3), Pick::Tie)]].concat());
        }
        std::fs::write(&path, [&bytes[..before], &[0; 9], &bytes[before + 9..]].concat())?;
        assert_eq!(standing(&Log::read(&path)?), all[..2]);
        Ok(())
    }

    #[test]
    fn damage_further_up_a_later_format_and_a_second_writer_are_refused() -> Result<()> {
        let line = format!(r#"{{"format":1,"judge":"a","pair":"{}","choice":"left","time":""}}"#, id(0));
        assert_eq!(replay(line.as_bytes())?.0, [Label { judge: "a".into(), pair: id(0), pick: Pick::Left }]);
        for (text, complaint) in [
            (format!("{line}\n{}\n{line}\n", &line[..20]), "line 2 is not a choice"),
            (r#"{"format":2}"#.to_owned(), "from a later flowtune"),
            (line.replace(&id(0), "../other"), "line 1 names no pair"),
        ] {
            let error = format!("{:#}", replay(text.as_bytes()).unwrap_err());
            assert!(error.contains(complaint), "{error}");
        }
        let folder = tempfile::tempdir()?;
        let _first = Log::open(folder.path(), "a")?;
        assert!(Log::open(folder.path(), "A").is_err() && Log::open(folder.path(), "../a").is_err());
        Ok(())
    }
}
