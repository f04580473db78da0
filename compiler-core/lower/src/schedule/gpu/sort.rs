//! Sorts each row with a team, by a bitonic network.
//!
//! Each element carries its first position, which breaks ties and so makes the sort stable. A network only swaps, so
//! even a comparator that is not an order gives a permutation. Every comparison puts the lesser element first, so a
//! row of any length behaves as if padded with the greatest.

use davit_ir::flow::{Array, Buffer, BufferId, ExprId, Kind, Memory, Place, Program, Stage, Step};
use davit_ir::index::Index;
use davit_ir::kernel::{Builder, Statement, Value};
use davit_ir::machine::Gpu;
use davit_ir::scalar::ScalarOp::{Add, And, Compare, Convert, Neg, Not, Or, Select, Shl, Xor};
use davit_ir::scalar::{Comparison, Lambda};
use davit_ir::types::volume;
use davit_ir::{DType, Size};

use super::Context;
use super::team::{Team, room, when_below, within};
use crate::schedule::scope::{Body, load, store};
use crate::schedule::sort::doublings;

/// What a sort holds for each row: its inputs, and then their first positions. Other stages hold nothing.
fn arrays(stage: &Stage) -> Vec<Array> {
    let (Kind::Sort { .. }, &[len]) = (&stage.kind, &stage.depth[..]) else { return Vec::new() };
    let position = if len.is_open() || len.typical() >> 31 == 0 { DType::I32 } else { DType::I64 };
    stage.kind.results().into_iter().chain([position]).map(|dtype| Array { dtype, len }).collect()
}

/// The workgroup memory that each row takes: none if it would not fit.
pub fn shared_bytes(gpu: &Gpu, stage: &Stage) -> u64 {
    let bytes = arrays(stage).into_iter().map(Array::bytes).sum::<Size>().fixed().unwrap_or(u64::MAX);
    if bytes <= room(gpu, [stage].into_iter()) { bytes } else { 0 }
}

/// Gives each sort whose rows exceed workgroup memory further bindings to hold them, and its calls temporaries.
pub fn provide_workspace(program: &mut Program, gpu: &Gpu) {
    let mut added: Vec<Vec<Array>> = Vec::new();
    for dispatch in &mut program.dispatches {
        let spilled = dispatch.stages.iter().filter(|stage| shared_bytes(gpu, stage) == 0).flat_map(arrays);
        added.push(spilled.map(|row| Array { len: row.len * volume(&dispatch.grid), ..row }).collect());
        dispatch.bindings.extend(&added[added.len() - 1]);
    }
    let mut blocks: Vec<&mut Vec<Step>> = program.entries.iter_mut().chain([&mut program.initializer]).collect();
    while let Some(block) = blocks.pop() {
        for step in block {
            match step {
                Step::Call { dispatch, bindings, renaming, .. } => {
                    for &array in &added[*dispatch as usize] {
                        bindings.push(BufferId(program.buffers.len() as u32).into());
                        program.buffers.push(Buffer { array: renaming.array(array), place: Place::Temporary });
                    }
                }
                Step::Copy { .. } | Step::Require(_) | Step::Bind(_) => {}
                Step::While { test, body, .. } => blocks.extend([test, body]),
                Step::Case { branches, .. } => blocks.extend(branches),
            }
        }
    }
}

