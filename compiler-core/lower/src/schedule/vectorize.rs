//! Chooses the axis along which a stage fills its vectors, by estimating the instructions that each choice takes.

use davit_ir::flow::{Access, Expr, ExprId, Kind, Memory, Stage, Store};
use davit_ir::index::{Index, Name};
use davit_ir::kernel::MAX_LANES;
use davit_ir::machine::Machine;
use davit_ir::scalar::ScalarOp;
use davit_ir::types::volume;
use davit_ir::{DType, Size};

use super::CACHE_LINE;
use super::fold::UNROLLED_STEPS;
use super::loops::even;
use super::scope::{SHUFFLED_STRIDE, is_switch, permutation};
use super::tiling::may_be_few;
use crate::graph::axis;

/// A formula of more instructions than this is long, as is any with a function such as `exp`.
const HEAVY: u64 = 16;

/// Registers of this many bytes in all run a long formula up to 1.4 times as fast on four vectors at once as on two.
/// With fewer, as in WebAssembly, only the code grows.
const ROOMY_BYTES: u64 = 512;

/// How many results lie along the last axis of a batch.
const BATCH: u64 = 64;

/// Lines that are a multiple of this apart fall in two sets of L1 at most.
pub const CROWDED_BYTES: u64 = 2048;

/// A transposition takes this many rows at once: whole cache lines, and two of them, since they are fetched in pairs.
pub const TURNED_ROWS: u64 = 32;

#[derive(Clone, Default)]
pub struct Vectors {
    /// The axis, and how many lanes a step along it has.
    pub along: Option<(usize, u64)>,
    /// A second axis, along which these loads are contiguous instead. They are transposed in square blocks.
    pub across: Option<(usize, Vec<ExprId>)>,
    /// The axes along which a reduction folds several points together, and how many.
    pub gang: Vec<(usize, u64)>,
    /// The axes and sizes of a [batch](super::batches) of results, if they wait for a map that finishes them.
    pub batch: Vec<(usize, u64)>,
    /// About how many instructions the stage takes.
    pub cost: u64,
}

/// `space` has the extents that the loops will cover.
pub fn vectorize(machine: &Machine, stage: &Stage, space: &[u64], element: impl Fn(Memory) -> DType) -> Vectors {
    let dtypes = stage.dtypes(element).expect("stages are typed");
    // 16-bit floats are computed in f32.
    let widest = dtypes.iter().map(|dtype| dtype.accumulator()).max_by_key(|dtype| dtype.bytes());
    let (lanes, registers) = (machine.lanes(widest.unwrap_or(DType::F32)), machine.vector_registers);
    let is_roomy = registers * machine.vector_bytes >= ROOMY_BYTES;
    let model = Model { stage, space, dtypes, lanes, registers, is_roomy };
    let candidates = match &stage.kind {
        Kind::Reduce(fold) if fold.combiner.associative_op().is_some() => space.len(),
        Kind::Sort { .. } => 0,
        _ => stage.extents.len(),
    };
    let choices = (0..candidates).rev().filter(|&number| space[number] > 1).filter_map(|number| model.along(number));
    let scalar = Vectors { cost: model.cost(None, &[], false), ..Vectors::default() };
    [scalar].into_iter().chain(choices).min_by_key(|choice| model.risked(choice)).unwrap_or_default()
}

struct Model<'a> {
    stage: &'a Stage,
    space: &'a [u64],
    dtypes: Vec<DType>,
    /// In one register.
    lanes: u64,
    registers: u64,
    is_roomy: bool,
}

