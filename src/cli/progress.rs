//! A run as it goes: a bar for each running stage on a terminal, plain lines in a log, and `--json`.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::text;
use crate::engine::{Event, Outcome, Pipeline, Progress, Status};

/// How often a log, which has no bars, hears how far a stage is.
const LOG_EVERY: Duration = Duration::from_secs(15);
/// Above this many stages, the cached ones are only counted.
const MAX_LISTED: usize = 40;

pub struct Reporter<'a> {
    pipeline: &'a Pipeline,
    json: bool,
    width: usize,
    screen: MultiProgress,
    /// For each running stage, its bar and when it was last written to a log.
    bars: Mutex<HashMap<usize, (ProgressBar, Instant)>>,
}

impl<'a> Reporter<'a> {
    pub fn new(pipeline: &'a Pipeline, json: bool) -> Reporter<'a> {
        let width = pipeline.stages.iter().map(|stage| stage.name.chars().count()).max().unwrap_or(0);
        Reporter { pipeline, json, width, screen: MultiProgress::new(), bars: Mutex::default() }
    }

    pub fn observe(&self, index: usize, event: Event) {
        let mut bars = self.bars.lock().expect("reporting does not panic");
        match event {
            Event::Started => {
                let bar = self.screen.add(ProgressBar::no_length().with_style(style("{elapsed} {wide_msg}")));
                bar.set_prefix(self.label(index));
                if !self.screen.is_hidden() {
                    bar.enable_steady_tick(Duration::from_millis(200));
                }
                bars.insert(index, (bar, Instant::now()));
            }
            Event::Progress(progress) => {
                let Some((bar, logged)) = bars.get_mut(&index) else { return };
                update(bar, progress);
                if self.screen.is_hidden() && logged.elapsed() >= LOG_EVERY {
                    *logged = Instant::now();
                    let left = |total| {
                        format!("{}/{total}, {} left  ", bar.position(), text::seconds(bar.eta().as_secs_f64()))
                    };
                    self.line(index, &format!("{}{}", bar.length().map(left).unwrap_or_default(), bar.message()));
                }
            }
            Event::Note(note) => self.line(index, &note),
            Event::Ended(outcome) => {
                if let Some((bar, _)) = bars.remove(&index) {
                    bar.finish_and_clear();
                    self.screen.remove(&bar);
                }
                self.ended(index, outcome);
            }
        }
    }

    fn ended(&self, index: usize, outcome: &Outcome) {
        self.json_line(index, serde_json::json!(outcome.status), outcome.seconds, "");
        match outcome.status {
            Status::Ran => self.line(index, &format!("ran in {}", text::seconds(outcome.seconds))),
            Status::Cached if self.pipeline.stages.len() > MAX_LISTED => {}
            Status::Cached => self.line(index, "cached"),
            Status::Failed => self.line(index, &format!("failed: {}", outcome.error.as_deref().unwrap_or_default())),
            Status::Skipped => self.line(index, "skipped"),
        }
    }

    /// `more` is further members of the object, each after a comma.
    pub fn json_line(&self, index: usize, status: serde_json::Value, seconds: f64, more: &str) {
        if self.json {
            let stage = serde_json::json!(self.pipeline.stages[index].name);
            let line = format!("{{\"stage\":{stage},\"status\":{status},\"seconds\":{seconds:.4}{more}}}\n");
            // A closed pipe must not end a week of training.
            self.screen.suspend(|| std::io::stdout().write_all(line.as_bytes()).ok());
        }
    }

    pub fn line(&self, index: usize, text: &str) {
        let line = format!("{}  {}\n", self.label(index), text.trim_end());
        self.screen.suspend(|| std::io::stderr().write_all(line.as_bytes()).ok());
    }

    fn label(&self, index: usize) -> String {
        format!("{:1$}", self.pipeline.stages[index].name, self.width)
    }
}

fn style(rest: &str) -> ProgressStyle {
    let style = ProgressStyle::with_template(&format!("{{prefix:.bold}}  {{spinner:.cyan}} {rest}"));
    style.expect("the template is valid").progress_chars("━╸─")
}

fn update(bar: &ProgressBar, progress: Progress) {
    match progress {
        Progress::Total(total) if bar.length() == Some(total) => {}
        Progress::Total(total) => {
            bar.set_length(total);
            bar.set_style(style("{bar:24.cyan/dim} {pos}/{len}  {eta} left  {wide_msg}"));
            bar.reset_eta();
        }
        Progress::Position(position) => {
            let first = bar.position() == 0;
            bar.set_position(position);
            // The leap to a checkpoint says nothing about the pace.
            if first {
                bar.reset_eta();
            }
        }
        Progress::Advance(steps) => bar.inc(steps),
        Progress::Message(message) => bar.set_message(message.to_owned()),
    }
}
