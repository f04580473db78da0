//! Elementary functions, in forms that neither cancel nor overflow anywhere in the range of floats.

use std::f64::consts::LN_2;

use davit_ir::scalar::ScalarOp::Bitcast;

use super::bits::copysign;
use super::formula::Expr;

/// Beyond this, `x² ± 1` rounds to `x²` even in f64.
pub const HUGE: f64 = (1 << 28) as f64;

/// Zeros and NaN give themselves.
pub fn sign([x]: [Expr; 1]) -> Expr {
    let positive = x.unless(x.gt(0), 1);
    if x.dtype().is_unsigned() { positive } else { positive.unless(x.lt(0), -1) }
}

/// Rounds ties away from zero.
pub fn round_away([x]: [Expr; 1]) -> Expr {
    let whole = x.abs().floor();
    copysign(whole.unless((x.abs() - whole).ge(0.5), whole + 1.0), x)
}

/// The square root of `1 - x²`.
fn cosine_of_arc(x: Expr) -> Expr {
    ((1.0 - x) * (1.0 + x)).sqrt()
}

pub fn asin([x]: [Expr; 1]) -> Expr {
    x.atan2(cosine_of_arc(x))
}

pub fn acos([x]: [Expr; 1]) -> Expr {
    cosine_of_arc(x).atan2(x)
}

pub fn atan([x]: [Expr; 1]) -> Expr {
    x.atan2(1.0)
}

pub fn asinh([x]: [Expr; 1]) -> Expr {
    let a = x.abs();
    let moderate = (a + a * a / ((a * a + 1.0).sqrt() + 1.0)).log1p();
    copysign(moderate.unless(a.gt(HUGE), a.log() + LN_2), x)
}

pub fn acosh([x]: [Expr; 1]) -> Expr {
    let excess = x - 1.0;
    let moderate = (excess + (excess * (x + 1.0)).sqrt()).log1p();
    moderate.unless(x.gt(HUGE), x.log() + LN_2).unless(x.lt(1.0), f64::NAN)
}

pub fn atanh([x]: [Expr; 1]) -> Expr {
    let a = x.abs();
    copysign(((a + a) / (1.0 - a)).log1p() * 0.5, x)
}

/// Squaring `exp(|x| / 2)` reaches the largest floats, where `exp(|x|)` itself overflows.
pub fn sinh([x]: [Expr; 1]) -> Expr {
    let (grown, root) = (x.abs().expm1(), (x.abs() * 0.5).exp());
    let moderate = (grown + grown / (grown + 1.0)) * 0.5;
    copysign(moderate.unless(x.abs().gt(20.0), root * 0.5 * root), x)
}

pub fn cosh([x]: [Expr; 1]) -> Expr {
    let root = (x.abs() * 0.5).exp();
    root * 0.5 * root + 0.5 / root / root
}

/// The weight of cubic convolution with the parameter `a`, at a distance.
pub fn cubic_weight(distance: Expr, a: f64) -> Expr {
    let near = distance.polynomial(&[1.0, 0.0, -(a + 3.0), a + 2.0]);
    near.unless(distance.gt(1.0), distance.polynomial(&[-4.0, 8.0, -5.0, 1.0]) * a).unless(distance.ge(2.0), 0.0)
}

/// `x / y` rounded correctly, as a GPU's own division need not be, and what that rounding lost. Both are finite.
pub fn exact_quotient<'a>(x: Expr<'a>, y: Expr<'a>) -> (Expr<'a>, Expr<'a>) {
    // Products of halves are exact.
    let halves = |whole: Expr<'a>| {
        let bits = whole.unary(Bitcast(whole.dtype().signed())) & -(1 << whole.by_precision(12, 27));
        let high = bits.unary(Bitcast(whole.dtype()));
        [high, whole - high]
    };
    let rough = x / y;
    let ([q_high, q_low], [y_high, y_low]) = (halves(rough), halves(y));
    let error = (x - q_high * y_high - q_high * y_low - q_low * y_high - q_low * y_low) / y;
    let rounded = rough + error;
    (rounded, error - (rounded - rough))
}
