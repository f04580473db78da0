//! Attention as one kernel: a product, the softmax of its rows, and a second product.
//!
//! A workgroup keeps some queries in its memory, and walks the keys a slab at a time. It takes each row's greatest score
//! so far off the new ones. When that grows, the sums so far shrink to match. No score reaches a binding.

use davit_ir::DType::{self, F32};
use davit_ir::Size;
use davit_ir::flow::{Array, Dispatch, Expr, ExprId, Kind, Memory, Panels, Stage};
use davit_ir::index::{Index, delinearize};
use davit_ir::kernel::{Builder, Statement, Value, Variable};
use davit_ir::machine::Gpu;
use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::{self, Add, Convert, Div, Exp, Max, Mul, Select, Sub};
use davit_ir::types::volume;

use super::Context;
use super::contract::{finish, with_sides};
use super::multiply::{Multiplier, Shape};
use super::slab::{self, Slab};
use super::team::{clamped, expected, is_below, vector, when_below};
use crate::legalize;
use crate::schedule::scope::{Body, load, store};

/// The keys of one step: a slab of the second product.
const KEYS: u64 = 32;
/// The widest head.
const WIDEST: u64 = 128;
/// A row of scores is padded against bank conflicts.
const ROW_LENGTH: u64 = KEYS + 4;

/// The tiles of the two products, if one workgroup can do both with matrix instructions. Without those the first would
/// have too few sums in each thread, and the two run faster apart.
pub fn shapes(gpu: &Gpu, products: [&Stage; 2], element: &dyn Fn(Memory) -> DType) -> Option<[Shape; 2]> {
    let types = |stage: &Stage| {
        let Kind::Contract(contraction) = &stage.kind else { return None };
        let Panels::Loose(right) = contraction.rhs else { return None };
        Some(([element(contraction.lhs.memory), stage.dtypes(element).ok()?[right.index()]], contraction.dtype))
    };
    let ([first, second], types) = (products, [types(products[0])?, types(products[1])?]);
    let narrow = |extent: Size| extent.fixed().filter(|&extent| extent <= WIDEST);
    let (depth, width) = (narrow(volume(&first.depth))?, narrow(*second.extents.last()?)?);
    let queries = expected(first.extents[first.extents.len() - 2], KEYS).next_power_of_two();
    let of_height = |rows: u64| {
        [Shape::new(gpu, [rows, KEYS], depth, types[0], WIDEST), Shape::new(gpu, [rows, width], KEYS, types[1], WIDEST)]
    };
    [64, 32, 16].into_iter().filter(|&rows| rows <= queries).map(of_height).find(|[scoring, mixing]| {
        let halves = depth.div_ceil(scoring.slab) * (scoring.len(0) + scoring.len(1)) + mixing.len(0) + mixing.len(1);
        let fits = 2 * halves + 4 * scoring.block[0] * (ROW_LENGTH + 1) <= gpu.shared_bytes;
        let is_matrix = |shape: &Shape| shape.holds_lines() && shape.staged.is_half();
        fits && is_matrix(scoring) && is_matrix(mixing) && scoring.threads == mixing.threads
    })
}

