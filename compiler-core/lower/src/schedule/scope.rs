//! Computes a stage's expressions at one point, or at a vector's worth of points.
//!
//! Lanes are just a variable in the point's coordinates. A value stays scalar until something makes it vary, and an
//! access is contiguous exactly when the simplified index says so.

use davit_ir::flow::{Access, Expr, ExprId, Memory, Stage};
use davit_ir::index::{Index, Name, Var};
use davit_ir::kernel::{Builder, Level, MAX_LANES, Value};
use davit_ir::scalar::{Comparison, Lambda, Scalar, ScalarOp, Term};
use davit_ir::{DType, Size};

use super::Context;
use crate::legalize::{self, register};

/// Up to this stride, one wide load and a shuffle beat a gather.
pub const SHUFFLED_STRIDE: u64 = 4;

/// What holds at every point of a stage.
pub struct Body<'a> {
    pub cx: &'a Context<'a>,
    pub stage: &'a Stage,
    pub dtypes: Vec<DType>,
    /// How many times each expression is read.
    readers: Vec<u32>,
    /// The block that the stage starts in, where loads of what it never writes may move.
    start: Level,
}

pub struct Scope<'a> {
    body: &'a Body<'a>,
    point: Vec<Index>,
    values: Vec<Option<Value>>,
}

pub fn constant(b: &mut Builder, scalar: Scalar) -> Value {
    b.constant(Scalar::from_bits(register(scalar.dtype()), scalar.bits()))
}

impl<'a> Body<'a> {
    pub fn new(b: &Builder, cx: &'a Context, stage: &'a Stage) -> Body<'a> {
        let mut readers = vec![0; stage.exprs.len()];
        let reads = stage.exprs.iter().flat_map(Expr::operands).chain(stage.stored()).chain(stage.kind.operands());
        reads.for_each(|id| readers[id.index()] += 1);
        let dtypes = stage.dtypes(|memory| cx.element(memory)).expect("stages are typed");
        Body { cx, stage, dtypes, readers, start: b.level() }
    }

    pub fn at(&'a self, point: &[Index]) -> Scope<'a> {
        Scope { body: self, point: point.to_vec(), values: vec![None; self.stage.exprs.len()] }
    }

    /// The factors of a product that the one addition which reads it may fuse.
    pub fn factors(&self, id: ExprId) -> Option<[ExprId; 2]> {
        let fusible = self.cx.machine.fma && matches!(self.dtypes[id.index()], DType::F32 | DType::F64);
        match self.stage.expr(id) {
            Expr::Apply(ScalarOp::Mul, factors) if fusible && self.readers[id.index()] == 1 => {
                Some([factors[0], factors[1]])
            }
            _ => None,
        }
    }

    pub fn call(&self, b: &mut Builder, lambda: &Lambda, arguments: &[Value]) -> Vec<Value> {
        let typed: Vec<(Value, DType)> = arguments.iter().copied().zip(lambda.params.iter().copied()).collect();
        let results = lambda.fold(&typed, |term, operands| match term {
            Term::Constant(scalar) => (constant(b, *scalar), scalar.dtype()),
            Term::Apply(op, _) => {
                let (values, dtypes): (Vec<Value>, Vec<DType>) = operands.iter().copied().unzip();
                let value = legalize::apply(b, self.cx.machine, *op, &values, dtypes[dtypes.len() - 1]);
                (value, op.result(&dtypes).expect("lambdas are typed"))
            }
        });
        results.into_iter().map(|(value, _)| value).collect()
    }
}

