//! Translates one kernel's statements into LLVM's, and frames them as the CPU function that `hal` describes.

use davit_ir::DType;
use davit_ir::kernel::{
    Address, Array, Expr, Factors, Kernel, Memory, Pack, REGISTER_LOCAL_BYTES, Start, Statement, Tile, Type, Value,
};
use davit_ir::scalar::ScalarOp;
use inkwell::basic_block::BasicBlock;
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::types::{BasicType, BasicTypeEnum};
use inkwell::values::{BasicValue, BasicValueEnum, FunctionValue, IntValue, PointerValue};
use inkwell::{AddressSpace, IntPredicate};

use crate::amdgpu::intrinsics;
use crate::ops::{Built, Ops};
use crate::word32;

/// The most rows that the tile routine takes.
const TILE_ROWS: u32 = 16;

/// Adds `davit_kernel_NUMBER` to the module.
pub fn translate<'ctx>(
    context: &'ctx Context,
    module: &Module<'ctx>,
    number: usize,
    kernel: &Kernel,
) -> Built<FunctionValue<'ctx>> {
    let ops = Ops { context, module, builder: context.create_builder() };
    let (pointer, index) = (context.ptr_type(AddressSpace::default()), ops.scalar(kernel.index));
    let signature = context.void_type().fn_type(&[pointer.into(), index.into(), index.into(), pointer.into()], false);
    let function = module.add_function(&format!("davit_kernel_{number}"), signature, None);
    ops.builder.position_at_end(context.append_basic_block(function, ""));

    let [table, first, end, scratch] = function.get_params()[..] else { unreachable!("a kernel has four parameters") };
    let at = |base: BasicValueEnum<'ctx>, ty: BasicTypeEnum<'ctx>, offset: u64| {
        ops.offset(ty, base.into_pointer_value(), index.into_int_type().const_int(offset, false))
    };
    let binding =
        |number| Ok(ops.builder.build_load(pointer, at(table, pointer.into(), number), "")?.into_pointer_value());
    let bindings: Vec<PointerValue> = (0..kernel.bindings.len() as u64).map(binding).collect::<Built<_>>()?;
    let local = |(number, array): (usize, &Array)| match (array.len.fixed(), kernel.local_start(number)) {
        // From the stack, LLVM can move it into registers.
        (Some(len @ 1..), _) if array.bytes().is_at_most(REGISTER_LOCAL_BYTES) => {
            let ty = ops.scalar(array.dtype).array_type(len as u32);
            let place = ops.builder.build_alloca(ty, "")?;
            // If only vectors are ever stored, LLVM 22's SROA may join them before the last one is computed.
            ops.builder.build_store(place, ty.const_zero()).map(|_| place)
        }
        (_, Start::Fixed(offset)) => Ok(at(scratch, context.i8_type().into(), offset)),
        (_, Start::Listed(place)) => {
            let (sizes, word) = (bindings[bindings.len() - 1].into(), context.i32_type());
            let offset = ops.builder.build_load(word, at(sizes, word.into(), place as u64), "")?.into_int_value();
            Ok(ops.offset(context.i8_type().into(), scratch.into_pointer_value(), offset))
        }
    };
    let frame = Frame {
        locals: kernel.locals.iter().enumerate().map(local).collect::<Built<_>>()?,
        bindings,
        tile_number: first.into_int_value(),
        thread_number: None,
    };
    let mut translator = Translator::new(&ops, kernel, function, frame)?;
    translator.count(first.into_int_value(), end.into_int_value(), |translator, number| {
        translator.frame.tile_number = number;
        translator.block(&kernel.body)
    })?;
    ops.builder.build_return(None)?;
    Ok(function)
}

/// What a function's calling convention gives the kernel's body.
pub struct Frame<'ctx> {
    pub bindings: Vec<PointerValue<'ctx>>,
    pub locals: Vec<PointerValue<'ctx>>,
    pub tile_number: IntValue<'ctx>,
    pub thread_number: Option<IntValue<'ctx>>,
}

