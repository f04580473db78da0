//! The constructs that only a GPU's kernels have.

use davit_ir::DType;
use davit_ir::kernel::Type;
use davit_ir::machine::MatrixUnit;
use davit_ir::scalar::ScalarOp;
use inkwell::llvm_sys::LLVMAtomicOrdering::{LLVMAtomicOrderingAcquire, LLVMAtomicOrderingRelease};
use inkwell::llvm_sys::core::{LLVMBuildFenceSyncScope, LLVMGetSyncScopeID};
use inkwell::types::BasicType;
use inkwell::values::BasicValueEnum;

use crate::ops::{Built, Ops};

/// The instruction alone only waits. The fences make each thread's writes visible to the others.
#[allow(unsafe_code)]
pub fn barrier(ops: &Ops) -> Built<()> {
    let scope = c"workgroup";
    // SAFETY: the builder is in a block of this context, and the names are C strings.
    let fence = |ordering| unsafe {
        let scope = LLVMGetSyncScopeID(ops.context.raw(), scope.as_ptr(), scope.count_bytes());
        LLVMBuildFenceSyncScope(ops.builder.as_mut_ptr(), ordering, scope, c"".as_ptr());
    };
    fence(LLVMAtomicOrderingRelease);
    ops.call("llvm.amdgcn.s.barrier", &[], &[])?;
    fence(LLVMAtomicOrderingAcquire);
    Ok(())
}

/// The 32 bits of the thread whose number differs in `bits`, which are among the lowest five.
pub fn exchange<'ctx>(ops: &Ops<'_, 'ctx>, x: BasicValueEnum<'ctx>, bits: u32) -> Built<BasicValueEnum<'ctx>> {
    let word = ops.context.i32_type();
    // Three masks of five bits, from the lowest on: and, or, xor.
    let operands = [ops.builder.build_bit_cast(x, word, "")?, word.const_int(u64::from(bits << 10 | 31), false).into()];
    ops.builder.build_bit_cast(ops.intrinsic("llvm.amdgcn.ds.swizzle", &[], &operands)?, x.get_type(), "")
}

/// Calls the device library's routine for `op`.
pub fn library_call<'ctx>(
    ops: &Ops<'_, 'ctx>,
    op: ScalarOp,
    operands: &[BasicValueEnum<'ctx>],
    dtype: DType,
) -> Built<BasicValueEnum<'ctx>> {
    let name = if op == ScalarOp::Rem { format!("__ocml_fmod_{dtype}") } else { format!("__ocml_{op}_{dtype}") };
    let routine = ops.module.get_function(&name).unwrap_or_else(|| {
        let float = ops.scalar(dtype);
        ops.module.add_function(&name, float.fn_type(&vec![float.into(); operands.len()], false), None)
    });
    let arguments: Vec<_> = operands.iter().map(|&operand| operand.into()).collect();
    Ok(ops.builder.build_call(routine, &arguments, "")?.try_as_basic_value().unwrap_basic())
}

/// Rounds an f32 to f16. LLVM 22 would fold a plain conversion and a product into one instruction that turns -0 into 0.
pub fn narrow<'ctx>(ops: &Ops<'_, 'ctx>, x: BasicValueEnum<'ctx>, to: Type) -> Built<BasicValueEnum<'ctx>> {
    let round = ops.declare("llvm.fptrunc.round", &[ops.ty(to), x.get_type()]);
    let mode = ops.context.metadata_string("round.tonearest");
    Ok(ops.builder.build_call(round, &[x.into(), mode.into()], "")?.try_as_basic_value().unwrap_basic())
}

/// The factors come as their bits, which is also how LLVM takes bf16 here. It takes bytes in words.
pub fn matrix_product<'ctx>(
    ops: &Ops<'_, 'ctx>,
    unit: MatrixUnit,
    dtypes: [DType; 2],
    [left, right, sums]: [BasicValueEnum<'ctx>; 3],
) -> Built<BasicValueEnum<'ctx>> {
    let (dtype, lanes) = (dtypes[0], left.get_type().into_vector_type().get_size().into());
    let factor = ops.ty(match dtype {
        DType::BF16 => Type { dtype: DType::U16, lanes },
        DType::I8 | DType::U8 => Type { dtype: DType::U32, lanes: lanes / 4 },
        _ => Type { dtype, lanes },
    });
    let (left, right) = (ops.builder.build_bit_cast(left, factor, "")?, ops.builder.build_bit_cast(right, factor, "")?);
    if matches!(unit, MatrixUnit::Cdna2 | MatrixUnit::Cdna3) {
        return mfma(ops, unit, dtype, [left, right, sums]);
    }
    let flag = |is_set: bool| ops.context.bool_type().const_int(is_set.into(), false).into();
    let ([signed_left, signed_right], clamps) = (dtypes.map(|dtype| flag(dtype == DType::I8)), flag(false));
    let (name, arguments) = match dtype.is_float() {
        true => (format!("f32.16x16x16.{dtype}"), vec![left, right, sums]),
        false => ("i32.16x16x16.iu8".into(), vec![signed_left, left, signed_right, right, sums, clamps]),
    };
    pin(ops, ops.intrinsic(&format!("llvm.amdgcn.wmma.{name}"), &[sums.get_type(), factor], &arguments)?)
}

/// A thread holds four steps of each factor. Both sides pair them alike, so an instruction may take them one at a time,
/// or among zeros.
fn mfma<'ctx>(
    ops: &Ops<'_, 'ctx>,
    unit: MatrixUnit,
    dtype: DType,
    [left, right, sums]: [BasicValueEnum<'ctx>; 3],
) -> Built<BasicValueEnum<'ctx>> {
    let word = ops.context.i32_type();
    // The last three would broadcast parts of the factors between threads.
    let none = word.const_zero().into();
    let call = |name: &str, left, right, sums| {
        ops.intrinsic(&format!("llvm.amdgcn.mfma.{name}"), &[], &[left, right, sums, none, none, none])
    };
    match dtype {
        DType::F16 => call("f32.16x16x16f16", left, right, sums),
        DType::BF16 => call("f32.16x16x16bf16.1k", left, right, sums),
        DType::F32 => (0..4).try_fold(sums, |sums, lane| {
            let step = |x: BasicValueEnum<'ctx>| {
                ops.builder.build_extract_element(x.into_vector_value(), word.const_int(lane, false), "")
            };
            call("f32.16x16x4f32", step(left)?, step(right)?, sums)
        }),
        _ if unit == MatrixUnit::Cdna2 => call("i32.16x16x16i8", left, right, sums),
        _ => {
            let wide = |x: BasicValueEnum<'ctx>| {
                ops.builder.build_int_z_extend(x.into_int_value(), ops.context.i64_type(), "")
            };
            call("i32.16x16x32.i8", wide(left)?.into(), wide(right)?.into(), sums)
        }
    }
}

/// Uses a value here, in no instruction. LLVM 22 would otherwise sink a WMMA into a branch that only some threads take.
fn pin<'ctx>(ops: &Ops<'_, 'ctx>, value: BasicValueEnum<'ctx>) -> Built<BasicValueEnum<'ctx>> {
    let (ty, has_effects) = (ops.context.void_type().fn_type(&[value.get_type().into()], false), true);
    let nothing = ops.context.create_inline_asm(ty, String::new(), "v".into(), has_effects, false, None, false);
    ops.builder.build_indirect_call(ty, nothing, &[value.into()], "")?;
    Ok(value)
}
