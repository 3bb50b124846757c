//! What `--device` names, and opening it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use candle_core::Device;

use crate::tensor::kernels::Kernels;

/// `cpu`, `cpu-plain`, `cuda` or `cuda-tf32`; the last two may end in `:N`. Each of the four rounds differently.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Processor {
    Cpu,
    /// The CPU, taking the path that a GPU takes: plain twins, on whole batches.
    CpuPlain,
    /// Without a `card`, any. With `tf32`, matrix products round their operands to 11 bits.
    Cuda {
        tf32: bool,
        card: Option<usize>,
    },
}

impl Processor {
    /// Fails unless this binary can use it, on a machine that has it.
    pub fn check_built(self) -> Result<()> {
        let built = cfg!(feature = "cuda") || !self.is_gpu();
        ensure!(built, "this build cannot use the device `{self}`: `make build DEVICE=cuda` makes one that can");
        Ok(())
    }

    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Cuda { .. })
    }

    /// The GPUs that it stands for, or none for the CPU. It fails if they are absent.
    pub fn cards(self) -> Result<Vec<Self>> {
        self.check_built()?;
        if !self.is_gpu() {
            return Ok(Vec::new());
        }
        self.among(cuda::count().with_context(|| format!("the device `{self}` is absent: the driver finds no GPU"))?)
    }

    fn among(self, present: usize) -> Result<Vec<Self>> {
        let Self::Cuda { tf32, card } = self else { return Ok(Vec::new()) };
        ensure!(
            card.unwrap_or(0) < present,
            "the device `{self}` is absent: GPUs count from 0, and there are {present}"
        );
        Ok(card.map_or(0..present, |card| card..card + 1).map(|card| Self::Cuda { tf32, card: Some(card) }).collect())
    }

    /// Where several GPUs would do, the first.
    pub fn open(self) -> Result<Device> {
        // Candle lets tensors of one card meet even if they are on different streams, so a card is opened once.
        static OPENED: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());
        let Some(&Self::Cuda { tf32, card: Some(card) }) = self.cards()?.first() else { return Ok(Device::Cpu) };
        candle_core::cuda::set_gemm_reduced_precision_f32(tf32);
        let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(device) = opened.get(&card) {
            return Ok(device.clone());
        }
        // `new_cuda` would give each thread a stream of its own, and nothing would order their work.
        let device = Device::new_cuda_with_stream(card).with_context(|| format!("cannot open the device `{self}`"))?;
        cuda::prepare(&device)
            .with_context(|| format!("cannot prepare `{self}`: is the build for a newer card or driver?"))?;
        Ok(opened.entry(card).or_insert(device).clone())
    }

    /// Runs `work` with its kernels. If a GPU's memory runs out, the error says to lower these `settings`.
    pub fn run<T: Send>(self, settings: &str, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let done = if self == Self::CpuPlain { Kernels::Plain.install(work) } else { work() };
        done.map_err(|error| {
            // Candle boxes the driver's and cuBLAS's errors, and a backward pass keeps only their text.
            let text = format!("{error:#}");
            match ["CUDA_ERROR_OUT_OF_MEMORY", "_STATUS_ALLOC"].iter().any(|code| text.contains(code)) {
                true => error.context(format!("`{self}` is out of memory: lower {settings}")),
                false => error,
            }
        })
    }
}

impl FromStr for Processor {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.to_lowercase();
        let (kind, card) = lower.split_once(':').map_or((&*lower, None), |(kind, card)| (kind, Some(card)));
        let parsed = match (kind, card.map(str::parse).transpose()) {
            ("cpu", Ok(None)) => Some(Self::Cpu),
            ("cpu-plain", Ok(None)) => Some(Self::CpuPlain),
            ("cuda" | "cuda-tf32", Ok(card)) => Some(Self::Cuda { tf32: kind != "cuda", card }),
            _ => None,
        };
        parsed.with_context(|| {
            format!(
                "cannot use the device `{text}`: choose `cpu`, `cpu-plain`, `cuda`, `cuda-tf32`, or one GPU as `cuda:1`"
            )
        })
    }
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Cpu => write!(f, "cpu"),
            Self::CpuPlain => write!(f, "cpu-plain"),
            Self::Cuda { tf32, card } => {
                write!(f, "cuda{}", if tf32 { "-tf32" } else { "" })?;
                card.map_or(Ok(()), |card| write!(f, ":{card}"))
            }
        }
    }
}

