//! The ROCm back end: kernels in, one code object for an AMD GPU out.

mod function;
pub(crate) mod intrinsics;
mod libraries;
pub mod search;

use davit_ir::kernel::Kernel;
use davit_ir::{Diagnostic, Result};
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::module::{FlagBehavior, Module};
use inkwell::passes::PassBuilderOptions;
use inkwell::values::FunctionValue;
pub use libraries::Libraries;
use search::Search;

use crate::{Output, link_shared, module, refused, target};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// As in `gfx1100`.
    pub chip: String,
    pub wave: u64,
    pub code_object_version: u32,
    pub math: Math,
}

/// What the code may assume of floats, or give up. The default is IEEE 754.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Math {
    /// Only of f32.
    pub flush_denormals: bool,
    pub finite_only: bool,
    pub unsafe_math: bool,
    pub approximate_sqrt: bool,
}

impl Options {
    fn features(&self) -> String {
        format!("+wavefrontsize{}", self.wave)
    }

    /// Gives a function the module's target and floating-point modes, in place of any that it has.
    fn adopt(&self, context: &Context, function: FunctionValue) {
        let denormals = if self.math.flush_denormals { "preserve-sign,preserve-sign" } else { "ieee,ieee" };
        let attributes = [
            ("target-cpu", &self.chip[..]),
            ("target-features", &self.features()),
            ("denormal-fp-math", "ieee,ieee"),
            ("denormal-fp-math-f32", denormals),
        ];
        for (key, value) in attributes {
            function.add_attribute(AttributeLoc::Function, context.create_string_attribute(key, value));
        }
    }
}

/// The code object exports `davit_kernel_N` for each kernel, and imports nothing. With no `search`, the kernels must
/// call no library.
pub fn compile(kernels: &[Kernel], options: &Options, search: Option<&Search>, output: Output) -> Result<Vec<u8>> {
    let (context, machine) =
        (Context::create(), target::machine("amdgcn-amd-amdhsa", &options.chip, &options.features())?);
    let module = module::create(&context, &machine);
    let version = context.i32_type().const_int(u64::from(options.code_object_version) * 100, false);
    module.add_basic_value_flag("amdhsa_code_object_version", FlagBehavior::Error, version);
    for (number, kernel) in kernels.iter().enumerate() {
        check_launch(kernel)?;
        function::translate(&context, &module, number, kernel, options).map_err(refused)?;
    }
    // A place that the user named is checked even if this module needs nothing from it.
    if let Some(search) = search.filter(|search| search.is_named() || !undefined(&module).is_empty()) {
        search.find(options)?.link(&context, &module, options)?;
    }
    // The libraries branch on their control constants, and the branches for other chips must fold away.
    let tuning = PassBuilderOptions::create();
    tuning.set_loop_vectorization(false);
    tuning.set_loop_interleaving(false);
    let code = module::finish(&module, &machine, ("default<O2>", tuning), output)?;
    if output == Output::Library { link_shared(&[code]) } else { Ok(code) }
}

/// The driver checks a count of tiles that is open.
fn check_launch(kernel: &Kernel) -> Result<()> {
    let threads = kernel.tiles.fixed().unwrap_or(0).saturating_mul(kernel.threads.unwrap_or(1));
    if threads >> 32 != 0 {
        let name = &kernel.name;
        return Err(Diagnostic::limit(format!("the kernel {name} needs {threads} threads, and HIP's limit is 2^32")));
    }
    Ok(())
}

/// The functions and constants that the module declares but lacks, other than LLVM's own.
fn undefined(module: &Module) -> Vec<String> {
    let symbols = module.get_functions().map(FunctionValue::as_global_value).chain(module.get_globals());
    let names =
        symbols.filter(|symbol| symbol.is_declaration()).map(|symbol| symbol.get_name().to_string_lossy().into());
    names.filter(|name: &String| !name.starts_with("llvm.")).collect()
}
