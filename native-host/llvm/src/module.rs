//! One LLVM module, from its creation to an object or text.

use davit_ir::Result;
use davit_ir::kernel::Kernel;
use davit_ir::machine::Cpu;
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::llvm_sys::core::LLVMContextSetDiagnosticHandler;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{FileType, TargetMachine};
use inkwell::values::FunctionValue;
use std::cell::Cell;

use crate::ops::flag;
use crate::{Output, function, microkernels, refused, target};

/// The schedule has done the loop optimizations, and hoisted what is invariant.
const PASSES: &str = "always-inline,globaldce,function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg)";

/// With open sizes, an address has several terms that are not constants. `instcombine` splits them among the loops in any
/// order, and the schedule leaves loads in loops that may never run, so these are hoisted again.
const OPEN_PASSES: &str = ",function(loop-mssa(licm))";

/// A module for a CPU.
pub struct CpuModule<'ctx> {
    pub context: &'ctx Context,
    pub module: Module<'ctx>,
    pub machine: TargetMachine,
    cpu: &'ctx Cpu,
    is_open: Cell<bool>,
}

impl<'ctx> CpuModule<'ctx> {
    pub fn new(context: &'ctx Context, cpu: &'ctx Cpu) -> Result<Self> {
        let machine = target::machine(&cpu.triple, &cpu.name, &cpu.features)?;
        Ok(CpuModule { context, module: create(context, &machine), machine, cpu, is_open: Cell::new(false) })
    }

    pub fn add_kernel(&self, number: usize, kernel: &Kernel) -> Result<FunctionValue<'ctx>> {
        let function = function::translate(self.context, &self.module, number, kernel).map_err(refused)?;
        self.adopt(function);
        self.is_open.update(|is_open| is_open || !kernel.sizes.is_empty());
        Ok(function)
    }

    /// Has a function compiled as kernels are.
    pub fn adopt(&self, function: FunctionValue) {
        microkernels::forget_target(function);
        function.add_attribute(AttributeLoc::Function, flag(self.context, "nounwind"));
        // Without the widths, x86 splits 512-bit vectors in two.
        let widths = [("min-legal-vector-width", "512"), ("prefer-vector-width", "512")];
        for (key, value) in widths.into_iter().chain([("tune-cpu", &self.cpu.tuning[..]), ("no-builtins", "")]) {
            function.add_attribute(AttributeLoc::Function, self.context.create_string_attribute(key, value));
        }
    }

    pub fn link_microkernels(&self) -> Result<()> {
        let pointer_bits = 8 * self.machine.get_target_data().get_pointer_byte_size(None);
        let units: Vec<_> = davit_bitcode::units(&self.cpu.microkernels, pointer_bits).collect();
        microkernels::link(self.context, &self.module, &units)
    }

    pub fn finish(&self, output: Output) -> Result<Vec<u8>> {
        let passes = [PASSES, if self.is_open.get() { OPEN_PASSES } else { "" }].concat();
        finish(&self.module, &self.machine, (&passes, PassBuilderOptions::create()), output)
    }
}

pub fn create<'ctx>(context: &'ctx Context, machine: &TargetMachine) -> Module<'ctx> {
    let module = context.create_module("davit");
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    module
}

/// Runs the passes, and gives an object or text.
pub fn finish(
    module: &Module,
    machine: &TargetMachine,
    (passes, tuning): (&str, PassBuilderOptions),
    output: Output,
) -> Result<Vec<u8>> {
    if cfg!(debug_assertions) {
        module.verify().map_err(refused)?;
    }
    module.run_passes(passes, machine, tuning).map_err(refused)?;
    let file = match output {
        Output::Llvm => return Ok(module.print_to_string().to_bytes().to_vec()),
        Output::Asm => FileType::Assembly,
        Output::Library => FileType::Object,
    };
    Ok(machine.write_to_memory_buffer(module, file).map_err(refused)?.as_slice().to_vec())
}

/// Links a library into the module, as if it had been built for the module's target.
#[allow(unsafe_code)]
pub fn link<'ctx>(
    context: &'ctx Context,
    module: &Module<'ctx>,
    library: Module<'ctx>,
) -> std::result::Result<(), String> {
    library.set_triple(&module.get_triple());
    library.set_data_layout(&module.get_data_layout());
    let outcome = module.link_in_module(library).map_err(|error| error.to_string());
    // SAFETY: this restores the default. inkwell leaves a handler that would write to its own dead stack frame.
    unsafe { LLVMContextSetDiagnosticHandler(context.raw(), None, std::ptr::null_mut()) };
    outcome
}
