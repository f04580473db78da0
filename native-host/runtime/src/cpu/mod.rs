//! The CPU driver: kernels from a shared library, run on a thread pool over this process's memory.

#![allow(unsafe_code)]

mod features;
mod library;
pub mod pool;
pub mod process;

use std::ptr;
use std::sync::Arc;

use davit_ir::Result;
use davit_ir::dvm::Variant;
use davit_ir::hal::{self, ALIGNMENT, Slot};
pub use features::{host_features, obstacle};
use library::Library;

use crate::driver::{grow, larger};
use crate::vm::{self, Device};
use crate::{Arguments, Buffer, Bytes, Driver, Helpers, Input, Job, Needs, Output, ensure_available};

/// A copy is shared between threads in pieces of this size, each worth many times a dispatch's overhead.
const COPY_TILE_BYTES: usize = 128 << 10;

pub struct CpuDriver {
    shared: Shared,
    threads: pool::Pool,
    thread_count: u64,
    arena: Buffer,
    /// One part for each thread.
    scratch: Buffer,
    /// The running dispatch's bindings, with room for any dispatch's.
    bindings: Vec<Address>,
}

/// What a driver has in common with its helpers.
#[derive(Clone)]
struct Shared {
    library: Arc<Library>,
    needs: Needs,
    /// A released constant is `None`.
    constants: Vec<Option<Bytes>>,
    /// Only the initializer writes it, before there are helpers.
    state: Arc<Buffer>,
}

/// An address that threads may share, because a dispatch's tiles write disjoint parts of what it points to.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Address(*mut u8);

// SAFETY: see the type.
unsafe impl Send for Address {}
// SAFETY: see the type.
unsafe impl Sync for Address {}

impl Address {
    fn plus(self, offset: usize) -> *mut u8 {
        self.0.wrapping_add(offset)
    }
}

impl CpuDriver {
    pub fn load(variant: &Variant<Bytes>, constants: &[Bytes], threads: usize) -> Result<CpuDriver> {
        let needs = Needs::of(&variant.program);
        let threads = needs.threads(threads);
        let shared = Shared {
            library: Arc::new(Library::load(&variant.executable, variant.program.kernels.len())?),
            constants: constants.iter().cloned().map(Some).collect(),
            state: Arc::new(Buffer::zeroed(variant.program.state_bytes)?),

            needs,
        };
        CpuDriver::over(shared, threads)
    }

    fn over(shared: Shared, threads: usize) -> Result<CpuDriver> {
        Ok(CpuDriver {
            arena: Buffer::zeroed(shared.needs.arena_bytes)?,
            scratch: Buffer::zeroed(scratch_stride(shared.needs.scratch_bytes).saturating_mul(threads as u64))?,
            bindings: Vec::with_capacity(shared.needs.bindings),
            threads: pool::Pool::new(threads)?,
            thread_count: threads as u64,
            shared,
        })
    }

    fn scratch_stride(&self, function: &hal::Function) -> u64 {
        scratch_stride(self.shared.needs.scratch_bytes.max(function.scratch_bytes))
    }
}

/// The spare lines keep one thread's hardware prefetches off the next thread's scratch.
fn scratch_stride(bytes: u64) -> u64 {
    bytes.div_ceil(ALIGNMENT).saturating_add(4).saturating_mul(ALIGNMENT)
}

impl Driver for CpuDriver {
    fn reserve(&mut self, Job { function, .. }: &Job) -> Result<()> {
        let needed = [function.arena_bytes, self.scratch_stride(function).saturating_mul(self.thread_count)];
        let has = [self.arena.len() as u64, self.scratch.len() as u64];
        // Neither takes any memory until it is touched, so each alone might seem to fit.
        ensure_available(needed[0].saturating_sub(has[0]).saturating_add(needed[1].saturating_sub(has[1])))?;
        grow(&mut self.arena, has[0], needed[0], Buffer::zeroed)?;
        grow(&mut self.scratch, has[1], needed[1], Buffer::zeroed)
    }

    fn run(&mut self, Job { kernels, function, inputs, outputs, course, .. }: Job) -> Result<()> {
        self.threads.revive()?;
        let mut larger = None;
        let arena = match function.arena_bytes {
            bytes if bytes > self.arena.len() as u64 => larger.insert(Buffer::zeroed(bytes)?),
            _ => &mut self.arena,
        };
        let state = match Arc::get_mut(&mut self.shared.state) {
            Some(state) => state.as_mut_ptr(),
            None => self.shared.state.as_ptr().cast_mut(),
        };
        let arena = arena.as_mut_ptr();
        let on_host = |output: &mut Output| output.on_host().expect("the CPU has no memory of its own").as_mut_ptr();
        let outputs: Arguments<*mut u8> = outputs.iter_mut().map(on_host).collect();
        let scratch_stride = self.scratch_stride(function) as usize;
        vm::execute(
            kernels,
            function,
            &mut Call { driver: self, inputs, outputs: &outputs, arena, state, scratch_stride },
            course,
        )
    }

