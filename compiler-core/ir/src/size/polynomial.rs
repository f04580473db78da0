//! The normal form of an open size, and its sums, products and exact quotients.
//!
//! Each distinct polynomial is stored once and never freed, so a size is `Copy` and two are compared by address. A model
//! has a few thousand, and models with the same names for their dimensions share them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::{Size, Symbol};

/// A product with more terms than this, or a higher degree, or half the greatest weight, is not multiplied out.
const MOST_TERMS: usize = 128;
const MOST_DEGREE: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Factor {
    Symbol(Symbol),
    /// Rounded down.
    Quotient(Size, Size),
    Min(Size, Size),
    Max(Size, Size),
    /// What two extents broadcast to: the second if the first is 1, and otherwise the first.
    Joint(Size, Size),
    /// One that is too large to multiply out.
    Product(Size, Size),
}

/// Its factors, from the greatest on, and its coefficient.
pub type Term = (Vec<&'static Factor>, i64);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Polynomial {
    pub(super) weight: u32,
    /// From the highest degree to the constant.
    pub(super) terms: Vec<Term>,
    pub(super) typical: i64,
    pub(super) range: (i64, i64),
}

fn intern<T: Ord + Sync>(known: &Mutex<BTreeSet<&'static T>>, value: T) -> &'static T {
    let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
    known.get(&value).copied().unwrap_or_else(|| {
        let kept = &*Box::leak(Box::new(value));
        known.insert(kept);
        kept
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Sum,
    Product,
    Quotient,
    ExactQuotient,
    WholePart,
    Gcd,
    Joint,
    IsNonnegative,
}

type Key = (bool, i64);

/// The passes ask the same few questions of the same few sizes, so each of so many places holds the last answer that was
/// sent to it.
const ANSWER_BITS: u32 = 14;

pub fn remember(question: Question, x: Size, y: Size, work: fn(Size, Size) -> Size) -> Size {
    type Answer = Option<((Question, Size, Size), Size)>;
    thread_local! {
        static ANSWERS: RefCell<Vec<Answer>> = RefCell::new(vec![None; 1 << ANSWER_BITS]);
    }
    let mix = |hash: u64, word: i64| (hash.rotate_left(23) ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let place = ([x.key().1, y.key().1, question as i64].into_iter().fold(0, mix) >> (64 - ANSWER_BITS)) as usize;
    if let Some((asked, answer)) = ANSWERS.with_borrow(|answers| answers[place])
        && asked == (question, x, y)
    {
        return answer;
    }
    let answer = work(x, y);
    ANSWERS.with_borrow_mut(|answers| answers[place] = Some(((question, x, y), answer)));
    answer
}

pub fn sum(x: Size, y: Size) -> Size {
    Size::from_terms([x.terms(), y.terms()].concat())
}

pub fn product(x: Size, y: Size) -> Size {
    let (left, right) = (x.terms(), y.terms());
    let degree = |terms: &[Term]| terms.first().map_or(0, |term| term.0.len());
    let weight = left.len() as u64 * u64::from(y.weight()) + right.len() as u64 * u64::from(x.weight());
    let is_large = weight > (Size::MAX_WEIGHT / 2).into()
        || left.len() * right.len() > MOST_TERMS
        || degree(&left) + degree(&right) > MOST_DEGREE;
    if is_large && x.is_open() && y.is_open() {
        return Size::of(Factor::Product(Ord::min(x, y), Ord::max(x, y)));
    }
    let pairs = left.iter().flat_map(|x| right.iter().map(move |y| (x, y)));
    Size::from_terms(pairs.map(|(x, y)| ([&x.0[..], &y.0].concat(), x.1.saturating_mul(y.1))).collect())
}

pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

/// `factors` without `some`, if it has them all.
pub fn without(factors: &[&'static Factor], some: &[&'static Factor]) -> Option<Vec<&'static Factor>> {
    let mut rest = factors.to_vec();
    for factor in some {
        rest.remove(rest.iter().position(|other| other == factor)?);
    }
    Some(rest)
}

/// Bounds on a product. A bound that saturates stands for no bound.
pub fn times(x: (i64, i64), y: (i64, i64)) -> (i64, i64) {
    let corners = [(x.0, y.0), (x.0, y.1), (x.1, y.0), (x.1, y.1)].map(|(x, y)| x.saturating_mul(y));
    corners.into_iter().fold((i64::MAX, i64::MIN), |(min, max), corner| (min.min(corner), max.max(corner)))
}

fn plus(x: (i64, i64), y: (i64, i64)) -> (i64, i64) {
    let add = |x: i64, y: i64, none: i64| {
        if x.abs_diff(none) <= 1 || y.abs_diff(none) <= 1 { none } else { x.saturating_add(y) }
    };
    (add(x.0, y.0, i64::MIN), add(x.1, y.1, i64::MAX))
}

impl Size {
    #[inline]
    pub(super) fn key(self) -> Key {
        match self {
            Size::Fixed(value) => (false, value),
            Size::Open(polynomial) => (true, std::ptr::from_ref(polynomial).addr() as i64),
        }
    }

    /// The factor as it stands, with no simplification.
    pub fn of(factor: Factor) -> Size {
        static FACTORS: Mutex<BTreeSet<&Factor>> = Mutex::new(BTreeSet::new());
        Size::from_terms(vec![(vec![intern(&FACTORS, factor)], 1)])
    }

    pub(super) fn from_terms(mut terms: Vec<Term>) -> Size {
        static POLYNOMIALS: Mutex<BTreeSet<&Polynomial>> = Mutex::new(BTreeSet::new());
        terms.iter_mut().for_each(|(factors, _)| factors.sort_by(|x, y| y.cmp(x)));
        terms.sort_by(|(x, _), (y, _)| (y.len(), y).cmp(&(x.len(), x)));
        terms.dedup_by(|term, kept| (term.0 == kept.0).then(|| kept.1 = kept.1.saturating_add(term.1)).is_some());
        terms.retain(|term| term.1 != 0);
        if terms.iter().all(|term| term.0.is_empty()) {
            return Size::Fixed(terms.first().map_or(0, |term| term.1));
        }
        let (mut weight, mut typical, mut range) = (0u32, 0i64, (0, 0));
        for &(ref factors, coefficient) in &terms {
            weight = factors.iter().map(|factor| factor.weight()).fold(weight.saturating_add(1), u32::saturating_add);
            typical =
                typical.saturating_add(factors.iter().map(|x| x.typical()).fold(coefficient, i64::saturating_mul));
            range = plus(range, factors.iter().map(|factor| factor.range()).fold((coefficient, coefficient), times));
        }
        Size::Open(intern(&POLYNOMIALS, Polynomial { weight, terms, typical, range }))
    }

    /// Those with the highest degree come first.
    pub fn terms(self) -> Vec<Term> {
        match self {
            Size::Fixed(0) => Vec::new(),
            Size::Fixed(value) => vec![(Vec::new(), value)],
            Size::Open(polynomial) => polynomial.terms.clone(),
        }
    }

    /// Each distinct factor of its terms.
    pub fn factors(self) -> BTreeSet<&'static Factor> {
        crate::order::tree(self.terms().into_iter().flat_map(|term| term.0))
    }

    /// The factor, if the size is nothing else.
    pub fn sole_factor(self) -> Option<&'static Factor> {
        let Size::Open(polynomial) = self else { return None };
        if let [(factors, 1)] = &polynomial.terms[..]
            && let [only] = factors[..]
        {
            Some(only)
        } else {
            None
        }
    }

    /// `(q, r)` such that the size is `q * divisor + r`, and the divisor's leading term divides none of `r`'s.
    pub fn divide(self, divisor: Size) -> (Size, Size) {
        let (mut quotient, mut rest) = (Size::ZERO, self);
        let Some((lead, by)) = divisor.terms().into_iter().next() else { return (quotient, rest) };
        let divided = |(factors, coefficient): Term| {
            (coefficient.checked_rem(by)? == 0).then_some((without(&factors, &lead)?, coefficient / by))
        };
        for _ in 0..MOST_TERMS {
            let Some(term) = rest.terms().into_iter().find_map(divided) else { break };
            let step = Size::from_terms(vec![term]);
            (quotient, rest) = (quotient + step, rest - step * divisor);
        }
        (quotient, rest)
    }

    /// The size that gives this one when multiplied by `divisor`, if there is one for every call.
    #[inline]
    pub fn exact_quotient(self, divisor: impl Into<Size>) -> Option<Size> {
        const NONE: Size = Size::Fixed(i64::MIN);
        match (self, divisor.into()) {
            (Size::Fixed(x), Size::Fixed(y)) => (x.checked_rem(y)? == 0).then(|| Size::Fixed(x / y)),
            (x, y) => {
                let exact = |x: Size, y| if let (quotient, Size::Fixed(0)) = x.divide(y) { quotient } else { NONE };
                Some(remember(Question::ExactQuotient, x, y, exact)).filter(|&quotient| quotient != NONE)
            }
        }
    }

    pub fn is_multiple_of(self, divisor: impl Into<Size>) -> bool {
        self == 0 || self.exact_quotient(divisor).is_some()
    }

    /// The greatest number that divides it in every call.
    pub fn known_multiple(self) -> u64 {
        self.terms().iter().fold(0, |all, term| gcd(all, term.1)) as u64
    }

    /// A common divisor: the greatest, unless both have an open sum as a proper factor.
    pub fn gcd(self, other: Size) -> Size {
        match (self, other) {
            (Size::Fixed(x), Size::Fixed(y)) => Size::Fixed(gcd(x, y)),
            _ => remember(Question::Gcd, self, other, Size::open_gcd),
        }
    }

    fn open_gcd(self, other: Size) -> Size {
        let number = gcd(self.known_multiple() as i64, other.known_multiple() as i64);
        for (x, y) in [(self, other), (other, self)] {
            let primitive = x.exact_quotient(x.known_multiple()).filter(|x| x.is_open());
            let primitive = primitive.and_then(|x| [x, -x].into_iter().find(|x| x.is_nonnegative()));
            if let Some(part) = primitive.filter(|&part| y.is_multiple_of(part)) {
                return part * number;
            }
        }
        let divides =
            |factor: &Size| factor.is_nonnegative() && [self, other].iter().all(|x| x.is_multiple_of(*factor));
        self.factors().into_iter().map(Factor::size).filter(divides).product::<Size>() * number
    }
}

#[derive(Serialize, Deserialize)]
pub enum Stored {
    Fixed(i64),
    Open(Vec<(Vec<Factor>, i64)>),
}

impl From<Size> for Stored {
    fn from(size: Size) -> Stored {
        let owned = |(factors, coefficient): Term| (factors.into_iter().cloned().collect(), coefficient);
        size.as_int().map_or_else(|| Stored::Open(size.terms().into_iter().map(owned).collect()), Stored::Fixed)
    }
}

impl From<Stored> for Size {
    fn from(stored: Stored) -> Size {
        match stored {
            Stored::Fixed(value) => Size::Fixed(value),
            Stored::Open(terms) => {
                terms.into_iter().map(|(x, by)| x.into_iter().map(Size::of).product::<Size>() * by).sum()
            }
        }
    }
}
