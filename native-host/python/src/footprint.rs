//! Gives back the memory that only the compiler uses, which would otherwise count against the process for good.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::slice;

/// The holes that LLVM leaves in the heap, and this library's code, which is read again where it is next needed.
pub fn shrink() {
    // SAFETY: neither call has conditions.
    unsafe {
        #[cfg(target_env = "gnu")]
        libc::malloc_trim(0);
        libc::dl_iterate_phdr(Some(release_if_own), std::ptr::null_mut());
    }
}

unsafe extern "C" fn release_if_own(library: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader describes a library that is loaded.
    let (base, headers, page) = unsafe {
        let libc::dl_phdr_info { dlpi_addr, dlpi_phdr, dlpi_phnum, .. } = *library;
        (
            dlpi_addr as usize,
            slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into()),
            libc::sysconf(libc::_SC_PAGESIZE) as usize,
        )
    };
    let read_only = headers.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W == 0);
    let segments =
        read_only.map(|header| base + header.p_vaddr as usize..base + (header.p_vaddr + header.p_memsz) as usize);
    let is_own = segments.clone().any(|segment| segment.contains(&(shrink as *const ()).addr()));
    for segment in segments.filter(|_| is_own) {
        let (start, end) = (segment.start.next_multiple_of(page), segment.end / page * page);
        // SAFETY: nothing writes these pages, so they come back from the file as they are.
        unsafe { libc::madvise(start as *mut c_void, end.saturating_sub(start), libc::MADV_DONTNEED) };
    }
    is_own.into()
}
