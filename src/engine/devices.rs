//! The devices that a run's stages compute on. The engine knows them only by name.

use anyhow::Result;
use serde_json::Value;

pub trait Devices: Sync {
    /// Those that each take one stage at a time, such as GPUs. With none, all stages share the one that was asked for.
    fn exclusive(&self) -> &[String];

    /// Does the `work` of a stage with these parameters, which was given `device`.
    fn host(&self, device: &str, parameters: &Value, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()>;
}

#[cfg(test)]
mod tests {
    use std::sync::{Condvar, Mutex};
    use std::time::Duration;

    use anyhow::ensure;
    use schemars::JsonSchema;
    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::engine::{Document, Entry, Job, Kind, Pipeline, Session, Status, Store};

    /// Writes down the device that it was given.
    #[derive(Serialize, Deserialize, JsonSchema)]
    struct Probe {
        number: usize,
    }

    impl Kind for Probe {
        const NAME: &'static str = "probe";
        const PRODUCES: &'static str = "note";
        const ON_DEVICE: bool = true;
        const EXTERNAL: bool = true;

        fn run(&self, job: &Job) -> Result<()> {
            ensure!(self.number != 0, "the first stage fails");
            Ok(std::fs::write(job.out().join("device"), job.device())?)
        }
    }

    /// No stage goes on until every card has had one, and a card that is given a second stage fails it.
    struct Cards {
        names: Vec<String>,
        /// The cards in use, and the stages so far.
        state: Mutex<(Vec<String>, usize)>,
        arrived: Condvar,
    }

    impl Devices for Cards {
        fn exclusive(&self) -> &[String] {
            &self.names
        }

        fn host(&self, device: &str, _: &Value, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
            let mut state = self.state.lock().unwrap();
            ensure!(!state.0.iter().any(|busy| busy == device), "{device} is in use");
            state.0.push(device.into());
            state.1 += 1;
            self.arrived.notify_all();
            let too_few = |state: &mut (_, usize)| state.1 < self.names.len();
            let waited = self.arrived.wait_timeout_while(state, Duration::from_secs(60), too_few).unwrap().1;
            ensure!(!waited.timed_out(), "a card stayed idle");
            std::thread::sleep(Duration::from_millis(20));
            self.state.lock().unwrap().0.retain(|busy| busy != device);
            work()
        }
    }

    #[test]
    fn independent_stages_take_one_card_each_and_only_the_type_of_card_is_in_the_key() -> Result<()> {
        const KINDS: &[Entry] = &[Entry::of::<Probe>()];
        let folder = tempfile::tempdir()?;
        let (file, data) = (folder.path().join("p.toml"), folder.path().join("data"));
        let stages = (0..7).map(|number| format!("stages.s{number} = {{ kind = 'probe', number = {number} }}\n"));
        std::fs::write(&file, stages.collect::<String>())?;
        let run = |device: &str, names: &[&str]| {
            let pipeline = Pipeline::check(Document::read(&file, Vec::new(), device)?, KINDS)?;
            let session = Session::open(pipeline, Store::at(&data, &data.join("cache"))?)?;
            let names = names.iter().map(|&name| name.into()).collect();
            let cards = Cards { names, state: Mutex::default(), arrived: Condvar::new() };
            let mut outcomes = session.run(&[true; 7], 8, &cards, &|_, _| {});
            outcomes.retain(|outcome| !outcome.error.as_ref().is_some_and(|error| error.contains("the first stage")));
            assert_eq!(outcomes.len(), 6);
            anyhow::Ok(outcomes)
        };

        let cards = ["cuda:0", "cuda:1", "cuda:2"];
        for outcome in run("cuda", &cards)? {
            let stored = outcome.stored.unwrap_or_else(|| panic!("{:?}", outcome.error));
            assert!(cards.contains(&std::fs::read_to_string(stored.out().join("device"))?.as_str()));
        }
        assert!(run("cuda:1", &["cuda:1"])?.iter().all(|outcome| outcome.status == Status::Cached));
        // The failed stage frees the only card.
        assert!(run("cuda-tf32", &["cuda-tf32:0"])?.iter().all(|outcome| outcome.status == Status::Ran));
        Ok(())
    }
}
