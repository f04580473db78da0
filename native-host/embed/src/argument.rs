//! The arguments of a call, and their checks against its signature.

use std::sync::Arc;

use davit_runtime::{self as runtime, Buffer, FixedType, Instance, Late};

use crate::element::{bytes, bytes_mut};
use crate::tensor::{Memory, tensor_type};
use crate::{DType, Element, Error, Port, Result, Tensor};

/// Where a call finds one of its inputs.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    source: Source<'a>,
    shape: Option<&'a [usize]>,
}

#[derive(Clone, Copy, Debug)]
enum Source<'a> {
    Slice(DType, &'a [u8]),
    Tensor(&'a Tensor),
    Donated,
}

impl<'a> Input<'a> {
    /// In the caller's memory, which a CPU reads in place.
    pub fn slice<T: Element>(elements: &'a [T]) -> Input<'a> {
        Input { source: Source::Slice(T::DTYPE, bytes(elements)), shape: None }
    }

    /// On the model's device.
    pub fn tensor(tensor: &'a Tensor) -> Input<'a> {
        Input { source: Source::Tensor(tensor), shape: None }
    }

    /// In the output that [aliases](Port::alias) this input. The call updates that output in place.
    pub fn donated() -> Input<'a> {
        Input { source: Source::Donated, shape: None }
    }

    /// Gives it a shape, as a slice needs for an input that is [open](Port::is_open). A tensor has its own.
    pub fn with_shape(self, shape: &'a [usize]) -> Input<'a> {
        Input { shape: Some(shape), ..self }
    }

    pub(crate) fn shape<'b>(&'b self, port: &'b Port, outputs: &'b [Output]) -> Result<&'b [usize]> {
        match (self.shape, self.source, port.alias().map(|output| &outputs[output].0)) {
            (Some(shape), ..) => Ok(shape),
            _ if !port.is_open() => Ok(port.shape()),
            (_, Source::Tensor(tensor), _) => Ok(tensor.shape()),
            (_, Source::Donated, Some(Destination::Tensor(tensor))) => Ok(tensor.shape()),
            _ => Err(Error::new(format!(
                "input `{}` is a {}, so a call must give its shape",
                port.name(),
                port.model_type()
            ))),
        }
    }

    pub(crate) fn resolve(self, port: &Port, ty: &FixedType, instance: &Arc<Instance>) -> Result<runtime::Input<'a>> {
        match self.source {
            Source::Slice(dtype, bytes) => check_slice("input", port, ty, dtype).map(|()| runtime::Input::Host(bytes)),
            Source::Tensor(tensor) => {
                check_tensor("input", port, ty, tensor, instance).map(|()| match &tensor.memory {
                    Memory::Host(buffer) => runtime::Input::Host(buffer),
                    Memory::Device(resident) => runtime::Input::Device(&**resident),
                })
            }
            Source::Donated => port.alias().map(|output| runtime::Input::Donated(output as u32)).ok_or_else(|| {
                Error::new(format!("input `{}` cannot be donated: the model aliases no output to it", port.name()))
            }),
        }
    }
}

/// Where a call puts one of its outputs.
#[derive(Debug)]
pub struct Output<'a>(Destination<'a>);

#[derive(Debug)]
enum Destination<'a> {
    Slice(DType, &'a mut [u8]),
    Tensor(&'a mut Tensor),
}

impl<'a> Output<'a> {
    /// In the caller's memory, which a CPU writes in place.
    pub fn slice<T: Element>(elements: &'a mut [T]) -> Output<'a> {
        Output(Destination::Slice(T::DTYPE, bytes_mut(elements)))
    }

    /// On the model's device. If the output's shape [depends on data](crate::Dimension::from_data), the call replaces the
    /// tensor's.
    pub fn tensor(tensor: &'a mut Tensor) -> Output<'a> {
        Output(Destination::Tensor(tensor))
    }

    pub(crate) fn resolve(
        &mut self,
        port: &Port,
        ty: &FixedType,
        instance: &Arc<Instance>,
    ) -> Result<runtime::Output<'_>> {
        match &mut self.0 {
            Destination::Slice(..) if port.is_late() => Err(Error::new(format!(
                "the shape of output `{}` depends on data, so it must be given a tensor",
                port.name()
            ))),
            Destination::Tensor(tensor) if port.is_late() => {
                let any_shape = tensor_type(port.dtype(), tensor.shape());
                check_tensor("output", port, &any_shape, tensor, instance).map(|()| runtime::Output::Host(&mut []))
            }
            Destination::Slice(dtype, bytes) => {
                check_slice("output", port, ty, *dtype).map(|()| runtime::Output::Host(bytes))
            }
            Destination::Tensor(tensor) => {
                check_tensor("output", port, ty, tensor, instance)?;
                Ok(match &mut tensor.memory {
                    Memory::Host(buffer) => runtime::Output::Host(buffer),
                    Memory::Device(resident) => runtime::Output::Device(&mut **resident),
                })
            }
        }
    }
}

impl Output<'_> {
    pub(crate) fn take(&mut self, late: Late<Buffer>) -> Result<()> {
        if let Destination::Tensor(tensor) = &mut self.0 { tensor.take(late) } else { Ok(()) }
    }
}

/// The runtime checks its length.
fn check_slice(kind: &str, port: &Port, ty: &FixedType, dtype: DType) -> Result<()> {
    if dtype.holds(port.dtype()) { Ok(()) } else { Err(mismatch(kind, port, ty, &format!("a slice of {dtype}"))) }
}

fn check_tensor(kind: &str, port: &Port, ty: &FixedType, tensor: &Tensor, instance: &Arc<Instance>) -> Result<()> {
    if !Arc::ptr_eq(&tensor.instance, instance) {
        return Err(Error::new(format!("{kind} `{}` was given a tensor that another model made", port.name())));
    }
    if tensor.dtype() != port.dtype()
        || !tensor.shape().iter().map(|&extent| extent as u64).eq(ty.shape.iter().copied())
    {
        return Err(mismatch(kind, port, ty, &format!("a {}", tensor_type(tensor.dtype(), tensor.shape()))));
    }
    Ok(())
}

fn mismatch(kind: &str, port: &Port, ty: &FixedType, given: &str) -> Error {
    Error::new(format!("{kind} `{}` is a {ty}, but was given {given}", port.name()))
}
