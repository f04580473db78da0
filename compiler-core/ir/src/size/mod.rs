//! Sizes: whole numbers that may depend on the shapes of a call's inputs, or on numbers that the call computes.
//!
//! A [`Size`] is a polynomial over [`Symbol`]s, and over the quotients, minima and maxima that do not cancel. It is kept
//! in one normal form, so `==` means "equal for every call". A model of fixed shape has only constants.
//!
//! Two kinds of question are kept apart. The `is_` methods say what is provable, and decide correctness: `false` means
//! only "not known". [`Size::typical`] says what to expect, and may decide nothing but cost. `Ord` is for maps, and does
//! not compare the values of open sizes.

mod derived;
mod polynomial;
mod prove;
#[cfg(test)]
mod tests;
mod text;

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::iter::{Product, Sum};
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Rem, Sub, SubAssign};

pub use polynomial::{Factor, Polynomial};
use polynomial::{Question, remember};
use serde::{Deserialize, Serialize};

use crate::order::Order;

/// The greatest extent of an open axis, and the most elements of a tensor that has one.
pub const MAX_OPEN: u64 = i32::MAX as u64;

/// An array of sizes, from sizes and integers alike.
#[macro_export]
macro_rules! sizes {
    ($($size:expr),* $(,)?) => { [$($crate::Size::from($size)),*] };
}

/// Arithmetic on it saturates. `/` rounds down, and takes the divisor to be at least 1.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(into = "polynomial::Stored", from = "polynomial::Stored")]
pub enum Size {
    Fixed(i64),
    Open(&'static Polynomial),
}

/// The extent of one axis of one input or, if `input` is [`Symbol::DATA`], the number `axis` of those that
/// [`Op::Bind`](crate::tensor::Op::Bind) gives values. Such a symbol is late, and so is any size that has one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Symbol {
    pub input: u32,
    pub axis: u32,
    /// What the model calls it, which may be any text.
    pub label: String,
    /// A word that no other symbol of the function has.
    pub name: String,
    /// Only a late symbol may be negative.
    pub min: i64,
    pub max: u64,
    pub typical: u64,
}

impl Symbol {
    pub const DATA: u32 = u32::MAX;

    pub fn is_late(&self) -> bool {
        self.input == Symbol::DATA
    }
}

impl Size {
    pub const ZERO: Size = Size::Fixed(0);
    pub const ONE: Size = Size::Fixed(1);

    pub fn symbol(symbol: Symbol) -> Size {
        Size::of(Factor::Symbol(symbol))
    }

    /// Each of the numbers as a size.
    pub fn all(numbers: &[u64]) -> Vec<Size> {
        numbers.iter().map(|&number| number.into()).collect()
    }

    pub fn is_open(self) -> bool {
        matches!(self, Size::Open(_))
    }

    pub fn as_int(self) -> Option<i64> {
        if let Size::Fixed(value) = self { Some(value) } else { None }
    }

    /// The number, if it is the same in every call and not negative.
    pub fn fixed(self) -> Option<u64> {
        self.as_int()?.try_into().ok()
    }

    /// The value when every symbol has its typical one.
    #[inline]
    pub fn typical_int(self) -> i64 {
        match self {
            Size::Fixed(value) => value,
            Size::Open(polynomial) => polynomial.typical,
        }
    }

    /// The magnitude of that. For an open size it is at least 1, so a cost model may divide by it.
    pub fn typical(self) -> u64 {
        self.typical_int().unsigned_abs().max(self.is_open().into())
    }

    /// Bounds on the least and greatest value.
    pub fn range(self) -> (i64, i64) {
        match self {
            Size::Fixed(value) => (value, value),
            Size::Open(polynomial) => polynomial.range,
        }
    }

    /// How many parts it has when it is written out.
    pub fn weight(self) -> u32 {
        match self {
            Size::Fixed(_) => 1,
            Size::Open(polynomial) => polynomial.weight,
        }
    }

    pub fn div_ceil(self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        self.exact_quotient(divisor).unwrap_or_else(|| (self - 1) / divisor + 1)
    }

    pub fn next_multiple_of(self, unit: impl Into<Size> + Copy) -> Size {
        self.div_ceil(unit) * unit
    }

