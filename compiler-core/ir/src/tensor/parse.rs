//! Reads the text that the printer writes. A value's name may be any word.

use std::collections::BTreeMap;

use super::verify::check_size;
use super::{Block, ConstantId, Function, Node, Op, Padding, Program, Value, verify};
use crate::scalar::ScalarOp;
use crate::size::Symbol;
use crate::text::{Cursor, Parser, unescape};
use crate::{Constant, Location, Port, Result, Signature, TensorType};

/// Parses and verifies a program whose `@n` is `constants[n]`. The text need not be trusted.
pub fn parse(text: &str, constants: Vec<Constant>) -> Result<Program> {
    let (mut text, mut functions) = (Cursor::new(text), Vec::new());
    while text.peek().is_some() {
        let symbols = text.symbols()?;
        let mut parser =
            FunctionParser { text: text.with_symbols(&symbols), names: BTreeMap::new(), types: Vec::new() };
        functions.push(parser.function(&symbols)?);
        text.catch_up(&parser.text);
    }
    let program = Program { constants, functions };
    verify(&program)?;
    Ok(program)
}

struct FunctionParser<'a> {
    text: Cursor<'a>,
    /// The latest value of each name. The verifier checks that it is in scope.
    names: BTreeMap<&'a str, Value>,
    types: Vec<TensorType>,
}

impl<'a> Parser<'a> for FunctionParser<'a> {
    fn cursor(&mut self) -> &mut Cursor<'a> {
        &mut self.text
    }
}

impl<'a> FunctionParser<'a> {
    fn function(&mut self, symbols: &[Symbol]) -> Result<Function> {
        self.text.expect_word("func")?;
        let name = unescape(self.text.string()?);
        let inputs = self.list("(", ")", |parser| {
            let (name, (port, ty)) = (parser.name()?, parser.port()?);
            let port =
                Port { element: port.element, ..Port::input(port.name, ty.clone(), parser.types.len(), symbols) };
            Ok((parser.define(name, ty), port))
        })?;
        let (params, inputs) = inputs.into_iter().unzip();
        let has_positions = self.text.eat_word("at");
        let positions = if has_positions { self.list("[", "]", |parser| parser.text.integer())? } else { Vec::new() };
        self.text.expect("->")?;
        let outputs = self.list("(", ")", |parser| {
            Ok((parser.port()?.0, if parser.text.eat_word("aliases") { Some(parser.value()?) } else { None }))
        })?;
        // The inputs are the first values, so their numbers are their positions.
        let aliases = outputs.iter().zip(0..).filter_map(|((_, input), output)| Some(((*input)?.0, output))).collect();
        let outputs = outputs.into_iter().map(|(port, _)| port).collect();
        let body = self.block(params)?;
        let signature = Signature { name, inputs, outputs, aliases, positions };
        Ok(Function { signature, symbols: symbols.to_vec(), types: std::mem::take(&mut self.types), body })
    }

    fn port(&mut self) -> Result<(Port, TensorType)> {
        let name = unescape(self.text.string()?);
        self.text.expect(":")?;
        let ty = self.ty()?;
        let mut port = Port::new(name, ty.clone());
        if self.text.eat_word("as") {
            port.element = self.text.string()?.to_owned().try_into()?;
        }
        Ok((port, ty))
    }

    fn ty(&mut self) -> Result<TensorType> {
        let (location, ty) = (self.text.location(), self.text.tensor_type()?);
        check_size(&ty.shape).map(|()| ty).map_err(|error| error.at(location))
    }

