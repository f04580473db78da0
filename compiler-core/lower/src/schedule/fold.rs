//! Reductions and scans.
//!
//! With vectors along a parallel axis, each lane folds its own point in order, which is right for any combiner. An
//! associative reduction may instead run its vectors along the depth, and combine the lanes at the end.
//!
//! Neighbouring points that read the same weights, as in a depthwise convolution, are folded together as a gang. Each
//! has its own accumulators, and they share their loads.

use davit_ir::Size;
use davit_ir::flow::{ExprId, Fold, Kind, Stage};
use davit_ir::index::Index;
use davit_ir::kernel::{Builder, Value, Variable};
use davit_ir::scalar::ScalarOp;
use davit_ir::types::volume;

use super::keys::Keys;
use super::loops::{Span, nest, nest_narrowed, with, with_lanes};
use super::scope::{Body, Scope, constant};
use super::sums::{self, Totals};
use super::vectorize::Vectors;
use super::{Context, batches};

/// A depth of up to so many steps, as a 3x3 window has, and so many expressions in all, is unrolled.
pub const UNROLLED_STEPS: u64 = 9;
const UNROLLED: u64 = 100;

pub fn emit(b: &mut Builder, cx: &mut Context, stage: &Stage, fold: &Fold, spans: &[Span]) {
    let vectors = cx.vectors(stage, spans);
    batches::emit(b, cx, stage, spans, &vectors.batch, |b, cx, stage, spans| {
        emit_along(b, cx, stage, fold, spans, &vectors);
    });
}

fn emit_along(b: &mut Builder, cx: &Context, stage: &Stage, fold: &Fold, spans: &[Span], vectors: &Vectors) {
    let &Vectors { along, ref gang, .. } = vectors;
    let (rank, space) = (spans.len(), stage.space());
    let (outer, inner) = (along.filter(|&(number, _)| number < rank), along.filter(|&(number, _)| number >= rank));
    let others = (rank..space.len()).filter(|&number| inner.is_none_or(|(other, _)| other != number));
    let loops: Vec<(usize, u64)> = others.map(|number| (number, 1)).chain(inner).collect();

    let body = Body::new(b, cx, stage);
    let op = fold.combiner.associative_op().filter(|_| matches!(stage.kind, Kind::Reduce(_)));
    let keyed = op.and_then(|op| Keys::of(cx.machine, fold, op));
    let (keys, fold) = keyed.as_ref().map_or((None, fold), |(keys, fold)| (Some(*keys), fold));
    let register = fold.combiner.params.iter().map(|dtype| cx.machine.lanes(dtype.accumulator())).min().unwrap_or(1);
    let fold_piece = |b: &mut Builder, pieces: &[Span]| {
        let mut pieces = pieces.to_vec();
        let taken =
            |&(number, _): &(usize, u64)| (number, std::mem::replace(&mut pieces[number].size, Size::ONE).typical());
        let gang = gang.iter().map(taken).collect();
        let (mut point, lanes) = with_lanes(b, &pieces);
        point.resize(space.len(), Index::default());
        let lanes = inner.map_or(lanes, |(_, lanes)| lanes);
        let folder = Folder { body: &body, fold, space: &space, op, keys, lanes, register, gang };
        let members = folder.members(&point);
        let inits: Vec<Value> =
            members.iter().flat_map(|point| folder.operands(b, &mut body.at(point), &fold.inits)).collect();
        let first = if inner.is_some() { vec![folder.identity(b)] } else { inits.clone() };
        let accumulators = folder.accumulators(b, &first);
        folder.walk(b, &loops, &mut point, &Span::whole(folder.lanes), &Totals { parts: &accumulators, before: &[] });
        if !matches!(stage.kind, Kind::Reduce(_)) {
            return;
        }
        for (point, accumulators) in members.iter().zip(accumulators.chunks(fold.inits.len())) {
            let mut results: Vec<Value> = accumulators.iter().map(|&variable| b.read(variable)).collect();
            if inner.is_some() {
                let total = folder.combine_lanes(b, results[0]);
                results = body.call(b, &fold.combiner, &[inits[0], total]);
            }
            if let Some(keys) = keys {
                results[0] = keys.decode(b, results[0]);
            }
            let mut scope = body.at(point);
            scope.set_results(&results);
            scope.store(b);
        }
    };
    let fold_gang = |b: &mut Builder, pieces: &[Span]| {
        let Some((number, lanes)) = outer else { return fold_piece(b, pieces) };
        pieces[number].strip(b, lanes, &mut |b, piece| {
            if piece.is_open() {
                return piece.narrowed(b, register, &mut |b, piece| fold_piece(b, &with(pieces, number, piece)));
            }
            // LLVM would carry a ragged vector of several registers round the loop as so many scalars.
            let (mut start, mut left) = (piece.start.clone(), piece.most());
            while left > 0 {
                let size = if left > register { 1 << left.ilog2() } else { left };
                fold_piece(b, &with(pieces, number, Span::new(start.clone(), size)));
                (start, left) = (start + size, left - size);
            }
        });
    };
    let others = outer.map_or(spans.to_vec(), |(number, _)| with(spans, number, Span::whole(1)));
    nest(b, &others, gang, &mut |b, pieces| {
        let pieces = outer.map_or(pieces.to_vec(), |(number, _)| with(pieces, number, spans[number].clone()));
        // What an open axis leaves of a gang is folded point by point.
        nest_narrowed(b, &pieces, gang, &mut |b, pieces| fold_gang(b, pieces));
    });
}

