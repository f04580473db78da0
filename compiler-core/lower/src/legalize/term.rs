//! Kernel values with operators, so that an expansion reads like its formula.
//!
//! Every operator makes one primitive, which has its preconditions. A number beside a term takes the term's type.

use std::cell::RefCell;
use std::mem;

use davit_ir::DType;
use davit_ir::kernel::{Address, Array, Builder, Value};
use davit_ir::machine::Machine;
use davit_ir::scalar::{Scalar, ScalarOp};

/// A builder on loan, which all the terms of one expansion share.
pub struct Context {
    builder: RefCell<Builder>,
    pub machine: Machine,
}

fn placeholder() -> Builder {
    Builder::new(DType::I32, Vec::new())
}

impl Context {
    pub fn with<R>(b: &mut Builder, machine: &Machine, work: impl FnOnce(&Context) -> R) -> R {
        let context = Context { builder: RefCell::new(placeholder()), machine: *machine };
        context.borrowing(b, || work(&context))
    }

    /// Has terms build into `b` while `work` runs.
    fn borrowing<R>(&self, b: &mut Builder, work: impl FnOnce() -> R) -> R {
        mem::swap(b, &mut self.builder.borrow_mut());
        let result = work();
        mem::swap(b, &mut self.builder.borrow_mut());
        result
    }

    /// Gives out the builder for opening a block, in which terms can borrow it again.
    fn lending(&self, work: impl FnOnce(&mut Builder)) {
        let mut b = self.builder.replace(placeholder());
        work(&mut b);
        self.builder.replace(b);
    }

    fn build<R>(&self, work: impl FnOnce(&mut Builder) -> R) -> R {
        work(&mut self.builder.borrow_mut())
    }

    pub fn term(&self, value: Value) -> Term<'_> {
        Term { context: self, value }
    }

    pub fn constant(&self, scalar: Scalar) -> Term<'_> {
        self.term(self.build(|b| b.constant(scalar)))
    }
}

#[derive(Clone, Copy)]
pub struct Term<'a> {
    pub context: &'a Context,
    pub value: Value,
}

davit_ir::notation!(Term, i64);

