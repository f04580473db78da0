//! NumPy's arrays, through its array interface. The stable ABI has no buffer protocol before Python 3.11.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::ops::Range;
use std::slice;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyTuple, PyType};

/// `PyArrayInterface`, as far as it is read.
#[repr(C)]
struct Interface {
    two: c_int,
    rank: c_int,
    kind: c_char,
    item_bytes: c_int,
    flags: c_int,
    shape: *const usize,
    strides: *const isize,
    data: *mut u8,
}

const ROW_MAJOR_AND_ALIGNED: c_int = 0x1 | 0x100;
const WRITEABLE: c_int = 0x400;

/// An array whose memory kernels can use as it is.
pub struct Array<'py> {
    pub object: Bound<'py, PyAny>,
    /// It owns the interface, and keeps the array from being resized.
    _capsule: Bound<'py, PyCapsule>,
    interface: *const Interface,
}

impl<'py> Array<'py> {
    /// `object`, if it is such an array with this `dtype`.
    pub fn view(object: &Bound<'py, PyAny>, dtype: &Bound<'py, PyAny>) -> PyResult<Option<Array<'py>>> {
        static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = object.py();
        if !object.is_exact_instance(NDARRAY.import(py, "numpy", "ndarray")?) {
            return Ok(None);
        }
        let own = object.getattr(intern!(py, "dtype"))?;
        if !own.is(dtype) && !own.eq(dtype)? {
            return Ok(None);
        }
        let array = Array::of(object.clone())?;
        Ok((array.interface().flags & ROW_MAJOR_AND_ALIGNED == ROW_MAJOR_AND_ALIGNED).then_some(array))
    }

    /// A new array, with any contents.
    pub fn empty(shape: &[u64], dtype: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = dtype.py();
        Array::of(EMPTY.import(py, "numpy", "empty")?.call1((PyTuple::new(py, shape)?, dtype))?)
    }

    pub fn copy(&self) -> PyResult<Array<'py>> {
        Array::of(self.object.call_method0(intern!(self.object.py(), "copy"))?)
    }

    /// `object` is an `ndarray`.
    fn of(object: Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let capsule = object.getattr(intern!(object.py(), "__array_struct__"))?.cast_into::<PyCapsule>()?;
        Ok(Array { object, interface: capsule.pointer_checked(None)?.as_ptr().cast(), _capsule: capsule })
    }

    fn interface(&self) -> &Interface {
        // SAFETY: NumPy made it, and the capsule keeps it.
        unsafe { &*self.interface }
    }

    pub fn shape(&self) -> impl Iterator<Item = u64> {
        let Interface { rank, shape, .. } = *self.interface();
        // SAFETY: the interface has an extent for each axis.
        (0..rank as usize).map(move |axis| unsafe { *shape.add(axis) } as u64)
    }

    pub fn is_writeable(&self) -> bool {
        self.interface().flags & WRITEABLE != 0
    }

    pub fn addresses(&self) -> Range<usize> {
        let Interface { data, item_bytes, .. } = *self.interface();
        data.addr()..data.addr() + item_bytes as usize * self.shape().product::<u64>() as usize
    }

    /// As with any of NumPy's own routines, a program must not write the array on another thread meanwhile.
    pub fn bytes(&self) -> &[u8] {
        match self.addresses().len() {
            0 => &[],
            // SAFETY: the array is contiguous, and lives as long as this does.
            length => unsafe { slice::from_raw_parts(self.interface().data, length) },
        }
    }

    /// The array must be [writeable](Array::is_writeable), and overlap no other whose bytes are in use.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self.addresses().len() {
            0 => &mut [],
            // SAFETY: as in `bytes`, and by the conditions above.
            length => unsafe { slice::from_raw_parts_mut(self.interface().data, length) },
        }
    }
}