    fn name(&mut self) -> Result<&'a str> {
        self.text.expect("%")?;
        self.text.word("a value's name")
    }

    fn define(&mut self, name: &'a str, ty: TensorType) -> Value {
        let value = Value(self.types.len() as u32);
        self.types.push(ty);
        self.names.insert(name, value);
        value
    }

    fn value(&mut self) -> Result<Value> {
        let (start, name) = (self.text, self.name()?);
        self.names.get(name).copied().ok_or_else(|| start.error(format!("`%{name}` is not defined")))
    }

    fn values(&mut self) -> Result<Vec<Value>> {
        if self.text.sees("%") { self.items(Self::value) } else { Ok(Vec::new()) }
    }

    fn block(&mut self, params: Vec<Value>) -> Result<Block> {
        self.text.expect("{")?;
        let (mut requirements, mut nodes) = (Vec::new(), Vec::new());
        while self.text.eat_word("require") {
            requirements.push(self.text.requirement()?);
        }
        while !self.text.eat_word("return") {
            nodes.push(self.node()?);
        }
        let results = self.values()?;
        self.text.expect("}")?;
        Ok(Block { params, requirements, nodes, results })
    }

    fn nested_block(&mut self) -> Result<Block> {
        self.text.expect_word("block")?;
        let params = self.list("(", ")", |parser| {
            let name = parser.name()?;
            parser.text.expect(":")?;
            parser.ty().map(|ty| parser.define(name, ty))
        })?;
        self.nested(|parser| parser.block(params))
    }

    fn node(&mut self) -> Result<Node> {
        let start = self.text;
        if self.text.eat_word("bind") {
            let (operands, op) =
                (self.values()?, Op::Bind { symbols: self.text.list("[", "]", Cursor::integer)?, types: Vec::new() });
            return Ok(Node { op, operands, results: Vec::new(), location: self.location()? });
        }
        let names = self.items(Self::name)?;
        self.text.expect("=")?;
        let (mut node, types) = self.op()?;
        if names.len() != types.len() {
            return Err(start.error(format!("there are {} results and {} types", names.len(), types.len())));
        }
        match &mut node.op {
            Op::While { condition, body } => (*condition, *body) = (self.nested_block()?, self.nested_block()?),
            Op::Case { branches } => {
                while self.text.sees_word("block") {
                    branches.push(self.nested_block()?);
                }
            }
            Op::Bind { types: own, .. } => own.clone_from(&types),
            _ => {}
        }
        node.results = names.into_iter().zip(types).map(|(name, ty)| self.define(name, ty)).collect();
        Ok(node)
    }

    /// The rest of a node's line: the node without its results and blocks, and the results' types.
    fn op(&mut self) -> Result<(Node, Vec<TensorType>)> {
        let (start, name) = (self.text, self.text.word("an op")?);
        let operands = self.values()?;
        // What comes between the operands and the types can only be read once the types are known.
        let mut details = self.text;
        while !self.text.eat(":") {
            match self.text.peek() {
                Some(b'[' | b'(' | b'{') => self.text.skip_brackets()?,
                _ if self.text.eat("@") || !self.text.number().is_empty() => {}
                _ => return Err(self.text.expected("`:`")),
            }
        }
        let types = self.items(Self::ty)?;
        let location = self.location()?;
        let op = self.details(name, &mut details, &operands, &types[0])?.ok_or_else(|| start.expected("an op"))?;
        details.expect(":")?;
        Ok((Node { op, operands, results: Vec::new(), location }, types))
    }

    fn location(&mut self) -> Result<Location> {
        Ok(self.text.origins()?.into_iter().find(|place| place.is_known()).unwrap_or_default())
    }

    fn details(&self, name: &str, text: &mut Cursor, operands: &[Value], ty: &TensorType) -> Result<Option<Op>> {
        let count = |text: &mut Cursor, label| text.expect_word(label).and_then(|()| text.integer::<u32>());
        Ok(Some(match name {
            "splat" => Op::Splat { value: text.scalar(ty.dtype)?, shape: ty.shape.clone() },
            "constant" => Op::Constant(ConstantId(text.expect("@").and_then(|()| text.integer())?)),
            "iota" => {
                let index = text.expect("[").and_then(|()| text.index(&ty.shape))?;
                text.expect("]").map(|()| Op::Iota { index, ty: ty.clone() })?
            }
            "view" => Op::View { map: text.map(&ty.shape)?, shape: ty.shape.clone() },
            "pad" => Op::Pad(text.list("[", "]", padding)?),
            "concat" => Op::Concat { axis: count(text, "axis")? as usize },
            "reduce" => Op::Reduce { axes: count(text, "axes")? as usize, combiner: text.lambda()? },
            "scan" => Op::Scan { combiner: text.lambda()? },
            "contract" => {
                let mut maps = *text;
                text.skip_brackets().and_then(|()| text.skip_brackets()).and_then(|()| text.expect_word("depth"))?;
                let depth = text.list("[", "]", Cursor::size)?;
                let space = [&ty.shape[..], &depth].concat();
                check_size(&space)?;
                Op::Contract { lhs: maps.map(&space)?, rhs: maps.map(&space)?, depth, ty: ty.clone() }
            }
            "scatter" => {
                // The last operand is an update or a start, and both have the iteration space's shape.
                let space = operands.last().map_or(&[][..], |last| &self.types[last.index()].shape);
                Op::Scatter { map: text.map(space)?, combiner: text.lambda()? }
            }
            "sort" => Op::Sort { less: text.lambda()? },
            "while" => Op::While { condition: Block::default(), body: Block::default() },
            "bind" => Op::Bind { symbols: text.list("[", "]", Cursor::integer)?, types: Vec::new() },
            "case" => Op::Case { branches: Vec::new() },
            _ => return Ok(ScalarOp::from_name(name).map(Op::Elementwise)),
        }))
    }
}

fn padding(text: &mut Cursor) -> Result<Padding> {
    let mut edge = || text.size().and_then(|edge| text.expect(":").map(|()| edge));
    Ok(Padding { low: edge()?, high: edge()?, interior: text.integer()? })
}
