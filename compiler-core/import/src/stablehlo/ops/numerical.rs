//! Solvers, Fourier transforms and random bits. The first two take real and complex operands alike.

use davit_ir::tensor::{Builder, Value};
use davit_ir::text::list;
use davit_ir::{Result, Size, TensorType, ensure};

use super::{Site, static_type};
use crate::decompose::arrays::each;
use crate::decompose::fourier::{inverse_of_half, transform};
use crate::decompose::linalg::run;
use crate::decompose::linalg::triangular::{System, cholesky, solve};
use crate::decompose::random::{Generator, generate};
use crate::stablehlo::syntax::malformed;

pub fn build(b: &mut Builder, name: &str, site: &Site) -> Result<Option<Vec<Value>>> {
    let attributes = site.attributes;
    let results = match name {
        "cholesky" => run(b, &[(site.tensors::<1>()?[0], 2)], &|x| vec![(cholesky(x[0], attributes.flag("lower")), 2)]),
        "triangular_solve" => {
            let [on_left, lower, unit_diagonal] =
                ["left_side", "lower", "unit_diagonal"].map(|key| attributes.flag(key));
            let (transposed, conjugated) = match attributes.word("transpose_a") {
                Some("NO_TRANSPOSE") => (false, false),
                Some("TRANSPOSE") => (true, false),
                Some("ADJOINT") => (true, true),
                _ => return Err(malformed("transpose_a")),
            };
            let system = System { on_left, lower, unit_diagonal, transposed, conjugated };
            run(b, &site.tensors::<2>()?.map(|x| (x, 2)), &|x| vec![(solve(x[0], x[1], system), 2)])
        }
        "fft" => fft(b, site),
        "rng_bit_generator" | "dynamic_rng_bit_generator" => random_bits(b, site),
        _ => return Ok(None),
    };
    results.map(Some)
}

fn fft(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    const KEY: &str = "type|fft_type";
    let (inverse, is_real) = match site.attributes.word(KEY) {
        Some("FFT") => (false, false),
        Some("IFFT") => (true, false),
        Some("RFFT") => (false, true),
        Some("IRFFT") => (true, true),
        _ => return Err(malformed(KEY)),
    };
    let ([x], lengths) = (site.tensors()?, site.attributes.integers::<u64>("length|fft_length")?);
    let mut shape = b.shape(x[0]);
    let whole = lengths.len().saturating_sub(usize::from(inverse && is_real));
    let first = shape.len().saturating_sub(lengths.len());
    let fits = (1..=shape.len()).contains(&lengths.len())
        && b.may_equal(&shape[first..][..whole], &Size::all(&lengths[..whole]));
    ensure!(fits, "the lengths [{}] are not those of its last axes", list(&lengths));
    shape.splice(first..first + whole, Size::all(&lengths[..whole]));
    let mut x = each(b, x, |b, x| b.conform(x, &shape, "an extent and the transform's length"))?;
    let (last, length) = (shape.len() - 1, lengths[lengths.len() - 1]);
    if !(inverse && is_real) {
        x = transform(b, &x, last, inverse)?;
    }
    if is_real && !inverse {
        x = each(b, &x, |b, x| b.slice_axis(x, last, 0, length.min(length / 2 + 1)))?;
    }
    for axis in first..last {
        x = transform(b, &x, axis, inverse)?;
    }
    Ok(if inverse && is_real { vec![inverse_of_half(b, &x, last, length)?] } else { x })
}

fn random_bits(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    const KEY: &str = "algorithm|rng_algorithm";
    let generator = match site.attributes.word(KEY) {
        Some("THREE_FRY") => Generator::Threefry,
        Some("PHILOX" | "DEFAULT") => Generator::Philox,
        _ => return Err(malformed(KEY)),
    };
    let (&[state], shape) = site.leading()?;
    ensure!(site.declared.len() == 2, "the number of results must be 2");
    let ty = match *shape {
        [shape] => TensorType { dtype: site.declared[1].dtype(), shape: site.extents(b, shape, "the shape")? },
        _ => static_type(&site.declared[1])?,
    };
    generate(b, generator, state, &ty)
}
