//! Calls an entry point on Python's arrays.

use std::sync::Arc;

use davit_ir::{Diagnostic, FixedType, ModelType, Port, Signature};
use davit_runtime::{Arguments, Buffer, Extents, Input, Instance, Late, Output, Prepared};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyList};

use crate::array::Array;
use crate::device::DeviceArray;
use crate::error::Result;
use crate::module::Module;

#[pyclass(frozen, module = "davit._native")]
pub struct Entry {
    module: Py<Module>,
    number: usize,
    /// NumPy's types for the elements of the ports.
    input_dtypes: Vec<Py<PyAny>>,
    output_dtypes: Vec<Py<PyAny>>,
}

/// The memory of one input or output.
enum Memory<'py> {
    Host(Array<'py>),
    Device(Bound<'py, DeviceArray>),
    /// An input that lies in the output of this number.
    Donated(u32),
}

#[pymethods]
impl Entry {
    #[new]
    fn new(module: Py<Module>, number: usize, input_dtypes: Vec<Py<PyAny>>, output_dtypes: Vec<Py<PyAny>>) -> Entry {
        Entry { module, number, input_dtypes, output_dtypes }
    }

    /// `out` has, for each output, an array to write it in, or whether a new one is to stay on the device.
    #[pyo3(signature = (inputs, out = None))]
    fn run<'py>(&self, inputs: &Bound<'py, PyList>, out: Option<&Bound<'py, PyList>>) -> Result<Bound<'py, PyList>> {
        let (py, module) = (inputs.py(), self.module.get());
        let (instance, signature) = (module.instance(py)?, &module.signatures()[self.number]);
        if inputs.len() != signature.inputs.len() {
            let (name, wanted) = (&signature.name, signature.inputs.len());
            return Err(Diagnostic::invalid(format!("`{name}` has {wanted} inputs, not {}", inputs.len())).into());
        }
        let (mut sources, mut extents, mut ranks) = (Arguments::new(), Extents::new(), Arguments::new());
        for ((value, port), dtype) in inputs.iter().zip(&signature.inputs).zip(&self.input_dtypes) {
            let (memory, before) = (input(&value, port, dtype.bind(py), instance)?, extents.len());
            memory.add_shape(port, &mut extents)?;
            sources.push(memory);
            ranks.push(extents.len() - before);
        }
        let mut rest = &extents[..];
        let shapes: Arguments<&[u64]> = ranks.iter().filter_map(|&rank| rest.split_off(..rank)).collect();
        self.call(instance, &instance.prepare(self.number, &shapes)?, &mut sources, out, py)
    }
}

impl Entry {
    /// Finds memory for the outputs, and makes the call. One whose shape depends on data is placed afterwards.
    fn call<'py>(
        &self,
        instance: &Arc<Instance>,
        call: &Prepared,
        inputs: &mut [Memory<'py>],
        out: Option<&Bound<'py, PyList>>,
        py: Python<'py>,
    ) -> Result<Bound<'py, PyList>> {
        let signature = &self.module.get().signatures()[self.number];
        let place = |number: usize, ty: &FixedType, out: Option<&Bound<'py, PyList>>, others: &[Memory]| {
            let (port, wish) = (&signature.outputs[number], out.map(|out| out.get_item(number)).transpose()?);
            let memory = output(wish, port, self.output_dtypes[number].bind(py), ty, instance)?;
            if let Some(other) = out.and_then(|_| others.iter().position(|other| other.overlaps(&memory))) {
                let (first, second) = (&signature.outputs[other].name, &port.name);
                return Err(
                    Diagnostic::invalid(format!("outputs `{first}` and `{second}` were given one memory")).into()
                );
            }
            Result::Ok(memory)
        };
        let mut outputs = Arguments::new();
        for (number, (port, ty)) in signature.outputs.iter().zip(&call.outputs).enumerate() {
            let out = out.filter(|_| !port.is_late());
            let memory = place(number, ty, out, &outputs)?;
            if out.is_some() {
                separate(inputs, (&memory, number as u32), signature, call)?;
            }
            outputs.push(memory);
        }
        for Late { output, ty, data } in run(call, inputs, &mut outputs, py)? {
            let mut memory = place(output, &ty, out, &outputs)?;
            memory.fill(&data)?;
            outputs[output] = memory;
        }
        Ok(PyList::new(py, outputs.iter().map(Memory::object))?)
    }
}

