//! Models, and their signatures as C reads them.

use std::ffi::{CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use davit::Options;

use crate::DTYPES;
use crate::boundary::{Outcome, array, c_string, created, destroy, guard, present, text};

pub struct Model {
    pub model: davit::Model,
    target: CString,
    entries: Vec<Entry>,
}

#[repr(C)]
struct Port {
    name: *const c_char,
    model_type: *const c_char,
    dtype: c_int,
    rank: usize,
    shape: *const usize,
    bytes: usize,
    alias: isize,
}

#[repr(C)]
struct Dimension {
    name: *const c_char,
    min: usize,
    max: usize,
    from_data: c_int,
}

/// It begins as `davit_entry` does. The later fields own what the earlier ones point to.
#[repr(C)]
pub struct Entry {
    name: *const c_char,
    input_count: usize,
    inputs: *const Port,
    output_count: usize,
    outputs: *const Port,
    pub entry: davit::Entry,
    texts: Vec<CString>,
    ports: Vec<Port>,
    /// For each axis of each of those.
    dimensions: Vec<Vec<Option<Dimension>>>,
}

impl Entry {
    fn new(entry: davit::Entry) -> Entry {
        let mut texts = Vec::new();
        let mut keep = |text: &str| {
            texts.push(c_string(text));
            texts[texts.len() - 1].as_ptr()
        };
        let name = keep(entry.name());
        let describe = |port: &davit::Port| Port {
            name: keep(port.name()),
            model_type: keep(port.model_type()),
            dtype: DTYPES.iter().position(|&dtype| dtype == port.dtype()).expect("the header has every type") as c_int,
            rank: port.shape().len(),
            shape: port.shape().as_ptr(),
            bytes: port.elements() * port.dtype().bytes(),
            alias: port.alias().map_or(-1, |number| number as isize),
        };
        let ports: Vec<Port> = entry.inputs().iter().chain(entry.outputs()).map(describe).collect();
        let mut dimension = |open: &davit::Dimension| Dimension {
            name: keep(&open.name),
            min: open.min,
            max: open.max,
            from_data: open.from_data.into(),
        };
        let axes =
            |port: &davit::Port| (0..port.shape().len()).map(|axis| port.dimension(axis).map(&mut dimension)).collect();
        let dimensions = entry.inputs().iter().chain(entry.outputs()).map(axes).collect();
        let (inputs, outputs) = ports.split_at(entry.inputs().len());
        Entry {
            name,
            input_count: inputs.len(),
            inputs: inputs.as_ptr(),
            output_count: outputs.len(),
            outputs: outputs.as_ptr(),
            entry,
            texts,
            ports,
            dimensions,
        }
    }
}

impl Model {
    fn new(model: davit::Model) -> Model {
        let entries = model.entries().iter().cloned().map(Entry::new).collect();
        Model { target: c_string(model.target()), entries, model }
    }
}

unsafe fn options(target: *const c_char, threads: usize) -> Options {
    let options = Options::new().threads(threads);
    // SAFETY: see the header.
    match unsafe { text(target) } {
        Some(name) => options.target(&name.to_string_lossy()),
        None => options,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn davit_open(path: *const c_char, target: *const c_char, threads: usize) -> *mut Model {
    created(|| {
        // SAFETY: see the header.
        let (path, options) = unsafe { (present("the path", text(path))?, options(target, threads)) };
        Ok(Model::new(options.open(OsStr::from_bytes(path.to_bytes()))?))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn davit_read(file: *const u8, bytes: usize, target: *const c_char, threads: usize) -> *mut Model {
    // SAFETY: see the header.
    created(|| Ok(Model::new(unsafe { options(target, threads).read(array("the file", file, bytes)?)? })))
}

#[unsafe(no_mangle)]
extern "C" fn davit_close(model: Option<Box<Model>>) {
    destroy(model);
}

/// What `find` points to within the model, or null.
fn look_up<T>(model: Option<&Model>, find: impl FnOnce(&Model) -> Outcome<*const T>) -> *const T {
    guard(ptr::null(), || find(present("the model", model)?))
}

#[unsafe(no_mangle)]
extern "C" fn davit_target(model: Option<&Model>) -> *const c_char {
    look_up(model, |model| Ok(model.target.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn davit_entry_count(model: Option<&Model>) -> usize {
    model.map_or(0, |model| model.entries.len())
}

#[unsafe(no_mangle)]
extern "C" fn davit_entry_at(model: Option<&Model>, number: usize) -> *const Entry {
    look_up(model, |model| Ok(model.entries.get(number).ok_or_else(|| format!("there is no entry point {number}"))?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn davit_entry_named(model: Option<&Model>, name: *const c_char) -> *const Entry {
    look_up(model, |Model { model, entries, .. }| {
        // SAFETY: see the header.
        let name = present("the name", unsafe { text(name) })?.to_string_lossy();
        let name = model.entry(&name)?.name();
        Ok(entries.iter().find(|own| own.entry.name() == name).expect("the model has it"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn davit_open_dimension(entry: Option<&Entry>, port: *const Port, axis: usize) -> Option<&Dimension> {
    let Entry { ports, dimensions, .. } = entry?;
    dimensions[ports.iter().position(|own| ptr::eq(own, port))?].get(axis)?.as_ref()
}
