//! Memory that kernels can use: aligned buffers, and shared read-only views of buffers and files.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use davit_ir::{Diagnostic, Result, hal};
use memmap2::{Mmap, MmapMut, UncheckedAdvice};

const ALIGNMENT: usize = hal::ALIGNMENT as usize;
const HUGE_PAGE: usize = 2 << 20;
/// From this size on, a buffer would take a large part of the TLB in small pages.
const HUGE_FROM: usize = HUGE_PAGE / 4;
/// glibc keeps no larger block for later.
const RECYCLED_BELOW: usize = 32 << 20;

/// Bytes that start as zeros, aligned to a cache line and, if they are many, in huge pages.
pub struct Buffer {
    storage: Storage,
    /// The aligned part of the storage.
    range: Range<usize>,
}

enum Storage {
    Heap(Vec<u8>),
    Pages(MmapMut),
}

impl Buffer {
    pub fn zeroed(bytes: u64) -> Result<Buffer> {
        Buffer::new(bytes, HUGE_FROM)
    }

    /// For what each call makes anew. The heap hands out the same pages again, where the system would clear new ones.
    pub fn short_lived(bytes: u64) -> Result<Buffer> {
        Buffer::new(bytes, RECYCLED_BELOW)
    }

    fn new(bytes: u64, huge_from: usize) -> Result<Buffer> {
        let buffer = usize::try_from(bytes).ok().and_then(|bytes| Buffer::allocate(bytes, huge_from));
        let buffer =
            buffer.ok_or_else(|| Diagnostic::limit(format!("out of memory: cannot allocate {bytes} bytes")))?;
        // A large one is so far only promised.
        crate::ensure_available(bytes).map(|()| buffer)
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = Buffer::zeroed(bytes.len() as u64)?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }

    fn allocate(bytes: usize, huge_from: usize) -> Option<Buffer> {
        let alignment = if bytes < huge_from { ALIGNMENT } else { HUGE_PAGE };
        let padded = bytes.checked_next_multiple_of(alignment)?.checked_add(alignment)?;
        let (start, storage) = if alignment == ALIGNMENT {
            // New pages are zeros already, and are left for the threads that fill them to touch.
            let heap = bytemuck::allocation::try_zeroed_vec::<u8>(padded).ok()?;
            (heap.as_ptr().align_offset(alignment), Storage::Heap(heap))
        } else {
            let pages = MmapMut::map_anon(padded).ok()?;
            // Where huge pages are turned off, small ones serve.
            #[cfg(target_os = "linux")]
            let _ = pages.advise(memmap2::Advice::HugePage);
            (pages.as_ptr().align_offset(alignment), Storage::Pages(pages))
        };
        Some(Buffer { storage, range: start..start + bytes })
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.storage {
            Storage::Heap(heap) => &heap[self.range.clone()],
            Storage::Pages(pages) => &pages[self.range.clone()],
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.storage {
            Storage::Heap(heap) => &mut heap[self.range.clone()],
            Storage::Pages(pages) => &mut pages[self.range.clone()],
        }
    }
}

/// A read-only view of a buffer or a mapped file. Clones and slices share the memory.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<Owner>,
    range: Range<usize>,
}

enum Owner {
    Buffer(Buffer),
    File(Mmap, File),
}

impl Bytes {
    /// Maps a file, which must not be changed in place while it is in use. Replacing it by renaming is safe.
    pub fn map(file: &File) -> io::Result<Bytes> {
        // SAFETY: the condition above is the one that `map` asks for.
        let map = unsafe { Mmap::map(file)? };
        Ok(Bytes { range: 0..map.len(), owner: Arc::new(Owner::File(map, file.try_clone()?)) })
    }

    /// `length` bytes from `offset` on, if there are that many.
    pub fn slice(&self, offset: u64, length: u64) -> Option<Bytes> {
        let end = offset.checked_add(length).filter(|&end| end <= self.range.len() as u64)?;
        let start = self.range.start;
        Some(Bytes { owner: self.owner.clone(), range: start + offset as usize..start + end as usize })
    }

    /// Fills `into` from `offset` on. A file is read directly, so none of its pages are mapped.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let Some(part) = self.slice(offset, into.len() as u64) else {
            return Err(Diagnostic::invalid(format!("the data is truncated: it ends after {} bytes", self.len())));
        };
        match &*self.owner {
            Owner::Buffer(_) => into.copy_from_slice(&part),
            Owner::File(_, file) => file
                .read_exact_at(into, part.range.start as u64)
                .map_err(|error| Diagnostic::invalid(format!("cannot read the file: {error}")))?,
        }
        Ok(())
    }

    /// Gives a file's pages back to the system. They are read again if they are touched.
    pub fn release(&self) {
        if let Owner::File(map, _) = &*self.owner {
            // SAFETY: the mapping is shared and read-only, so the pages come back with the same contents.
            let _ = unsafe { map.unchecked_advise_range(UncheckedAdvice::DontNeed, self.range.start, self.len()) };
        }
    }
}

impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Bytes {
        Bytes { range: 0..buffer.len(), owner: Arc::new(Owner::Buffer(buffer)) }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.owner {
            Owner::Buffer(buffer) => &buffer[self.range.clone()],
            Owner::File(map, _) => &map[self.range.clone()],
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn buffers_are_aligned_zeros() {
        for bytes in [0, 1, 4097, 3 << 20] {
            let buffer = Buffer::zeroed(bytes).unwrap();
            assert_eq!((buffer.len() as u64, buffer.as_ptr().addr() % ALIGNMENT), (bytes, 0));
            assert!(buffer.iter().all(|&byte| byte == 0));
        }
    }

    #[test]
    fn too_much_memory_is_an_error() {
        for bytes in [1 << 60, u64::MAX] {
            assert!(Buffer::zeroed(bytes).is_err_and(|error| error.message.contains("out of memory")));
        }
    }

    #[test]
    fn a_released_file_reads_the_same() {
        let content: Vec<u8> = (0..300_000u32).map(|n| n as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content).unwrap();
        let part = Bytes::map(&file).unwrap().slice(7, 200_000).unwrap();
        part.release();
        assert_eq!(*part, content[7..200_007]);
        assert!(part.slice(1, 200_000).is_none());
    }
}
