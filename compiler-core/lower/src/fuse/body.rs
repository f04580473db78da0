//! Builds the scalar body of one stage, inlining every value that has no buffer.

use std::collections::BTreeMap;

use davit_ir::flow::{BufferId, Expr, ExprId, Stage, Store};
use davit_ir::index::{Index, Name, linearize};
use davit_ir::scalar::{Lambda, ScalarOp, Term};
use davit_ir::tensor::{Node, Op, Value};
use davit_ir::{DType, Location, Size};

use super::plan::Plan;
use crate::graph::{BlockId, Work, access};

pub struct Body<'a> {
    plan: &'a Plan<'a>,
    /// The buffer of each value that has one so far.
    buffers: &'a [Option<BufferId>],
    pub stage: Stage,
    origins: Vec<Location>,
    built: BTreeMap<(Value, Vec<Index>), ExprId>,
}

impl<'a> Body<'a> {
    pub fn new(plan: &'a Plan, buffers: &'a [Option<BufferId>], extents: &[Size], depth: &[Size]) -> Body<'a> {
        let stage = Stage { depth: depth.to_vec(), ..Stage::map(extents) };
        Body { plan, buffers, stage, origins: Vec::new(), built: BTreeMap::new() }
    }

    /// The element of `value` at `point`.
    pub fn element(&mut self, value: Value, point: &[Index]) -> ExprId {
        let value = self.plan.resolve(value);
        if let Some(buffer) = self.buffers[value.index()] {
            let index = linearize(point, &self.plan.function.ty(value).shape);
            return self.stage.push(Expr::Load(access(buffer, index)));
        }
        let key = (value, point.to_vec());
        if let Some(&expr) = self.built.get(&key) {
            return expr;
        }
        let node = self.plan.maker(value).expect("a parameter has a buffer");
        let expr = self.inline(node, point);
        self.built.insert(key, expr);
        expr
    }

    pub fn elements(&mut self, values: &[Value], point: &[Index]) -> Vec<ExprId> {
        values.iter().map(|&value| self.element(value, point)).collect()
    }

    pub fn converted(&mut self, value: Value, point: &[Index], to: DType) -> ExprId {
        let element = self.element(value, point);
        if self.plan.function.ty(value).dtype == to {
            element
        } else {
            self.stage.apply(ScalarOp::Convert(to), &[element])
        }
    }

    fn inline(&mut self, node: &Node, point: &[Index]) -> ExprId {
        if !matches!(node.op, Op::Splat { .. }) {
            self.origins.push(node.location);
        }
        match &node.op {
            Op::Splat { value, .. } => self.stage.push(Expr::Constant(*value)),
            Op::Iota { index, ty } => self.stage.push(Expr::Index(index.at(point), ty.dtype)),
            Op::Elementwise(op) => {
                let operands = self.elements(&node.operands, point);
                self.stage.apply(*op, &operands)
            }
            Op::View { map, .. } => {
                let source = self.mapped(map, &node.operands[1..], point);
                self.element(node.operands[0], &source)
            }
            _ => unreachable!("every other op has a buffer"),
        }
    }

    /// Where `map` sends `point`, given the op's start operands.
    pub fn mapped(&mut self, map: &[Index], starts: &[Value], point: &[Index]) -> Vec<Index> {
        let starts = self.elements(starts, point);
        let replace = |var: davit_ir::index::Var| match var.name {
            Name::Axis(number) => point[number as usize].clone(),
            Name::Value(number) => Index::value(starts[number as usize].index(), var.min, var.max),
        };
        map.iter().map(|index| index.substitute(&replace)).collect()
    }

    pub fn call(&mut self, lambda: &Lambda, arguments: &[ExprId]) -> Vec<ExprId> {
        lambda.fold(arguments, |term, operands| match term {
            Term::Constant(value) => self.stage.push(Expr::Constant(*value)),
            Term::Apply(op, _) => self.stage.apply(*op, operands),
        })
    }

    pub fn store(&mut self, buffer: BufferId, index: Index, value: ExprId) {
        self.stage.stores.push(Store { to: access(buffer, index), value });
    }

    pub fn finish(mut self, block: BlockId, location: Location) -> Work {
        self.stage.prune();
        self.origins.push(location);
        Work { stage: self.stage, block, origins: self.origins }
    }
}