impl Scope<'_> {
    /// Takes an expression's value as given.
    pub fn set(&mut self, id: ExprId, value: Value) {
        self.values[id.index()] = Some(value);
    }

    pub fn set_results(&mut self, results: &[Value]) {
        for (expr, known) in self.body.stage.exprs.iter().zip(&mut self.values) {
            if let Expr::Result(number) = expr {
                *known = Some(results[*number as usize]);
            }
        }
    }

    pub fn values(&mut self, b: &mut Builder, ids: &[ExprId]) -> Vec<Value> {
        ids.iter().map(|&id| self.value(b, id)).collect()
    }

    pub fn value(&mut self, b: &mut Builder, id: ExprId) -> Value {
        if let Some(value) = self.values[id.index()] {
            return value;
        }
        let Body { cx, stage, start, .. } = self.body;
        let value = match stage.expr(id) {
            Expr::Constant(scalar) => constant(b, *scalar),
            Expr::Index(index, dtype) => {
                let index = self.index(b, index);
                let narrow = if index.is_within(1u64 << 31) { DType::I32 } else { cx.machine.index };
                let value = b.index(&index);
                let value = b.apply(ScalarOp::Convert(narrow), &[value]);
                legalize::apply(b, cx.machine, ScalarOp::Convert(*dtype), &[value], narrow)
            }
            Expr::Load(access) => {
                let position = self.position(b, access);
                let changes = stage.stores.iter().any(|store| store.to.memory == access.memory);
                load(b, cx, access.memory, &position, if changes { b.level() } else { *start })
            }
            Expr::Apply(op, operands) => self.apply(b, *op, operands),
            Expr::Result(_) => unreachable!("results are set before they are read"),
        };
        self.set(id, value);
        value
    }

    fn apply(&mut self, b: &mut Builder, op: ScalarOp, operands: &[ExprId]) -> Value {
        use ScalarOp::{Add, MulAdd, Neg, Sub};
        let product =
            |side: usize| Some((side, self.body.factors(operands[side]).filter(|_| matches!(op, Add | Sub))?));
        if let Some((side, [x, y])) = (0..operands.len()).find_map(product) {
            let mut values = self.values(b, &[x, y, operands[1 - side]]);
            if op == Sub {
                let negated = if side == 0 { 2 } else { 0 };
                values[negated] = b.apply(Neg, &[values[negated]]);
            }
            return b.apply(MulAdd, &values);
        }
        let values = self.values(b, operands);
        legalize::apply(b, self.body.cx.machine, op, &values, self.body.dtypes[operands[operands.len() - 1].index()])
    }

    /// A stage's index, over the kernel's values.
    fn index(&mut self, b: &mut Builder, index: &Index) -> Index {
        let mut clamped: Vec<(Var, Index)> = Vec::new();
        for var in index.vars() {
            if let Name::Value(number) = var.name {
                let value = self.value(b, ExprId(number));
                clamped.push((var, clamp(b, value, var, self.body.cx.machine.index)));
            }
        }
        index.substitute(&|var| match var.name {
            Name::Axis(number) => self.point[number as usize].clone(),
            Name::Value(_) => {
                clamped.iter().filter(|(known, _)| *known == var).map(|(_, index)| index.clone()).take(1).sum()
            }
        })
    }

    pub fn position(&mut self, b: &mut Builder, access: &Access) -> Index {
        let index = self.index(b, &access.index);
        self.body.cx.position(access.memory, index)
    }

    /// Does the stage's stores, after computing them all, since one may overwrite what another loads.
    pub fn store(&mut self, b: &mut Builder) {
        let stores = &self.body.stage.stores;
        let ready: Vec<_> =
            stores.iter().map(|to| (to.to.memory, self.position(b, &to.to), self.value(b, to.value))).collect();
        ready.into_iter().for_each(|(memory, position, value)| store(b, memory, &position, value));
    }
}

fn clamp(b: &mut Builder, mut value: Value, Var { min, max, .. }: Var, index: DType) -> Index {
    let dtype = b.ty(value).dtype;
    let bounds = [(ScalarOp::Max, min, min.range().0), (ScalarOp::Min, max, max.range().1)];
    for (op, bound, loosest) in bounds {
        let loosest = if bound.is_open() { loosest.clamp(i32::MIN.into(), i32::MAX.into()) } else { loosest };
        let loosest = b.constant(Scalar::int(dtype, i128::from(loosest).clamp(dtype.range().0, dtype.range().1)));
        value = b.apply(op, &[value, loosest]);
    }
    value = b.apply(ScalarOp::Convert(index), &[value]);
    for (op, bound, _) in bounds.into_iter().filter(|bound| bound.1.is_open()) {
        let bound = b.size(bound);
        value = b.apply(op, &[value, bound]);
    }
    Index::value(value.0 as usize, min, max)
}

/// Whether a step is 0 in some calls and 1 in the others.
pub fn is_switch(step: Size) -> bool {
    step.is_open() && step.is_nonnegative() && step.is_at_most(1)
}

/// How an index differs between lanes.
enum Spread {
    /// By a constant step: the first lane's index, the step and the count of lanes.
    Strided(Index, i64, u64),
    /// The same, by a step that [is a switch](is_switch).
    Switched(Index, Size, u64),
    /// By the order of neighbours: the first one's index, which each lane takes, and their count.
    Permuted(Index, Vec<u64>, u64),
    Scattered(u64),
}

