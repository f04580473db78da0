//! The kernel level's types and primitives, in LLVM's terms. LLVM splits and pads vectors to fit the machine.

use davit_ir::DType;
use davit_ir::kernel::Type;
use davit_ir::scalar::{Comparison, ScalarOp};
use inkwell::attributes::Attribute;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::llvm_sys::core::{LLVMBuildGEP2, LLVMConstBitCast};
use inkwell::module::Module;
use inkwell::types::{AsTypeRef, BasicType, BasicTypeEnum, VectorType};
use inkwell::values::{
    AsValueRef, BasicValueEnum, CallSiteValue, FunctionValue, InstructionOpcode, InstructionValue, IntValue,
    PointerValue,
};
use inkwell::{FloatPredicate, IntPredicate};

pub type Built<T> = Result<T, BuilderError>;
type Val<'ctx> = BasicValueEnum<'ctx>;

/// An attribute that is one of LLVM's keywords.
pub fn flag(context: &Context, name: &str) -> Attribute {
    context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0)
}

pub struct Ops<'a, 'ctx> {
    pub context: &'ctx Context,
    pub module: &'a Module<'ctx>,
    pub builder: Builder<'ctx>,
}

impl<'ctx> Ops<'_, 'ctx> {
    pub fn scalar(&self, dtype: DType) -> BasicTypeEnum<'ctx> {
        match dtype {
            DType::Bool => self.context.bool_type().into(),
            DType::I8 | DType::U8 => self.context.i8_type().into(),
            DType::I16 | DType::U16 => self.context.i16_type().into(),
            DType::I32 | DType::U32 => self.context.i32_type().into(),
            DType::I64 | DType::U64 => self.context.i64_type().into(),
            DType::F16 => self.context.f16_type().into(),
            DType::BF16 => self.context.bf16_type().into(),
            DType::F32 => self.context.f32_type().into(),
            DType::F64 => self.context.f64_type().into(),
        }
    }

    pub fn ty(&self, Type { dtype, lanes }: Type) -> BasicTypeEnum<'ctx> {
        match self.scalar(dtype) {
            scalar if lanes == 1 => scalar,
            BasicTypeEnum::FloatType(float) => float.vec_type(lanes as u32).into(),
            integer => integer.into_int_type().vec_type(lanes as u32).into(),
        }
    }

    /// A constant with the given bits in each lane.
    #[allow(unsafe_code)]
    pub fn constant(&self, ty: Type, bits: impl Fn(u64) -> u64) -> Val<'ctx> {
        let word = self.scalar(if ty.dtype.is_float() { ty.dtype.unsigned() } else { ty.dtype }).into_int_type();
        let lanes: Vec<IntValue> = (0..ty.lanes).map(|lane| word.const_int(bits(lane), false)).collect();
        let words: Val = if let [only] = lanes[..] { only.into() } else { VectorType::const_vector(&lanes).into() };
        // SAFETY: both types have the same size. Going through an f64 instead would lose a NaN's payload.
        unsafe { Val::new(LLVMConstBitCast(words.as_value_ref(), self.ty(ty).as_type_ref())) }
    }

    /// `base + index`, where a vector of indices gives a vector of pointers.
    #[allow(unsafe_code)]
    fn element_pointer(&self, element: BasicTypeEnum<'ctx>, base: PointerValue<'ctx>, index: Val<'ctx>) -> Val<'ctx> {
        let (builder, mut indices) = (self.builder.as_mut_ptr(), [index.as_value_ref()]);
        // SAFETY: one integer index into a pointer is valid for any sized element. It need not be in bounds.
        unsafe {
            Val::new(LLVMBuildGEP2(
                builder,
                element.as_type_ref(),
                base.as_value_ref(),
                indices.as_mut_ptr(),
                1,
                c"".as_ptr(),
            ))
        }
    }

    pub fn offset(
        &self,
        element: BasicTypeEnum<'ctx>,
        base: PointerValue<'ctx>,
        index: IntValue<'ctx>,
    ) -> PointerValue<'ctx> {
        self.element_pointer(element, base, index.into()).into_pointer_value()
    }

    /// A vector in memory is aligned only as its elements are.
    pub fn align(&self, access: InstructionValue<'ctx>, dtype: DType) {
        access.set_alignment(dtype.bytes() as u32).expect("loads and stores have an alignment");
    }

    pub fn declare(&self, name: &str, overloads: &[BasicTypeEnum<'ctx>]) -> FunctionValue<'ctx> {
        let declared = Intrinsic::find(name).and_then(|intrinsic| intrinsic.get_declaration(self.module, overloads));
        declared.unwrap_or_else(|| panic!("LLVM has no {name}"))
    }

    pub fn call(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'ctx>],
        arguments: &[Val<'ctx>],
    ) -> Built<CallSiteValue<'ctx>> {
        let arguments: Vec<_> = arguments.iter().map(|&argument| argument.into()).collect();
        self.builder.build_call(self.declare(name, overloads), &arguments, "")
    }

    /// Calls a routine of the microkernel library, which is linked later.
    pub fn microkernel(
        &self,
        name: &str,
        result: Option<BasicTypeEnum<'ctx>>,
        arguments: &[Val<'ctx>],
    ) -> Built<CallSiteValue<'ctx>> {
        let routine = self.module.get_function(name).unwrap_or_else(|| {
            let params: Vec<_> = arguments.iter().map(|argument| argument.get_type().into()).collect();
            let ty = match result {
                Some(ty) => ty.fn_type(&params, false),
                None => self.context.void_type().fn_type(&params, false),
            };
            self.module.add_function(name, ty, None)
        });
        self.builder.build_call(routine, &arguments.iter().map(|&argument| argument.into()).collect::<Vec<_>>(), "")
    }

    pub fn intrinsic(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'ctx>],
        arguments: &[Val<'ctx>],
    ) -> Built<Val<'ctx>> {
        Ok(self.call(name, overloads, arguments)?.try_as_basic_value().unwrap_basic())
    }

    fn i32(&self, value: u64) -> IntValue<'ctx> {
        self.context.i32_type().const_int(value, false)
    }

    pub fn prefetch(&self, pointer: PointerValue<'ctx>) -> Built<()> {
        let (read, into_l2, data) = (self.i32(0).into(), self.i32(2).into(), self.i32(1).into());
        self.call("llvm.prefetch", &[pointer.get_type().into()], &[pointer.into(), read, into_l2, data]).map(drop)
    }

    pub fn gather(&self, base: PointerValue<'ctx>, indices: Val<'ctx>, ty: Type) -> Built<Val<'ctx>> {
        let pointers = self.element_pointer(self.scalar(ty.dtype), base, indices);
        let arguments = [pointers, self.constant(Type { dtype: DType::Bool, ..ty }, |_| 1), self.constant(ty, |_| 0)];
        self.intrinsic("llvm.masked.gather", &[self.ty(ty), pointers.get_type()], &arguments)
    }

    pub fn splat(&self, x: Val<'ctx>, ty: Type) -> Built<Val<'ctx>> {
        let first =
            self.builder.build_insert_element(self.ty(ty).into_vector_type().get_poison(), x, self.i32(0), "")?;
        self.shuffle([first.into(); 2], &vec![0; ty.lanes as usize])
    }

    pub fn shuffle(&self, [x, y]: [Val<'ctx>; 2], lanes: &[u8]) -> Built<Val<'ctx>> {
        let vector = |value: Val<'ctx>| match value {
            Val::VectorValue(vector) => Ok(vector),
            Val::FloatValue(float) => {
                self.builder.build_insert_element(float.get_type().vec_type(1).get_poison(), value, self.i32(0), "")
            }
            _ => self.builder.build_insert_element(
                value.into_int_value().get_type().vec_type(1).get_poison(),
                value,
                self.i32(0),
                "",
            ),
        };
        let mask = VectorType::const_vector(&lanes.iter().map(|&lane| self.i32(lane.into())).collect::<Vec<_>>());
        let chosen = self.builder.build_shuffle_vector(vector(x)?, vector(y)?, mask, "")?;
        if lanes.len() == 1 { self.builder.build_extract_element(chosen, self.i32(0), "") } else { Ok(chosen.into()) }
    }

    /// In the form that x86 selects `pmaddwd` for.
    pub fn dot_pairs(&self, sides: [Val<'ctx>; 2], lanes: u64) -> Built<Val<'ctx>> {
        let [x, y] = sides.map(|side| self.convert(side, DType::I16, Type { dtype: DType::I32, lanes: 2 * lanes }));
        let products = self.builder.build_binop(InstructionOpcode::Mul, x?, y?, "")?;
        let every_other =
            |first: u8| self.shuffle([products; 2], &(first..2 * lanes as u8).step_by(2).collect::<Vec<_>>());
        self.builder.build_binop(InstructionOpcode::Add, every_other(0)?, every_other(1)?, "")
    }

    pub fn convert(&self, x: Val<'ctx>, from: DType, to: Type) -> Built<Val<'ctx>> {
        use InstructionOpcode::*;
        let widens = to.dtype.bits() > from.bits();
        let opcode = match (from.is_float(), to.dtype.is_float()) {
            (true, true) if widens => FPExt,
            (true, true) => FPTrunc,
            (true, false) if to.dtype.is_signed() => FPToSI,
            (true, false) => FPToUI,
            (false, true) if from.is_signed() => SIToFP,
            (false, true) => UIToFP,
            _ if to.dtype.bits() == from.bits() => return Ok(x),
            _ if widens && from.is_signed() => SExt,
            _ if widens => ZExt,
            _ => Trunc,
        };
        self.builder.build_cast(opcode, x, self.ty(to), "")
    }

    fn compare(&self, how: Comparison, x: Val<'ctx>, y: Val<'ctx>, dtype: DType) -> Built<Val<'ctx>> {
        use {FloatPredicate as F, IntPredicate as I};
        let (float, signed, unsigned) = match how {
            Comparison::Eq => (F::OEQ, I::EQ, I::EQ),
            Comparison::Ne => (F::UNE, I::NE, I::NE),
            Comparison::Lt => (F::OLT, I::SLT, I::ULT),
            Comparison::Le => (F::OLE, I::SLE, I::ULE),
            Comparison::Gt => (F::OGT, I::SGT, I::UGT),
            Comparison::Ge => (F::OGE, I::SGE, I::UGE),
        };
        let (builder, integer) = (&self.builder, if dtype.is_signed() { signed } else { unsigned });
        Ok(match x {
            Val::FloatValue(x) => builder.build_float_compare(float, x, y.into_float_value(), "")?.into(),
            Val::VectorValue(x) if dtype.is_float() => {
                builder.build_float_compare(float, x, y.into_vector_value(), "")?.into()
            }
            Val::VectorValue(x) => builder.build_int_compare(integer, x, y.into_vector_value(), "")?.into(),
            _ => builder.build_int_compare(integer, x.into_int_value(), y.into_int_value(), "")?.into(),
        })
    }

    /// `from` is the type of the last operand.
    pub fn apply(&self, op: ScalarOp, operands: &[Val<'ctx>], from: Type, to: Type) -> Built<Val<'ctx>> {
        use InstructionOpcode as I;
        use ScalarOp::*;
        let (builder, x, dtype) = (&self.builder, operands[0], from.dtype);
        let by_type = |float, signed, unsigned| [unsigned, signed, float][kind(dtype)];
        let binary = |opcode| builder.build_binop(opcode, x, operands[1], "");
        let call = |name| self.intrinsic(name, &[x.get_type()], operands);
        // The flag says that zero, or the least integer, is a valid operand too.
        let total = |name| self.intrinsic(name, &[x.get_type()], &[x, self.context.bool_type().const_zero().into()]);
        match (op, x) {
            (Neg, Val::FloatValue(x)) => builder.build_float_neg(x, "").map(Into::into),
            (Neg, Val::VectorValue(x)) if dtype.is_float() => builder.build_float_neg(x, "").map(Into::into),
            (Neg, _) => builder.build_binop(I::Sub, self.constant(from, |_| 0), x, ""),
            (Abs, _) if dtype.is_float() => call("llvm.fabs"),
            (Abs, _) if dtype.is_signed() => total("llvm.abs"),
            (Abs, _) => Ok(x),
            (Add, _) => binary(by_type(I::FAdd, I::Add, I::Add)),
            (Sub, _) => binary(by_type(I::FSub, I::Sub, I::Sub)),
            (Mul, _) => binary(by_type(I::FMul, I::Mul, I::Mul)),
            (Div, _) => binary(by_type(I::FDiv, I::SDiv, I::UDiv)),
            (Rem, _) => binary(if dtype.is_signed() { I::SRem } else { I::URem }),
            (Min, _) => call(["llvm.umin", "llvm.smin", "llvm.minimum"][kind(dtype)]),
            (Max, _) => call(["llvm.umax", "llvm.smax", "llvm.maximum"][kind(dtype)]),
            (Not, _) => builder.build_binop(I::Xor, x, self.constant(from, |_| u64::MAX >> (64 - dtype.bits())), ""),
            (And, _) => binary(I::And),
            (Or, _) => binary(I::Or),
            (Xor, _) => binary(I::Xor),
            (Shl, _) => binary(I::Shl),
            (ShrLogical, _) => binary(I::LShr),
            (ShrArithmetic, _) => binary(I::AShr),
            (Popcount, _) => call("llvm.ctpop"),
            (Clz, _) => total("llvm.ctlz"),
            (Floor, _) => call("llvm.floor"),
            (Ceil, _) => call("llvm.ceil"),
            (RoundEven, _) => call("llvm.roundeven"),
            (Sqrt, _) => call("llvm.sqrt"),
            (MulAdd, _) => call("llvm.fmuladd"),
            (Compare(how), _) => self.compare(how, x, operands[1], dtype),
            (Select, Val::VectorValue(flags)) => builder.build_select(flags, operands[1], operands[2], ""),
            (Select, _) => builder.build_select(x.into_int_value(), operands[1], operands[2], ""),
            (Convert(_), _) => self.convert(x, dtype, to),
            (Bitcast(_), _) => builder.build_bit_cast(x, self.ty(to), ""),
            _ => unreachable!("`{op}` is not primitive"),
        }
    }
}

/// 0 for an unsigned integer, 1 for a signed one, and 2 for a float.
fn kind(dtype: DType) -> usize {
    if dtype.is_float() { 2 } else { dtype.is_signed().into() }
}