impl<'a> Term<'a> {
    pub fn apply(op: ScalarOp, operands: &[Term<'a>]) -> Term<'a> {
        let values: Vec<Value> = operands.iter().map(|operand| operand.value).collect();
        operands[0].then(|b| b.apply(op, &values))
    }

    /// Leaves `op` to the machine's math library.
    pub fn call(op: ScalarOp, operands: &[Term<'a>]) -> Term<'a> {
        let values: Vec<Value> = operands.iter().map(|operand| operand.value).collect();
        operands[0].then(|b| {
            let lanes = values.iter().map(|&x| b.ty(x).lanes).fold(1, u64::max);
            let call = |lane| {
                let scalars = Vec::from_iter(values.iter().map(|&x| b.extract(x, lane)));
                b.call(op, &scalars)
            };
            let results = Vec::from_iter((0..lanes).map(call));
            super::join(b, &results)
        })
    }

    fn then(self, make: impl FnOnce(&mut Builder) -> Value) -> Term<'a> {
        self.context.term(self.context.build(make))
    }

    pub fn dtype(self) -> DType {
        self.context.build(|b| b.ty(self.value).dtype)
    }

    fn constant(self, scalar: Scalar) -> Term<'a> {
        self.context.constant(scalar)
    }

    pub fn lanes(self) -> u64 {
        self.context.build(|b| b.ty(self.value).lanes)
    }

    pub fn as_constant(self) -> Option<Scalar> {
        self.context.build(|b| b.as_constant(self.value))
    }

    /// A number of this term's type.
    pub fn number(self, number: impl Operand<'a>) -> Term<'a> {
        number.beside(self)
    }

    /// Keeps a NaN. This shape is one instruction on x86 and in WebAssembly, as is that of `at_least`.
    pub fn at_most(self, bound: impl Operand<'a>) -> Term<'a> {
        self.unless(bound.beside(self).lt(self), bound)
    }

    pub fn at_least(self, bound: impl Operand<'a>) -> Term<'a> {
        self.unless(self.lt(bound), bound)
    }

    pub fn mul_add(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Term<'a> {
        if self.context.machine.fma {
            Term::apply(ScalarOp::MulAdd, &[self, factor.beside(self), addend.beside(self)])
        } else {
            self * factor + addend
        }
    }

    /// The same bits, as an unsigned integer.
    pub fn bits(self) -> Term<'a> {
        self.bitcast(self.dtype().unsigned())
    }

    /// This float with its sign flipped where the top bit of `other` is set.
    pub fn times_sign_of(self, other: Term<'a>) -> Term<'a> {
        (self.bits() ^ (other.bits() & self.number(-0.0).bits())).bitcast(self.dtype())
    }

    /// Whether the top bit is set, as it is for -0.
    pub fn has_sign(self) -> Term<'a> {
        self.bitcast(self.dtype().signed()).lt(0)
    }

    /// Entry `self + k` of `table` for each `k` in `0..N`.
    pub fn look_up<const N: usize>(self, table: &[u64]) -> [Term<'a>; N] {
        // A GPU's locals are shared between threads, which would race to fill this one.
        if self.context.machine.gpu.is_some() {
            let entry = |bits: &u64| self.context.constant(Scalar::from_bits(DType::U64, *bits));
            let choose = |so_far: Term<'a>, (number, bits): (i64, &u64)| so_far.unless(self.eq(number), entry(bits));
            return std::array::from_fn(|k| (1..).zip(&table[k + 1..]).fold(entry(&table[k]), choose));
        }
        let (index, lanes) = (self.convert(self.context.machine.index).value, self.lanes());
        let memory = self.context.build(|b| {
            let memory = b.local(Array { dtype: DType::U64, len: table.len().into() });
            for (offset, &entry) in (0..).zip(table) {
                let (index, entry) = (b.int(0), b.constant(Scalar::from_bits(DType::U64, entry)));
                b.store(Address { memory, index, offset }, entry);
            }
            memory
        });
        std::array::from_fn(|k| self.then(|b| b.load(Address { memory, index, offset: k as u64 }, lanes, b.level())))
    }
}

/// What `rare` gives in the lanes where `condition` holds, and `usual` in the rest. `rare` runs only if it is needed.
pub fn rarely<'a, const N: usize>(
    condition: Term<'a>,
    usual: [Term<'a>; N],
    rare: impl FnOnce() -> [Term<'a>; N],
) -> [Term<'a>; N] {
    let context = condition.context;
    let variables = usual.map(|term| context.build(|b| b.variable(term.value)));
    context.lending(|b| {
        let needed = b.any(condition.value);
        b.when(needed, |b| {
            let rare = context.borrowing(b, rare);
            for k in 0..N {
                let chosen = b.apply(ScalarOp::Select, &[condition.value, rare[k].value, usual[k].value]);
                b.assign(variables[k], chosen);
            }
        });
    });
    variables.map(|variable| condition.then(|b| b.read(variable)))
}

/// Applies `step` to the state for as long as `unfinished` holds in any lane.
/// Neither may bring in a vector of more lanes than the widest of `start` has.
pub fn iterate<'a, const N: usize>(
    start: [Term<'a>; N],
    unfinished: impl FnOnce([Term<'a>; N]) -> Term<'a>,
    step: impl FnOnce([Term<'a>; N]) -> [Term<'a>; N],
) -> [Term<'a>; N] {
    let context = start[0].context;
    let lanes = start.iter().map(|term| term.lanes()).fold(1, u64::max);
    let variables = start.map(|term| term.then(|b| b.splat(term.value, lanes)));
    let variables = variables.map(|term| context.build(|b| b.variable(term.value)));
    let state = || variables.map(|variable| start[0].then(|b| b.read(variable)));
    context.lending(|b| {
        b.repeat_while(
            |b| {
                let flags = context.borrowing(b, || unfinished(state()));
                b.any(flags.value)
            },
            |b| {
                let next = context.borrowing(b, || step(state()));
                variables.iter().zip(next).for_each(|(&variable, term)| b.assign(variable, term.value));
            },
        );
    });
    state()
}
