//! Ops on f32 and f64.

use davit_ir::DType;
use davit_ir::scalar::ScalarOp::{self, *};

use super::math;
use super::term::{Term, iterate};

pub fn expand<'a>(op: ScalarOp, operands: &[Term<'a>]) -> Term<'a> {
    let (x, y) = (operands[0], operands[operands.len() - 1]);
    match op {
        Min | Max => bound(op, x, y).or_else(|| bound(op, y, x)).unwrap_or_else(|| extreme(op, x, y)),
        MulAdd => x.mul_add(operands[1], y),
        RoundEven if x.dtype() == DType::F64 && x.context.machine.shader().is_some() => nearest_by_floor(x),
        Floor | Ceil | RoundEven => round(op, x),
        _ if x.context.machine.has_routine(op) => Term::call(op, operands),
        Rem => remainder(x, y),
        Rsqrt => x.number(1.0) / x.unary(Sqrt),
        Cbrt => math::cbrt(x),
        Exp => math::exp(x),
        Expm1 => math::expm1(x),
        Log => math::log(x),
        Log1p => math::log1p(x),
        Sin => math::sin(x),
        Cos => math::cos(x),
        Tan => math::tan(x),
        Tanh => math::tanh(x),
        Logistic => math::logistic(x),
        Erf => math::erf(x),
        Erfc => math::erfc(x),
        Pow => math::pow(x, y),
        Atan2 => math::atan2(x, y),
        _ => Term::apply(op, operands),
    }
}

/// `Min` or `Max` as a comparison and a select, if `limit` is a constant. The general op is slow on x86.
fn bound<'a>(op: ScalarOp, x: Term<'a>, limit: Term<'a>) -> Option<Term<'a>> {
    let value = limit.as_constant()?.to_f64();
    // The two zeros compare as equal, so the one that should win must win ties.
    let wins_ties = value == 0.0 && value.is_sign_positive() == (op == Max);
    Some(match (op, wins_ties) {
        _ if value.is_nan() => return None,
        (Max, true) => x.unless(x.le(limit), limit),
        (Max, false) => x.at_least(limit),
        (_, true) => x.unless(x.ge(limit), limit),
        (_, false) => x.at_most(limit),
    })
}

/// Without an instruction for it, `Min` or `Max` of vectors joins the bits of the select in both orders. Those differ
/// only if an operand is NaN, which any bits added leave NaN, or if they are the two zeros.
fn extreme<'a>(op: ScalarOp, x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let machine = x.context.machine;
    if machine.exact_max || machine.gpu.is_some() || x.lanes().max(y.lanes()) == 1 {
        return x.binary(op, y);
    }
    if op == Min {
        return (x.at_most(y).bits() | y.at_most(x).bits()).bitcast(x.dtype());
    }
    let (one, other, magnitude) = (x.at_least(y).bits(), y.at_least(x).bits(), !x.number(-0.0).bits());
    ((one | (other & magnitude)) & (other | magnitude)).bitcast(x.dtype())
}

/// Without an instruction for it, adding a number whose last place is 1 rounds to even.
pub fn round(op: ScalarOp, x: Term) -> Term {
    if x.context.machine.rounding {
        return x.unary(op);
    }
    let whole = if x.dtype() == DType::F32 { 2f64.powi(23) } else { 2f64.powi(52) };
    let nearest = ((x.abs() + whole) - whole).times_sign_of(x);
    let rounded = match op {
        Floor => nearest.unless(nearest.gt(x), nearest - 1.0),
        Ceil => nearest.unless(nearest.lt(x), nearest + 1.0),
        _ => nearest,
    };
    x.unless(x.abs().lt(whole), rounded.abs().times_sign_of(x))
}

/// On a processor without AVX-512, lavapipe's own rounding of f64 is wrong at ties, and above 2^24.
fn nearest_by_floor(x: Term) -> Term {
    let below = x.abs().unary(Floor);
    let (fraction, is_odd) = (x.abs() - below, (below * 0.5).unary(Floor).ne(below * 0.5));
    below.unless(fraction.gt(0.5) | (fraction.eq(0.5) & is_odd), below + 1.0).times_sign_of(x)
}

/// Long division in base 2, in which every step is exact.
fn remainder<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let undefined = !(x.abs().lt(f64::INFINITY) & y.abs().gt(0.0));
    let (dividend, divisor) = (x.abs().unless(undefined, 0.0), y.abs().unless(undefined, 1.0));
    let can_double = |step: Term<'a>| (step + step).le(dividend);
    let [step] = iterate([divisor], |[step]| can_double(step), |[step]| [step.unless(can_double(step), step + step)]);
    let [rest, _] = iterate(
        [dividend, step],
        |[rest, _]| rest.ge(divisor),
        |[rest, step]| [rest.unless(rest.ge(divisor) & rest.ge(step), rest - step), step * 0.5],
    );
    rest.times_sign_of(x).unless(undefined, f64::NAN)
}
