//! Index arithmetic: sums of variables, quotients and remainders, which know their range.
//!
//! An [`Index`] is simplified as it is built, so a reshape followed by its inverse leaves no trace, and a vector's
//! lanes can be seen to be contiguous by reading off a coefficient.
//!
//! Coefficients, divisors and bounds are [`Size`]s. What is said of an index holds in every call in which its space
//! has a point, so each divisor is then at least 1.

mod map;
mod simplify;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::{Add, Mul, Sub};

pub use map::{axes, delinearize, linearize, strides};

use crate::Size;

/// What a variable stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    /// The coordinate along an axis of an iteration space.
    Axis(u32),
    /// An integer known only at run time, clamped to the variable's range. Each level says how these are numbered.
    Value(u32),
}

/// A variable with its inclusive range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Var {
    pub name: Name,
    pub min: Size,
    pub max: Size,
}

/// A part of a sum. A dividend is never negative, and a divisor is not the constant 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    Var(Var),
    Div(Index, Size),
    Mod(Index, Size),
}

/// `constant + Σ coefficient · atom`, with the atoms in order and no coefficient zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index {
    terms: Vec<(Atom, Size)>,
    constant: Size,
}

impl Atom {
    /// The least and greatest value.
    pub fn range(&self) -> (Size, Size) {
        match self {
            Atom::Var(var) => (var.min, var.max),
            Atom::Div(dividend, divisor) => {
                let (min, max) = dividend.range();
                (min.whole_part(*divisor), max / divisor)
            }
            Atom::Mod(_, divisor) => (Size::ZERO, *divisor - 1),
        }
    }

    pub fn uses(&self, wanted: &impl Fn(Name) -> bool) -> bool {
        match self {
            Atom::Var(var) => wanted(var.name),
            Atom::Div(dividend, _) | Atom::Mod(dividend, _) => dividend.terms.iter().any(|(atom, _)| atom.uses(wanted)),
        }
    }
}

impl Index {
    pub fn constant(value: impl Into<Size>) -> Index {
        Index { terms: Vec::new(), constant: value.into() }
    }

    /// The coordinate along an axis of this extent.
    pub fn axis(axis: usize, extent: impl Into<Size>) -> Index {
        Index::var(Var { name: Name::Axis(axis as u32), min: Size::ZERO, max: extent.into() - 1 })
    }

    /// Run-time value `number`, clamped to `min..=max`.
    pub fn value(number: usize, min: impl Into<Size>, max: impl Into<Size>) -> Index {
        Index::var(Var { name: Name::Value(number as u32), min: min.into(), max: max.into() })
    }

    pub fn var(var: Var) -> Index {
        if var.max.is_at_most(var.min) { Index::constant(var.min) } else { Index::atom(Atom::Var(var)) }
    }

    fn atom(atom: Atom) -> Index {
        Index { terms: vec![(atom, Size::ONE)], constant: Size::ZERO }
    }

    pub fn terms(&self) -> &[(Atom, Size)] {
        &self.terms
    }

    /// The constant part of the sum.
    pub fn offset(&self) -> Size {
        self.constant
    }

    pub fn as_constant(&self) -> Option<Size> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The least and greatest value, or bounds on them.
    pub fn range(&self) -> (Size, Size) {
        self.terms.iter().fold((self.constant, self.constant), |(min, max), (atom, coefficient)| {
            let (low, high) = atom.range();
            let (a, b) = (low * coefficient, high * coefficient);
            match coefficient {
                _ if coefficient.is_nonnegative() => (min + a, max + b),
                _ if coefficient.is_at_most(0) => (min + b, max + a),
                _ => (min + a.min(b), max + a.max(b)),
            }
        })
    }

    /// Whether the index is certain to lie in `0..extent`.
    pub fn is_within(&self, extent: impl Into<Size>) -> bool {
        let (min, max) = self.range();
        min.is_nonnegative() && max.is_below(extent)
    }

    /// Whether it depends on the shapes of the inputs, other than through the ranges of its variables.
    pub fn is_open(&self) -> bool {
        self.has_size(Size::is_open)
    }

    /// Whether a size that its text shows is `wanted`. The range of an axis is not shown.
    pub fn has_size(&self, wanted: fn(Size) -> bool) -> bool {
        let is_within = |atom: &Atom| match atom {
            Atom::Var(var) => matches!(var.name, Name::Value(_)) && (wanted(var.min) || wanted(var.max)),
            Atom::Div(x, by) | Atom::Mod(x, by) => wanted(*by) || x.has_size(wanted),
        };
        wanted(self.constant) || self.terms.iter().any(|(atom, coefficient)| wanted(*coefficient) || is_within(atom))
    }

    /// Every mention of a variable, in order.
    pub fn vars(&self) -> Vec<Var> {
        let mut found = Vec::new();
        for (atom, _) in &self.terms {
            match atom {
                Atom::Var(var) => found.push(*var),
                Atom::Div(dividend, _) | Atom::Mod(dividend, _) => found.extend(dividend.vars()),
            }
        }
        found
    }

    pub fn uses(&self, name: Name) -> bool {
        self.uses_any(|other| other == name)
    }

    pub fn uses_any(&self, wanted: impl Fn(Name) -> bool) -> bool {
        self.terms.iter().any(|(atom, _)| atom.uses(&wanted))
    }

