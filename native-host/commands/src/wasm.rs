//! Runs the WebAssembly targets under wasmtime: the same executables that a browser runs.
//!
//! All pools lie in one shared memory, and each thread has an instance of the executable over it.

use std::sync::{Mutex, PoisonError};

use davit_ir::dvm::Variant;
use davit_ir::hal::{self, ALIGNMENT, Function, Pool, Slot};
use davit_ir::{Diagnostic, Port, Result};
use davit_runtime::vm::{self, Device};
use davit_runtime::{Bytes, Driver, Instance, Job, Module, Needs, ThreadPool};
use wasmtime::{Config, Engine, MemoryType, SharedMemory, Store, TypedFunc};

const PAGE_BYTES: u64 = 1 << 16;
const MAX_PAGES: u64 = 1 << 16;

/// Loads native code if the module has some for this machine, and otherwise its most demanding WebAssembly.
pub fn load_any(module: &Module, threads: usize) -> Result<Instance> {
    module.load(threads).or_else(|error| {
        let portable = module.variants.iter().filter(|variant| variant.format == "wasm");
        let variant = portable.max_by_key(|variant| variant.requires.len()).ok_or(error)?;
        Instance::new(module, variant, || WasmDriver::load(module, variant, threads))
    })
}

/// An executable in the WebAssembly text format.
pub fn text(executable: &[u8]) -> Result<Vec<u8>> {
    wasmprinter::print_bytes(executable).map(String::into_bytes).map_err(|error| Diagnostic::bug(error.to_string()))
}

struct WasmDriver {
    threads: ThreadPool,
    /// One for each thread.
    workers: Vec<Mutex<Worker>>,
    memory: SharedMemory,
    /// For each kernel.
    tiles: Vec<usize>,
    constants: Vec<u64>,
    state: u64,
    /// Where a call's arena, inputs and outputs go. Address 0 has the running dispatch's bindings.
    free: Layout,
}

struct Worker {
    store: Store<()>,
    run: TypedFunc<(u32, u32, u32, u32, u32), ()>,
    scratch: u32,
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
        let hal::Program { state_bytes, initializer, entries, .. } = &variant.program;
        let needs = Needs::of(&variant.program);
        let threads = needs.threads(threads);

        let mut free = Layout { end: 0 };
        free.take(4 * needs.bindings as u64);
        let scratch: Vec<u64> = (0..threads).map(|_| free.take(needs.scratch_bytes)).collect();
        let constants: Vec<u64> = module.constants.iter().map(|constant| free.take(constant.len() as u64)).collect();
        let state = free.take(*state_bytes);
        let end = |function: &Function, ports: &[&[Port]]| {
            let (mut call, ports) = (free, ports.iter().copied().flatten());
            ports.map(|port| port.ty.bytes()).chain([function.arena_bytes]).for_each(|bytes| _ = call.take(bytes));
            call.end
        };
        let calls = entries.iter().zip(&module.signatures);
        let ends = calls.map(|(entry, signature)| end(entry, &[&signature.inputs, &signature.outputs]));
        let bytes = ends.fold(end(initializer, &[]), u64::max);
        let pages = bytes.div_ceil(PAGE_BYTES);
        if pages > MAX_PAGES {
            return Err(Diagnostic::limit(format!("the model needs {bytes} bytes, and WebAssembly can address 4 GiB")));
        }

        let (memory, workers) = instantiate(&variant.executable, pages as u32, &scratch)
            .map_err(|error| Diagnostic::invalid(format!("cannot load the WebAssembly: {error:#}")))?;
        let threads = ThreadPool::new(threads)?;
        let mut driver = WasmDriver { threads, workers, memory, tiles: needs.tiles, constants, state, free };
        for (number, constant) in module.constants.iter().enumerate() {
            driver.write(driver.constants[number], constant);
            constant.release();
        }
        Ok(driver)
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

/// Makes the memory, and a worker for each address of scratch.
fn instantiate(executable: &[u8], pages: u32, scratch: &[u64]) -> wasmtime::Result<(SharedMemory, Vec<Mutex<Worker>>)> {
    let engine = Engine::new(Config::new().shared_memory(true))?;
    let module = wasmtime::Module::from_binary(&engine, executable)?;
    let memory = SharedMemory::new(&engine, MemoryType::shared(pages, pages))?;
    let worker = |&scratch: &u64| {
        let mut store = Store::new(&engine, ());
        let instance = wasmtime::Instance::new(&mut store, &module, &[memory.clone().into()])?;
        let run = instance.get_typed_func(&mut store, "run")?;
        Ok(Mutex::new(Worker { store, run, scratch: scratch as u32, trap: None }))
    };
    let workers = scratch.iter().map(worker).collect::<wasmtime::Result<_>>()?;
    Ok((memory, workers))
}

impl Driver for WasmDriver {
    fn run(&mut self, Job { function, inputs, outputs, profile }: Job) -> Result<()> {
        const ON_HOST: &str = "this driver keeps no tensors";
        let mut free = self.free;
        let (arena, mut places) = (free.take(function.arena_bytes), Vec::new());
        for input in inputs {
            let bytes = input.on_host(outputs).expect(ON_HOST);
            places.push(free.take(bytes.len() as u64));
            self.write(places[places.len() - 1], bytes);
        }
        let outputs: Vec<&mut [u8]> = outputs.iter_mut().map(|output| output.on_host().expect(ON_HOST)).collect();
        let results = outputs.iter().map(|output| free.take(output.len() as u64)).collect();
        let mut call = Call { driver: self, arena, inputs: places, outputs: results };
        vm::execute(function, &mut call, profile)?;
        outputs.into_iter().zip(&call.outputs).for_each(|(output, &address)| call.driver.read(address, output));
        Ok(())
    }
}

/// The driver during one call, and the addresses of that call's pools.
struct Call<'a> {
    driver: &'a mut WasmDriver,
    arena: u64,
    inputs: Vec<u64>,
    outputs: Vec<u64>,
}

impl Call<'_> {
    fn address(&self, slot: Slot) -> u64 {
        let pool = match slot.pool {
            Pool::Arena => self.arena,
            Pool::State => self.driver.state,
            Pool::Input(number) => self.inputs[number as usize],
            Pool::Output(number) => self.outputs[number as usize],
            Pool::Constant(number) => self.driver.constants[number as usize],
        };
        pool + slot.offset
    }
}

impl Device for Call<'_> {
    fn dispatch(&mut self, kernel: u32, bindings: &[Slot]) -> Result<()> {
        for (place, &slot) in (0..).step_by(4).zip(bindings) {
            self.driver.write(place, &(self.address(slot) as u32).to_le_bytes());
        }
        let WasmDriver { threads, workers, tiles, .. } = &mut *self.driver;
        let worker = |thread: usize| workers[thread].lock().unwrap_or_else(PoisonError::into_inner);
        threads.run(tiles[kernel as usize], |tiles, thread| {
            let Worker { store, run, scratch, trap } = &mut *worker(thread);
            if let Err(error) = run.call(store, (kernel, 0, tiles.start as u32, tiles.end as u32, *scratch)) {
                *trap = Some(error);
            }
        });
        let trap = (0..workers.len()).fold(None, |found, thread| worker(thread).trap.take().or(found));
        trap.map_or(Ok(()), |trap| Err(Diagnostic::bug(format!("kernel {kernel} trapped: {trap:#}"))))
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

    /// A WebAssembly memory never shrinks.
    fn release(&mut self, _: u32) {}
}
