//! Contractions: panels, then rows, around the tile operation.
//!
//! A tile's sums go to a small local, and the epilogue is a map that reads them while they are in L1. A depth too
//! long for L2 is cut into blocks, and the sums of all the rows then wait there until the last.
//!
//! Open rows end in a register tile that repeats the last row, and is half as high if that will do. Open columns end in
//! a whole panel that zeros fill. Neither's spare sums are read.

use davit_ir::Size;
use davit_ir::flow::{Access, Array, Contraction, Expr, ExprId, Memory, Panels, Stage, Store};
use davit_ir::index::{Index, axes, linearize};
use davit_ir::kernel::{Address, Builder, Tile, Value};
use davit_ir::scalar::{Comparison, Scalar, ScalarOp};
use davit_ir::types::volume;

use super::loops::{Span, nest, nest_blocks, starts, with};
use super::scope::{constant, load, store};
use super::tile::Steps;
use super::tiling::{Blocks, THIN_ROWS, blocks, may_be_few, runs, thin_blocks};
use super::{CACHE_LINE, Context, map, routines, scaled, thin, tile};
use crate::graph::axis;

pub fn emit(b: &mut Builder, cx: &mut Context, stage: &Stage, contraction: &Contraction, spans: &[Span]) {
    let usual = blocks(cx.machine, stage, contraction);
    let Some(thin) = thin_blocks(cx.machine, stage, contraction) else {
        return emit_blocks(b, cx, stage, contraction, spans, usual);
    };
    let (along, few) = (spans.len() - 2, thin.rows.max(THIN_ROWS));
    let sides = [b.size(stage.extents[along]), b.int(few as i64)];
    let [is_thin, is_usual] = [Comparison::Le, Comparison::Gt].map(|how| b.apply(ScalarOp::Compare(how), &sides));
    b.when(is_thin, |b| emit_blocks(b, cx, stage, contraction, &with(spans, along, spans[along].at_most(few)), thin));
    b.when(is_usual, |b| emit_blocks(b, cx, stage, contraction, spans, usual));
}

fn emit_blocks(
    b: &mut Builder,
    cx: &mut Context,
    stage: &Stage,
    contraction: &Contraction,
    spans: &[Span],
    blocks: Blocks,
) {
    let (batch, [rows, columns]) = spans.split_at(spans.len() - 2) else {
        unreachable!("a contraction has rows and columns")
    };
    let dtype = contraction.dtype;
    let (rank, is_whole) = (spans.len(), Size::all(&blocks.depth) == stage.depth);
    let held_rows = if rows.is_open() { rows.size.next_multiple_of(blocks.rows) } else { rows.size };

    let sums = cx.local(b, Array { dtype, len: held_rows * blocks.width }, Index::default());
    let own = axes(&stage.extents);
    let index = own[rank - 2].clone() * blocks.width as i64 + own[rank - 1].clone();
    let epilogue = map::epilogue(stage, Access { memory: sums, index });
    let panel_spans =
        [&vec![Span::whole(1); batch.len()][..], &[rows.clone(), Span::whole(blocks.width.min(columns.most()))]]
            .concat();
    // An epilogue whose vectors do not run along the columns needs more rows than one register tile has.
    let by_tile = is_whole && cx.vectors(&epilogue, &panel_spans).along.is_none_or(|(number, _)| number == rank - 1);

    let in_place = panel_in_place(stage, contraction, &blocks, rows.most());
    let in_registers = blocks.skips_panel(contraction);
    let (mut copy, copied) = (None, Array::new(dtype, volume(&blocks.depth) * blocks.width));
    let is_uneven = !in_registers && rows.is_open() && contraction.lhs.index.stride(axis(rank - 2)).is_none();
    let row_starts = is_uneven.then(|| b.local(Array::new(cx.machine.index, held_rows)));
    let all_columns = columns;
    let mut each_panel = |b: &mut Builder, cx: &mut Context, batch: &[Index], columns: &Span| {
        // The tile reads whole vectors.
        let in_place = in_place.filter(|_| !columns.is_open() && columns.size.is_multiple_of(cx.machine.lanes(dtype)));
        let panel = match (&contraction.rhs, in_place) {
            _ if in_registers => sums,
            (Panels::Packed { start, .. }, _) | (_, Some((start, _))) => start.memory,
            _ => *copy.get_or_insert_with(|| cx.local(b, copied, Index::default())),
        };
        let job = Job {
            stage,
            contraction,
            blocks: &blocks,
            sums,
            panel,
            in_place,
            batch,
            rows,
            row_starts,
            columns,
            all_columns,
        };
        let finish = |b: &mut Builder, cx: &mut Context, rows: &Span| {
            cx.move_local(sums, rows.start.clone() * blocks.width as i64 + columns.start.clone());
            map::emit(b, cx, &epilogue, &job.spans(rows));
        };
        let depth: Vec<Span> = stage.depth.iter().map(|&extent| Span::whole(extent)).collect();
        let steps: Vec<(usize, u64)> = blocks.depth.iter().copied().enumerate().collect();
        job.clear_if_shallow(b, cx, held_rows);
        nest_blocks(b, &depth, &steps, &mut |b, depth| {
            if let (&Panels::Loose(value), None, false) = (&contraction.rhs, in_place, in_registers) {
                job.pack(b, cx, value, depth);
            }
            rows.blocks(b, blocks.rows, &mut |b, some| {
                job.multiply(b, cx, &some, if by_tile { &some.start } else { &rows.start }, depth);
                if by_tile {
                    finish(b, cx, &some);
                }
            });
        });
        if !by_tile {
            finish(b, cx, rows);
        }
    };
    nest(b, batch, &[], &mut |b, pieces| {
        let batch = starts(pieces);
        row_starts
            .into_iter()
            .for_each(|list| list_rows(b, cx, stage, (&contraction.lhs, &batch), (rows, blocks.rows), list));
        columns.blocks(b, blocks.width, &mut |b, columns| each_panel(b, cx, &batch, &columns));
    });
}

