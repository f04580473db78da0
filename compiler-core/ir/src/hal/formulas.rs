//! Spells sizes as a template's formulas, each only once.

use std::collections::BTreeMap;

use super::{Check, Formula, Quantity};
use crate::Size;
use crate::size::Factor;
use crate::tensor::Requirement;

#[derive(Default)]
pub struct Formulas {
    list: Vec<Formula>,
    known: BTreeMap<Formula, Quantity>,
    sizes: BTreeMap<Size, Quantity>,
}

impl Formulas {
    /// Goes on from a template's.
    pub fn after(list: Vec<Formula>) -> Formulas {
        Formulas {
            known: list.iter().copied().zip((1..).map(|number: i64| Quantity(-number))).collect(),
            list,
            sizes: BTreeMap::new(),
        }
    }

    pub fn finish(self) -> Vec<Formula> {
        self.list
    }

    pub fn add(&mut self, formula: Formula) -> Quantity {
        use Formula::*;
        if let Some(value @ 0..) = formula.apply(|operand| operand.fixed().map(|value| value as i64)) {
            return Quantity(value);
        }
        match formula {
            Add(x, Quantity(0)) | Add(Quantity(0), x) | Sub(x, Quantity(0)) => x,
            Mul(x, Quantity(1)) | Mul(Quantity(1), x) | Div(x, Quantity(1)) => x,
            Min(x, y) | Max(x, y) if x == y => x,
            _ => *self.known.entry(formula).or_insert_with(|| {
                self.list.push(formula);
                Quantity(-(self.list.len() as i64))
            }),
        }
    }

    pub fn size(&mut self, size: Size) -> Quantity {
        if let Some(known) = size.fixed().map(Quantity::from).or_else(|| self.sizes.get(&size).copied()) {
            return known;
        }
        let mut sum = Quantity(0);
        for (factors, coefficient) in size.terms() {
            let factors: Vec<Quantity> = factors.into_iter().rev().map(|factor| self.factor(factor)).collect();
            let product = factors.into_iter().fold(Quantity(1), |x, y| self.add(Formula::Mul(x, y)));
            let term = self.add(Formula::Mul(product, coefficient.unsigned_abs().into()));
            sum = self.add(if coefficient < 0 { Formula::Sub(sum, term) } else { Formula::Add(sum, term) });
        }
        self.sizes.insert(size, sum);
        sum
    }

    fn factor(&mut self, factor: &Factor) -> Quantity {
        let (formula, x, y): (fn(Quantity, Quantity) -> Formula, _, _) = match *factor {
            Factor::Symbol(ref symbol) if symbol.is_late() => {
                let value = self.add(Formula::Bound(symbol.axis));
                let [min, max] = [symbol.min.into(), symbol.max.into()].map(|bound| self.size(bound));
                let value = self.add(Formula::Max(value, min));
                return self.add(Formula::Min(value, max));
            }
            Factor::Symbol(ref symbol) => return self.add(Formula::Extent(symbol.input, symbol.axis)),
            Factor::Quotient(x, y) => (Formula::Div, x, y),
            Factor::Min(x, y) => (Formula::Min, x, y),
            Factor::Max(x, y) => (Formula::Max, x, y),
            Factor::Joint(x, y) => (Formula::Joint, x, y),
            Factor::Product(x, y) => (Formula::Mul, x, y),
        };
        let formula = formula(self.size(x), self.size(y));
        self.add(formula)
    }

    pub fn check(&mut self, requirement: &Requirement) -> Check {
        let Requirement { left, relation, right, ref what, location } = *requirement;
        Check {
            left: self.size(left),
            relation,
            right: self.size(right),
            what: what.clone(),
            location,
            inputs: requirement.inputs(),
        }
    }
}
