//! Loads and stores. None touches a byte outside its lanes.

use davit_ir::DType::*;
use davit_ir::kernel::{Address, Memory, Type, Value};
use wasm_encoder::Instruction::{self, *};
use wasm_encoder::{MemArg, ValType};

use super::VECTOR_BYTES;
use super::code::{Code, Local};
use super::function::Translator;
use super::lanes::{Held, size};

/// A constant offset from an address, with no promise of alignment.
pub fn at(offset: u64) -> MemArg {
    MemArg { offset, align: 0, memory_index: 0 }
}

/// Splits the first `bytes` of a vector, or all of it, into the starts and widths that single instructions move.
fn pieces(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    let bytes = bytes.min(VECTOR_BYTES);
    [16, 8, 4, 2, 1]
        .into_iter()
        .filter(move |width| bytes & width != 0)
        .map(move |width| (bytes & !(2 * width - 1), width))
}

fn load_splat(memarg: MemArg, width: usize) -> Instruction<'static> {
    match width {
        1 => V128Load8Splat(memarg),
        2 => V128Load16Splat(memarg),
        4 => V128Load32Splat(memarg),
        _ => V128Load64Splat(memarg),
    }
}

impl Code {
    /// Pops an address, and loads `width` bytes into the vector from byte `start` on. The first piece makes the vector.
    fn load_piece(&mut self, vector: &Local, offset: u64, (start, width): (usize, usize)) {
        let (memarg, lane) = (at(offset), (start / width) as u8);
        match (start, width) {
            (0, 16) => self.op(V128Load(memarg)),
            (0, 8) => self.op(V128Load64Zero(memarg)),
            (0, 4) => self.op(V128Load32Zero(memarg)),
            (0, _) => self.op(load_splat(memarg, width)),
            (_, 8) => self.get(vector).op(V128Load64Lane { memarg, lane }),
            (_, 4) => self.get(vector).op(V128Load32Lane { memarg, lane }),
            (_, 2) => self.get(vector).op(V128Load16Lane { memarg, lane }),
            _ => self.get(vector).op(V128Load8Lane { memarg, lane }),
        };
        self.set(vector);
    }
}

impl Translator<'_> {
    pub fn element_size(&self, memory: Memory) -> usize {
        size(self.kernel.array(memory).dtype)
    }

    /// Pops an index, and pushes the address of that element, less the part that is in `constant_offset`.
    pub fn index_to_address(&mut self, memory: Memory) -> &mut Code {
        let shift = self.element_size(memory).ilog2();
        let base = match memory {
            Memory::Binding(number) => &self.bindings[number as usize],
            Memory::Local(number) => &self.locals[number as usize].0,
        };
        self.code.int(shift.into()).op(I32Shl).get(base).op(I32Add)
    }

    pub fn constant_offset(&self, Address { memory, offset, .. }: Address) -> u64 {
        let start = if let Memory::Local(number) = memory { self.locals[number as usize].1 } else { 0 };
        start + offset * self.element_size(memory) as u64
    }

    /// A local and a constant, whose sum is the address.
    fn place(&mut self, address: Address) -> (Local, u64) {
        let offset = self.constant_offset(address);
        if let Some(place) = self.pointers.iter().find_map(|pointer| pointer.reach(address, offset)) {
            return place;
        }
        self.push(address.index);
        (self.index_to_address(address.memory).keep(ValType::I32), offset)
    }

    pub fn load(&mut self, address: Address, ty: Type) -> Held {
        let (pointer, offset) = self.place(address);
        if ty.lanes == 1 {
            let load = match ty.dtype {
                I8 => I32Load8S,
                U8 => I32Load8U,
                I16 => I32Load16S,
                U16 => I32Load16U,
                I64 | U64 => I64Load,
                F32 => F32Load,
                F64 => F64Load,
                _ => I32Load,
            };
            return self.code.get(&pointer).op(load(at(offset))).keep_scalar(ty.dtype);
        }
        let vector = Held::new(&mut self.code, ty);
        for (first, part) in (0..).step_by(VECTOR_BYTES).zip(&vector.parts) {
            for piece in pieces(vector.lanes * size(ty.dtype) - first) {
                self.code.get(&pointer).load_piece(part, offset + (first + piece.0) as u64, piece);
            }
        }
        vector
    }

    /// Loads a scalar straight into every lane, for when nothing else is wanted of it.
    pub fn load_splat(&mut self, address: Address) -> Held {
        let ((pointer, offset), dtype) = (self.place(address), self.kernel.array(address.memory).dtype);
        Held::uniform(dtype, 1, self.code.get(&pointer).op(load_splat(at(offset), size(dtype))).keep_vector())
    }

    pub fn gather(&mut self, address: Address, ty: Type) -> Held {
        if ty.lanes == 1 {
            return self.load(address, ty);
        }
        let (indices, offset, width) = (self.held(address.index), self.constant_offset(address), size(ty.dtype));
        let vector = Held::new(&mut self.code, ty);
        for lane in 0..vector.lanes {
            let (part, place) = vector.locate(lane);
            self.code.lane(&indices, lane);
            self.index_to_address(address.memory).load_piece(part, offset, (usize::from(place) * width, width));
        }
        vector
    }

    pub fn store(&mut self, address: Address, value: Value) {
        let ((pointer, offset), value) = (self.place(address), self.held(value));
        if value.lanes == 1 {
            let store = match value.dtype {
                I8 | U8 => I32Store8,
                I16 | U16 => I32Store16,
                I64 | U64 => I64Store,
                F32 => F32Store,
                F64 => F64Store,
                _ => I32Store,
            };
            self.code.get(&pointer).get(&value.parts[0]).op(store(at(offset)));
            return;
        }
        for (first, part) in (0..).step_by(VECTOR_BYTES).zip(&value.parts) {
            for (start, width) in pieces(value.lanes * size(value.dtype) - first) {
                let (memarg, lane) = (at(offset + (first + start) as u64), (start / width) as u8);
                self.code.get(&pointer).get(part).op(match width {
                    16 => V128Store(memarg),
                    8 => V128Store64Lane { memarg, lane },
                    4 => V128Store32Lane { memarg, lane },
                    2 => V128Store16Lane { memarg, lane },
                    _ => V128Store8Lane { memarg, lane },
                });
            }
        }
    }
}
