//! The Vulkan driver: runs shaders on any GPU. With the feature `webgpu` it runs WGSL too, within WebGPU's limits.
//!
//! Constants go to the device once, at load. A call's uploads, kernels and downloads are one submission, unless
//! a branch or its length cuts it short, and are recorded only the first time. Resident tensors are used where they lie.

mod batch;
mod device;
mod driver;
mod gpu;
mod limits;
mod memory;
mod pipelines;
mod spirv;
#[cfg(feature = "webgpu")]
mod webgpu;

use davit_ir::dvm::Variant;
use davit_ir::text::list;
use davit_ir::{Diagnostic, Result};
use driver::VulkanDriver;
pub use gpu::{Gpu, gpus};
use limits::Limits;

use crate::{Bytes, Instance, Module};

/// Loads the module's most demanding shaders that the chosen GPU can run. Gives nothing if it has no shaders, or if
/// it `has_cpu_code` and the GPU is only a CPU's imitation of one.
pub(crate) fn load(module: &Module, has_cpu_code: bool) -> Option<Result<Instance>> {
    let readable = |format: &str| format == "spv" || (format == "wgsl" && cfg!(feature = "webgpu"));
    let mut variants: Vec<&Variant<Bytes>> = module.variants.iter().filter(|found| readable(&found.format)).collect();
    variants.sort_by_key(|variant| std::cmp::Reverse((variant.format == "spv", variant.requires.len())));
    let plainest = *variants.last()?;
    let gpu = match Gpu::chosen() {
        Ok(gpu) if gpu.is_software && has_cpu_code => return None,
        Ok(gpu) => gpu,
        Err(error) => return Some(Err(error)),
    };
    // Files of version 1 do not name the workgroup memory that they need.
    let most = u64::from(Limits::of(&gpu).shared_bytes);
    variants.sort_by_key(|variant| variant.program.kernels.iter().any(|kernel| kernel.scratch_bytes > most));
    Some(match variants.iter().find(|variant| gpu.lacks(&variant.requires).is_empty()) {
        Some(variant) => Instance::new(module, variant, || VulkanDriver::load(&gpu, module, variant)),
        None => {
            let (name, target, lacking) = (&gpu.name, &plainest.target, gpu.lacks(&plainest.requires));
            let help = if lacking.contains(&"shaderFloat64") {
                "export the model in f32"
            } else if lacking.contains(&"longLoops") {
                "it cuts loops short after 65,535 turns; use `--target cpu`"
            } else {
                "compile the model with `--target vulkan`"
            };
            Err(Diagnostic::invalid(format!("the code for {target} needs what {name} lacks: {}", list(lacking)))
                .help(help))
        }
    })
}
