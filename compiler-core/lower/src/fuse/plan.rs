//! Decides which values are stored, and which are computed inside the stage that reads them.
//!
//! Elementwise work is inlined when one stage wants it at one index, so nothing is computed twice. Views cost
//! nothing, and are always inlined. Work that depends only on constants is `early`, and goes to the initializer.

use davit_ir::Size;
use std::rc::Rc;

use davit_ir::index::{Index, axes, linearize};
use davit_ir::scalar::ScalarOp;
use davit_ir::tensor::{Block, Function, Node, Op, Value};
use davit_ir::types::volume;

use super::roles::{Roles, Side, roles};
use crate::graph::axis;

/// The most ops in a stage. It bounds register pressure and the time that any one kernel takes to compile.
pub const STAGE_OPS: usize = 128;

/// The most atoms in the map at which a value is inlined.
const MAP_ATOMS: usize = 32;

/// Early work may outgrow the constants that it reads by this many elements. Beyond it, a small constant
/// would become a large one that is slower to load than to compute.
const EARLY_GROWTH: u64 = 1 << 16;

pub struct Plan<'a> {
    pub function: &'a Function,
    facts: Vec<Facts<'a>>,
    /// The ops inlined into each stage so far.
    sizes: Vec<usize>,
}

#[derive(Clone)]
struct Facts<'a> {
    /// Itself, or what a loop carries unchanged in its place.
    same: Value,
    maker: Option<&'a Node>,
    /// For an early value, how many elements it really holds, a broadcast's repeats aside.
    early: Option<u64>,
    readers: u32,
    /// The axis that its last reader runs along innermost, if that is a view which moves along just one.
    read_along: Option<usize>,
    /// Whether it only subtracts a broadcast from a value that is stored in any case.
    adjusts: bool,
    demand: Demand,
    stored: bool,
}

#[derive(Clone, PartialEq)]
enum Demand {
    None,
    Once(Context),
    Many,
}

/// Where a value is wanted.
#[derive(Clone, PartialEq)]
struct Context {
    stage: usize,
    /// From the stage's axes to the value's.
    map: Rc<[Index]>,
    /// Whether the stage reads some elements more than once.
    repeats: bool,
    nesting: usize,
    early: bool,
}

impl<'a> Plan<'a> {
    pub fn new(function: &'a Function) -> Plan<'a> {
        let blank = |number| {
            let (maker, early, readers, read_along, adjusts, stored) = Default::default();
            Facts { same: Value(number), maker, early, readers, read_along, adjusts, demand: Demand::None, stored }
        };
        let mut plan =
            Plan { function, facts: (0..function.types.len() as u32).map(blank).collect(), sizes: Vec::new() };
        plan.forward(&function.body);
        function.body.walk(&mut |node| {
            node.results.iter().take(1).for_each(|result| plan.facts[result.index()].adjusts = plan.adjusts(node))
        });
        plan.backward(&function.body, 0);
        plan
    }

    pub fn resolve(&self, value: Value) -> Value {
        self.facts[value.index()].same
    }

    fn facts(&self, value: Value) -> &Facts<'a> {
        &self.facts[self.resolve(value).index()]
    }

