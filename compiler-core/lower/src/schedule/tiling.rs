//! The sizes of things: register tiles, cache blocks, and the tiles that threads claim.
//!
//! Each is chosen for typical extents. Only the rows of a product, which may be one or thousands, are cut in each call.

use davit_ir::flow::{Contraction, Dispatch, ExprId, Kind, Panels, Stage};
use davit_ir::size::{Factor, typical};
use davit_ir::{DType, Size};

use davit_ir::machine::Machine;
use davit_ir::types::volume;

use super::loops::{Span, even};
use super::thin::{self, Along};
use super::tile::Steps;
use super::vectorize::{CROWDED_BYTES, TURNED_ROWS, vectorize};
use super::{CACHE_LINE, routines};
use crate::graph::axis;

/// Work of fewer instructions than this, a few microseconds, is done before other threads could help.
const SERIAL_COST: u64 = 24_000;

/// Claiming a tile costs some tens of cycles, and the last one to finish keeps every thread waiting.
const TILE_COST: u64 = 8_000;

/// A large dispatch has about this many tiles at least, so that they spread evenly over any count of threads.
const BALANCED_TILES: u64 = 24;

/// The most panels that a vector meets at once. More gain nothing on a Skylake.
const STREAMS: u64 = 4;

/// A product of up to this many rows only streams its weights.
pub const THIN_ROWS: u64 = 2;

/// The most rows of a group that registers hold the sums of.
const GROUP_ROWS: u64 = 8;
/// The fewest elements of a right side that are worth a version which does not pack them.
const STREAMED: u64 = 4096;
/// A product of up to this depth takes less time to compute a cache line than memory takes to store it.
const SHALLOW: u64 = 32;

/// A product of fewer rows than this waits on its weights for as long as this many would compute.
const BOUND_ROWS: u64 = 8;

/// The most rows of a register tile, which is `MAX_ROWS` in the microkernels.
const TILE_ROWS: u64 = 12;

/// Rows that are unevenly spaced take an address register each, and x86 has no more to spare. Crowded rows share
/// the eight ways of a set of L1, of which the panel needs one.
const CROWDED_ROWS: u64 = 7;

/// Sorting a line costs about this many passes over it: the logarithm of a usual length, times a few steps for each.
const SORT_PASSES: u64 = 32;

/// Beyond this many tiles, more spread no better.
const MOST_TILES: u64 = 1024;

/// The rows in a tile of fused products. It takes two register tiles of six to repay fetching the weights, and sixteen
/// make that cost slight.
const FUSED_ROWS: [u64; 2] = [12, 96];

/// The rows over which a tile spreads the packing of its panel, which is a pass over memory where a row is one over L2.
const PACKING_ROWS: [u64; 2] = [128, 256];

/// A block of the left side that is this tall already makes slight the cost of fetching the weights for it.
const BLOCK_ROWS: u64 = 256;

/// A left side stays in the cache that cores share if it is at most this many times L2. A taller one would come from
/// memory again for each panel.
const SHARED_CACHE: u64 = 4;

/// How a grid is cut.
pub struct Tiling {
    pub sizes: Vec<Size>,
    /// Consecutive tiles differ along the last axis, but in a product of up to this many rows they stay on a panel.
    pub on_panel: Option<u64>,
}

/// As [`even`], but cuts a few parts into an even count, if `others` would not make it one: three tiles take two
/// threads as long as four.
fn paired(extent: Size, most: u64, unit: u64, others: u64) -> u64 {
    let size = even(extent, most, unit);
    let Some(extent) = extent.fixed() else { return size };
    let count = extent.div_ceil(size);
    let is_odd = (3..BALANCED_TILES).contains(&(count * others)) && count * others % 2 == 1;
    if is_odd { extent.div_ceil(count + 1).next_multiple_of(unit).min(extent) } else { size }
}

/// The columns of a register tile. It does not depend on the rows, so entry points can share packed weights.
pub fn panel_width(machine: &Machine, dtype: DType, columns: Size) -> u64 {
    // The squarest tile that the registers hold makes the fewest loads for each multiply.
    let lanes = machine.lanes(dtype);
    even(columns.next_multiple_of(lanes), lanes * if machine.vector_registers >= 32 { 4 } else { 2 }, lanes)
}

/// How many panels a vector meets at once, if registers allow. That leaves enough tiles for threads to share.
pub fn streams(columns: Size, width: u64) -> u64 {
    1 << (columns.fixed().unwrap_or(0) / width / 8).clamp(1, STREAMS).ilog2()
}

