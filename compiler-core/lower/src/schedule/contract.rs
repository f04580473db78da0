//! Contractions: panels, then rows, around the tile operation.
//!
//! A tile's sums go to a small local, and the epilogue is a map that reads them while they are in L1. A depth too
//! long for L2 is cut into blocks, and the sums of all the rows then wait there until the last.

use davit_ir::flow::{Access, Array, Contraction, Expr, ExprId, Memory, Panels, Stage, Store};
use davit_ir::index::{Index, axes, linearize};
use davit_ir::kernel::{Address, Builder, Run, Tile};
use davit_ir::scalar::{Comparison, Scalar, ScalarOp};
use davit_ir::types::volume;

use super::loops::{Span, nest};
use super::scope::{constant, store};
use super::tiling::{Blocks, blocks, runs};
use super::{CACHE_LINE, Context, map, routines, tile};
use crate::graph::axis;

pub fn emit(b: &mut Builder, cx: &mut Context, stage: &Stage, contraction: &Contraction, spans: &[Span]) {
    let (batch, [rows, columns]) = spans.split_at(spans.len() - 2) else {
        unreachable!("a contraction has rows and columns")
    };
    let (blocks, dtype) = (blocks(cx.machine, stage, contraction), contraction.dtype);
    let rank = spans.len();

    let sums = cx.local(b, Array { dtype, len: rows.size * blocks.width }, Index::default());
    let own = axes(&stage.extents);
    let index = own[rank - 2].clone() * blocks.width as i64 + own[rank - 1].clone();
    let epilogue = map::epilogue(stage, Access { memory: sums, index });
    let panel_spans =
        [&vec![Span::whole(1); batch.len()][..], &[rows.clone(), Span::whole(blocks.width.min(columns.size))]].concat();
    // An epilogue whose vectors do not run along the columns needs more rows than one register tile has.
    let by_tile = blocks.depth == stage.depth
        && cx.vectors(&epilogue, &panel_spans).along.is_none_or(|(number, _)| number == rank - 1);

    let in_place = panel_in_place(stage, contraction, &blocks, rows.size);
    let (mut copy, copied) = (None, Array { dtype, len: volume(&blocks.depth) * blocks.width });
    let outer = [batch, std::slice::from_ref(columns)].concat();
    nest(b, &outer, &[(batch.len(), blocks.width)], &mut |b, starts, sizes| {
        let (batch, columns) = (&starts[..rank - 2], Span::new(starts[rank - 2].clone(), sizes[rank - 2]));
        // The tile reads whole vectors.
        let in_place = in_place.filter(|_| columns.size.is_multiple_of(cx.machine.lanes(dtype)));
        let panel = match (&contraction.rhs, in_place) {
            (Panels::Packed { start, .. }, _) | (_, Some((start, _))) => start.memory,
            (Panels::Loose(_), None) => *copy.get_or_insert_with(|| cx.local(b, copied, Index::default())),
        };
        let job = Job { stage, contraction, blocks: &blocks, sums, panel, in_place, batch, rows, columns: &columns };
        let finish = |b: &mut Builder, cx: &mut Context, rows: &Span| {
            cx.move_local(sums, rows.start.clone() * blocks.width as i64 + columns.start.clone());
            map::emit(b, cx, &epilogue, &job.spans(rows));
        };
        let depth: Vec<Span> = stage.depth.iter().map(|&extent| Span::whole(extent)).collect();
        let steps: Vec<(usize, u64)> = blocks.depth.iter().copied().enumerate().collect();
        nest(b, &depth, &steps, &mut |b, from, counts| {
            if let (&Panels::Loose(value), None) = (&contraction.rhs, in_place) {
                job.pack(b, cx, value, from, counts);
            }
            rows.strip(b, blocks.rows, &mut |b, row, height| {
                let held_from = if by_tile { &row } else { &rows.start };
                let tile = job.tile(b, cx, &Span::new(row.clone(), height), held_from, from, counts);
                tile::emit(b, cx, tile, contraction.parts, volume(&stage.depth));
                if by_tile {
                    finish(b, cx, &Span::new(row, height));
                }
            });
        });
        if !by_tile {
            finish(b, cx, rows);
        }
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
    let stride = u64::try_from(load.index.stride(axis(rank))?).ok()?;
    let pays = stride == blocks.width || (stride > blocks.width && rows <= blocks.rows);
    (plain && pays && load.index.stride(axis(rank - 1)) == Some(1)).then_some((load, stride))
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
    columns: &'a Span,
}

impl Job<'_> {
    fn spans(&self, rows: &Span) -> Vec<Span> {
        self.batch.iter().map(|index| Span::new(index.clone(), 1)).chain([rows.clone(), self.columns.clone()]).collect()
    }

    /// Copies a box of the right side's depth into the panel.
    fn pack(&self, b: &mut Builder, cx: &mut Context, value: ExprId, from: &[Index], counts: &[u64]) {
        let point = [self.batch, &[Index::default(), self.columns.start.clone()], from].concat();
        if let expr @ Expr::Load(load) = self.stage.expr(value)
            && expr.operands().is_empty()
            && routines::pack(b, cx, (self.panel, self.blocks.width), load, &point, (self.columns.size, counts))
        {
            return;
        }
        let (width, lanes) = (self.blocks.width as i64, cx.machine.lanes(self.contraction.dtype));
        // The tile multiplies whole vectors, and what happened to be there might be slow to multiply.
        if !self.columns.size.is_multiple_of(lanes) {
            let (zero, last) = (constant(b, Scalar::zero(self.contraction.dtype)), self.columns.size / lanes * lanes);
            b.repeat(&Index::constant(volume(counts) as i64), |b, step| {
                let index = step * width + last as i64 + b.lane_numbers(lanes);
                store(b, self.panel, &index, zero);
            });
        }
        let (rank, space) = (self.stage.extents.len(), self.stage.space());
        let place = |depth: &[Index], column: &Index| linearize(depth, counts) * width + column.clone();
        let own = axes(&space);
        let to = Access { memory: self.panel, index: place(&own[rank..], &own[rank - 1]) };
        let mut packing =
            Stage { exprs: self.stage.exprs.clone(), stores: vec![Store { to, value }], ..Stage::map(&space) };
        packing.prune();
        cx.move_local(self.panel, place(from, &self.columns.start));
        let depth = from.iter().zip(counts).map(|(start, &count)| Span::new(start.clone(), count));
        map::emit(b, cx, &packing, &self.spans(&Span::whole(1)).into_iter().chain(depth).collect::<Vec<_>>());
    }

    /// What to prefetch if the right side stays in cache, and the left is one long stream. The processor does not see
    /// that one, since the tile reads it through several rows at once.
    fn next_rows(&self, b: &mut Builder, cx: &Context, point: &[Index]) -> Option<(Address, u64)> {
        let (lhs, rank, depth) = (&self.contraction.lhs, self.stage.extents.len(), volume(&self.stage.depth));
        let rhs_bytes = depth * self.stage.extents[rank - 1] * self.contraction.dtype.bytes();
        let large = matches!(lhs.memory, Memory::Binding(_)) && b.array(lhs.memory).bytes() > cx.machine.l2_bytes / 2;
        let dense = lhs.index.stride(axis(rank - 2)) == Some(depth as i64) && self.blocks.depth == self.stage.depth;
        (large && dense && rhs_bytes <= cx.machine.l2_bytes / 8).then(|| {
            let next = lhs.index.at(point) + (2 * self.blocks.rows * depth) as i64;
            (b.address(lhs.memory, &next), self.blocks.rows)
        })
    }

    /// The tile for some rows and a box of the depth. The sums' local starts at row `held_from`.
    fn tile(
        &self,
        b: &mut Builder,
        cx: &Context,
        rows: &Span,
        held_from: &Index,
        from: &[Index],
        counts: &[u64],
    ) -> Tile {
        let Contraction { lhs, rhs, dtype, .. } = self.contraction;
        let Blocks { width, panel_width, .. } = *self.blocks;
        let point = |row: i64| [self.batch, &[rows.start.clone() + row, Index::default()], from].concat();
        let row_address = |row: i64| b.address(lhs.memory, &cx.position(lhs.memory, lhs.index.at(&point(row))));
        let row_addresses = (0..rows.size as i64).map(row_address).collect();
        let runs = runs(self.stage, self.contraction, counts);

        let done = linearize(from, &self.stage.depth);
        let (start, prefetch) = match (rhs, self.in_place) {
            (_, Some((load, _))) => {
                let point = [self.batch, &[Index::default(), self.columns.start.clone()], from].concat();
                (cx.position(load.memory, load.index.at(&point)), None)
            }
            (Panels::Loose(_), None) => (Index::default(), None),
            (Panels::Packed { start, .. }, None) => {
                let before =
                    self.columns.start.clone() * volume(&self.stage.depth) as i64 + done.clone() * panel_width as i64;
                let start = start.index.at(&point(0)) + before;
                // The weights come from memory. Each register tile of rows fetches its share of the next block.
                let (steps, sharers) = (volume(counts), self.rows.size.div_ceil(self.blocks.rows));
                let stride = width.div_ceil(sharers).min(CACHE_LINE / cx.element(self.panel).bytes());
                let share = (rows.start.clone() - self.rows.start.clone()).quotient(self.blocks.rows);
                let next = start.clone() + (steps * width) as i64 + share * (steps * stride) as i64;
                (start, (sharers > 1).then(|| (b.address(self.panel, &next), stride)))
            }
        };
        let prefetch = self.next_rows(b, cx, &point(0)).or(prefetch);
        let sides = [b.index(&done), b.int(0)];
        Tile {
            sums: b.address(self.sums, &((rows.start.clone() - held_from.clone()) * width as i64)),
            sums_stride: width,
            accumulate: b.apply(ScalarOp::Compare(Comparison::Ne), &sides),
            rows: row_addresses,
            panel: b.address(self.panel, &start),
            panel_stride: self.in_place.map_or(panel_width, |(_, stride)| stride),
            columns: self.columns.size.next_multiple_of(cx.machine.lanes(*dtype)),
            lanes: cx.machine.lanes(*dtype),
            depth: [1, 0].map(|number| runs.get(number).copied().unwrap_or(Run { count: 1, stride: 0 })),
            prefetch,
        }
    }
}
