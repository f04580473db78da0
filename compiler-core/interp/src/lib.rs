//! The reference interpreter: what a tensor program means. Every other target is tested against it.
//!
//! It runs one op at a time and one element at a time. Sums of floats are formed in f64 and rounded once, so they do
//! not depend on an order that compiled code is free to change.

pub mod hal;
pub mod kernel;
mod ops;
mod shapes;
mod tensor;

use std::borrow::Cow;
use std::collections::BTreeMap;

use davit_ir::hal::{Draws, assign, blame_shapes, check_shapes};
use davit_ir::tensor::{Block, Function, Node, Op, Program, Requirement, Value};
use davit_ir::{Diagnostic, FixedType, Result, ensure};
use shapes::{Sizes, extents};
use tensor::Tensor;

/// Runs one function of a verified program. `constants` holds the bytes of each of [`Program::constants`].
///
/// `shapes` are those of the inputs, as they lie in memory.
pub fn run(
    program: &Program,
    entry: usize,
    constants: &[&[u8]],
    shapes: &[&[u64]],
    inputs: &[&[u8]],
) -> Result<Vec<(FixedType, Vec<u8>)>> {
    let function = program.functions.get(entry);
    let function = function.ok_or_else(|| Diagnostic::invalid(format!("the program has no entry point {entry}")))?;
    let function @ Function { signature, body, .. } = function;
    check_shapes(signature, shapes)?;
    let (sizes, requirements) = (Sizes { shapes, bound: Vec::new() }, BTreeMap::new());
    let constants = borrow("constant", program.constants.iter().map(|constant| constant.ty.clone()), constants)?;

    let mut frame = Frame {
        function,
        sizes,
        requirements,
        draws: Draws::new()?,
        constants,
        values: vec![None; function.types.len()],
    };
    let blame = |error| blame_shapes(error, signature, shapes);
    // The parameters have their types only if this holds.
    frame.check(body, 0).map_err(blame)?;
    let inputs = borrow("input", body.params.iter().map(|&param| frame.sizes.ty(function.ty(param))), inputs)?;
    frame.set(&body.params, inputs);
    frame.finish().map_err(blame)
}

fn borrow<'a>(
    kind: &str,
    types: impl ExactSizeIterator<Item = FixedType>,
    data: &[&'a [u8]],
) -> Result<Vec<Tensor<'a>>> {
    ensure!(types.len() == data.len(), "the program takes {} {kind}s, not {}", types.len(), data.len());
    let tensors = types.zip(data).enumerate().map(|(number, (ty, &bytes))| {
        let size = ty.bytes();
        ensure!(bytes.len() as u64 == size, "{kind} {number} is {ty}, which takes {size} bytes, not {}", bytes.len());
        Ok(Tensor::new(&ty, bytes.into()))
    });
    tensors.collect()
}

/// For each node of the function's body, the values that nothing after it uses.
fn deaths(function: &Function) -> Vec<Vec<Value>> {
    fn note_uses(node: &Node, note: &mut impl FnMut(&[Value])) {
        note(&node.operands);
        for block in node.op.blocks() {
            block.nodes.iter().for_each(|inner| note_uses(inner, note));
            note(&block.results);
        }
    }
    let mut seen = vec![false; function.types.len()];
    function.body.results.iter().for_each(|value| seen[value.index()] = true);
    let mut deaths = vec![Vec::new(); function.body.nodes.len()];
    for (node, dead) in function.body.nodes.iter().zip(&mut deaths).rev() {
        note_uses(node, &mut |used| {
            dead.extend(used.iter().filter(|x| !std::mem::replace(&mut seen[x.index()], true)))
        });
    }
    deaths
}

struct Frame<'a> {
    function: &'a Function,
    sizes: Sizes<'a>,
    /// Those of each block that has run.
    requirements: BTreeMap<*const Block, Vec<(usize, Requirement)>>,
    draws: Draws,
    constants: Vec<Tensor<'a>>,
    values: Vec<Option<Tensor<'a>>>,
}

impl<'a> Frame<'a> {
    /// Runs the function's body, whose parameters are set.
    fn finish(mut self) -> Result<Vec<(FixedType, Vec<u8>)>> {
        let body = &self.function.body;
        for ((node, dead), done) in body.nodes.iter().zip(deaths(self.function)).zip(1..) {
            self.node(node)?;
            self.check(body, done)?;
            dead.iter().for_each(|value| self.values[value.index()] = None);
        }
        self.get(&body.results).iter().map(|tensor| Ok((tensor.ty.clone(), tensor.to_bytes()?))).collect()
    }

