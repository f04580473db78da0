//! Builds a kernel again, word by word. Vectors become their lanes, as they would in a GPU's own compiler.

use davit_ir::Size;
use std::collections::BTreeMap;

use davit_ir::DType::{self, F64, U32};
use davit_ir::index::Index;
use davit_ir::kernel::{Address, Array, Builder, Expr, Kernel, Memory, Statement, Type, Value, Variable};
use davit_ir::machine::{Machine, Shader};
use davit_ir::scalar::ScalarOp::{self, *};
use davit_ir::scalar::{Comparison, Scalar};

use super::narrow::{self, is_narrow};
use super::private::private_locals;
use super::wide;
use super::wiring::{Wiring, pages};
use crate::legalize::term::{Context, Term};

pub fn rebuild(old: &Kernel, wiring: &Wiring, machine: &Machine, shader: &Shader) -> Kernel {
    // The math of f64 works on its bits, and a device that has the one type has the other.
    let paired = !shader.all_integers && !old.types.iter().any(|ty| ty.dtype == F64);
    let words = Words { machine, paired };
    let (mut arrays, mut bindings) = (Vec::new(), vec![Place::default(); old.bindings.len()]);
    for group in &wiring.groups {
        let whole = words.stored(group.array);
        let (first, page_len) = (arrays.len() as u32, shader.page_bytes / whole.dtype.bytes());
        arrays.extend(pages(whole.len, page_len).into_iter().map(|(_, len)| Array { len, ..whole }));
        let pages: Vec<Memory> = (first..arrays.len() as u32).map(Memory::Binding).collect();
        for member in &group.members {
            bindings[member.binding] = Place { pages: pages.clone(), page_len, start: member.start };
        }
    }
    let mut b = Builder::new(old.index, arrays);
    let (mut locals, mut registers) = (Vec::new(), BTreeMap::new());
    let private = private_locals(old);
    for (memory, &array) in (0..).map(Memory::Local).zip(&old.locals) {
        let pages = (!private.contains(&memory)).then(|| b.local(words.stored(array)));
        if pages.is_none() {
            let zeros = words.constant(&mut b, Scalar::zero(array.dtype));
            registers.insert(memory, zeros.into_iter().map(|zero| b.variable(zero)).collect());
        }
        locals.push(Place { pages: pages.into_iter().collect(), ..Place::default() });
    }
    let (values, variables) = (vec![Vec::new(); old.types.len()], vec![Vec::new(); old.variables.len()]);
    Rebuilder { old, words, bindings, locals, registers, values, variables }.block(&mut b, &old.body);
    // A shader compares its number with the count.
    b.size(old.tiles);
    Kernel { threads: old.threads, ..b.finish(old.name.clone(), old.tiles) }
}

/// How values are held in words, and computed on.
#[derive(Clone, Copy)]
struct Words<'a> {
    machine: &'a Machine,
    /// Whether a 64-bit integer is two words.
    paired: bool,
}

impl Words<'_> {
    fn is_pair(self, dtype: DType) -> bool {
        self.paired && dtype.bits() == 64
    }

    /// How many words one lane takes.
    fn each(self, dtype: DType) -> usize {
        1 + usize::from(self.is_pair(dtype))
    }

    fn stored(self, Array { dtype, len }: Array) -> Array {
        match () {
            _ if self.is_pair(dtype) => Array { dtype: U32, len: len * 2 },
            _ if is_narrow(dtype) => Array { dtype: dtype.unsigned(), len },
            _ => Array { dtype, len },
        }
    }

    fn constant(self, b: &mut Builder, scalar: Scalar) -> Vec<Value> {
        match self.is_pair(scalar.dtype()) {
            true => [0, 32].map(|shift| b.constant(Scalar::from_bits(U32, scalar.bits() >> shift))).into(),
            false => vec![b.constant(scalar.convert(narrow::register(scalar.dtype())))],
        }
    }

    /// A primitive on one lane, whose last operand is of `dtype`. `words` are those of all operands, in order.
    fn apply(self, b: &mut Builder, op: ScalarOp, words: &[Value], dtype: DType) -> Vec<Value> {
        Context::with(b, self.machine, |context| {
            let terms: Vec<Term> = words.iter().map(|&word| context.term(word)).collect();
            let widens = matches!(op, Convert(to) if self.is_pair(to));
            let result = match op {
                _ if widens || self.is_pair(dtype) => wide::apply(op, &terms, dtype),
                Popcount | Clz if dtype.bits() == 64 => vec![wide::count(op, terms[0])],
                Convert(to) => vec![narrow::convert(terms[0], dtype, to)],
                Bitcast(to) if is_narrow(to) => vec![narrow::convert(terms[0], dtype, to)],
                _ if is_narrow(dtype) => vec![narrow::apply(op, &terms, dtype)],
                _ => vec![Term::apply(op, &terms)],
            };
            result.into_iter().map(|term| term.value).collect()
        })
    }
}

