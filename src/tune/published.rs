//! The objective as published. Both forecasts of a choice are made again, by the perturbations that made its winner and
//! its loser, and its margin is S(f(x + δ_w)) − S(f(x + δ_l)).

use anyhow::{Context, Result};
use candle_core::Tensor;

use crate::models::Network;
use crate::train::lessons::Lesson;
use crate::tune::candidates::Candidates;
use crate::tune::choices::Choices;
use crate::tune::dpo::{Margins, Score};
use crate::tune::perturbation::{Perturbation, Variations};

pub struct Published<'a> {
    pub choices: &'a Choices<'a>,
    pub candidates: &'a Candidates,
    pub scorer: &'a dyn Score,
}

impl Margins for Published<'_> {
    fn choices(&self) -> usize {
        self.choices.len()
    }

    fn margin(&self, network: &Network, choice: usize) -> Result<Tensor> {
        let preference = &self.choices.rows[choice];
        let ranked = preference.winner.zip(preference.loser);
        let (winner, loser) =
            ranked.context("`published` repeats each choice's perturbations, and labels keep none")?;
        let Lesson { batch, truth } = Lesson::load(self.choices.windows, &[self.choices.window(choice)?], network)?;
        let mut variations = Variations::new(network, &batch);
        let mut score = |candidate: usize| {
            let row = self.candidates.rows.get(candidate).context("the preferences are of other candidates")?;
            self.scorer.scores(&variations.forecast(&Perturbation::of(row)?, row.seed as u64, row.strength)?, &truth)
        };
        Ok((score(winner)? - score(loser)?)?.squeeze(0)?)
    }
}
