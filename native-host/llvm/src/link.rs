//! Links objects into a shared library with lld, which is part of this program.

#![allow(unsafe_code)]

use std::ffi::{CString, OsString, c_char, c_void};
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};
use std::{fs, slice};

use davit_ir::{Diagnostic, Result};
// lld is linked against the LLVM libraries that inkwell brings.
use inkwell as _;

type Report = extern "C" fn(context: *mut c_void, text: *const u8, length: usize);

unsafe extern "C" {
    fn davit_link_elf(arguments: *const *const c_char, count: usize, report: Report, context: *mut c_void) -> bool;
}

/// Kernels import nothing, so an undefined symbol is an error. Without local symbols the output names no file.
const OPTIONS: [&str; 7] =
    ["ld.lld", "--shared", "--no-undefined", "--gc-sections", "-Bsymbolic", "--discard-all", "--threads=1"];

/// lld names its output only when it cannot write it, as on a full disk.
const LIBRARY: &str = "kernels.so";

/// Links ELF objects. The same objects always give the same bytes.
pub fn link_shared(objects: &[Vec<u8>]) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir().map_err(trouble)?;
    let library = folder.path().join(LIBRARY);
    let mut arguments: Vec<OsString> = OPTIONS.map(OsString::from).into();
    arguments.extend(["-o".into(), library.clone().into()]);
    for (n, object) in objects.iter().enumerate() {
        let path = folder.path().join(format!("{n}.o"));
        fs::write(&path, object).map_err(trouble)?;
        arguments.push(path.into());
    }
    run_lld(arguments)?;
    fs::read(library).map_err(trouble)
}

fn trouble(cause: impl Display) -> Diagnostic {
    Diagnostic::invalid(format!("cannot use a temporary folder for linking: {cause}"))
        .help("set TMPDIR to a folder that can be written")
}

fn run_lld(arguments: Vec<OsString>) -> Result<()> {
    /// lld keeps its state in globals.
    static LINKER: Mutex<()> = Mutex::new(());

    extern "C" fn report(context: *mut c_void, text: *const u8, length: usize) {
        // SAFETY: `context` is the `said` below, and the bridge passes a string's own data and size.
        unsafe { *context.cast::<String>() = String::from_utf8_lossy(slice::from_raw_parts(text, length)).into() }
    }

    let c_string = |word: OsString| CString::new(word.into_encoded_bytes()).expect("a path that exists has no NUL");
    let arguments: Vec<CString> = arguments.into_iter().map(c_string).collect();
    let pointers: Vec<*const c_char> = arguments.iter().map(|argument| argument.as_ptr()).collect();
    let mut said = String::new();
    let _turn = LINKER.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: the strings and `said` outlive the call, and the lock keeps other threads out of lld.
    let linked = unsafe { davit_link_elf(pointers.as_ptr(), pointers.len(), report, (&raw mut said).cast()) };
    match said.trim() {
        _ if linked => Ok(()),
        said if said.contains(LIBRARY) => Err(trouble(said)),
        said => Err(Diagnostic::bug(format!("linking failed: {said}"))),
    }
}