/// How one contraction runs.
pub struct Blocks {
    /// Of the register tile.
    pub rows: u64,
    pub width: u64,
    /// Of a panel. A tile of few rows spans several.
    pub panel_width: u64,
    /// The box of the depth that one tile operation covers.
    pub depth: Vec<u64>,
    /// How a tile reads a loose right side, if that is not through a panel.
    pub along: Option<Along>,
}

impl Blocks {
    pub fn skips_panel(&self, contraction: &Contraction) -> bool {
        self.along.is_some() || matches!(contraction.rhs, Panels::Scaled { .. })
    }
}

pub fn blocks(machine: &Machine, stage: &Stage, contraction: &Contraction) -> Blocks {
    blocks_for(machine, stage, contraction, stage.extents[stage.extents.len() - 2])
}

/// Whether open rows may well be only a few, as a batch of tokens may, and a batch of pictures' pixels seldom is.
pub fn may_be_few(rows: Size) -> bool {
    let axes = rows.terms().first().map_or(0, |term| term.0.len());
    (1..=2).contains(&axes) && rows.typical() <= 1024 && rows.range().0 <= THIN_ROWS as i64
}

/// How a product of open rows runs in the calls that have up to [`THIN_ROWS`], as a decoder's steps do, if that is worth
/// a second version. It is for a matrix that comes from memory, and takes one row at a time.
pub fn thin_blocks(machine: &Machine, stage: &Stage, contraction: &Contraction) -> Option<Blocks> {
    if let Panels::Loose(value) = contraction.rhs {
        return unpacked_blocks(machine, stage, contraction, value);
    }
    let (&[rows, columns], depth) = (&stage.extents[..], volume(&stage.depth)) else { return None };
    let is_scaled = matches!(contraction.rhs, Panels::Scaled { .. });
    // Products of bytes take long enough for the nearer caches to keep up.
    let is_large =
        (depth * columns).typical() * contraction.dtype.bytes() > machine.l2_bytes / 2 * contraction.parts.pow(2);

    let thin = blocks_for(machine, stage, contraction, Size::ONE);
    ((is_scaled || (is_large && stage.depth.len() == 1)) && may_be_few(rows) && thin.width > thin.panel_width)
        .then_some(thin)
}

/// The same for a right side that is then not worth packing. If the rows come in groups, as the heads that share a cache
/// do, it takes one group at a time.
fn unpacked_blocks(machine: &Machine, stage: &Stage, contraction: &Contraction, value: ExprId) -> Option<Blocks> {
    let (rank, lanes) = (stage.extents.len(), machine.lanes(contraction.dtype));
    let (rows, columns) = (stage.extents[rank - 2], stage.extents[rank - 1]);
    let (group, own) = (rows.known_multiple(), rows.factors());
    // In self-attention without a cache, few rows meet as few columns.
    let least = (volume(&stage.depth) * columns).substitute(&|factor| own.contains(factor).then_some(Size::ONE));
    let pays =
        may_be_few(rows) && group <= GROUP_ROWS && least.typical() >= STREAMED && contraction.dtype == DType::F32;
    let along = (pays && contraction.parts == 1).then(|| thin::along(stage, &contraction.lhs, value, lanes))??;
    let mut blocks = Blocks { rows: group, along: Some(along), ..blocks(machine, stage, contraction) };
    match along {
        Along::Columns => {
            // A fifth of the registers hold the operands of a step.
            blocks.width =
                (lanes << (machine.vector_registers * 4 / 5 / group).clamp(1, 4).ilog2()).min(columns.typical())
        }
        Along::Depth => blocks.depth = typical(&stage.depth),
    }
    Some(blocks)
}