pub struct Translator<'a, 'ctx> {
    ops: &'a Ops<'a, 'ctx>,
    kernel: &'a Kernel,
    function: FunctionValue<'ctx>,
    frame: Frame<'ctx>,
    variables: Vec<PointerValue<'ctx>>,
    values: Vec<Option<BasicValueEnum<'ctx>>>,
    /// The array in which the tile routine gets its rows.
    tile_rows: PointerValue<'ctx>,
}

impl<'a, 'ctx> Translator<'a, 'ctx> {
    /// The builder must be in the function's first block.
    pub fn new(
        ops: &'a Ops<'a, 'ctx>,
        kernel: &'a Kernel,
        function: FunctionValue<'ctx>,
        frame: Frame<'ctx>,
    ) -> Built<Self> {
        let variables =
            kernel.variables.iter().map(|&ty| ops.builder.build_alloca(ops.ty(ty), "")).collect::<Built<_>>()?;
        let tile_rows =
            ops.builder.build_alloca(ops.context.ptr_type(AddressSpace::default()).array_type(TILE_ROWS), "")?;
        let values = vec![None; kernel.types.len()];
        Ok(Translator { ops, kernel, function, frame, variables, values, tile_rows })
    }

    fn get(&self, value: Value) -> BasicValueEnum<'ctx> {
        self.values[value.0 as usize].expect("the verifier has seen that values are made before they are read")
    }

    fn int(&self, value: i64) -> IntValue<'ctx> {
        self.ops.scalar(self.kernel.index).into_int_type().const_int(value as u64, true)
    }

    fn new_blocks<const N: usize>(&self) -> [BasicBlock<'ctx>; N] {
        std::array::from_fn(|_| self.ops.context.append_basic_block(self.function, ""))
    }

    /// Ends the current block with a jump to `target`, and goes on in `next`.
    fn jump(&self, target: BasicBlock<'ctx>, next: BasicBlock<'ctx>) -> Built<()> {
        self.ops.builder.build_unconditional_branch(target)?;
        self.ops.builder.position_at_end(next);
        Ok(())
    }

    /// Goes on in `then`, which is reached if the condition holds.
    fn branch(&self, condition: IntValue<'ctx>, then: BasicBlock<'ctx>, otherwise: BasicBlock<'ctx>) -> Built<()> {
        self.ops.builder.build_conditional_branch(condition, then, otherwise)?;
        self.ops.builder.position_at_end(then);
        Ok(())
    }

    /// A loop over `first..end`, with its test at the bottom.
    fn count(
        &mut self,
        first: IntValue<'ctx>,
        end: IntValue<'ctx>,
        body: impl FnOnce(&mut Self, IntValue<'ctx>) -> Built<()>,
    ) -> Built<()> {
        let builder = &self.ops.builder;
        let here = || builder.get_insert_block().expect("the builder is always in a block");
        let ([head, exit], before) = (self.new_blocks(), here());
        self.branch(builder.build_int_compare(IntPredicate::SLT, first, end, "")?, head, exit)?;
        let counter = builder.build_phi(first.get_type(), "")?;
        body(self, counter.as_basic_value().into_int_value())?;
        let next = builder.build_int_nsw_add(counter.as_basic_value().into_int_value(), self.int(1), "")?;
        counter.add_incoming(&[(&first, before), (&next, here())]);
        self.branch(builder.build_int_compare(IntPredicate::EQ, next, end, "")?, exit, head)
    }

    pub fn block(&mut self, statements: &[Statement]) -> Built<()> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> Built<()> {
        let ops = self.ops;
        match statement {
            Statement::Let(value, expr) => {
                self.values[value.0 as usize] = Some(self.expr(expr, self.kernel.ty(*value))?)
            }
            Statement::Assign(variable, value) => {
                ops.builder.build_store(self.variables[variable.0 as usize], self.get(*value))?;
            }
            Statement::Store(address, value) => {
                ops.align(
                    ops.builder.build_store(self.pointer(*address), self.get(*value))?,
                    self.kernel.ty(*value).dtype,
                );
            }
            Statement::Prefetch(address) => ops.prefetch(self.pointer(*address))?,
            Statement::For { counter, count, body } => {
                self.count(self.int(0), self.get(*count).into_int_value(), |translator, value| {
                    translator.values[counter.0 as usize] = Some(value.into());
                    translator.block(body)
                })?;
            }
            Statement::While { test, condition, body } => {
                let [head, inside, exit] = self.new_blocks();
                self.jump(head, head)?;
                self.block(test)?;
                self.branch(self.get(*condition).into_int_value(), inside, exit)?;
                self.block(body)?;
                self.jump(head, exit)?;
            }
            Statement::If { condition, body } => {
                let [inside, exit] = self.new_blocks();
                self.branch(self.get(*condition).into_int_value(), inside, exit)?;
                self.block(body)?;
                self.jump(exit, exit)?;
            }
            Statement::Tile(factors, tile) => self.tile(*factors, tile)?,
            Statement::Pack(pack) => self.pack(pack)?,
            Statement::Barrier => intrinsics::barrier(ops)?,
        }
        Ok(())
    }

    fn base(&self, memory: Memory) -> (BasicTypeEnum<'ctx>, PointerValue<'ctx>) {
        let base = match memory {
            Memory::Binding(number) => self.frame.bindings[number as usize],
            Memory::Local(number) => self.frame.locals[number as usize],
        };
        (self.ops.scalar(self.kernel.array(memory).dtype), base)
    }

    fn pointer(&self, address: Address) -> PointerValue<'ctx> {
        let (element, base) = self.base(address.memory);
        let moving = self.ops.offset(element, base, self.get(address.index).into_int_value());
        self.ops.offset(element, moving, self.int(address.offset as i64))
    }

    fn expr(&self, expr: &Expr, ty: Type) -> Built<BasicValueEnum<'ctx>> {
        let ops = self.ops;
        Ok(match expr {
            Expr::Constant(scalar) => ops.constant(ty, |_| scalar.bits()),
            Expr::TileNumber => self.frame.tile_number.into(),
            Expr::ThreadNumber => self.frame.thread_number.expect("only a GPU's kernels have threads").into(),
            Expr::Call(op, operands) => intrinsics::library_call(
                ops,
                *op,
                &operands.iter().map(|&x| self.get(x)).collect::<Vec<_>>(),
                ty.dtype,
            )?,
            Expr::MatrixProduct { unit, dtypes, operands } => {
                intrinsics::matrix_product(ops, *unit, *dtypes, operands.map(|x| self.get(x)))?
            }
            Expr::Exchange(x, bits) => intrinsics::exchange(ops, self.get(*x), *bits)?,
            Expr::LaneNumbers => ops.constant(ty, |lane| lane),
            Expr::Splat(x) => ops.splat(self.get(*x), ty)?,
            Expr::Apply(ScalarOp::Convert(DType::F16), operands) if self.kernel.threads.is_some() => {
                intrinsics::narrow(ops, self.get(operands[0]), ty)?
            }
            Expr::Apply(op, operands) => {
                let values: Vec<_> = operands.iter().map(|&x| self.get(x)).collect();
                let from = self.kernel.ty(operands[operands.len() - 1]);
                match self.kernel.index == DType::I32 && self.kernel.threads.is_none() {
                    true => word32::apply(ops, *op, &values, from, ty)?,
                    false => ops.apply(*op, &values, from, ty)?,
                }
            }
            Expr::DotQuads(_) => self.dot("davit_dot_quads", expr, ty)?,
            Expr::DotPairs(..) if ty.dtype == DType::I16 => self.dot("davit_dot_pairs", expr, ty)?,
            Expr::DotPairs(x, y) => ops.dot_pairs([self.get(*x), self.get(*y)], ty.lanes)?,
            Expr::Shuffle(x, y, lanes) => ops.shuffle([self.get(*x), self.get(*y)], lanes)?,
            Expr::Any(x) => ops.intrinsic("llvm.vector.reduce.or", &[self.get(*x).get_type()], &[self.get(*x)])?,
            Expr::Load(address) => {
                let loaded = ops.builder.build_load(ops.ty(ty), self.pointer(*address), "")?;
                loaded.as_instruction_value().into_iter().for_each(|load| ops.align(load, ty.dtype));
                loaded
            }
            Expr::Gather(address) => {
                let (element, base) = self.base(address.memory);
                ops.gather(ops.offset(element, base, self.int(address.offset as i64)), self.get(address.index), ty)?
            }
            Expr::Read(variable) => ops.builder.build_load(ops.ty(ty), self.variables[variable.0 as usize], "")?,
        })
    }

    /// A product of bytes, whose routine takes and gives registers.
    fn dot(&self, name: &str, expr: &Expr, ty: Type) -> Built<BasicValueEnum<'ctx>> {
        let operands: Vec<_> = expr.operands().into_iter().map(|x| self.get(x)).collect();
        Ok(self.ops.microkernel(name, Some(self.ops.ty(ty)), &operands)?.try_as_basic_value().unwrap_basic())
    }

    fn tile(&self, factors: Factors, tile: &Tile) -> Built<()> {
        assert!(tile.rows.len() <= TILE_ROWS as usize, "the schedule keeps to the tile routine's rows");
        let ops = self.ops;
        for (&row, number) in tile.rows.iter().zip(0..) {
            let place = ops.offset(self.tile_rows.get_type().into(), self.tile_rows, self.int(number));
            ops.builder.build_store(place, self.pointer(row))?;
        }
        let int = |value: u64| BasicValueEnum::from(self.int(value as i64));
        let (prefetch, prefetch_stride) =
            tile.prefetch.map_or((tile.panel, int(0)), |(address, stride)| (address, self.get(stride)));
        // The routine tests the stride at every step, unless this lets that fold away.
        if tile.prefetch.is_some() && !prefetch_stride.into_int_value().is_const() {
            let moves =
                ops.builder.build_int_compare(IntPredicate::NE, prefetch_stride.into_int_value(), self.int(0), "")?;
            ops.call("llvm.assume", &[], &[moves.into()])?;
        }
        let [outer, inner] = tile.depth;
        let arguments: [BasicValueEnum; 14] = [
            self.pointer(tile.sums).into(),
            int(tile.sums_stride),
            ops.convert(self.get(tile.accumulate), DType::Bool, Type { dtype: self.kernel.index, lanes: 1 })?,
            self.tile_rows.into(),
            int(tile.rows.len() as u64),
            self.pointer(tile.panel).into(),
            int(tile.panel_stride),
            int(tile.columns / tile.lanes),
            self.get(outer.count),
            self.get(outer.stride),
            self.get(inner.count),
            self.get(inner.stride),
            self.pointer(prefetch).into(),
            prefetch_stride,
        ];
        let kind = if factors == Factors::Bytes(DType::U8) { "u8" } else { factors.name() };
        ops.microkernel(&format!("davit_tile_{kind}"), None, &arguments).map(drop)
    }

    fn pack(&self, &Pack { panel, width, from, columns, steps }: &Pack) -> Built<()> {
        let int = |value: u64| BasicValueEnum::from(self.int(value as i64));
        let sizes = [int(columns), int(1), self.get(steps.count), self.get(steps.stride), int(width), int(1)];
        let places = [panel, from].map(|address| self.pointer(address).into());
        self.ops.microkernel("davit_pack_32", None, &[&places[..], &sizes].concat()).map(drop)
    }
}
