//! Names this build for the cache of compiled code, and keeps LLVM's globals from being destroyed.

use std::path::Path;
use std::{fs, io};

/// All that decides the code of a model. Builds between two releases share a version, but not these.
const SOURCES: [&str; 5] = ["Cargo.lock", "bitcode", "compiler-core", "environment.yml", "native-host"];

fn main() -> io::Result<()> {
    let mut hasher = blake3::Hasher::new();
    for source in SOURCES {
        println!("cargo::rerun-if-changed=../../{source}");
        add(&mut hasher, &Path::new("../..").join(source))?;
    }
    println!("cargo::rustc-env=DAVIT_BUILD={}", hasher.finalize());
    println!("cargo::rustc-link-arg=-Wl,--wrap=__cxa_atexit");
    Ok(())
}

fn add(hasher: &mut blake3::Hasher, path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        hasher.update(&fs::read(path)?);
        return Ok(());
    }
    let mut paths = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| add(hasher, path))
}
