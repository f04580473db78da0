//! Entry points and their signatures.

use std::fmt;
use std::sync::Arc;

use davit_runtime::{Arguments, Extents, Instance, Prepared, Signature};

use crate::{Error, Input, Output, Port, Result};

/// One function of a [`Model`](crate::Model). It keeps the model loaded.
#[derive(Clone)]
pub struct Entry {
    instance: Arc<Instance>,
    number: usize,
    name: String,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

impl Entry {
    pub(crate) fn new(instance: &Arc<Instance>, number: usize, signature: &Signature) -> Result<Entry> {
        let ports = |ports: &[davit_runtime::Port]| ports.iter().map(Port::new).collect::<Result<Vec<_>>>();
        let (mut inputs, mut outputs) = (ports(&signature.inputs)?, ports(&signature.outputs)?);
        for &(input, output) in &signature.aliases {
            let (input, output) = (input as usize, output as usize);
            if let Some((from, to)) = inputs.get_mut(input).zip(outputs.get_mut(output)) {
                (from.alias, to.alias) = (Some(output), Some(input));
            }
        }
        Ok(Entry { instance: instance.clone(), number, name: signature.name.clone(), inputs, outputs })
    }

    /// The function's name in the model's source.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What a call takes, in order. Weights that were bound when compiling are not among them.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What a call gives, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The shape of each output, for inputs of these shapes. Shapes that the model cannot take are refused as by a call.
    /// An extent that depends on data is 0.
    pub fn output_shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        let call = self.prepare(inputs)?;
        Ok(call.outputs.iter().map(|ty| ty.shape.iter().map(|&extent| extent as usize).collect()).collect())
    }

    fn prepare(&self, shapes: &[&[usize]]) -> Result<Prepared<'_>> {
        let extents: Extents = shapes.iter().copied().flatten().map(|&extent| extent as u64).collect();
        let mut rest = &extents[..];
        let shapes: Arguments<&[u64]> = shapes.iter().filter_map(|shape| rest.split_off(..shape.len())).collect();
        self.instance.prepare(self.number, &shapes).map_err(Error::of)
    }

    /// Computes the outputs from the inputs. Arguments that do not fit the signature are refused before any is written.
    pub fn call(&self, inputs: &[Input], outputs: &mut [Output]) -> Result<()> {
        for (kind, ports, given) in [("input", &self.inputs, inputs.len()), ("output", &self.outputs, outputs.len())] {
            if given != ports.len() {
                return Err(Error::new(format!("`{}` has {} {kind}s, not {given}", self.name, ports.len())));
            }
        }
        let mut shapes = Arguments::new();
        for (input, port) in inputs.iter().zip(&self.inputs) {
            shapes.push(input.shape(port, outputs)?);
        }
        let call = self.prepare(&shapes)?;
        drop(shapes);
        let (mut sources, mut results) = (Arguments::new(), Arguments::new());
        for ((input, port), ty) in inputs.iter().zip(&self.inputs).zip(&call.inputs) {
            sources.push(input.resolve(port, ty, &self.instance)?);
        }
        for ((output, port), ty) in outputs.iter_mut().zip(&self.outputs).zip(&call.outputs) {
            results.push(output.resolve(port, ty, &self.instance)?);
        }
        let late = call.run(&sources, &mut results, None).map_err(Error::of)?;
        drop(results);
        late.into_iter().try_for_each(|late| outputs[late.output].take(late))
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Entry { name, inputs, outputs, .. } = self;
        f.debug_struct("Entry").field("name", name).field("inputs", inputs).field("outputs", outputs).finish()
    }
}
