//! What the program around the runtime may do to it: fork, or change how floats are rounded.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// A number that differs in a forked child, which has none of its parent's other threads.
pub fn generation() -> usize {
    static FORKS: AtomicUsize = AtomicUsize::new(0);
    static WATCHING: AtomicBool = AtomicBool::new(false);
    extern "C" fn count_fork() {
        FORKS.fetch_add(1, Relaxed);
    }
    // A `Once` could be forked halfway through. Two threads that both get here only have each fork counted twice.
    if !WATCHING.load(Relaxed) {
        // SAFETY: the handler does only what is allowed between a fork and an exec.
        WATCHING.store(unsafe { libc::pthread_atfork(None, None, Some(count_fork)) } == 0, Relaxed);
    }
    FORKS.load(Relaxed)
}

/// While it lives, this thread rounds to nearest, keeps denormals and traps on nothing. Every thread that shares a
/// call must do the same, or a result would depend on which of them took which tile.
pub struct StandardFloats {
    /// The thread's own mode, if that is another.
    own: Option<mode::Word>,
}

impl StandardFloats {
    pub fn set() -> StandardFloats {
        let own = Some(mode::get()).filter(|own| own & mode::CONTROLS != mode::STANDARD);
        own.iter().for_each(|own| mode::set(own & !mode::CONTROLS | mode::STANDARD));
        StandardFloats { own }
    }
}

impl Drop for StandardFloats {
    fn drop(&mut self) {
        self.own.into_iter().for_each(mode::set);
    }
}

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
mod mode {
    /// MXCSR, whose low bits only record what has happened.
    pub type Word = u32;
    pub const CONTROLS: Word = 0xffc0;
    pub const STANDARD: Word = 0x1f80;

    pub fn get() -> Word {
        let mut word = 0;
        // SAFETY: it writes these four bytes.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn set(word: Word) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the caller had.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack, readonly)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod mode {
    /// FPCR.
    pub type Word = u64;
    pub const CONTROLS: Word = Word::MAX;
    pub const STANDARD: Word = 0;

    pub fn get() -> Word {
        let word;
        // SAFETY: it only reads the register.
        unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) word, options(nomem, nostack, preserves_flags)) };
        word
    }

    pub fn set(word: Word) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the caller had.
        unsafe { std::arch::asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

/// Elsewhere the C library gives the direction of rounding, which is all that RISC-V has.
#[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
mod mode {
    pub type Word = std::ffi::c_int;
    pub const CONTROLS: Word = -1;
    pub const STANDARD: Word = 0;

    unsafe extern "C" {
        #[link_name = "fegetround"]
        pub safe fn get_direction() -> Word;
        #[link_name = "fesetround"]
        safe fn set_direction(direction: Word) -> Word;
    }

    pub fn get() -> Word {
        get_direction()
    }

    pub fn set(word: Word) {
        set_direction(word);
    }
}
