//! Chooses the axis along which a stage fills its vectors, by estimating the instructions that each choice takes.

use davit_ir::DType;
use davit_ir::flow::{Access, Expr, ExprId, Kind, Memory, Stage};
use davit_ir::index::{Index, Name};
use davit_ir::kernel::MAX_LANES;
use davit_ir::machine::Machine;
use davit_ir::scalar::ScalarOp;
use davit_ir::types::volume;

use super::scope::SHUFFLED_STRIDE;
use crate::graph::axis;

/// A formula of more instructions than this is long, as is any with a function such as `exp`.
const HEAVY: u64 = 16;

#[derive(Clone, Default)]
pub struct Vectors {
    /// The axis, and how many lanes a step along it has.
    pub along: Option<(usize, u64)>,
    /// A second axis, along which these loads are contiguous instead. They are transposed in square blocks.
    pub across: Option<(usize, Vec<ExprId>)>,
    /// If the vectors run along a reduction's depth, an axis along which a map then finishes its results.
    pub finish: Option<usize>,
    /// About how many instructions the stage takes.
    pub cost: u64,
}

/// `space` has the extents that the loops will cover.
pub fn vectorize(machine: &Machine, stage: &Stage, space: &[u64], element: impl Fn(Memory) -> DType) -> Vectors {
    let dtypes = stage.dtypes(element).expect("stages are typed");
    // 16-bit floats are computed in f32.
    let widest = dtypes.iter().map(|dtype| dtype.accumulator()).max_by_key(|dtype| dtype.bytes());
    let roomy = machine.vector_registers >= 32 && stage.exprs.len() <= 32;
    let model = Model { stage, space, lanes: machine.lanes(widest.unwrap_or(DType::F32)), dtypes, roomy };
    let candidates = match &stage.kind {
        Kind::Reduce(fold) if fold.combiner.associative_op().is_some() => space.len(),
        Kind::Sort { .. } => 0,
        _ => stage.extents.len(),
    };
    let choices = (0..candidates).rev().filter(|&number| space[number] > 1).filter_map(|number| model.along(number));
    let scalar = Vectors { cost: model.cost(None, &[]), ..Vectors::default() };
    [scalar].into_iter().chain(choices).min_by_key(|choice| choice.cost).unwrap_or_default()
}

struct Model<'a> {
    stage: &'a Stage,
    space: &'a [u64],
    dtypes: Vec<DType>,
    /// In one register.
    lanes: u64,
    /// Whether the registers hold four copies of the formula.
    roomy: bool,
}

impl Model<'_> {
    fn along(&self, number: usize) -> Option<Vectors> {
        let varies = self.varies(number);
        if matches!(self.stage.kind, Kind::Scatter { guard: Some(guard) } if varies[guard.index()]) {
            return None;
        }
        let across = self.transposed(number, &varies);
        let cost = self.cost(Some(number), across.as_ref().map_or(&[], |(_, loads)| loads));
        // Several registers at once hide the latency of a long formula, and of a fold's accumulator.
        let scattered =
            self.stage.accesses().any(|access| self.step(access, number, &varies).is_none_or(|step| step > 1));
        let heavy = (0..self.stage.exprs.len()).map(|position| self.op_cost(position)).sum::<u64>() > HEAVY;
        let registers = match self.stage.kind {
            _ if scattered || self.stage.stores.len() > 2 => 1,
            Kind::Reduce(_) if !heavy => 4,
            Kind::Map if heavy && self.roomy => 4,
            _ => 2,
        };
        let lanes = (self.lanes * registers).min(MAX_LANES).min(self.space[number].next_power_of_two());
        Some(Vectors { along: Some((number, lanes)), across, finish: self.finish(number), cost })
    }

    /// Which expressions are computed at every step of the depth. A reduction computes the rest once, at its end.
    fn deep(&self) -> Vec<bool> {
        match &self.stage.kind {
            Kind::Reduce(fold) => self.stage.needed_by(&fold.inputs),
            _ => vec![true; self.stage.exprs.len()],
        }
    }

    fn finish(&self, along: usize) -> Option<usize> {
        let (rank, deep) = (self.stage.extents.len(), self.deep());
        let cost: u64 = (0..deep.len()).filter(|&position| !deep[position]).map(|n| self.op_cost(n)).sum();
        (0..rank).rfind(|&number| self.space[number] >= 4).filter(|_| along >= rank && cost > HEAVY)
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

    /// How far apart an access's lanes are, if evenly.
    fn step(&self, access: &Access, number: usize, varies: &[bool]) -> Option<u64> {
        if access.index.uses_any(|name| matches!(name, Name::Value(id) if varies[id as usize])) {
            return None;
        }
        let lane = self.space.len();
        let aligned = Index::axis(number, self.stage.space()[number].div_ceil(self.lanes)) * self.lanes as i64;
        let index = access.index.with(axis(number), &(aligned + Index::axis(lane, self.lanes)));
        index.stride(axis(lane)).map(i64::unsigned_abs)
    }

    fn transposed(&self, number: usize, varies: &[bool]) -> Option<(usize, Vec<ExprId>)> {
        let fills = |number: usize| self.space[number] >= self.lanes && self.lanes <= 16;
        if self.stage.kind != Kind::Map || !fills(number) {
            return None;
        }
        (0..self.space.len()).rev().filter(|&other| other != number && fills(other)).find_map(|other| {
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

    fn cost(&self, along: Option<usize>, transposed: &[ExprId]) -> u64 {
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
                Expr::Load(access) => access_cost(access, 1),
                _ => self.op_cost(position),
            };
        }
        let stores: u64 = stage.stores.iter().map(|store| access_cost(&store.to, 2)).sum();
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
