//! Joins the narrow factors of several steps into one word, for an instruction that sums their products.
//!
//! Bytes go in fours where the machine can, and otherwise in pairs of 16-bit integers, which is exact too. Some
//! machines multiply bf16 in pairs. A word takes one element from each part of an axis, so all load contiguously.

use davit_ir::DType::{self, BF16, F32, I8, I16, I32, U8};
use davit_ir::flow::{Contraction, Expr, ExprId, Stage};
use davit_ir::index::axes;
use davit_ir::machine::Machine;
use davit_ir::scalar::{Scalar, ScalarOp};

use super::lhs::{self, Group};
use super::narrow::VECTOR_ROWS;
use crate::graph::{Graph, StageId, axis};

pub struct Words {
    /// The axis of the depth that is cut, and how many factors a word takes.
    number: usize,
    taken: u64,
    /// Of the right side's factors, and of its words.
    factor: DType,
    word: DType,
    /// What the left side's bytes become, if they [change their kind](super::signs).
    pub flipped: Option<DType>,
}

impl Words {
    /// For a product of such factors, whose right side may be `early`.
    pub fn choose(machine: &Machine, product: &Stage, [left, right]: [DType; 2], early: bool) -> Option<Words> {
        let (sums, rank, depth) = (product.kind.results()[0], product.extents.len(), &product.depth);
        // Products of several matrices include Winograd's, whose transforms would magnify the rounding.
        let rounds = machine.rounds_factors && early && rank == 2 && left.is_float() && right.is_float();
        // A few rows stream their weights, and gain nothing from fewer multiplies.
        let is_brain = [left, right] == [BF16; 2] && !product.extents[rank - 2].is_at_most(VECTOR_ROWS);
        // The tile routine takes bytes of either kind, but is slower with one. Without it, only constants can change.
        let takes_fours = machine.byte_products.is_some_and(|bytes| bytes == left || early || machine.tile_routine);
        // Three factors, as of a picture's colours, leave a part of each word spare.
        let choices: &[u64] = match (sums, left, right) {
            (F32, ..) if machine.bf16_pairs && (rounds || is_brain) => &[2],
            (I32, I8 | U8, I8) if takes_fours => &[4, 3, 2],
            (I32, I8 | U8 | I16, I8 | U8 | I16) => &[2],
            _ => return None,
        };
        let evenly = |&taken: &u64| Some((depth.iter().position(|extent| extent.is_multiple_of(taken))?, taken));
        // The halves of an odd axis share an element, which one of them multiplies by 0. A float might be infinite.
        let longest = (0..depth.len()).max_by_key(|&number| depth[number].fixed());
        let odd = longest.filter(|&number| sums == I32 && depth[number].fixed() > Some(1));
        let (number, taken) = choices.iter().find_map(evenly).or(odd.map(|number| (number, 2)))?;
        let word = if early && (right, sums, taken) == (I8, I32, 2) { I16 } else { sums };
        let flipped = machine.byte_products.filter(|&bytes| taken > 2 && early && bytes != left);
        Some(Words { number, taken, factor: right, word, flipped })
    }

    /// Has stage `id` copy its left side into words, and gives those of the right side `rhs`, and their type.
    pub fn join(
        &self,
        graph: &mut Graph,
        id: StageId,
        stage: &mut Stage,
        contraction: &mut Contraction,
        rhs: ExprId,
    ) -> (ExprId, DType) {
        let (taken, all, along) = (self.taken, stage.depth[self.number], stage.extents.len() + self.number);
        stage.depth[self.number] = all.div_ceil(taken);
        let share = all / taken;
        let apart = share * contraction.lhs.index.stride(axis(along)).expect("the left side is linear");
        let (whole, mut point, mut factors) = (stage.clone(), axes(&stage.space()), vec![rhs]);
        let step = point[along].clone();
        stage.reindex(&point);
        contraction.lhs.index = contraction.lhs.index.at(&point);
        for _ in 1..taken {
            point[along] = point[along].clone() + share;
            let mut partner = whole.clone();
            partner.reindex(&point);
            factors.push(stage.append(partner.exprs, None)[rhs.index()]);
        }
        let zero = stage.push(Expr::Constant(Scalar::zero(self.factor)));
        if !all.is_multiple_of(taken) {
            let is_own = stage.push(Expr::Index(step, DType::Bool));
            factors[1] = stage.apply(ScalarOp::Select, &[is_own, factors[1], zero]);
        }
        contraction.parts = taken.next_power_of_two();
        // Whatever lies in the left side's spare part is multiplied by this.
        factors.resize(contraction.parts as usize, zero);
        let group = Group { taken, apart, flips: self.flipped.is_some() };
        contraction.lhs = lhs::convert(graph, id, contraction, Some(group));
        (joined(stage, &factors, self.word), self.word)
    }
}

/// A `word` whose halves or quarters hold the factors, the first in its low bits. Floats become bf16.
pub fn joined(stage: &mut Stage, factors: &[ExprId], word: DType) -> ExprId {
    if word.is_float() && factors.len() > 1 {
        let codes = Vec::from_iter(factors.iter().map(|&factor| {
            let half = stage.apply(ScalarOp::Convert(BF16), &[factor]);
            stage.apply(ScalarOp::Bitcast(DType::U16), &[half])
        }));
        let bits = joined(stage, &codes, I32);
        return stage.apply(ScalarOp::Bitcast(word), &[bits]);
    }
    let (bits, mut whole) = (word.bits() / factors.len().next_power_of_two() as u32, None);
    for &integer in factors.iter().rev() {
        let part = stage.apply(ScalarOp::Convert(word), &[integer]);
        whole = Some(whole.map_or(part, |higher| {
            let [mask, shift] =
                [(1 << bits) - 1, bits.into()].map(|n| stage.push(Expr::Constant(Scalar::int(word, n))));
            let sides = [stage.apply(ScalarOp::And, &[part, mask]), stage.apply(ScalarOp::Shl, &[higher, shift])];
            stage.apply(ScalarOp::Or, &sides)
        }));
    }
    whole.expect("a word has parts")
}
