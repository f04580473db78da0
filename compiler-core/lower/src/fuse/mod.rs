//! Turns tensor functions into stages: one for each stored value, with the work that only it needs inlined.
//!
//! ```text
//! before  %1 = view %x [i1, i0]; %2 = exp %1; %3 = reduce add %2
//! after   y[i] = sum over j of exp x[j, i]
//! ```
//!
//! Pads and concatenations become buffers that several stages write disjoint parts of. Whatever must end up in a
//! particular buffer is copied there. Later passes remove most of these copies.

mod body;
mod plan;
mod roles;

use body::Body;
use davit_ir::flow::{Bind, BufferId, Contraction, Expr, Fold, Kind, Panels, Place};
use davit_ir::index::{Index, axes, delinearize, linearize};
use davit_ir::scalar::{Comparison, Lambda, Scalar, ScalarOp};
use davit_ir::tensor::{Block, Node, Op, Padding, Program, Value};
use davit_ir::types::volume;
use davit_ir::{DType, Location, Size};
use plan::Plan;
pub use plan::STAGE_OPS;

use crate::graph::{BlockId, Graph, INITIALIZER, Item, Work, access, axis, in_order, size_expr};

pub fn fuse(program: &Program) -> Graph {
    let mut graph = Graph::new();
    // Constant `n` is buffer `n`.
    for (constant, number) in program.constants.iter().zip(0..) {
        graph.add_buffer(constant.ty.sized(), Place::Constant(number), INITIALIZER);
    }
    for function in &program.functions {
        let (plan, block) = (Plan::new(function), graph.add_block());
        graph.entries.push(block);
        graph.symbols.extend(function.symbols.iter().cloned());
        let buffers = vec![None; function.types.len()];
        Former { graph: &mut graph, plan: &plan, buffers, block, location: Location::default() }.function();
    }
    graph
}

struct Former<'a> {
    graph: &'a mut Graph,
    plan: &'a Plan<'a>,
    buffers: Vec<Option<BufferId>>,
    /// Where new stages go, and the op that they are for.
    block: BlockId,
    location: Location,
}