/// Runs without the GIL. An array on a device is borrowed meanwhile, so a second call that would race is refused.
fn run(call: &Prepared, inputs: &[Memory], outputs: &mut [Memory], py: Python) -> Result<Vec<Late<Buffer>>> {
    let in_use = || Diagnostic::invalid("an array on the device is in use by another call");
    let (mut read, mut written) = (Vec::new(), Vec::new());
    for array in inputs.iter().filter_map(Memory::on_device) {
        read.push(array.try_borrow().map_err(|_| in_use())?);
    }
    for array in outputs.iter().filter_map(Memory::on_device) {
        written.push(array.try_borrow_mut().map_err(|_| in_use())?);
    }
    let (mut read, mut written) = (read.iter(), written.iter_mut());
    let (mut sources, mut results) = (Arguments::new(), Arguments::new());
    sources.extend(inputs.iter().filter_map(|memory| match memory {
        Memory::Host(array) => Some(Input::Host(array.bytes())),
        Memory::Device(_) => read.next().map(|array| Input::Device(&*array.memory)),
        Memory::Donated(output) => Some(Input::Donated(*output)),
    }));
    results.extend(outputs.iter_mut().filter_map(|memory| match memory {
        Memory::Host(array) => Some(Output::Host(array.bytes_mut())),
        _ => written.next().map(|array| Output::Device(&mut *array.memory)),
    }));
    Ok(py.detach(|| call.run(&sources, &mut results, None))?)
}

/// The value's own memory if kernels can use that, and otherwise what the package makes of it.
fn input<'py>(
    value: &Bound<'py, PyAny>,
    port: &Port,
    dtype: &Bound<'py, PyAny>,
    instance: &Arc<Instance>,
) -> Result<Memory<'py>> {
    static CONVERT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if let Some(memory) = Memory::view(value, dtype, instance)? {
        return Ok(memory);
    }
    let converted = CONVERT.import(value.py(), "davit._arrays", "as_input")?.call1((value, &port.name, dtype))?;
    let unfit = || Diagnostic::bug(format!("input `{}` was not converted", port.name)).into();
    Memory::view(&converted, dtype, instance)?.ok_or_else(unfit)
}

/// `wish` is an array to write in, or whether a new one is to stay on the device.
fn output<'py>(
    wish: Option<Bound<'py, PyAny>>,
    port: &Port,
    dtype: &Bound<'py, PyAny>,
    ty: &FixedType,
    instance: &Arc<Instance>,
) -> Result<Memory<'py>> {
    let (py, shape) = (dtype.py(), &ty.shape[..ty.rank() + 1 - port.element.parts()]);
    match wish.as_ref().map(|wish| (wish, wish.cast::<PyBool>())) {
        Some((given, Err(_))) => given_output(given, port, dtype, shape, instance),
        Some((_, Ok(stays)))
            if stays.is_true()
                && let Some(memory) = py.detach(|| instance.allocate(ty.bytes()))? =>
        {
            let (instance, extents, dtype) = (instance.clone(), shape.to_vec(), dtype.clone().unbind());
            Ok(Memory::Device(Bound::new(py, DeviceArray { memory, instance, extents, dtype })?))
        }
        _ => Ok(Memory::Host(Array::empty(shape, dtype)?)),
    }
}

