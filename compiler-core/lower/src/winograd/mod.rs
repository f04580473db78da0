//! Computes a 3x3 convolution of stride 1 by Winograd's method: 36 multiplies for a patch of 4x4 results, not 144, or
//! in a small image 16 for 2x2, not 36.
//!
//! ```text
//! before  y[h, w, o] = sum over i, j, c of x[h + i, w + j, c] * f[i, j, c, o]
//! after   g[e, c, o] = transform of f                                 at load, for 36 or 16 values of e
//!         u[e, p, c] = transform of patch p of x
//!         m[e, p, o] = sum over c of u[e, p, c] * g[e, c, o]
//!         the results of patch p = transform of m[.., p, o]
//! ```
//!
//! The rounding error is twice that of the direct sum with the larger patch, and less than it with the smaller. An
//! infinity in the input may make NaNs of its patch's results.
//!
//! Bytes take the smaller patch, whose transforms are exact in 16 bits. That pays where they are widened anyway.
//!
//! Along an extent that patches do not divide, the last steps back. Patches then overlap, so their results go to a
//! temporary, from which the epilogue takes each pixel once. Along an open extent the last patch may hang over the edge
//! instead. It then reads and writes the last line several times, and its true results are stored last.
//!
//! Needs the layouts, and weights that are not yet packed.

mod transforms;

use davit_ir::flow::{Access, BufferId, Contraction, Expr, ExprId, Kind, Panels, Place, Stage, Store};
use davit_ir::index::{Atom, Index, axes, delinearize, linearize};
use davit_ir::machine::Machine;
use davit_ir::scalar::{Scalar, ScalarOp};
use davit_ir::types::volume;
use davit_ir::{DType, Size, TensorType, sizes};
use transforms::{Points, both_ways};

use crate::fuse::STAGE_OPS;
use crate::graph::{Graph, Refusal, StageId, Work, access, axis, in_order, need};
use crate::schedule;

/// The transforms cost by the sum of channels and filters, and the multiplies that they save by the product. So it is
/// the harmonic mean of the two that must reach this.
const LEAST_CHANNELS: u64 = 32;

/// With fewer patches, fetching the larger weights does. An open count needs twice this, as it may well be less.
const LEAST_PATCHES: u64 = 32;

/// A call on a small picture only waits for its weights, and the larger patch has 36/16 as many. Those of this many
/// channels times filters still stay in cache.
const MOST_OPEN_FILTERS: u64 = 96 * 96;

pub fn use_winograd(graph: &mut Graph, machine: &Machine) {
    graph.for_each_contraction(|graph, id, contraction| {
        if machine.gpu.is_none()
            && let Some(convolution) =
                graph.accept(id, Convolution::recognize(graph, machine, graph.stage(id), &contraction))
        {
            convolution.rewrite(graph, id);
            let remark = match convolution.points.side() {
                2 => "winograd: a 3x3 convolution takes 16 multiplies for four results",
                _ => "winograd: a 3x3 convolution takes 36 multiplies for 16 results",
            };
            graph.remark(id, remark);
        }
    });
}

struct Convolution {
    stage: Stage,
    input: Access,
    weight: ExprId,
    /// Of the result: its images, their lines, and their pixels in a line.
    shape: [Size; 3],
    /// Between the input's neighbouring lines, and pixels.
    strides: [Size; 2],
    points: Points,
}