#[cfg(feature = "cuda")]
mod cuda {
    use anyhow::Result;
    use candle_core::Device;
    use candle_core::cuda::cudarc::driver::{CudaContext, result, sys};
    use candle_core::cuda::kernels::{AFFINE, BINARY, CAST, FILL, INDEXING, REDUCE, TERNARY, UNARY};

    pub fn count() -> Result<usize> {
        Ok(CudaContext::device_count()?.try_into()?)
    }

    pub fn prepare(device: &Device) -> Result<()> {
        let device = device.as_cuda_device()?;
        // Two threads that were first to need a module would each load it, and one copy be unloaded while in use.
        for (module, kernel) in [
            (&AFFINE, "affine_f32"),
            (&BINARY, "badd_f32"),
            (&CAST, "cast_f32_f64"),
            (&FILL, "const_set_f32"),
            (&INDEXING, "is_u32_f32"),
            (&REDUCE, "fast_sum_f32"),
            (&TERNARY, "where_u8_f32"),
            (&UNARY, "ucopy_f32"),
        ] {
            device.get_or_load_func(kernel, module)?;
        }
        let stream = device.cuda_stream();
        // SAFETY: all of a card's work goes through this one stream, so no event is needed to order it.
        unsafe { stream.context().disable_event_tracking() };
        if stream.context().has_async_alloc() {
            // By default the pool gives freed memory back at each synchronisation, and the next step maps it again.
            let (threshold, mut all) = (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
            // SAFETY: the pool is that of a living context's card, and this attribute is a `u64`.
            unsafe {
                let pool = result::device::get_default_mem_pool(stream.context().cu_device())?;
                result::mem_pool::set_attribute(pool, threshold, (&raw mut all).cast())?;
            }
        }
        Ok(())
    }
}

#[cfg(not(feature = "cuda"))]
mod cuda {
    pub fn count() -> anyhow::Result<usize> {
        Ok(0)
    }

    pub fn prepare(_: &candle_core::Device) -> anyhow::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_name_stands_for_the_cards_that_are_present_and_never_for_the_cpu() -> Result<()> {
        let cards = |name: &str, present| {
            anyhow::Ok(name.parse::<Processor>()?.among(present)?.iter().map(Processor::to_string).collect::<Vec<_>>())
        };
        assert_eq!(cards("CUDA", 2)?, ["cuda:0", "cuda:1"]);
        assert_eq!(cards("cuda-tf32:1", 3)?, ["cuda-tf32:1"]);
        for (name, present) in [("cuda", 0), ("cuda:2", 2)] {
            assert!(cards(name, present).unwrap_err().to_string().contains("is absent"));
        }
        for name in ["gpu", "cpu:0", "cuda:", "cuda:-1", "cuda:0:1", ""] {
            assert!(name.parse::<Processor>().is_err(), "{name}");
        }
        Ok(())
    }

    #[test]
    fn only_a_lack_of_memory_names_the_setting() -> Result<()> {
        let card: Processor = "cuda:1".parse()?;
        let said = |text: &'static str| card.run::<()>("`batch`", || Err(anyhow!(text).context("step 3"))).unwrap_err();
        let full = said(r#"DriverError(CUDA_ERROR_OUT_OF_MEMORY, "out of memory")"#);
        assert_eq!(full.to_string(), "`cuda:1` is out of memory: lower `batch`");
        assert_eq!(said("diverged").to_string(), "step 3");
        Ok(())
    }
}
