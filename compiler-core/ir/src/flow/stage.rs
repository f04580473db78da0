//! Stages: an iteration space and a scalar body.

use super::Memory;
use crate::index::{Index, Name, Var};
use crate::scalar::{Lambda, Scalar, ScalarOp};
use crate::types::volume;
use crate::{DType, Size};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stage {
    /// The extents of the parallel axes, whose points are independent. The last is the one to run innermost.
    pub extents: Vec<Size>,
    /// The extents of the axes that the stage's kind walks through at each point.
    pub depth: Vec<Size>,
    /// For each axis of the dispatch's grid, the parallel axis that it is.
    pub grid: Vec<usize>,
    pub kind: Kind,
    /// Each refers only to earlier ones.
    pub exprs: Vec<Expr>,
    pub stores: Vec<Store>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Stores at each point. It has no depth.
    Map,
    /// Stores after folding over the depth.
    Reduce(Fold),
    /// Stores after each step of a fold over the depth.
    Scan(Fold),
    /// Stores after summing products over the depth.
    Contract(Contraction),
    /// Stores at each step of the depth, in order, where `guard` holds. It may load what it stores.
    Scatter { guard: Option<ExprId> },
    /// Sorts the inputs along the one depth axis, then stores at each step of it.
    Sort { inputs: Vec<ExprId>, less: Lambda },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fold {
    pub inputs: Vec<ExprId>,
    pub inits: Vec<ExprId>,
    pub combiner: Lambda,
}

/// A batch of matrix products. The stage's last two parallel axes are the rows and the columns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Contraction {
    /// Linear along the depth, and the same for every column. Only on a GPU may it be narrower than `dtype`.
    pub lhs: Access,
    pub rhs: Panels,
    pub dtype: DType,
    /// How many integers each element of both sides holds, so that each step sums as many products: 1, 2 or 4.
    /// They are signed, unless the left side's type is not. Elements of `F32` in 2 parts hold `BF16`.
    pub parts: u64,
}

