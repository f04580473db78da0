//! The targets that reach a GPU through shaders.
//!
//! The emitter is large, so only a `Session` refers to it. The browser's core has none, and so does not link it.

use davit_emit::shader;
use davit_ir::Result;
use davit_ir::dvm::Variant;
use davit_ir::hal::{LONG_LOOPS, PAGE_BYTES};
use davit_ir::kernel::Kernel;
use davit_ir::machine::{Gpu, Machine, Shader};
use serde::{Deserialize, Serialize};

use crate::{Backend, Code, Target, turns};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Language {
    Spirv,
    Wgsl,
}

/// WebGPU's defaults, which nearly every Vulkan device meets too.
const PORTABLE: Shader = Shader {
    bindings: 8,
    page_bytes: PAGE_BYTES,
    all_integers: false,
    doubles: false,
    special_values: false,
    subgroup: 1,
};

const KEEPS_SPECIAL_VALUES: &str = "shaderSignedZeroInfNanPreserveFloat";

pub(crate) fn targets() -> [Target; 4] {
    let backend = |language, shared_bytes, shader| {
        let gpu = Gpu { wave: 32, threads: 256, shared_bytes, matrix: None, math_library: false, shader: Some(shader) };
        Backend::Shader { machine: Machine::for_gpu(gpu), language }
    };
    let base = Shader { doubles: true, ..PORTABLE };
    let full = Shader { bindings: 24, all_integers: true, special_values: true, subgroup: 8, ..base };
    let features = format!(
        "vulkan vulkan1.3 shaderInt64 storageBuffer8BitAccess storageBuffer16BitAccess subgroupShuffle \
         workgroupMemory32KiB \
         {KEEPS_SPECIAL_VALUES}32"
    );
    let targets = [
        ("vulkan", "the best SPIR-V that the GPU takes", "vulkan", Backend::Family),
        ("vulkan-base", "any GPU with Vulkan 1.1", "vulkan", backend(Language::Spirv, 16 << 10, base)),
        (
            "vulkan-full",
            "Vulkan 1.3 with subgroups and integers of 8 to 64 bits",
            &features,
            backend(Language::Spirv, 32 << 10, full),
        ),
        ("webgpu", "WGSL, within WebGPU's default limits", "webgpu", backend(Language::Wgsl, 16 << 10, PORTABLE)),
    ];
    targets.map(|(name, description, requires, backend)| Target {
        name: name.into(),
        description: description.into(),
        requires: requires.split(' ').map(String::from).collect(),
        backend,
    })
}

impl Target {
    /// What a machine needs to run these kernels: the target's own words, and those that only some shaders need.
    pub fn requires_for(&self, kernels: &[Kernel]) -> Vec<String> {
        let mut requires = self.requires.clone();
        let Some(profile) = self.machine().and_then(|machine| machine.shader()) else { return requires };
        if shader::uses_doubles(kernels) {
            let other = if profile.special_values { format!("{KEEPS_SPECIAL_VALUES}64") } else { "shaderInt64".into() };
            requires.extend(["shaderFloat64".into(), other]);
        }
        if kernels.iter().any(|kernel| turns::of(kernel).fixed() >= Some(LONG_LOOPS)) {
            requires.push("longLoops".into());
        }
        requires
    }
}

/// If the variant is for a shader target, turns its kernels into the executable.
pub fn finish_shaders(mut variant: Variant<Code>, target: &Target) -> Result<Variant<Code>> {
    let (Backend::Shader { machine, language }, Code::Kernels(kernels)) = (&target.backend, &variant.executable) else {
        return Ok(variant);
    };
    let profile = machine.shader().expect("a shader target has shaders");
    variant.requires = target.requires_for(kernels);
    turns::note_open(&mut variant.program, kernels);
    variant.executable = Code::Executable(match language {
        Language::Spirv => shader::spirv(kernels, &profile)?,
        Language::Wgsl => shader::wgsl(kernels)?.into_bytes(),
    });
    Ok(variant)
}