struct Folder<'a> {
    body: &'a Body<'a>,
    fold: &'a Fold,
    space: &'a [Size],
    /// The combiner, if its steps may be regrouped.
    op: Option<ScalarOp>,
    keys: Option<Keys>,
    /// Of each accumulator, and of a register.
    lanes: u64,
    register: u64,
    /// The axes along which several points are folded together, and how many.
    gang: Vec<(usize, u64)>,
}

impl Folder<'_> {
    /// The points that are folded together, from `first` on.
    fn members(&self, first: &[Index]) -> Vec<Vec<Index>> {
        let mut members = vec![first.to_vec()];
        for &(number, count) in self.gang.iter().rev() {
            let line = members.clone();
            for (shift, mut point) in (1..count).flat_map(|shift| line.iter().map(move |point| (shift, point.clone())))
            {
                point[number] = first[number].clone() + shift;
                members.push(point);
            }
        }
        members
    }

    fn identity(&self, b: &mut Builder) -> Value {
        let identity = self.op.and_then(|op| op.identity(self.fold.combiner.params[0]));
        constant(b, identity.expect("only an associative op is regrouped"))
    }

    fn operands(&self, b: &mut Builder, scope: &mut Scope, ids: &[ExprId]) -> Vec<Value> {
        scope.values(b, ids).into_iter().map(|value| self.keys.map_or(value, |keys| keys.encode(b, value))).collect()
    }

    fn accumulators(&self, b: &mut Builder, values: &[Value]) -> Vec<Variable> {
        let start = |&value: &Value| {
            let value = b.splat(value, self.lanes);
            b.variable(value)
        };
        values.iter().map(start).collect()
    }

    fn combine_lanes(&self, b: &mut Builder, mut all: Value) -> Value {
        while let half @ 1.. = b.ty(all).lanes / 2 {
            let halves = [b.shuffle(all, all, 0..half), b.shuffle(all, all, half..2 * half)];
            all = self.body.call(b, &self.fold.combiner, &halves)[0];
        }
        all
    }

    /// Runs `loops` around the steps of the fold. The lanes that `filled` reaches hold elements.
    fn walk(&self, b: &mut Builder, loops: &[(usize, u64)], point: &mut [Index], filled: &Span, into: &Totals) {
        let Some((&(number, step), rest)) = loops.split_first() else {
            let members = self.members(point).into_iter().zip(into.parts.chunks(self.fold.inits.len()));
            return members.for_each(|(point, parts)| self.step(b, &point, filled, &Totals { parts, ..*into }));
        };
        let trips = |loops: &[(usize, u64)]| {
            volume(&loops.iter().map(|&(n, step)| (self.space[n].range().1 as u64).div_ceil(step)).collect::<Vec<_>>())
        };
        let mut visit = |b: &mut Builder, piece: Span, into: &Totals| {
            piece.narrowed(b, self.register, &mut |b, piece| {
                point[number] = piece.lanes(b);
                self.walk(b, rest, point, if step > 1 { &piece } else { filled }, into);
            });
        };
        let (extent, all) = (self.space[number], trips(loops));
        if let Some(extent) = extent.fixed()
            && all.saturating_mul(self.body.stage.exprs.len() as u64) <= UNROLLED
            && all <= UNROLLED_STEPS
        {
            for start in (0..extent).step_by(step as usize) {
                visit(b, Span::new(Index::constant(start), step.min(extent - start)), into);
            }
        } else if sums::is_float_sum(self.fold) {
            sums::strip(b, Span::whole(extent), [step, trips(rest)], into, &mut visit);
        } else {
            Span::whole(extent).strip(b, step, &mut |b, piece| visit(b, piece, into));
        }
    }

    fn step(&self, b: &mut Builder, point: &[Index], filled: &Span, into: &Totals) {
        let mut scope = self.body.at(point);
        let mut arguments: Vec<Value> = into.parts.iter().map(|&variable| b.read(variable)).collect();
        let results = match self.body.factors(self.fold.inputs[0]) {
            Some(factors) if self.op == Some(ScalarOp::Add) && filled.size == self.lanes && !filled.is_open() => {
                let operands = [scope.values(b, &factors), arguments].concat();
                vec![b.apply(ScalarOp::MulAdd, &operands)]
            }
            _ => {
                arguments.extend(self.operands(b, &mut scope, &self.fold.inputs));
                if filled.is_open() {
                    let numbers = b.lane_numbers(filled.most());
                    let choice = [filled.reaches(b, &numbers), arguments[1], self.identity(b)];
                    arguments[1] = b.apply(ScalarOp::Select, &choice);
                }
                let filled = filled.most();
                if filled < self.lanes {
                    let [some, nothing] = [arguments[1], self.identity(b)].map(|value| b.splat(value, filled));
                    arguments[1] = b.shuffle(some, nothing, (0..self.lanes).map(|lane| lane.min(filled)));
                }
                self.body.call(b, &self.fold.combiner, &arguments)
            }
        };
        into.parts.iter().zip(&results).for_each(|(&variable, &value)| b.assign(variable, value));
        if matches!(self.body.stage.kind, Kind::Scan(_)) {
            scope.set_results(&into.running(b, &results));
            scope.store(b);
        }
    }
}
