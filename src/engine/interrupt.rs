//! Ctrl-C and TERM: the first asks stages to checkpoint and stop, and a second Ctrl-C ends the process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

static ARRIVED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn listen() -> std::io::Result<()> {
    flag::register_conditional_default(SIGINT, ARRIVED.clone())?;
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, ARRIVED.clone())?;
    }
    Ok(())
}

pub fn arrived() -> bool {
    ARRIVED.load(Ordering::Relaxed)
}