/// Where one of the old kernel's arrays now lies.
#[derive(Clone, Default)]
struct Place {
    pages: Vec<Memory>,
    page_len: u64,
    /// Its first element, counted in its old type.
    start: Size,
}

impl Place {
    /// Has `access` use the page that holds `position`.
    fn reach(&self, b: &mut Builder, position: &Index, mut access: impl FnMut(&mut Builder, Address)) {
        if let [only] = self.pages[..] {
            let address = b.address(only, position);
            return access(b, address);
        }
        let (page, index) = (b.index(&position.quotient(self.page_len)), b.index(&position.remainder(self.page_len)));
        for (number, &memory) in (0..).zip(&self.pages) {
            let sides = [page, b.int(number)];
            let chosen = b.apply(Compare(Comparison::Eq), &sides);
            b.when(chosen, |b| access(b, Address { memory, index, offset: 0 }));
        }
    }

    fn load(&self, b: &mut Builder, position: &Index) -> Value {
        let held = narrow::register(b.array(self.pages[0]).dtype);
        let zero = b.constant(Scalar::zero(held));
        let (found, mut word) = ((self.pages.len() > 1).then(|| b.variable(zero)), zero);
        self.reach(b, position, |b, address| {
            let loaded = b.load(address, 1, b.level());
            word = b.apply(Convert(held), &[loaded]);
            found.into_iter().for_each(|found| b.assign(found, word));
        });
        found.map_or(word, |found| b.read(found))
    }

    fn store(&self, b: &mut Builder, position: &Index, word: Value) {
        let stored = b.array(self.pages[0]).dtype;
        let value = b.apply(if is_narrow(stored) { Convert(stored) } else { Bitcast(stored) }, &[word]);
        self.reach(b, position, |b, address| b.store(address, value));
    }
}

struct Rebuilder<'a> {
    old: &'a Kernel,
    words: Words<'a>,
    bindings: Vec<Place>,
    locals: Vec<Place>,
    /// The words of each local in which a thread has one element to itself.
    registers: BTreeMap<Memory, Vec<Variable>>,
    /// For each old value and variable, the words of all its lanes.
    values: Vec<Vec<Value>>,
    variables: Vec<Vec<Variable>>,
}

/// A value of the index type that is not negative.
fn counted(b: &Builder, value: Value) -> Index {
    match b.as_constant(value) {
        Some(known) => Index::constant(known.to_int() as i64),
        None => Index::value(value.0 as usize, 0, i32::MAX),
    }
}

