//! What a program needs of its inputs' shapes, and cannot prove. A call checks it as soon as it knows the sizes.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Block, Function, Node, Op};
use crate::index::{Index, Name};
use crate::order::Order;
use crate::size::Symbol;
use crate::text::{Cursor, origins, quoted, unescape};
use crate::{Location, Result, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    Equals,
    AtMost,
    /// They are equal, or one of them is 1.
    Broadcasts,
}

impl Relation {
    const ALL: [Relation; 3] = [Relation::Equals, Relation::AtMost, Relation::Broadcasts];

    pub fn name(self) -> &'static str {
        ["equals", "at_most", "broadcasts"][self as usize]
    }

    pub fn holds(self, left: i64, right: i64) -> bool {
        match self {
            Relation::Equals => left == right,
            Relation::AtMost => left <= right,
            Relation::Broadcasts => left == right || left == 1 || right == 1,
        }
    }

    /// Says that it should hold.
    pub fn demand(self, left: impl fmt::Display, right: impl fmt::Display) -> String {
        match self {
            Relation::Equals => format!("{left} and {right} must be equal"),
            Relation::AtMost => format!("{left} must not exceed {right}"),
            Relation::Broadcasts => format!("{left} and {right} must be equal, or one of them 1"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    pub left: Size,
    pub relation: Relation,
    pub right: Size,
    /// What needs it, for the error.
    pub what: String,
    pub location: Location,
}

impl Requirement {
    pub fn at_most(left: Size, right: impl Into<Size>, what: &str) -> Requirement {
        Requirement {
            left,
            relation: Relation::AtMost,
            right: right.into(),
            what: what.into(),
            location: Location::default(),
        }
    }

    /// Whether it holds in every call, or in none, if either can be proved.
    pub fn verdict(&self) -> Option<bool> {
        let Requirement { left, right, .. } = *self;
        let (always, never) = match self.relation {
            Relation::Equals => (left == right, left.is_never(right)),
            Relation::AtMost => (left.is_at_most(right), right.is_below(left)),
            Relation::Broadcasts => (
                left == right || left == 1 || right == 1,
                left.is_never(right) && left.is_never(1) && right.is_never(1),
            ),
        };
        (always || never).then_some(always)
    }

    /// The inputs whose shapes decide it.
    pub fn inputs(&self) -> Vec<u32> {
        let mut inputs: Vec<u32> =
            [self.left, self.right].iter().flat_map(|size| size.symbols()).map(|symbol| symbol.input).collect();
        inputs.order_by(|&input| input);
        inputs.dedup();
        inputs
    }

    /// Keeps the first of those that ask the same, and none that always holds.
    pub fn distinct(all: impl IntoIterator<Item = Requirement>) -> Vec<Requirement> {
        let mut seen = std::collections::BTreeSet::new();
        all.into_iter().filter(|x| seen.insert((x.left, x.relation, x.right)) && x.verdict() != Some(true)).collect()
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Requirement { left, relation, right, what, .. }, place) = (self, origins(f, &[self.location]));
        write!(f, "require {left} {} {right} {}{place}", relation.name(), quoted(what))
    }
}

impl Cursor<'_> {
    /// What follows the word `require`.
    pub(super) fn requirement(&mut self) -> Result<Requirement> {
        let left = self.size()?;
        let relation = Relation::ALL.into_iter().find(|relation| self.eat_word(relation.name()));
        let (relation, right) = (relation.ok_or_else(|| self.expected("a relation"))?, self.size()?);
        let what = unescape(self.string()?);
        Ok(Requirement { left, relation, right, what, location: self.origins()?.first().copied().unwrap_or_default() })
    }
}