/// The right side of a contraction, which is the same for every row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Panels {
    /// To be packed by each tile.
    Loose(ExprId),
    /// From `start` on: panels of `width` columns, each holding the whole depth in row-major order.
    Packed { start: Access, width: u64 },
    /// Read in registers, from panels of `width` columns. The depth has two axes: blocks, and the steps of one. The
    /// products with the `codes` of a block are summed as integers, which is result 1, and the `term` that is made of
    /// that is summed over the blocks. Codes are not negative, and in four parts have at most 4 bits.
    Scaled { codes: ExprId, term: ExprId, width: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExprId(pub u32);

impl ExprId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Expr {
    Constant(Scalar),
    Index(Index, DType),
    Load(Access),
    Apply(ScalarOp, Vec<ExprId>),
    /// One of the values that the stage's kind gives: an accumulator, a sum of products or a sorted element.
    Result(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Access {
    pub memory: Memory,
    pub index: Index,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Store {
    pub to: Access,
    pub value: ExprId,
}

/// The expressions whose values an index uses.
fn values_in(index: &Index) -> Vec<ExprId> {
    let value = |var: Var| if let Name::Value(number) = var.name { Some(ExprId(number)) } else { None };
    index.vars().into_iter().filter_map(value).collect()
}

impl Expr {
    pub fn index(&self) -> Option<&Index> {
        match self {
            Expr::Index(index, _) | Expr::Load(Access { index, .. }) => Some(index),
            _ => None,
        }
    }

    /// The expressions that this one reads, through its index too.
    pub fn operands(&self) -> Vec<ExprId> {
        match self {
            Expr::Apply(_, operands) => operands.clone(),
            _ => self.index().map(values_in).unwrap_or_default(),
        }
    }

    /// Changes the expressions that this one reads.
    pub fn renumber(&mut self, new: &impl Fn(ExprId) -> ExprId) {
        match self {
            Expr::Apply(_, operands) => operands.iter_mut().for_each(|operand| *operand = new(*operand)),
            Expr::Index(index, _) | Expr::Load(Access { index, .. }) => renumber_index(index, new),
            Expr::Constant(_) | Expr::Result(_) => {}
        }
    }
}

fn renumber_index(index: &mut Index, new: &impl Fn(ExprId) -> ExprId) {
    if index.uses_any(|name| matches!(name, Name::Value(_))) {
        *index = index.substitute(&|var| match var.name {
            Name::Value(number) => Index::value(new(ExprId(number)).index(), var.min, var.max),
            Name::Axis(_) => Index::var(var),
        });
    }
}

impl Store {
    pub fn renumber(&mut self, new: &impl Fn(ExprId) -> ExprId) {
        self.value = new(self.value);
        renumber_index(&mut self.to.index, new);
    }
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Kind::Map => "map",
            Kind::Reduce(_) => "reduce",
            Kind::Scan(_) => "scan",
            Kind::Contract(_) => "contract",
            Kind::Scatter { .. } => "scatter",
            Kind::Sort { .. } => "sort",
        }
    }

    /// The expressions that the kind itself reads.
    pub fn operands(&self) -> Vec<ExprId> {
        self.clone().operands_mut().into_iter().map(|operand| *operand).collect()
    }

    fn operands_mut(&mut self) -> Vec<&mut ExprId> {
        match self {
            Kind::Reduce(fold) | Kind::Scan(fold) => fold.inputs.iter_mut().chain(&mut fold.inits).collect(),
            Kind::Contract(Contraction { rhs: Panels::Loose(expr), .. }) | Kind::Scatter { guard: Some(expr) } => {
                vec![expr]
            }
            Kind::Contract(Contraction { rhs: Panels::Scaled { codes, term, .. }, .. }) => vec![codes, term],
            Kind::Sort { inputs, .. } => inputs.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// The types of the values that [`Expr::Result`] names.
    pub fn results(&self) -> Vec<DType> {
        match self {
            Kind::Map | Kind::Scatter { .. } => Vec::new(),
            Kind::Reduce(Fold { combiner: lambda, .. })
            | Kind::Scan(Fold { combiner: lambda, .. })
            | Kind::Sort { less: lambda, .. } => lambda.params[..lambda.params.len() / 2].to_vec(),
            Kind::Contract(Contraction { rhs: Panels::Scaled { .. }, dtype, .. }) => vec![*dtype, DType::I32],
            Kind::Contract(contraction) => vec![contraction.dtype],
        }
    }
}

impl Stage {
    /// A map that does nothing yet.
    pub fn map(extents: &[Size]) -> Stage {
        let (depth, grid, exprs, stores) = Default::default();
        Stage { extents: extents.to_vec(), depth, grid, kind: Kind::Map, exprs, stores }
    }

    /// The extents of all axes.
    pub fn space(&self) -> Vec<Size> {
        [&self.extents[..], &self.depth].concat()
    }

    pub fn points(&self) -> Size {
        volume(&self.space())
    }

    pub fn expr(&self, id: ExprId) -> &Expr {
        &self.exprs[id.index()]
    }

    /// Adds an expression, unless the stage has it.
    pub fn push(&mut self, expr: Expr) -> ExprId {
        let position = self.exprs.iter().position(|known| *known == expr).unwrap_or_else(|| {
            self.exprs.push(expr);
            self.exprs.len() - 1
        });
        ExprId(position as u32)
    }

    /// Adds another stage's expressions, and gives their new numbers. `known` names one that this stage has already.
    pub fn append(&mut self, exprs: Vec<Expr>, known: Option<(ExprId, ExprId)>) -> Vec<ExprId> {
        let mut numbers: Vec<ExprId> = Vec::new();
        for (position, mut expr) in exprs.into_iter().enumerate() {
            expr.renumber(&|old| numbers[old.index()]);
            numbers
                .push(known.filter(|(old, _)| old.index() == position).map_or_else(|| self.push(expr), |(_, new)| new));
        }
        numbers
    }

    pub fn apply(&mut self, op: ScalarOp, operands: &[ExprId]) -> ExprId {
        self.push(Expr::Apply(op, operands.to_vec()))
    }

    /// The type of each expression, given that of each memory.
    pub fn dtypes(&self, element: impl Fn(Memory) -> DType) -> crate::Result<Vec<DType>> {
        let mut dtypes: Vec<DType> = Vec::new();
        for expr in &self.exprs {
            dtypes.push(match expr {
                Expr::Constant(scalar) => scalar.dtype(),
                Expr::Index(_, dtype) => *dtype,
                Expr::Load(access) => element(access.memory),
                Expr::Apply(op, operands) => {
                    op.result(&operands.iter().map(|x| dtypes[x.index()]).collect::<Vec<_>>())?
                }
                Expr::Result(number) => self.kind.results()[*number as usize],
            });
        }
        Ok(dtypes)
    }

    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        let sides = match &self.kind {
            Kind::Contract(Contraction { lhs, rhs: Panels::Packed { start, .. }, .. }) => [Some(lhs), Some(start)],
            Kind::Contract(Contraction { lhs, .. }) => [Some(lhs), None],
            _ => [None, None],
        };
        let loads =
            self.exprs.iter().filter_map(|expr| if let Expr::Load(access) = expr { Some(access) } else { None });
        sides.into_iter().flatten().chain(loads)
    }

    /// The loads, then the stores.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.loads().chain(self.stores.iter().map(|store| &store.to))
    }

    pub fn accesses_mut(&mut self) -> impl Iterator<Item = &mut Access> {
        let sides = match &mut self.kind {
            Kind::Contract(Contraction { lhs, rhs: Panels::Packed { start, .. }, .. }) => [Some(lhs), Some(start)],
            Kind::Contract(Contraction { lhs, .. }) => [Some(lhs), None],
            _ => [None, None],
        };
        let loads =
            self.exprs.iter_mut().filter_map(|expr| if let Expr::Load(access) = expr { Some(access) } else { None });
        sides.into_iter().flatten().chain(loads).chain(self.stores.iter_mut().map(|store| &mut store.to))
    }

    /// Every index, whether of an access or a value in its own right.
    pub fn indices(&self) -> impl Iterator<Item = &Index> {
        let values =
            self.exprs.iter().filter_map(|expr| if let Expr::Index(index, _) = expr { Some(index) } else { None });
        self.accesses().map(|access| &access.index).chain(values)
    }

    /// Replaces each axis by an index over new ones. The caller sets their extents.
    pub fn reindex(&mut self, point: &[Index]) {
        self.map_indices(|index| index.at(point));
    }

    pub fn map_indices(&mut self, new: impl Fn(&Index) -> Index) {
        self.accesses_mut().for_each(|access| access.index = new(&access.index));
        for expr in &mut self.exprs {
            if let Expr::Index(index, _) = expr {
                *index = new(index);
            }
        }
    }

    /// The expressions that the stores read, directly or through their indices.
    pub fn stored(&self) -> Vec<ExprId> {
        self.stores.iter().flat_map(|store| values_in(&store.to.index).into_iter().chain([store.value])).collect()
    }

    /// For each expression, whether one of `roots` needs it.
    pub fn needed_by(&self, roots: &[ExprId]) -> Vec<bool> {
        let mut needed = vec![false; self.exprs.len()];
        roots.iter().for_each(|root| needed[root.index()] = true);
        for (position, expr) in self.exprs.iter().enumerate().rev() {
            if needed[position] {
                expr.operands().iter().for_each(|operand| needed[operand.index()] = true);
            }
        }
        needed
    }

    /// Builds the expressions anew. `rule` sees each with its new operands, and may add another to take its place.
    pub fn rewrite(&mut self, mut rule: impl FnMut(&mut Stage, &Expr) -> Option<ExprId>) {
        let mut numbers: Vec<ExprId> = Vec::new();
        for mut expr in std::mem::take(&mut self.exprs) {
            expr.renumber(&|old| numbers[old.index()]);
            numbers.push(rule(self, &expr).unwrap_or_else(|| self.push(expr)));
        }
        self.renumber_roots(&numbers);
        self.prune();
    }

    fn renumber_roots(&mut self, numbers: &[ExprId]) {
        self.kind.operands_mut().into_iter().for_each(|operand| *operand = numbers[operand.index()]);
        self.stores.iter_mut().for_each(|store| store.renumber(&|old| numbers[old.index()]));
    }

    /// Drops the expressions that nothing reads.
    pub fn prune(&mut self) {
        let needed = self.needed_by(&[self.kind.operands(), self.stored()].concat());
        let mut numbers = vec![ExprId(0); needed.len()];
        for (position, mut expr) in std::mem::take(&mut self.exprs).into_iter().enumerate() {
            if needed[position] {
                expr.renumber(&|old| numbers[old.index()]);
                numbers[position] = self.push(expr);
            }
        }
        self.renumber_roots(&numbers);
    }
}
