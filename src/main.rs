//! The `flowtune` binary.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CANDLE_THREADS: &str = "CANDLE_NUM_THREADS";

fn main() -> std::process::ExitCode {
    // Candle's elementwise ops have a pool of their own, which ignores `--threads` and spins against ours. It takes its
    // size from this variable once, and the variable is put back for the sake of `command` stages.
    let before = std::env::var_os(CANDLE_THREADS);
    // SAFETY: no other thread has started, and a pool of one starts none.
    unsafe {
        std::env::set_var(CANDLE_THREADS, "1");
        candle_core::utils::barrier_pool();
        match before {
            Some(value) => std::env::set_var(CANDLE_THREADS, value),
            None => std::env::remove_var(CANDLE_THREADS),
        }
    }
    flowtune::cli::main()
}