    fn get(&self, values: &[Value]) -> Vec<Tensor<'a>> {
        values
            .iter()
            .map(|value| self.values[value.index()].clone().expect("a value is made before its uses"))
            .collect()
    }

    fn set(&mut self, values: &[Value], tensors: Vec<Tensor<'a>>) {
        values.iter().zip(tensors).for_each(|(value, tensor)| self.values[value.index()] = Some(tensor));
    }

    fn block(&mut self, block: &Block, arguments: Vec<Tensor<'a>>) -> Result<Vec<Tensor<'a>>> {
        self.set(&block.params, arguments);
        self.check(block, 0)?;
        block
            .nodes
            .iter()
            .zip(1..)
            .try_for_each(|(node, done)| self.node(node).and_then(|()| self.check(block, done)))?;
        Ok(self.get(&block.results))
    }

    /// Checks what is due once so many of a block's nodes are `done`.
    fn check(&mut self, block: &Block, done: usize) -> Result<()> {
        let all = self.requirements.entry(block).or_insert_with(|| self.function.requirements(block));
        all.iter()
            .filter(|(due, _)| *due == done)
            .try_for_each(|(_, requirement)| self.sizes.check(requirement, &self.function.signature))
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        let operands = self.get(&node.operands);
        let results = match &node.op {
            Op::While { condition, body } => {
                let mut state = operands;
                while self.block(condition, state.clone())?[0].get(&[]).bits() != 0 {
                    state = self.block(body, state)?;
                }
                state
            }
            Op::Case { branches } => {
                let chosen =
                    usize::try_from(operands[0].get(&[]).to_int()).unwrap_or(usize::MAX).min(branches.len() - 1);

                self.block(&branches[chosen], Vec::new())?
            }
            Op::Bind { symbols, types } => {
                let read = |values: &Tensor| {
                    Vec::from_iter((0..symbols.len() as u64).map(|at| values.get(&[at]).to_int() as i32))
                };
                assign(
                    &mut self.sizes.bound,
                    symbols,
                    &operands.first().map_or_else(|| self.draws.next().into(), read),
                );
                let carry = |(tensor, ty): (&Tensor, _)| {
                    let (ty, mut bytes) = (self.sizes.ty(ty), tensor.to_bytes()?);
                    bytes.resize(ty.bytes() as usize, 0);
                    Ok(Tensor::new(&ty, bytes.into()))
                };
                operands.iter().skip(1).zip(types).map(carry).collect::<Result<_>>()?
            }
            op => {
                let mut op = Cow::Borrowed(op);
                if !self.function.symbols.is_empty() {
                    op.to_mut().map_sizes(&|size| self.sizes.get(size));
                }
                self.compute(&op, &operands, &self.sizes.ty(self.function.ty(node.results[0])))
                    .map_err(|e| e.at(node.location))?
            }
        };
        self.set(&node.results, results);
        Ok(())
    }

    /// Runs an op that has no blocks. `ty` is the type of its first result.
    fn compute(&self, op: &Op, operands: &[Tensor<'a>], ty: &FixedType) -> Result<Vec<Tensor<'a>>> {
        let result = match op {
            Op::Splat { value, .. } => Tensor::splat(*value, &ty.shape),
            Op::Constant(id) => self.constants[id.0 as usize].clone(),
            Op::Iota { index, .. } => ops::iota(index, ty)?,
            Op::Elementwise(op) => ops::elementwise(*op, operands, ty)?,
            Op::View { map, .. } => ops::view(&operands[0], map, &ty.shape, &operands[1..])?,
            Op::Pad(padding) => ops::pad(&operands[0], operands[1].get(&[]), padding, ty)?,
            Op::Concat { axis } => ops::concat(operands, *axis, ty)?,
            Op::Contract { lhs, rhs, depth, .. } => {
                ops::contract([(&operands[0], lhs), (&operands[1], rhs)], &extents(depth), ty)?
            }
            Op::Reduce { axes, combiner } => return ops::reduce(operands, *axes, combiner),
            Op::Scan { combiner } => return ops::scan(operands, combiner),
            Op::Scatter { map, combiner } => return ops::scatter(operands, map, combiner),
            Op::Sort { less } => return ops::sort(operands, less),
            Op::While { .. } | Op::Case { .. } | Op::Bind { .. } => unreachable!("control flow is run by `node`"),
        };
        Ok(vec![result])
    }
}
