//! What each scalar operation means. The interpreter and constant folding both use this.

use super::ScalarOp::*;
use super::{Comparison, Scalar, ScalarOp};
use crate::DType;

impl ScalarOp {
    /// Applies the op to operands that [`ScalarOp::result`] accepts.
    pub fn eval(self, operands: &[Scalar]) -> Scalar {
        let (x, last) = (operands[0], operands[operands.len() - 1]);
        let y = operands.get(1).copied().unwrap_or(x);
        let dtype = x.dtype();
        let sign = 1 << (dtype.bits() - 1);
        match self {
            Select => operands[if x.bits() != 0 { 1 } else { 2 }],
            Convert(to) => x.convert(to),
            Bitcast(to) => Scalar::from_bits(to, x.bits()),
            Compare(how) if dtype.is_float() => Scalar::bool(compare(how, x.to_f64(), y.to_f64())),
            Compare(how) => Scalar::bool(compare(how, x.to_int(), y.to_int())),
            Neg if dtype.is_float() => Scalar::from_bits(dtype, x.bits() ^ sign),
            Abs if dtype.is_float() => Scalar::from_bits(dtype, x.bits() & !sign),
            MulAdd => Scalar::float(dtype, libm::fma(x.to_f64(), y.to_f64(), last.to_f64())),
            // An f64 has over twice the digits of the narrower types, so rounding twice is exact for + - * / sqrt.
            _ if dtype.is_float() => Scalar::float(dtype, float(self, x.to_f64(), y.to_f64())),
            _ => Scalar::from_bits(dtype, integer(self, x, y) as u64),
        }
    }
}

fn compare<T: PartialOrd>(how: Comparison, x: T, y: T) -> bool {
    match how {
        Comparison::Eq => x == y,
        Comparison::Ne => x != y,
        Comparison::Lt => x < y,
        Comparison::Le => x <= y,
        Comparison::Gt => x > y,
        Comparison::Ge => x >= y,
    }
}

fn float(op: ScalarOp, x: f64, y: f64) -> f64 {
    match op {
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        Rem => libm::fmod(x, y),
        Min | Max if x.is_nan() || y.is_nan() => f64::NAN,
        Min => std::cmp::min_by(x, y, f64::total_cmp),
        Max => std::cmp::max_by(x, y, f64::total_cmp),
        Pow => libm::pow(x, y),
        Floor => x.floor(),
        Ceil => x.ceil(),
        RoundEven => x.round_ties_even(),
        Sqrt => x.sqrt(),
        Rsqrt => 1.0 / x.sqrt(),
        Cbrt => libm::cbrt(x),
        Exp => libm::exp(x),
        Expm1 => libm::expm1(x),
        Log => libm::log(x),
        Log1p => libm::log1p(x),
        Sin => libm::sin(x),
        Cos => libm::cos(x),
        Tan => libm::tan(x),
        Tanh => libm::tanh(x),
        Logistic => 1.0 / (1.0 + libm::exp(-x)),
        Erf => libm::erf(x),
        Erfc => libm::erfc(x),
        Atan2 => libm::atan2(x, y),
        _ => unreachable!("`{op}` takes no floats"),
    }
}

fn integer(op: ScalarOp, a: Scalar, b: Scalar) -> i128 {
    let (x, y) = (a.to_int(), b.to_int());
    let width = a.dtype().bits();
    let count = b.bits().min(width.into());
    match op {
        Neg => -x,
        Abs => x.abs(),
        Add => x + y,
        Sub => x - y,
        Mul => x.wrapping_mul(y),
        Div => x.checked_div(y).unwrap_or(-1),
        Rem => x.checked_rem(y).unwrap_or(x),
        Min => x.min(y),
        Max => x.max(y),
        Pow => power(x, y),
        Not => !x,
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        Shl => x << count,
        ShrLogical => i128::from(a.bits()) >> count,
        ShrArithmetic => Scalar::from_bits(DType::signed(a.dtype()), a.bits()).to_int() >> count,
        Popcount => a.bits().count_ones().into(),
        Clz => (a.bits().leading_zeros() - (64 - width)).into(),
        _ => unreachable!("`{op}` takes no integers"),
    }
}

/// A negative exponent gives 0, unless the base is 1 or -1.
fn power(mut base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let mut product = 1i128;
    for bit in 0..64 {
        if exponent >> bit & 1 == 1 {
            product = product.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
    }
    product
}

#[cfg(test)]
mod tests {
    use super::*;

    fn int(op: ScalarOp, dtype: DType, x: i128, y: i128) -> i128 {
        op.eval(&[Scalar::int(dtype, x), Scalar::int(dtype, y)]).to_int()
    }

    #[test]
    fn integers_never_trap() {
        assert_eq!(int(Div, DType::I32, 7, 0), -1);
        assert_eq!(int(Div, DType::U8, 7, 0), 255);
        assert_eq!(int(Rem, DType::I32, 7, 0), 7);
        assert_eq!(int(Div, DType::I8, -128, -1), -128);
        assert_eq!(int(Shl, DType::I64, 1, 64), 0);
        assert_eq!(int(ShrArithmetic, DType::U8, 200, 9), 255);
        assert_eq!(int(Pow, DType::I32, -1, -3), -1);
    }

    #[test]
    fn floats_saturate_into_integers() {
        let convert = |x| Scalar::float(DType::F32, x).convert(DType::I8).to_int();
        assert_eq!([1e9, -1e9, f64::NAN, -3.9].map(convert), [127, -128, 0, -3]);
    }

    #[test]
    fn an_f64_is_rounded_to_a_half_once() {
        let just_over_a_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
        assert_eq!(Scalar::float(DType::F16, just_over_a_tie).bits(), 0x3c01);
    }

    #[test]
    fn an_integer_is_rounded_to_a_half_once() {
        for sign in [1, -1] {
            let rounded = [-1, 0, 1].map(|nudge| Scalar::int(DType::BF16, sign * ((257 << 52) + nudge)).to_f64());
            assert_eq!(rounded, [256, 256, 258].map(|steps| (sign * (steps << 52)) as f64));
        }
    }
}
