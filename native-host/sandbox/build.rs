//! Builds the compiler core for wasm32, and compiles it to machine code so that the command starts at once.

#[path = "src/engine.rs"]
mod engine;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const WASM: &str = "wasm32-unknown-unknown";

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let target = env::var("TARGET")?;
    let wasm = build_core(&out)?;
    fs::write(out.join("core.cwasm"), engine::engine(&target)?.precompile_module(&fs::read(&wasm)?)?)?;
    println!("cargo::rustc-env=DAVIT_TARGET={target}");
    for path in ["../../compiler-core", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={path}");
    }
    Ok(())
}

fn build_core(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    // The outer cargo has locked its own folder. `out` is PROFILE/build/PACKAGE/out within it.
    let folder = out.ancestors().nth(4).unwrap_or(out).join("core");
    let (profile, subfolder) = if env::var("OPT_LEVEL")? == "3" { ("core", "core") } else { ("dev", "debug") };
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--package", "davit-guest", "--target", WASM, "--profile", profile, "--target-dir"])
        .arg(&folder)
        // These are meant for the outer build: the host's flags, and clippy.
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(format!("cannot build the core for {WASM}; if Rust lacks that target, build with ./x").into());
    }
    Ok(folder.join(WASM).join(subfolder).join("davit_guest.wasm"))
}
