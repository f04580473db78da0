//! How a kernel's values lie in locals, and the moves between lanes.

use davit_ir::DType::{self, *};
use davit_ir::kernel::Type;
use davit_ir::scalar::Scalar;
use wasm_encoder::{Instruction::*, ValType};

use super::VECTOR_BYTES;
use super::code::{Code, Local};

/// A scalar is one local. An integer of under 32 bits is extended as its type says, and a `Bool` is 0 or 1.
///
/// A vector is as many `v128`s as its bytes need, and the lanes left over in the last hold anything. A vector of
/// `Bool` is a mask: signed integers that are 0 or -1, as wide as what was compared.
#[derive(Clone)]
pub struct Held {
    pub dtype: DType,
    pub lanes: usize,
    pub parts: Vec<Local>,
}

/// The type of a mask that came from no comparison.
const MASK: DType = I32;

pub fn value_type(dtype: DType) -> ValType {
    match dtype {
        F32 => ValType::F32,
        F64 => ValType::F64,
        I64 | U64 => ValType::I64,
        _ => ValType::I32,
    }
}

pub fn size(dtype: DType) -> usize {
    dtype.bytes() as usize
}

pub fn part_count(dtype: DType, lanes: usize) -> usize {
    (lanes * size(dtype)).div_ceil(VECTOR_BYTES)
}

fn lane_type(dtype: DType) -> DType {
    if dtype == Bool { MASK } else { dtype }
}

impl Held {
    /// Fresh locals for a value of this type.
    pub fn new(code: &mut Code, Type { dtype, lanes }: Type) -> Held {
        if lanes == 1 {
            return Held::scalar(dtype, code.local(value_type(dtype)));
        }
        let (dtype, lanes) = (lane_type(dtype), lanes as usize);
        Held { dtype, lanes, parts: (0..part_count(dtype, lanes)).map(|_| code.local(ValType::V128)).collect() }
    }

    pub fn scalar(dtype: DType, local: Local) -> Held {
        Held { dtype, lanes: 1, parts: vec![local] }
    }

    /// A vector whose parts are all the same.
    pub fn uniform(dtype: DType, lanes: usize, part: Local) -> Held {
        Held { dtype, lanes, parts: vec![part; part_count(dtype, lanes)] }
    }

    fn is_scalar(&self) -> bool {
        self.parts[0].ty() != ValType::V128
    }

    /// The part that holds a lane, and the lane's place in it.
    pub fn locate(&self, lane: usize) -> (&Local, u8) {
        let per_part = VECTOR_BYTES / size(self.dtype);
        (&self.parts[lane / per_part], (lane % per_part) as u8)
    }
}

impl Code {
    pub fn keep_scalar(&mut self, dtype: DType) -> Held {
        Held::scalar(dtype, self.keep(value_type(dtype)))
    }

    /// Pushes a vector whose bytes `byte` gives.
    pub fn vector_constant(&mut self, byte: impl Fn(usize) -> u8) -> &mut Code {
        self.op(V128Const(i128::from_le_bytes(std::array::from_fn(byte))))
    }

    pub fn constant(&mut self, scalar: Scalar, lanes: u64) -> Held {
        let (dtype, bits) = (scalar.dtype(), scalar.bits());
        if lanes > 1 {
            let bytes = if dtype == Bool { bits.wrapping_neg() } else { bits }.to_le_bytes();
            let part = self.vector_constant(|byte| bytes[byte % size(dtype)]).keep_vector();
            return Held::uniform(lane_type(dtype), lanes as usize, part);
        }
        self.op(match dtype {
            F32 => F32Const(wasm_encoder::Ieee32::new(bits as u32)),
            F64 => F64Const(wasm_encoder::Ieee64::new(bits)),
            I64 | U64 => I64Const(bits as i64),
            _ => I32Const(scalar.to_int() as i32),
        });
        self.keep_scalar(dtype)
    }

    pub fn lane_numbers(&mut self, lanes: u64) -> Held {
        let lanes = lanes as usize;
        let part = |part| {
            self.vector_constant(|byte| if byte % 4 == 0 { (4 * part + byte / 4) as u8 } else { 0 }).keep_vector()
        };
        Held { dtype: I32, lanes, parts: (0..part_count(I32, lanes)).map(part).collect() }
    }

    /// `x` may be a scalar that was already loaded into every lane of a vector.
    pub fn splat(&mut self, x: &Held, lanes: u64) -> Held {
        let vector = self.splat_if_scalar(x);
        Held::uniform(vector.dtype, lanes as usize, vector.parts[0].clone())
    }

    pub fn splat_if_scalar(&mut self, x: &Held) -> Held {
        if !x.is_scalar() {
            return x.clone();
        }
        match x.dtype {
            Bool => self.int(0).get(&x.parts[0]).op(I32Sub),
            _ => self.get(&x.parts[0]),
        };
        Held::uniform(lane_type(x.dtype), 1, self.splat_top(lane_type(x.dtype)).keep_vector())
    }

    fn splat_top(&mut self, dtype: DType) -> &mut Code {
        self.op(match dtype {
            I8 | U8 => I8x16Splat,
            I16 | U16 => I16x8Splat,
            I64 | U64 => I64x2Splat,
            F32 => F32x4Splat,
            F64 => F64x2Splat,
            _ => I32x4Splat,
        })
    }

