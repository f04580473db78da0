//! Tensors that stay on the device.

use std::ffi::c_int;

use davit::Tensor;

use crate::DTYPES;
use crate::boundary::{array, array_mut, created, destroy, present, status};
use crate::model::Model;
use crate::shape::Shape;

#[unsafe(no_mangle)]
unsafe extern "C" fn davit_tensor_new(
    model: Option<&Model>,
    dtype: c_int,
    rank: usize,
    shape: *const usize,
) -> *mut Tensor {
    created(|| {
        let dtype = DTYPES.get(dtype as usize).ok_or_else(|| format!("{dtype} is not a davit_dtype"))?;
        // SAFETY: see the header.
        Ok(present("the model", model)?.model.tensor(*dtype, unsafe { array("the shape", shape, rank)? })?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn davit_tensor_write(tensor: Option<&mut Tensor>, from: *const u8, bytes: usize) -> c_int {
    // SAFETY: see the header.
    status(|| Ok(present("the tensor", tensor)?.write(unsafe { array("the data", from, bytes)? })?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn davit_tensor_read(tensor: Option<&Tensor>, into: *mut u8, bytes: usize) -> c_int {
    // SAFETY: see the header.
    status(|| Ok(present("the tensor", tensor)?.read(unsafe { array_mut("the data", into, bytes)? })?))
}

#[unsafe(no_mangle)]
extern "C" fn davit_tensor_shape(tensor: Option<&Tensor>) -> Shape {
    tensor.map_or(&[][..], Tensor::shape).into()
}

#[unsafe(no_mangle)]
extern "C" fn davit_tensor_free(tensor: Option<Box<Tensor>>) {
    destroy(tensor);
}