impl<'a> Former<'a> {
    fn shape(&self, value: Value) -> &'a [Size] {
        &self.plan.function.ty(value).shape
    }

    fn temporary(&mut self, like: Value) -> BufferId {
        self.graph.add_buffer(self.plan.function.ty(like).clone(), Place::Temporary, self.block)
    }

    /// A temporary that is copied whole, so must keep the plain layout.
    fn plain(&mut self, like: Value, rewritten: bool) -> BufferId {
        let id = self.temporary(like);
        self.graph.buffer_mut(id).fixed_layout = true;
        self.graph.buffer_mut(id).rewritten = rewritten;
        id
    }

    fn bind(&mut self, value: Value, buffer: BufferId) {
        self.buffers[value.index()] = Some(buffer);
    }

    fn stage(&mut self, extents: &[Size], depth: &[Size], build: impl FnOnce(&mut Body)) {
        if volume(extents) != 0 {
            let mut body = Body::new(self.plan, &self.buffers, extents, depth);
            build(&mut body);
            let work: Work = body.finish(self.block, self.location);
            self.graph.add_stage(work);
        }
    }

    /// Writes each element of `value` to `buffer`, at `index` of its coordinates.
    fn write_at(&mut self, value: Value, buffer: BufferId, index: Index) {
        let shape = self.shape(value);
        self.stage(shape, &[], |body| {
            let element = body.element(value, &axes(shape));
            body.store(buffer, index, element);
        });
    }

    fn write(&mut self, value: Value, buffer: BufferId) {
        self.write_at(value, buffer, in_order(self.shape(value)));
    }

    /// Writes the values as if all at once, though some may be read from the buffers that others overwrite.
    fn write_together(&mut self, pairs: &[(Value, BufferId)]) {
        let staged: Vec<BufferId> = pairs.iter().map(|&(value, _)| self.plain(value, false)).collect();
        pairs.iter().zip(&staged).for_each(|(&(value, _), &buffer)| self.write(value, buffer));
        for (&(value, to), from) in pairs.iter().zip(staged) {
            let shape = self.shape(value);
            self.stage(shape, &[], |body| {
                let element = body.stage.push(Expr::Load(access(from, in_order(shape))));
                body.store(to, in_order(shape), element);
            });
        }
    }

    fn function(&mut self) {
        let function = self.plan.function;
        for (&param, number) in function.body.params.iter().zip(0..) {
            let buffer = self.graph.add_buffer(function.ty(param).clone(), Place::Input(number), self.block);
            self.bind(param, buffer);
        }
        self.nodes(&function.body, true);
        let mut aliased = Vec::new();
        for (&result, number) in function.body.results.iter().zip(0..) {
            let place = if function.signature.outputs[number as usize].is_late() { Place::Late } else { Place::Output };
            let output = self.graph.add_buffer(function.ty(result).clone(), place(number), self.block);
            let Some(&(input, _)) = function.signature.aliases.iter().find(|alias| alias.1 == number) else {
                self.write(result, output);
                continue;
            };
            let buffer = self.graph.buffer_mut(output);
            (buffer.alias, buffer.rewritten) = (self.buffers[function.body.params[input as usize].index()], true);
            aliased.push((result, output));
        }
        self.write_together(&aliased);
    }

    /// A block that `checks` has its requirements among its items. Those of any other are the next outer one's.
    fn nodes(&mut self, block: &Block, checks: bool) {
        let own = self.block;
        let mut waiting = if checks { self.plan.function.requirements(block) } else { Vec::new() };
        for done in 0..=block.nodes.len() {
            let due = waiting.extract_if(.., |(due, _)| *due == done);
            self.graph.blocks[own].extend(due.map(|(_, requirement)| Item::Require(requirement)));
            if let Some(node) = block.nodes.get(done).filter(|node| self.plan.is_needed(node)) {
                let early = node
                    .results
                    .first()
                    .is_some_and(|&result| node.op.blocks().is_empty() && self.plan.is_early(result));
                (self.block, self.location) = (if early { INITIALIZER } else { own }, node.location);
                self.node(node);
            }
        }
        (self.block, self.location) = (own, Location::default());
    }

    fn node(&mut self, node: &Node) {
        let (result, operands) = (node.results.first().copied().unwrap_or(Value(0)), &node.operands[..]);
        match &node.op {
            Op::Constant(id) => self.bind(result, BufferId(id.0)),
            Op::Splat { .. } | Op::Iota { .. } | Op::Elementwise(_) | Op::View { .. } => {
                if self.plan.is_stored(result) {
                    let buffer = self.temporary(result);
                    self.write(result, buffer);
                    self.bind(result, buffer);
                }
            }
            Op::Pad(padding) => self.pad(node, padding),
            &Op::Concat { axis } => {
                let (buffer, mut start) = (self.temporary(result), Size::ZERO);
                for &part in operands {
                    let mut point = axes(self.shape(part));
                    point[axis] = point[axis].clone() + start;
                    self.write_at(part, buffer, linearize(&point, self.shape(result)));
                    start += self.shape(part)[axis];
                }
                self.bind(result, buffer);
            }
            Op::Reduce { axes, combiner } => self.walk(node, *axes, |body| Kind::Reduce(fold(body, node, combiner))),
            Op::Scan { combiner } => self.walk(node, 1, |body| Kind::Scan(fold(body, node, combiner))),
            Op::Sort { less } => self.walk(node, 1, |body| Kind::Sort {
                inputs: body.elements(operands, &axes(&body.stage.space())),
                less: less.clone(),
            }),
            Op::Contract { lhs, rhs, depth, .. } => self.contract(node, [lhs, rhs], depth),
            Op::Scatter { map, combiner } => self.scatter(node, map, combiner),
            Op::While { condition, body } => self.repeat(node, condition, body),
            Op::Case { branches } => self.case(node, branches),
            Op::Bind { symbols, .. } => self.bind_sizes(node, symbols),
        }
    }

    /// The source and the slabs of fill around and between its elements are disjoint, so may be written in any order.
    fn pad(&mut self, node: &Node, padding: &[Padding]) {
        let (&[source, fill], result) = (&node.operands[..], node.results[0]) else {
            unreachable!("a pad has two operands")
        };
        let (inner, outer, buffer) = (self.shape(source), self.shape(result), self.temporary(result));
        let placed =
            |n: usize, extent: Size| Index::axis(n, extent) * (padding[n].interior as i64 + 1) + padding[n].low;
        let interior: Vec<Index> = (0..inner.len()).map(|n| placed(n, inner[n])).collect();
        self.write_at(source, buffer, linearize(&interior, outer));
        for (n, pad) in padding.iter().enumerate() {
            // A slab is `count` runs of `width` along this axis.
            let (low, high, step) = (pad.low, pad.high, pad.interior + 1);
            for (start, count, width) in [
                (Size::ZERO, Size::ONE, low),
                (outer[n] - high, Size::ONE, high),
                (low + 1, (inner[n] - 1).max(0), pad.interior.into()),
            ] {
                let extents = [&inner[..n], &[count, width], &outer[n + 1..]].concat();
                let own = axes(&extents);
                let along = own[n].clone() * step as i64 + own[n + 1].clone() + start;
                let point = [&interior[..n], &[along], &own[n + 2..]].concat();
                self.stage(&extents, &[], |body| {
                    let fill = body.element(fill, &[]);
                    body.store(buffer, linearize(&point, outer), fill);
                });
            }
        }
        self.bind(result, buffer);
    }

    /// A stage that walks the last `depth` axes of the node's first operand, and stores the results that are used.
    fn walk(&mut self, node: &Node, depth: usize, kind: impl FnOnce(&mut Body) -> Kind) {
        let space = self.shape(node.operands[0]);
        let (extents, depth) = space.split_at(space.len() - depth);
        let used: Vec<(u32, Value)> =
            (0..).zip(node.results.iter().copied()).filter(|&(_, x)| self.plan.is_used(x)).collect();
        let buffers: Vec<BufferId> = used.iter().map(|&(_, value)| self.temporary(value)).collect();
        let index = in_order(self.shape(node.results[0]));
        self.stage(extents, depth, |body| {
            body.stage.kind = kind(body);
            for (&(number, _), &buffer) in used.iter().zip(&buffers) {
                let value = body.stage.push(Expr::Result(number));
                body.store(buffer, index.clone(), value);
            }
        });
        used.into_iter().zip(buffers).for_each(|((_, value), buffer)| self.bind(value, buffer));
    }

    fn contract(&mut self, node: &Node, maps: [&[Index]; 2], depth: &[Size]) {
        let (result, roles) = (node.results[0], self.plan.roles(node));
        let (shape, dtype, buffer) = (self.shape(result), self.plan.function.ty(result).dtype, self.temporary(result));
        // Each of the stage's parallel axes runs over a group of the result's.
        let groups: Vec<Vec<usize>> = match &roles {
            Some(roles) => {
                roles.batch.iter().map(|&n| vec![n]).chain([roles.rows.clone(), roles.columns.clone()]).collect()
            }
            None => (0..shape.len()).map(|n| vec![n]).collect(),
        };
        let sizes = |group: &[usize]| group.iter().map(|&n| shape[n]).collect::<Vec<_>>();
        let extents: Vec<Size> = groups.iter().map(|group| volume(&sizes(group))).collect();
        let own = axes(&[&extents[..], depth].concat());
        let mut point = [&vec![Index::default(); shape.len()], &own[extents.len()..]].concat();
        for (group, position) in groups.iter().zip(&own) {
            group.iter().zip(delinearize(position, &sizes(group))).for_each(|(&n, index)| point[n] = index);
        }
        let at = |side: usize| maps[side].iter().map(|index| index.at(&point)).collect::<Vec<_>>();
        self.stage(&extents, depth, |body| {
            body.stage.kind = match roles {
                Some(roles) => {
                    let [lhs, rhs] =
                        [1 - roles.packed, roles.packed].map(|side| body.element(node.operands[side], &at(side)));
                    let Expr::Load(lhs) = body.stage.expr(lhs).clone() else {
                        unreachable!("the plan stores the left side")
                    };
                    Kind::Contract(Contraction { lhs, rhs: Panels::Loose(rhs), dtype, parts: 1 })
                }
                None => {
                    let factors = [0, 1].map(|side| body.converted(node.operands[side], &at(side), dtype));
                    let inputs = vec![body.stage.apply(ScalarOp::Mul, &factors)];
                    let inits = vec![body.stage.push(Expr::Constant(Scalar::zero(dtype)))];
                    Kind::Reduce(Fold { inputs, inits, combiner: Lambda::binary(ScalarOp::Add, dtype) })
                }
            };
            let sum = body.stage.push(Expr::Result(0));
            body.store(buffer, linearize(&point[..shape.len()], shape), sum);
        });
        self.bind(result, buffer);
    }

    fn scatter(&mut self, node: &Node, map: &[Index], combiner: &Lambda) {
        let (targets, rest) = node.operands.split_at(node.results.len());
        let (updates, starts) = rest.split_at(targets.len());
        let (shape, space) = (self.shape(targets[0]), self.shape(updates[0]));
        let buffers: Vec<BufferId> = targets.iter().map(|&target| self.plain(target, true)).collect();
        targets.iter().zip(&buffers).for_each(|(&target, &buffer)| self.write(target, buffer));

        // Updates cannot collide along an axis that alone moves one of the target's coordinates.
        let moves_start =
            |n: usize, start: Value| match self.plan.maker(start).map(|node| (&node.op, node.operands.len())) {
                Some((Op::Splat { .. }, _)) => false,
                Some((Op::View { map, .. }, 1)) => map.iter().any(|index| index.uses(axis(n))),
                _ => space[n] != 1,
            };
        let moves = |index: &Index, n: usize| {
            index.uses_any(|name| match name {
                davit_ir::index::Name::Value(start) => moves_start(n, starts[start as usize]),
                _ => name == axis(n),
            })
        };
        let owns = |index: &Index, n: usize| {
            let rest = index.with(axis(n), &Index::default());
            index.stride(axis(n)).is_some_and(|stride| stride != 0)
                && (0..space.len()).all(|other| !moves(&rest, other))
        };
        let (parallel, ordered): (Vec<usize>, Vec<usize>) =
            (0..space.len()).partition(|&n| map.iter().any(|index| owns(index, n)));
        let mut point = vec![Index::default(); space.len()];
        parallel.iter().chain(&ordered).enumerate().for_each(|(own, &n)| point[n] = Index::axis(own, space[n]));

        let [extents, depth] = [parallel, ordered].map(|axes| axes.iter().map(|&n| space[n]).collect::<Vec<_>>());
        self.stage(&extents, &depth, |body| {
            let position = body.mapped(map, starts, &point);
            let mut guard = None;
            for (index, &extent) in position.iter().zip(shape).filter(|&(index, &extent)| !index.is_within(extent)) {
                // As an unsigned number, a negative coordinate is too large.
                let sides = [Expr::Index(index.clone(), DType::U64), size_expr(extent, DType::U64)];
                let sides = sides.map(|side| body.stage.push(side));
                let inside = body.stage.apply(ScalarOp::Compare(Comparison::Lt), &sides);
                guard = Some(guard.map_or(inside, |others| body.stage.apply(ScalarOp::And, &[others, inside])));
            }
            body.stage.kind = Kind::Scatter { guard };
            let index = linearize(&position, shape);
            let old: Vec<_> =
                buffers.iter().map(|&id| body.stage.push(Expr::Load(access(id, index.clone())))).collect();
            let arguments = [old, body.elements(updates, &point)].concat();
            for (&buffer, value) in buffers.iter().zip(body.call(combiner, &arguments)) {
                body.store(buffer, index.clone(), value);
            }
        });
        node.results.iter().zip(buffers).for_each(|(&value, buffer)| self.bind(value, buffer));
    }

    /// Forms a nested block, and ends it with `finish`.
    fn nested(&mut self, block: &Block, checks: bool, finish: impl FnOnce(&mut Self)) -> BlockId {
        let (outer, inner) = (self.block, self.graph.add_block());
        self.block = inner;
        self.nodes(block, checks);
        finish(self);
        self.block = outer;
        inner
    }

    fn steering(&mut self, like: Value) -> BufferId {
        let id = self.plain(like, false);
        self.graph.buffer_mut(id).steers = true;
        id
    }

    fn bind_sizes(&mut self, node: &Node, symbols: &[u32]) {
        let before: Vec<BufferId> = node.operands.iter().map(|&value| self.steering(value)).collect();
        node.operands.iter().zip(&before).for_each(|(&value, &buffer)| self.write(value, buffer));
        let mut bind = Bind { symbols: symbols.to_vec(), from: before.first().copied(), moves: Vec::new() };
        for (&result, &from) in node.results.iter().zip(before.iter().skip(1)) {
            let to = self.steering(result);
            self.bind(result, to);
            bind.moves.push([from, to]);
        }
        self.graph.blocks[self.block].push(Item::Bind(bind));
    }

    fn repeat(&mut self, node: &Node, condition: &Block, body: &Block) {
        let mut carried = Vec::new();
        for n in (0..node.results.len()).filter(|&n| self.plan.resolve(node.results[n]) == node.results[n]) {
            let buffer = self.plain(node.results[n], true);
            self.write(node.operands[n], buffer);
            [condition.params[n], body.params[n], node.results[n]]
                .into_iter()
                .for_each(|value| self.bind(value, buffer));
            carried.push((body.results[n], buffer));
        }
        let flag = self.steering(condition.results[0]);
        let binds = node.op.binds();
        let test = self.nested(condition, binds, |former| former.write(condition.results[0], flag));
        let body = self.nested(body, binds, |former| former.write_together(&carried));
        self.graph.bodies.extend((!binds).then_some(body));
        self.graph.blocks[self.block].push(Item::While { test, flag, body, serial: false });
    }

    fn case(&mut self, node: &Node, branches: &[Block]) {
        let selector = self.steering(node.operands[0]);
        self.write(node.operands[0], selector);
        let buffers: Vec<BufferId> = node.results.iter().map(|&value| self.plain(value, false)).collect();
        let branches = branches.iter().map(|branch| {
            self.nested(branch, true, |former| {
                branch.results.iter().zip(&buffers).for_each(|(&value, &to)| former.write(value, to))
            })
        });
        let item = Item::Case { selector, branches: branches.collect() };
        self.graph.blocks[self.block].push(item);
        node.results.iter().zip(buffers).for_each(|(&value, buffer)| self.bind(value, buffer));
    }
}

fn fold(body: &mut Body, node: &Node, combiner: &Lambda) -> Fold {
    let (inputs, inits) = node.operands.split_at(node.results.len());
    let point = axes(&body.stage.space());
    Fold { inputs: body.elements(inputs, &point), inits: body.elements(inits, &[]), combiner: combiner.clone() }
}