/// The stages between the first and the last are the softmax, and the last axis of the grid has the queries. Gives the
/// counts of workgroups, and of threads in each.
pub(super) fn emit(b: &mut Builder, cx: &mut Context, gpu: &Gpu, dispatch: &Dispatch) -> (Size, u64) {
    let products = [&dispatch.stages[0], &dispatch.stages[dispatch.stages.len() - 1]];
    let [scoring, mixing] =
        &shapes(gpu, products, &|memory| dispatch.array(memory).dtype).expect("grouping has seen that it fits");
    let (Kind::Contract(scores), Kind::Contract(mixture)) = (&products[0].kind, &products[1].kind) else {
        unreachable!("both are products")
    };
    let ((first, sides), Panels::Loose(values)) = (&with_sides(products[0], scores), &mixture.rhs) else {
        unreachable!("the values are loose")
    };
    let (second, rows, keys) = (&normalized(products[1]), scoring.block[0], volume(&products[1].depth));

    let mut counts = dispatch.grid.clone();
    counts.last_mut().into_iter().for_each(|queries| *queries = queries.div_ceil(rows));
    let tile = delinearize(&b.tile_number(volume(&counts)), &counts);
    let [origin, mixed_origin] = [first, second].map(|stage| {
        let mut origin = vec![Index::default(); stage.extents.len()];
        stage.grid.iter().zip(&tile).for_each(|(&number, index)| origin[number] = index.clone());
        origin[stage.extents.len() - 2] = tile[tile.len() - 1].clone() * rows;
        origin
    });
    let steps = volume(&first.depth).typical().div_ceil(scoring.slab);
    let factors = Vec::from_iter((0..steps).map(|_| [0, 1].map(|side| slab::reserve(b, cx, scoring, side))));
    let mixed = [0, 1].map(|side| slab::reserve(b, cx, mixing, side));
    let [scores, scales] = [rows * ROW_LENGTH, rows].map(|len| cx.local(b, Array::new(F32, len), Index::default()));

    let (thread, bodies) = (b.thread_number(scoring.threads), [first, second].map(|stage| Body::new(b, cx, stage)));
    let [queries, key_slabs] = [0, 1].map(|side| {
        Vec::from_iter(factors.iter().map(|pair| Slab::new(b, &bodies[0], scoring, (side, sides[side]), pair[side])))
    });
    let value_slab = Slab::new(b, &bodies[1], mixing, (1, *values), mixed[1]);
    let numbered = |slabs| Vec::from_iter(<[Slab]>::iter(slabs).zip((0u64..).map(Index::constant)));
    for (slab, step) in numbered(&queries) {
        slab.fetch(b, &origin, &step);
        slab.deposit(b, &step);
    }
    let (count, batch) = (keys.div_ceil(KEYS), &origin[..origin.len() - 2]);
    let fetch = |b: &mut Builder, number: Index| {
        when_below(b, &number, count, |b, number| {
            let origin = [&origin[..=batch.len()], &[number.clone() * KEYS]].concat();
            numbered(&key_slabs).into_iter().for_each(|(slab, step)| slab.fetch(b, &origin, &step));
            value_slab.fetch(b, &mixed_origin, &number);
        })
    };
    let (result, softmax) = (Multiplier::new(b, mixing, &thread, F32), Softmax::new(b, cx, &thread, mixing, scales));
    fetch(b, Index::default());
    b.repeat(&Index::constant(count), |b, number| {
        numbered(&key_slabs).into_iter().for_each(|(slab, step)| slab.deposit(b, &step));
        value_slab.deposit(b, &number);
        b.push(Statement::Barrier);
        fetch(b, number.clone() + 1);
        let product = Multiplier::new(b, scoring, &thread, F32);
        factors.iter().for_each(|&pair| product.multiply(b, cx, pair, &product.sums));
        for ([row, column], sum) in product.sums(b) {
            let point = [origin[batch.len()].clone() + row.clone(), number.clone() * KEYS + column.clone()];
            let score = score(b, &bodies[0], batch, point, sum);
            store(b, scores, &(row * ROW_LENGTH + column), score);
        }
        b.push(Statement::Barrier);
        softmax.step(b, scores, mixed[0]);
        b.push(Statement::Barrier);
        result.scale_rows(b, cx, scales);
        result.multiply(b, cx, mixed, &result.sums);
        b.push(Statement::Barrier);
    });
    softmax.conclude(b, keys);
    b.push(Statement::Barrier);
    result.scale_rows(b, cx, scales);
    result.sums(b).into_iter().for_each(|(place, sum)| finish(b, &bodies[1], &mixed_origin, place, sum));
    (volume(&counts), scoring.threads)
}

/// The second product for weights that sum to 1, where it would itself divide by their sum.
fn normalized(stage: &Stage) -> Stage {
    let mut stage = stage.clone();
    let is_sum = |expr: &&mut Expr| matches!(expr, Expr::Load(load) if matches!(load.memory, Memory::Local(_)));
    stage.exprs.iter_mut().filter(is_sum).for_each(|sum| *sum = Expr::Constant(Scalar::float(F32, 1.0)));
    stage
}

