//! Memory for pools and tensors: a row of buffers of one page each. No slot crosses from one to the next.

#![allow(unsafe_code, reason = "Vulkan is a C library")]

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use ash::vk::{self, MemoryPropertyFlags as Flags};
use davit_ir::hal::{BINDING_ALIGNMENT, PAGE_BYTES};
use davit_ir::{Diagnostic, Result};

use super::batch::{Batch, Op};
use super::device::{Device, failure};

/// The most that a ferry moves in one transfer.
const STAGING_BYTES: u64 = 16 << 20;

/// Some bytes of one buffer.
#[derive(Clone, Copy, PartialEq)]
pub struct Span {
    /// Unlike its handle, a buffer's serial number is never used again.
    serial: u64,
    pub buffer: vk::Buffer,
    pub offset: u64,
    pub bytes: u64,
}

pub struct Memory {
    device: Arc<Device>,
    pages: Vec<Page>,
    pub bytes: u64,
}

#[derive(Default)]
struct Page {
    serial: u64,
    buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    /// The exposed address of its mapping, or 0.
    mapped: usize,
}

impl Memory {
    pub fn on_device(device: &Arc<Device>, bytes: u64) -> Result<Memory> {
        Memory::new(device, bytes, Flags::empty(), Flags::DEVICE_LOCAL)
    }

    /// Memory that both sides can reach.
    pub fn on_host(device: &Arc<Device>, bytes: u64) -> Result<Memory> {
        Memory::new(device, bytes, Flags::HOST_VISIBLE | Flags::HOST_COHERENT, Flags::HOST_CACHED)
    }

    fn new(device: &Arc<Device>, bytes: u64, needed: Flags, wanted: Flags) -> Result<Memory> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let what = format!("allocate {bytes} bytes");
        let (failed, raw) = (failure(&what), &device.raw);
        let usage = vk::BufferUsageFlags::STORAGE_BUFFER
            | vk::BufferUsageFlags::TRANSFER_SRC
            | vk::BufferUsageFlags::TRANSFER_DST;
        // Some drivers promise any amount, and fail only when it is touched.
        if device.memory.memory_heaps_as_slice().iter().all(|heap| heap.size < bytes) {
            return Err(failed(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY));
        }
        if device.is_software || !needed.is_empty() {
            crate::ensure_available(bytes)?;
        }
        let mut made = Memory { device: device.clone(), pages: Vec::new(), bytes };
        for start in (0..bytes.max(1)).step_by(PAGE_BYTES as usize) {
            let size = (bytes - start).clamp(1, PAGE_BYTES).next_multiple_of(BINDING_ALIGNMENT);
            made.pages.push(Page { serial: SERIALS.fetch_add(1, Ordering::Relaxed), ..Page::default() });
            let page = made.pages.last_mut().expect("a page was just added");
            // SAFETY: each handle is stored as soon as it is made, and the memory suits the buffer's requirements.
            unsafe {
                let info = vk::BufferCreateInfo::default().size(size).usage(usage);
                page.buffer = raw.create_buffer(&info, None).map_err(&failed)?;
                let requirements = raw.get_buffer_memory_requirements(page.buffer);
                let kind = [needed | wanted, needed].into_iter().find_map(|flags| {
                    let mut kinds = (0..).zip(device.memory.memory_types_as_slice());
                    kinds.find(|(n, kind)| {
                        requirements.memory_type_bits >> n & 1 == 1 && kind.property_flags.contains(flags)
                    })
                });
                let (kind, _) = kind.ok_or_else(|| Diagnostic::invalid("the GPU has no memory for storage buffers"))?;
                let info = vk::MemoryAllocateInfo::default().allocation_size(requirements.size).memory_type_index(kind);
                page.memory = raw.allocate_memory(&info, None).map_err(&failed)?;
                raw.bind_buffer_memory(page.buffer, page.memory, 0).map_err(&failed)?;
                if !needed.is_empty() {
                    let mapped = raw.map_memory(page.memory, 0, size, Default::default()).map_err(&failed)?;
                    page.mapped = mapped.expose_provenance();
                }
            }
        }
        Ok(made)
    }

    pub fn zeroed(device: &Arc<Device>, bytes: u64) -> Result<Memory> {
        let memory = Memory::on_device(device, bytes)?;
        let clear: Vec<Op> = memory.spans(0, bytes).map(|span| Op::Clear(span.buffer)).chain([Op::Barrier]).collect();
        if bytes > 0 {
            Batch::record(device, &clear)?.run()?;
        }
        Ok(memory)
    }

    /// Bytes that lie within one page.
    pub fn span(&self, offset: u64, bytes: u64) -> Span {
        let Page { serial, buffer, .. } = self.pages[(offset / PAGE_BYTES) as usize];
        Span { serial, buffer, offset: offset % PAGE_BYTES, bytes }
    }

    /// Any bytes, cut at the ends of pages.
    pub fn spans(&self, offset: u64, bytes: u64) -> impl Iterator<Item = Span> {
        assert!(offset + bytes <= self.bytes);
        let next = |&start: &u64| Some((start + 1).next_multiple_of(PAGE_BYTES));
        let starts = std::iter::successors(Some(offset), next).take_while(move |&start| start < offset + bytes);
        starts.map(move |start| self.span(start, (offset + bytes - start).min(PAGE_BYTES - start % PAGE_BYTES)))
    }

    /// The mapped bytes of each span. The GPU must not be using them.
    fn visit(&mut self, offset: u64, bytes: usize, mut visit: impl FnMut(usize, &mut [u8])) {
        let mut done = 0;
        for span in self.spans(offset, bytes as u64) {
            let mapped = self.pages[((offset + done as u64) / PAGE_BYTES) as usize].mapped;
            assert!(mapped != 0, "the memory is on the host");
            let start = std::ptr::with_exposed_provenance_mut(mapped + span.offset as usize);
            // SAFETY: the span lies within the mapping, which nothing else can reach while this is borrowed.
            visit(done, unsafe { std::slice::from_raw_parts_mut(start, span.bytes as usize) });
            done += span.bytes as usize;
        }
    }

    pub fn write(&mut self, offset: u64, from: &[u8]) {
        self.visit(offset, from.len(), |done, part| part.copy_from_slice(&from[done..][..part.len()]));
    }

    pub fn read(&mut self, offset: u64, into: &mut [u8]) {
        self.visit(offset, into.len(), |done, part| into[done..][..part.len()].copy_from_slice(part));
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        for page in &self.pages {
            // SAFETY: every submission is waited for, so none is using the page. A null handle is passed over.
            unsafe {
                self.device.raw.destroy_buffer(page.buffer, None);
                self.device.raw.free_memory(page.memory, None);
            }
        }
    }
}