fn blocks_for(machine: &Machine, stage: &Stage, contraction: &Contraction, all_rows: Size) -> Blocks {
    let (rank, bytes) = (stage.extents.len(), contraction.dtype.bytes());
    let width = match contraction.rhs {
        Panels::Packed { width, .. } | Panels::Scaled { width, .. } => width,
        Panels::Loose(_) => panel_width(machine, contraction.dtype, stage.extents[rank - 1]),
    };
    // Beside the sums, registers hold a step of the panel, an element of A, and a product that is not fused.
    let vectors = width / machine.lanes(contraction.dtype);
    let spare = vectors
        + match contraction.rhs {
            // Codes also need the words that they are taken from, and a mask.
            Panels::Scaled { .. } => vectors + 3,
            _ if (machine.fma && contraction.dtype.is_float()) || contraction.parts == 4 => 1,
            _ => 2,
        };
    let limit = match contraction.lhs.index.stride(axis(rank - 2)) {
        Some(stride) if !all_rows.is_open() && !(stride * bytes).is_multiple_of(CROWDED_BYTES) => TILE_ROWS,
        _ => CROWDED_ROWS,
    };
    // A matrix unit takes a square of rows and steps at once, so it needs a few of both to be any quicker.
    let has_routine = routines::takes_words(machine, contraction.dtype, contraction.parts);
    let fills = all_rows.typical().min(volume(&stage.depth).typical()) >= machine.matrix_rows;
    let on_matrices = has_routine && fills && !matches!(contraction.rhs, Panels::Scaled { .. });
    let in_vectors = ((machine.vector_registers - spare) / vectors).min(limit);
    let rows = even(all_rows, in_vectors.max(if on_matrices { machine.matrix_rows } else { 0 }), 1);

    // A block of the panel stays in L2 while the rows pass over it, and the next one arrives.
    let mut budget = machine.l2_bytes / 4 / (width * bytes);
    if let Panels::Scaled { .. } = contraction.rhs {
        budget = budget.max(stage.depth[1].typical());
    }
    let mut depth = vec![1; stage.depth.len()];
    for (number, &extent) in stage.depth.iter().enumerate().rev() {
        depth[number] = even(extent, budget, 1);
        if runs(stage, contraction, &Vec::from_iter(depth.iter().map(|&count| Span::whole(count)))).len() > 2 {
            depth[number] = 1;
        }
        budget = if extent == depth[number] { budget / depth[number] } else { 0 };
    }

    // Few rows make few sums, each waiting on its last step, and one stream of weights does not fill the memory bus.
    let thin = !matches!(contraction.rhs, Panels::Loose(_)) && all_rows.is_at_most(THIN_ROWS);
    // A third of the registers hold a step of each panel.
    let room = machine.vector_registers * 2 / 3 / (rows * vectors);
    let panels = if thin { streams(stage.extents[rank - 1], width).min(1 << room.max(1).ilog2()) } else { 1 };
    Blocks { rows, width: width * panels, panel_width: width, depth, along: None }
}

/// The fewest loops that walk a row of the left side through a box of the depth, from the innermost.
pub fn runs(stage: &Stage, contraction: &Contraction, pieces: &[Span]) -> Vec<Steps> {
    let mut runs: Vec<Steps> = Vec::new();
    for (number, piece) in pieces.iter().enumerate().rev().filter(|(_, piece)| piece.size != 1) {
        let stride = contraction.lhs.index.stride(axis(stage.extents.len() + number)).unwrap_or_default();
        match runs.last_mut() {
            Some(run)
                if let Some(inner) = run.count.as_constant()
                    && run.stride * inner == stride =>
            {
                run.count = piece.count() * inner
            }
            _ => runs.push(Steps { count: piece.count(), stride }),
        }
    }
    runs
}

/// About how many instructions a contraction takes, at two multiplies a cycle.
fn contraction_cost(machine: &Machine, stage: &Stage, contraction: &Contraction) -> u64 {
    let rows = stage.extents[stage.extents.len() - 2].typical();
    (stage.points().typical() / rows / machine.lanes(contraction.dtype)).saturating_mul(rows.max(BOUND_ROWS)).max(1)
}

