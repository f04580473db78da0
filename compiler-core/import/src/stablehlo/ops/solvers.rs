//! The custom calls that JAX writes for linear algebra: those of LAPACK for a CPU, and those of XLA for a TPU.

use davit_ir::tensor::{Builder, Value};
use davit_ir::{Result, Size, ensure};

use super::Site;
use crate::declared::Declared;
use crate::decompose::linalg::elimination::{Factors, lu, solve_tridiagonal};
use crate::decompose::linalg::householder::{Reflections, by_columns, qr};
use crate::decompose::linalg::jacobi::{eigen, singular};
use crate::decompose::linalg::matrix::{Matrix, ROWS};
use crate::decompose::linalg::triangular::{System, cholesky, solve};
use crate::decompose::linalg::{Routine, run};
use crate::stablehlo::syntax::malformed;

const ROUTINES: &str = "potrf trsm getrf gtsv geqrf geqp3 orgqr ungqr ormqr unmqr syevd heevd gesdd gesvd";

/// The routine that a call's target stands for: LAPACK's name without the letter of its type.
pub fn routine(target: &str) -> Option<&str> {
    match target {
        "LuDecomposition" | "Eigh" => Some(target),
        "Qr" => Some("geqrf"),
        "ProductOfElementaryHouseholderReflectors" => Some("orgqr"),
        _ => Some(target.strip_prefix("lapack_")?.strip_suffix("_ffi")?.strip_prefix(['s', 'd', 'c', 'z'])?)
            .filter(|name| ROUTINES.split(' ').any(|known| known == *name)),
    }
}

/// LAPACK's `info`: the first column of a row of flags that is set, counted from 1, or else 0.
fn info(failures: Matrix) -> (Matrix, usize) {
    (failures.first(failures.number(-Size::ONE)) + 1, 0)
}

/// An iteration fails on a matrix that is not finite.
fn divergence(values: Matrix) -> (Matrix, usize) {
    info(!values.abs().lt(f64::INFINITY))
}

pub fn build(b: &mut Builder, name: &str, site: &Site) -> Result<Vec<Value>> {
    let (attributes, tensors) = (site.attributes, site.grouped());
    // The shapes of open results follow the operands, and are not needed.
    let mut on = |ranks: &[usize], routine: Routine| {
        ensure!(tensors.len() >= ranks.len(), "the number of operands must be at least {}", ranks.len());
        run(b, &Vec::from_iter(tensors.iter().copied().zip(ranks.iter().copied())), routine)
    };
    let letter = |key: &str, among: &[u8]| {
        attributes.integer::<u8>(key).ok().filter(|letter| among.contains(letter)).ok_or_else(|| malformed(key))
    };
    let is_lower = || letter("uplo", b"LU").map(|uplo| uplo == b'L');
    match name {
        "potrf" => {
            let lower = is_lower()?;
            on(&[2], &|x| {
                let factor = cholesky(x[0], lower);
                vec![(factor, 2), info(!factor.diagonal().re().gt(0))]
            })
        }
        "trsm" => {
            let (on_left, unit_diagonal) = (letter("side", b"LR")? == b'L', letter("diag", b"UN")? == b'U');
            let how = letter("trans_x", b"NTC")?;
            let system =
                System { on_left, lower: is_lower()?, unit_diagonal, transposed: how != b'N', conjugated: how == b'C' };
            // Older versions of JAX pass a factor as well, which is always 1.
            on(&[2, 2], &|x| vec![(solve(x[0], x[1], system), 2)])
        }
        "getrf" | "LuDecomposition" => on(&[2], &|x| {
            let Factors { both, pivots, order } = lu(x[0]);
            match name {
                "getrf" => vec![(both, 2), (pivots + 1, 1), info(both.diagonal().size().eq(0))],
                _ => vec![(both, 2), (pivots, 1), (order, 1)],
            }
        }),
        // JAX ignores the results in which LAPACK leaves its workings.
        "gtsv" => on(&[1, 1, 1, 2], &|x| {
            let [solution, pivots] = solve_tridiagonal([x[0], x[1], x[2]], x[3]);
            vec![(x[0], 1), (pivots, 1), (x[2], 1), (solution, 2), info(pivots.size().eq(0))]
        }),
        "geqrf" => on(&[2], &|x| {
            let Reflections { both, weights } = qr(x[0]);
            vec![(both, 2), (weights, 1)]
        }),
        // JAX leaves every column free to move.
        "geqp3" => on(&[2], &|x| {
            let (Reflections { both, weights }, order) = by_columns(x[0], true);
            vec![(both, 2), (order + 1, 1), (weights, 1)]
        }),
        "orgqr" | "ungqr" => {
            on(&[2, 1], &|x| vec![(Reflections { both: x[0], weights: x[1] }.basis(x[0].columns()), 2)])
        }
        "ormqr" | "unmqr" => on(&[2, 1, 2], &|x| {
            let (q, left, adjoint) =
                (Reflections { both: x[0], weights: x[1] }, attributes.flag("left"), attributes.flag("transpose"));
            let c =
                if left { x[2] } else { x[2].adjoint() }.fit(ROWS, x[0].rows(), "the extents that a product pairs up");
            vec![(if left { q.apply(c, adjoint) } else { q.apply(c, !adjoint).adjoint() }, 2)]
        }),
        "Eigh" => {
            let lower = attributes.word("backend_config").ok_or_else(|| malformed("backend_config"))?.starts_with('1');
            on(&[2], &|x| eigen(x[0], lower).into_iter().zip([2, 1]).collect())
        }
        "syevd" | "heevd" => {
            let lower = is_lower()?;
            on(&[2], &|x| {
                let [vectors, values] = eigen(x[0], lower);
                vec![(vectors, 2), (values, 1), divergence(values)]
            })
        }
        _ => {
            let mode = letter("mode", b"ASN")?;
            // Matrices that are not asked for are still declared, in either form.
            let is_square = |ty: &Declared| matches!(ty.extents.as_deref(), Some([.., m, n]) if m == n);
            let full = mode == b'A'
                || (mode == b'N' && site.declared.iter().filter(|ty| !ty.imaginary).skip(2).take(2).all(is_square));
            on(&[2], &|x| {
                let [u, values, v] = singular(x[0], full);
                vec![(x[0], 2), (values, 1), (u, 2), (v, 2), divergence(values)]
            })
        }
    }
}
