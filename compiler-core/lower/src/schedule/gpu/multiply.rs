//! Multiplies two slabs in workgroup memory into registers.
//!
//! The block is divided among workers, each with a small grid of units. With plain arithmetic a worker is a thread,
//! and a unit one sum. With matrix instructions a worker is a wave, and a unit a square that its threads share.

use davit_ir::DType;
use davit_ir::flow::Memory;
use davit_ir::index::{Index, delinearize};
use davit_ir::kernel::{Builder, Value, Variable};
use davit_ir::machine::{Gpu, MatrixUnit};
use davit_ir::scalar::{Scalar, ScalarOp};

use super::Context;
use crate::legalize::join;
use crate::schedule::scope::load;

const SIDE: u64 = MatrixUnit::SIDE;

/// The bytes along the depth in a slab: 16 steps of f32, and one cache line of a row.
const SLAB_BYTES: u64 = 64;

/// What each line of a slab is padded by. It spreads the lines over the memory banks, and keeps them aligned.
const PADDING_BYTES: u64 = 16;

/// The sizes of one contraction's tiles. Pairs are of rows and columns, and all are powers of two.
pub struct Shape {
    pub block: [u64; 2],
    /// The units of each worker.
    units: [u64; 2],
    /// The steps of the depth in a slab.
    pub slab: u64,
    pub threads: u64,
    /// The type of the slabs' elements.
    pub staged: DType,
    sides: [DType; 2],
    /// The matrix instructions, if they are used, and the threads of a wave.
    matrix: Option<(MatrixUnit, u64)>,
}

impl Shape {
    /// A block has at `most` so many rows and columns.
    pub fn new(gpu: &Gpu, extents: [u64; 2], depth: u64, (sides, sum): ([DType; 2], DType), most: u64) -> Shape {
        let factor = gpu.matrix.and_then(|unit| unit.factor(sides, sum));
        let matrix = factor.and(gpu.matrix).map(|unit| (unit, gpu.wave));
        let (side, worker, staged) = factor.map_or((1, 1, sum), |factor| (SIDE, gpu.wave, factor));
        let span = extents.map(|extent| extent.next_power_of_two().clamp(side, most) / side);
        // A block of 64x64 has 256 threads with 4x4 sums each, or four waves with 2x2 squares each.
        let workers =
            (gpu.threads / worker).min(if matrix.is_some() { (span[0] * span[1] / 4).max(4) } else { u64::MAX });
        let mut units = span;
        let busy = |units: [u64; 2]| span[0] / units[0] * (span[1] / units[1]);
        while busy(units) < workers && units != [1, 1] {
            units[usize::from(units[0] < units[1])] /= 2;
        }
        let slab = depth
            .next_power_of_two()
            .clamp(side, SLAB_BYTES / staged.bytes().max(if matrix.is_some() { 1 } else { 2 }));
        Shape { block: span.map(|span| span * side), units, slab, threads: busy(units) * worker, staged, sides, matrix }
    }

    /// Whether a line's steps lie side by side in a slab, rather than a step's lines.
    pub fn holds_lines(&self) -> bool {
        self.matrix.is_some()
    }

    /// The count of a slab's lines in memory, and their padded length. What a worker loads at once is contiguous.
    fn lines(&self, side: usize) -> (u64, u64) {
        let (count, len) =
            if self.matrix.is_some() { (self.block[side], self.slab) } else { (self.slab, self.block[side]) };
        (count, len + PADDING_BYTES / self.staged.bytes())
    }

    /// The elements in a side's slab.
    pub fn len(&self, side: usize) -> u64 {
        self.lines(side).0 * self.lines(side).1
    }

    /// Where a slab has the element for a row or column, and a step of the depth.
    pub fn place(&self, side: usize, line: Index, step: Index) -> Index {
        let (outer, inner) = if self.matrix.is_some() { (line, step) } else { (step, line) };
        outer * self.lines(side).1 as i64 + inner
    }
}

pub struct Multiplier<'a> {
    shape: &'a Shape,
    /// The worker's first row and column in the block.
    corner: [Index; 2],
    /// This thread's number in its worker.
    lane: Index,
    /// A vector for each row of sums or, with matrix instructions, for each square in row-major order.
    pub sums: Vec<Variable>,
}

