//! Which folds threads may share, and how.

use std::cell::RefCell;

use davit_ir::flow::{Fold, Kind, Stage};
use davit_ir::scalar::{Lambda, Scalar, ScalarOp, Term};
use davit_ir::types::volume;

/// A shorter depth does not repay a barrier.
const SHARED_DEPTH: u64 = 32;

#[derive(Clone, PartialEq)]
pub enum Sharing {
    /// Each accumulator has an op of its own, whose terms may come in any order.
    Ops(Vec<ScalarOp>),
    /// The combiner picks among its operands, as that of an argmax does. Terms may be regrouped, but keep their order.
    /// A term that comes again changes nothing, so each share may start from the initial values.
    Picks,
}

pub fn sharing(stage: &Stage) -> Option<Sharing> {
    let (Kind::Reduce(Fold { combiner, .. }) | Kind::Scan(Fold { combiner, .. })) = &stage.kind else { return None };
    match separate_ops(combiner) {
        _ if volume(&stage.depth).typical() < SHARED_DEPTH => None,
        Some(ops) => Some(Sharing::Ops(ops)),
        None => picks(combiner).then_some(Sharing::Picks),
    }
}

/// The combiner that folds with `op` into each of several accumulators.
pub fn side_by_side(one: &Lambda, op: ScalarOp, count: u32) -> Lambda {
    Lambda {
        params: vec![one.params[0]; 2 * count as usize],
        terms: (0..count).map(|n| Term::Apply(op, vec![n, count + n])).collect(),
        results: (2 * count..3 * count).collect(),
    }
}

fn separate_ops(combiner: &Lambda) -> Option<Vec<ScalarOp>> {
    let count = combiner.results.len() as u32;
    let op = |(n, &result): (u32, &u32)| {
        let Term::Apply(op, operands) = combiner.terms.get(result.checked_sub(2 * count)? as usize)? else {
            return None;
        };
        let is_own = operands[..] == [n, count + n] || operands[..] == [count + n, n];
        Lambda::binary(*op, combiner.params[n as usize]).associative_op().filter(|_| is_own)
    };
    (0..).zip(&combiner.results).map(op).collect()
}

fn picks(combiner: &Lambda) -> bool {
    thread_local! {
        static KNOWN: RefCell<Vec<(Lambda, bool)>> = const { RefCell::new(Vec::new()) };
    }
    KNOWN.with_borrow_mut(|known| {
        known.iter().find(|(other, _)| other == combiner).map(|entry| entry.1).unwrap_or_else(|| {
            let holds = only_compares(combiner) && keeps_the_laws(combiner);
            known.push((combiner.clone(), holds));
            holds
        })
    })
}

/// Whether it has two accumulators, and only compares and chooses the values of each among themselves.
fn only_compares(combiner: &Lambda) -> bool {
    use ScalarOp::*;
    const FLAG: Option<u8> = Some(2);
    let kind = |term: &Term, kinds: &[Option<u8>]| match (term, kinds) {
        (Term::Apply(Compare(_), _), [x, y]) if x == y => x.and(FLAG),
        (Term::Apply(Select, _), &[FLAG, x, y]) | (Term::Apply(Min | Max, _), &[x, y]) if x == y => x,
        (Term::Apply(And | Or | Xor, _), [FLAG, FLAG]) | (Term::Apply(Not, _), [FLAG]) => FLAG,
        _ => None,
    };
    combiner.params.len() == 4 && combiner.fold(&[0, 1, 0, 1].map(Some), kind) == [Some(0), Some(1)]
}

/// Such a combiner sees only the order of three operands, so three numbers and NaN are all the cases that there are.
fn keeps_the_laws(combiner: &Lambda) -> bool {
    let values = |n: usize| {
        let dtype = combiner.params[n];
        [0.0, 1.0, 2.0, f64::NAN]
            .into_iter()
            .take(3 + usize::from(dtype.is_float()))
            .map(move |x| Scalar::float(dtype, x))
    };
    let all = Vec::from_iter(values(0).flat_map(|x| values(1).map(move |y| [x, y])));
    let find = |pair: Vec<Scalar>| all.iter().position(|known| known[..] == pair[..]);
    let table = all.iter().flat_map(|x| all.iter().map(|y| find(combiner.eval(&[*x, *y].concat()))));
    let Some(table) = table.collect::<Option<Vec<usize>>>() else { return false };
    let (both, cases) = (|x: usize, y: usize| table[x * all.len() + y], || 0..all.len());
    let holds = |x, y| both(both(x, y), x) == both(x, y) && cases().all(|z| both(both(x, y), z) == both(x, both(y, z)));
    cases().all(|x| both(x, x) == x && cases().all(|y| holds(x, y)))
}
