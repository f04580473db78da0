//! Builds kernels. Pure expressions are folded, shared, and placed outside every loop that they do not depend on,
//! so a back end with no optimizer still gets good code.

use std::collections::BTreeMap;

use super::{Address, Array, Expr, Kernel, Memory, Statement, Type, Value, Variable};
use crate::index::{Atom, Index, Name};
use crate::machine::MatrixUnit;
use crate::order::Order;
use crate::scalar::{Scalar, ScalarOp};
use crate::{DType, Size};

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
    /// Whether a 64-bit product is quicker than a 32-bit quotient, as it is on a CPU.
    pub wide_products: bool,
}

impl Builder {
    pub fn new(index: DType, bindings: Vec<Array>) -> Builder {
        let (name, threads, sizes, locals, types, variables, body) = Default::default();
        let kernel = Kernel { name, tiles: Size::ONE, threads, index, bindings, sizes, locals, types, variables, body };
        Builder { kernel, open: vec![Block::default()], facts: Vec::new(), wide_products: false }
    }

    /// Drops the values that nothing reads.
    pub fn finish(mut self, name: String, tiles: impl Into<Size>) -> Kernel {
        let mut body = self.open.swap_remove(0).statements;
        prune(&mut body, &mut vec![false; self.facts.len()]);
        let offsets: Vec<Size> = (0..self.kernel.locals.len()).map(|number| self.kernel.local_offset(number)).collect();
        // Only the checking evaluator reads the lengths.
        let lengths: Vec<Size> = self.kernel.locals.iter().map(|local| local.len).collect();
        offsets.into_iter().chain(lengths).filter(|size| size.is_open()).for_each(|size| _ = self.list(size));
        let count = self.kernel.sizes.len();
        self.kernel.bindings.extend((count > 0).then(|| Array::new(DType::I32, count)));
        Kernel { name, tiles: tiles.into(), body, ..self.kernel }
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
        let floor = if expr.operands().is_empty() { 0 } else { self.open[self.level().0].work_floor };
        self.shared(expr, ty, floor)
    }

