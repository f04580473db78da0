//! Translates the functions of the host program.

use std::collections::BTreeMap;

use davit_ir::hal::{Command, Pool, Quantity, Slot, Template};
use davit_ir::{DType, Extent, Signature};
use inkwell::attributes::AttributeLoc;
use inkwell::types::{BasicMetadataTypeEnum, BasicTypeEnum, IntType};
use inkwell::values::{BasicValue, BasicValueEnum, FunctionValue, IntValue, PointerValue};
use inkwell::{AddressSpace, IntPredicate};

use super::numbers::Numbers;
use super::{Refusal, Standalone};
use crate::ops::{Built, Ops, flag};

pub struct Host<'a, 'ctx> {
    pub model: &'a Standalone<'a>,
    /// Within the workspace.
    pub arena_start: u64,
    pub ops: Ops<'a, 'ctx>,
    pub index: IntType<'ctx>,
    pub kernels: Vec<FunctionValue<'ctx>>,
    pub constants: Vec<PointerValue<'ctx>>,
}

/// A function that is being written.
struct Body<'a, 'ctx> {
    host: &'a Host<'a, 'ctx>,
    function: FunctionValue<'ctx>,
    /// Where a dispatch's bindings go.
    table: PointerValue<'ctx>,
    /// The arena's stands for the whole workspace.
    pools: BTreeMap<Pool, PointerValue<'ctx>>,
    /// The open extents of the inputs, by input and axis, and where those of the outputs go.
    extents: BTreeMap<(u32, u32), IntValue<'ctx>>,
    results: Vec<PointerValue<'ctx>>,
    numbers: Numbers<'a, 'ctx>,
}

impl<'ctx> Host<'_, 'ctx> {
    pub fn initializer(&self) -> Built<FunctionValue<'ctx>> {
        let (program, body) = (self.model.program, self.start(&Signature::default())?);
        self.ops.microkernel(
            "davit_clear",
            None,
            &[body.pools[&Pool::State].into(), self.int(program.state_bytes).into()],
        )?;
        body.finish(&program.initializer.commands)
    }

    pub fn entry(&self, template: &Template, signature: &Signature) -> Built<FunctionValue<'ctx>> {
        let (mut body, builder) = (self.start(signature)?, &self.ops.builder);
        for (&(input, axis), &given) in &body.extents {
            if let Extent::Open(open) = &signature.inputs[input as usize].ty.shape[axis as usize] {
                for (order, bound) in [(IntPredicate::UGE, open.min), (IntPredicate::ULE, open.max)] {
                    body.go_on_if(
                        builder.build_int_compare(order, given, self.int(bound), "")?,
                        Some(Refusal::OutOfBounds),
                    )?;
                }
            }
        }
        for &formula in &template.formulas {
            body.numbers.add(formula, |input, axis| body.extents[&(input, axis)])?;
        }
        for check in &template.checks {
            body.go_on_if(body.numbers.holds(check)?, Some(Refusal::Misfit))?;
        }
        for (&place, &extent) in body.results.iter().zip(&template.results) {
            builder.build_store(place, body.numbers.count(extent)?)?;
        }
        if signature.is_open() {
            body.go_on_if(builder.build_is_not_null(body.pools[&Pool::Arena], "")?, None)?;
        }
        body.finish(&template.commands)
    }

    fn int(&self, value: u64) -> IntValue<'ctx> {
        self.index.const_int(value, false)
    }

    fn start(&self, signature: &Signature) -> Built<Body<'_, 'ctx>> {
        enum Parameter {
            Pool(Pool),
            Extent(u32, u32),
            Result,
        }
        let mut parameters = vec![Parameter::Pool(Pool::State), Parameter::Pool(Pool::Arena)];
        let inputs = (0..).map(Pool::Input).zip(&signature.inputs);
        for (pool, port) in inputs.chain((0..).map(Pool::Output).zip(&signature.outputs)) {
            parameters.push(Parameter::Pool(pool));
            let open = (0..).zip(&port.ty.shape).filter(|(_, extent)| extent.fixed().is_none());
            parameters.extend(open.map(|(axis, _)| match pool {
                Pool::Input(input) => Parameter::Extent(input, axis),
                _ => Parameter::Result,
            }));
        }

        let Ops { context, module, builder } = &self.ops;
        let pointer = context.ptr_type(AddressSpace::default());
        let ty = |parameter: &Parameter| {
            if let Parameter::Extent(..) = parameter { self.index.into() } else { pointer.into() }
        };
        let types: Vec<BasicMetadataTypeEnum> = parameters.iter().map(ty).collect();
        let ty = if signature.is_open() {
            context.i32_type().fn_type(&types, false)
        } else {
            context.void_type().fn_type(&types, false)
        };
        let function = module.add_function("host", ty, None);
        function.add_attribute(AttributeLoc::Function, flag(context, "nounwind"));
        builder.position_at_end(context.append_basic_block(function, ""));
        let widest = self.model.kernels.iter().map(|kernel| kernel.bindings.len()).max().unwrap_or(0);
        let table = builder.build_alloca(pointer.array_type(widest as u32), "")?;

        let mut pools: BTreeMap<_, _> = (0..).map(Pool::Constant).zip(self.constants.iter().copied()).collect();
        let (mut extents, mut results) = (BTreeMap::new(), Vec::new());
        for (parameter, value) in parameters.into_iter().zip(function.get_param_iter()) {
            match parameter {
                Parameter::Pool(pool) => _ = pools.insert(pool, value.into_pointer_value()),
                Parameter::Extent(input, axis) => _ = extents.insert((input, axis), value.into_int_value()),
                Parameter::Result => results.push(value.into_pointer_value()),
            }
        }
        Ok(Body { host: self, function, table, pools, extents, results, numbers: Numbers::new(&self.ops, self.index) })
    }
}

