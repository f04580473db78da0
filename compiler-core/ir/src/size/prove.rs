//! Proves that a size is never negative: by intervals, and by replacing a derived factor with bounds on it.

use super::polynomial::{Question, remember, without};
use super::{Factor, Size};

/// Each replacement may double the work, so larger sizes are judged by their intervals alone.
const MOST_WEIGHT: u32 = 64;
/// Coefficients beyond this could saturate on the way, which would spoil a proof.
const MOST_COEFFICIENT: u64 = 1 << 31;

impl Size {
    #[inline]
    pub fn is_nonnegative(self) -> bool {
        self.range().0 >= 0 || (self.is_open() && self.is_nonnegative_given(Size::ONE))
    }

    #[inline]
    pub fn is_at_most(self, other: impl Into<Size>) -> bool {
        let other = other.into();
        self.range().1 <= other.range().0 || (other - self).is_nonnegative()
    }

    pub fn is_below(self, other: impl Into<Size>) -> bool {
        (self + 1).is_at_most(other)
    }

    /// Whether it differs from `other` in every call.
    pub fn is_never(self, other: impl Into<Size> + Copy) -> bool {
        self.is_below(other) || other.into().is_below(self)
    }

    /// Whether it lies in `0..divisor` in every call in which that range is not empty.
    pub fn is_remainder_of(self, divisor: Size) -> bool {
        self.is_nonnegative_given(divisor) && (divisor - 1 - self).is_nonnegative_given(divisor)
    }

    /// Whether it is not negative in any call in which `positive` is at least 1.
    #[inline]
    pub fn is_nonnegative_given(self, positive: Size) -> bool {
        let positive = if positive.is_open() { positive } else { Size::ONE };
        let prove = |size, positive| Size::Fixed(prove(size, positive).into());
        self.range().0 >= 0 || (self.is_open() && remember(Question::IsNonnegative, self, positive, prove) == 1)
    }
}

fn prove(size: Size, positive: Size) -> bool {
    let is_large =
        size.weight() > MOST_WEIGHT || size.terms().iter().any(|term| term.1.unsigned_abs() > MOST_COEFFICIENT);
    if is_large || (size.typical_int() < 0 && positive.typical_int() > 0) {
        return false;
    }
    let holds = |size: Size| size.is_nonnegative_given(positive);
    // With `x >= least`, `q*x + r` is at least `q*least + r`.
    let at_least = |x: Size, least: i64| {
        let (q, r) = size.divide(x);
        // Dividing by a sum brings in its other factors, so that may be done only once if the proof is to end.
        let left = if x.sole_factor().is_some() { positive } else { positive.exact_quotient(x).unwrap_or(Size::ONE) };
        q != 0 && q.is_nonnegative_given(left) && (q * least + r).is_nonnegative_given(left)
    };
    let mut factors = Vec::from_iter(size.factors());
    if positives(positive).into_iter().any(|x| at_least(x, 1))
        || factors.iter().any(|factor| factor.range().0 > 0 && at_least(factor.size(), factor.range().0))
    {
        return true;
    }
    factors.retain(|factor| !matches!(factor, Factor::Symbol(_) | Factor::Product(..)));
    factors.into_iter().max_by_key(|factor| factor.weight()).is_some_and(|factor| eliminate(size, factor, &holds))
}

/// What must be at least 1 if `size` is: those of its factors that are not negative, and what they leave.
fn positives(size: Size) -> Vec<Size> {
    let (mut found, mut rest) = (Vec::new(), size.exact_quotient(size.known_multiple()).unwrap_or(size));
    for factor in size.factors().into_iter().filter(|factor| factor.range().0 >= 0).map(Factor::size) {
        while let Some(quotient) = rest.exact_quotient(factor) {
            rest = quotient;
            found.push(factor);
        }
    }
    found.extend(rest.is_open().then_some(rest));
    found
}

fn eliminate(size: Size, factor: &'static Factor, holds: &dyn Fn(Size) -> bool) -> bool {
    let (q, r) = size.divide(factor.size());
    if q.terms().iter().any(|term| without(&term.0, &[factor]).is_some()) {
        return false;
    }
    let with = |value: Size| holds(q * value + r);
    match *factor {
        // A whole number that exceeds -1 is not negative.
        Factor::Quotient(x, Size::Fixed(by)) if holds(q) => {
            holds(q * (x - (by - 1)) + r * by + (by - 1)) || with(factor.range().0.into())
        }
        Factor::Quotient(x, Size::Fixed(by)) => holds(-q) && holds(q * x + r * by + (by - 1)),
        Factor::Quotient(x, _) => x.is_nonnegative() && with(Size::ZERO) && with(x),
        Factor::Min(x, y) if holds(-q) => with(x) || with(y),
        Factor::Max(x, y) if holds(q) => with(x) || with(y),
        Factor::Min(x, y) | Factor::Max(x, y) | Factor::Joint(x, y) => with(x) && with(y),
        Factor::Symbol(_) | Factor::Product(..) => false,
    }
}
