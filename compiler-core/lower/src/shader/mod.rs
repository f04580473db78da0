//! Fits scheduled kernels to what a shader may do, on Vulkan and WebGPU.
//!
//! ```text
//! before  y[i] = a[i] + b[i], on i64
//! after   low = a[2i] + b[2i]; y[2i] = low; y[2i + 1] = a[2i + 1] + b[2i + 1] + (low < a[2i]), on u32
//! ```
//!
//! Each kernel is built again from scalars of 32 bits, or of 64 where the device has them, over few enough bindings
//! of at most a page each. The result is still the kernel level, so the checking evaluator can run it. A narrow type
//! is then left only in memory: a load is widened at once, and a store narrows just before.

mod narrow;
mod private;
mod rebuild;
mod wide;
mod wiring;

use davit_ir::flow::{Dispatch, Program, Step};
use davit_ir::kernel::Kernel;
use davit_ir::machine::{Machine, Shader};
use davit_ir::{DType, Diagnostic, Location, Result};
pub use wiring::Wiring;

/// Gives the kernels as shaders need them, and how their tensors reach them.
pub fn fit_shaders(
    flow: &Program,
    kernels: &[Kernel],
    machine: &Machine,
    shader: &Shader,
) -> Result<(Vec<Kernel>, Vec<Wiring>)> {
    let fit = |(number, kernel): (usize, &Kernel)| {
        fit_kernel(kernel, machine, shader).map_err(|error| error.at(origin(flow, &|dispatch| dispatch == number)))
    };
    kernels.iter().enumerate().map(fit).collect()
}

pub fn fit_kernel(kernel: &Kernel, machine: &Machine, shader: &Shader) -> Result<(Kernel, Wiring)> {
    let wiring = Wiring::of(kernel, shader)?;
    Ok((rebuild::rebuild(kernel, &wiring, machine, shader), wiring))
}

/// No type is narrowed silently, so a program with f64 is an error where shaders have none.
pub fn refuse_doubles(flow: &Program, shader: &Shader) -> Result<()> {
    let has_doubles = |dispatch: &Dispatch| {
        let mut dtypes = dispatch.stages.iter().flat_map(|stage| {
            let exprs = stage.dtypes(|memory| dispatch.array(memory).dtype).expect("stages are typed");
            exprs.into_iter().chain(stage.kind.results())
        });
        dtypes.any(|dtype| dtype == DType::F64)
    };
    let stored = flow.buffers.iter().any(|buffer| buffer.array.dtype == DType::F64);
    if shader.doubles || !(stored || flow.dispatches.iter().any(has_doubles)) {
        return Ok(());
    }
    Err(Diagnostic::unsupported("WebGPU has no f64, and this model uses it")
        .at(origin(flow, &|number| has_doubles(&flow.dispatches[number])))
        .help("export the model in f32, or choose a target that has f64, such as `wasm` or `vulkan`"))
}

/// The first source op that a wanted dispatch computes.
fn origin(flow: &Program, wanted: &dyn Fn(usize) -> bool) -> Location {
    let (mut blocks, mut found): (Vec<&[Step]>, Vec<Location>) = (vec![&flow.initializer], Vec::new());
    blocks.extend(flow.entries.iter().map(Vec::as_slice));
    while let Some(block) = blocks.pop() {
        for step in block {
            match step {
                Step::Call { dispatch, origins, .. } if wanted(*dispatch as usize) => found.extend(origins),
                Step::Call { .. } | Step::Copy { .. } | Step::Require(_) | Step::Bind(_) => {}
                Step::While { test, body, .. } => blocks.extend([&test[..], body]),
                Step::Case { branches, .. } => blocks.extend(branches.iter().map(Vec::as_slice)),
            }
        }
    }
    found.into_iter().min().unwrap_or_default()
}
