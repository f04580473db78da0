//! Builds kernels. Pure expressions are folded, shared, and placed outside every loop that they do not depend on,
//! so a back end with no optimizer still gets good code.

use std::collections::BTreeMap;

use super::{Address, Array, Expr, Kernel, Memory, Statement, Type, Value, Variable};
use crate::DType;
use crate::index::{Atom, Index, Name};
use crate::machine::MatrixUnit;
use crate::scalar::{Scalar, ScalarOp};

/// One of the blocks that are open, counted from the kernel's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(usize);

#[derive(Default)]
struct Block {
    statements: Vec<Statement>,
    /// The pure expressions whose values were made here.
    shared: BTreeMap<(Expr, Type), Value>,
    /// The same for loads, since the last statement that might have written.
    loaded: BTreeMap<(Expr, Type), Value>,
    /// How far out of this block pure work may move: not out of a branch, which is there to save it.
    work_floor: usize,
    /// How far out a load may move: not out of a loop that may never run, where its address may be invalid.
    load_floor: usize,
}

/// In an [`Index`], `Name::Value(n)` stands for the kernel's value `n`, which must be in the variable's range.
pub struct Builder {
    kernel: Kernel,
    open: Vec<Block>,
    /// For each value, the level at which it is made, and what it is if constant.
    facts: Vec<(usize, Option<Scalar>)>,
}

impl Builder {
    pub fn new(index: DType, bindings: Vec<Array>) -> Builder {
        let (name, threads, locals, types, variables, body) = Default::default();
        let kernel = Kernel { name, tiles: 1, threads, index, bindings, locals, types, variables, body };
        Builder { kernel, open: vec![Block::default()], facts: Vec::new() }
    }

    /// Drops the values that nothing reads.
    pub fn finish(mut self, name: String, tiles: u64) -> Kernel {
        let mut body = self.open.swap_remove(0).statements;
        prune(&mut body, &mut vec![false; self.facts.len()]);
        Kernel { name, tiles, body, ..self.kernel }
    }

    pub fn ty(&self, value: Value) -> Type {
        self.kernel.ty(value)
    }

    pub fn array(&self, memory: Memory) -> Array {
        self.kernel.array(memory)
    }

    pub fn as_constant(&self, value: Value) -> Option<Scalar> {
        self.facts[value.0 as usize].1
    }

    /// The innermost open block.
    pub fn level(&self) -> Level {
        Level(self.open.len() - 1)
    }

    pub fn local(&mut self, array: Array) -> Memory {
        self.kernel.locals.push(array);
        Memory::Local(self.kernel.locals.len() as u32 - 1)
    }

    pub fn push(&mut self, statement: Statement) {
        if !matches!(statement, Statement::Assign(..)) {
            self.open.iter_mut().for_each(|block| block.loaded.clear());
        }
        let Level(level) = self.level();
        self.open[level].statements.push(statement);
    }

    fn value(&mut self, ty: Type, level: usize, constant: Option<Scalar>) -> Value {
        self.kernel.types.push(ty);
        self.facts.push((level, constant));
        Value(self.facts.len() as u32 - 1)
    }

    /// Makes `expr` as far out as its operands and `floor` allow.
    fn place(&mut self, expr: Expr, ty: Type, floor: usize) -> Value {
        let level = expr.operands().iter().map(|operand| self.facts[operand.0 as usize].0).fold(floor, usize::max);
        let constant = if let Expr::Constant(scalar) = expr { Some(scalar) } else { None };
        let value = self.value(ty, level, constant);
        self.open[level].statements.push(Statement::Let(value, expr));
        value
    }

    fn pure(&mut self, expr: Expr, ty: Type) -> Value {
        let key = (expr, ty);
        if let Some(&value) = self.open.iter().rev().find_map(|block| block.shared.get(&key)) {
            return value;
        }
        let floor = if key.0.operands().is_empty() { 0 } else { self.open[self.level().0].work_floor };
        let value = self.place(key.0.clone(), ty, floor);
        self.open[self.facts[value.0 as usize].0].shared.insert(key, value);
        value
    }

