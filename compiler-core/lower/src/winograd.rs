//! Computes a 3x3 convolution of stride 1 by Winograd's F(2x2, 3x3): 16 multiplies for four results, not 36.
//!
//! ```text
//! before  y[h, w, o] = sum over i, j, c of x[h + i, w + j, c] * f[i, j, c, o]
//! after   g[e, c, o] = transform of f                                 at load, for 16 values of e
//!         u[e, p, c] = transform of patch p of x
//!         m[e, p, o] = sum over c of u[e, p, c] * g[e, c, o]
//!         the four results of patch p = transform of m[.., p, o]
//! ```
//!
//! Each 4x4 patch of the input and each filter is transformed, the two are multiplied as 16 matrix products over the
//! channels, and the products are transformed back into 2x2 results for the epilogue. The transforms only add and
//! halve, so the rounding error stays about that of the direct sum; larger patches would multiply it by ten. An
//! infinity in the input may make NaNs of its patch's results.
//!
//! Along an odd extent the last patch steps back by one. Patches then overlap, so their results go to a temporary, from
//! which the epilogue takes each pixel once. Along an open extent the last patch may hang over the edge instead. It
//! then reads and writes the last line twice, and its true results are stored last.
//!
//! Needs the layouts, and weights that are not yet packed.

use davit_ir::flow::{Access, BufferId, Contraction, Expr, ExprId, Kind, Panels, Place, Stage, Store};
use davit_ir::index::{Atom, Index, axes, delinearize, linearize};
use davit_ir::machine::Machine;
use davit_ir::scalar::{Scalar, ScalarOp};
use davit_ir::types::volume;
use davit_ir::{DType, Size, TensorType, sizes};

use crate::fuse::STAGE_OPS;
use crate::graph::{Graph, Refusal, StageId, Work, access, axis, in_order, need};

/// With fewer channels on either side, the transforms cost more than the multiplies that they save.
const LEAST_CHANNELS: u64 = 32;

/// With fewer patches, fetching 16/9 as many weights does. An open count needs twice this, as it may well be less.
const LEAST_PATCHES: u64 = 32;