impl Rebuilder<'_> {
    fn lane(&self, value: Value, lane: u64) -> &[Value] {
        let each = self.words.each(self.old.ty(value).dtype);
        &self.values[value.0 as usize][lane as usize * each..][..each]
    }

    fn scalar(&self, value: Value) -> Value {
        self.lane(value, 0)[0]
    }

    fn block(&mut self, b: &mut Builder, block: &[Statement]) {
        block.iter().for_each(|statement| self.statement(b, statement));
    }

    fn statement(&mut self, b: &mut Builder, statement: &Statement) {
        match statement {
            Statement::Let(value, expr) => {
                let ty = self.old.ty(*value);
                self.values[value.0 as usize] = (0..ty.lanes).flat_map(|lane| self.expr(b, expr, ty, lane)).collect();
            }
            Statement::Assign(variable, value) => {
                let (variables, words) = (&mut self.variables[variable.0 as usize], &self.values[value.0 as usize]);
                match variables.is_empty() {
                    true => variables.extend(words.iter().map(|&word| b.variable(word))),
                    false => variables.iter().zip(words).for_each(|(&variable, &word)| b.assign(variable, word)),
                }
            }
            Statement::Store(address, value) if let Some(words) = self.registers.get(&address.memory) => {
                words.iter().zip(self.lane(*value, 0)).for_each(|(&variable, &word)| b.assign(variable, word));
            }
            Statement::Store(address, value) => {
                for lane in 0..self.old.ty(*value).lanes {
                    let (place, first) = self.locate(b, *address, 0, lane);
                    let words = (0..).zip(self.lane(*value, lane));
                    words.for_each(|(number, &word)| place.store(b, &(first.clone() + number), word));
                }
            }
            Statement::For { counter, count, body } => b.repeat(&counted(b, self.scalar(*count)), |b, step| {
                self.values[counter.0 as usize] = vec![b.index(&step)];
                self.block(b, body);
            }),
            Statement::While { test, condition, body } => {
                let this = std::cell::RefCell::new(self);
                let test = |b: &mut Builder| {
                    this.borrow_mut().block(b, test);
                    this.borrow().scalar(*condition)
                };
                b.repeat_while(test, |b| this.borrow_mut().block(b, body));
            }
            Statement::If { condition, body } => b.when(self.scalar(*condition), |b| self.block(b, body)),
            Statement::Barrier => b.push(Statement::Barrier),
            Statement::Prefetch(_) => {}
            Statement::Tile(..) | Statement::Pack(_) => unreachable!("a GPU has no tile routine"),
        }
    }

    /// The first word of the element that is `step` past where one lane of the address points.
    fn locate(&self, b: &Builder, address: Address, lane: u64, step: u64) -> (&Place, Index) {
        let place = match address.memory {
            Memory::Binding(number) => &self.bindings[number as usize],
            Memory::Local(number) => &self.locals[number as usize],
        };
        let element = counted(b, self.lane(address.index, lane)[0]) + (place.start + address.offset + step);
        (place, element * self.words.each(self.old.array(address.memory).dtype) as i64)
    }

    fn load(&self, b: &mut Builder, address: Address, lane: u64, step: u64) -> Vec<Value> {
        let ((place, first), dtype) = (self.locate(b, address, lane, step), self.old.array(address.memory).dtype);
        if self.words.is_pair(dtype) {
            return [0, 1].map(|number| place.load(b, &(first.clone() + number))).into();
        }
        let word = place.load(b, &first);
        self.words.apply(b, Bitcast(dtype), &[word], b.array(place.pages[0]).dtype)
    }

    /// The words of one lane.
    fn expr(&self, b: &mut Builder, expr: &Expr, ty: Type, lane: u64) -> Vec<Value> {
        let index = match expr {
            Expr::TileNumber => b.tile_number(self.old.tiles),
            Expr::ThreadNumber => b.thread_number(self.old.threads.unwrap_or(1)),
            Expr::LaneNumbers => Index::constant(lane as i64),
            _ => return self.computed(b, expr, ty, lane),
        };
        vec![b.index(&index)]
    }

    fn computed(&self, b: &mut Builder, expr: &Expr, ty: Type, lane: u64) -> Vec<Value> {
        match expr {
            Expr::Constant(scalar) => self.words.constant(b, *scalar),
            Expr::Splat(x) => self.lane(*x, 0).into(),
            Expr::Apply(op, operands) => {
                let words: Vec<Value> = operands.iter().flat_map(|&x| self.lane(x, lane)).copied().collect();
                self.words.apply(b, *op, &words, self.old.ty(operands[operands.len() - 1]).dtype)
            }
            Expr::Shuffle(x, y, lanes) => {
                let (chosen, count) = (u64::from(lanes[lane as usize]), self.old.ty(*x).lanes);
                self.lane(if chosen < count { *x } else { *y }, chosen % count).into()
            }
            Expr::Any(flags) => {
                let flags = self.values[flags.0 as usize].iter().copied();
                flags.reduce(|x, y| b.apply(Or, &[x, y])).into_iter().collect()
            }
            Expr::Exchange(x, mask) => self.lane(*x, lane).iter().map(|&word| b.exchange(word, *mask)).collect(),
            Expr::Load(address)
                if !self.old.sizes.is_empty()
                    && address.memory == Memory::Binding(self.old.bindings.len() as u32 - 1) =>
            {
                vec![b.size(self.old.sizes[address.offset as usize])]
            }
            Expr::Load(address) if let Some(words) = self.registers.get(&address.memory) => {
                words.iter().map(|&word| b.read(word)).collect()
            }
            Expr::Load(address) => self.load(b, *address, 0, lane),
            Expr::Gather(address) => self.load(b, *address, lane, 0),
            Expr::Read(variable) => {
                let each = self.words.each(ty.dtype);
                let words = &self.variables[variable.0 as usize][lane as usize * each..][..each];
                words.iter().map(|&word| b.read(word)).collect()
            }
            _ => unreachable!("the schedule gives a shader no `{expr}`"),
        }
    }
}