/// Lists where each row of the left side starts, up to a whole register tile. A convolution's windows take several
/// divisions to find, and all its panels then share them.
fn list_rows(
    b: &mut Builder,
    cx: &Context,
    stage: &Stage,
    (lhs, batch): (&Access, &[Index]),
    (rows, height): (&Span, u64),
    list: Memory,
) {
    b.repeat(&((rows.count() + (height - 1)).quotient(height) * height), |b, number| {
        let sides = [b.index(&number), b.index(&(rows.count() + -1))];
        let row = Index::value(b.apply(ScalarOp::Min, &sides).0 as usize, 0, rows.size - 1);
        let mut point = [batch, &[rows.start.clone() + row]].concat();
        point.resize(stage.space().len(), Index::default());
        let start = b.index(&cx.position(lhs.memory, lhs.index.at(&point)));
        store(b, list, &number, start);
    });
}

/// The load of a right side that the tile can read where it lies, and its stride along the depth. That pays if it is
/// laid out as a panel, or if too few rows pass over it to repay a copy.
fn panel_in_place<'a>(
    stage: &'a Stage,
    contraction: &Contraction,
    blocks: &Blocks,
    rows: u64,
) -> Option<(&'a Access, u64)> {
    let Panels::Loose(value) = contraction.rhs else { return None };
    let (Expr::Load(load), rank) = (stage.expr(value), stage.extents.len()) else { return None };
    let plain = stage.depth.len() == 1 && stage.expr(value).operands().is_empty();
    let stride = load.index.stride(axis(rank))?.fixed()?;
    let pays = stride == blocks.width || (stride > blocks.width && rows <= blocks.rows);
    (plain && pays && load.index.stride(axis(rank - 1)) == Some(Size::ONE)).then_some((load, stride))
}

/// The work on one panel of one product.
struct Job<'a> {
    stage: &'a Stage,
    contraction: &'a Contraction,
    blocks: &'a Blocks,
    sums: Memory,
    panel: Memory,
    in_place: Option<(&'a Access, u64)>,
    batch: &'a [Index],
    rows: &'a Span,
    /// What [`list_rows`] has filled.
    row_starts: Option<Memory>,
    columns: &'a Span,
    /// Of all the panels that pass over these rows before other rows come.
    all_columns: &'a Span,
}