pub fn emit(
    b: &mut Builder,
    cx: &mut Context,
    gpu: &Gpu,
    team: &Team,
    stage: &Stage,
    inputs: &[ExprId],
    less: &Lambda,
) {
    let (arrays, len, bindings) = (arrays(stage), stage.depth[0], cx.bindings.len() as u32);
    let position_type = arrays[inputs.len()].dtype;
    let (rows, start) = match shared_bytes(gpu, stage) {
        0 => {
            let workspace = (bindings - arrays.len() as u32..bindings).map(Memory::Binding);
            (workspace.collect(), team.position.clone() * len)
        }
        _ => (arrays.into_iter().map(|array| team.local(b, cx, array)).collect(), Index::default()),
    };
    let sorter = Sorter { body: Body::new(b, cx, stage), rows, start, less, len };
    let at =
        |position: &Index| sorter.body.at(&[team.point(stage, &Index::default()), vec![position.clone()]].concat());

    team.each(b, len, |b, position| {
        let (mut element, number) = (at(&position).values(b, inputs), b.index(&position));
        element.push(b.apply(Convert(position_type), &[number]));
        sorter.write(b, &position, &element);
    });
    b.push(Statement::Barrier);
    let (rounds, pairs) = (doublings(b, len), sorter.padded() / 2);
    b.repeat(&rounds, |b, round| {
        b.repeat(&(round.clone() + 1), |b, step| {
            team.each(b, pairs, |b, pair| sorter.order_pair(b, &round, &step, &pair));
            b.push(Statement::Barrier);
        });
    });
    team.each(b, len, |b, position| {
        let mut scope = at(&position);
        scope.set_results(&sorter.read(b, &position));
        scope.store(b);
    });
}

struct Sorter<'a> {
    body: Body<'a>,
    rows: Vec<Memory>,
    /// Where the team's row starts in each.
    start: Index,
    less: &'a Lambda,
    len: Size,
}

impl Sorter<'_> {
    /// The length of the network or, if that is open, one that is no less. The further pairs lie past the row's end.
    fn padded(&self) -> Size {
        self.len.fixed().map_or(self.len * 2, |len| len.next_power_of_two().into())
    }

    fn place(&self, row: Memory, position: &Index) -> Index {
        self.body.cx.position(row, self.start.clone() + position.clone())
    }

    fn read(&self, b: &mut Builder, position: &Index) -> Vec<Value> {
        self.rows.iter().map(|&row| load(b, self.body.cx, row, &self.place(row, position), b.level())).collect()
    }

    fn write(&self, b: &mut Builder, position: &Index, element: &[Value]) {
        self.rows.iter().zip(element).for_each(|(&row, &value)| store(b, row, &self.place(row, position), value));
    }

    /// A round merges sorted runs of `2^round`: its first step pairs mirror images, and the rest halve the distance.
    fn order_pair(&self, b: &mut Builder, round: &Index, step: &Index, pair: &Index) {
        let [zero, one, minus_one] = [0, 1, -1].map(|value| b.int(value));
        let [shift, step, pair] = [&(round.clone() - step.clone()), step, pair].map(|index| b.index(index));
        let half = b.apply(Shl, &[one, shift]);
        // Doubling the bits from `half` up leaves a zero there.
        let upper_bits = b.apply(Neg, &[half]);
        let upper = b.apply(And, &[pair, upper_bits]);
        let low = b.apply(Add, &[pair, upper]);
        let (first, lower_bits) = (b.apply(Compare(Comparison::Eq), &[step, zero]), b.apply(Add, &[half, minus_one]));
        let mirrored = b.apply(Select, &[first, lower_bits, zero]);
        let flipped = b.apply(Or, &[half, mirrored]);
        let high = within(b.apply(Xor, &[low, flipped]), self.padded() * if self.len.is_open() { 2 } else { 1 });
        when_below(b, &high, self.len, |b, high| {
            let low = within(low, self.len);
            let (x, y) = (self.read(b, &low), self.read(b, &high));
            let misplaced = self.precedes(b, &y, &x);
            b.when(misplaced, |b| [(&low, &y), (&high, &x)].into_iter().for_each(|(at, new)| self.write(b, at, new)));
        });
    }

    fn precedes(&self, b: &mut Builder, x: &[Value], y: &[Value]) -> Value {
        let last = x.len() - 1;
        let mut less = |x: &[Value], y: &[Value]| self.body.call(b, self.less, &[&x[..last], &y[..last]].concat())[0];
        let (lesser, greater) = (less(x, y), less(y, x));
        let tie_break = [b.apply(Not, &[greater]), b.apply(Compare(Comparison::Lt), &[x[last], y[last]])];
        let earlier = b.apply(And, &tie_break);
        b.apply(Or, &[lesser, earlier])
    }
}
