//! Builds tensor functions, checking, folding and sharing values on the way.

use std::collections::{BTreeMap, BTreeSet};

use super::known::{Fraction, constant_of};
use super::verify::{check_depth, check_size, infer};
use super::{Block, ConstantId, Function, Node, Op, Program, Requirement, Value};
use crate::order::tree;
use crate::scalar::{Lambda, Scalar, Term};
use crate::size::{Factor, Symbol};
use crate::{Constant, ConstantData, DType, Diagnostic, Location, Port, Result, Signature, Size, TensorType, ensure};

/// Builds the functions of one program, one after another. After an error it may go on with the same function.
pub struct Builder {
    program: Program,
    constant_ids: BTreeMap<Constant, ConstantId>,
    types: Vec<TensorType>,
    /// For each value that a node makes: the node's block among those open, and its position there.
    makers: Vec<Option<(usize, usize)>>,
    /// The open blocks, outermost first.
    pub(super) open: Vec<Block>,
    /// The results of the visible nodes.
    shared: BTreeMap<(Op, Vec<Value>), Vec<Value>>,
    /// Those of the function's inputs, and the values that its requirements give to factors.
    pub(super) symbols: Vec<Symbol>,
    pub(super) solved: BTreeMap<&'static Factor, Size>,
    /// What was solved when each nested block was entered. The block's own equations hold only within it.
    solved_outside: Vec<BTreeMap<&'static Factor, Size>>,
    /// The elements of the small tensors that were computed from sizes.
    pub(super) followed: BTreeMap<Value, Vec<Fraction>>,
    /// The values that were bound to symbols: how many blocks were open, the value, and its equal made of sizes.
    pub(super) bound: Vec<(usize, Value, Value)>,
    /// Whether they are followed even if no extent is open, for a model that computes its shapes with any op.
    pub follows_constants: bool,
    /// What a new requirement's message starts with, such as the name of a node.
    pub subject: String,
    /// Given to new nodes and to errors.
    pub location: Location,
}

impl Default for Builder {
    fn default() -> Builder {
        Builder {
            program: Program::default(),
            constant_ids: BTreeMap::new(),
            types: Vec::new(),
            makers: Vec::new(),
            open: vec![Block::default()],
            shared: BTreeMap::new(),
            symbols: Vec::new(),
            solved: BTreeMap::new(),
            solved_outside: Vec::new(),
            followed: BTreeMap::new(),
            bound: Vec::new(),
            follows_constants: false,
            subject: String::new(),
            location: Location::default(),
        }
    }
}

impl Builder {
    pub fn ty(&self, value: Value) -> &TensorType {
        &self.types[value.index()]
    }

    pub fn types(&self, values: &[Value]) -> Vec<TensorType> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    pub fn shape(&self, value: Value) -> Vec<Size> {
        self.ty(value).shape.clone()
    }

    /// The node that makes a visible value, unless it is a parameter.
    pub fn maker(&self, value: Value) -> Option<&Node> {
        self.makers[value.index()].map(|(block, position)| &self.open[block].nodes[position])
    }

    pub fn constants(&self) -> &[Constant] {
        &self.program.constants
    }

    /// How many values the current function has so far.
    pub fn value_count(&self) -> usize {
        self.types.len()
    }

    fn value(&mut self, ty: TensorType, maker: Option<(usize, usize)>) -> Value {
        self.types.push(ty);
        self.makers.push(maker);
        Value(self.types.len() as u32 - 1)
    }

    pub(super) fn innermost(&mut self) -> &mut Block {
        self.open.last_mut().expect("the function's body is always open")
    }

    /// Adds a parameter to the innermost block.
    pub fn param(&mut self, ty: TensorType) -> Result<Value> {
        check_size(&ty.shape)?;
        let value = self.value(ty, None);
        self.innermost().params.push(value);
        Ok(value)
    }

