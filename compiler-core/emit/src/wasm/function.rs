//! Translates one kernel, a statement at a time.

use std::collections::BTreeMap;

use davit_ir::DType;
use davit_ir::kernel::{Expr, Kernel, Start, Statement, Value, walk};
use davit_ir::scalar::{Scalar, ScalarOp};
use wasm_encoder::{BlockType, Function, Instruction::*, ValType};

use super::code::{Code, Local};
use super::lanes::Held;
use super::loops::Pointer;
use super::memory::at;

pub struct Translator<'a> {
    pub kernel: &'a Kernel,
    pub relaxed: bool,
    pub code: Code,
    /// What makes each value, but for the counters of loops.
    pub definitions: Vec<Option<&'a Expr>>,
    /// For each value, whether anything but a `Splat` reads it.
    read_as_scalar: Vec<bool>,
    /// The values that have been made and may still be read.
    pub values: Vec<Option<Held>>,
    variables: Vec<Held>,
    pub bindings: Vec<Local>,
    tile: Local,
    /// Each local starts at the sum of these.
    pub locals: Vec<(Local, u64)>,
    /// Those of the innermost loop.
    pub pointers: Vec<Pointer>,
}

/// The function `(bindings, tile, scratch)`, and how many locals it has.
pub fn translate(kernel: &Kernel, relaxed: bool) -> (Function, usize) {
    let mut code = Code::default();
    let [table, tile, scratch] = [ValType::I32; 3].map(|ty| code.local(ty));
    let binding = |number| code.get(&table).op(I32Load(at(4 * number as u64))).keep(ValType::I32);
    let bindings: Vec<Local> = (0..kernel.bindings.len()).map(binding).collect();
    let local = |number| match kernel.local_start(number) {
        Start::Fixed(offset) => (scratch.clone(), offset),
        Start::Listed(place) => {
            code.get(&bindings[bindings.len() - 1]).op(I32Load(at(4 * place as u64)));
            (code.get(&scratch).op(I32Add).keep(ValType::I32), 0)
        }
    };
    let locals = (0..kernel.locals.len()).map(local).collect();
    let variables = kernel.variables.iter().map(|&ty| Held::new(&mut code, ty)).collect();

    let count = kernel.types.len();
    let (mut definitions, mut read_as_scalar) = (vec![None; count], vec![false; count]);
    walk(&kernel.body, &mut |statement| {
        if let Statement::Let(value, expr) = statement {
            definitions[value.0 as usize] = Some(expr);
        }
        if !matches!(statement, Statement::Let(_, Expr::Splat(_))) {
            reads(statement).iter().for_each(|value| read_as_scalar[value.0 as usize] = true);
        }
    });
    let (values, pointers) = (vec![None; count], Vec::new());
    let mut translator = Translator {
        kernel,
        relaxed,
        code,
        definitions,
        read_as_scalar,
        values,
        variables,
        bindings,
        tile,
        locals,
        pointers,
    };
    translator.block(&kernel.body);
    translator.code.finish(3)
}

/// What the statement reads, apart from the statements within it.
fn reads(statement: &Statement) -> Vec<Value> {
    match statement {
        Statement::Let(_, expr) => expr.operands(),
        Statement::Store(address, value) => vec![address.index, *value],
        Statement::Assign(_, value)
        | Statement::For { count: value, .. }
        | Statement::While { condition: value, .. }
        | Statement::If { condition: value, .. } => vec![*value],
        Statement::Prefetch(_) | Statement::Tile(..) | Statement::Pack(_) | Statement::Barrier => Vec::new(),
    }
}

