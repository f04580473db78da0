//! Builds a function again with the simpler sizes that its requirements allow.

use super::{Block, Builder, Function, Value};
use crate::{Result, Size, TensorType};

impl Builder {
    /// Builds the body of a finished function again, with `new` for each size, and gives its results.
    pub(super) fn replay(&mut self, old: &Function, new: &dyn Fn(Size) -> Size) -> Result<Vec<Value>> {
        let mut replay = Replay { old, new, values: vec![Value(0); old.types.len()] };
        let params = replay.types(&old.body.params).into_iter().map(|ty| self.param(ty)).collect::<Result<Vec<_>>>()?;
        replay.block(self, &old.body, &params)
    }
}

struct Replay<'a> {
    old: &'a Function,
    new: &'a dyn Fn(Size) -> Size,
    values: Vec<Value>,
}

impl Replay<'_> {
    fn types(&self, values: &[Value]) -> Vec<TensorType> {
        let mut types: Vec<TensorType> = values.iter().map(|&value| self.old.ty(value).clone()).collect();
        types.iter_mut().flat_map(|ty| &mut ty.shape).for_each(|extent| *extent = (self.new)(*extent));
        types
    }

    fn get(&self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|value| self.values[value.index()]).collect()
    }

    fn set(&mut self, old: &[Value], new: &[Value]) {
        old.iter().zip(new).for_each(|(old, &new)| self.values[old.index()] = new);
    }

    fn block(&mut self, b: &mut Builder, block: &Block, params: &[Value]) -> Result<Vec<Value>> {
        self.set(&block.params, params);
        // They are the reason that the new sizes are right, so they keep the old ones.
        b.innermost().requirements.extend(block.requirements.iter().cloned());
        for node in &block.nodes {
            let mut op = node.op.clone();
            op.map_sizes(self.new);
            for inner in op.blocks_mut() {
                *inner = b.block(&self.types(&inner.params), |b, params| self.block(b, inner, params))?;
            }
            b.location = node.location;
            let results = b.op(op, &self.get(&node.operands))?;
            self.set(&node.results, &results);
        }
        Ok(self.get(&block.results))
    }
}