/// The first of the neighbours that an index reaches as `lane` counts to `lanes`, and their order, if it has each once.
pub fn permutation(index: &Index, lane: Name, lanes: u64) -> Option<(Index, Vec<u64>)> {
    let at = |number: u64| index.with(lane, &Index::constant(number));
    let first = at(0);
    let offset = |number: u64| (at(number) - first.clone()).as_constant()?.as_int();
    let offsets: Vec<i64> = (0..lanes).map(offset).collect::<Option<_>>()?;
    let least = *offsets.iter().min()?;
    let order = Vec::from_iter(offsets.iter().map(|offset| offset.abs_diff(least)));
    (0..lanes).all(|place| order.contains(&place)).then(|| (first + least, order))
}

fn spread(b: &mut Builder, index: &Index) -> Spread {
    let lanes_of = |var: &Var| if let Name::Value(number) = var.name { b.ty(Value(number)).lanes } else { 1 };
    let mut vectors: Vec<Var> = index.vars().into_iter().filter(|var| lanes_of(var) > 1).collect();
    vectors.dedup();
    let lanes = vectors.first().map_or(1, lanes_of);
    match (&vectors[..], vectors.first().and_then(|var| index.stride(var.name))) {
        ([], _) => Spread::Strided(index.clone(), 1, 1),
        (&[var], Some(step)) if Index::var(var) == b.lane_numbers(lanes) && (!step.is_open() || is_switch(step)) => {
            let first = index.with(var.name, &Index::default());
            match step.as_int() {
                Some(step) => Spread::Strided(first, step, lanes),
                None => Spread::Switched(first, step, lanes),
            }
        }
        (&[var], None)
            if Index::var(var) == b.lane_numbers(lanes)
                && let Some((first, order)) = permutation(index, var.name, lanes) =>
        {
            Spread::Permuted(first, order, lanes)
        }
        _ => Spread::Scattered(lanes),
    }
}

pub fn load(b: &mut Builder, cx: &Context, memory: Memory, index: &Index, since: Level) -> Value {
    let row = |b: &mut Builder, index: &Index, lanes: u64| {
        let address = b.address(memory, index);
        b.load(address, lanes, since)
    };
    let bits = match spread(b, index) {
        Spread::Strided(first, 1, lanes) => row(b, &first, lanes),
        Spread::Strided(first, step, lanes) if step.unsigned_abs() <= SHUFFLED_STRIDE.min(MAX_LANES / lanes) => {
            let reach = step * (lanes as i64 - 1);
            let wide = row(b, &(first + reach.min(0)), reach.unsigned_abs() + 1);
            b.shuffle(wide, wide, (0..lanes as i64).map(|lane| (lane * step - reach.min(0)) as u64))
        }
        Spread::Switched(first, step, lanes) => {
            let (one, sides) = (row(b, &first, 1), [b.size(step), b.int(0)]);
            let (repeated, moves) = (b.splat(one, lanes), b.apply(ScalarOp::Compare(Comparison::Ne), &sides));
            let loaded = b.variable(repeated);
            b.when(moves, |b| {
                let all = row(b, &first, lanes);
                b.assign(loaded, all);
            });
            b.read(loaded)
        }
        Spread::Permuted(first, order, lanes) => {
            let all = row(b, &first, lanes);
            b.shuffle(all, all, order)
        }
        Spread::Strided(_, _, lanes) | Spread::Scattered(lanes) => row(b, index, lanes),
    };
    if cx.element(memory) != DType::Bool {
        return bits;
    }
    let zero = b.constant(Scalar::zero(DType::U8));
    b.apply(ScalarOp::Compare(Comparison::Ne), &[bits, zero])
}

pub fn store(b: &mut Builder, memory: Memory, index: &Index, mut value: Value) {
    if b.ty(value).dtype == DType::Bool {
        let [one, zero] = [1, 0].map(|bit| b.constant(Scalar::int(DType::U8, bit)));
        value = b.apply(ScalarOp::Select, &[value, one, zero]);
    }
    match spread(b, index) {
        Spread::Strided(first, 1, lanes) => {
            let (address, value) = (b.address(memory, &first), b.splat(value, lanes));
            b.store(address, value);
        }
        Spread::Strided(first, step, lanes) => (0..lanes).for_each(|lane| {
            let (address, value) = (b.address(memory, &(first.clone() + step * lane as i64)), b.extract(value, lane));
            b.store(address, value);
        }),
        Spread::Switched(_, _, lanes) | Spread::Permuted(_, _, lanes) | Spread::Scattered(lanes) => {
            let all = b.address(memory, index);
            for lane in 0..lanes {
                let (index, value) = (b.extract(all.index, lane), b.extract(value, lane));
                b.store(davit_ir::kernel::Address { index, ..all }, value);
            }
        }
    }
}
