//! Calls. C cannot promise that arguments are disjoint, so that is checked here, before any becomes a reference.

use std::ffi::c_int;
use std::ops::Range;

use davit::{Input, Output, Port, Tensor};

use crate::boundary::{Few, Outcome, array, array_mut, present, status};
use crate::model::Entry;
use crate::shape::{self, Shape};

/// A `davit_input` or a `davit_output`.
#[repr(C)]
struct Argument {
    data: *mut u8,
    bytes: usize,
    tensor: *mut Tensor,
}

impl Argument {
    /// The addresses that stand for it: its data's, or its tensor's handle.
    fn span(&self) -> Range<usize> {
        match self.tensor.addr() {
            0 => self.data.addr()..self.data.addr().saturating_add(self.bytes),
            handle => handle..handle + 1,
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn davit_call(
    entry: Option<&Entry>,
    inputs: *const Argument,
    input_count: usize,
    outputs: *const Argument,
    output_count: usize,
) -> c_int {
    // SAFETY: see the header.
    unsafe { davit_call_shaped(entry, inputs, std::ptr::null(), input_count, outputs, output_count) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn davit_call_shaped(
    entry: Option<&Entry>,
    inputs: *const Argument,
    shapes: *const Shape,
    input_count: usize,
    outputs: *const Argument,
    output_count: usize,
) -> c_int {
    status(|| {
        let entry = &present("the entry point", entry)?.entry;
        // SAFETY: see the header.
        let (inputs, outputs) =
            unsafe { (array("`inputs`", inputs, input_count)?, array("`outputs`", outputs, output_count)?) };
        let is_donated = |number: usize| {
            let alias = entry.inputs().get(number).and_then(Port::alias).and_then(|output| outputs.get(output));
            alias.is_some_and(|output| output.span() == inputs[number].span())
        };
        check_disjoint(inputs.iter().enumerate().filter(|&(number, _)| !is_donated(number)), outputs)?;

        let (mut sources, mut results) = (Few::new(), Few::new());
        for (number, &Argument { data, bytes, tensor }) in inputs.iter().enumerate() {
            // SAFETY: the header asks for valid pointers, and no output overlaps an input that is not donated.
            sources.push(unsafe {
                match () {
                    () if is_donated(number) => Input::donated(),
                    () if tensor.is_null() => Input::slice(array("an input's data", data, bytes)?),
                    () => Input::tensor(&*tensor),
                }
            });
        }
        if !shapes.is_null() {
            // SAFETY: see the header.
            let shapes = unsafe { shape::read(shapes, input_count) }?;
            sources.iter_mut().zip(shapes).for_each(|(source, shape)| *source = source.with_shape(shape));
        }
        for &Argument { data, bytes, tensor } in outputs {
            // SAFETY: the header asks for valid pointers, and an output overlaps nothing else that is referred to.
            results.push(match unsafe { tensor.as_mut() } {
                Some(tensor) => Output::tensor(tensor),
                None => Output::slice(unsafe { array_mut("an output's data", data, bytes)? }),
            });
        }
        Ok(entry.call(&sources, &mut results)?)
    })
}

/// Inputs may overlap each other.
fn check_disjoint<'a>(inputs: impl Iterator<Item = (usize, &'a Argument)>, outputs: &[Argument]) -> Outcome<()> {
    let inputs = inputs.map(|(number, input)| (input.span(), "input", number));
    let outputs = outputs.iter().enumerate().map(|(number, output)| (output.span(), "output", number));
    let mut spans: Few<_> = inputs.chain(outputs).filter(|(span, ..)| !span.is_empty() && span.start != 0).collect();
    spans.sort_unstable_by_key(|(span, ..)| span.start);
    // Of those so far, the one that reaches furthest. No other can be an output that reaches the next.
    let mut furthest = (0, "input", 0);
    for (span, kind, number) in spans {
        let (end, other_kind, other) = furthest;
        if span.start < end && [kind, other_kind].contains(&"output") {
            return Err(format!("{other_kind} {other} overlaps {kind} {number}, and is not its alias").into());
        }
        furthest = furthest.max((span.end, kind, number));
    }
    Ok(())
}
