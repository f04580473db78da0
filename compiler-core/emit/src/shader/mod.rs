//! Kernel IR to compute shaders, through naga: WGSL for WebGPU, and SPIR-V for Vulkan.
//!
//! Kernel `n` is the entry point [`entry_point`]`(n)`, and its bindings are storage buffers of group 0, in order.
//! The kernels must have been fitted to a [`Shader`], so that only scalars are left.

mod amend;
mod function;
mod memory;
mod ops;

use davit_ir::hal::entry_point;
use davit_ir::kernel::Kernel;
use davit_ir::machine::Shader;
use davit_ir::{DType, Diagnostic, Result};
use naga::back::{spv, wgsl};
use naga::valid::{Capabilities, ModuleInfo, ShaderStages, SubgroupOperationSet, ValidationFlags, Validator};
use naga::{EntryPoint, Function, Module, ShaderStage};

/// What the output's language asks of memory.
#[derive(Clone, Copy)]
struct Dialect {
    /// Whether bindings may be read-only. WebGPU forbids that for a buffer of which another part is written.
    /// A kernel's sizes always are, so a browser keeps them in a buffer of their own.
    read_only: bool,
    /// Whether bindings hold bytes and 16-bit integers as such, rather than packed in words.
    narrow: bool,
}

pub fn wgsl(kernels: &[Kernel]) -> Result<String> {
    let (module, info) = translate(kernels, Dialect { read_only: false, narrow: false })?;
    wgsl::write_string(&module, &info, wgsl::WriterFlags::empty()).map_err(rejected)
}

pub fn spirv(kernels: &[Kernel], shader: &Shader) -> Result<Vec<u8>> {
    let (module, info) = translate(kernels, Dialect { read_only: true, narrow: shader.all_integers })?;
    // Kernels stay in bounds, end, and write their workgroup's memory before they read it.
    let options = spv::Options {
        lang_version: (1, 3),
        flags: spv::WriterFlags::empty(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        ..Default::default()
    };
    let mut words = amend::keep_memory_rules(&spv::write_vec(&module, &info, &options, None).map_err(rejected)?);
    if shader.all_integers {
        words = amend::narrow_bindings(&words);
    }
    if shader.special_values {
        words = amend::keep_special_values(&words, uses_doubles(kernels));
    }
    Ok(words.into_iter().flat_map(u32::to_le_bytes).collect())
}

pub fn uses_doubles(kernels: &[Kernel]) -> bool {
    kernels.iter().flat_map(|kernel| &kernel.types).any(|ty| ty.dtype == DType::F64)
}

fn translate(kernels: &[Kernel], dialect: Dialect) -> Result<(Module, ModuleInfo)> {
    let mut module = Module::default();
    let mut functions = Vec::new();
    for kernel in kernels {
        if kernel.tiles.fixed() > Some(i32::MAX as u64) {
            return Err(Diagnostic::limit(format!("the kernel {} has too many workgroups for a shader", kernel.name)));
        }
        functions.push((function::translate(&mut module, kernel, dialect), kernel.threads.unwrap_or(1)));
    }
    // Vulkan wants an entry point even of a program that only copies.
    if functions.is_empty() {
        functions.push((Function::default(), 1));
    }
    module.entry_points.extend(functions.into_iter().enumerate().map(|(number, (function, threads))| EntryPoint {
        name: entry_point(number),
        stage: ShaderStage::Compute,
        early_depth_test: None,
        workgroup_size: [threads as u32, 1, 1],
        workgroup_size_overrides: None,
        function,
    }));
    let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
    validator.subgroup_stages(ShaderStages::COMPUTE).subgroup_operations(SubgroupOperationSet::all());
    let info = validator.validate(&module).map_err(|error| rejected(error.into_inner()))?;
    Ok((module, info))
}

fn rejected(error: impl std::error::Error) -> Diagnostic {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    Diagnostic::bug(format!("naga rejects the shaders: {}", davit_ir::text::join(causes, ": ")))
}
