//! Bindings and locals.
//!
//! Portable shaders address only whole words, so bytes and 16-bit integers are packed in them. Another thread may own
//! the rest of a word. A store therefore flips just the bits that differ, atomically.

use std::num::NonZero;

use davit_ir::kernel::{Address, Memory};
use davit_ir::{DType, Size};
use naga::BinaryOperator::{Add, And, ExclusiveOr, ShiftLeft, ShiftRight};
use naga::{
    AddressSpace, ArraySize, AtomicFunction, Expression, GlobalVariable, Literal, ResourceBinding, Span, Statement,
    StorageAccess, TypeInner,
};

use super::Dialect;
use super::function::{Node, Translator};
use super::ops::scalar_type;

#[derive(Clone, Copy)]
pub struct Storage {
    array: Node,
    /// The bits of each element, if they are packed.
    packed: Option<u32>,
}

impl Translator<'_> {
    pub fn declare_memory(&mut self, dialect: Dialect) {
        let bindings = (0..self.kernel.bindings.len() as u32).map(Memory::Binding);
        for memory in bindings.chain((0..self.kernel.locals.len() as u32).map(Memory::Local)) {
            let (array, written) = (self.kernel.array(memory), self.kernel.writes(memory));
            let (bytes, scalar) = (array.dtype.bytes() as u32, scalar_type(array.dtype));
            let direct = dialect.narrow && matches!(memory, Memory::Binding(_));
            let packed = (bytes < 4 && !direct).then_some(8 * bytes);
            let (name, space, binding, size) = match memory {
                Memory::Binding(binding) => {
                    let mut access = StorageAccess::LOAD;
                    // Only what is read-only counts as the same in all threads, as the count of a loop around a barrier must.
                    let holds_sizes =
                        !self.kernel.sizes.is_empty() && binding as usize + 1 == self.kernel.bindings.len();
                    access.set(StorageAccess::STORE, written || !(dialect.read_only || holds_sizes));
                    // `amend` takes any group but 0 for the size of the elements.
                    let group = if direct && bytes < 4 { bytes } else { 0 };
                    let binding = Some(ResourceBinding { group, binding });
                    ("binding", AddressSpace::Storage { access }, binding, ArraySize::Dynamic)
                }
                Memory::Local(_) => {
                    let len = NonZero::new(
                        array.bytes().fixed().expect("a GPU's locals are fixed").div_ceil(scalar.width.into()) as u32,
                    );
                    ("local", AddressSpace::WorkGroup, None, ArraySize::Constant(len.unwrap_or(NonZero::<u32>::MIN)))
                }
            };
            let base = self.ty(if packed.is_some() && written {
                TypeInner::Atomic(scalar)
            } else {
                TypeInner::Scalar(scalar)
            });
            let ty = self.ty(TypeInner::Array { base, size, stride: scalar.width.into() });
            let global = GlobalVariable { name: Some(name.into()), space, binding, ty, init: None };
            let global = self.module.global_variables.append(global, Span::UNDEFINED);
            let array = self.add(Expression::GlobalVariable(global));
            self.storage.push(Storage { array, packed });
        }
    }

    /// The value of one of the kernel's sizes.
    pub fn listed(&mut self, size: Size) -> Node {
        let index =
            self.kernel.sizes.iter().position(|&listed| listed == size).expect("a fitted kernel lists it") as u32;
        let pointer =
            self.add(Expression::AccessIndex { base: self.storage[self.kernel.bindings.len() - 1].array, index });
        self.add(Expression::Load { pointer })
    }

    /// A pointer to the element. If it is packed, one to its word, with its first bit there and a mask of its size.
    fn locate(&mut self, address: Address) -> (Node, Option<(Node, Node)>) {
        let Storage { array, packed } = self.storage[match address.memory {
            Memory::Binding(number) => number as usize,
            Memory::Local(number) => self.kernel.bindings.len() + number as usize,
        }];
        let mut index = self.value(address.index);
        if address.offset > 0 {
            let offset = self.add(Expression::Literal(Literal::I32(address.offset as i32)));
            index = self.binary(Add, index, offset);
        }
        let field = packed.map(|bits| {
            let element = self.bitcast(index, DType::I32, DType::U32);
            let [per_word, last, size, mask] =
                [(32 / bits).ilog2(), 32 / bits - 1, bits.ilog2(), (1 << bits) - 1].map(|value| self.word(value));
            index = self.binary(ShiftRight, element, per_word);
            let position = self.binary(And, element, last);
            (self.binary(ShiftLeft, position, size), mask)
        });
        (self.add(Expression::Access { base: array, index }), field)
    }

    /// A narrow element comes extended by zeros.
    pub fn load(&mut self, address: Address) -> Node {
        let (pointer, field) = self.locate(address);
        let word = self.add(Expression::Load { pointer });
        field.map_or(word, |(first, mask)| {
            let lowered = self.binary(ShiftRight, word, first);
            self.binary(And, lowered, mask)
        })
    }

    /// Of a narrow element, only the low bits count.
    pub fn store(&mut self, address: Address, value: Node) {
        let (pointer, field) = self.locate(address);
        let Some((first, mask)) = field else { return self.push(Statement::Store { pointer, value }) };
        let word = self.add(Expression::Load { pointer });
        let old = self.binary(ShiftRight, word, first);
        let changed = self.binary(ExclusiveOr, old, value);
        let changed = self.binary(And, changed, mask);
        let value = self.binary(ShiftLeft, changed, first);
        self.push(Statement::Atomic { pointer, fun: AtomicFunction::ExclusiveOr, value, result: None });
    }
}