    pub fn constant(&mut self, scalar: Scalar) -> Value {
        self.pure(Expr::Constant(scalar), Type { dtype: scalar.dtype(), lanes: 1 })
    }

    /// A constant of the index type.
    pub fn int(&mut self, value: i64) -> Value {
        self.constant(Scalar::int(self.kernel.index, value.into()))
    }

    pub fn tile_number(&mut self, tiles: u64) -> Index {
        variable(self.pure(Expr::TileNumber, Type { dtype: self.kernel.index, lanes: 1 }), tiles)
    }

    pub fn thread_number(&mut self, threads: u64) -> Index {
        variable(self.pure(Expr::ThreadNumber, Type { dtype: self.kernel.index, lanes: 1 }), threads)
    }

    pub fn lane_numbers(&mut self, lanes: u64) -> Index {
        variable(self.pure(Expr::LaneNumbers, Type { dtype: self.kernel.index, lanes }), lanes)
    }

    /// `x` with this many lanes. It must have them already, or be a scalar.
    pub fn splat(&mut self, x: Value, lanes: u64) -> Value {
        let ty = Type { lanes, ..self.ty(x) };
        match self.as_constant(x) {
            _ if self.ty(x) == ty => x,
            Some(scalar) => self.pure(Expr::Constant(scalar), ty),
            None => self.pure(Expr::Splat(x), ty),
        }
    }

    /// Applies a primitive op. Scalars among vector operands are splatted.
    pub fn apply(&mut self, op: ScalarOp, operands: &[Value]) -> Value {
        use ScalarOp::*;
        let dtypes: Vec<DType> = operands.iter().map(|&x| self.ty(x).dtype).collect();
        let dtype = op.result(&dtypes).unwrap_or_else(|error| panic!("{error}"));
        let lanes = operands.iter().map(|&x| self.ty(x).lanes).fold(1, u64::max);
        let constants: Vec<Option<Scalar>> = operands.iter().map(|&x| self.as_constant(x)).collect();
        let known = match (op, &constants[..]) {
            _ if !constants.contains(&None) => {
                Some(self.constant(op.eval(&constants.iter().flatten().copied().collect::<Vec<_>>())))
            }
            (Convert(to) | Bitcast(to), _) if to == dtypes[0] => Some(operands[0]),
            (Select, [Some(flag), ..]) => Some(operands[if flag.bits() != 0 { 1 } else { 2 }]),
            (_, &[_, Some(y)]) if op.identity(dtype) == Some(y) => Some(operands[0]),
            (_, &[Some(x), _]) if op.identity(dtype) == Some(x) => Some(operands[1]),
            _ => None,
        };
        if let Some(value) = known {
            return self.splat(value, lanes);
        }
        let operands = operands.iter().map(|&x| self.splat(x, lanes)).collect();
        self.pure(Expr::Apply(op, operands), Type { dtype, lanes })
    }

    pub fn call(&mut self, op: ScalarOp, operands: &[Value]) -> Value {
        self.pure(Expr::Call(op, operands.to_vec()), self.ty(operands[0]))
    }

    pub fn matrix_product(&mut self, unit: MatrixUnit, dtype: DType, operands: [Value; 3]) -> Value {
        self.place(Expr::MatrixProduct { unit, dtype, operands }, self.ty(operands[2]), self.level().0)
    }

    pub fn exchange(&mut self, x: Value, bits: u32) -> Value {
        self.place(Expr::Exchange(x, bits), self.ty(x), self.level().0)
    }

    /// The same bytes as lanes of another size.
    pub fn relane(&mut self, x: Value, dtype: DType) -> Value {
        let lanes = self.ty(x).lanes * self.ty(x).dtype.bytes() / dtype.bytes();
        self.pure(Expr::Apply(ScalarOp::Bitcast(dtype), vec![x]), Type { dtype, lanes })
    }

