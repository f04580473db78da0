//! Results that stay on a GPU.

use std::sync::Arc;

use davit_runtime::{Instance, Resident};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::array::Array;
use crate::error::Result;

/// A result that stays on a model's GPU. Later calls of that model take it without a copy.
#[pyclass(module = "davit")]
pub struct DeviceArray {
    /// Dropped before the device that it lies on.
    pub memory: Box<dyn Resident>,
    pub instance: Arc<Instance>,
    pub extents: Vec<u64>,
    /// NumPy's type for its elements.
    #[pyo3(get)]
    pub dtype: Py<PyAny>,
}

#[pymethods]
impl DeviceArray {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.extents)
    }

    /// Copies it to the host.
    fn numpy<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let mut array = Array::empty(&self.extents, self.dtype.bind(py))?;
        let (memory, into) = (&*self.memory, array.bytes_mut());
        py.detach(|| memory.read(into))?;
        Ok(array.object)
    }

    /// NumPy converts the result to `dtype` itself.
    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<PyAny>>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyAny>> {
        drop(dtype);
        if copy == Some(false) {
            return Err(PyValueError::new_err("an array on a device can only be copied").into());
        }
        self.numpy(py)
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        Ok(format!("DeviceArray(shape={}, dtype={})", self.shape(py)?, self.dtype))
    }
}
