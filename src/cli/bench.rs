//! `flowtune bench`: the time of the training step that `pretrain` takes.

use std::io::Write;
use std::num::NonZeroU16;

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::cli::devices;
use crate::cli::options::start_threads;
use crate::engine::Problem;
use crate::models::Architecture;
use crate::tensor::{Kernels, Processor, simd};
use crate::train::workloads::{Sizes, Trial, Workload};

#[derive(Args)]
pub struct Bench {
    /// What to time [default: the four networks]
    #[arg(value_name = "WORKLOAD", ignore_case = true)]
    workloads: Vec<Name>,
    /// Threads to use [default: every CPU]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
    /// Where tensors are computed: cpu, cuda, cuda-tf32, cuda:N or cpu-plain
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: Processor,
    /// Steps to take the median of
    #[arg(long, value_name = "N", default_value = "11")]
    steps: NonZeroU16,
    /// Another grid, such as 37x49, or number of particles
    #[arg(long, value_name = "SIZES", value_delimiter = 'x')]
    shape: Option<Vec<usize>>,
    /// Another number of channels
    #[arg(long, value_name = "N")]
    width: Option<usize>,
    /// Another number of samples
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// For `backbones`: a name, or a table as in a pipeline file
    #[arg(long, value_name = "MODEL", value_parser = architecture)]
    model: Vec<Architecture>,
    /// Which implementation of the ops runs on `cpu`
    #[arg(long, default_value = "fused", ignore_case = true)]
    kernels: KernelsName,
}

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    Fno,
    Unet,
    Vit,
    Egnn,
    /// Every backbone, or those of --model, with its share of the cores' peak
    Backbones,
    /// One core's rate of multiply-adds, in GFLOP/s
    Peak,
}

#[derive(Clone, Copy, ValueEnum)]
enum KernelsName {
    /// On the widest vector instructions that the core has
    Fused,
    /// On nothing wider than AVX2
    Avx2,
}

fn architecture(text: &str) -> Result<Architecture> {
    let named = || toml::Table::from_iter([("name".to_owned(), text.into())]).into();
    Ok(text.parse::<toml::Value>().unwrap_or_else(|_| named()).try_into()?)
}

impl Bench {
    /// Prints a line of JSON for each workload.
    pub fn execute(self, out: &mut (impl Write + Send)) -> Result<()> {
        devices::open(self.device)?;
        start_threads(self.threads)?;
        let kernels = match self.kernels {
            KernelsName::Fused => Kernels::Fused,
            KernelsName::Avx2 => Kernels::Avx2,
        };
        let all = [Name::Fno, Name::Unet, Name::Vit, Name::Egnn];
        let names = if self.workloads.is_empty() { &all[..] } else { &self.workloads };
        let measure = || names.iter().try_for_each(|&name| Ok(writeln!(out, "{}", self.measure(name)?)?));
        kernels.install(|| self.device.run("--batch", measure))
    }

    fn measure(&self, name: Name) -> Result<String> {
        let sizes = Sizes { shape: self.shape.clone(), width: self.width, batch: self.batch };
        let (name, workload) = match name {
            Name::Fno => ("fno", Workload::fno(&sizes)),
            Name::Unet => ("unet", Workload::unet(&sizes)),
            Name::Vit => ("vit", Workload::vit(&sizes)),
            Name::Egnn => ("egnn", Workload::egnn(&sizes)),
            Name::Backbones => return self.backbones(&sizes),
            Name::Peak => return Ok(format!(r#"{{"workload": "peak", "gflops": {:.0}}}"#, simd::peak_gflops())),
        };
        self.timed(name, &self.prepare(name, &workload)?)
    }

    fn prepare(&self, name: &str, workload: &Workload) -> Result<Trial> {
        Ok(workload.prepare(&self.device.open()?).map_err(|error| Problem::new(format!("{name}: {error:#}")))?)
    }

    fn timed(&self, name: &str, trial: &Trial) -> Result<String> {
        let (parameters, step_ms) = (trial.parameters(), trial.step_ms(self.steps.get().into())?);
        Ok(format!(r#"{{"workload": "{name}", "parameters": {parameters}, "step_ms": {step_ms:.2}}}"#))
    }

    fn backbones(&self, sizes: &Sizes) -> Result<String> {
        let peak = simd::peak_gflops() * rayon::current_num_threads() as f64;
        let line = |architecture: Architecture| {
            let name = architecture.name();
            let trial = self.prepare(&name, &Workload::of(architecture, sizes))?;
            if self.device != Processor::Cpu {
                return self.timed(&name, &trial);
            }
            let (parameters, gflop, step_ms) =
                (trial.parameters(), trial.gflop()?, trial.step_ms(self.steps.get().into())?);
            let share = gflop / step_ms * 1e3 / peak;
            Ok(format!(
                r#"{{"workload": "{name}", "parameters": {parameters}, "step_ms": {step_ms:.2}, "gflop": {gflop:.2}, "share_of_peak": {share:.2}}}"#
            ))
        };
        let models = if self.model.is_empty() { Architecture::all()? } else { self.model.clone() };
        Ok(models.into_iter().map(line).collect::<Result<Vec<_>>>()?.join("\n"))
    }
}
