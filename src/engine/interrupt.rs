//! Signals that ask stages to checkpoint and stop: Ctrl-C, TERM, and the USR1 that Slurm sends before a time limit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::flag;

static ARRIVED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static TIME_IS_SHORT: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn listen() -> std::io::Result<()> {
    // A second Ctrl-C ends the process at once.
    flag::register_conditional_default(SIGINT, ARRIVED.clone())?;
    flag::register(SIGUSR1, TIME_IS_SHORT.clone())?;
    for signal in [SIGINT, SIGTERM, SIGUSR1] {
        flag::register(signal, ARRIVED.clone())?;
    }
    // With a handler, a write past the limit on a file's size fails like one to a full disk, and does not kill.
    flag::register(SIGXFSZ, Arc::default())?;
    Ok(())
}

pub fn arrived() -> bool {
    ARRIVED.load(Ordering::Relaxed)
}

pub fn time_is_short() -> bool {
    TIME_IS_SHORT.load(Ordering::Relaxed)
}
