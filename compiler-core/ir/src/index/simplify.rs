//! The rules that keep sums, quotients and remainders in their simplest form.

use std::iter::Sum;

use super::{Atom, Index};
use crate::Size;
use crate::order::Order;

impl Sum for Index {
    fn sum<I: Iterator<Item = Index>>(parts: I) -> Index {
        let mut sum = merge(parts);
        while let Some(simpler) = sum.recombined() {
            sum = simpler;
        }
        sum
    }
}

/// Adds, collecting like terms.
fn merge(parts: impl IntoIterator<Item = Index>) -> Index {
    let mut sum = Index::default();
    for part in parts {
        sum.terms.extend(part.terms);
        sum.constant += part.constant;
    }
    sum.terms.sort();
    sum.terms.dedup_by(|(atom, coefficient), (kept, total)| {
        let alike = atom == kept;
        if alike {
            *total += *coefficient;
        }
        alike
    });
    sum.terms.retain(|&(_, coefficient)| coefficient != 0);
    sum
}

/// Only an empty space has a divisor of 0.
fn as_divisor(size: impl Into<Size>) -> Size {
    Some(size.into()).filter(|size| !size.is_at_most(1)).unwrap_or(Size::ONE)
}

impl Index {
    /// Divides, rounding down.
    pub fn quotient(&self, divisor: impl Into<Size>) -> Index {
        let divisor = as_divisor(divisor);
        let (whole, rest) = self.split(divisor);
        if rest.stays_below(divisor) {
            return whole;
        }
        if let Some((factor, coarse, _)) = rest.common_factor(divisor) {
            return whole + coarse.quotient(divisor / factor);
        }
        let quotient = match rest.sole_atom() {
            Some(Atom::Div(x, inner)) => x.quotient(*inner * divisor),
            Some(Atom::Mod(x, modulus)) if modulus.is_multiple_of(divisor) => {
                x.quotient(divisor).remainder(*modulus / divisor)
            }
            _ => Index::atom(Atom::Div(rest, divisor)),
        };
        whole + quotient
    }

    /// What [`Index::quotient`] leaves: a value in `0..divisor`.
    pub fn remainder(&self, divisor: impl Into<Size>) -> Index {
        let divisor = as_divisor(divisor);
        let (_, rest) = self.split(divisor);
        if rest.stays_below(divisor) {
            return rest;
        }
        if let Some((factor, coarse, fine)) = rest.common_factor(divisor) {
            return merge([coarse.remainder(divisor / factor) * factor, fine]);
        }
        match rest.sole_atom() {
            Some(Atom::Mod(x, modulus)) if modulus.is_multiple_of(divisor) => x.remainder(divisor),
            _ => Index::atom(Atom::Mod(rest, divisor)),
        }
    }

    /// The atom, if the index is nothing else.
    pub fn sole_atom(&self) -> Option<&Atom> {
        match &self.terms[..] {
            [(atom, Size::Fixed(1))] if self.constant == 0 => Some(atom),
            _ => None,
        }
    }

    fn stays_below(&self, divisor: Size) -> bool {
        (divisor - 1 - self.range().1).is_nonnegative_given(divisor)
    }

    /// Writes the index as `whole * divisor + rest`, where the least value of `rest` is small and not negative.
    fn split(&self, divisor: Size) -> (Index, Index) {
        let (mut whole, mut rest) = (Index::default(), Index::constant(self.constant));
        for (atom, coefficient) in &self.terms {
            match coefficient.exact_quotient(divisor) {
                Some(quotient) => whole.terms.push((atom.clone(), quotient)),
                None => rest.terms.push((atom.clone(), *coefficient)),
            }
        }
        let carry = rest.range().0.whole_part(divisor);
        (whole + carry, rest + -carry * divisor)
    }

    /// Writes the index as `coarse * factor + fine`, with `fine` in `0..factor`, for the largest proper factor of
    /// `divisor` that allows it. `fine` then cannot affect the quotient.
    fn common_factor(&self, divisor: Size) -> Option<(Size, Index, Index)> {
        let mut factors: Vec<Size> = self.terms.iter().map(|&(_, coefficient)| coefficient.gcd(divisor)).collect();
        factors.retain(|&factor| factor != 1);
        factors.extend(factors.iter().copied().reduce(Size::gcd));
        factors.order_by(|factor| factor.typical());
        factors.into_iter().rev().filter(|&factor| !factor.is_at_most(1) && factor != divisor).find_map(|factor| {
            let (coarse, fine) = self.split(factor);
            fine.stays_below(factor).then_some((factor, coarse, fine))
        })
    }

    /// Joins one pair of digits: `x/d*d + x%d` is `x`, and `x/d%m*d + x%d` is `x%(d*m)`.
    fn recombined(&self) -> Option<Index> {
        self.terms.iter().find_map(|(low, scale)| {
            let Atom::Mod(dividend, divisor) = low else { return None };
            let (d, high_scale) = (*divisor, *scale * divisor);
            self.terms.iter().filter(|&&(_, coefficient)| coefficient == high_scale).find_map(|(partner, _)| {
                let (quotient, modulus) = match partner {
                    Atom::Mod(quotient, modulus) => (quotient.clone(), Some(*modulus)),
                    _ => (Index::atom(partner.clone()), None),
                };
                // Each digit has dropped the terms of `x` that it does not need, so either may be the one to tell.
                [Some(dividend.clone()), quotient.undivided(*divisor)].into_iter().flatten().find_map(|x| {
                    let (high, joined) = match modulus {
                        Some(m) => (x.quotient(d).remainder(m), x.remainder(d * m)),
                        None => (x.quotient(d), x.clone()),
                    };
                    if high.terms.iter().all(|(atom, _)| atom != partner) {
                        return None;
                    }
                    let sum = merge([self.clone(), joined * *scale, high * -high_scale, x.remainder(d) * -*scale]);
                    (sum.size() < self.size()).then_some(sum)
                })
            })
        })
    }

    /// An index whose quotient by `divisor` is this one, if this one ends in such a division.
    fn undivided(&self, divisor: Size) -> Option<Index> {
        self.terms.iter().find_map(|term| match term {
            (atom @ Atom::Div(x, by), Size::Fixed(1)) if by.is_multiple_of(divisor) => {
                let whole = merge([self.clone(), Index::atom(atom.clone()) * -1]);
                Some(merge([whole * divisor, x.quotient(*by / divisor)]))
            }
            _ => None,
        })
    }
}
