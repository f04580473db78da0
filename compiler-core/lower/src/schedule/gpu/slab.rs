//! Copies a piece of one side of a product to workgroup memory, by way of registers.
//!
//! The two halves are apart, so that the next piece's loads are in flight while this one is multiplied.

use davit_ir::flow::{Array, ExprId, Memory};
use davit_ir::index::{Index, delinearize};
use davit_ir::kernel::{Builder, Variable};
use davit_ir::scalar::{Scalar, ScalarOp};
use davit_ir::types::volume;
use davit_ir::{Size, sizes};

use super::multiply::Shape;
use super::team::{clamped, is_below, vector, when_below};
use super::{Context, lanes_within, runs_along};
use crate::legalize::{self, join};
use crate::schedule::scope::{Body, constant, store};

/// Where a slab is the transpose of its source, so many neighbouring threads read one run: a cache line.
const RUN_THREADS: u64 = 4;

pub fn reserve(b: &mut Builder, cx: &mut Context, shape: &Shape, side: usize) -> Memory {
    cx.local(b, Array::new(shape.staged, shape.len(side)), Index::default())
}

/// Side 0 is the left and its rows, and side 1 the right and its columns. Either's are its lines.
pub struct Slab<'a> {
    body: &'a Body<'a>,
    shape: &'a Shape,
    side: usize,
    value: ExprId,
    memory: Memory,
    /// Whether the source has neighbouring lines side by side, rather than steps. Vectors run that way.
    across: bool,
    lanes: u64,
    /// Whether this thread's vectors lie side by side, and are stored as their transpose.
    transposes: bool,
    pieces: Vec<Piece>,
}

/// One of a thread's vectors. A small slab has fewer than there are threads, so `number` may be past its end.
struct Piece {
    number: Index,
    /// Its line and step, of which one counts vectors.
    place: [Index; 2],
    held: Variable,
}

impl<'a> Slab<'a> {
    pub fn new(
        b: &mut Builder,
        body: &'a Body<'a>,
        shape: &'a Shape,
        (side, value): (usize, ExprId),
        memory: Memory,
    ) -> Slab<'a> {
        let (stage, thread, dtype) = (body.stage, b.thread_number(shape.threads), body.dtypes[value.index()]);
        let (lines, steps) = (stage.extents.len() - 2 + side, stage.space().len() - 1);
        let (across, total) = (runs_along(stage, &[value], lines), shape.block[side] * shape.slab);
        let (along, width) = if across { (lines, shape.block[side]) } else { (steps, shape.slab) };
        let lanes = match body.cx.machine.shader() {
            None if runs_along(stage, &[value], along) => {
                lanes_within(stage.space()[along], dtype.bytes()).min(width).min(total / shape.threads).max(1)
            }
            _ => 1,
        };
        let (vectors, turns) = (width / lanes, (total / lanes).div_ceil(shape.threads));
        let transposes = lanes > 1 && across == shape.holds_lines() && turns > 1 && turns <= total / width;
        let zero = constant(b, Scalar::zero(dtype));
        let zeros = b.splat(zero, lanes);
        let piece = |turn: u64| {
            let (number, run) = (thread.clone() + turn * shape.threads, RUN_THREADS.min(vectors));
            let mut place = [number.remainder(vectors), number.quotient(vectors)];
            if transposes {
                let at = delinearize(&thread, &sizes![vectors / run, total / width / turns, run]);
                place = [at[0].clone() * run + at[2].clone(), at[1].clone() * turns + turn];
            }
            place.rotate_left(usize::from(!across));
            Piece { number, place, held: b.variable(zeros) }
        };
        Slab { body, shape, side, value, memory, across, lanes, transposes, pieces: (0..turns).map(piece).collect() }
    }

    /// How many lines and how many steps a vector covers.
    fn reach(&self) -> [u64; 2] {
        if self.across { [self.lanes, 1] } else { [1, self.lanes] }
    }

    /// The piece's position along the depth in the slab of this number, and the whole depth, both counted in vectors.
    fn position(&self, piece: &Piece, number: &Index) -> (Index, Size) {
        let reach = self.reach()[1];
        (number.clone() * (self.shape.slab / reach) + piece.place[1].clone(), volume(&self.body.stage.depth) / reach)
    }

    /// Loads the slab of this number, for the block that starts at `origin`. What lies past an edge repeats the last.
    pub fn fetch(&self, b: &mut Builder, origin: &[Index], number: &Index) {
        let (stage, axis, reach) = (self.body.stage, origin.len() - 2 + self.side, self.reach());
        for piece in &self.pieces {
            let (mut point, (position, depth)) = (origin.to_vec(), self.position(piece, number));
            let line =
                clamped(b, &(origin[axis].quotient(reach[0]) + piece.place[0].clone()), stage.extents[axis] / reach[0]);
            let position = clamped(b, &position, depth);
            point[axis] = vector(b, line, reach[0]);
            point.extend(delinearize(&vector(b, position, reach[1]), &stage.depth));
            let loaded = self.body.at(&point).value(b, self.value);
            b.assign(piece.held, loaded);
        }
    }

    /// Stores what was fetched. The sums of a line past the edge are dropped, but a step past the depth must be zero.
    pub fn deposit(&self, b: &mut Builder, number: &Index) {
        let (Shape { staged, block, slab, .. }, reach) = (self.shape, self.reach());
        let ready = |piece: &Piece| {
            let ((position, depth), loaded) = (self.position(piece, number), b.read(piece.held));
            let dtype = self.body.dtypes[self.value.index()];
            let converted = legalize::apply(b, self.body.cx.machine, ScalarOp::Convert(*staged), &[loaded], dtype);
            let choice = [is_below(b, &position, depth), converted, constant(b, Scalar::zero(*staged))];
            b.apply(ScalarOp::Select, &choice)
        };
        let values = Vec::from_iter(self.pieces.iter().map(ready));
        let put = |b: &mut Builder, [line, step]: [Index; 2], value| {
            store(b, self.memory, &self.shape.place(self.side, line, step), value)
        };
        if !self.transposes {
            for (Piece { number, place, .. }, value) in self.pieces.iter().zip(values) {
                let place = [0, 1].map(|n| vector(b, place[n].clone(), reach[n]));
                when_below(b, number, block[self.side] * slab / self.lanes, |b, _| put(b, place, value));
            }
            return;
        }
        for lane in 0..self.lanes {
            let elements = Vec::from_iter(values.iter().map(|&value| b.extract(value, lane)));
            let (joined, turns, first) =
                (join(b, &elements), b.lane_numbers(values.len() as u64), &self.pieces[0].place);
            put(
                b,
                [0, 1].map(|n| {
                    if reach[n] > 1 { first[n].clone() * reach[n] + lane } else { first[n].clone() + turns.clone() }
                }),
                joined,
            );
        }
    }
}