pub fn tiling(dispatch: &Dispatch, machine: &Machine) -> Tiling {
    let grid = &dispatch.grid;
    if let [stage @ Stage { kind: Kind::Contract(contraction), .. }] = &dispatch.stages[..] {
        return contraction_tiling(dispatch, machine, stage, contraction);
    }

    let (mut cost, mut units, mut multiplies, mut packs) = (0u64, vec![1; grid.len()], false, false);
    for stage in &dispatch.stages {
        let mut needs = |number: usize, unit: u64| {
            stage
                .grid
                .iter()
                .zip(&mut units)
                .filter(|(own, _)| **own == number)
                .for_each(|(_, known)| *known = unit.max(*known));
        };
        let own = if let Kind::Contract(contraction) = &stage.kind {
            needs(stage.extents.len() - 2, blocks(machine, stage, contraction).rows);
            multiplies = true;
            packs |= matches!(contraction.rhs, Panels::Loose(_));
            contraction_cost(machine, stage, contraction)
        } else {
            let vectors = vectorize(machine, stage, &typical(&stage.space()), |memory| dispatch.array(memory).dtype);
            vectors
                .along
                .into_iter()
                .chain(vectors.gang.iter().copied())
                .for_each(|(number, unit)| needs(number, unit));
            vectors.across.iter().for_each(|&(other, _)| needs(other, TURNED_ROWS));
            match vectors.batch[..] {
                [(other, rows), _, ..] => needs(other, rows),
                // In a group, so many rows would not stay in L1 from one stage to the next.
                [(number, _)] if dispatch.stages.len() == 1 => needs(number, machine.lanes(DType::F32)),
                _ => {}
            }
            vectors.cost.saturating_mul(if matches!(stage.kind, Kind::Sort { .. }) { SORT_PASSES } else { 1 })
        };
        cost = cost.saturating_add(own);
    }
    let (points, is_open) = (volume(grid).typical(), volume(grid).is_open());
    let local_bytes = dispatch.locals.iter().map(|local| local.bytes().typical() / points).sum::<u64>().max(1);
    // A strip of a picture fills the cache alone, and has vectors enough of its own.
    if !multiplies && local_bytes > machine.l2_bytes / 8 {
        units.fill(1);
    }
    let mut wanted = if packs {
        // Each tile packs the right sides anew, so it takes as many rows as L2 holds the values of, while that leaves
        // eight tiles for threads, and enough rows in each to repay the packing.
        (machine.l2_bytes / 2 / local_bytes).min((points / 8).max(32))
    } else if multiplies {
        // The weights take up to half of L2.
        (machine.l2_bytes / 4 / local_bytes).min(points / BALANCED_TILES).clamp(FUSED_ROWS[0], FUSED_ROWS[1])
    } else {
        let by_cost = if cost < SERIAL_COST {
            if is_open { points * SERIAL_COST / cost.max(1) } else { points }
        } else {
            (points / (cost / TILE_COST)).max(points / MOST_TILES)
        };
        if dispatch.locals.is_empty() || (cost < SERIAL_COST && !is_open) {
            by_cost
        } else {
            by_cost.min(machine.l1_bytes / 2 / local_bytes)
        }
    };
    let mut sizes = vec![Size::ONE; grid.len()];
    // Locals that grow with the call leave room for no more than one line of the grid.
    let grows = dispatch.locals.iter().any(|local| (local.len / volume(grid)).is_open());
    for along in (0..grid.len()).rev() {
        let (extent, is_outermost) = (grid[along], volume(&grid[..along]) == 1);
        // An axis that is typically empty says nothing of the calls in which it is not.
        let most = if extent.is_open() && !is_outermost && extent.typical_int() > 0 {
            wanted.min(extent.typical().next_multiple_of(units[along]))
        } else {
            wanted
        };
        sizes[along] = if multiplies && is_outermost {
            paired(extent, most, units[along], 1)
        } else {
            even(extent, most, units[along])
        }
        .into();
        wanted = if grows && multiplies { 0 } else { wanted / extent.typical() };
    }
    Tiling { sizes, on_panel: None }
}

