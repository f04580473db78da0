//! Index maps: lists of indices, one for each axis of the tensor that they point into.

use super::Index;
use crate::Size;
use crate::types::Count;

/// The identity map over `shape`.
pub fn axes(shape: &[Size]) -> Vec<Index> {
    shape.iter().enumerate().map(|(axis, &extent)| Index::axis(axis, extent)).collect()
}

/// The row-major stride of each axis, in elements.
pub fn strides<E: Count>(shape: &[E]) -> Vec<E> {
    let mut strides = vec![E::from(1); shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].times(shape[axis]);
    }
    strides
}

/// The row-major position of `point` in `shape`.
pub fn linearize(point: &[Index], shape: &[Size]) -> Index {
    point.iter().zip(strides(shape)).map(|(index, stride)| index.clone() * stride).sum()
}

/// The point of `shape` at a row-major `position`.
pub fn delinearize(position: &Index, shape: &[Size]) -> Vec<Index> {
    shape.iter().zip(strides(shape)).map(|(&extent, stride)| position.quotient(stride).remainder(extent)).collect()
}