    /// How far the index moves with each step of `name`, if that is always the same.
    pub fn stride(&self, name: Name) -> Option<Size> {
        let mut using = self.terms.iter().filter(|(atom, _)| atom.uses(&|other| other == name));
        using.try_fold(Size::ZERO, |sum, (atom, coefficient)| matches!(atom, Atom::Var(_)).then(|| sum + coefficient))
    }

    /// The number of atoms, nested ones included.
    pub fn size(&self) -> usize {
        let size = |atom: &Atom| match atom {
            Atom::Var(_) => 1,
            Atom::Div(dividend, _) | Atom::Mod(dividend, _) => 1 + dividend.size(),
        };
        self.terms.iter().map(|(atom, _)| size(atom)).sum()
    }

    /// Replaces every variable, and simplifies.
    pub fn substitute(&self, with: &impl Fn(Var) -> Index) -> Index {
        self.rebuilt(with, &|size| size)
    }

    /// Replaces every size, and simplifies.
    pub fn map_sizes(&self, new: &dyn Fn(Size) -> Size) -> Index {
        self.rebuilt(&|var| Index::var(Var { min: new(var.min), max: new(var.max), ..var }), new)
    }

    fn rebuilt(&self, with: &dyn Fn(Var) -> Index, new: &dyn Fn(Size) -> Size) -> Index {
        let parts = self.terms.iter().map(|(atom, coefficient)| {
            let replaced = match atom {
                Atom::Var(var) => with(*var),
                Atom::Div(dividend, divisor) => dividend.rebuilt(with, new).quotient(new(*divisor)),
                Atom::Mod(dividend, divisor) => dividend.rebuilt(with, new).remainder(new(*divisor)),
            };
            replaced * new(*coefficient)
        });
        parts.sum::<Index>() + new(self.constant)
    }

    /// The index at `point`, which has a coordinate for each axis.
    pub fn at(&self, point: &[Index]) -> Index {
        self.substitute(&|var| match var.name {
            Name::Axis(axis) => point[axis as usize].clone(),
            Name::Value(_) => Index::var(var),
        })
    }

    /// Replaces one variable.
    pub fn with(&self, name: Name, replacement: &Index) -> Index {
        self.substitute(&|var| if var.name == name { replacement.clone() } else { Index::var(var) })
    }

    /// The index's value, with open sizes at their typical ones. What `value_of` gives is clamped to the variable's range.
    pub fn eval(&self, value_of: &impl Fn(Name) -> i64) -> i64 {
        self.terms.iter().fold(self.constant.typical_int(), |sum, (atom, coefficient)| {
            let value = match atom {
                Atom::Var(var) => value_of(var.name).min(var.max.typical_int()).max(var.min.typical_int()),
                Atom::Div(dividend, divisor) => dividend.eval(value_of) / divisor.typical() as i64,
                Atom::Mod(dividend, divisor) => dividend.eval(value_of) % divisor.typical() as i64,
            };
            sum + value * coefficient.typical_int()
        })
    }
}

impl Add for Index {
    type Output = Index;
    fn add(self, other: Index) -> Index {
        [self, other].into_iter().sum()
    }
}

impl<T: Into<Size>> Add<T> for Index {
    type Output = Index;
    fn add(self, constant: T) -> Index {
        Index { constant: self.constant + constant, ..self }
    }
}

impl Sub for Index {
    type Output = Index;
    fn sub(self, other: Index) -> Index {
        self + other * -1
    }
}

impl<T: Into<Size>> Mul<T> for Index {
    type Output = Index;
    fn mul(mut self, factor: T) -> Index {
        let factor = factor.into();
        if factor == 0 {
            return Index::default();
        }
        self.terms.iter_mut().for_each(|(_, coefficient)| *coefficient *= factor);
        Index { constant: self.constant * factor, ..self }
    }
}

/// As in `2*i0 + (i1 + 1)/4 + i1%4 + v0{0..9} - 3`. An axis's range goes without saying.
impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let signed = |value: Size, first: bool| {
            let negative = value.as_int().is_some_and(i64::is_negative);
            (
                [[" + ", " - "], ["", "-"]][usize::from(first)][usize::from(negative)],
                if negative { -value } else { value },
            )
        };
        for (position, (atom, coefficient)) in self.terms.iter().enumerate() {
            let (sign, factor) = signed(*coefficient, position == 0);
            match atom {
                Atom::Var(_) if factor == 1 => write!(f, "{sign}{atom}")?,
                Atom::Var(_) => write!(f, "{sign}{factor}*{atom}")?,
                _ if factor == 1 && sign != "-" => write!(f, "{sign}{atom}")?,
                _ => write!(f, "{sign}{factor}*({atom})")?,
            }
        }
        if self.constant != 0 || self.terms.is_empty() {
            let (sign, magnitude) = signed(self.constant, self.terms.is_empty());
            write!(f, "{sign}{magnitude}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (dividend, symbol, divisor) = match self {
            Atom::Var(Var { name: Name::Axis(axis), .. }) => return write!(f, "i{axis}"),
            Atom::Var(Var { name: Name::Value(number), min, max }) => return write!(f, "v{number}{{{min}..{max}}}"),
            Atom::Div(dividend, divisor) => (dividend, '/', divisor),
            Atom::Mod(dividend, divisor) => (dividend, '%', divisor),
        };
        match dividend.sole_atom() {
            Some(atom) => write!(f, "{atom}{symbol}{divisor}"),
            None => write!(f, "({dividend}){symbol}{divisor}"),
        }
    }
}