fn given_output<'py>(
    value: &Bound<'py, PyAny>,
    port: &Port,
    dtype: &Bound<'py, PyAny>,
    shape: &[u64],
    instance: &Arc<Instance>,
) -> Result<Memory<'py>> {
    let fits = |memory: &Memory| match memory {
        Memory::Host(array) => array.is_writeable() && array.shape().eq(shape.iter().copied()),
        _ => memory.on_device().and_then(|array| array.try_borrow().ok()).is_some_and(|array| array.extents == shape),
    };
    Memory::view(value, dtype, instance)?.filter(fits).ok_or_else(|| {
        let (name, ty) = (&port.name, ModelType { element: port.element, shape: shape.to_vec() });
        let fact = |name: &str| value.getattr(name).map_or_else(|_| "none".into(), |fact| fact.to_string());
        let message = format!(
            "output `{name}` is a {ty}, and needs a writeable, contiguous array of that type; it was given one with the shape {} and the type {}",
            fact("shape"),
            fact("dtype")
        );
        Diagnostic::invalid(message).into()
    })
}

/// Donates the input that is this output, if the model allows that, and copies any other that it would write over.
fn separate<'py>(
    inputs: &mut [Memory<'py>],
    (output, number): (&Memory<'py>, u32),
    signature: &Signature,
    call: &Prepared,
) -> PyResult<()> {
    for ((input, ty), position) in
        inputs.iter_mut().zip(&call.inputs).zip(0..).filter(|((input, _), _)| input.overlaps(output))
    {
        let is_alias = signature.aliases.contains(&(position, number)) && *ty == call.outputs[number as usize];
        *input = match (&*input, output) {
            (Memory::Host(own), Memory::Host(other)) if !is_alias || own.addresses() != other.addresses() => {
                Memory::Host(own.copy()?)
            }
            (Memory::Device(array), _) if !is_alias => {
                let copy = Array::view(&array.call_method0("numpy")?, &array.getattr("dtype")?)?;
                Memory::Host(copy.expect("a new array is contiguous"))
            }
            _ => Memory::Donated(number),
        };
    }
    Ok(())
}

impl<'py> Memory<'py> {
    fn view(
        value: &Bound<'py, PyAny>,
        dtype: &Bound<'py, PyAny>,
        instance: &Arc<Instance>,
    ) -> PyResult<Option<Memory<'py>>> {
        let Ok(array) = value.cast_exact::<DeviceArray>() else {
            return Ok(Array::view(value, dtype)?.map(Memory::Host));
        };
        let own = array.try_borrow()?;
        Ok((Arc::ptr_eq(&own.instance, instance) && dtype.eq(&own.dtype)?).then(|| Memory::Device(array.clone())))
    }

    fn on_device(&self) -> Option<&Bound<'py, DeviceArray>> {
        if let Memory::Device(array) = self { Some(array) } else { None }
    }

    fn object(&self) -> Option<&Bound<'py, PyAny>> {
        if let Memory::Host(array) = self { Some(&array.object) } else { self.on_device().map(Bound::as_any) }
    }

    /// Adds its extents as they lie in memory, where a complex number is a further axis.
    fn add_shape(&self, port: &Port, extents: &mut Extents) -> PyResult<()> {
        match self {
            Memory::Host(array) => extents.extend(array.shape()),
            Memory::Device(array) => extents.extend_from_slice(&array.try_borrow()?.extents),
            Memory::Donated(_) => unreachable!("inputs are donated once their shapes are known"),
        }
        extents.extend((port.element.parts() == 2).then_some(2));
        Ok(())
    }

    fn fill(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Memory::Host(array) => array.bytes_mut().copy_from_slice(bytes),
            Memory::Device(array) => array.try_borrow_mut().map_err(PyErr::from)?.memory.write(bytes)?,
            Memory::Donated(_) => unreachable!("only an input is donated"),
        }
        Ok(())
    }

    fn overlaps(&self, other: &Memory) -> bool {
        match (self, other) {
            (Memory::Host(own), Memory::Host(other)) => {
                let (own, other) = (own.addresses(), other.addresses());
                own.start.max(other.start) < own.end.min(other.end)
            }
            (Memory::Device(own), Memory::Device(other)) => own.is(other),
            _ => false,
        }
    }
}