impl Convolution {
    fn recognize(
        graph: &Graph,
        machine: &Machine,
        stage: &Stage,
        contraction: &Contraction,
    ) -> Result<Convolution, Refusal> {
        let Contraction { lhs, rhs: Panels::Loose(weight), dtype, .. } = contraction else { return Err(None) };
        let (&[_, filters], &[Size::Fixed(3), Size::Fixed(3), channels]) = (&stage.extents[..], &stage.depth[..])
        else {
            return Err(None);
        };
        let factors = [graph.element(lhs.memory), graph.dtypes(stage)[weight.index()]];
        let is_whole = *dtype == DType::I32 && factors.iter().all(|factor| matches!(factor, DType::I8 | DType::U8));
        if is_whole {
            need(machine.byte_products.is_none(), "winograd: not used, since bytes are quicker in fours")?;
            let greatest: i128 = factors.iter().map(|factor| factor.range().1 + 1).product();
            let fits = channels.is_at_most((i128::from(i32::MAX) / (4 * 9 * greatest)) as u64);
            need(fits, "winograd: not used, since four times a sum could overflow")?;
        } else {
            let is_single = *dtype == DType::F32 && factors == [DType::F32; 2];
            need(is_single, "winograd: not used, since the convolution is neither of f32 nor of bytes")?;
        }
        let (pixels, sides) = (stage.extents[0], channels.fixed().zip(filters.fixed()));
        let fill = |results: u64| pixels.typical() / results >= LEAST_PATCHES << u32::from(pixels.is_open());
        let pays = sides.is_some_and(|(x, y)| 2 * x * y >= LEAST_CHANNELS * (x + y)) && fill(4);
        need(pays, "winograd: not used, since there are too few channels or pixels to repay its transforms")?;
        need(graph.is_early(stage, *weight), "winograd: not used, since the filters are not constant")?;
        need(
            stage.exprs.len() <= STAGE_OPS / 2,
            "winograd: not used, since the epilogue is too long to have four times",
        )?;
        let (shape, strides) =
            Self::window(lhs, pixels).ok_or("winograd: not used, since the window does not slide by one")?;
        // The pixels that patches of a side cover.
        let covered = |side: usize| volume(&patches(shape, side)).typical() * (side * side) as u64;
        let overlaps = 2 * covered(2) > 3 * pixels.typical();
        need(!overlaps, "winograd: not used, since patches would cover much of this small odd image twice")?;
        // Larger patches must save a quarter of the multiplies, and have the epilogue four times as often.
        let is_large = fill(16)
            && 3 * covered(4) <= 4 * covered(2)
            && shape[1..].iter().all(|extent| !extent.is_at_most(3))
            && stage.exprs.len() <= STAGE_OPS / 8
            && (!pixels.is_open() || (channels * filters).is_at_most(MOST_OPEN_FILTERS));
        let points = match (is_whole, is_large) {
            (true, _) => Points::FOR_BYTES,
            (_, true) => Points::FOR_FOUR,
            _ => Points::FOR_TWO,
        };
        Ok(Convolution { stage: stage.clone(), input: lhs.clone(), weight: *weight, shape, strides, points })
    }

    /// The result's shape and the input's strides, if the window slides by one.
    fn window(lhs: &Access, pixels: Size) -> Option<([Size; 3], [Size; 2])> {
        // The window slides by one where a step through the result is a step through the window.
        let strides = [lhs.index.stride(axis(2))?, lhs.index.stride(axis(3))?];
        let offset = |pixel: u64| lhs.index.eval(&|name| if name == axis(0) { pixel as i64 } else { 0 });
        // The pixels after which the window stops sliding. An open count is one that the index divides by.
        let run = |step: Size, stride: Size| {
            let (step, stride, all) = (step.typical(), stride.typical_int(), pixels.typical());
            let count = (1..(all / step).min(1 << 16))
                .find(|&count| offset(count * step) - offset(0) != count as i64 * stride)?;
            let open = divisors(&lhs.index).into_iter().find(|size| size.is_open() && size.typical() == count * step);
            Some(open.unwrap_or((count * step).into()))
        };
        let width = run(Size::ONE, strides[1])?;
        let image = run(width, strides[0]).unwrap_or(pixels);
        let shape = [pixels.exact_quotient(image)?, image.exact_quotient(width)?, width];

        let own: Vec<Index> = (0..3).map(|n| Index::axis(5 + n, shape[n])).collect();
        let split = lhs.index.with(axis(0), &linearize(&own, &shape));
        let slides = [split.stride(axis(6)), split.stride(axis(7))] == strides.map(Some);
        slides.then_some((shape, strides))
    }