    /// Pushes one lane of a vector.
    pub fn lane(&mut self, x: &Held, lane: usize) -> &mut Code {
        let (part, lane) = x.locate(lane);
        self.get(part).op(match x.dtype {
            I8 => I8x16ExtractLaneS(lane),
            U8 => I8x16ExtractLaneU(lane),
            I16 => I16x8ExtractLaneS(lane),
            U16 => I16x8ExtractLaneU(lane),
            I64 | U64 => I64x2ExtractLane(lane),
            F32 => F32x4ExtractLane(lane),
            F64 => F64x2ExtractLane(lane),
            _ => I32x4ExtractLane(lane),
        })
    }

    /// The value of type `ty` whose bytes are in these vectors.
    pub fn assemble(&mut self, ty: Type, parts: Vec<Local>) -> Held {
        let vector = Held { dtype: ty.dtype, lanes: ty.lanes as usize, parts };
        if ty.lanes == 1 { self.lane(&vector, 0).keep_scalar(ty.dtype) } else { vector }
    }

    /// A vector made a lane at a time, each of which `push` leaves on the stack.
    pub fn by_lanes(&mut self, dtype: DType, lanes: usize, mut push: impl FnMut(&mut Code, usize)) -> Held {
        let per_part = VECTOR_BYTES / size(dtype);
        let part = |first: usize| {
            push(self, first);
            self.splat_top(dtype);
            for (place, lane) in (1..).zip(first + 1..lanes.min(first + per_part)) {
                push(self, lane);
                self.op(match dtype {
                    I8 | U8 => I8x16ReplaceLane(place),
                    I16 | U16 => I16x8ReplaceLane(place),
                    I64 | U64 => I64x2ReplaceLane(place),
                    F32 => F32x4ReplaceLane(place),
                    F64 => F64x2ReplaceLane(place),
                    _ => I32x4ReplaceLane(place),
                });
            }
            self.keep_vector()
        };
        Held { dtype, lanes, parts: (0..lanes).step_by(per_part).map(part).collect() }
    }

    /// Pushes the first part of each operand and runs `work`, then the second, and so on.
    pub fn each_part(&mut self, operands: &[Held], work: impl Fn(&mut Code) -> &mut Code) -> Vec<Local> {
        let part = |part: usize| {
            for operand in operands {
                self.get(&operand.parts[part]);
            }
            work(self).keep_vector()
        };
        (0..operands[0].parts.len()).map(part).collect()
    }

    pub fn shuffle(&mut self, x: &Held, y: &Held, chosen: &[u8], ty: Type) -> Held {
        let (x, y) = (self.splat_if_scalar(x), self.splat_if_scalar(y));
        let y = self.resize_mask(y, x.dtype);
        let source = |lane: usize| if lane < x.lanes { (&x, lane) } else { (&y, lane - x.lanes) };
        if let [only] = *chosen {
            let (vector, lane) = source(only.into());
            self.lane(vector, lane);
            return match ty.dtype {
                Bool => self.op(if x.dtype == I64 { I64Eqz } else { I32Eqz }).op(I32Eqz).keep_scalar(Bool),
                dtype => self.keep_scalar(dtype),
            };
        }
        let width = size(x.dtype) as u8;
        let bytes = chosen.iter().flat_map(|&lane| {
            let (vector, lane) = source(lane.into());
            let (part, place) = vector.locate(lane);
            (0..width).map(move |byte| (part, place * width + byte))
        });
        Held { dtype: x.dtype, lanes: chosen.len(), parts: self.pick_bytes(&bytes.collect::<Vec<_>>()) }
    }

    /// Vectors of the given bytes, each of which is a vector and a place in it.
    fn pick_bytes(&mut self, bytes: &[(&Local, u8)]) -> Vec<Local> {
        let part = |bytes: &[(&Local, u8)]| {
            // Where each byte is in `gathered`, or `None` while it is still in another vector.
            let mut gathered = bytes[0].0.clone();
            let mut places: Vec<Option<u8>> =
                bytes.iter().map(|&(from, at)| (*from == gathered).then_some(at)).collect();
            while (0..).zip(&places).any(|(wanted, &place)| place != Some(wanted)) {
                let next = places.iter().position(Option::is_none).map_or(&gathered, |missing| bytes[missing].0);
                let mut pattern = std::array::from_fn(|byte| byte as u8);
                for (byte, (place, &(from, at))) in places.iter_mut().zip(bytes).enumerate() {
                    if let Some(found) = place.or((from == next).then_some(at + VECTOR_BYTES as u8)) {
                        (pattern[byte], *place) = (found, Some(byte as u8));
                    }
                }
                gathered = self.get(&gathered).get(next).op(I8x16Shuffle(pattern)).keep_vector();
            }
            gathered
        };
        bytes.chunks(VECTOR_BYTES).map(part).collect()
    }

    pub fn any(&mut self, mask: &Held) -> Held {
        if mask.is_scalar() {
            return mask.clone();
        }
        for (number, part) in mask.parts.iter().enumerate() {
            self.get(part);
            let used = mask.lanes * size(mask.dtype) - number * VECTOR_BYTES;
            if used < VECTOR_BYTES {
                self.vector_constant(|byte| u8::from(byte < used)).op(V128And);
            }
            if number > 0 {
                self.op(V128Or);
            }
        }
        self.op(V128AnyTrue).keep_scalar(Bool)
    }
}
