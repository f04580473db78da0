//! What the schedule knows about a processor: plain data, so that a new one costs no code.

use serde::{Deserialize, Serialize};

use crate::DType;
use crate::index::Index;
use crate::scalar::ScalarOp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub vector_bytes: u64,
    pub vector_registers: u64,
    /// Whether a multiply and an add are one instruction. It may still round twice.
    pub fma: bool,
    /// Whether instructions convert between f16 and f32.
    pub f16_convert: bool,
    /// Whether instructions round floats to whole numbers.
    pub rounding: bool,
    /// Whether one instruction gives the greater of two floats, with NaN and the signs of zeros right.
    pub exact_max: bool,
    /// `I32` or `I64`: as wide as a pointer.
    pub index: DType,
    /// One core's data caches.
    pub l1_bytes: u64,
    pub l2_bytes: u64,
    /// Whether the back end has routines for the tile operation and for packing. If not, the core expands them.
    pub tile_routine: bool,
    /// If an instruction sums four products by signed bytes, the type of the other side's: `I8` or `U8`.
    pub byte_products: Option<DType>,
    /// Whether an instruction sums two products of bytes in 16 bits.
    pub byte_pairs: bool,
    /// Whether the tile routine sums two products of bf16 in a step, and whether f32 may be rounded for it.
    pub bf16_pairs: bool,
    pub rounds_factors: bool,
    /// How many rows the routine takes on a matrix unit, for bytes and pairs of bf16, or 0 if there is none.
    pub matrix_rows: u64,
    /// Chooses the GPU schedule, which has no use for vector sizes and caches.
    pub gpu: Option<Gpu>,
}

impl Machine {
    /// An x86-64 with AVX2, as tests assume.
    pub const AVX2: Machine = Machine {
        vector_bytes: 32,
        vector_registers: 16,
        fma: true,
        f16_convert: true,
        rounding: true,
        exact_max: false,
        index: DType::I64,
        l1_bytes: 32 << 10,
        l2_bytes: 512 << 10,
        tile_routine: true,
        byte_products: None,
        byte_pairs: true,
        bf16_pairs: false,
        rounds_factors: false,
        matrix_rows: 0,
        gpu: None,
    };

    pub const fn for_gpu(gpu: Gpu) -> Machine {
        let machine = Machine { tile_routine: false, gpu: Some(gpu), ..Machine::AVX2 };
        if gpu.shader.is_some() { Machine { index: DType::I32, f16_convert: false, ..machine } } else { machine }
    }

    /// What its shaders may use, if kernels become shaders. These have no quick f64.
    pub fn shader(&self) -> Option<Shader> {
        self.gpu?.shader
    }

    /// Whether the back end's math library computes `op` on floats. If not, the core expands it.
    pub fn has_routine(&self, op: ScalarOp) -> bool {
        let offered = op == ScalarOp::Sqrt || (op.is_function(DType::F32) && op != ScalarOp::Logistic);
        offered && self.gpu.is_some_and(|gpu| gpu.math_library)
    }

    /// How many elements of `dtype` fill a vector register.
    pub fn lanes(&self, dtype: DType) -> u64 {
        (self.vector_bytes / dtype.bytes()).max(1)
    }
}

/// A processor, as the native back end knows it. All but the microkernels is in LLVM's words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    pub triple: String,
    /// With the features, such as `+avx2,+fma`, this says which instructions there are.
    pub name: String,
    pub features: String,
    /// The processor that instructions are chosen and ordered for.
    pub tuning: String,
    /// The variants of the library that it can run, the best first.
    pub microkernels: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// The threads that run in lockstep. This and `threads` are powers of two.
    pub wave: u64,
    /// The most threads to put in a workgroup, and the most memory to have them share.
    pub threads: u64,
    pub shared_bytes: u64,
    pub matrix: Option<MatrixUnit>,
    /// Whether kernels may call routines for `exp` and the like.
    pub math_library: bool,
    /// For a GPU that is reached through Vulkan or WebGPU.
    pub shader: Option<Shader>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shader {
    /// The most bindings of a kernel, and the most bytes of each: a power of two.
    pub bindings: u64,
    pub page_bytes: u64,
    /// Whether there are 64-bit integers, and bindings of 8- and 16-bit ones.
    pub all_integers: bool,
    /// Whether a program may use f64.
    pub doubles: bool,
    /// Whether the device can be told to keep NaNs, infinities and the signs of zeros.
    pub special_values: bool,
    /// How many neighbouring threads can exchange values, in a workgroup of whole subgroups.
    pub subgroup: u64,
}

/// Instructions with which a wave multiplies two squares, and adds a square of sums.
///
/// Thread `t` of the wave holds part of row `t % SIDE` of the left factor, and part of column `t % SIDE` of both the
/// right factor and the sums. The families differ in which parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MatrixUnit {
    /// WMMA, in which each thread holds a factor's whole line.
    Rdna3,
    /// WMMA.
    Rdna4,
    /// MFMA.
    Cdna2,
    /// MFMA, whose instruction for bytes is twice as deep.
    Cdna3,
}

impl MatrixUnit {
    pub const SIDE: u64 = 16;

    /// The type in which it takes both factors, if it multiplies these into such sums. Bytes come as their bits.
    pub fn factor(self, [left, right]: [DType; 2], sum: DType) -> Option<DType> {
        let is_mfma = matches!(self, MatrixUnit::Cdna2 | MatrixUnit::Cdna3);
        match (left, right, sum) {
            (DType::F16 | DType::BF16, _, DType::F32) if left == right => Some(left),
            (DType::F32, DType::F32, DType::F32) if is_mfma => Some(left),
            (DType::I8, DType::I8, DType::I32) => Some(DType::U8),
            (DType::I8 | DType::U8, DType::I8 | DType::U8, DType::I32) if !is_mfma => Some(DType::U8),
            _ => None,
        }
    }

    /// How many elements of each factor a thread holds.
    pub fn factor_lanes(self, wave: u64) -> u64 {
        if self == MatrixUnit::Rdna3 { Self::SIDE } else { Self::SIDE * Self::SIDE / wave }
    }

    /// Where along the depth a thread's elements of each factor start.
    pub fn first_step(self, wave: u64, thread: &Index) -> Index {
        (thread.quotient(Self::SIDE) * self.factor_lanes(wave) as i64).remainder(Self::SIDE)
    }

    /// The row of a thread's sum in `lane`.
    pub fn row(self, wave: u64, thread: &Index, lane: u64) -> Index {
        let group = thread.quotient(Self::SIDE);
        match self {
            MatrixUnit::Rdna3 => group + (lane * wave / Self::SIDE) as i64,
            MatrixUnit::Rdna4 => group.remainder(2) * 8 + group.quotient(2) * 4 + lane as i64,
            MatrixUnit::Cdna2 | MatrixUnit::Cdna3 => group * 4 + lane as i64,
        }
    }
}