    /// The symbols that it depends on, in order.
    pub fn symbols(self) -> Vec<&'static Symbol> {
        let mut found = Vec::new();
        for factor in self.factors() {
            match factor {
                Factor::Symbol(symbol) => found.push(symbol),
                _ => found.extend(factor.operands().into_iter().flat_map(Size::symbols)),
            }
        }
        found.order_by(|&symbol| symbol);
        found.dedup();
        found
    }

    /// Replaces each factor that `with` has a value for, within other factors too, and simplifies.
    pub fn substitute(self, with: &dyn Fn(&'static Factor) -> Option<Size>) -> Size {
        let Size::Open(Polynomial { terms, .. }) = self else { return self };
        let replace = |&factor: &&'static Factor| {
            with(factor).unwrap_or_else(|| factor.rebuilt(|operand| operand.substitute(with)))
        };
        match self.has(&|factor| with(factor).is_some()) {
            true => terms
                .iter()
                .map(|(factors, coefficient)| factors.iter().map(replace).product::<Size>() * *coefficient)
                .sum(),
            false => self,
        }
    }

    /// Whether it has such a factor, within others too.
    fn has(self, wanted: &dyn Fn(&'static Factor) -> bool) -> bool {
        let Size::Open(Polynomial { terms, .. }) = self else { return false };
        let is_within = |factor: &Factor| factor.operands().into_iter().any(|operand| operand.has(wanted));
        terms.iter().flat_map(|term| &term.0).any(|&factor| wanted(factor) || is_within(factor))
    }

    pub fn is_late(self) -> bool {
        self.has(&|factor| matches!(factor, Factor::Symbol(symbol) if symbol.is_late()))
    }

    /// The size while the late symbols have these values, or else 0.
    pub fn given(self, bound: &[i32]) -> Size {
        self.substitute(&|factor| match factor {
            Factor::Symbol(symbol) if symbol.is_late() => {
                Some(Size::from(bound.get(symbol.axis as usize).copied().unwrap_or(0)).max(symbol.min).min(symbol.max))
            }
            _ => None,
        })
    }

    /// The size in a call whose inputs have these shapes.
    pub fn at(self, shapes: &[&[u64]]) -> Size {
        self.substitute(&|factor| match factor {
            Factor::Symbol(symbol) if !symbol.is_late() => {
                Some(shapes[symbol.input as usize][symbol.axis as usize].into())
            }
            _ => None,
        })
    }
}

impl Default for Size {
    fn default() -> Size {
        Size::ZERO
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Size {
            #[inline]
            fn from(value: $integer) -> Size {
                Size::Fixed((value as i128).clamp(i64::MIN.into(), i64::MAX.into()) as i64)
            }
        }
    )*};
}

from_integers!(i32, u32, i64, u64, usize, i128);

impl From<&Size> for Size {
    fn from(size: &Size) -> Size {
        *size
    }
}

impl<T: Into<Size> + Copy> PartialEq<T> for Size {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        self.key() == (*other).into().key()
    }
}

impl Eq for Size {}

impl Hash for Size {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl Ord for Size {
    #[inline]
    fn cmp(&self, other: &Size) -> Ordering {
        match (self, other) {
            (Size::Fixed(x), Size::Fixed(y)) => x.cmp(y),
            (Size::Open(x), Size::Open(y)) if self != other => x.cmp(y),
            _ => self.is_open().cmp(&other.is_open()),
        }
    }
}

impl PartialOrd for Size {
    fn partial_cmp(&self, other: &Size) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Into<Size>> Add<T> for Size {
    type Output = Size;

    #[inline]
    fn add(self, other: T) -> Size {
        match (self, other.into()) {
            (Size::Fixed(x), Size::Fixed(y)) => Size::Fixed(x.saturating_add(y)),
            (x, Size::Fixed(0)) | (Size::Fixed(0), x) => x,
            (x, y) => remember(Question::Sum, x, y, polynomial::sum),
        }
    }
}

impl<T: Into<Size>> Mul<T> for Size {
    type Output = Size;

    #[inline]
    fn mul(self, other: T) -> Size {
        match (self, other.into()) {
            (Size::Fixed(x), Size::Fixed(y)) => Size::Fixed(x.saturating_mul(y)),
            (x, Size::Fixed(1)) | (Size::Fixed(1), x) => x,
            (x, y) => remember(Question::Product, x, y, polynomial::product),
        }
    }
}

impl<T: Into<Size>> Div<T> for Size {
    type Output = Size;

    #[inline]
    fn div(self, other: T) -> Size {
        match (self, other.into()) {
            (x, Size::Fixed(..=1)) => x,
            (Size::Fixed(x), Size::Fixed(y)) => Size::Fixed(x.div_euclid(y)),
            (x, y) => remember(Question::Quotient, x, y, derived::quotient),
        }
    }
}

impl<T: Into<Size>> Rem<T> for Size {
    type Output = Size;

    fn rem(self, other: T) -> Size {
        let divisor = other.into();
        self - self / divisor * divisor
    }
}

impl Neg for Size {
    type Output = Size;

    #[inline]
    fn neg(self) -> Size {
        self * -1
    }
}

impl<T: Into<Size>> Sub<T> for Size {
    type Output = Size;

    #[inline]
    fn sub(self, other: T) -> Size {
        self + -other.into()
    }
}

macro_rules! assigning {
    ($($operator:ident $method:ident $sign:tt),*) => {$(
        impl<T: Into<Size>> $operator<T> for Size {
            fn $method(&mut self, other: T) {
                *self = *self $sign other;
            }
        }
    )*};
}

assigning!(AddAssign add_assign +, SubAssign sub_assign -, MulAssign mul_assign *, DivAssign div_assign /);

impl<T: Into<Size>> Sum<T> for Size {
    fn sum<I: Iterator<Item = T>>(terms: I) -> Size {
        terms.fold(Size::ZERO, Add::add)
    }
}

impl<T: Into<Size>> Product<T> for Size {
    fn product<I: Iterator<Item = T>>(factors: I) -> Size {
        factors.fold(Size::ONE, Mul::mul)
    }
}

/// The typical value of each.
pub fn typical(sizes: &[Size]) -> Vec<u64> {
    sizes.iter().map(|size| size.typical()).collect()
}

/// The numbers, if all are fixed.
pub fn fixed(sizes: &[Size]) -> Option<Vec<u64>> {
    sizes.iter().map(|size| size.fixed()).collect()
}