    fn rewrite(&self, graph: &mut Graph, id: StageId) {
        let (side, filters, channels) = (self.points.side(), self.stage.extents[1], self.stage.depth[2]);
        let (patches, planes) = (volume(&patches(self.shape, side)), (side + 2).pow(2));
        let Work { block, origins, .. } = &graph.stages[id];
        let (block, origins) = (*block, origins.clone());
        let mut temporary = |dtype: DType, planes: usize, width: Size| {
            graph.add_buffer(TensorType::new(dtype, &sizes![planes, patches, width]), Place::Temporary, block)
        };
        let (inputs, products) =
            (temporary(self.points.dtype, planes, channels), temporary(self.dtype(), planes, filters));
        let mut stages = vec![
            self.transform_inputs(inputs, &[patches, channels]),
            self.multiply(inputs, products, sizes![planes, patches, filters, channels]),
        ];
        let mut epilogue = Stage { kind: Kind::Map, depth: Vec::new(), ..self.stage.clone() };
        epilogue.prune();
        let (mut stage, extents) = (Stage::map(&[patches, filters]), [patches, filters]);
        let loads = Vec::from_iter((0..planes).map(|number| stage.push(Expr::Load(plane(products, number, &extents)))));
        let mut sums = both_ways(&loads, |line| self.points.products(&mut stage, line));
        if self.dtype().is_integer() {
            let two = stage.push(Expr::Constant(Scalar::int(self.dtype(), 2)));
            sums.iter_mut().for_each(|sum| *sum = stage.apply(ScalarOp::ShrArithmetic, &[*sum, two]));
        }
        if self.hangs_over() || patches * sums.len() == volume(&self.shape) {
            self.finish_patches(&mut stage, &sums, &epilogue);
        } else {
            let results = temporary(self.dtype(), sums.len(), filters);
            store_planes(&mut stage, results, sums, &extents);
            stages.push(std::mem::replace(&mut stage, self.finish_pixels(results, epilogue)));
        }
        stages.into_iter().for_each(|stage| graph.add_stage(Work { stage, block, origins: origins.clone() }));
        graph.replace(id, stage);
    }

    /// Of the sums.
    fn dtype(&self) -> DType {
        self.stage.kind.results()[0]
    }

    /// An input or a weight, in the type in which it is transformed.
    fn widened(&self, stage: &mut Stage, value: ExprId) -> ExprId {
        if self.dtype().is_integer() { stage.apply(ScalarOp::Convert(self.points.dtype), &[value]) } else { value }
    }

    fn hangs_over(&self) -> bool {
        self.shape[1..].iter().any(|extent| extent.is_open() && !extent.is_multiple_of(self.points.side() as u64))
    }

    /// A patch's image, its lines and its columns of the result.
    fn pixels(&self, stage: &mut Stage) -> (Index, [Vec<Index>; 2]) {
        let side = self.points.side();
        let point = delinearize(&Index::axis(0, stage.extents[0]), &patches(self.shape, side));
        let mut at = |n: usize, step: usize| {
            let (own, extent) = (point[n].clone() * side + step, self.shape[n]);
            if extent.is_multiple_of(side as u64) {
                own
            } else if !self.hangs_over() {
                own - point[n].quotient(extent / side) * (extent.next_multiple_of(side) - extent)
            } else if step > 0 {
                Index::value(stage.push(Expr::Index(own, DType::I32)).index(), 0, extent - 1)
            } else {
                own
            }
        };
        (point[0].clone(), [1, 2].map(|n| (0..side).map(|step| at(n, step)).collect()))
    }

    fn transform_inputs(&self, to: BufferId, extents: &[Size; 2]) -> Stage {
        let (mut stage, own, zero) = (Stage::map(extents), axes(extents), Index::default);
        let ((image, lines), side) = (self.pixels(&mut stage), self.points.side() + 2);
        let start = self.input.index.at(&[image * volume(&self.shape[1..]), zero(), zero(), zero(), own[1].clone()]);
        // Three lines are the first pixel's window, and each of the others is the last of a later one's.
        let offset =
            |along: usize, n: usize| (lines[along][n.saturating_sub(2)].clone() + n.min(2)) * self.strides[along];
        let patch = Vec::from_iter((0..side * side).map(|n| {
            let index = start.clone() + offset(0, n / side) + offset(1, n % side);
            let input = stage.push(Expr::Load(Access { memory: self.input.memory, index }));
            self.widened(&mut stage, input)
        }));
        let transformed = both_ways(&patch, |line| self.points.inputs(&mut stage, line));
        store_planes(&mut stage, to, transformed, extents);
        stage
    }