pub fn use_winograd(graph: &mut Graph, machine: &Machine) {
    graph.for_each_contraction(|graph, id, contraction| {
        if machine.gpu.is_none()
            && let Some(convolution) = graph.accept(id, Convolution::recognize(graph, graph.stage(id), &contraction))
        {
            convolution.rewrite(graph, id);
            graph.remark(id, "winograd: a 3x3 convolution takes 16 multiplies for four results");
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
}

impl Convolution {
    fn recognize(graph: &Graph, stage: &Stage, contraction: &Contraction) -> Result<Convolution, Refusal> {
        let Contraction { lhs, rhs: Panels::Loose(weight), dtype, .. } = contraction else { return Err(None) };
        let (&[_, filters], &[Size::Fixed(3), Size::Fixed(3), channels]) = (&stage.extents[..], &stage.depth[..])
        else {
            return Err(None);
        };
        let types = [*dtype, graph.element(lhs.memory), graph.dtypes(stage)[weight.index()]];
        need(types == [DType::F32; 3], "winograd: not used, since the convolution is not of f32")?;
        let (pixels, fewest) = (stage.extents[0], channels.fixed().min(filters.fixed()));
        let pays =
            fewest >= Some(LEAST_CHANNELS) && pixels.typical() / 4 >= LEAST_PATCHES << u32::from(pixels.is_open());
        need(pays, "winograd: not used, since there are too few channels or pixels to repay its transforms")?;
        need(graph.is_early(stage, *weight), "winograd: not used, since the filters are not constant")?;
        need(
            stage.exprs.len() <= STAGE_OPS / 2,
            "winograd: not used, since the epilogue is too long to have four times",
        )?;
        let (shape, strides) =
            Self::window(lhs, pixels).ok_or("winograd: not used, since the window does not slide by one")?;
        let overlaps = 2 * volume(&patches(shape)).typical() * 4 > 3 * pixels.typical();
        need(!overlaps, "winograd: not used, since patches would cover much of this small odd image twice")?;
        Ok(Convolution { stage: stage.clone(), input: lhs.clone(), weight: *weight, shape, strides })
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
        let (patches, filters, channels) = (volume(&patches(self.shape)), self.stage.extents[1], self.stage.depth[2]);
        let Work { block, origins, .. } = &graph.stages[id];
        let (block, origins) = (*block, origins.clone());
        let mut temporary =
            |shape: &[Size]| graph.add_buffer(TensorType::new(DType::F32, shape), Place::Temporary, block);
        let (inputs, products) = (temporary(&sizes![16, patches, channels]), temporary(&sizes![16, patches, filters]));
        let mut stages = vec![
            self.transform_inputs(inputs, &[patches, channels]),
            self.multiply(inputs, products, sizes![16, patches, filters, channels]),
        ];
        let mut epilogue = Stage { kind: Kind::Map, depth: Vec::new(), ..self.stage.clone() };
        epilogue.prune();
        let extents = [patches, filters];
        let (mut stage, sums) = transform_products(products, &extents);
        if self.hangs_over() || patches * 4 == volume(&self.shape) {
            self.finish_patches(&mut stage, sums, &epilogue);
        } else {
            let results = temporary(&sizes![4, patches, filters]);
            let stores = sums.into_iter().flatten().enumerate();
            stage.stores =
                stores.map(|(number, value)| Store { to: plane(results, number, &extents), value }).collect();
            stages.push(std::mem::replace(&mut stage, self.finish_pixels(results, epilogue)));
        }
        stages.into_iter().for_each(|stage| graph.add_stage(Work { stage, block, origins: origins.clone() }));
        graph.replace(id, stage);
    }

    fn hangs_over(&self) -> bool {
        self.shape[1..].iter().any(|extent| extent.is_open() && !extent.is_multiple_of(2))
    }

    /// A patch's image, its two lines and its two columns of the result.
    fn pixels(&self, stage: &mut Stage) -> (Index, [[Index; 2]; 2]) {
        let point = delinearize(&Index::axis(0, stage.extents[0]), &patches(self.shape));
        let pair = |n: usize| {
            let (first, extent) = (point[n].clone() * 2, self.shape[n]);
            if extent.is_multiple_of(2) {
                return [first.clone(), first + 1];
            }
            if self.hangs_over() {
                let second = stage.push(Expr::Index(first.clone() + 1, DType::I32));
                return [first, Index::value(second.index(), 0, extent - 1)];
            }
            [0, 1].map(|step| first.clone() - point[n].quotient(extent / 2) + step)
        };
        (point[0].clone(), [1, 2].map(pair))
    }

    fn transform_inputs(&self, to: BufferId, extents: &[Size; 2]) -> Stage {
        let (mut stage, own, zero) = (Stage::map(extents), axes(extents), Index::default);
        let (image, pairs) = self.pixels(&mut stage);
        let start = self.input.index.at(&[image * volume(&self.shape[1..]), zero(), zero(), zero(), own[1].clone()]);
        // The last line is the last of the second pixel's window, and the others are the first pixel's.
        let offset = |side: usize, n: usize| (pairs[side][n / 3].clone() + n.min(2)) * self.strides[side];
        let patch: [[ExprId; 4]; 4] = square(|y, x| {
            let index = start.clone() + offset(0, y) + offset(1, x);
            stage.push(Expr::Load(Access { memory: self.input.memory, index }))
        });
        let transformed = both_ways(&mut stage, patch, |stage, [a, b, c, d]| {
            use ScalarOp::{Add, Sub};
            [(Sub, [a, c]), (Add, [b, c]), (Sub, [c, b]), (Sub, [b, d])]
                .map(|(op, operands)| stage.apply(op, &operands))
        });
        let stores = transformed.into_iter().flatten().enumerate();
        stage.stores = stores.map(|(number, value)| Store { to: plane(to, number, extents), value }).collect();
        stage
    }

    /// The filters are transformed as part of the right side, so once, when they are packed.
    fn multiply(&self, inputs: BufferId, products: BufferId, space: [Size; 4]) -> Stage {
        let (mut stage, own) = (Stage { depth: vec![space[3]], ..Stage::map(&space[..3]) }, axes(&space));
        let filter: [[ExprId; 3]; 3] = square(|y, x| {
            let mut tap = self.stage.clone();
            tap.reindex(&[
                Index::default(),
                own[2].clone(),
                Index::constant(y as i64),
                Index::constant(x as i64),
                own[3].clone(),
            ]);
            stage.append(tap.exprs, None)[self.weight.index()]
        });
        let lines = filter.map(|line| transform_filter(&mut stage, line, own[0].remainder(4)));
        let rhs = Panels::Loose(transform_filter(&mut stage, lines, own[0].quotient(4)));
        let lhs = linearize(&[own[0].clone(), own[1].clone(), own[3].clone()], &sizes![16, space[1], space[3]]);
        stage.kind = Kind::Contract(Contraction { lhs: access(inputs, lhs), rhs, dtype: DType::F32, parts: 1 });
        let value = stage.push(Expr::Result(0));
        stage.stores.push(Store { to: access(products, in_order(&space[..3])), value });
        stage.prune();
        stage
    }

    /// Adds a copy of the epilogue for each of a patch's sums.
    fn finish_patches(&self, stage: &mut Stage, sums: [[ExprId; 2]; 2], epilogue: &Stage) {
        let (own, (image, [lines, columns])) = (axes(&stage.extents), self.pixels(stage));
        let result =
            epilogue.exprs.iter().position(|expr| *expr == Expr::Result(0)).map(|position| ExprId(position as u32));
        let mut order = [(0, 0), (0, 1), (1, 0), (1, 1)];
        if self.hangs_over() {
            order.reverse();
        }
        for (y, x) in order {
            // The pixel names expressions of the stage, so it comes in after the epilogue's own have their numbers.
            let (mut copy, pending) = (epilogue.clone(), stage.space().len());
            copy.reindex(&[Index::axis(pending, epilogue.extents[0]), own[1].clone()]);
            let numbers = stage.append(copy.exprs, result.map(|result| (result, sums[y][x])));
            copy.stores.iter_mut().for_each(|store| store.renumber(&|old| numbers[old.index()]));
            stage.stores.extend(copy.stores);
            let pixel = linearize(&[image.clone(), lines[y].clone(), columns[x].clone()], &self.shape);
            stage.reindex(&[own[0].clone(), own[1].clone(), pixel]);
        }
    }

    /// Has the epilogue load each pixel's sum from `results`, which has a matrix for each place in a patch.
    fn finish_pixels(&self, results: BufferId, mut epilogue: Stage) -> Stage {
        let (own, [images, down, across]) = (axes(&epilogue.extents), patches(self.shape));
        let pixel = delinearize(&own[0], &self.shape);
        // The last of an odd count is the second of its patch.
        let [y, x] = [1, 2].map(|n| pixel[n].remainder(2) + pixel[n].quotient(self.shape[n] / 2 * 2));
        let point = [y, x, pixel[0].clone(), pixel[1].quotient(2), pixel[2].quotient(2), own[1].clone()];
        let held = access(results, linearize(&point, &sizes![2, 2, images, down, across, epilogue.extents[1]]));
        epilogue
            .exprs
            .iter_mut()
            .filter(|expr| **expr == Expr::Result(0))
            .for_each(|expr| *expr = Expr::Load(held.clone()));
        epilogue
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

/// How many patches lie along each axis of a result.
fn patches([images, height, width]: [Size; 3]) -> [Size; 3] {
    [images, height.div_ceil(2), width.div_ceil(2)]
}

/// A stage that computes each patch's four sums, and stores nothing yet.
fn transform_products(from: BufferId, extents: &[Size; 2]) -> (Stage, [[ExprId; 2]; 2]) {
    let mut stage = Stage::map(extents);
    let products: [[ExprId; 4]; 4] = square(|y, x| stage.push(Expr::Load(plane(from, 4 * y + x, extents))));
    let sums = both_ways(&mut stage, products, |stage, [a, b, c, d]| {
        [(ScalarOp::Add, [a, b, c]), (ScalarOp::Sub, [b, c, d])].map(|(op, [first, second, third])| {
            let two = stage.apply(op, &[first, second]);
            stage.apply(op, &[two, third])
        })
    });
    (stage, sums)
}

fn square<const N: usize>(mut element: impl FnMut(usize, usize) -> ExprId) -> [[ExprId; N]; N] {
    std::array::from_fn(|y| std::array::from_fn(|x| element(y, x)))
}

/// One of a buffer's matrices.
fn plane(buffer: BufferId, number: usize, extents: &[Size; 2]) -> Access {
    access(buffer, in_order(extents) + extents[0] * extents[1] * number)
}

/// Applies a transform of lines to the columns of a square, and then to the rows.
fn both_ways<const N: usize>(
    stage: &mut Stage,
    square: [[ExprId; 4]; 4],
    line: impl Fn(&mut Stage, [ExprId; 4]) -> [ExprId; N],
) -> [[ExprId; N]; N] {
    let columns: [[ExprId; N]; 4] = std::array::from_fn(|x| line(stage, square.map(|row| row[x])));
    std::array::from_fn(|y| line(stage, columns.map(|column| column[y])))
}

/// Element `position` of `(a, (a + c + b) / 2, (a + c - b) / 2, c)`.
fn transform_filter(stage: &mut Stage, [a, b, c]: [ExprId; 3], position: Index) -> ExprId {
    let (ends, half) =
        (stage.apply(ScalarOp::Add, &[a, c]), stage.push(Expr::Constant(Scalar::float(DType::F32, 0.5))));
    let [plus, minus] = [ScalarOp::Add, ScalarOp::Sub].map(|op| {
        let twice = stage.apply(op, &[ends, b]);
        stage.apply(ScalarOp::Mul, &[twice, half])
    });
    let [odd, high] =
        [position.remainder(2), position.quotient(2)].map(|bit| stage.push(Expr::Index(bit, DType::Bool)));
    let halves = [stage.apply(ScalarOp::Select, &[odd, c, minus]), stage.apply(ScalarOp::Select, &[odd, plus, a])];
    stage.apply(ScalarOp::Select, &[high, halves[0], halves[1]])
}
