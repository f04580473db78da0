//! AMD's GPUs. A new chip is a row of [`CHIPS`], if LLVM knows it.

use davit_ir::machine::{Gpu, Machine, MatrixUnit};
use davit_ir::{Result, ensure};

use crate::{Backend, Target};

/// Each chip's name, architecture, usual wave size and matrix instructions. Waves of 64 run on all of them.
const CHIPS: [(&str, &str, u64, Option<MatrixUnit>); 18] = [
    ("gfx908", "CDNA 1", 64, None),
    ("gfx90a", "CDNA 2", 64, Some(MatrixUnit::Cdna2)),
    ("gfx942", "CDNA 3", 64, Some(MatrixUnit::Cdna3)),
    ("gfx950", "CDNA 4", 64, Some(MatrixUnit::Cdna3)),
    ("gfx1030", "RDNA 2", 32, None),
    ("gfx1031", "RDNA 2", 32, None),
    ("gfx1032", "RDNA 2", 32, None),
    ("gfx1034", "RDNA 2", 32, None),
    ("gfx1035", "RDNA 2", 32, None),
    ("gfx1036", "RDNA 2", 32, None),
    ("gfx1100", "RDNA 3", 32, Some(MatrixUnit::Rdna3)),
    ("gfx1101", "RDNA 3", 32, Some(MatrixUnit::Rdna3)),
    ("gfx1102", "RDNA 3", 32, Some(MatrixUnit::Rdna3)),
    ("gfx1103", "RDNA 3", 32, Some(MatrixUnit::Rdna3)),
    ("gfx1150", "RDNA 3.5", 32, Some(MatrixUnit::Rdna3)),
    ("gfx1151", "RDNA 3.5", 32, Some(MatrixUnit::Rdna3)),
    ("gfx1200", "RDNA 4", 32, Some(MatrixUnit::Rdna4)),
    ("gfx1201", "RDNA 4", 32, Some(MatrixUnit::Rdna4)),
];

pub(crate) fn targets() -> impl Iterator<Item = Target> {
    CHIPS.into_iter().map(|(chip, architecture, wave, matrix)| {
        // Using half of the 64 KB that a workgroup may have leaves room for a second to run beside it.
        let gpu = Gpu { wave, threads: 256, shared_bytes: 32 << 10, matrix, math_library: true, shader: None };
        Target {
            name: format!("rocm-{chip}"),
            description: format!("an AMD GPU ({architecture}), through HIP"),
            requires: vec!["amdgcn".into(), chip.into()],
            backend: Backend::Rocm { machine: Machine::for_gpu(gpu), chip: chip.into() },
        }
    })
}

impl Target {
    /// If this is a ROCm target: the same with another wave size, and with or without calls to the device libraries.
    pub fn with_rocm_options(mut self, wave: Option<u64>, device_libraries: bool) -> Result<Target> {
        if let Backend::Rocm { machine: Machine { gpu: Some(gpu), .. }, chip } = &mut self.backend {
            let wave = wave.unwrap_or(gpu.wave);
            ensure!(
                wave == gpu.wave || wave == 64,
                "{chip} has no wavefronts of {wave} threads; its size is {}",
                gpu.wave
            );
            (gpu.wave, gpu.math_library) = (wave, device_libraries);
        }
        Ok(self)
    }
}
