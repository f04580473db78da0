//! How the builder deals with open extents that must agree.
//!
//! Each open axis of an input has a symbol of its own, whatever the model calls it. Where an op needs two sizes to be
//! equal, that becomes a [`Requirement`], and a view gives one operand the other's extent. The builder also solves the
//! equation for one factor. When the function ends it is built again without those factors, and the views fold away.
//! An equation of a nested block only simplifies what that block builds after it.

use super::{Builder, Node, Op, Relation, Requirement, Value};
use crate::index::{Atom, Index, Name, axes};
use crate::scalar::Scalar;
use crate::size::{Factor, Symbol};
use crate::types::volume;
use crate::{DType, Diagnostic, Extent, Result, Size, TensorType, ensure};

/// What is expected of an open axis, for the cost model: a sentence's length, a picture's side, and a batch of either.
const LENGTH: u64 = 128;
const SIDE: u64 = 256;
const BATCH: u64 = 2;

fn typical(shape: &[Extent], axis: usize) -> u64 {
    let open = shape.iter().filter(|extent| extent.fixed().is_none()).count() as u32;
    let others = volume(&Vec::from_iter(shape.iter().filter_map(Extent::fixed)));
    match shape.len() {
        2.. if axis == 0 && (open > 1 || others >= 4096) => BATCH,
        // However many axes are open, the whole should have some millions of elements at most.
        rank => (if rank < 4 { LENGTH } else { SIDE }).min(1 << (24 / open).max(1)),
    }
}

impl Builder {
    /// Adds an input of the function, with a new symbol for each open extent.
    pub fn input(&mut self, dtype: DType, extents: &[Extent]) -> Result<Value> {
        let input = self.open[0].params.len() as u32;
        let mut shape = Vec::new();
        for (axis, extent) in extents.iter().enumerate() {
            shape.push(match extent {
                Extent::Fixed(extent) => Size::from(*extent),
                Extent::Open(open) => {
                    let word: String =
                        open.name.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
                    let word = if word.starts_with(|c: char| c.is_ascii_alphabetic()) { word } else { "n".into() };
                    let is_taken = self.symbols.iter().any(|symbol| symbol.name == word);
                    let name = if is_taken { format!("{word}.{input}.{axis}") } else { word };
                    let (min, max, label) = (open.min, open.max, open.name.clone());
                    let typical = typical(extents, axis).min(max).max(min);
                    self.symbols.push(Symbol { input, axis: axis as u32, label, name, min: min as i64, max, typical });
                    Size::symbol(self.symbols[self.symbols.len() - 1].clone())
                }
            });
        }
        self.param(TensorType { dtype, shape })
    }

    /// The size in its simplest form, given the equations that are required so far.
    pub fn known(&self, mut size: Size) -> Size {
        // A factor that is built anew from its operands may itself be one that was solved for.
        for _ in 0..self.solved.len() + 1 {
            let next = size.substitute(&|factor| self.solved.get(factor).copied());
            if next == std::mem::replace(&mut size, next) {
                break;
            }
        }
        size
    }

    pub fn known_shape(&self, shape: &[Size]) -> Vec<Size> {
        shape.iter().map(|&extent| self.known(extent)).collect()
    }

    /// Has each call check a relation that cannot be proved. One that can never hold is an error now.
    pub fn require(
        &mut self,
        left: impl Into<Size>,
        relation: Relation,
        right: impl Into<Size>,
        what: &str,
    ) -> Result<()> {
        let (left, right) = (self.known(left.into()), self.known(right.into()));
        let what = if self.subject.is_empty() { what.to_owned() } else { format!("{}: {what}", self.subject) };
        let requirement = Requirement { left, relation, right, what, location: self.location };
        match requirement.verdict() {
            Some(true) => {}
            Some(false) => {
                return Err(Diagnostic::invalid(format!("{}: {}", requirement.what, relation.demand(left, right)))
                    .at(self.location));
            }
            None => {
                self.innermost().requirements.push(requirement);
                if relation == Relation::Equals {
                    self.solved.extend(solve(left - right));
                }
            }
        }
        Ok(())
    }

    pub fn require_equal(&mut self, left: impl Into<Size>, right: impl Into<Size>, what: &str) -> Result<()> {
        self.require(left, Relation::Equals, right, what)
    }

    pub fn require_at_most(&mut self, left: impl Into<Size>, right: impl Into<Size>, what: &str) -> Result<()> {
        self.require(left, Relation::AtMost, right, what)
    }

    /// Makes it an error to take the branch that is being built.
    pub fn forbid(&mut self, what: &str) {
        let requirement = Requirement { location: self.location, ..Requirement::at_most(Size::ONE, 0, what) };
        self.innermost().requirements.push(requirement);
    }

