//! Runs the WebAssembly targets under wasmtime: the same executables that a browser runs.
//!
//! All pools lie in one shared memory, and each thread has an instance of the executable over it.

use std::sync::{Mutex, PoisonError};

use davit_ir::dvm::Variant;
use davit_ir::hal::{self, ALIGNMENT, Function, Pool, Slot};
use davit_ir::{Diagnostic, Result};
use davit_runtime::vm::{self, Device};
use davit_runtime::{
    Arguments, Bytes, Driver, Input, Instance, Job, Module, Needs, Output, ThreadPool, ensure_available,
};
use wasmtime::{Config, Engine, MemoryType, SharedMemory, Store, TypedFunc};

const PAGE_BYTES: u64 = 1 << 16;
const MAX_PAGES: u64 = 1 << 16;
const ON_HOST: &str = "this driver keeps no tensors";

/// Loads native code if the module has some for this machine, and otherwise its most demanding WebAssembly.
pub fn load_any(module: &Module, threads: usize) -> Result<Instance> {
    module.load(threads).or_else(|error| {
        let portable = module.variants.iter().filter(|variant| variant.format == "wasm");
        let variant = portable.max_by_key(|variant| variant.requires.len()).ok_or(error)?;
        Instance::new(module, variant, || WasmDriver::load(module, variant, threads))
    })
}

struct WasmDriver {
    threads: ThreadPool,
    /// One for each thread.
    workers: Vec<Mutex<Worker>>,
    memory: SharedMemory,
    /// For each thread, in every call.
    scratch_bytes: u64,
    constants: Vec<u64>,
    state: u64,
    /// Where a call's inputs, outputs, arena and scratch go. Address 0 has the running dispatch's bindings.
    free: Layout,
}

struct Worker {
    store: Store<()>,
    run: TypedFunc<(u32, u32, u32, u32, u32), ()>,
    trap: Option<wasmtime::Error>,
}

/// Hands out aligned addresses in ascending order.
#[derive(Clone, Copy)]
struct Layout {
    end: u64,
}

impl Layout {
    fn take(&mut self, bytes: u64) -> u64 {
        let start = self.end;
        self.end = start.saturating_add(bytes.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT));
        start
    }
}

impl WasmDriver {
    fn load(module: &Module, variant: &Variant<Bytes>, threads: usize) -> Result<WasmDriver> {
        let needs = Needs::of(&variant.program);
        let threads = needs.threads(threads);
        let mut free = Layout { end: 0 };
        free.take(4 * needs.bindings as u64);
        let constants: Vec<u64> = module.constants.iter().map(|constant| free.take(constant.len() as u64)).collect();
        let state = free.take(variant.program.state_bytes);
        let (memory, workers) = instantiate(&variant.executable, threads)
            .map_err(|error| Diagnostic::invalid(format!("cannot load the WebAssembly: {error:#}")))?;
        let threads = ThreadPool::new(threads)?;
        let mut driver =
            WasmDriver { threads, workers, memory, scratch_bytes: needs.scratch_bytes, constants, state, free };
        driver.grow(driver.places(&variant.program.initializer, &[], &[]).end)?;
        for (number, constant) in module.constants.iter().enumerate() {
            driver.write(driver.constants[number], constant);
            constant.release();
        }
        Ok(driver)
    }

    fn places(&self, function: &Function, inputs: &[Input], outputs: &[Output]) -> Places {
        let mut free = self.free;

        let mut take = |argument: Input| free.take(argument.on_host(outputs).expect(ON_HOST).len() as u64);
        let inputs = inputs.iter().copied().map(&mut take).collect();
        let outputs = (0..outputs.len() as u32).map(Input::Donated).map(take).collect();
        let (scratch, end) = self.scratch_after(free.end, function);
        Places { scratch, arena: free.end, inputs, outputs, end }
    }

    /// Each thread's scratch, and the end of the last. They lie after the arena, so that it can grow in place.
    fn scratch_after(&self, arena: u64, function: &Function) -> (Arguments<u64>, u64) {
        let mut free = Layout { end: arena };
        free.take(function.arena_bytes);
        (self.workers.iter().map(|_| free.take(self.scratch_bytes.max(function.scratch_bytes))).collect(), free.end)
    }

    /// Gives the memory at least so many bytes.
    fn grow(&mut self, bytes: u64) -> Result<()> {
        if bytes > MAX_PAGES * PAGE_BYTES {
            return Err(Diagnostic::limit(format!("the model needs {bytes} bytes, and WebAssembly can address 4 GiB")));
        }
        if let more @ 1.. = bytes.div_ceil(PAGE_BYTES).saturating_sub(self.memory.size()) {
            ensure_available(more * PAGE_BYTES)?;
            self.memory
                .grow(more)
                .map_err(|_| Diagnostic::limit(format!("out of memory: cannot allocate {bytes} bytes")))?;
        }
        Ok(())
    }

