//! Quotients, minima, maxima and broadcasts. Each becomes a factor of its own only if it does not simplify.

use super::polynomial::{Question, Term, gcd, remember, times};
use super::{Factor, Size};
use crate::order::Order;

impl Factor {
    pub fn size(&'static self) -> Size {
        Size::from_terms(vec![(vec![self], 1)])
    }

    pub fn operands(&self) -> Vec<Size> {
        match *self {
            Factor::Symbol(_) => Vec::new(),
            Factor::Quotient(x, y)
            | Factor::Min(x, y)
            | Factor::Max(x, y)
            | Factor::Joint(x, y)
            | Factor::Product(x, y) => {
                vec![x, y]
            }
        }
    }

    /// The same operation on other operands.
    pub(super) fn rebuilt(&'static self, new: impl Fn(Size) -> Size) -> Size {
        match *self {
            Factor::Symbol(_) => self.size(),
            Factor::Quotient(x, y) => new(x) / new(y),
            Factor::Min(x, y) => new(x).min(new(y)),
            Factor::Max(x, y) => new(x).max(new(y)),
            Factor::Joint(x, y) => new(x).joint(new(y)),
            Factor::Product(x, y) => new(x) * new(y),
        }
    }

    pub fn weight(&self) -> u32 {
        self.operands().into_iter().map(Size::weight).fold(1, u32::saturating_add)
    }

    pub(super) fn typical(&self) -> i64 {
        match *self {
            Factor::Symbol(ref symbol) => symbol.typical as i64,
            Factor::Quotient(x, y) => x.typical_int().div_euclid(y.typical_int().max(1)),
            Factor::Min(x, y) => x.typical_int().min(y.typical_int()),
            Factor::Max(x, y) | Factor::Joint(x, y) => x.typical_int().max(y.typical_int()),
            Factor::Product(x, y) => x.typical_int().saturating_mul(y.typical_int()),
        }
    }

    pub(super) fn range(&self) -> (i64, i64) {
        let both = |x: Size, y: Size, low: fn(i64, i64) -> i64, high: fn(i64, i64) -> i64| {
            (low(x.range().0, y.range().0), high(x.range().1, y.range().1))
        };
        match *self {
            Factor::Symbol(ref symbol) => (symbol.min, symbol.max as i64),
            Factor::Quotient(x, y) => {
                let ((min, max), (least, most)) = (x.range(), (y.range().0.max(1), y.range().1.max(1)));
                let divided = |x: i64, y: i64| if x.unsigned_abs() >= i64::MAX as u64 { x } else { x.div_euclid(y) };
                (divided(min, if min < 0 { least } else { most }), divided(max, if max < 0 { most } else { least }))
            }
            Factor::Min(x, y) => both(x, y, i64::min, i64::min),
            Factor::Max(x, y) => both(x, y, i64::max, i64::max),
            Factor::Joint(x, y) => both(x, y, i64::min, i64::max),
            Factor::Product(x, y) => times(x.range(), y.range()),
        }
    }
}

pub fn quotient(dividend: Size, divisor: Size) -> Size {
    let Size::Fixed(by) = divisor else {
        let (whole, rest) = dividend.divide(divisor);
        return match () {
            _ if rest.is_remainder_of(divisor) => whole,
            _ if (rest + divisor).is_remainder_of(divisor) => whole - 1,
            _ => whole + Size::of(Factor::Quotient(rest, divisor)),
        };
    };
    let scaled = |size: Size, part: &dyn Fn(i64) -> i64| {
        Size::from_terms(size.terms().into_iter().map(|(factors, coefficient)| (factors, part(coefficient))).collect())
    };
    let (whole, rest) = (scaled(dividend, &|n| n.div_euclid(by)), scaled(dividend, &|n| n.rem_euclid(by)));
    let common = rest.terms().iter().filter(|term| !term.0.is_empty()).fold(by, |all, term| gcd(all, term.1));
    if common > 1 {
        return whole + scaled(rest, &|n| n / common) / (by / common);
    }
    if rest.range().0.div_euclid(by) == rest.range().1.div_euclid(by) {
        return whole + rest.range().0.div_euclid(by);
    }
    // Halving twice is one division, whichever layers did it.
    let nested = |(factors, coefficient): Term| match factors[..] {
        [inner @ &Factor::Quotient(x, Size::Fixed(first))]
            if coefficient == 1 && first.saturating_mul(by) < 1 << 31 =>
        {
            Some((x + (rest - inner.size()) * first) / (first * by))
        }
        _ => None,
    };
    whole + rest.terms().into_iter().find_map(nested).unwrap_or_else(|| Size::of(Factor::Quotient(rest, divisor)))
}

impl Size {
    pub fn min(self, other: impl Into<Size>) -> Size {
        match other.into() {
            other if self.is_at_most(other) => self,
            other if other.is_at_most(self) => other,
            other => Size::of(Factor::Min(Ord::max(self, other), Ord::min(self, other))),
        }
    }

    pub fn max(self, other: impl Into<Size>) -> Size {
        match other.into() {
            other if self.is_at_most(other) => other,
            other if other.is_at_most(self) => self,
            other => Size::of(Factor::Max(Ord::max(self, other), Ord::min(self, other))),
        }
    }

    pub fn abs(self) -> Size {
        self.max(-self)
    }

    /// 1 in the calls in which it does not exceed `other`, and 0 in the others.
    pub fn one_if_at_most(self, other: impl Into<Size>) -> Size {
        match other.into() {
            other if self.is_at_most(other) => Size::ONE,
            other if other.is_below(self) => Size::ZERO,
            other => (other - self + 1).min(1).max(0),
        }
    }

    /// What two extents broadcast to, given that they are equal or that one is 1.
    pub fn joint(self, other: Size) -> Size {
        if self == other { self } else { remember(Question::Joint, self, other, Size::new_joint) }
    }

    fn new_joint(self, other: Size) -> Size {
        let mut all = [self.joined(), other.joined()].concat();
        all.retain(|&size| size != 1);
        all.order_by(|&size| size);
        all.dedup();
        match all.first() {
            None => Size::ONE,
            Some(&first) if !first.is_open() => first,
            Some(&first) => all[1..].iter().fold(first, |joint, &next| Size::of(Factor::Joint(joint, next))),
        }
    }

    /// The extents that were broadcast to make this one.
    pub fn joined(self) -> Vec<Size> {
        match self.sole_factor() {
            Some(Factor::Joint(x, y)) => [x.joined(), y.joined()].concat(),
            _ => vec![self],
        }
    }

    /// A quotient that leaves no negative remainder, and that is rounded down further if that keeps it simple.
    pub fn whole_part(self, divisor: Size) -> Size {
        let floor = self / divisor;
        if floor.is_open() { remember(Question::WholePart, self, divisor, Size::open_whole_part) } else { floor }
    }

    fn open_whole_part(self, divisor: Size) -> Size {
        let floor = self / divisor;
        if floor.factors().is_subset(&self.factors()) {
            return floor;
        }
        let constant = self.terms().last().filter(|term| term.0.is_empty()).map_or(0, |term| term.1);
        let whole = self.divide(divisor).0;
        let choices = [whole, whole + constant.div_euclid(divisor.range().1.max(1)), Size::ZERO];
        choices.into_iter().find(|&whole| (self - whole * divisor).is_nonnegative_given(divisor)).unwrap_or(floor)
    }
}
