//! Ensembles of decision trees. The nodes lie in constant tables, and every pair of a row and a tree goes down one level
//! at each step, so the program's size does not depend on the forest's.
//!
//! Every test becomes `key <= cut`, on the integer [`key`]s of the features. Each feature has two columns of keys, with
//! NaN below all numbers in one and above them in the other. A set becomes a small tree of such tests.

use davit_ir::index::Index;
use davit_ir::order::distinct;
use davit_ir::scalar::{Scalar, ScalarOp};
use davit_ir::tensor::{Builder, Op, Value};
use davit_ir::{DType, Diagnostic, Result, Size, ensure, sizes};

use super::arrays::{expand, extents, fold, map, scalar, start};
use super::indexing::take;
use super::lookup::{greatest_key, key, key_of, table};
use super::loops::counted;

/// The levels in one turn of the loop that deep trees take.
const LEVELS: u32 = 8;
/// A forest of more slots than fit a cache is taken in blocks of a few trees, each of which all rows go through.
const CACHED_SLOTS: usize = 1 << 15;
const BLOCK: usize = 16;
/// The most elements in the table of the leaves' weights.
const MAX_WEIGHTS: u64 = 1 << 26;

#[derive(Clone, Copy, PartialEq)]
pub enum Test {
    AtMost,
    Below,
    AtLeast,
    Above,
    Among,
    NotAmong,
}

/// The children are the one for keys above the cut, and the one for the rest.
#[derive(Clone, Copy)]
struct Fork {
    column: u32,
    cut: i64,
    children: [u32; 2],
}

pub struct Forest {
    /// That of the features and the weights: f32 or f64.
    dtype: DType,
    /// A leaf is none.
    nodes: Vec<Option<Fork>>,
    pub roots: Vec<u32>,
    /// A leaf, a target, and what the one gives the other.
    pub weights: Vec<(u32, u32, f64)>,
}

/// The trees as a step reads them. The children of a fork have neighbouring slots.
struct Slots {
    /// The node in each slot, and its tree. The first slot is a leaf without weights, and the roots follow.
    nodes: Vec<[u32; 2]>,
    /// For each fork, the slot of its first child.
    firsts: Vec<u32>,
    depth: u32,
    /// Whether some fork is in several trees.
    overlap: bool,
}

impl Forest {
    /// So many nodes, which are leaves until they are split.
    pub fn new(dtype: DType, nodes: usize) -> Forest {
        Forest { dtype, nodes: vec![None; nodes], roots: Vec::new(), weights: Vec::new() }
    }

    /// Has `node` lead to its second child if `feature` passes the test against `values`, and otherwise to its first.
    pub fn split(
        &mut self,
        node: usize,
        feature: u32,
        test: Test,
        values: &[f64],
        nan_passes: bool,
        children: [u32; 2],
    ) {
        let mut cuts = Vec::new();
        for &value in values.iter().filter(|value| !value.is_nan()) {
            let key = key_of(Scalar::float(self.dtype, value));
            cuts.extend((!matches!(test, Test::AtMost | Test::Above)).then_some(key - 1));
            cuts.extend((!matches!(test, Test::Below | Test::AtLeast)).then_some(key));
        }
        if values.len() > 1 {
            cuts = distinct(cuts.chunks(2).map(|pair| pair[1]));
            cuts = cuts.iter().flat_map(|&key| [key - 1, key]).collect();
        }
        // The outcome changes at each cut.
        let least_passes = test == Test::NotAmong || matches!(test, Test::AtMost | Test::Below) && !cuts.is_empty();
        let nan_is_high = least_passes != (nan_passes || test == Test::NotAmong);
        if cuts.is_empty() || nan_is_high && cuts.len() % 2 == 0 {
            cuts.push(greatest_key(self.dtype) - 1);
        }
        self.nodes[node] = Some(self.bisect(2 * feature + u32::from(nan_is_high), &cuts, least_passes, children));
    }

    fn bisect(&mut self, column: u32, cuts: &[i64], least_passes: bool, outcomes: [u32; 2]) -> Fork {
        let middle = cuts.len() / 2;
        let halves = [(&cuts[middle + 1..], least_passes ^ middle.is_multiple_of(2)), (&cuts[..middle], least_passes)];
        let children = halves.map(|(cuts, passes)| {
            if cuts.is_empty() {
                return outcomes[usize::from(passes)];
            }
            let fork = self.bisect(column, cuts, passes, outcomes);
            self.nodes.push(Some(fork));
            self.nodes.len() as u32 - 1
        });
        Fork { column, cut: cuts[middle], children }
    }