    #[allow(unsafe_code)]
    fn bytes(&mut self) -> &mut [u8] {
        let cells = self.memory.data();
        // SAFETY: only kernels share the memory, and they run only within `dispatch`, which borrows the driver too.
        unsafe { std::slice::from_raw_parts_mut(cells.as_ptr().cast_mut().cast(), cells.len()) }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.bytes()[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn read(&mut self, address: u64, into: &mut [u8]) {
        into.copy_from_slice(&self.bytes()[address as usize..][..into.len()]);
    }
}

/// Makes the memory, which is empty, and a worker for each thread.
fn instantiate(executable: &[u8], threads: usize) -> wasmtime::Result<(SharedMemory, Vec<Mutex<Worker>>)> {
    let engine = Engine::new(Config::new().shared_memory(true))?;
    let module = wasmtime::Module::from_binary(&engine, executable)?;
    let memory = SharedMemory::new(&engine, MemoryType::shared(0, MAX_PAGES as u32))?;
    let worker = |_| {
        let mut store = Store::new(&engine, ());
        let instance = wasmtime::Instance::new(&mut store, &module, &[memory.clone().into()])?;
        let run = instance.get_typed_func(&mut store, "run")?;
        Ok(Mutex::new(Worker { store, run, trap: None }))
    };
    let workers = (0..threads).map(worker).collect::<wasmtime::Result<_>>()?;
    Ok((memory, workers))
}

impl Driver for WasmDriver {
    fn reserve(&mut self, job: &Job) -> Result<()> {
        self.grow(self.places(job.function, job.inputs, job.outputs).end)
    }

    fn run(&mut self, Job { kernels, function, inputs, outputs, course, .. }: Job) -> Result<()> {
        let mut places = self.places(function, inputs, outputs);
        for (input, &address) in inputs.iter().zip(&places.inputs) {
            self.write(address, input.on_host(outputs).expect(ON_HOST));
        }
        vm::execute(kernels, function, &mut Call { driver: self, places: &mut places }, course)?;
        for (output, &address) in outputs.iter_mut().zip(&places.outputs) {
            self.read(address, output.on_host().expect(ON_HOST));
        }
        Ok(())
    }
}

/// The addresses of one call's pools.
struct Places {
    /// For each thread.
    scratch: Arguments<u64>,
    arena: u64,
    inputs: Arguments<u64>,
    outputs: Arguments<u64>,
    end: u64,
}

/// The driver during one call.
struct Call<'a> {
    driver: &'a mut WasmDriver,
    places: &'a mut Places,
}

impl Call<'_> {
    fn address(&self, slot: Slot) -> u64 {
        let pool = match slot.pool {
            Pool::Arena => self.places.arena,
            Pool::State => self.driver.state,
            Pool::Input(number) => self.places.inputs[number as usize],
            Pool::Output(number) => self.places.outputs[number as usize],
            Pool::Constant(number) => self.driver.constants[number as usize],
        };
        pool + slot.offset
    }
}

impl Device for Call<'_> {
    fn dispatch(&mut self, kernel: u32, tiles: u64, bindings: &[Slot]) -> Result<()> {
        for (place, &slot) in (0..).step_by(4).zip(bindings) {
            self.driver.write(place, &(self.address(slot) as u32).to_le_bytes());
        }
        let (WasmDriver { threads, workers, .. }, scratch) = (&mut *self.driver, &self.places.scratch);
        let worker = |thread: usize| workers[thread].lock().unwrap_or_else(PoisonError::into_inner);
        threads.run(tiles as usize, |tiles, thread| {
            let Worker { store, run, trap } = &mut *worker(thread);
            if let Err(error) =
                run.call(store, (kernel, 0, tiles.start as u32, tiles.end as u32, scratch[thread] as u32))
            {
                *trap = Some(error);
            }
        });
        let trap = (0..workers.len()).fold(None, |found, thread| worker(thread).trap.take().or(found));
        trap.map_or(Ok(()), |trap| Err(Diagnostic::bug(format!("kernel {kernel} trapped: {trap:#}"))))
    }

    fn write(&mut self, to: Slot, values: &[u64]) -> Result<()> {
        (self.address(to)..)
            .step_by(4)
            .zip(vm::words(values))
            .for_each(|(address, word)| self.driver.write(address, &word));
        Ok(())
    }

    fn copy(&mut self, from: Slot, to: Slot) -> Result<()> {
        let (start, end) = (self.address(from) as usize, (self.address(from) + from.bytes) as usize);
        let to = self.address(to) as usize;
        self.driver.bytes().copy_within(start..end, to);
        Ok(())
    }

    fn read(&mut self, slot: Slot, into: &mut [u8]) -> Result<()> {
        self.driver.read(self.address(slot), into);
        Ok(())
    }

    fn restore(&mut self, to: Slot, bytes: &[u8]) -> Result<()> {
        self.driver.write(self.address(to), bytes);
        Ok(())
    }

    fn resize(&mut self, call: &hal::Call) -> Result<()> {
        (self.places.scratch, self.places.end) = self.driver.scratch_after(self.places.arena, &call.function);
        self.driver.grow(self.places.end)
    }

    /// A WebAssembly memory never shrinks.
    fn release(&mut self, _: u32) {}
}
