//! Turns the ROCm options into the core's machine and the back end's options.

use std::path::PathBuf;
use std::sync::OnceLock;

use davit_driver::{Backend, Target};
use davit_ir::Result;
use davit_llvm::amdgpu::search::{Search, Surroundings};
use davit_llvm::amdgpu::{Math, Options};

use crate::options::{DeviceLibraries, Rocm};

/// The newest version that libraries from before ROCm 6.3 know.
const CODE_OBJECT_VERSION: u32 = 5;

/// The shared library that holds the compiler, if the program does not. The shipped device libraries lie beside it.
pub static SHARED_LIBRARY: OnceLock<PathBuf> = OnceLock::new();

impl DeviceLibraries {
    pub fn search(&self) -> Search {
        let (device_lib_path, rocm_path) = (self.rocm_device_lib_path.clone(), self.rocm_path.clone());
        let here = Surroundings::here();
        let program = SHARED_LIBRARY.get().cloned().or(here.program);
        Search::new(&Surroundings { device_lib_path, rocm_path, program, ..here })
    }
}

impl Rocm {
    /// Leaves other targets as they are.
    pub fn tune(&self, target: Target) -> Result<Target> {
        target.with_rocm_options(self.wavefront_size, !self.no_device_libs)
    }

    /// For a ROCm target that has been tuned.
    pub fn options(&self, target: &Target) -> Option<Options> {
        let Backend::Rocm { machine, chip } = &target.backend else { return None };
        let math = Math {
            flush_denormals: self.flush_denormals,
            finite_only: self.finite_math || self.fast_math,
            unsafe_math: self.unsafe_math || self.fast_math,
            approximate_sqrt: self.approx_sqrt,
        };
        let code_object_version = self.code_object_version.unwrap_or(CODE_OBJECT_VERSION);
        Some(Options { chip: chip.clone(), wave: machine.gpu?.wave, code_object_version, math })
    }

    pub fn search(&self) -> Option<Search> {
        (!self.no_device_libs).then(|| self.libraries.search())
    }
}
