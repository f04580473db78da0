//! Counted loops, with two optimizations that engines leave to their input.
//!
//! An address that is linear in the counter becomes a pointer that steps along. A short innermost loop is unrolled,
//! and its copies of the body reach ahead of the pointers by constant offsets.

use std::collections::BTreeMap;

use davit_ir::DType;
use davit_ir::kernel::{Address, Expr, Memory, Statement, Value, walk};
use davit_ir::scalar::ScalarOp;
use wasm_encoder::{BlockType, Instruction::*, ValType};

use super::code::Local;
use super::function::Translator;
use super::lanes::Held;

/// The most statements in an unrolled body, and the most copies.
const UNROLLED_STATEMENTS: usize = 256;
const MOST_COPIES: usize = 4;

/// About as many as the registers that V8 has to spare on x86-64.
const MOST_POINTERS: usize = 8;

/// The addresses that one pointer serves: those with this index, and with this offset if there is one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Stream {
    memory: Memory,
    index: Value,
    offset: Option<u64>,
}

pub struct Pointer {
    stream: Stream,
    local: Local,
    /// How many bytes the address moves for each step of the counter.
    step: i64,
    /// How many bytes the current copy of the body is past `local`.
    ahead: u64,
}

impl Pointer {
    /// If it serves the address, whose constant part is `constant` bytes: a local and what to add to it.
    pub fn reach(&self, address: Address, constant: u64) -> Option<(Local, u64)> {
        let Stream { memory, index, offset } = self.stream;
        let serves =
            (memory, index) == (address.memory, address.index) && offset.is_none_or(|own| own == address.offset);
        serves.then(|| (self.local.clone(), self.ahead + if offset.is_some() { 0 } else { constant }))
    }
}

/// How many copies of the body are worth having in one turn.
fn copies(body: &[Statement]) -> i64 {
    let (mut statements, mut nests) = (0, false);
    walk(body, &mut |statement| {
        statements += 1;
        nests |= matches!(statement, Statement::For { .. } | Statement::While { .. } | Statement::If { .. });
    });
    if nests { 1 } else { (UNROLLED_STATEMENTS / statements.max(1)).clamp(1, MOST_COPIES) as i64 }
}

impl Translator<'_> {
    pub fn counted_loop(&mut self, counter: Value, count: Value, body: &[Statement]) {
        let known = self.as_constant(count).map(|count| count.to_int() as i64);
        let mut streams = self.streams(counter, body, false);
        // An offset cannot be negative.
        let copies = if known.is_none() || streams.values().any(|&slope| slope < 0) { 1 } else { copies(body) };
        // V8 spends an instruction on each distinct offset of a splatting load. If every row of a tile has its own
        // pointer, all the rows have the same few offsets.
        if copies > 2 {
            streams =
                Some(self.streams(counter, body, true)).filter(|apart| apart.len() <= MOST_POINTERS).unwrap_or(streams);
        }
        let pointers = streams.into_iter().map(|(stream, slope)| self.start_pointer(stream, slope, counter)).collect();
        let outer = std::mem::replace(&mut self.pointers, pointers);
        let local = self.code.int(0).keep(ValType::I32);
        self.values[counter.0 as usize] = Some(Held::scalar(DType::I32, local.clone()));
        match known {
            Some(count) => {
                let looped = if count < 2 * copies { 0 } else { count / copies * copies };
                if looped > 0 {
                    self.code.op(Loop(BlockType::Empty));
                    self.steps(&local, copies, body);
                    self.code.get(&local).int(looped).op(I32Ne).op(BrIf(0)).op(End);
                }
                self.steps(&local, count - looped, body);
            }
            None => {
                self.push(count).int(0).op(I32GtS).op(If(BlockType::Empty)).op(Loop(BlockType::Empty));
                self.steps(&local, 1, body);
                self.push(count).get(&local).op(I32Ne).op(BrIf(0)).op(End).op(End);
            }
        }
        self.values[counter.0 as usize] = None;
        self.pointers = outer;
    }

    /// Runs the body `copies` times in a row, and advances the counter and the pointers past them.
    fn steps(&mut self, counter: &Local, copies: i64, body: &[Statement]) {
        for copy in 0..copies {
            self.pointers.iter_mut().for_each(|pointer| pointer.ahead = (copy * pointer.step) as u64);
            self.block(body);
            self.code.get(counter).int(1).op(I32Add).set(counter);
        }
        for Pointer { local, step, .. } in self.pointers.iter().filter(|pointer| pointer.step * copies != 0) {
            self.code.get(local).int(step * copies).op(I32Add).set(local);
        }
    }

    /// The body's accesses that are linear in the counter, with their slopes. Splatted loads may be kept `apart`.
    fn streams(&self, counter: Value, body: &[Statement], apart: bool) -> BTreeMap<Stream, i32> {
        let stream = |statement: &Statement| {
            let (Address { memory, index, offset }, alone) = match *statement {
                Statement::Let(value, Expr::Load(address)) => (address, apart && self.is_only_splatted(value)),
                Statement::Store(address, _) => (address, false),
                _ => return None,
            };
            Some((Stream { memory, index, offset: alone.then_some(offset) }, self.slope(index, counter, 0)?))
        };
        body.iter().filter_map(stream).collect()
    }

    fn start_pointer(&mut self, stream: Stream, slope: i32, counter: Value) -> Pointer {
        let Stream { memory, index, offset } = stream;
        self.push_start(index, counter);
        self.index_to_address(memory);
        if let Some(offset) = offset {
            let constant = self.constant_offset(Address { memory, index, offset });
            self.code.int(constant as i64).op(I32Add);
        }
        let step = i64::from(slope) * self.element_size(memory) as i64;
        Pointer { stream, local: self.code.keep(ValType::I32), step, ahead: 0 }
    }

    /// How much `value` grows for each step of the counter, if that is a constant. It is asked before the loop.
    fn slope(&self, value: Value, counter: Value, depth: usize) -> Option<i32> {
        /// More terms than an index has. A chain of sums that the model computes may be of any length.
        const DEEPEST: usize = 12;
        if value == counter || self.values[value.0 as usize].is_some() {
            return Some((value == counter).into());
        }
        let slope = |value| self.slope(value, counter, depth + 1);
        match self.definitions[value.0 as usize].filter(|_| depth < DEEPEST)? {
            Expr::Apply(ScalarOp::Add, terms) => slope(terms[0])?.checked_add(slope(terms[1])?),
            Expr::Apply(ScalarOp::Mul, factors) => {
                slope(factors[0])?.checked_mul(self.as_constant(factors[1])?.to_int() as i32)
            }
            _ => None,
        }
    }

    /// Pushes what a value that has a slope is when the counter is 0.
    fn push_start(&mut self, value: Value, counter: Value) {
        match self.definitions[value.0 as usize] {
            Some(Expr::Apply(op, operands)) if self.values[value.0 as usize].is_none() => {
                operands.iter().for_each(|&operand| self.push_start(operand, counter));
                self.code.op(if *op == ScalarOp::Add { I32Add } else { I32Mul })
            }
            _ if value == counter => self.code.int(0),
            _ => self.push(value),
        };
    }
}
