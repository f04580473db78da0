//! The frame of a GPU kernel: a pointer argument for each binding, locals in workgroup memory, and one tile for each
//! workgroup.

use davit_ir::DType;
use davit_ir::hal::ALIGNMENT;
use davit_ir::kernel::{Array, Kernel, Memory, Type};
use inkwell::AddressSpace;
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::types::BasicType;
use inkwell::values::{FastMathFlags, FunctionValue, InstructionOpcode};

use super::{Math, Options};
use crate::function::{Frame, Translator};
use crate::ops::{Built, Ops, flag};

/// These numbers are from LLVM's guide to the AMDGPU back end.
const KERNEL_CONVENTION: u32 = 91;
const GLOBAL_MEMORY: u16 = 1;
const WORKGROUP_MEMORY: u16 = 3;

/// Adds `davit_kernel_NUMBER` to the module.
pub fn translate<'ctx>(
    context: &'ctx Context,
    module: &Module<'ctx>,
    number: usize,
    kernel: &Kernel,
    options: &Options,
) -> Built<()> {
    let ops = Ops { context, module, builder: context.create_builder() };
    let params = vec![context.ptr_type(AddressSpace::from(GLOBAL_MEMORY)).into(); kernel.bindings.len()];
    let function =
        module.add_function(&format!("davit_kernel_{number}"), context.void_type().fn_type(&params, false), None);
    function.set_call_conventions(KERNEL_CONVENTION);
    options.adopt(context, function);
    let threads = kernel.threads.expect("the kernel was scheduled for a GPU");
    let attributes = [
        flag(context, "nounwind"),
        context.create_string_attribute("amdgpu-flat-work-group-size", &format!("{threads},{threads}")),
        context.create_string_attribute("uniform-work-group-size", "true"),
    ];
    attributes.into_iter().for_each(|attribute| function.add_attribute(AttributeLoc::Function, attribute));
    // What is written may be passed between threads, so only the rest is promised to be this thread's alone.
    for binding in (0..params.len() as u32).filter(|&binding| !kernel.writes(Memory::Binding(binding))) {
        for name in ["noalias", "readonly"] {
            function.add_attribute(AttributeLoc::Param(binding), flag(context, name));
        }
    }
    ops.builder.position_at_end(context.append_basic_block(function, ""));

    let local = |array: &Array| {
        let ty = ops.scalar(array.dtype).array_type(array.len.fixed().expect("a GPU's locals are fixed") as u32);
        let global = module.add_global(ty, Some(WORKGROUP_MEMORY.into()), "local");
        global.set_linkage(Linkage::Internal);
        global.set_initializer(&ty.get_poison());
        global.set_alignment(ALIGNMENT as u32);
        global.as_pointer_value()
    };
    let id = |name: &str| -> Built<_> {
        let index = Type { dtype: kernel.index, lanes: 1 };
        Ok(ops.convert(ops.intrinsic(name, &[], &[])?, DType::U32, index)?.into_int_value())
    };
    let frame = Frame {
        bindings: function.get_param_iter().map(|param| param.into_pointer_value()).collect(),
        locals: kernel.locals.iter().map(local).collect(),
        tile_number: id("llvm.amdgcn.workgroup.id.x")?,
        thread_number: Some(id("llvm.amdgcn.workitem.id.x")?),
    };
    Translator::new(&ops, kernel, function, frame)?.block(&kernel.body)?;
    ops.builder.build_return(None)?;
    relax(function, options.math);
    Ok(())
}

/// Passes the math options on to the kernel's own instructions. Infinities stay, since every maximum starts from one,
/// and so does the order of operations, on which the core's expansions rely.
fn relax(function: FunctionValue, math: Math) {
    let instructions = function.get_basic_block_iter().flat_map(|block| block.get_instructions());
    for instruction in instructions.filter(|instruction| instruction.can_use_fast_math_flags()) {
        let mut flags = FastMathFlags::empty();
        flags.set(FastMathFlags::NoNaNs, math.finite_only);
        let divides = instruction.get_opcode() == InstructionOpcode::FDiv;
        flags.set(FastMathFlags::AllowReciprocal | FastMathFlags::ApproxFunc, math.unsafe_math && divides);
        instruction.set_fast_math_flags(flags).expect("the instruction takes these flags");
    }
}