    fn slots(&self, blank: u32) -> Result<Slots> {
        const UNSEEN: u32 = u32::MAX;
        const ENTERED: u32 = UNSEEN - 1;
        let nodes = [blank].iter().chain(&self.roots).zip(0..).map(|(&root, tree)| [root, tree]).collect();
        let mut slots = Slots { nodes, firsts: vec![0; self.nodes.len()], depth: 0, overlap: false };
        let mut heights = Vec::from_iter(self.nodes.iter().map(|node| node.map_or(0, |_| UNSEEN)));
        for (&root, tree) in self.roots.iter().zip(1..) {
            let (mut stack, own) = (vec![root as usize], slots.nodes.len() as u32);
            while let Some(node) = stack.pop() {
                let Some(Fork { children, .. }) = self.nodes[node] else { continue };
                let below = children.map(|child| heights[child as usize]);
                match heights[node] {
                    UNSEEN => {
                        ensure!(!below.contains(&ENTERED) && !children.contains(&(node as u32)), "a tree has a cycle");
                        (heights[node], slots.firsts[node]) = (ENTERED, slots.nodes.len() as u32);
                        slots.nodes.extend(children.map(|child| [child, tree]));
                        stack.extend([node, children[0] as usize, children[1] as usize]);
                    }
                    ENTERED => heights[node] = below[0].max(below[1]) + 1,
                    _ => slots.overlap |= slots.firsts[node] < own,
                }
            }
            slots.depth = slots.depth.max(heights[root as usize]);
        }
        Ok(slots)
    }

    /// From slots by block, row of `x` and tree, to those of the leaves that the rows reach.
    fn descend(&self, b: &mut Builder, x: Value, slots: &Slots, mut at: Value) -> Result<Value> {
        let [rows, features] = extents(b, x)?;
        let last = self.nodes.iter().flatten().map(|fork| fork.column | 1).max().unwrap_or(1);
        let (shift, never) = (last.ilog2() + 1, !greatest_key(self.dtype));
        if slots.depth > 0 {
            b.require_at_most(last / 2 + 1, features, "the trees read a feature that the input lacks")?;
        }
        let (x, is_high) = (b.reshape(x, &sizes![rows, features, 1])?, table(b, DType::Bool, &[0, 1])?);
        let keys = map(b, [x, is_high], |[x, is_high]| key(x).unless(x.is_nan() & !is_high, i128::from(never + 1)))?;
        let keys = b.reshape(keys, &[rows, features * 2])?;

        // Each slot has a link, with its first child's slot above its column, and then a cut. A leaf leads to itself.
        let mut words = Vec::new();
        for (&[node, _], slot) in slots.nodes.iter().zip(0..) {
            words.extend(match self.nodes[node as usize] {
                Some(fork) => [i64::from(slots.firsts[node as usize]) << shift | i64::from(fork.column), fork.cut],
                None => [slot << shift, never],
            });
        }
        let dtype = if (slots.nodes.len() as u64) << shift < 1 << 31 { b.dtype(keys) } else { DType::I64 };
        let (words, shape) = (table(b, dtype, &words)?, b.shape(at));
        let read = |b: &mut Builder, x: Value, map: Vec<Index>, at: Value| {
            b.one(Op::View { map, shape: shape.clone() }, &[x, at])
        };
        let slot = Index::value(0, 0, slots.nodes.len() - 1) * 2;
        let steps = |b: &mut Builder, mut at: Value, count: u32| -> Result<Value> {
            for _ in 0..count {
                let (link, cut) =
                    (read(b, words, vec![slot.clone()], at)?, read(b, words, vec![slot.clone() + Size::ONE], at)?);
                let column = map(b, [link], |[link]| (link & ((1 << shift) - 1)).convert(DType::I32))?;
                let key = read(b, keys, vec![Index::axis(1, rows), Index::value(0, 0, last)], column)?;
                at = map(b, [link, key, cut], |[link, key, cut]| {
                    (link >> i128::from(shift)).convert(DType::I32) + key.convert(dtype).le(cut).convert(DType::I32)
                })?;
            }
            Ok(at)
        };
        let turns = if slots.depth > 2 * LEVELS { slots.depth / LEVELS } else { 0 };
        at = steps(b, at, slots.depth - turns * LEVELS)?;
        if turns == 0 {
            return Ok(at);
        }
        let limit = scalar(b, DType::I32, turns.into())?;
        Ok(counted(b, &[at], &|_, _| Ok(limit), &|b, _, at| Ok(vec![steps(b, at[0], LEVELS)?]))?[0])
    }

