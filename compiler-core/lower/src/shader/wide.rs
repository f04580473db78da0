//! Integers of 64 bits, as two words of 32. Most are indices, whose high words the builder then drops.

use std::ops::{Add, Mul, Neg, Sub};

use davit_ir::DType::{self, F32, I32, U32, U64};
use davit_ir::scalar::{Comparison, ScalarOp};

use super::narrow;
use crate::legalize::term::{Term, iterate, rarely};

const WORD: f64 = (1u64 << 32) as f64;

/// Both words are `U32`, whatever the sign.
#[derive(Clone, Copy)]
struct Pair<'a> {
    low: Term<'a>,
    high: Term<'a>,
}

/// A primitive whose last operand or whose result is a pair. `words` are those of all operands, in order.
pub fn apply<'a>(op: ScalarOp, words: &[Term<'a>], dtype: DType) -> Vec<Term<'a>> {
    use ScalarOp::*;
    if let (Convert(_), &[x]) = (op, words) {
        return Pair::of(x).words();
    }
    let pair = |at: usize| Pair { low: words[at], high: words[at + 1] };
    let (x, y, signed) = (pair(usize::from(op == Select)), pair(words.len() - 2), dtype.is_signed());
    let result = match op {
        Convert(F32) => return vec![x.to_float(signed)],
        Convert(to) if to.bits() < 64 => return vec![narrow::convert(x.low, U32, to)],
        Compare(how) => return vec![x.compare(how, y, signed)],
        Convert(_) | Bitcast(_) => x,
        Select => y.unless(words[0], x),
        Neg => -x,
        Abs => x.magnitude(signed),
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div | Rem => {
            let [quotient, rest] = x.magnitude(signed).divide(y.magnitude(signed));
            let (result, sign) = if op == Div { (quotient, x.high ^ y.high) } else { (rest, x.high) };
            if signed { result.unless(sign.has_sign(), -result) } else { result }
        }
        Min => x.unless(y.is_less(x, signed), y),
        Max => x.unless(x.is_less(y, signed), y),
        Not => Pair { low: !x.low, high: !x.high },
        And | Or | Xor => Pair { low: x.low.binary(op, y.low), high: x.high.binary(op, y.high) },
        Shl => x.shift_left(y.low),
        ShrLogical | ShrArithmetic => x.shift_right(op, y.low),
        Popcount | Clz => Pair::of(x.count(op)),
        _ => unreachable!("`{op}` takes no integers"),
    };
    result.words()
}

/// `Popcount` or `Clz` of a true 64-bit integer. Vulkan counts only in 32 bits.
pub fn count(op: ScalarOp, x: Term) -> Term {
    Pair { low: x.convert(U32), high: (x.bitcast(U64) >> 32).convert(U32) }.count(op).convert(x.dtype())
}

/// 1 where the flag holds, and otherwise 0.
fn bit<'a>(flag: Term<'a>, like: Term<'a>) -> Term<'a> {
    like.number(0).unless(flag, 1)
}

impl<'a> Pair<'a> {
    /// From a 32-bit integer, or an f32 that is in range.
    fn of(x: Term<'a>) -> Pair<'a> {
        match x.dtype() {
            U32 => Pair { low: x, high: x.number(0) },
            I32 => Pair { low: x.bits(), high: x.binary(ScalarOp::ShrArithmetic, 31).bits() },
            _ => {
                let high = (x.abs() * (1.0 / WORD)).unary(ScalarOp::Floor);
                let size = Pair { low: (x.abs() - high * WORD).convert(U32), high: high.convert(U32) };
                size.unless(x.lt(0.0), -size)
            }
        }
    }

    fn words(self) -> Vec<Term<'a>> {
        vec![self.low, self.high]
    }