impl Translator<'_> {
    pub fn held(&self, value: Value) -> Held {
        self.values[value.0 as usize].clone().expect("a verified kernel makes a value before it reads it")
    }

    pub fn as_constant(&self, value: Value) -> Option<Scalar> {
        match self.definitions[value.0 as usize] {
            Some(&Expr::Constant(scalar)) => Some(scalar),
            _ => None,
        }
    }

    pub fn is_only_splatted(&self, value: Value) -> bool {
        self.kernel.ty(value).lanes == 1 && !self.read_as_scalar[value.0 as usize]
    }

    /// Pushes a scalar.
    pub fn push(&mut self, value: Value) -> &mut Code {
        let held = self.held(value);
        self.code.get(&held.parts[0])
    }

    /// Translates a block, and frees the locals of each of its values after the statement that last reads it.
    pub fn block(&mut self, block: &[Statement]) {
        let mut last_use = BTreeMap::new();
        for (place, statement) in block.iter().enumerate() {
            if let Statement::Let(value, _) = statement {
                last_use.insert(*value, place);
            }
            walk(std::slice::from_ref(statement), &mut |inner| {
                reads(inner)
                    .iter()
                    .for_each(|value| last_use.get_mut(value).into_iter().for_each(|last| *last = place));
            });
        }
        let mut dying = vec![Vec::new(); block.len()];
        last_use.into_iter().for_each(|(value, place)| dying[place].push(value));
        for (statement, dead) in block.iter().zip(dying) {
            self.statement(statement);
            dead.iter().for_each(|value| self.values[value.0 as usize] = None);
        }
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let(value, expr) => self.values[value.0 as usize] = Some(self.expr(*value, expr)),
            Statement::Assign(variable, value) => {
                let to = self.variables[variable.0 as usize].clone();
                let from = self.held(*value);
                let from = self.code.resize_mask(from, to.dtype);
                for (from, to) in from.parts.iter().zip(&to.parts) {
                    self.code.get(from).set(to);
                }
            }
            Statement::Store(address, value) => self.store(*address, *value),
            // WebAssembly has no such hint.
            Statement::Prefetch(_) => {}
            Statement::For { counter, count, body } => self.counted_loop(*counter, *count, body),
            Statement::While { test, condition, body } => {
                self.code.op(Loop(BlockType::Empty));
                test.iter().for_each(|statement| self.statement(statement));
                self.push(*condition).op(If(BlockType::Empty));
                self.block(body);
                self.code.op(Br(1)).op(End).op(End);
                for statement in test {
                    if let Statement::Let(value, _) = statement {
                        self.values[value.0 as usize] = None;
                    }
                }
            }
            Statement::If { condition, body } => {
                self.push(*condition).op(If(BlockType::Empty));
                self.block(body);
                self.code.op(End);
            }
            Statement::Tile(..) | Statement::Pack(_) => unreachable!("the machine has no tile routine"),
            Statement::Barrier => unreachable!("the machine is not a GPU"),
        }
    }

    fn expr(&mut self, value: Value, expr: &Expr) -> Held {
        let ty = self.kernel.ty(value);
        let operands: Vec<Held> = expr.operands().into_iter().map(|operand| self.held(operand)).collect();
        match expr {
            Expr::Constant(scalar) => self.code.constant(*scalar, ty.lanes),
            Expr::TileNumber => Held::scalar(DType::I32, self.tile.clone()),
            Expr::ThreadNumber | Expr::Call(..) | Expr::Exchange(..) | Expr::MatrixProduct { .. } => {
                unreachable!("the machine is not a GPU")
            }
            Expr::LaneNumbers => self.code.lane_numbers(ty.lanes),
            Expr::Splat(_) => self.code.splat(&operands[0], ty.lanes),
            Expr::Apply(ScalarOp::Bitcast(_), _) if ty.dtype == DType::Bool => operands[0].clone(),
            Expr::Apply(ScalarOp::Bitcast(_), _) if ty.lanes > 1 || operands[0].lanes > 1 => {
                let parts = self.code.splat_if_scalar(&operands[0]).parts;
                self.code.assemble(ty, parts)
            }
            Expr::Apply(op, _) if ty.lanes == 1 => self.code.scalar_op(*op, &operands, ty.dtype),
            Expr::Apply(op, values) => self.vector_op(*op, values, operands, ty),
            Expr::DotQuads(_) | Expr::DotPairs(..) => {
                let dot = match (expr, ty.dtype) {
                    (Expr::DotQuads(_), _) => I32x4RelaxedDotI8x16I7x16AddS,
                    (_, DType::I32) => I32x4DotI16x8S,
                    _ => I16x8RelaxedDotI8x16I7x16S,
                };
                let parts = self.code.each_part(&operands, |code| code.op(dot.clone()));
                self.code.assemble(ty, parts)
            }
            Expr::Shuffle(_, _, chosen) => self.code.shuffle(&operands[0], &operands[1], chosen, ty),
            Expr::Any(_) => self.code.any(&operands[0]),
            Expr::Load(address) if self.is_only_splatted(value) => self.load_splat(*address),
            Expr::Load(address) => self.load(*address, ty),
            Expr::Gather(address) => self.gather(*address, ty),
            Expr::Read(variable) => {
                let Held { dtype, lanes, parts } = &self.variables[variable.0 as usize];
                let parts = parts.iter().map(|part| self.code.get(part).keep(part.ty())).collect();
                Held { dtype: *dtype, lanes: *lanes, parts }
            }
        }
    }
}