/// What the first product stores for a query and a key. A key past the end has no weight.
fn score(b: &mut Builder, body: &Body, batch: &[Index], point: [Index; 2], sum: Value) -> Value {
    let (extents, stored): (_, ExprId) = (&body.stage.extents[batch.len()..], body.stage.stores[0].value);
    let within = [0, 1].map(|side| clamped(b, &point[side], extents[side]));
    let mut scope = body.at(&[batch, &within].concat());
    scope.set_results(&[sum]);
    let choice = [is_below(b, &point[1], extents[1]), scope.value(b, stored), float(b, f64::NEG_INFINITY)];
    b.apply(Select, &choice)
}

fn float(b: &mut Builder, value: f64) -> Value {
    b.constant(Scalar::float(F32, value))
}

/// One thread's part of a row's softmax. Neighbours share a row.
struct Softmax<'a> {
    cx: &'a Context<'a>,
    shape: &'a Shape,
    row: Index,
    member: Index,
    members: u64,
    /// The row's greatest score so far, and this thread's share of the sum of its weights.
    peak: Variable,
    total: Variable,
    /// By what each row's sums are next to be multiplied.
    scales: Memory,
}

impl<'a> Softmax<'a> {
    /// The peak starts finite, so that keys which are all masked have a weight of 0.
    fn new(b: &mut Builder, cx: &'a Context, thread: &Index, shape: &'a Shape, scales: Memory) -> Softmax<'a> {
        let (members, [peak, total]) =
            (shape.threads / shape.block[0], [f32::MIN.into(), 0.0].map(|start| float(b, start)));
        let (row, member) = (thread.quotient(members), thread.remainder(members));
        Softmax { cx, shape, row, member, members, peak: b.variable(peak), total: b.variable(total), scales }
    }

    fn apply(&self, b: &mut Builder, op: ScalarOp, operands: &[Value]) -> Value {
        legalize::apply(b, self.cx.machine, op, operands, F32)
    }

    fn over_lanes(&self, b: &mut Builder, op: ScalarOp, start: Value, vector: Value) -> Value {
        (0..b.ty(vector).lanes).fold(start, |so_far, lane| {
            let next = b.extract(vector, lane);
            self.apply(b, op, &[so_far, next])
        })
    }

    fn over_members(&self, b: &mut Builder, op: ScalarOp, own: Value) -> Value {
        (0..self.members.ilog2()).fold(own, |own, bit| {
            let other = b.exchange(own, 1 << bit);
            self.apply(b, op, &[own, other])
        })
    }

    fn publish(&self, b: &mut Builder, scale: Value) {
        when_below(b, &self.member, 1, |b, _| store(b, self.scales, &self.row, scale));
    }

    /// Turns a slab of `scores` into `weights`, the left side of the second product.
    fn step(&self, b: &mut Builder, scores: Memory, weights: Memory) {
        let (keys, old) = (vector(b, self.member.clone(), KEYS / self.members), b.read(self.peak));
        let own = load(b, self.cx, scores, &(self.row.clone() * ROW_LENGTH + keys.clone()), b.level());
        let peak = self.over_lanes(b, Max, old, own);
        let peak = self.over_members(b, Max, peak);
        let [scale, own] = [old, own].map(|x| {
            let below = b.apply(Sub, &[x, peak]);
            self.apply(b, Exp, &[below])
        });
        let operands = [b.read(self.total), scale];
        let total = b.apply(Mul, &operands);
        let total = self.over_lanes(b, Add, total, own);
        b.assign(self.peak, peak);
        b.assign(self.total, total);
        self.publish(b, scale);
        let rounded = self.apply(b, Convert(self.shape.staged), &[own]);
        store(b, weights, &self.shape.place(0, self.row.clone(), keys), rounded);
    }

    /// Publishes the reciprocal of each row's sum. With no keys the result is 0.
    fn conclude(&self, b: &mut Builder, keys: Size) {
        let (total, one) = (b.read(self.total), float(b, 1.0));
        let choice = [is_below(b, &Index::default(), keys), self.over_members(b, Add, total), one];
        let total = b.apply(Select, &choice);
        let scale = b.apply(Div, &[one, total]);
        self.publish(b, scale);
    }
}
