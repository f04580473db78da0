//! The error function and its complement.

use davit_ir::DType;

use super::exp::{binade, limits};
use super::{Format, Term, halves, polynomial, rational};

pub fn erf(x: Term) -> Term {
    let (fit, square) = (Format::of(x).erf, x * x);
    if x.dtype() == DType::F32 {
        // Past the end of the fit the product grows with `x`, so the clamp makes it exactly 1.
        return (x * rational(square.at_most(16.0), fit)).at_least(-1.0).at_most(1.0);
    }
    (x * rational(square, fit)).unless(square.gt(1.0), (x.number(1.0) - tail(x.abs())).times_sign_of(x))
}

pub fn erfc(x: Term) -> Term {
    let tail = tail(x.abs());
    tail.unless(x.lt(0.0), x.number(2.0) - tail)
}

/// `erfc(x)` for `x >= 0`, as `exp(-x²)` times a rational function.
fn tail(x: Term) -> Term {
    let format = Format::of(x);
    let [high, low] = format.ln_2;
    let x = x.at_most((-limits(format).0).sqrt());
    let (n, half_scale) = binade(-x * x, -1);
    // The exponential would magnify an error in `x²`, so the reduction takes the square unrounded. A `MulAdd` cannot
    // give that, since a WebAssembly engine or a GPU may round it twice.
    let (head, rest) = halves(x);
    let r = n * -high - head * head - rest * (x + head);
    polynomial(n.mul_add(-low, r), format.exp) * rational(x, format.erfc) * half_scale
}