    fn unless(self, condition: Term<'a>, other: Pair<'a>) -> Pair<'a> {
        Pair { low: self.low.unless(condition, other.low), high: self.high.unless(condition, other.high) }
    }

    fn magnitude(self, signed: bool) -> Pair<'a> {
        if signed { self.unless(self.high.has_sign(), -self) } else { self }
    }

    fn is_less(self, other: Pair<'a>, signed: bool) -> Term<'a> {
        let top = |pair: Pair<'a>| if signed { pair.high.bitcast(I32) } else { pair.high };
        top(self).lt(top(other)) | (self.high.eq(other.high) & self.low.lt(other.low))
    }

    fn compare(self, how: Comparison, other: Pair<'a>, signed: bool) -> Term<'a> {
        match how {
            Comparison::Eq => self.low.eq(other.low) & self.high.eq(other.high),
            Comparison::Ne => self.low.ne(other.low) | self.high.ne(other.high),
            Comparison::Lt => self.is_less(other, signed),
            Comparison::Gt => other.is_less(self, signed),
            Comparison::Le => !other.is_less(self, signed),
            Comparison::Ge => !self.is_less(other, signed),
        }
    }

    /// What crosses between the words moves in two steps, since one of 32 is not defined.
    fn shift_left(self, count: Term<'a>) -> Pair<'a> {
        let within = count & 31;
        let near = Pair { low: self.low << within, high: (self.high << within) | (self.low >> 1 >> (within ^ 31)) };
        near.unless(count.ge(32), Pair { low: count.number(0), high: near.low })
    }

    fn shift_right(self, op: ScalarOp, count: Term<'a>) -> Pair<'a> {
        let within = count & 31;
        let near =
            Pair { low: (self.low >> within) | (self.high << 1 << (within ^ 31)), high: self.high.binary(op, within) };
        let fill = if op == ScalarOp::ShrArithmetic { self.high.binary(op, 31) } else { count.number(0) };
        near.unless(count.ge(32), Pair { low: near.high, high: fill })
    }

    fn count(self, op: ScalarOp) -> Term<'a> {
        let (low, high) = (self.low.unary(op), self.high.unary(op));
        if op == ScalarOp::Clz { high.unless(self.high.eq(0), low + 32) } else { low + high }
    }

    /// The unsigned quotient and remainder: by the instruction if both are small, and otherwise a bit at a time.
    fn divide(self, divisor: Pair<'a>) -> [Pair<'a>; 2] {
        let (zero, one) = (self.low.number(0), self.low.number(1));
        let small = divisor.low.unless(divisor.low.eq(0), 1);
        let usual = [self.low / small, zero, self.low.binary(ScalarOp::Rem, small), zero];
        let [q_low, q_high, r_low, r_high] = rarely((self.high | divisor.high).ne(0), usual, || {
            // The dividend leaves at the top as the quotient enters at the bottom.
            let step = |[q_low, q_high, r_low, r_high, left]: [Term<'a>; 5]| {
                let quotient = Pair { low: q_low, high: q_high }.shift_left(one);
                let rest = Pair { low: r_low, high: r_high }.shift_left(one);
                let rest = Pair { low: rest.low | (q_high >> 31), ..rest };
                let fits = r_high.has_sign() | !rest.is_less(divisor, false);
                let rest = rest.unless(fits, rest - divisor);
                [quotient.low | bit(fits, zero), quotient.high, rest.low, rest.high, left - 1]
            };
            let end = iterate([self.low, self.high, zero, zero, zero.number(64)], |state| state[4].ne(0), step);
            [end[0], end[1], end[2], end[3]]
        });
        [Pair { low: q_low, high: q_high }, Pair { low: r_low, high: r_high }]
    }

    /// Converts the top 32 bits, with the last set if any below is, so that it rounds only once.
    fn to_float(self, signed: bool) -> Term<'a> {
        let size = self.magnitude(signed);
        let dropped = size.high.number(32) - size.high.unary(ScalarOp::Clz);
        let top = size.shift_right(ScalarOp::ShrLogical, dropped);
        let inexact = top.shift_left(dropped).low.ne(size.low);
        let float = (top.low | bit(inexact, dropped)).convert(F32) * ((dropped + 127) << 23).bitcast(F32);
        if signed { float.times_sign_of(self.high) } else { float }
    }
}

impl<'a> Add for Pair<'a> {
    type Output = Pair<'a>;

    fn add(self, other: Pair<'a>) -> Pair<'a> {
        let low = self.low + other.low;
        Pair { low, high: self.high + other.high + bit(low.lt(self.low), low) }
    }
}

impl<'a> Sub for Pair<'a> {
    type Output = Pair<'a>;

    fn sub(self, other: Pair<'a>) -> Pair<'a> {
        Pair { low: self.low - other.low, high: self.high - other.high - bit(self.low.lt(other.low), self.low) }
    }
}

impl<'a> Neg for Pair<'a> {
    type Output = Pair<'a>;

    fn neg(self) -> Pair<'a> {
        Pair::of(self.low.number(0)) - self
    }
}

impl<'a> Mul for Pair<'a> {
    type Output = Pair<'a>;

    /// What the product of the low words carries is found from their halves.
    fn mul(self, other: Pair<'a>) -> Pair<'a> {
        let [(x_low, x_high), (y_low, y_high)] = [self.low, other.low].map(|word| (word & 0xffff, word >> 16));
        let first = x_high * y_low + ((x_low * y_low) >> 16);
        let second = x_low * y_high + (first & 0xffff);
        let carried = x_high * y_high + (first >> 16) + (second >> 16);
        Pair { low: self.low * other.low, high: carried + self.low * other.high + self.high * other.low }
    }
}