impl Job<'_> {
    fn spans(&self, rows: &Span) -> Vec<Span> {
        self.batch.iter().map(|index| Span::new(index.clone(), 1)).chain([rows.clone(), self.columns.clone()]).collect()
    }

    /// An open depth may have no steps, and then no tile writes the sums.
    fn clear_if_shallow(&self, b: &mut Builder, cx: &Context, rows: Size) {
        let (depth, lanes) = (volume(&self.stage.depth), cx.machine.lanes(self.contraction.dtype));
        let sides = [b.size(depth), b.int(0)];
        let is_empty = b.apply(ScalarOp::Compare(Comparison::Eq), &sides);
        b.when(is_empty, |b| {
            self.clear(b, self.sums, (&Index::constant(rows * self.blocks.width / lanes), lanes), (0, lanes))
        });
    }

    /// Zeros `lanes` elements from `first` on, in each of `count` lines that are `apart`.
    fn clear(&self, b: &mut Builder, memory: Memory, (count, apart): (&Index, u64), (first, lanes): (u64, u64)) {
        let zero = constant(b, Scalar::zero(self.contraction.dtype));
        b.repeat(count, |b, line| {
            let index = line * apart + first + b.lane_numbers(lanes);
            store(b, memory, &index, zero);
        });
    }

    /// Copies a box of the right side's depth into the panel.
    fn pack(&self, b: &mut Builder, cx: &mut Context, value: ExprId, depth: &[Span]) {
        let (from, counts) = (starts(depth), Vec::from_iter(depth.iter().map(|piece| piece.size)));
        let (width, lanes) = (self.blocks.width, cx.machine.lanes(self.contraction.dtype));
        let (rank, space) = (self.stage.extents.len(), self.stage.space());
        let place = |depth: &[Index], column: &Index| linearize(depth, &counts) * width + column.clone();
        let own = axes(&space);
        let to = Access { memory: self.panel, index: place(&own[rank..], &own[rank - 1]) };
        let mut packing =
            Stage { exprs: self.stage.exprs.clone(), stores: vec![Store { to, value }], ..Stage::map(&space) };
        packing.prune();
        let point = [self.batch, &[Index::default(), self.columns.start.clone()], &from].concat();
        let load = match self.stage.expr(value) {
            expr @ Expr::Load(load) if expr.operands().is_empty() => Some(load),
            _ => None,
        };
        // Only one of the pieces runs: the whole panel, or the part that ends an open axis.
        self.columns.strip(b, self.columns.most(), &mut |b, piece| {
            let mut columns = piece;
            columns.start = self.columns.start.clone();
            let whole = load.filter(|_| !columns.is_open());
            if whole
                .is_some_and(|load| routines::pack(b, cx, (self.panel, width), load, &point, (columns.most(), depth)))
            {
                return;
            }
            // The tile multiplies whole vectors, and what happened to be there might be slow to multiply.
            if columns.is_open() || !columns.size.is_multiple_of(lanes) {
                let spare = if columns.is_open() { (0, width) } else { (columns.most() / lanes * lanes, lanes) };
                self.clear(b, self.panel, (&Index::constant(volume(&counts)), width), spare);
            }
            cx.move_local(self.panel, place(&from, &columns.start));
            let mut spans = self.spans(&Span::whole(1));
            spans[rank - 1] = columns;
            map::emit(b, cx, &packing, &[&spans, depth].concat());
        });
    }

    /// Adds the products of some rows and a box of the depth to their sums, whose local starts at row `held_from`.
    fn multiply(&self, b: &mut Builder, cx: &Context, rows: &Span, held_from: &Index, depth: &[Span]) {
        let mut runs = runs(self.stage, self.contraction, depth);
        runs.resize(2, Steps { count: Index::constant(1), stride: Size::ZERO });
        let runs = [runs[1].clone(), runs[0].clone()];
        let emit = |b: &mut Builder, height: u64| {
            if self.blocks.skips_panel(self.contraction) {
                return self.multiply_in_registers(b, cx, (rows, height), held_from, depth);
            }
            let tile = self.tile(b, cx, (rows, height), held_from, depth, &runs);
            tile::emit(b, cx, tile, &runs, self.contraction.parts, volume(&self.stage.depth));
        };
        let (all, half) = (self.stage.extents[self.stage.extents.len() - 2], rows.most().div_ceil(2));
        if !may_be_few(all) || matches!(self.contraction.rhs, Panels::Loose(_)) || !rows.is_open() || rows.most() < 4 {
            return emit(b, rows.most());
        }
        // A float tile under half as high waits on its sums, and is no quicker. One of integers is.
        let mut heights = vec![rows.most(), half];
        heights.extend((self.contraction.parts > 1).then_some(1));
        for (&height, lower) in heights.iter().zip(heights[1..].iter().copied().chain([0])) {
            let [needs, exceeds] = [lower, height].map(|row| rows.reaches(b, &Index::constant(row)));
            let flags = [needs, b.apply(ScalarOp::Not, &[exceeds])];
            let fits = if height == rows.most() { needs } else { b.apply(ScalarOp::And, &flags) };
            b.when(fits, |b| emit(b, height));
        }
    }

    /// A register tile that computes its right side as it goes.
    fn multiply_in_registers(
        &self,
        b: &mut Builder,
        cx: &Context,
        (rows, height): (&Span, u64),
        held_from: &Index,
        depth: &[Span],
    ) {
        let (product, lanes) = ((self.stage, self.contraction), cx.machine.lanes(self.contraction.dtype));
        let own = Vec::from_iter((0..height).map(|row| [self.batch, &[rows.at(b, Index::constant(row))]].concat()));
        let sums = match (&self.contraction.rhs, self.blocks.along) {
            (&Panels::Scaled { codes, term, width }, _) => {
                scaled::sums(b, cx, product, (codes, term, width), (&own, self.columns), &depth[0])
            }
            (&Panels::Loose(value), Some(along)) => {
                thin::sums(b, cx, product, (value, along), (&own, self.columns), depth)
            }
            _ => unreachable!("any other tile reads a panel"),
        };
        let first = (rows.start.clone() - held_from.clone()) * self.blocks.width + b.lane_numbers(lanes);
        let vectors = self.columns.most().div_ceil(lanes);
        let sides = [b.index(&linearize(&starts(depth), &self.stage.depth)), b.int(0)];
        let continues = b.apply(ScalarOp::Compare(Comparison::Ne), &sides);
        for (number, sum) in (0..).zip(sums) {
            let (place, total) =
                (first.clone() + (number / vectors * self.blocks.width + number % vectors * lanes), b.variable(sum));
            b.when(continues, |b| {
                let terms = [sum, load(b, cx, self.sums, &place, b.level())];
                let next = b.apply(ScalarOp::Add, &terms);
                b.assign(total, next);
            });
            let total = b.read(total);
            store(b, self.sums, &place, total);
        }
    }

    /// What to prefetch if the right side stays in cache, and the left is one long stream. The processor does not see
    /// that one, since the tile reads it through several rows at once. Several panels share the next tile's rows.
    fn next_rows(&self, b: &mut Builder, cx: &Context, point: &[Index]) -> Option<(Address, Value)> {
        let (lhs, rank, depth) = (&self.contraction.lhs, self.stage.extents.len(), volume(&self.stage.depth));
        let rhs_bytes = (depth * self.stage.extents[rank - 1]).typical() * self.contraction.dtype.bytes();
        let large =
            matches!(lhs.memory, Memory::Binding(_)) && b.array(lhs.memory).bytes().typical() > cx.machine.l2_bytes / 2;
        let dense =
            lhs.index.stride(axis(rank - 2)) == Some(depth) && Size::all(&self.blocks.depth) == self.stage.depth;
        let (height, panels) = (self.blocks.rows, self.all_columns.most().div_ceil(self.blocks.width));
        // A batch of large matrices comes from memory, so its weights need the prefetching more.
        let all_bytes = rhs_bytes.saturating_mul(volume(&self.stage.extents[..rank - 2]).typical());
        let cached = rhs_bytes <= cx.machine.l2_bytes / 8 || (panels > 1 && all_bytes <= cx.machine.l2_bytes / 2);
        (large && dense && cached).then(|| {
            let ahead = if panels > 1 { self.rows.count() } else { Index::constant(2 * height) };
            let panel = (self.columns.start.clone() - self.all_columns.start.clone()).quotient(self.blocks.width);
            let next = lhs.index.at(point) + ahead * depth + panel * (depth * height / panels);
            (b.address(lhs.memory, &next), b.int(height.div_ceil(panels) as i64))
        })
    }

    /// The weights come from memory. Each register tile of rows fetches its share of the block after that at `start`.
    fn next_weights(
        &self,
        b: &mut Builder,
        cx: &Context,
        rows: &Span,
        start: &Index,
        steps: u64,
    ) -> Option<(Address, Value)> {
        let (width, line) = (self.blocks.width, CACHE_LINE / cx.element(self.panel).bytes());
        let all = self.stage.extents[self.stage.extents.len() - 2];
        let sharers =
            if self.rows.is_open() { all.min(self.rows.size) } else { self.rows.size }.div_ceil(self.blocks.rows);
        let stride = Size::from(width).div_ceil(sharers).min(line).max(1);
        let share = (rows.start.clone() - self.rows.start.clone()).quotient(self.blocks.rows);
        let next = start.clone() + steps * width + share * (stride * steps);
        (sharers != 1 && width == self.blocks.panel_width).then(|| (b.address(self.panel, &next), b.size(stride)))
    }

    fn tile(
        &self,
        b: &mut Builder,
        cx: &Context,
        (rows, height): (&Span, u64),
        held_from: &Index,
        depth: &[Span],
        runs: &[Steps; 2],
    ) -> Tile {
        let Contraction { lhs, rhs, dtype, .. } = self.contraction;
        let (Blocks { width, panel_width, .. }, from) = (self.blocks, starts(depth));
        let point = |row: Index| [self.batch, &[row, Index::default()], &from].concat();
        let row_address = |row: u64| {
            if let Some(list) = self.row_starts {
                let listed = b.address(list, &(rows.start.clone() - self.rows.start.clone() + row));
                let start = Index::value(b.load(listed, 1, b.level()).0 as usize, 0, i32::MAX);
                let strides =
                    (self.stage.extents.len()..).map(|number| lhs.index.stride(axis(number)).unwrap_or_default());
                return b.address(
                    lhs.memory,
                    &(start + from.iter().zip(strides).map(|(from, stride)| from.clone() * stride).sum::<Index>()),
                );
            }
            let row = rows.at(b, Index::constant(row));
            b.address(lhs.memory, &cx.position(lhs.memory, lhs.index.at(&point(row))))
        };
        let (row_addresses, first) = ((0..height).map(row_address).collect(), point(rows.start.clone()));
        let done = linearize(&from, &self.stage.depth);
        let (start, prefetch) = match (rhs, self.in_place) {
            (_, Some((load, _))) => {
                let point = [self.batch, &[Index::default(), self.columns.start.clone()], &from].concat();
                (cx.position(load.memory, load.index.at(&point)), None)
            }
            (Panels::Loose(_) | Panels::Scaled { .. }, None) => (Index::default(), None),
            (Panels::Packed { start, .. }, None) => {
                let before = self.columns.start.clone() * volume(&self.stage.depth) + done.clone() * *panel_width;
                let start = start.index.at(&first) + before;
                let prefetch = self.next_weights(b, cx, rows, &start, depth.iter().map(Span::most).product());
                (start, prefetch)
            }
        };
        let prefetch = self.next_rows(b, cx, &first).or(prefetch);
        let sides = [b.index(&done), b.int(0)];
        Tile {
            sums: b.address(self.sums, &((rows.start.clone() - held_from.clone()) * *width)),
            sums_stride: *width,
            accumulate: b.apply(ScalarOp::Compare(Comparison::Ne), &sides),
            rows: row_addresses,
            panel: b.address(self.panel, &start),
            panel_stride: self.in_place.map_or(*panel_width, |(_, stride)| stride),
            columns: self.columns.most().next_multiple_of(cx.machine.lanes(*dtype)),
            lanes: cx.machine.lanes(*dtype),
            depth: runs.each_ref().map(|steps| steps.run(b)),
            prefetch,
        }
    }
}