    /// A helper has no workers, since the callers are then using the cores themselves.
    fn helpers(&self) -> Option<Helpers> {
        let shared = self.shared.clone();
        Some(Box::new(move || Ok(Box::new(CpuDriver::over(shared.clone(), 1)?))))
    }
}

/// The driver during one call. The function is verified, so every slot lies within its pool.
struct Call<'a> {
    driver: &'a mut CpuDriver,
    inputs: &'a [Input<'a>],
    outputs: &'a [*mut u8],
    arena: *mut u8,
    state: *mut u8,
    scratch_stride: usize,
}

impl Call<'_> {
    #[inline]
    fn address(&self, slot: Slot) -> Address {
        let pool = match slot.pool {
            hal::Pool::Arena => self.arena,
            hal::Pool::State => self.state,
            hal::Pool::Input(n) => match self.inputs[n as usize] {
                Input::Host(bytes) => bytes.as_ptr().cast_mut(),
                Input::Donated(output) => self.outputs[output as usize],
                Input::Device(_) => unreachable!("the CPU has no memory of its own"),
            },
            hal::Pool::Output(n) => self.outputs[n as usize],
            hal::Pool::Constant(n) => {
                let constant = self.driver.shared.constants[n as usize].as_ref();
                constant.expect("no released constant is read").as_ptr().cast_mut()
            }
        };
        Address(pool.wrapping_add(slot.offset as usize))
    }

    /// # Safety
    ///
    /// Both places must have `bytes` bytes and be disjoint, and the second must be writable.
    unsafe fn share_copy(&mut self, from: Address, to: Address, bytes: usize) {
        self.driver.threads.run(bytes.div_ceil(COPY_TILE_BYTES), move |tiles, _| {
            let (start, end) = (tiles.start * COPY_TILE_BYTES, bytes.min(tiles.end * COPY_TILE_BYTES));
            // SAFETY: each thread has its own part of both places.
            unsafe { ptr::copy_nonoverlapping(from.plus(start), to.plus(start), end - start) }
        });
    }
}

impl Device for Call<'_> {
    #[inline]
    fn dispatch(&mut self, kernel: u32, tiles: u64, bindings: &[Slot]) -> Result<()> {
        self.driver.bindings.clear();
        for &slot in bindings {
            let address = self.address(slot);
            self.driver.bindings.push(address);
        }
        let driver = &mut *self.driver;
        let (code, bindings) = (driver.shared.library.kernels[kernel as usize], &driver.bindings[..]);
        let (scratch, stride) = (Address(driver.scratch.as_mut_ptr()), self.scratch_stride);
        driver.threads.run(tiles as usize, move |tiles, thread| {
            // SAFETY: a kernel keeps within its bindings and scratch, and its tiles are independent.
            unsafe { code(bindings.as_ptr().cast(), tiles.start, tiles.end, scratch.plus(thread * stride)) }
        });
        Ok(())
    }

    fn write(&mut self, to: Slot, values: &[u64]) -> Result<()> {
        let start = self.address(to).0.cast::<[u8; 4]>();
        // SAFETY: the slot lies in the arena, and has a word for each value.
        vm::words(values).enumerate().for_each(|(number, word)| unsafe { start.add(number).write(word) });
        Ok(())
    }

    fn copy(&mut self, from: Slot, to: Slot) -> Result<()> {
        let (bytes, from, to) = (to.bytes as usize, self.address(from), self.address(to));
        if from.0 != to.0 {
            // SAFETY: the slots are disjoint and have `bytes` bytes, and the second is writable.
            unsafe { self.share_copy(from, to, bytes) };
        }
        Ok(())
    }

    fn read(&mut self, slot: Slot, into: &mut [u8]) -> Result<()> {
        // SAFETY: the slot has as many bytes as `into`, which is the VM's own memory.
        unsafe { self.share_copy(self.address(slot), Address(into.as_mut_ptr()), into.len()) };
        Ok(())
    }

    fn restore(&mut self, to: Slot, bytes: &[u8]) -> Result<()> {
        // SAFETY: the slot lies in the arena, and has as many bytes as the VM's own memory.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.address(to).0, bytes.len()) };
        Ok(())
    }

    fn resize(&mut self, hal::Call { function, .. }: &hal::Call) -> Result<()> {
        let (stride, CpuDriver { arena, scratch, thread_count, .. }) =
            (self.driver.scratch_stride(function), &mut *self.driver);
        if let Some(mut new) = larger(arena.len() as u64, function.arena_bytes, Buffer::zeroed)? {
            new[..arena.len()].copy_from_slice(arena);
            *arena = new;
        }
        (self.arena, self.scratch_stride) = (arena.as_mut_ptr(), stride as usize);
        grow(scratch, scratch.len() as u64, stride.saturating_mul(*thread_count), Buffer::zeroed)
    }

    fn release(&mut self, constant: u32) {
        if let Some(bytes) = self.driver.shared.constants[constant as usize].take() {
            bytes.release();
        }
    }
}