    fn facts_mut(&mut self, value: Value) -> &mut Facts<'a> {
        let value = self.resolve(value);
        &mut self.facts[value.index()]
    }

    pub fn maker(&self, value: Value) -> Option<&'a Node> {
        self.facts(value).maker
    }

    pub fn is_early(&self, value: Value) -> bool {
        self.facts(value).early.is_some()
    }

    pub fn is_stored(&self, value: Value) -> bool {
        self.facts(value).stored
    }

    pub fn is_used(&self, value: Value) -> bool {
        self.facts(value).demand != Demand::None
    }

    pub fn is_needed(&self, node: &Node) -> bool {
        node.results.iter().any(|&value| self.is_used(value)) || node.op.binds()
    }

    pub fn roles<'n>(&self, node: &'n Node) -> Option<Roles> {
        let Op::Contract { lhs, rhs, depth, ty } = &node.op else { return None };
        let side = |(map, value): (&'n Vec<Index>, Value)| {
            let (source, point) = match self.maker(value).map(|node| (&node.op, &node.operands[..])) {
                Some((Op::View { map: inner, .. }, &[source])) => {
                    (source, inner.iter().map(|index| index.at(map)).collect())
                }
                _ => (value, map.clone()),
            };
            let position = linearize(&point, &self.function.ty(source).shape);
            let contiguous =
                (0..ty.rank() + depth.len()).rfind(|&number| position.stride(axis(number)) == Some(Size::ONE));
            Side { map, early: self.is_early(value), contiguous }
        };
        let result = self.facts(node.results[0]);
        let read_along = result.read_along.filter(|_| result.readers == 1);
        roles([(lhs, node.operands[0]), (rhs, node.operands[1])].map(side), &ty.shape, depth, read_along)
    }

    /// How many it typically has.
    fn elements(&self, value: Value) -> u64 {
        self.function.ty(value).elements().typical()
    }

    fn forward(&mut self, block: &'a Block) {
        for node in &block.nodes {
            if let Op::While { condition, body } = &node.op {
                for n in (0..node.operands.len()).filter(|&n| body.params[n] == body.results[n]) {
                    for value in [condition.params[n], body.params[n], node.results[n]] {
                        self.facts[value.index()].same = self.resolve(node.operands[n]);
                    }
                }
            }
            node.op.blocks().into_iter().for_each(|inner| self.forward(inner));
            node.operands.iter().for_each(|&operand| self.facts_mut(operand).readers += 1);
            if let Op::View { map, shape } = &node.op
                && let Some(last) = shape.iter().rposition(|&extent| extent != 1)
            {
                let moved: Vec<usize> = (0..map.len()).filter(|&number| map[number].uses(axis(last))).collect();
                self.facts_mut(node.operands[0]).read_along = if let [only] = moved[..] { Some(only) } else { None };
            }
            let read = node.operands.iter().try_fold(0u64, |sum, &x| Some(sum.saturating_add(self.facts(x).early?)));
            let made = node.results.first().map_or(0, |&value| self.elements(value));
            let early = read.filter(|_| !self.is_open(node)).and_then(|read| match node.op {
                Op::While { .. } | Op::Case { .. } | Op::Bind { .. } => None,
                Op::Constant(_) => Some(made),
                Op::Splat { .. } | Op::Iota { .. } => Some(0),
                Op::View { .. } if node.operands.len() == 1 => Some(read.min(made)),
                _ => (made <= read.saturating_mul(2).saturating_add(EARLY_GROWTH)).then_some(made),
            });
            for value in &node.results {
                self.facts[value.index()].maker = Some(node);
                self.facts[value.index()].early = early;
            }
        }
    }

    /// Whether the node itself depends on the shapes of the inputs.
    fn is_open(&self, node: &Node) -> bool {
        let maps = match &node.op {
            Op::Iota { index, .. } => [std::slice::from_ref(index), &[]],
            Op::View { map, .. } | Op::Scatter { map, .. } => [&map[..], &[]],
            Op::Contract { depth, .. } if volume(depth).is_open() => return true,
            Op::Contract { lhs, rhs, .. } => [&lhs[..], rhs],
            Op::Pad(padding) if padding.iter().any(|pad| pad.low.is_open()) => return true,
            _ => [&[][..]; 2],
        };
        maps.into_iter().flatten().any(Index::is_open)
            || node.results.iter().any(|&value| self.function.ty(value).is_open())
    }

    /// A centred value is such a one. Each reader subtracts the mean again, which is cheaper than a pass over memory.
    fn adjusts(&self, node: &Node) -> bool {
        let (Op::Elementwise(ScalarOp::Sub), &[x, by]) = (&node.op, &node.operands[..]) else { return false };
        let broadcast = self.is_plain_view(by)
            && self.maker(by).is_some_and(|view| self.elements(view.operands[0]) * 16 <= self.elements(by));
        let source = self.maker(x).filter(|_| self.is_plain_view(x)).map_or(x, |view| view.operands[0]);
        let shared = [x, source].iter().any(|&value| self.facts(value).readers > 1 && !self.facts(value).adjusts);
        broadcast && shared && !self.facts(source).adjusts && !self.is_early(x)
    }

    /// A new stage over the whole of `value`.
    fn stage_over(&mut self, value: Value, nesting: usize, early: bool) -> Context {
        self.sizes.push(0);
        let map = axes(&self.function.ty(value).shape).into();
        Context { stage: self.sizes.len() - 1, map, repeats: false, nesting, early }
    }

    fn want(&mut self, value: Value, demand: Demand) {
        let known = &mut self.facts_mut(value).demand;
        *known = if *known == Demand::None || *known == demand { demand } else { Demand::Many };
    }

    /// Each value is written whole to some buffer, by a stage of its own.
    fn want_written(&mut self, values: &[Value], nesting: usize, early: bool) {
        for &value in values {
            let context = self.stage_over(value, nesting, early);
            self.want(value, Demand::Once(context));
        }
    }

    fn store(&mut self, value: Value) {
        self.want(value, Demand::Many);
        self.facts_mut(value).stored = true;
    }

    /// Wants `source` through `map`, over a space of `extents`.
    fn want_through(&mut self, source: Value, context: &Context, map: &[Index], extents: &[Size]) {
        let unused =
            (0..extents.len()).any(|n| extents[n].typical() > 1 && !map.iter().any(|index| index.uses(axis(n))));
        let repeats = context.repeats || unused || volume(extents).typical() > self.elements(source);
        let map = map.iter().map(|index| index.at(&context.map)).collect();
        self.want(source, Demand::Once(Context { map, repeats, ..context.clone() }));
    }

    fn backward(&mut self, block: &Block, nesting: usize) {
        let changed = |n: &usize| nesting == 0 || block.params.get(*n) != Some(&block.results[*n]);
        let results: Vec<Value> = (0..block.results.len()).filter(changed).map(|n| block.results[n]).collect();
        self.want_written(&results, nesting, false);
        for node in block.nodes.iter().rev() {
            match node.op {
                Op::Bind { .. } => self.want_written(&node.operands, nesting, false),
                _ if self.is_needed(node) => self.node(node, nesting),
                _ => {}
            }
        }
    }

    fn node(&mut self, node: &Node, nesting: usize) {
        let (result, operands) = (node.results[0], &node.operands[..]);
        let early = node.op.blocks().is_empty() && self.is_early(result);
        match &node.op {
            Op::Splat { .. } | Op::Iota { .. } | Op::Constant(_) | Op::Bind { .. } => {}
            Op::View { .. } | Op::Elementwise(_) => self.inlinable(node, nesting),
            Op::Pad(_) => {
                self.want_written(&operands[..1], nesting, early);
                self.want(operands[1], Demand::Many);
            }
            Op::Concat { .. } => self.want_written(operands, nesting, early),
            Op::Reduce { .. } | Op::Scan { .. } | Op::Sort { .. } => {
                let inputs = node.results.len();
                let context = self.stage_over(operands[0], nesting, early);
                operands[..inputs].iter().for_each(|&input| self.want(input, Demand::Once(context.clone())));
                operands[inputs..].iter().for_each(|&init| self.want(init, Demand::Many));
            }
            Op::Contract { lhs, rhs, depth, ty } => {
                let (maps, space) = ([lhs, rhs], [&ty.shape[..], depth].concat());
                let context = Context { map: axes(&space).into(), ..self.stage_over(result, nesting, early) };
                let Some(Roles { packed, .. }) = self.roles(node) else {
                    return (0..2).for_each(|side| self.want_through(operands[side], &context, maps[side], &space));
                };
                self.want_strided(operands[1 - packed], maps[1 - packed], ty.rank());
                match self.is_early(operands[packed]) {
                    true => self.want_written(&operands[packed..][..1], nesting, true),
                    false => self.want(operands[packed], Demand::Many),
                }
            }
            Op::Scatter { .. } => {
                let (targets, rest) = operands.split_at(node.results.len());
                self.want_written(targets, nesting, early);
                // An update that is read from the target would keep a loop, or a donated input, from updating in place.
                let could_be_in_place = nesting > 0 || !self.function.signature.aliases.is_empty();
                for &update in &rest[..targets.len()] {
                    if could_be_in_place && !self.is_early(update) && self.elements(update) < self.elements(result) {
                        self.store(update);
                    }
                }
                let context = self.stage_over(rest[0], nesting, early);
                rest.iter().for_each(|&operand| self.want(operand, Demand::Once(context.clone())));
            }
            Op::While { .. } | Op::Case { .. } => {
                node.op.blocks().into_iter().for_each(|inner| self.backward(inner, nesting + 1));
                let carried = |n: &usize| node.results.get(*n).is_none_or(|&value| self.resolve(value) == value);
                let written: Vec<Value> = (0..operands.len()).filter(carried).map(|n| operands[n]).collect();
                self.want_written(&written, nesting, false);
            }
        }
    }

    /// Wants a value that is read in place, with constant strides along every axis from `depth` on.
    fn want_strided(&mut self, value: Value, map: &[Index], depth: usize) {
        self.want(value, Demand::Many);
        if let Some(Node { op: Op::View { map: inner, .. }, operands, .. }) = self.maker(value)
            && let &[source] = &operands[..]
        {
            let joint: Vec<Index> = inner.iter().map(|index| index.at(map)).collect();
            let linear = |index: &Index| {
                index.vars().iter().all(|var| var.name < axis(depth) || index.stride(var.name).is_some())
            };
            if joint.iter().all(linear) {
                return self.store(source);
            }
        }
        self.store(value);
    }

    /// Whether inlining the node in many places costs no more than loading its result would.
    fn is_free(&self, node: &Node) -> bool {
        match (&node.op, &node.operands[..]) {
            (Op::View { .. }, [_]) => true,
            // Narrow weights stay narrow.
            (Op::Elementwise(ScalarOp::Convert(to)), &[source]) => {
                let widens = to.bytes() > self.function.ty(source).dtype.bytes();
                widens && self.maker(source).is_some_and(|node| matches!(node.op, Op::Constant(_)))
            }
            _ => false,
        }
    }

    fn inlinable(&mut self, node: &Node, nesting: usize) {
        let (result, operands) = (node.results[0], &node.operands[..]);
        let (free, early) = (self.is_free(node), self.is_early(result));
        let inlined = match &self.facts(result).demand {
            _ if self.is_stored(result) => None,
            Demand::Once(context) if context.map.iter().map(Index::size).sum::<usize>() > MAP_ATOMS => None,
            Demand::Once(context) if free => Some(context.clone()),
            Demand::Once(context) => {
                // A single element is computed outside the stage's loops, however often it is read.
                let once = !context.repeats || self.function.ty(result).elements() == 1;
                let fits =
                    context.nesting == nesting && context.early == early && self.sizes[context.stage] < STAGE_OPS;
                (once && fits).then(|| context.clone())
            }
            _ if free => return self.want_source(operands[0], Demand::Many),
            Demand::Many if self.facts(result).adjusts => {
                return operands.iter().for_each(|&operand| self.want(operand, Demand::Many));
            }
            _ => None,
        };
        let context = inlined.unwrap_or_else(|| {
            self.store(result);
            self.stage_over(result, nesting, early)
        });
        self.sizes[context.stage] += usize::from(!free);
        let rest = match &node.op {
            Op::View { map, shape } if free && !self.is_plain_view(operands[0]) => {
                return self.want_through(operands[0], &context, map, shape);
            }
            Op::View { .. } => {
                self.want_source(operands[0], Demand::Many);
                &operands[1..]
            }
            _ => operands,
        };
        rest.iter().for_each(|&operand| self.want(operand, Demand::Once(context.clone())));
    }

    fn is_plain_view(&self, value: Value) -> bool {
        self.maker(value).is_some_and(|node| matches!(node.op, Op::View { .. }) && node.operands.len() == 1)
    }

    /// A view that the builder did not merge into its reader has too large a map to be inlined there either.
    fn want_source(&mut self, source: Value, demand: Demand) {
        if self.is_plain_view(source) { self.store(source) } else { self.want(source, demand) }
    }
}