impl<'a> Multiplier<'a> {
    pub fn new(b: &mut Builder, shape: &'a Shape, thread: &Index, dtype: DType) -> Multiplier<'a> {
        let [rows, columns] = shape.units;
        let (side, worker, vectors, lanes) = match shape.matrix {
            Some((_, wave)) => (SIDE, wave, rows * columns, SIDE * SIDE / wave),
            None => (1, 1, rows, columns),
        };
        let reach = shape.units.map(|units| units * side);
        let at = delinearize(&thread.quotient(worker), &[0, 1].map(|n| (shape.block[n] / reach[n]).into()));
        let zero = b.constant(Scalar::zero(dtype));
        let zero = b.splat(zero, lanes);
        Multiplier {
            shape,
            corner: [0, 1].map(|n| at[n].clone() * reach[n] as i64),
            lane: thread.remainder(worker),
            sums: (0..vectors).map(|_| b.variable(zero)).collect(),
        }
    }

    /// Adds the product to `sums`, which are laid out as the worker's own.
    pub fn multiply(&self, b: &mut Builder, cx: &Context, slabs: [Memory; 2], sums: &[Variable]) {
        let read = |b: &mut Builder, side: usize, line: Index, step: Index| {
            load(b, cx, slabs[side], &self.shape.place(side, self.corner[side].clone() + line, step), b.level())
        };
        match self.shape.matrix {
            Some((unit, wave)) => (0..self.shape.slab).step_by(SIDE as usize).for_each(|start| {
                let steps = unit.first_step(wave, &self.lane) + b.lane_numbers(unit.factor_lanes(wave)) + start as i64;
                let [left, right] = [0, 1].map(|side| {
                    let line = |square: u64| self.lane.remainder(SIDE) + (square * SIDE) as i64;
                    (0..self.shape.units[side]).map(|square| read(b, side, line(square), steps.clone())).collect()
                });
                self.add_squares(b, unit, [left, right], sums);
            }),
            None => b.repeat(&Index::constant(self.shape.slab as i64), |b, step| {
                let [left, right] = [0, 1].map(|side| {
                    let lines = b.lane_numbers(self.shape.units[side]);
                    read(b, side, lines, step.clone())
                });
                self.add_outer_product(b, left, right, sums);
            }),
        }
    }

    fn add_squares(&self, b: &mut Builder, unit: MatrixUnit, [left, right]: [Vec<Value>; 2], sums: &[Variable]) {
        let pairs = left.iter().flat_map(|&x| right.iter().map(move |&y| (x, y)));
        for (&sum, (x, y)) in sums.iter().zip(pairs) {
            let so_far = b.read(sum);
            let next = b.matrix_product(unit, self.shape.sides, [x, y, so_far]);
            b.assign(sum, next);
        }
    }

    fn add_outer_product(&self, b: &mut Builder, left: Value, right: Value, sums: &[Variable]) {
        for (row, &sum) in (0..).zip(sums) {
            let (element, so_far) = (b.extract(left, row), b.read(sum));
            let next = if self.shape.staged.is_float() {
                b.apply(ScalarOp::MulAdd, &[element, right, so_far])
            } else {
                let product = b.apply(ScalarOp::Mul, &[element, right]);
                b.apply(ScalarOp::Add, &[so_far, product])
            };
            b.assign(sum, next);
        }
    }

    /// The row and column in the block of a lane of one of the [`Multiplier::sums`].
    fn place(&self, number: u64, lane: u64) -> [Index; 2] {
        let (row, column) = match self.shape.matrix {
            Some((unit, wave)) => {
                let [down, right] = [number / self.shape.units[1], number % self.shape.units[1]];
                (unit.row(wave, &self.lane, lane) + down * SIDE, self.lane.remainder(SIDE) + right * SIDE)
            }
            None => (Index::constant(number), Index::constant(lane)),
        };
        [self.corner[0].clone() + row, self.corner[1].clone() + column]
    }

    /// Each of this thread's sums, with its row and column in the block.
    pub fn sums(&self, b: &mut Builder) -> Vec<([Index; 2], Value)> {
        let mut sums = Vec::new();
        for (number, &variable) in (0..).zip(&self.sums) {
            let vector = b.read(variable);
            sums.extend((0..b.ty(vector).lanes).map(|lane| (self.place(number, lane), b.extract(vector, lane))));
        }
        sums
    }

    /// Multiplies each sum by its row's element of `factors`.
    pub fn scale_rows(&self, b: &mut Builder, cx: &Context, factors: Memory) {
        for (number, &variable) in (0..).zip(&self.sums) {
            let vector = b.read(variable);
            let lanes = b.ty(vector).lanes;
            let factor = |lane| load(b, cx, factors, &self.place(number, lane)[0], b.level());
            let factors = Vec::from_iter((0..lanes).map(factor));
            let operands = [vector, join(b, &factors)];
            let scaled = b.apply(ScalarOp::Mul, &operands);
            b.assign(variable, scaled);
        }
    }
}