impl Function {
    /// All that must hold for the function's body, or one of its branches, to stay within its tensors. It covers the
    /// loops in the block, but not those that bind sizes, nor the branches. Those need theirs only when they run.
    ///
    /// Each comes with the number of the block's nodes that must run before its sizes are known.
    pub fn requirements(&self, block: &Block) -> Vec<(usize, Requirement)> {
        let mut all = Vec::new();
        self.gather(block, &mut all);
        if std::ptr::eq(block, &self.body) {
            // A parameter's extents may be spelled with the symbols of other inputs.
            for symbol in self.symbols.iter().filter(|symbol| !symbol.is_late()) {
                let used = self.ty(block.params[symbol.input as usize]).shape[symbol.axis as usize];
                let own = Requirement::at_most(Size::symbol(symbol.clone()), used, "the extents of two axes");
                all.push(Requirement { relation: Relation::Equals, ..own });
            }
        }
        let binders = Vec::from_iter(block.nodes.iter().zip(1..).filter(|(node, _)| node.op.binds()));
        // A loop's state has its extents when a turn starts, though the turn ends by binding them again.
        let given =
            Vec::from_iter(block.params.iter().flat_map(|&x| &self.ty(x).shape).flat_map(|extent| extent.symbols()));
        let bound_by = |symbol: &Symbol| {
            let is_awaited = symbol.is_late() && !given.contains(&symbol);
            let binder = binders.iter().find(|(node, _)| is_awaited && node.op.binds_any(&|own| own == symbol.axis));
            binder.map_or(0, |&(_, done)| done)
        };
        let due = |requirement: Requirement| {
            let sides = [requirement.left, requirement.right].into_iter().filter(|_| !binders.is_empty());
            (sides.flat_map(Size::symbols).map(bound_by).max().unwrap_or(0), requirement)
        };
        Requirement::distinct(all).into_iter().map(due).collect()
    }

    fn gather(&self, block: &Block, all: &mut Vec<Requirement>) {
        all.extend(block.requirements.iter().cloned());
        for node in block.nodes.iter().filter(|_| !self.symbols.is_empty()) {
            let start = all.len();
            self.implied(node, all);
            all[start..].iter_mut().for_each(|requirement| requirement.location = node.location);
            if let Op::While { condition, body } = &node.op
                && !node.op.binds()
            {
                [condition, body].into_iter().for_each(|inner| self.gather(inner, all));
            }
        }
    }

    fn implied(&self, node: &Node, all: &mut Vec<Requirement>) {
        let extents = node.results.iter().flat_map(|&value| &self.ty(value).shape);
        let mut nonnegative = |size: Size| {
            all.extend(
                (!size.is_nonnegative()).then(|| Requirement::at_most(Size::ZERO, size, "an extent is negative")),
            );
        };
        extents.for_each(|&extent| nonnegative(extent));
        let source = |number: usize| &self.ty(node.operands[number]).shape[..];
        match &node.op {
            Op::View { map, shape } => stay_inside(map, shape, source(0), all),
            Op::Contract { lhs, rhs, depth, ty } => {
                depth.iter().for_each(|&extent| nonnegative(extent));
                let space = [&ty.shape[..], depth].concat();
                [lhs, rhs].iter().zip(0..).for_each(|(map, side)| stay_inside(map, &space, source(side), all));
            }
            Op::Pad(padding) => padding.iter().flat_map(|pad| [pad.low, pad.high]).for_each(nonnegative),
            Op::Scatter { map, .. } => stay_inside(map, source(node.results.len()), &[], all),
            _ => {}
        }
    }
}

/// Adds what keeps a map over `space` inside `source`, and gives each of its starts a value to be clamped to.
fn stay_inside(map: &[Index], space: &[Size], source: &[Size], all: &mut Vec<Requirement>) {
    let mut require = |left: Size, right: Size| {
        if !left.is_at_most(right) {
            let present: Size = space.iter().map(|&extent| extent.min(1)).product();
            all.push(Requirement::at_most(left * present, right * present, "an index is out of range"));
        }
    };
    for var in map.iter().flat_map(Index::vars).filter(|var| matches!(var.name, Name::Value(_))) {
        require(var.min + 1, var.max + 1);
    }
    for (index, &extent) in map.iter().zip(source) {
        let (min, max) = index.range();
        require(Size::ZERO, min);
        require(max + 1, extent);
    }
}