    pub fn constant(&mut self, mut constant: Constant) -> Result<Value> {
        let Constant { ty, data } = &constant;
        if let ConstantData::Bytes(bytes) = data {
            ensure!(bytes.len() as u64 == ty.bytes(), "{ty} takes {} bytes, not {}", ty.bytes(), bytes.len());
            let size = ty.dtype.bytes() as usize;
            if !bytes.is_empty() && bytes[size..] == bytes[..bytes.len() - size] {
                return self.splat(Scalar::read(ty.dtype, bytes, 0), &Size::all(&ty.shape));
            }
        }
        if let (DType::Bool, ConstantData::Bytes(bytes)) = (constant.ty.dtype, &mut constant.data) {
            // A file may spell true as any byte but zero.
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        let constants = &mut self.program.constants;
        let id = *self.constant_ids.entry(constant).or_insert_with_key(|constant| {
            constants.push(constant.clone());
            ConstantId(constants.len() as u32 - 1)
        });
        self.one(Op::Constant(id), &[])
    }

    /// Adds any op, and gives its results: those of a new node, or simpler or earlier values that equal them.
    pub fn op(&mut self, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
        let operands = &self.conformed(&op, operands)?[..];
        let types = infer(&op, operands, &self.types, &self.program.constants).map_err(|e| e.at(self.location))?;
        if op.binds() {
            return Ok(self.push(op, operands, types));
        }
        if let Some(values) = self.fold(&op, operands, &types)? {
            return Ok(values);
        }
        let sizes = self.follow(&op, operands, &types).unwrap_or_default();
        let constants =
            Vec::from_iter(sizes.iter().zip(&types).map_while(|(sizes, ty)| constant_of(sizes, ty.fixed()?)));
        if constants.len() == types.len() {
            return constants.into_iter().map(|constant| self.constant(constant)).collect();
        }
        let key = op.blocks().is_empty().then(|| (op.clone(), operands.to_vec()));
        if let Some(values) = key.as_ref().and_then(|key| self.shared.get(key)) {
            return Ok(values.clone());
        }
        let results = self.push(op, operands, types);
        self.shared.extend(key.map(|key| (key, results.clone())));
        self.followed.extend(results.iter().copied().zip(sizes));
        Ok(results)
    }

    fn push(&mut self, op: Op, operands: &[Value], types: Vec<TensorType>) -> Vec<Value> {
        let maker = Some((self.open.len() - 1, self.innermost().nodes.len()));
        let results: Vec<Value> = types.into_iter().map(|ty| self.value(ty, maker)).collect();
        let node = Node { op, operands: operands.to_vec(), results: results.clone(), location: self.location };
        self.innermost().nodes.push(node);
        results
    }

    /// Adds an op that has one result.
    pub fn one(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        Ok(self.op(op, operands)?[0])
    }

    /// Opens a nested block, and gives its parameters. Each `enter` needs a [`Builder::leave`].
    pub fn enter(&mut self, params: &[TensorType]) -> Result<Vec<Value>> {
        check_depth(self.open.len())?;
        params.iter().try_for_each(|ty| check_size(&ty.shape))?;
        self.open.push(Block::default());
        self.solved_outside.push(self.solved.clone());
        params.iter().map(|ty| self.param(ty.clone())).collect()
    }

    /// Closes the innermost nested block, for an [`Op::While`] or [`Op::Case`].
    pub fn leave(&mut self, results: Vec<Value>) -> Block {
        assert!(self.open.len() > 1, "no nested block is open");
        let block = self.open.pop().unwrap_or_default();
        self.solved = self.solved_outside.pop().unwrap_or_default();
        self.bound.retain(|entry| entry.0 <= self.open.len());
        for node in block.nodes.iter().filter(|node| node.op.blocks().is_empty()) {
            self.shared.remove(&(node.op.clone(), node.operands.clone()));
        }
        Block { results, ..block }
    }

    /// Builds a nested block from a closure over its parameters.
    pub fn block(
        &mut self,
        params: &[TensorType],
        body: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Block> {
        let params = self.enter(params)?;
        let results = body(self, &params);
        let block = self.leave(results.clone().unwrap_or_default());
        results.map(|_| block)
    }

    /// Goes on with a block that was built within the innermost one. `body` takes its results, and gives others.
    pub fn amend(
        &mut self,
        block: Block,
        body: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Block> {
        let results = block.results.clone();
        self.block(&[], |b, _| {
            *b.innermost() = block;
            body(b, &results)
        })
    }

    /// Builds a lambda from a closure over rank-0 values.
    pub fn lambda(
        &mut self,
        params: &[DType],
        body: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Lambda> {
        let types: Vec<_> = params.iter().map(|&dtype| TensorType::new(dtype, &[])).collect();
        let block = self.block(&types, body)?;
        self.to_lambda(block)
    }

    /// Turns a block that was just left into a lambda. It may use elementwise ops, and splats from anywhere.
    fn to_lambda(&self, mut block: Block) -> Result<Lambda> {
        prune(&mut block, &mut BTreeSet::new());
        let params = block.params.iter().map(|&param| self.dtype(param)).collect();
        let mut lambda = Lambda { params, terms: Vec::new(), results: Vec::new() };
        let mut numbers: BTreeMap<Value, u32> = tree(block.params.iter().copied().zip(0..));
        let refusal = || Diagnostic::unsupported("this region may hold only elementwise ops on its own arguments");
        let number = |value: Value, numbers: &BTreeMap<Value, u32>, lambda: &mut Lambda| match numbers.get(&value) {
            Some(&number) => Ok(number),
            None => {
                lambda.terms.push(Term::Constant(self.as_splat(value).ok_or_else(refusal)?));
                Ok((lambda.params.len() + lambda.terms.len() - 1) as u32)
            }
        };
        for node in &block.nodes {
            let term = match &node.op {
                _ if node.results.iter().any(|&value| self.ty(value).elements() != 1) => return Err(refusal()),
                Op::Splat { value, .. } => Term::Constant(*value),
                Op::Elementwise(op) => {
                    let operands = node.operands.iter().map(|&value| number(value, &numbers, &mut lambda));
                    Term::Apply(*op, operands.collect::<Result<_>>()?)
                }
                Op::View { .. } => {
                    numbers.insert(node.results[0], number(node.operands[0], &numbers, &mut lambda)?);
                    continue;
                }
                _ => return Err(refusal().at(node.location)),
            };
            numbers.insert(node.results[0], (lambda.params.len() + lambda.terms.len()) as u32);
            lambda.terms.push(term);
        }
        lambda.results =
            block.results.iter().map(|&value| number(value, &numbers, &mut lambda)).collect::<Result<_>>()?;
        Ok(lambda)
    }

    /// Ends the current function, dropping what its outputs do not need. `inputs` names its parameters.
    /// An alias is dropped if its two types can never be one.
    pub fn finish_function(
        &mut self,
        name: &str,
        inputs: Vec<String>,
        outputs: Vec<(String, Value)>,
        mut aliases: Vec<(u32, u32)>,
    ) {
        assert!(self.open.len() == 1, "a nested block is still open");
        let (names, results): (Vec<String>, Vec<Value>) = outputs.into_iter().unzip();
        let solver = Builder { solved: std::mem::take(&mut self.solved), ..Builder::default() };
        let (mut types, mut body) = self.take_body(results);
        let mut function = Function { signature: Signature::default(), symbols: self.symbols.clone(), types, body };
        if !solver.solved.is_empty() {
            // The first form is right too, and only slower, so it stands if the simpler sizes do not fit some op.
            self.subject.clear();
            let results = self.replay(&function, &|size| solver.known(size));
            (types, body) = self.take_body(results.clone().unwrap_or_default());
            if results.is_ok() {
                function = Function { types, body, ..function };
            }
        }
        let ty = |value: &Value| function.ty(*value).clone();
        let Block { params, results, .. } = &function.body;
        aliases.retain(|&(input, output)| ty(&params[input as usize]).may_equal(&ty(&results[output as usize])));
        let inputs = inputs.into_iter().zip(&function.body.params).enumerate();
        function.signature = Signature {
            name: name.to_owned(),
            inputs: inputs.map(|(number, (name, value))| Port::input(name, ty(value), number, &self.symbols)).collect(),
            outputs: names
                .into_iter()
                .zip(&function.body.results)
                .map(|(name, value)| Port::new(name, ty(value)))
                .collect(),
            aliases,
            positions: Vec::new(),
        };
        self.program.functions.push(function);
        self.symbols.clear();
    }

    /// Forgets the current function, so that it can be built in another way.
    pub fn abandon_function(&mut self) {
        *self = Builder {
            program: std::mem::take(&mut self.program),
            constant_ids: std::mem::take(&mut self.constant_ids),
            ..Builder::default()
        };
    }

    /// The function so far, without what its results do not need, and the types of its values.
    fn take_body(&mut self, results: Vec<Value>) -> (Vec<TensorType>, Block) {
        let (mut types, mut body) = (Vec::new(), Block { results, ..std::mem::take(self.innermost()) });
        prune(&mut body, &mut BTreeSet::new());
        renumber(&mut body, &self.types, &mut vec![Value(0); self.types.len()], &mut types);
        self.types.clear();
        self.makers.clear();
        self.shared.clear();
        self.solved.clear();
        self.followed.clear();
        self.bound.clear();
        (types, body)
    }

    /// The program, with only the constants that it uses, in the order of their first use.
    pub fn finish(self) -> Program {
        fn visit(block: &mut Block, renumber: &mut impl FnMut(ConstantId) -> ConstantId) {
            for node in &mut block.nodes {
                if let Op::Constant(id) = &mut node.op {
                    *id = renumber(*id);
                }
                node.op.blocks_mut().into_iter().for_each(|inner| visit(inner, renumber));
            }
        }
        let Program { constants, mut functions } = self.program;
        let mut unused: Vec<_> = constants.into_iter().map(Some).collect();
        let (mut constants, mut ids) = (Vec::new(), BTreeMap::new());
        for function in &mut functions {
            visit(&mut function.body, &mut |old| {
                *ids.entry(old).or_insert_with(|| {
                    constants.extend(unused[old.0 as usize].take());
                    ConstantId(constants.len() as u32 - 1)
                })
            });
        }
        Program { constants, functions }
    }
}

/// Drops the nodes that nothing needs, and adds to `needed` what the rest use.
fn prune(block: &mut Block, needed: &mut BTreeSet<Value>) {
    block.requirements = Requirement::distinct(std::mem::take(&mut block.requirements));
    needed.extend(&block.results);
    block.nodes.reverse();
    block.nodes.retain_mut(|node| {
        let keep = node.results.iter().any(|value| needed.contains(value)) || node.op.binds();
        if keep {
            needed.extend(&node.operands);
            node.op.blocks_mut().into_iter().for_each(|inner| prune(inner, needed));
        }
        keep
    });
    block.nodes.reverse();
}

/// Numbers the values densely, in the order in which they are made.
fn renumber(block: &mut Block, old_types: &[TensorType], new: &mut [Value], types: &mut Vec<TensorType>) {
    let define = |values: &mut [Value], new: &mut [Value], types: &mut Vec<TensorType>| {
        for value in values {
            new[value.index()] = Value(types.len() as u32);
            types.push(old_types[value.index()].clone());
            *value = new[value.index()];
        }
    };
    define(&mut block.params, new, types);
    for node in &mut block.nodes {
        node.operands.iter_mut().for_each(|value| *value = new[value.index()]);
        node.op.blocks_mut().into_iter().for_each(|inner| renumber(inner, old_types, new, types));
        define(&mut node.results, new, types);
    }
    block.results.iter_mut().for_each(|value| *value = new[value.index()]);
}