    pub fn dot_pairs(&mut self, x: Value, y: Value) -> Value {
        self.pure(Expr::DotPairs(x, y), Type { dtype: DType::I32, lanes: self.ty(x).lanes / 2 })
    }

    pub fn shuffle(&mut self, x: Value, y: Value, lanes: impl IntoIterator<Item = u64>) -> Value {
        let lanes: Vec<u8> = lanes.into_iter().map(|lane| lane as u8).collect();
        let ty = Type { lanes: lanes.len() as u64, ..self.ty(x) };
        self.pure(Expr::Shuffle(x, y, lanes), ty)
    }

    pub fn extract(&mut self, x: Value, lane: u64) -> Value {
        if self.ty(x).lanes == 1 { x } else { self.shuffle(x, x, [lane]) }
    }

    pub fn any(&mut self, flags: Value) -> Value {
        if self.ty(flags).lanes == 1 {
            flags
        } else {
            self.pure(Expr::Any(flags), Type { dtype: DType::Bool, lanes: 1 })
        }
    }

    /// Computes `index`, which is a vector if any of its variables is.
    pub fn index(&mut self, index: &Index) -> Value {
        let mut terms: Vec<Value> = Vec::new();
        for (atom, coefficient) in index.terms() {
            let operands = [self.atom(atom), self.int(*coefficient)];
            terms.push(self.apply(ScalarOp::Mul, &operands));
        }
        // Outer and scalar terms come first, so that their partial sums leave the inner loops.
        terms.sort_by_key(|&term| (self.ty(term).lanes > 1, self.facts[term.0 as usize].0));
        let start = self.int(index.offset());
        terms.into_iter().fold(start, |sum, term| self.apply(ScalarOp::Add, &[term, sum]))
    }