impl<'ctx> Body<'_, 'ctx> {
    fn leave(&self, refusal: Option<Refusal>) -> Built<()> {
        let code =
            |ty: BasicTypeEnum<'ctx>| ty.into_int_type().const_int(refusal.map_or(0, |refusal| refusal as u64), false);
        let code = self.function.get_type().get_return_type().map(code);
        self.host.ops.builder.build_return(code.as_ref().map(|code| code as &dyn BasicValue)).map(drop)
    }

    /// Returns from the function unless the condition holds.
    fn go_on_if(&self, condition: IntValue<'ctx>, otherwise: Option<Refusal>) -> Built<()> {
        let Ops { context, builder, .. } = &self.host.ops;
        let [next, exit] = [(); 2].map(|()| context.append_basic_block(self.function, ""));
        builder.build_conditional_branch(condition, next, exit)?;
        builder.position_at_end(exit);
        self.leave(otherwise)?;
        builder.position_at_end(next);
        Ok(())
    }

    fn count(&self, number: impl Into<Quantity>) -> Built<BasicValueEnum<'ctx>> {
        self.numbers.count(number.into()).map(Into::into)
    }

    fn address(&self, slot: &Slot<impl Into<Quantity> + Copy>) -> Built<PointerValue<'ctx>> {
        let (Host { ops, arena_start, .. }, base) = (self.host, self.pools[&slot.pool]);
        let start = self.host.int(if slot.pool == Pool::Arena { *arena_start } else { 0 });
        let offset = ops.builder.build_int_add(start, self.numbers.count(slot.offset.into())?, "")?;
        Ok(ops.offset(ops.context.i8_type().into(), base, offset))
    }

    fn finish<N: Into<Quantity> + Copy>(self, commands: &[Command<N>]) -> Built<FunctionValue<'ctx>> {
        let (host, ops @ Ops { context, builder, .. }) = (self.host, &self.host.ops);
        let blocks: Vec<_> = (0..=commands.len()).map(|_| context.append_basic_block(self.function, "")).collect();
        builder.build_unconditional_branch(blocks[0])?;
        for (number, command) in commands.iter().enumerate() {
            builder.position_at_end(blocks[number]);
            let mut next = number + 1;
            match command {
                Command::Dispatch { kernel, bindings, tiles, .. } => {
                    for (slot, place) in bindings.iter().zip(0..) {
                        builder.build_store(
                            ops.offset(self.table.get_type().into(), self.table, host.int(place)),
                            self.address(slot)?,
                        )?;
                    }
                    let own = host.model.program.kernels[*kernel as usize].tiles.map(Quantity::from);
                    let tiles =
                        self.count(tiles.map(Into::into).or(own).expect("a verified dispatch has a count of tiles"))?;
                    let arguments = [self.table.into(), host.int(0).into(), tiles, self.pools[&Pool::Arena].into()];
                    builder.build_call(host.kernels[*kernel as usize], &arguments.map(Into::into), "")?;
                }
                Command::Copy { from, to } => {
                    ops.microkernel(
                        "davit_copy",
                        None,
                        &[self.address(to)?.into(), self.address(from)?.into(), self.count(to.bytes)?],
                    )?;
                }
                Command::Branch { on, targets, .. } => {
                    let word =
                        ops.scalar(if on.bytes.into() == Quantity(1) { DType::I8 } else { DType::I32 }).into_int_type();
                    let choice = builder.build_load(word, self.address(on)?, "")?.into_int_value();
                    let (last, others) = targets.split_last().expect("a branch has a target");
                    let cases = others.iter().zip(0..1 << (word.get_bit_width() - 1));
                    let cases = cases.map(|(&target, case)| (word.const_int(case, false), blocks[target as usize]));
                    builder.build_switch(choice, blocks[*last as usize], &cases.collect::<Vec<_>>())?;
                    continue;
                }
                Command::Write { to, values } => {
                    let (start, word) = (self.address(to)?, context.i32_type());
                    for (&value, place) in values.iter().zip(0..) {
                        let value = builder.build_int_truncate(self.numbers.get(value.into()), word, "")?;
                        builder.build_store(ops.offset(word.into(), start, host.int(place)), value)?;
                    }
                }
                Command::Require(check) => self.go_on_if(self.numbers.holds(check)?, Some(Refusal::Misfit))?,
                Command::Fail(_) => self.go_on_if(context.bool_type().const_zero(), Some(Refusal::Misfit))?,
                Command::Bind { .. } => unreachable!("an object has no sizes from data"),
                Command::Jump(target) => next = *target as usize,
                Command::Release(_) => {}
            }
            builder.build_unconditional_branch(blocks[next])?;
        }
        builder.position_at_end(blocks[commands.len()]);
        self.leave(None)?;
        Ok(self.function)
    }
}