    /// For each row of `x` and each target, the weights of the leaves that the row reaches, folded with `op`.
    pub fn scores(mut self, b: &mut Builder, x: Value, targets: u32, op: ScalarOp) -> Result<Value> {
        self.nodes.push(None);
        let slots = self.slots(self.nodes.len() as u32 - 1)?;
        // The weights of each leaf, as a linked list.
        let (mut heads, mut tails) = (vec![usize::MAX; self.nodes.len()], Vec::new());
        for (n, &(leaf, ..)) in self.weights.iter().enumerate() {
            tails.push(std::mem::replace(&mut heads[leaf as usize], n));
        }
        let visit = |work: &mut dyn FnMut(usize, u32, f64)| {
            for (slot, &[node, _]) in slots.nodes.iter().enumerate() {
                let mut next = heads[node as usize];
                while let Some(&(_, target, weight)) = self.weights.get(next) {
                    work(slot, target, weight);
                    next = tails[next];
                }
            }
        };

        // If each tree has one target, as in boosting, a leaf needs one weight, and the trees are grouped by target.
        let (mut served, mut is_mixed) = (vec![None; self.roots.len() + 1], slots.overlap);
        visit(&mut |slot, target, _| {
            is_mixed |= *served[slots.nodes[slot][1] as usize].get_or_insert(target) != target
        });
        let (count, width) = if is_mixed { (1, targets as usize) } else { (targets as usize, 1) };
        let mut groups = vec![Vec::new(); count];
        (1..served.len()).for_each(|tree| groups[served[tree].unwrap_or(0) as usize % count].push(tree as i64));
        let length = groups.iter().map(Vec::len).max().unwrap_or(0);
        let is_blocked = slots.nodes.len() > CACHED_SLOTS && length > BLOCK;
        let (blocks, block) = if is_blocked { (length.div_ceil(BLOCK), BLOCK) } else { (1, length) };
        let length = blocks * block;
        if (slots.nodes.len() as u64 * width as u64).max(count as u64 * length as u64) > MAX_WEIGHTS {
            return Err(Diagnostic::limit(format!("the trees exceed the limit of {MAX_WEIGHTS} nodes times targets")));
        }
        groups.iter_mut().for_each(|group| group.resize(length, 0));

        let mut weights = vec![start(op, self.dtype).bits() as i64; slots.nodes.len() * width];
        visit(&mut |slot, target, weight| {
            let total = &mut weights[slot * width + target as usize % width];
            let earlier = Scalar::read(self.dtype, &total.to_le_bytes(), 0);
            *total = op.eval(&[earlier, Scalar::float(self.dtype, weight)]).bits() as i64;
        });
        let weights = table(b, self.dtype, &weights)?;
        let weights = b.reshape(weights, &sizes![slots.nodes.len(), width])?;

        let (rows, roots) = (b.shape(x)[0], table(b, DType::I32, &groups.concat())?);
        let outer = if is_blocked { count * blocks } else { 1 };
        let roots = b.reshape(roots, &sizes![outer, 1, count * length / outer])?;
        let roots = expand(b, roots, &sizes![outer, rows, count * length / outer])?;
        let leaves = self.descend(b, x, &slots, roots)?;
        let terms = take(b, weights, leaves, 0, 0)?;
        let terms = b.reshape(terms, &sizes![outer, rows, count * blocks / outer, block, width])?;
        let parts = fold(b, op, terms, &[3]).and_then(|parts| b.transpose(parts, &[1, 0, 2, 3, 4]))?;
        let parts = b.reshape(parts, &sizes![rows, count, blocks, width])?;
        fold(b, op, parts, &[2]).and_then(|scores| b.reshape(scores, &sizes![rows, targets]))
    }
}
