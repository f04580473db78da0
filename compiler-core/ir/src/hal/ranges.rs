//! Bounds on a template's numbers, over all the shapes that its inputs admit.

use super::{Formula, Quantity, Template};
use crate::size::MAX_OPEN;
use crate::{Extent, Signature};

/// A least and a greatest value for each formula. They hold in every call, though no call need reach them.
pub struct Ranges(Vec<(i64, i64)>);

impl Ranges {
    /// There are none if an input has an extent with no bound, if a size depends on data, or if a formula might overflow.
    pub fn of(template: &Template, signature: &Signature) -> Option<Ranges> {
        let mut ranges = Ranges(Vec::new());
        for &formula in &template.formulas {
            let range = match formula {
                Formula::Extent(input, axis) => {
                    match signature.inputs.get(input as usize)?.ty.shape.get(axis as usize)? {
                        &Extent::Fixed(extent) => (extent as i64, extent as i64),
                        Extent::Open(open) => (open.max < MAX_OPEN).then_some((open.min as i64, open.max as i64))?,
                    }
                }
                Formula::Bound(_) => return None,
                Formula::Add(x, y) => ranges.at_corners(Formula::Add, x, y)?,
                Formula::Sub(x, y) => ranges.at_corners(Formula::Sub, x, y)?,
                Formula::Mul(x, y) => ranges.at_corners(Formula::Mul, x, y)?,
                Formula::Div(x, y) => ranges.at_corners(Formula::Div, x, y)?,
                Formula::Min(x, y) => ranges.at_corners(Formula::Min, x, y)?,
                Formula::Max(x, y) => ranges.at_corners(Formula::Max, x, y)?,
                Formula::Joint(x, y) => {
                    let (x, y) = ranges.get(x).zip(ranges.get(y))?;
                    (x.0.min(y.0), x.1.max(y.1))
                }
            };
            ranges.0.push(range);
        }
        Some(ranges)
    }

    pub fn get(&self, quantity: Quantity) -> Option<(i64, i64)> {
        if quantity.0 >= 0 { Some((quantity.0, quantity.0)) } else { self.0.get(!quantity.0 as usize).copied() }
    }

    /// The greatest that a count can be.
    pub fn most(&self, quantity: Quantity) -> Option<u64> {
        self.get(quantity).map(|(_, most)| most.max(0) as u64)
    }

    /// For an operation that is monotonic in each operand while the other is held.
    fn at_corners(&self, operation: fn(Quantity, Quantity) -> Formula, x: Quantity, y: Quantity) -> Option<(i64, i64)> {
        let (x, y) = self.get(x).zip(self.get(y))?;
        let mut corners = [(x.0, y.0), (x.0, y.1), (x.1, y.0), (x.1, y.1)].into_iter();
        corners.try_fold((i64::MAX, i64::MIN), |(least, most), (x, y)| {
            let value = operation(Quantity(x), Quantity(y)).apply(|operand| Some(operand.0))?;
            Some((least.min(value), most.max(value)))
        })
    }
}