/// Hands out places in a memory, so that each crosses the end of a page only if it starts at one.
#[derive(Default)]
pub struct Placer {
    pub end: u64,
}

impl Placer {
    pub fn place(&mut self, bytes: u64) -> u64 {
        let fits = (self.end % PAGE_BYTES).saturating_add(bytes) <= PAGE_BYTES;
        let offset = if fits { self.end } else { self.end.next_multiple_of(PAGE_BYTES) };
        self.end = offset + bytes.max(1).next_multiple_of(BINDING_ALIGNMENT);
        offset
    }
}

/// Moves bytes to and from the device at once. They start a page, or lie within one.
pub struct Ferry {
    pub device: Arc<Device>,
    staging: Mutex<Memory>,
}

impl Ferry {
    pub fn new(device: Arc<Device>) -> Result<Ferry> {
        Ok(Ferry { staging: Mutex::new(Memory::on_host(&device, STAGING_BYTES)?), device })
    }

    fn copy(&self, from: Span, to: Span) -> Result<()> {
        Batch::record(&self.device, &[Op::Copy { from, to }, Op::Barrier])?.run()
    }

    pub fn upload(&self, from: &[u8], to: &Memory, start: u64) -> Result<()> {
        let mut staging = self.staging.lock().unwrap_or_else(PoisonError::into_inner);
        (start..).step_by(STAGING_BYTES as usize).zip(from.chunks(STAGING_BYTES as usize)).try_for_each(
            |(offset, part)| {
                staging.write(0, part);
                self.copy(staging.span(0, part.len() as u64), to.span(offset, part.len() as u64))
            },
        )
    }

    pub fn download(&self, from: &Memory, start: u64, into: &mut [u8]) -> Result<()> {
        let mut staging = self.staging.lock().unwrap_or_else(PoisonError::into_inner);
        for (offset, part) in (start..).step_by(STAGING_BYTES as usize).zip(into.chunks_mut(STAGING_BYTES as usize)) {
            self.copy(from.span(offset, part.len() as u64), staging.span(0, part.len() as u64))?;
            staging.read(0, part);
        }
        Ok(())
    }
}
