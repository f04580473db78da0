//! Runs the embedded core. It has no WASI and bounded memory, and can read only the sources that it is given.

mod engine;

use davit_compiler::{Core, Sources};
use davit_ir::{Diagnostic, Result, SourceId, Sources as _};
use wasmtime::{Caller, Func, Instance, Memory, Module, ResourceLimiter, Store, Trap, format_err};

const CORE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/core.cwasm"));
/// Just under all that wasm32 can address, so that this limit is the one that is met.
const MEMORY_BYTES: usize = 4000 << 20;

pub fn start(sources: Sources) -> Result<Box<dyn Core>> {
    let sandbox = Sandbox::new(sources);
    Ok(Box::new(sandbox.map_err(|error| Diagnostic::limit(format!("cannot start the compiler: {error:#}")))?))
}

struct Sandbox {
    store: Store<State>,
    instance: Instance,
    memory: Memory,
}

struct State {
    sources: Sources,
    out_of_memory: bool,
}

impl Sandbox {
    fn new(sources: Sources) -> wasmtime::Result<Sandbox> {
        let engine = crate::engine::engine(env!("DAVIT_TARGET"))?;
        // SAFETY: the build script made these bytes, with the same wasmtime and settings.
        #[allow(unsafe_code)]
        let module = unsafe { Module::deserialize(&engine, CORE)? };
        let mut store = Store::new(&engine, State { sources, out_of_memory: false });
        store.limiter(|state| state);
        let read = Func::wrap(&mut store, read);
        let instance = Instance::new(&mut store, &module, &[read.into()])?;
        let memory = instance.get_memory(&mut store, "memory").ok_or_else(|| format_err!("it has no memory"))?;
        Ok(Sandbox { store, instance, memory })
    }

    fn exchange(&mut self, question: &[u8]) -> wasmtime::Result<Vec<u8>> {
        let reserve = self.instance.get_typed_func::<u32, u64>(&mut self.store, "reserve")?;
        let range = reserve.call(&mut self.store, question.len().try_into()?)?;
        self.memory.write(&mut self.store, (range >> 32) as usize, question)?;
        self.fetch("answer")
    }

    /// Calls an export, and copies the range of memory that it returns.
    fn fetch(&mut self, export: &str) -> wasmtime::Result<Vec<u8>> {
        let range = self.instance.get_typed_func::<(), u64>(&mut self.store, export)?.call(&mut self.store, ())?;
        let mut bytes = vec![0; range as u32 as usize];
        self.memory.read(&self.store, (range >> 32) as usize, &mut bytes)?;
        Ok(bytes)
    }

    fn explain(&mut self, error: &wasmtime::Error) -> Diagnostic {
        if self.store.data().out_of_memory {
            return Diagnostic::limit(format!("out of memory: compiling has a limit of {} MiB", MEMORY_BYTES >> 20));
        }
        if error.downcast_ref() == Some(&Trap::StackOverflow) {
            return Diagnostic::limit("the program nests too deeply for the compiler's stack");
        }
        let panic = self.fetch("panic_message").ok().filter(|message| !message.is_empty());
        let cause = panic.map_or_else(|| format!("{error:#}"), |message| String::from_utf8_lossy(&message).into());
        Diagnostic::bug(format!("the compiler failed: {cause}"))
    }
}

impl Core for Sandbox {
    fn answer(&mut self, question: &[u8]) -> Result<Vec<u8>> {
        self.exchange(question).map_err(|error| self.explain(&error))
    }
}

/// The core's one import. It returns 0 on success.
fn read(mut caller: Caller<State>, source: u32, offset: u64, address: u32, length: u32) -> u32 {
    let outcome = caller.get_export("memory").and_then(|export| {
        let (memory, state) = export.into_memory()?.data_and_store_mut(&mut caller);
        let into = memory.get_mut(address as usize..)?.get_mut(..length as usize)?;
        state.sources.read(SourceId(source), offset, into).ok()
    });
    outcome.is_none().into()
}

impl ResourceLimiter for State {
    fn memory_growing(&mut self, _current: usize, desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.out_of_memory = desired > MEMORY_BYTES;
        Ok(!self.out_of_memory)
    }

    fn memory_grow_failed(&mut self, _error: wasmtime::Error) -> wasmtime::Result<()> {
        self.out_of_memory = true;
        Ok(())
    }

    fn table_growing(&mut self, _current: usize, _desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        Ok(true)
    }
}
