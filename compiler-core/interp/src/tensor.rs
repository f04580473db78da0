//! Tensors in memory. They have strides, so a splat, broadcast or sliding window takes no more room than its source.

use std::borrow::Cow;
use std::rc::Rc;

use davit_ir::index::{Index, Name, strides};
use davit_ir::scalar::Scalar;
use davit_ir::{Diagnostic, FixedType, Result};

#[derive(Clone)]
pub struct Tensor<'a> {
    pub ty: FixedType,
    /// Elements from the start of `bytes`.
    offset: i64,
    pub strides: Vec<i64>,
    bytes: Rc<Cow<'a, [u8]>>,
}

impl<'a> Tensor<'a> {
    /// `bytes` holds the elements in row-major order.
    pub fn new(ty: &FixedType, bytes: Cow<'a, [u8]>) -> Tensor<'a> {
        let strides = strides(&ty.shape).into_iter().map(|stride| stride as i64).collect();
        Tensor { ty: ty.clone(), offset: 0, strides, bytes: Rc::new(bytes) }
    }

    pub fn splat(value: Scalar, shape: &[u64]) -> Tensor<'a> {
        let mut bytes = vec![0; value.dtype().bytes() as usize];
        value.write(&mut bytes, 0);
        Tensor { strides: vec![0; shape.len()], ..Tensor::new(&FixedType::new(value.dtype(), shape), bytes.into()) }
    }

    pub fn zeros(ty: &FixedType) -> Result<Tensor<'a>> {
        Ok(Tensor::new(ty, allocate(ty.bytes(), ty)?.into()))
    }

    pub fn from_fn(ty: &FixedType, element: impl FnMut(&[u64]) -> Scalar) -> Result<Tensor<'a>> {
        Ok(Tensor::new(ty, row_major(ty, element)?.into()))
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        row_major(&self.ty, |point| self.get(point))
    }

    /// Where the element at `point` is stored. Missing coordinates are zero.
    pub fn position(&self, point: &[u64]) -> usize {
        let mut position = self.offset;
        for (&coordinate, stride) in point.iter().zip(&self.strides) {
            position += coordinate as i64 * stride;
        }
        position as usize
    }

    pub fn get(&self, point: &[u64]) -> Scalar {
        Scalar::read(self.ty.dtype, &self.bytes, self.position(point))
    }

    /// For a tensor that was just made by [`Tensor::zeros`] or [`Tensor::from_fn`].
    pub fn set(&mut self, point: &[u64], value: Scalar) {
        let position = self.position(point);
        value.write(Rc::make_mut(&mut self.bytes).to_mut(), position);
    }

    /// Every stored element, by [position](Tensor::position).
    pub fn stored<T: Clone + Default>(&self, convert: impl Fn(Scalar) -> T) -> Result<Vec<T>> {
        let mut elements = allocate(self.bytes.len() as u64 / self.ty.dtype.bytes(), &self.ty)?;
        for (position, element) in elements.iter_mut().enumerate() {
            *element = convert(Scalar::read(self.ty.dtype, &self.bytes, position));
        }
        Ok(elements)
    }

    /// The view through `map`, if strides can express it. `shape` is not empty, and `map` has no run-time values.
    pub fn strided(&self, map: &[Index], shape: &[u64]) -> Option<Tensor<'a>> {
        let stride = |axis: u32| -> Option<i64> {
            map.iter()
                .zip(&self.strides)
                .map(|(index, stride)| Some(index.stride(Name::Axis(axis))?.as_int()? * stride))
                .sum()
        };
        Some(Tensor {
            ty: FixedType::new(self.ty.dtype, shape),
            strides: (0..shape.len() as u32).map(stride).collect::<Option<_>>()?,
            offset: self.position(&map.iter().map(|index| index.offset().typical_int() as u64).collect::<Vec<_>>())
                as i64,
            bytes: self.bytes.clone(),
        })
    }
}

/// Visits each point of `shape` in row-major order.
pub fn each_point(shape: &[u64], mut visit: impl FnMut(&[u64])) {
    if shape.contains(&0) {
        return;
    }
    let mut point = vec![0; shape.len()];
    'points: loop {
        visit(&point);
        for (coordinate, &extent) in point.iter_mut().zip(shape).rev() {
            *coordinate += 1;
            if *coordinate < extent {
                continue 'points;
            }
            *coordinate = 0;
        }
        return;
    }
}

fn row_major(ty: &FixedType, mut element: impl FnMut(&[u64]) -> Scalar) -> Result<Vec<u8>> {
    let mut bytes = allocate(ty.bytes(), ty)?;
    let mut position = 0;
    each_point(&ty.shape, |point| {
        element(point).write(&mut bytes, position);
        position += 1;
    });
    Ok(bytes)
}

/// Makes `count` items for work on a tensor of type `ty`, or says that they do not fit.
pub fn allocate<T: Clone + Default>(count: u64, ty: &FixedType) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    if items.try_reserve_exact(count).is_err() {
        return Err(Diagnostic::limit(format!("there is not enough memory for a tensor of type {ty}")));
    }
    items.resize(count, T::default());
    Ok(items)
}
