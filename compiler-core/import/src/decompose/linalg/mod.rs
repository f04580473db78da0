//! Solvers and factorizations of batches of real or complex matrices, with LAPACK's conventions.
//!
//! Each is a loop that takes a row at a time. A large matrix of fixed size is first halved, again and again, so that
//! nearly all of its work is matrix products.

pub mod elimination;
pub mod householder;
pub mod jacobi;
pub mod matrix;
pub mod triangular;

use std::cell::{OnceCell, RefCell};

use davit_ir::tensor::{Builder, Value};
use davit_ir::types::volume;
use davit_ir::{Result, Size, ensure, sizes};
use matrix::{Context, Matrix};

use super::arrays::{each, widen};

/// Matrices up to this side lie across the lanes of vectors, if there are enough to fill one.
const SMALL_SIDE: u64 = 16;
const LANES: u64 = 8;

/// Takes the operands, and gives each result with the number of axes that it has after those of the batch.
pub type Routine<'f> = &'f dyn for<'a> Fn(&[Matrix<'a>]) -> Vec<(Matrix<'a>, usize)>;

/// Runs a routine on operands of one type, each given as its parts and its number of axes after those of the batch.
/// The routine sees a vector as a row, and 16-bit floats as f32. The results are given as their parts.
pub fn run(b: &mut Builder, operands: &[(&[Value], usize)], routine: Routine) -> Result<Vec<Value>> {
    let (first, own) = (b.ty(operands[0].0[0]).clone(), operands[0].1);
    ensure!(first.dtype.is_float() && first.rank() >= own, "{first} is no matrix of floats");
    let batch = &first.shape[..first.rank() - own];
    let is_small =
        |&(x, _): &(&[Value], usize)| b.ty(x[0]).shape.iter().skip(batch.len()).all(|side| side.is_at_most(SMALL_SIDE));
    let across = operands.iter().all(is_small) && !volume(batch).is_below(LANES);
    let order = if across { [3, 1, 2, 0] } else { [0, 1, 2, 3] };
    let mut inputs = Vec::new();
    for &(x, own) in operands {
        let ty = b.ty(x[0]).clone();
        let alike = ty.dtype == first.dtype && x.len() == operands[0].0.len() && ty.rank() == batch.len() + own;
        ensure!(alike && b.may_equal(&ty.shape[..batch.len()], batch), "{first} does not go with {ty}");
        let (sides, mut shape) = (&ty.shape[batch.len()..], sizes![volume(batch), 1, 1, 1]);
        shape[3 - own..3].copy_from_slice(sides);
        inputs.push(each(b, x, |b, x| {
            let x = b.conform(x, &[batch, sides].concat(), "the batches of matrices")?;
            let x = widen(b, x).and_then(|x| b.reshape(x, &shape))?;
            b.transpose(x, &order)
        })?);
    }
    let context = Context { builder: RefCell::new(std::mem::take(b)), error: OnceCell::new() };
    let inputs = Vec::from_iter(inputs.iter().map(|parts| Matrix::new(&context, parts)));
    let mut parts = Vec::new();
    for (result, own) in routine(&inputs) {
        parts.extend(result.parts().into_iter().map(|part| (part, own)));
    }
    *b = context.builder.into_inner();
    context.error.into_inner().map_or(Ok(()), Err)?;
    let restore = |(x, own): (Value, usize)| {
        let shape: Vec<Size> = [batch, &b.ty(x).shape[3 - own..3]].concat();
        let x = b.transpose(x, &order).and_then(|x| b.reshape(x, &shape))?;
        if b.dtype(x).is_float() { b.convert(x, first.dtype) } else { Ok(x) }
    };
    parts.into_iter().map(restore).collect()
}