    /// The filters are transformed as part of the right side, so once, when they are packed.
    fn multiply(&self, inputs: BufferId, products: BufferId, space: [Size; 4]) -> Stage {
        let (mut stage, own) = (Stage { depth: vec![space[3]], ..Stage::map(&space[..3]) }, axes(&space));
        let taps = Vec::from_iter((0..9).map(|n| {
            let (mut tap, [y, x]) = (self.stage.clone(), [n / 3, n % 3].map(Index::constant));
            tap.reindex(&[Index::default(), own[2].clone(), y, x, own[3].clone()]);
            let weight = stage.append(tap.exprs, None)[self.weight.index()];
            self.widened(&mut stage, weight)
        }));
        let side = self.points.side() + 2;
        let lines =
            Vec::from_iter(taps.chunks(3).map(|line| self.points.filter(&mut stage, line, &own[0].remainder(side))));
        let rhs = Panels::Loose(self.points.filter(&mut stage, &lines, &own[0].quotient(side)));
        let lhs = linearize(&[own[0].clone(), own[1].clone(), own[3].clone()], &[space[0], space[1], space[3]]);
        stage.kind = Kind::Contract(Contraction { lhs: access(inputs, lhs), rhs, dtype: self.dtype(), parts: 1 });
        let value = stage.push(Expr::Result(0));
        stage.stores.push(Store { to: access(products, in_order(&space[..3])), value });
        stage.prune();
        stage
    }

    /// Adds a copy of the epilogue for each of a patch's sums.
    fn finish_patches(&self, stage: &mut Stage, sums: &[ExprId], epilogue: &Stage) {
        let (own, (image, [lines, columns])) = (axes(&stage.extents), self.pixels(stage));
        let result =
            epilogue.exprs.iter().position(|expr| *expr == Expr::Result(0)).map(|position| ExprId(position as u32));
        for turn in 0..sums.len() {
            let n = if self.hangs_over() { sums.len() - 1 - turn } else { turn };
            // The pixel names expressions of the stage, so it comes in after the epilogue's own have their numbers.
            let (mut copy, pending) = (epilogue.clone(), stage.space().len());
            copy.reindex(&[Index::axis(pending, epilogue.extents[0]), own[1].clone()]);
            let numbers = stage.append(copy.exprs, result.map(|result| (result, sums[n])));
            copy.stores.iter_mut().for_each(|store| store.renumber(&|old| numbers[old.index()]));
            stage.stores.extend(copy.stores);
            let pixel = [image.clone(), lines[n / lines.len()].clone(), columns[n % lines.len()].clone()];
            stage.reindex(&[own[0].clone(), own[1].clone(), linearize(&pixel, &self.shape)]);
        }
    }

    /// Has the epilogue load each pixel's sum from `results`, which has a matrix for each place in a patch.
    fn finish_pixels(&self, results: BufferId, epilogue: Stage) -> Stage {
        let (own, side) = (axes(&epilogue.extents), self.points.side());
        let (pixel, [images, down, across]) = (delinearize(&own[0], &self.shape), patches(self.shape, side));
        // Those past the last whole patch lie further into theirs, by as much as it stepped back.
        let [y, x] = [1, 2].map(|n| {
            let extent = self.shape[n];
            pixel[n].remainder(side)
                + pixel[n].quotient(extent / side * side) * (extent.next_multiple_of(side) - extent)
        });
        let point = [y, x, pixel[0].clone(), pixel[1].quotient(side), pixel[2].quotient(side), own[1].clone()];
        let held = access(results, linearize(&point, &sizes![side, side, images, down, across, epilogue.extents[1]]));
        schedule::epilogue(&epilogue, held)
    }
}

/// What an index divides by, and for `x/a%b` also `a*b`.
fn divisors(index: &Index) -> Vec<Size> {
    let of = |(atom, _): &(Atom, Size)| match atom {
        Atom::Var(_) => Vec::new(),
        Atom::Div(dividend, by) | Atom::Mod(dividend, by) => {
            divisors(dividend).into_iter().flat_map(|inner| [inner, inner * by]).chain([*by]).collect()
        }
    };
    index.terms().iter().flat_map(of).collect()
}

/// How many patches of a side lie along each axis of a result.
fn patches([images, height, width]: [Size; 3], side: usize) -> [Size; 3] {
    [images, height.div_ceil(side), width.div_ceil(side)]
}

/// One of a buffer's matrices.
fn plane(buffer: BufferId, number: usize, extents: &[Size; 2]) -> Access {
    access(buffer, in_order(extents) + extents[0] * extents[1] * number)
}

fn store_planes(stage: &mut Stage, buffer: BufferId, values: Vec<ExprId>, extents: &[Size; 2]) {
    let store = |(number, value)| Store { to: plane(buffer, number, extents), value };
    stage.stores = values.into_iter().enumerate().map(store).collect();
}