    /// Whether a tensor of one shape could have the other.
    pub fn may_equal(&self, x: &[Size], y: &[Size]) -> bool {
        x.len() == y.len() && x.iter().zip(y).all(|(&x, &y)| !self.known(x).is_never(self.known(y)))
    }

    /// `x` with this shape, which is required to equal its own.
    pub fn conform(&mut self, x: Value, shape: &[Size], what: &str) -> Result<Value> {
        let own = self.shape(x);
        if own == shape {
            return Ok(x);
        }
        ensure!(own.len() == shape.len(), "{what}: {} must have {} axes", self.ty(x), shape.len());
        own.iter().zip(shape).try_for_each(|(own, extent)| self.require_equal(own, extent, what))?;
        // What is always empty has no element for a view to name.
        if own.contains(&Size::ZERO) {
            return self.splat(Scalar::zero(self.dtype(x)), shape);
        }
        // An axis that is only required to be empty or single is read as the op's own space has it.
        self.view(x, axes(shape), shape)
    }

    /// Gives the operands that must have one shape the first's, where only open extents keep them apart.
    pub(super) fn conformed(&mut self, op: &Op, operands: &[Value]) -> Result<Vec<Value>> {
        let (alike, own_shape) = match op {
            _ if self.symbols.is_empty() => (0..0, None),
            Op::Elementwise(_) | Op::Concat { .. } | Op::Sort { .. } => (0..operands.len(), None),
            Op::Reduce { .. } | Op::Scan { .. } => (0..operands.len() / 2, None),
            Op::View { shape, .. } => (1..operands.len(), Some(shape.clone())),
            Op::Scatter { combiner, .. } => (combiner.results.len()..operands.len(), None),
            _ => (0..0, None),
        };
        let mut operands = operands.to_vec();
        let Some(alike) = operands.get_mut(alike).filter(|alike| !alike.is_empty()) else { return Ok(operands) };
        let first = own_shape.unwrap_or_else(|| self.shape(alike[0]));
        for operand in alike {
            let (mut shape, own) = (first.clone(), self.shape(*operand));
            if let &Op::Concat { axis } = op
                && axis < own.len().min(shape.len())
            {
                shape[axis] = own[axis];
            }
            if self.may_equal(&own, &shape) {
                *operand = self.conform(*operand, &shape, "the operands' extents")?;
            }
        }
        Ok(operands)
    }

    /// The extent that two broadcast to.
    pub fn broadcast_extent(&mut self, x: Size, y: Size) -> Result<Size> {
        const WHAT: &str = "the operands cannot be broadcast";
        let (x, y) = (self.known(x), self.known(y));
        // Two paths from one axis that meet at one size, as in a feature pyramid, are not meant to stretch each other.
        let are_kin = |&(x, y): &(Size, Size)| {
            x != y && x.is_open() && x.symbols() == y.symbols() && x.typical() == y.typical() && x.typical() > BATCH
        };
        let pairs = x.joined().into_iter().flat_map(|x| y.joined().into_iter().map(move |y| (x, y)));
        let kin = Vec::from_iter(pairs.filter(are_kin));
        kin.iter().try_for_each(|(x, y)| self.require_equal(x, y, WHAT))?;
        if kin == [(x, y)] {
            return Ok(self.known(x));
        }
        let (x, y) = (self.known(x), self.known(y));
        let joint = if x.min(1) == y {
            x
        } else if y.min(1) == x {
            y
        } else {
            x.joint(y)
        };
        if x == y || x == 1 || y == 1 || (joint.is_open() && [x, y].contains(&joint)) {
            return Ok(joint);
        }
        if x.is_never(1) && y.is_never(1) {
            return self.require_equal(x, y, WHAT).map(|()| self.known(x));
        }
        self.require(x, Relation::Broadcasts, y, WHAT).map(|()| joint)
    }

    /// Where axis `axis` of extent `to` reads one of extent `from`, which is required to be the same or 1.
    pub fn stretched(&mut self, from: Size, axis: usize, to: Size) -> Result<Index> {
        const WHAT: &str = "the operand cannot be broadcast";
        let (along, from, to) = (Index::axis(axis, to), self.known(from), self.known(to));
        if from == 1 {
            return Ok(Index::default());
        }
        if from == to || from.is_never(1) {
            return self.require_equal(from, to, WHAT).map(|()| along);
        }
        if from.joined().iter().any(|part| !to.joined().contains(part)) {
            self.require(from, Relation::Broadcasts, to, WHAT)?;
            self.require_at_most(from, to.max(1), WHAT)?;
        }
        Ok(along * stride(from))
    }