impl Model<'_> {
    fn along(&self, number: usize) -> Option<Vectors> {
        let varies = self.varies(number);
        if matches!(self.stage.kind, Kind::Scatter { guard: Some(guard) } if varies[guard.index()]) {
            return None;
        }
        let across = self.transposed(number, &varies);
        let turn = self.turned(number, &varies).filter(|_| across.is_none());
        let cost = self.cost(Some(number), across.as_ref().map_or(&[], |(_, loads)| loads), turn.is_some());
        let gang = self.gang(number, &varies, turn.is_none());
        // Several registers at once hide the latency of a long formula, and of a fold's accumulator.
        let scattered =
            self.stage.accesses().any(|access| self.step(access, number, &varies).is_none_or(|step| step > 1));
        let heavy = (0..self.stage.exprs.len()).map(|position| self.op_cost(position)).sum::<u64>() > HEAVY;
        // An open axis ends in a loop of single registers and a part of one. Only a short fold is worth a third copy.
        let (extent, is_fold) = (self.stage.space()[number], matches!(self.stage.kind, Kind::Reduce(_)));
        let ragged =
            |registers: u64| extent.is_open() && !extent.is_multiple_of(self.lanes * registers) && (heavy || !is_fold);
        let registers = match self.stage.kind {
            _ if !gang.is_empty() || scattered || self.stage.stores.len() > 2 => 1,
            Kind::Reduce(_) if !heavy => 4,
            Kind::Map if heavy && self.is_roomy && 4 * self.most_alive() <= self.registers => 4,
            _ => 2,
        };
        let registers = [registers, registers / 2].into_iter().find(|&count| count > 0 && !ragged(count)).unwrap_or(1);
        let lanes = (self.lanes * registers).min(MAX_LANES).min(self.space[number].next_power_of_two());
        let batch = match turn {
            _ if let Some((other, _)) = across => self.whole_lines([other, number]),
            Some(other) => vec![(other, TURNED_ROWS), (number, BATCH)],
            None if !gang.is_empty() && self.final_cost() > HEAVY / 2 => [&gang[..], &[(number, BATCH)]].concat(),
            None => Vec::from_iter(self.finish(number).map(|other| (other, BATCH))),
        };
        Some(Vectors { along: Some((number, lanes)), across, gang, batch, cost })
    }

    /// A choice's cost, doubled if a fold would look up a table for each of rows that may well be few, as a forest does
    /// for its samples. A gather takes as long for the lanes that are then empty.
    fn risked(&self, choice: &Vectors) -> u64 {
        let looks_up = |load: &Access| load.index.uses_any(|name| matches!(name, Name::Value(_)));
        let is_few = |(number, _): (usize, u64)| self.stage.extents.get(number).is_some_and(|&rows| may_be_few(rows));
        let wastes = self.is_single_fold() && choice.along.is_some_and(is_few) && self.stage.loads().any(looks_up);
        choice.cost.saturating_mul(if wastes { 2 } else { 1 })
    }

    /// Whether the stage is a reduction with one result.
    fn is_single_fold(&self) -> bool {
        matches!(&self.stage.kind, Kind::Reduce(fold) if fold.inits.len() == 1)
    }

    /// A gang pays if its points load one vector alike, as they do a filter's. It `may_stack` two lines of them.
    fn gang(&self, along: usize, varies: &[bool], may_stack: bool) -> Vec<(usize, u64)> {
        let (rank, deep) = (self.stage.extents.len(), self.deep());
        let steps = || (0..deep.len()).filter(|&position| deep[position]);
        let loads =
            || steps().filter_map(|n| if let Expr::Load(load) = &self.stage.exprs[n] { Some(load) } else { None });
        let light = steps().map(|position| self.op_cost(position)).sum::<u64>() <= HEAVY + loads().count() as u64;
        let contiguous = loads()
            .all(|load| matches!(self.step(load, along, varies), Some(0 | 1)) || self.permutes(load, along, varies));
        if !self.is_single_fold() || along >= rank || !light || !contiguous {
            return Vec::new();
        }
        let is_shared = |load: &Access, other: usize| {
            load.index.uses(axis(along))
                && load.index.uses_any(|name| name >= axis(rank))
                && !load.index.uses(axis(other))
        };
        let mut others =
            (0..rank).rev().filter(|&n| n != along && self.space[n] > 1 && loads().any(|load| is_shared(load, n)));
        let Some(other) = others.next() else { return Vec::new() };
        // Registers hold each point's sum, and as many inputs, which its neighbours read at the next steps.
        let points = (self.registers * 3 / 8).clamp(2, 8);
        // Two lines of a window of stride 1 share most of their inputs too, if each still has a few points.
        let slides = |load: &Access, down: usize| {
            let step = load.index.stride(axis(down)).filter(|&step| step != 0);
            step.is_some() && (rank..self.space.len()).any(|number| load.index.stride(axis(number)) == step)
        };
        let is_unrolled = volume(&self.space[rank..]) <= UNROLLED_STEPS;
        let stacks = |&down: &usize| {
            let is_even = self.stage.extents[down].is_multiple_of(2);
            may_stack && is_unrolled && points >= 8 && is_even && loads().any(|load| slides(load, down))
        };
        match others.next().filter(stacks) {
            Some(down) => vec![(down, 2), (other, even(self.stage.extents[other], points / 2, 1))],
            None => vec![(other, even(self.stage.extents[other], points, 1))],
        }
    }

    /// A second axis along which the stage's one store is contiguous, if it is not along the vectors.
    fn turned(&self, along: usize, varies: &[bool]) -> Option<usize> {
        let ([Store { to, value }], rank) = (&self.stage.stores[..], self.stage.extents.len()) else { return None };
        // A batch is itself stored by a copy, which must not wait in another.
        let is_copy = matches!(&self.stage.exprs[value.index()], load @ Expr::Load(_) if load.operands().is_empty());
        let is_direct = !to.index.uses_any(|name| matches!(name, Name::Value(_)));
        let computes = (self.stage.kind == Kind::Map && !is_copy) || self.is_single_fold();
        let suits = computes && along < rank && self.fills(along);
        let is_apart = suits && is_direct && self.step(to, along, varies).is_none_or(|step| step > SHUFFLED_STRIDE);
        (0..rank).rfind(|&other| is_apart && self.fills(other) && to.index.stride(axis(other)) == Some(Size::ONE))
    }

    /// A batch of whole cache lines for a transposition whose vectors fill only part of one, if the lines that it
    /// stores fall in one set of L1. They would otherwise evict each other between their parts.
    fn whole_lines(&self, [across, along]: [usize; 2]) -> Vec<(usize, u64)> {
        let [Store { to, value }] = &self.stage.stores[..] else { return Vec::new() };
        let bytes = self.dtypes[value.index()].bytes();
        let is_crowded =
            to.index.stride(axis(across)).is_some_and(|apart| (apart * bytes).is_multiple_of(CROWDED_BYTES));
        let line = CACHE_LINE / bytes;
        let is_direct = !to.index.uses_any(|name| matches!(name, Name::Value(_)));
        let pays = is_crowded && is_direct && self.lanes < line && to.index.stride(axis(along)) == Some(Size::ONE);
        if pays { vec![(across, line), (along, line)] } else { Vec::new() }
    }

    /// Whether an axis is long enough for the side of a square that registers can transpose.
    fn fills(&self, number: usize) -> bool {
        self.space[number] >= self.lanes && self.lanes <= 16
    }

    /// Which expressions are computed at every step of the depth. A reduction computes the rest once, at its end.
    fn deep(&self) -> Vec<bool> {
        match &self.stage.kind {
            Kind::Reduce(fold) => self.stage.needed_by(&fold.inputs),
            _ => vec![true; self.stage.exprs.len()],
        }
    }

    /// The most values, other than constants, that wait at once for an expression that reads them.
    fn most_alive(&self) -> u64 {
        let (exprs, mut alive) = (&self.stage.exprs, 0);
        let mut is_read: Vec<bool> = exprs.iter().map(|expr| matches!(expr, Expr::Constant(_))).collect();
        let mut most = 0;
        for (position, expr) in exprs.iter().enumerate().rev() {
            alive -= u64::from(is_read[position] && !matches!(expr, Expr::Constant(_)));
            for operand in expr.operands() {
                alive += u64::from(!std::mem::replace(&mut is_read[operand.index()], true));
            }
            most = most.max(alive);
        }
        most
    }

    /// Of what a reduction computes once for each result.
    fn final_cost(&self) -> u64 {
        self.deep().iter().enumerate().filter(|(_, deep)| !**deep).map(|(position, _)| self.op_cost(position)).sum()
    }

    /// If the vectors run along a reduction's depth, an axis along which a map then finishes its results.
    fn finish(&self, along: usize) -> Option<usize> {
        let rank = self.stage.extents.len();
        (0..rank).rfind(|&number| self.space[number] >= 4).filter(|_| along >= rank && self.final_cost() > HEAVY)
    }

    /// For each expression, whether it changes along the axis.
    fn varies(&self, number: usize) -> Vec<bool> {
        let mut varies: Vec<bool> = Vec::new();
        for expr in &self.stage.exprs {
            let own = expr.index().is_some_and(|index| index.uses(axis(number)));
            let result = matches!(expr, Expr::Result(_)) && number < self.stage.extents.len();
            varies.push(own || result || expr.operands().iter().any(|operand| varies[operand.index()]));
        }
        varies
    }

    /// An access's index with one more axis for the lanes, unless they load their positions.
    fn in_lanes(&self, access: &Access, number: usize, varies: &[bool]) -> Option<Index> {
        let is_direct = !access.index.uses_any(|name| matches!(name, Name::Value(id) if varies[id as usize]));
        let aligned = Index::axis(number, self.stage.space()[number].div_ceil(self.lanes)) * self.lanes as i64;
        is_direct.then(|| access.index.with(axis(number), &(aligned + Index::axis(self.space.len(), self.lanes))))
    }

    /// Whether a load's lanes are neighbours in another order, which one shuffle gives them.
    fn permutes(&self, load: &Access, number: usize, varies: &[bool]) -> bool {
        let lane = axis(self.space.len());
        let is_permuted =
            |index: Index| index.stride(lane).is_none() && permutation(&index, lane, self.lanes).is_some();
        self.in_lanes(load, number, varies).is_some_and(is_permuted)
    }

    /// How far apart an access's lanes are, if evenly.
    fn step(&self, access: &Access, number: usize, varies: &[bool]) -> Option<u64> {
        let index = self.in_lanes(access, number, varies)?;
        // An open step of 0 or 1, as a broadcast has, costs only a branch. Any other is far.
        let far = |step: Size| if step.is_open() && !is_switch(step) { SHUFFLED_STRIDE + 1 } else { 0 };
        index.stride(axis(self.space.len())).map(|step| step.typical().max(far(step)))
    }

    fn transposed(&self, number: usize, varies: &[bool]) -> Option<(usize, Vec<ExprId>)> {
        if self.stage.kind != Kind::Map || !self.fills(number) {
            return None;
        }
        (0..self.space.len()).rev().filter(|&other| other != number && self.fills(other)).find_map(|other| {
            let crosses = |expr: &Expr| {
                matches!(expr, Expr::Load(access) if expr.operands().is_empty()
                    && self.step(access, number, varies).is_none_or(|step| step > SHUFFLED_STRIDE)
                    && self.step(access, other, varies) == Some(1))
            };
            let loads: Vec<ExprId> =
                (0..).zip(&self.stage.exprs).filter(|(_, expr)| crosses(expr)).map(|(n, _)| ExprId(n)).collect();
            (!loads.is_empty()).then_some((other, loads))
        })
    }

    fn op_cost(&self, position: usize) -> u64 {
        match &self.stage.exprs[position] {
            Expr::Apply(op, _) if op.is_function(self.dtypes[position]) => 20,
            Expr::Apply(ScalarOp::Div | ScalarOp::Rem | ScalarOp::Sqrt, _) => 8,
            Expr::Constant(_) | Expr::Result(_) => 0,
            _ => 1,
        }
    }

    fn cost(&self, along: Option<usize>, transposed: &[ExprId], turned: bool) -> u64 {
        let (stage, rank) = (self.stage, self.stage.extents.len());
        let varies = along.map(|number| self.varies(number)).unwrap_or_default();
        let mut steps = self.space.to_vec();
        along.into_iter().for_each(|number| steps[number] = steps[number].div_ceil(self.lanes));
        let access_cost = |access: &Access, by_lane: u64| match along.map(|n| (n, self.step(access, n, &varies))) {
            None | Some((_, Some(0 | 1))) => 1,
            Some((_, Some(step))) if step <= SHUFFLED_STRIDE && by_lane == 1 => 2 * step,
            Some((number, _)) => 2 + by_lane * self.lanes.min(self.space[number]),
        };
        let (deep, mut costs) = (self.deep(), [0, 2]);
        for (position, expr) in stage.exprs.iter().enumerate() {
            costs[usize::from(deep[position])] += match expr {
                Expr::Load(_) if transposed.contains(&ExprId(position as u32)) => 2 + u64::from(self.lanes.ilog2()),
                Expr::Load(access) if along.is_some_and(|number| self.permutes(access, number, &varies)) => 2,
                Expr::Load(access) => access_cost(access, 1),
                _ => self.op_cost(position),
            };
        }
        let stores: u64 = match turned {
            true => 5 + 2 * u64::from(self.lanes.ilog2()),
            false => stage.stores.iter().map(|store| access_cost(&store.to, 2)).sum(),
        };
        costs[usize::from(!matches!(stage.kind, Kind::Reduce(_)))] += stores;
        if let Some(number) = along.and_then(|number| self.finish(number)) {
            costs[0] = 1 + costs[0] / self.lanes.min(self.space[number]);
        }
        if along.is_some_and(|number| number >= rank) {
            costs[0] += 3 * u64::from(self.lanes.ilog2());
        }
        volume(&steps[..rank]).saturating_mul(costs[0]).saturating_add(volume(&steps).saturating_mul(costs[1]))
    }
}
