//! The wasmtime settings, which the build script's compilation and the command's loading must share.

use wasmtime::{Config, Engine};

/// Enough for programs that nest as deeply as the limit allows, and a fraction of the thread's stack.
const STACK_BYTES: usize = 64 << 20;

/// Naming the target keeps the build machine's own CPU features out of the code.
pub fn engine(target: &str) -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config.target(target)?.max_wasm_stack(STACK_BYTES).async_stack_size(STACK_BYTES);
    // A panic reports its own place, so start-up need not pay for backtraces.
    config.native_unwind_info(false).generate_address_map(false).wasm_backtrace_max_frames(None);
    // An image of the memory would be a file, which a limit on the size of files can forbid.
    config.memory_init_cow(false);
    Engine::new(&config)
}