    /// The view `map` of a product, formed at once in the view's shape, if that only stretches axes that both factors
    /// have. Such a batch is seldom stretched in fact, and a view between scores and their softmax would part them.
    pub(super) fn stretched_product(&mut self, map: &[Index], shape: &[Size], x: Value) -> Result<Option<Value>> {
        let own = self.shape(x);
        let changed = Vec::from_iter((0..own.len()).filter(|&axis| shape.get(axis) != Some(&own[axis])));
        let expected = axes(shape).into_iter().zip(0..).map(|(index, axis)| match changed.contains(&axis) {
            true => index * stride(own[axis]),
            false => index,
        });
        let only_stretches = shape.len() == own.len()
            && !changed.is_empty()
            && changed.iter().all(|&axis| own[axis].is_open())
            && expected.eq(map.iter().cloned());
        if !only_stretches {
            return Ok(None);
        }
        // The product may have been scaled or converted since.
        let (mut steps, mut x) = (Vec::new(), x);
        while let Some(node) = self.maker(x).filter(|node| matches!(node.op, Op::Elementwise(_))) {
            if node.operands[1..].iter().any(|&operand| self.as_splat(operand).is_none()) {
                return Ok(None);
            }
            x = node.operands[0];
            steps.push(node.clone());
        }
        let Some(Node { op: Op::Contract { lhs, rhs, depth, ty }, operands, .. }) = self.maker(x).cloned() else {
            return Ok(None);
        };
        let has = |side: &[Index], axis: usize| side.iter().any(|index| index.uses(Name::Axis(axis as u32)));
        if !changed.iter().all(|&axis| has(&lhs, axis) && has(&rhs, axis)) {
            return Ok(None);
        }
        let point = [map, &axes(&[shape, &depth].concat())[map.len()..]].concat();
        let [lhs, rhs] = [lhs, rhs].map(|side| side.iter().map(|index| index.at(&point)).collect());
        x = self.one(Op::Contract { lhs, rhs, depth, ty: TensorType::new(ty.dtype, shape) }, &operands)?;
        for Node { op, mut operands, .. } in steps.into_iter().rev() {
            operands[1..]
                .iter_mut()
                .try_for_each(|splat| self.view(*splat, map.to_vec(), shape).map(|wide| *splat = wide))?;
            operands[0] = x;
            x = self.one(op, &operands)?;
        }
        Ok(Some(x))
    }

    /// Two counts of elements that a reshape relates, in their simplest forms. Where one has an extent and the other
    /// what that was broadcast to, those are required to be equal, as they are in any reshape that keeps the axis.
    pub fn related(&mut self, x: Size, y: Size) -> Result<(Size, Size)> {
        let (left, right) = (self.known(x).factors(), self.known(y).factors());
        let covers = |all: Size, some: Size| some.joined().iter().all(|part| all.joined().contains(part));
        for x in left.difference(&right).map(|factor| factor.size()) {
            if let Some(y) = right.difference(&left).map(|factor| factor.size()).find(|&y| covers(x, y) || covers(y, x))
            {
                self.require_equal(x, y, "the extents that a reshape keeps")?;
            }
        }
        Ok((self.known(x), self.known(y)))
    }
}

/// A factor that `difference == 0` gives a value, and that value. The latest symbol is best, since nothing is known of
/// it that could be lost, and failing that the most complex factor. No value is bound later than its factor.
fn solve(difference: Size) -> Option<(&'static Factor, Size)> {
    let difference = difference.exact_quotient(difference.known_multiple())?;
    let last_bound = |size: Size| size.symbols().pop().filter(|symbol| symbol.is_late());
    let solution = |factor: &'static Factor| {
        let (sign, rest) = difference.divide(factor.size());
        let value = -rest * sign;
        let is_free = value.substitute(&|other| (other == factor).then_some(Size::ZERO)) == value;
        ((sign == 1 || sign == -1)
            && is_free
            && value.is_nonnegative()
            && last_bound(value) <= last_bound(factor.size()))
        .then_some((factor, value))
    };
    difference
        .factors()
        .into_iter()
        .filter_map(solution)
        .max_by_key(|&(factor, _)| (matches!(factor, Factor::Symbol(_)), factor.weight(), factor))
}

/// The step along an axis that is stretched if its extent is 1.
fn stride(extent: Size) -> Size {
    extent.min(2) / 2
}

/// The map without the stretching of axes that have turned out to keep their extents, if it has any.
pub(super) fn unstretched(map: &[Index]) -> Option<Vec<Index>> {
    let plain = |index: &Index| match index.terms() {
        &[(Atom::Var(var), step)] if step.is_open() && var.min == 0 && step == stride(var.max + 1) => {
            Index::var(var) + index.offset()
        }
        _ => index.clone(),
    };
    Some(Vec::from_iter(map.iter().map(plain))).filter(|plain| plain != map)
}
