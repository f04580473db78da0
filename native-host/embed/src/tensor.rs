//! Tensors that stay on a model's device.

use std::fmt;
use std::sync::Arc;

use davit_runtime::{Buffer, FixedType, Instance, Late, Resident};

use crate::element::{bytes, bytes_mut};
use crate::{DType, Element, Error, Result};

/// A tensor that stays on a model's device between calls. [`Model::tensor`](crate::Model::tensor) makes one.
///
/// It serves only the model that made it, and keeps that model loaded.
pub struct Tensor {
    /// Dropped before the device that it lies on.
    pub(crate) memory: Memory,
    pub(crate) instance: Arc<Instance>,
    dtype: DType,
    shape: Vec<usize>,
}

pub(crate) enum Memory {
    Host(Buffer),
    Device(Box<dyn Resident>),
}

/// As messages write it, such as `2x3xf32`.
pub(crate) fn tensor_type(dtype: DType, shape: &[usize]) -> FixedType {
    FixedType { dtype: dtype.inner(), shape: shape.iter().map(|&extent| extent as u64).collect() }
}

impl Tensor {
    pub(crate) fn new(instance: &Arc<Instance>, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let bytes = tensor_type(dtype, shape).bytes();
        let memory = match instance.allocate(bytes).map_err(Error::of)? {
            Some(resident) => Memory::Device(resident),
            None => Memory::Host(Buffer::zeroed(bytes).map_err(Error::of)?),
        };
        Ok(Tensor { memory, instance: instance.clone(), dtype, shape: shape.to_vec() })
    }

    /// Becomes an output whose shape depends on data.
    pub(crate) fn take(&mut self, Late { ty, data, .. }: Late<Buffer>) -> Result<()> {
        self.memory = match self.instance.allocate(ty.bytes()).map_err(Error::of)? {
            Some(mut resident) => resident.write(&data).map(|()| Memory::Device(resident)).map_err(Error::of)?,
            None => Memory::Host(data),
        };
        self.shape = ty.shape.iter().map(|&extent| extent as usize).collect();
        Ok(())
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its extents, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Replaces all of its elements.
    pub fn write<T: Element>(&mut self, from: &[T]) -> Result<()> {
        self.check(from)?;
        match &mut self.memory {
            Memory::Host(buffer) => buffer.copy_from_slice(bytes(from)),
            Memory::Device(resident) => resident.write(bytes(from)).map_err(Error::of)?,
        }
        Ok(())
    }

    /// Copies out all of its elements.
    pub fn read<T: Element>(&self, into: &mut [T]) -> Result<()> {
        self.check(into)?;
        match &self.memory {
            Memory::Host(buffer) => bytes_mut(into).copy_from_slice(buffer),
            Memory::Device(resident) => resident.read(bytes_mut(into)).map_err(Error::of)?,
        }
        Ok(())
    }

    fn check<T: Element>(&self, slice: &[T]) -> Result<()> {
        let ty = tensor_type(self.dtype, &self.shape);
        if T::DTYPE.holds(self.dtype) && size_of_val(slice) as u64 == ty.bytes() {
            return Ok(());
        }
        Err(Error::new(format!("the tensor is a {ty}, but was given {} bytes of {}", size_of_val(slice), T::DTYPE)))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Tensor({})", tensor_type(self.dtype, &self.shape))
    }
}