fn contraction_tiling(dispatch: &Dispatch, machine: &Machine, stage: &Stage, contraction: &Contraction) -> Tiling {
    let (extents, depth) = (typical(&stage.extents), volume(&stage.depth).typical());
    let (batch, &[rows, columns]) = extents.split_at(extents.len() - 2) else {
        unreachable!("a contraction has rows and columns")
    };
    let [all_rows, all_columns] = [2, 1].map(|back| stage.extents[extents.len() - back]);
    let cost = contraction_cost(machine, stage, contraction);
    if cost < SERIAL_COST && !volume(&stage.extents).is_open() {
        return Tiling { sizes: stage.extents.clone(), on_panel: None };
    }
    let (mut blocks, cost) = (blocks(machine, stage, contraction), cost.max(TILE_COST));
    let held_width = blocks.width;
    // Both versions cut the columns alike.
    blocks.width = thin_blocks(machine, stage, contraction).map_or(blocks.width, |thin| thin.width.max(blocks.width));
    let tiles = (cost / TILE_COST).min(BALANCED_TILES).div_ceil(volume(batch));
    let panels = columns.div_ceil(blocks.width);
    let rhs_bytes = depth * columns * contraction.dtype.bytes();
    let lhs_bytes = dispatch.array(contraction.lhs.memory).bytes().typical() / volume(batch);
    let packed = !matches!(contraction.rhs, Panels::Loose(_));

    // Narrow groups of a convolution share cache lines. A tile takes them all, so that each line is fetched once.
    if let &[groups] = batch
        && packed
        && let Some(apart) = contraction.lhs.index.stride(axis(0))
        && (1..CACHE_LINE).contains(&(apart.typical() * contraction.dtype.bytes()))
        && groups * rhs_bytes <= machine.l2_bytes / 4
        && groups * lhs_bytes > machine.l2_bytes / 2
    {
        // Its rows are read once for each group, so they take a sixteenth of L2, which is about L1.
        let fits = machine.l2_bytes / 16 / (groups * lhs_bytes / rows).max(1);
        let most = (rows / BALANCED_TILES).min(fits).max(4 * blocks.rows);
        return Tiling { sizes: Size::all(&[groups, paired(all_rows, most, blocks.rows, 1), columns]), on_panel: None };
    }
    // With little depth, writing a large result is the bound. That is quickest along a few whole rows.
    let large = rows * columns * contraction.dtype.bytes() > machine.l2_bytes;
    let streams = large && depth <= SHALLOW && rhs_bytes <= machine.l2_bytes / 4 && panels > 2;
    // Otherwise threads split whichever side is larger, and each reads all of the other.
    let by_panels = !streams && (!packed || rhs_bytes > lhs_bytes.min(machine.l2_bytes / 2));
    let (parts, [least, most], most_columns) = if streams {
        (1, [blocks.rows; 2], columns)
    } else if by_panels {
        // A tile must have enough rows to repay fetching, or packing, its panel.
        let least = if packed {
            8 * blocks.rows
        } else {
            (rows * panels * volume(batch) / 8).clamp(PACKING_ROWS[0], PACKING_ROWS[1])
        };
        let is_blocked = Size::all(&blocks.depth) != stage.depth;
        // Sums that wait for the next block of the depth share L2 with two blocks of the panel, and the left side.
        let sums_fit = if packed && is_blocked { machine.l2_bytes / 8 / held_width / 4 } else { 1024 };
        (tiles.div_ceil(panels), [least, sums_fit], (panels / tiles).max(1) * blocks.width)
    } else {
        // The block of A stays in L2 while the panels pass over it.
        let fits = machine.l2_bytes / 8 / (lhs_bytes / rows).max(1);
        (tiles, [1, fits.clamp(4 * blocks.rows, BLOCK_ROWS)], columns)
    };
    let mut sizes = vec![Size::ONE; batch.len()];
    if let (Some(size), Some(&extent)) = (sizes.last_mut(), stage.extents[..batch.len()].last()) {
        *size = even(extent, volume(batch) / (cost / TILE_COST), 1).into();
    }
    let width = even(all_columns, most_columns.next_multiple_of(blocks.width), blocks.width);
    let height = if all_rows.is_open() {
        let least = least.max(TILE_COST * rows.max(BOUND_ROWS) * volume(batch) * columns.div_ceil(width) / cost);
        open_height(all_rows, parts, [least.min(most), most], blocks.rows)
    } else {
        let most = rows.div_ceil(parts).max(least).min(most).next_multiple_of(blocks.rows);
        paired(all_rows, most, blocks.rows, columns.div_ceil(width) * volume(batch)).into()
    };
    sizes.extend([height, width.into()]);
    let cached_rows = rhs_bytes.max(SHARED_CACHE * machine.l2_bytes) / (lhs_bytes / rows).max(1);
    Tiling { sizes, on_panel: by_panels.then_some(cached_rows) }
}

/// A multiple of `unit` that cuts open rows evenly, into as near so many `parts` as `least..=most` rows in each allow.
fn open_height(rows: Size, parts: u64, [least, most]: [u64; 2], unit: u64) -> Size {
    let (units, most) = (rows.div_ceil(unit), most.div_ceil(unit));
    let parts = (rows / least).min(parts).max(units.div_ceil(most)).max(1);
    // The bounds hold anyway. Spelled out, they give the height its range.
    let bounded = Size::of(Factor::Min(units.div_ceil(parts), most.into()));
    if most == 1 { unit.into() } else { Size::of(Factor::Max(bounded, Size::ONE)) * unit }
}