    fn shared(&mut self, expr: Expr, ty: Type, floor: usize) -> Value {
        let key = (expr, ty);
        if let Some(&value) = self.open.iter().rev().find_map(|block| block.shared.get(&key)) {
            return value;
        }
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

    /// A size, in the index type. An open one is read once, at the start, from the kernel's list.
    pub fn size(&mut self, size: Size) -> Value {
        if let Size::Fixed(value) = size {
            return self.int(value);
        }
        let (memory, offset) = (Memory::Binding(self.kernel.bindings.len() as u32), self.list(size));
        let address = Address { memory, index: self.int(0), offset };
        let listed = self.shared(Expr::Load(address), Type { dtype: DType::I32, lanes: 1 }, 0);
        let ty = Type { dtype: self.kernel.index, lanes: 1 };
        if ty.dtype == DType::I32 {
            listed
        } else {
            self.shared(Expr::Apply(ScalarOp::Convert(ty.dtype), vec![listed]), ty, 0)
        }
    }

    fn list(&mut self, size: Size) -> u64 {
        let sizes = &mut self.kernel.sizes;
        sizes.extend((!sizes.contains(&size)).then_some(size));
        sizes.iter().position(|&listed| listed == size).unwrap_or_default() as u64
    }

    pub fn tile_number(&mut self, tiles: impl Into<Size>) -> Index {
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

    pub fn matrix_product(&mut self, unit: MatrixUnit, dtypes: [DType; 2], operands: [Value; 3]) -> Value {
        self.place(Expr::MatrixProduct { unit, dtypes, operands }, self.ty(operands[2]), self.level().0)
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
        let dtype = if self.ty(x).dtype == DType::I8 { DType::I16 } else { DType::I32 };
        self.pure(Expr::DotPairs(x, y), Type { dtype, lanes: self.ty(x).lanes / 2 })
    }

    pub fn dot_quads(&mut self, operands: [Value; 3]) -> Value {
        self.pure(Expr::DotQuads(operands), self.ty(operands[2]))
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
            let operands = [self.atom(atom), self.size(*coefficient)];
            terms.push(self.apply(ScalarOp::Mul, &operands));
        }
        // Outer and scalar terms come first, so that their partial sums leave the inner loops.
        terms.order_by(|&term| (self.ty(term).lanes > 1, self.facts[term.0 as usize].0));
        let start = self.size(index.offset());
        terms.into_iter().fold(start, |sum, term| self.apply(ScalarOp::Add, &[term, sum]))
    }

    fn atom(&mut self, atom: &Atom) -> Value {
        use ScalarOp::*;
        let (dividend, divisor) = match atom {
            Atom::Var(var) => match var.name {
                Name::Value(number) => return Value(number),
                Name::Axis(axis) => panic!("axis {axis} has no loop"),
            },
            Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor) => (dividend, *divisor),
        };
        let (x, index) = (self.index(dividend), self.kernel.index);
        let quotient = matches!(atom, Atom::Div(..));
        let Some(divisor) = divisor.fixed() else {
            let whole = self.open_quotient(x, divisor);
            let operands = [whole, self.size(-divisor)];
            let taken = self.apply(Mul, &operands);
            return if quotient { whole } else { self.apply(Add, &[x, taken]) };
        };
        // Narrow unsigned division by a constant is a multiply and a shift, in vectors too.
        let narrow =
            if dividend.is_within(1u64 << 32) || dividend.range().1.is_open() { DType::U32 } else { index.unsigned() };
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

    /// A position in an open space is under 2^31, so `x / d` is `x * m >> s`, where `2^(s - 31)` is the first power of
    /// two from `d` on, and `m` is `2^s / d` rounded up.
    fn open_quotient(&mut self, x: Value, divisor: Size) -> Value {
        use ScalarOp::*;
        // What is divided outside every loop does not repay finding `m`.
        let multiplies = self.wide_products && self.facts[x.0 as usize].0 > 0;
        let dtype = if multiplies { DType::U64 } else { DType::U32 };
        let (level, divisor) = (self.level().0, self.size(divisor.max(1)));
        let floor = std::mem::take(&mut self.open[level].work_floor);
        let mut divisor = self.apply(Convert(dtype), &[divisor]);
        let mut shift = None;
        if multiplies {
            let [one, bits] = [1, 64 + 31].map(|value| self.constant(Scalar::int(dtype, value)));
            let less = self.apply(Sub, &[divisor, one]);
            let zeros = self.apply(Clz, &[less]);
            let count = *shift.insert(self.apply(Sub, &[bits, zeros]));
            let power = self.apply(Shl, &[one, count]);
            let rounded = self.apply(Add, &[power, less]);
            divisor = self.apply(Div, &[rounded, divisor]);
        }
        self.open[level].work_floor = floor;
        let x = self.apply(Convert(dtype), &[x]);
        let result = self.apply(if multiplies { Mul } else { Div }, &[x, divisor]);
        let result = shift.map_or(result, |shift| self.apply(ShrLogical, &[result, shift]));
        self.apply(Convert(self.kernel.index), &[result])
    }

    /// The address of element `index`. Addresses that differ by a constant share their arithmetic.
    pub fn address(&mut self, memory: Memory, index: &Index) -> Address {
        let number = index.offset().terms().pop().filter(|term| term.0.is_empty()).map_or(0, |term| term.1.max(0));
        let offset = if (index.clone() + -number).range().0.is_nonnegative() { number } else { 0 };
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
        if most.is_at_most(0) {
            return;
        }
        if least == 1 && most == 1 {
            return body(self, Index::constant(0));
        }
        let (count, runs) = (self.index(count), Size::ONE.is_at_most(least));
        self.enter(false, !runs);
        let counter = self.value(self.ty(count), self.level().0, None);
        body(self, variable(counter, most));
        let body = self.leave();
        self.push(Statement::For { counter, count, body });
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

fn variable(value: Value, extent: impl Into<Size>) -> Index {
    Index::value(value.0 as usize, 0, extent.into() - 1)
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
            Statement::Pack(pack) => vec![pack.panel.index, pack.from.index, pack.steps.count, pack.steps.stride],
            Statement::Tile(_, tile) => {
                let runs = tile.depth.iter().flat_map(|run| [run.count, run.stride]);
                tile.addresses()
                    .map(|address| address.index)
                    .chain([tile.accumulate])
                    .chain(runs)
                    .chain(tile.prefetch.map(|(_, stride)| stride))
                    .collect()
            }
        };
        reads.into_iter().for_each(|value| needed[value.0 as usize] = true);
        true
    });
    block.reverse();
}