    fn atom(&mut self, atom: &Atom) -> Value {
        use ScalarOp::*;
        let (dividend, divisor) = match atom {
            Atom::Var(var) => match var.name {
                Name::Value(number) => return Value(number),
                Name::Axis(axis) => panic!("axis {axis} has no loop"),
            },
            Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor) => (dividend, *divisor as u64),
        };
        let (x, index) = (self.index(dividend), self.kernel.index);
        let quotient = matches!(atom, Atom::Div(..));
        // Narrow unsigned division by a constant is a multiply and a shift, in vectors too.
        let narrow = if dividend.is_within(1 << 32) { DType::U32 } else { index.unsigned() };
        let (op, dtype, by) = match (divisor.is_power_of_two(), quotient) {
            (true, true) => (ShrLogical, index, divisor.ilog2().into()),
            (true, false) => (And, index, divisor - 1),
            (false, true) => (Div, narrow, divisor),
            (false, false) => (Rem, narrow, divisor),
        };
        let operands = [self.apply(Convert(dtype), &[x]), self.constant(Scalar::int(dtype, by.into()))];
        let result = self.apply(op, &operands);
        self.apply(Convert(index), &[result])
    }

    /// The address of element `index`. Addresses that differ by a constant share their arithmetic.
    pub fn address(&mut self, memory: Memory, index: &Index) -> Address {
        let moving = index.clone() + -index.offset();
        let offset = if moving.range().0 < 0 { 0 } else { index.offset().max(0) };
        Address { memory, index: self.index(&(index.clone() + -offset)), offset: offset as u64 }
    }

    /// Loads `lanes` elements in a row, or gathers if the address is a vector. Nothing may write them from the end
    /// of what `since` holds so far until the end of the loops that are open within it, so the load may move there.
    pub fn load(&mut self, address: Address, lanes: u64, since: Level) -> Value {
        let ty = Type { dtype: self.array(address.memory).dtype, lanes };
        let expr = if self.ty(address.index).lanes > 1 { Expr::Gather(address) } else { Expr::Load(address) };
        let floor = since.0.max(self.open[self.level().0].load_floor);
        let (level, key) = (floor.max(self.facts[address.index.0 as usize].0), (expr, ty));
        let known = self.open[level].loaded.get(&key).copied();
        let value = known.unwrap_or_else(|| self.place(key.0.clone(), ty, level));
        self.open[level].loaded.insert(key, value);
        value
    }

    pub fn store(&mut self, address: Address, value: Value) {
        self.push(Statement::Store(address, value));
    }

    pub fn variable(&mut self, initial: Value) -> Variable {
        self.kernel.variables.push(self.ty(initial));
        let variable = Variable(self.kernel.variables.len() as u32 - 1);
        self.assign(variable, initial);
        variable
    }

    pub fn assign(&mut self, variable: Variable, value: Value) {
        let value = self.splat(value, self.kernel.variables[variable.0 as usize].lanes);
        self.push(Statement::Assign(variable, value));
    }

    pub fn read(&mut self, variable: Variable) -> Value {
        self.place(Expr::Read(variable), self.kernel.variables[variable.0 as usize], self.level().0)
    }

    fn enter(&mut self, holds_work: bool, holds_loads: bool) {
        let (level, outer) = (self.open.len(), &self.open[self.open.len() - 1]);
        let work_floor = if holds_work { level } else { outer.work_floor };
        let load_floor = if holds_loads { level } else { outer.load_floor };
        self.open.push(Block { work_floor, load_floor, ..Block::default() });
    }

    fn leave(&mut self) -> Vec<Statement> {
        self.open.pop().map(|block| block.statements).unwrap_or_default()
    }

    /// Runs `body` for each index in `0..count`.
    pub fn repeat(&mut self, count: &Index, body: impl FnOnce(&mut Builder, Index)) {
        let (least, most) = count.range();
        match (least, most) {
            (_, ..=0) => {}
            (1, 1) => body(self, Index::constant(0)),
            _ => {
                let count = self.index(count);
                self.enter(false, least < 1);
                let counter = self.value(self.ty(count), self.level().0, None);
                body(self, variable(counter, most as u64));
                let body = self.leave();
                self.push(Statement::For { counter, count, body });
            }
        }
    }

    pub fn repeat_while(&mut self, test: impl FnOnce(&mut Builder) -> Value, body: impl FnOnce(&mut Builder)) {
        self.enter(true, true);
        let condition = test(self);
        self.enter(true, true);
        body(self);
        let (body, test) = (self.leave(), self.leave());
        self.push(Statement::While { test, condition, body });
    }

    pub fn when(&mut self, condition: Value, body: impl FnOnce(&mut Builder)) {
        match self.as_constant(condition) {
            Some(flag) if flag.bits() == 0 => {}
            Some(_) => body(self),
            None => {
                self.enter(true, true);
                body(self);
                let body = self.leave();
                self.push(Statement::If { condition, body });
            }
        }
    }
}

fn variable(value: Value, extent: u64) -> Index {
    Index::value(value.0 as usize, 0, extent as i64 - 1)
}

fn prune(block: &mut Vec<Statement>, needed: &mut [bool]) {
    block.reverse();
    block.retain_mut(|statement| {
        let reads = match statement {
            Statement::Let(value, _) if !needed[value.0 as usize] => return false,
            Statement::Let(_, expr) => expr.operands(),
            Statement::Assign(_, value) => vec![*value],
            Statement::Store(address, value) => vec![address.index, *value],
            Statement::Prefetch(address) => vec![address.index],
            Statement::Barrier => Vec::new(),
            Statement::For { count: value, body, .. } | Statement::If { condition: value, body } => {
                prune(body, needed);
                vec![*value]
            }
            Statement::While { test, condition, body } => {
                needed[condition.0 as usize] = true;
                prune(body, needed);
                prune(test, needed);
                Vec::new()
            }
            Statement::Pack(pack) => vec![pack.panel.index, pack.from.index],
            Statement::Tile(_, tile) => {
                tile.addresses().map(|address| address.index).chain([tile.accumulate]).collect()
            }
        };
        reads.into_iter().for_each(|value| needed[value.0 as usize] = true);
        true
    });
    block.reverse();
}
