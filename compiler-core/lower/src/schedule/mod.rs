//! The CPU schedule: turns a dispatch into a kernel, for native code and WebAssembly alike.
//!
//! ```text
//! before  map [g0, g1] { y[64*i0 + i1] = neg x[64*i0 + i1] }         over a grid of [4096, 64]
//! after   for each row of this tile, for each vector of the row: load, neg, store
//! ```
//!
//! The grid is cut into tiles, and a tile runs each stage in turn over its box of the grid. Every size comes from
//! the machine's description. None depends on the number of threads, so neither does any result.

mod batches;
mod contract;
mod fold;
pub mod gpu;
mod keys;
mod loops;
mod map;
mod routines;
mod scaled;
mod scatter;
mod scope;
mod serial;
mod sort;
mod sums;
mod thin;
mod tile;
mod tiling;
mod transpose;
mod vectorize;

use std::collections::BTreeMap;

use davit_ir::flow::{Array, Dispatch, Kind, Memory, Stage};
use davit_ir::index::{Index, delinearize, linearize};
use davit_ir::kernel::{Builder, Kernel};
use davit_ir::machine::Machine;
use davit_ir::scalar::{Comparison, ScalarOp};
use davit_ir::size::typical;
use davit_ir::text::join;
use davit_ir::types::volume;
use davit_ir::{DType, Size};
use loops::{Span, space, starts};
pub use map::epilogue;
use tiling::{Blocks, Tiling, blocks, thin_blocks, tiling};
pub use tiling::{panel_width, streams};
use vectorize::{Vectors, vectorize};

use crate::legalize::storage;

const CACHE_LINE: u64 = 64;

pub fn schedule(dispatch: &Dispatch, machine: &Machine) -> Kernel {
    if let Some(gpu) = &machine.gpu {
        return gpu::schedule(dispatch, machine, gpu);
    }
    let stored = |array: &Array| Array { dtype: storage(array.dtype), len: array.len };
    let mut b = Builder::new(machine.index, dispatch.bindings.iter().map(stored).collect());
    b.wide_products = true;
    let Tiling { sizes, on_panel } = tiling(&with_locals_for(dispatch, &dispatch.grid).0, machine);
    let most: Vec<Size> = sizes.iter().map(|size| size.range().1.into()).collect();
    let (tiled, steps) = with_locals_for(dispatch, &most);
    let counts = Vec::from_iter(dispatch.grid.iter().zip(&sizes).map(|(extent, &size)| extent.div_ceil(size)));
    let positions = tile_positions(&mut b, &dispatch.grid, &counts, on_panel);
    let spans = Vec::from_iter((0..sizes.len()).map(|n| Span::tile(&mut b, &positions[n], sizes[n], dispatch.grid[n])));

    let mut cx = Context { machine, bindings: &dispatch.bindings, locals: BTreeMap::new() };
    for (&array, step) in tiled.locals.iter().zip(steps) {
        cx.local(&mut b, array, linearize(&starts(&spans), &most) * step);
    }

    match dispatch.repeat {
        None => tiled.stages.iter().for_each(|stage| emit_stage(&mut b, &mut cx, stage, &spans)),
        Some(repeat) => serial::emit(&mut b, &mut cx, tiled.stages, repeat),
    }
    b.finish(name(dispatch), volume(&counts))
}

/// Which of the `counts` along each axis this tile is.
fn tile_positions(b: &mut Builder, grid: &[Size], counts: &[Size], on_panel: Option<u64>) -> Vec<Index> {
    let number = b.tile_number(volume(counts));
    let mut positions = delinearize(&number, counts);
    if let (Some(most), &[.., rows, _], [batch @ .., down, across]) = (on_panel, grid, counts) {
        let turned = delinearize(&number, &[batch, &[*across, *down]].concat());
        let sides = [b.size(rows), b.int(most as i64)];
        let stays = b.apply(ScalarOp::Compare(Comparison::Le), &sides);
        for (position, other) in positions[batch.len()..].iter_mut().zip(turned.iter().rev()) {
            let operands = [stays, b.index(other), b.index(position)];
            *position = Index::value(b.apply(ScalarOp::Select, &operands).0 as usize, 0, position.range().1);
        }
    }
    positions
}

/// How each stage uses its registers, in words.
pub fn choices(dispatch: &Dispatch, machine: &Machine) -> Vec<String> {
    let choice = |stage: &Stage| {
        if let Kind::Contract(contraction) = &stage.kind {
            let Blocks { rows, width, depth, .. } = blocks(machine, stage, contraction);
            let thin = thin_blocks(machine, stage, contraction).map_or("", |_| ", and has a version for few rows");
            return format!(
                "contract sums {rows}x{width} results in registers, over {} of its depth{thin}",
                join(depth, "x")
            );
        }
        let Vectors { along, across, gang, .. } =
            vectorize(machine, stage, &typical(&stage.space()), |memory| dispatch.array(memory).dtype);
        let name = stage.kind.name();
        let Some((number, lanes)) = along else { return format!("{name} takes one element at a time") };
        let across = across.map_or("", |_| ", and transposes its loads");
        let gang = join(gang.iter().map(|(other, count)| format!(", and {count} along axis {other}")), "");
        format!("{name} takes {lanes} elements at once along axis {number}{gang}{across}")
    };
    dispatch.stages.iter().map(choice).collect()
}

/// Runs a stage over a tile's box of the grid.
fn emit_stage(b: &mut Builder, cx: &mut Context, stage: &Stage, tile: &[Span]) {
    let mut spans: Vec<Span> = stage.extents.iter().map(|&extent| Span::whole(extent)).collect();
    stage.grid.iter().zip(tile).for_each(|(&number, span)| spans[number] = span.clone());
    match &stage.kind {
        Kind::Map => map::emit(b, cx, stage, &spans),
        Kind::Reduce(fold) | Kind::Scan(fold) => fold::emit(b, cx, stage, fold, &spans),
        Kind::Contract(contraction) => contract::emit(b, cx, stage, contraction, &spans),
        Kind::Scatter { .. } => scatter::emit(b, cx, stage, &spans),
        Kind::Sort { inputs, less } => sort::emit(b, cx, stage, inputs, less, &spans),
    }
}

/// What the stages of one kernel share.
struct Context<'a> {
    machine: &'a Machine,
    bindings: &'a [Array],
    /// Each local's element type, and the index at which its contents currently start. Math tables are not among them.
    locals: BTreeMap<Memory, (DType, Index)>,
}

impl Context<'_> {
    /// Scratch that holds the elements from `origin` on of some larger array.
    fn local(&mut self, b: &mut Builder, array: Array, origin: Index) -> Memory {
        let memory = b.local(Array { dtype: storage(array.dtype), len: array.len });
        self.locals.insert(memory, (array.dtype, origin));
        memory
    }

    /// How a stage fills its vectors over `spans` of its parallel axes.
    fn vectors(&self, stage: &Stage, spans: &[Span]) -> Vectors {
        vectorize(self.machine, stage, &space(stage, spans), |memory| self.element(memory))
    }

    fn move_local(&mut self, memory: Memory, origin: Index) {
        self.locals.insert(memory, (self.element(memory), origin));
    }

    /// Where element `index` now lies in its memory.
    fn position(&self, memory: Memory, index: Index) -> Index {
        match memory {
            Memory::Binding(_) => index,
            Memory::Local(_) => index - self.locals[&memory].1.clone(),
        }
    }

    fn element(&self, memory: Memory) -> DType {
        match memory {
            Memory::Binding(number) => self.bindings[number as usize].dtype,
            Memory::Local(_) => self.locals[&memory].0,
        }
    }
}

/// Makes each local hold a whole tile's grid points. Also gives how far apart it puts neighbouring points.
fn with_locals_for(dispatch: &Dispatch, tile: &[Size]) -> (Dispatch, Vec<Size>) {
    let mut tiled = dispatch.clone();
    let mut steps = Vec::new();
    for (local, number) in tiled.locals.iter_mut().zip(0..) {
        let memory = Memory::Local(number);
        // Where the writer's inner loop runs along the grid, the grid points are interleaved.
        let writer = dispatch.stages.iter().find(|stage| stage.stores.iter().any(|store| store.to.memory == memory));
        let interleaved = writer.is_some_and(|stage| stage.grid.iter().any(|&axis| axis + 1 == stage.extents.len()));
        let (step, spread) = if interleaved { (Size::ONE, volume(tile)) } else { (local.len, Size::ONE) };
        for stage in &mut tiled.stages {
            let point: Vec<Index> = stage.grid.iter().map(|&axis| Index::axis(axis, stage.extents[axis])).collect();
            for access in stage.accesses_mut().filter(|access| access.memory == memory) {
                access.index = access.index.clone() * spread + linearize(&point, tile) * step;
            }
        }
        local.len *= volume(tile);
        steps.push(step);
    }
    (tiled, steps)
}

/// The kinds of the stages, and the space of the largest, as in `reduce_map_128x384`. An open extent is `N`.
fn name(dispatch: &Dispatch) -> String {
    let mut kinds: Vec<&str> = dispatch.stages.iter().map(|stage| stage.kind.name()).collect();
    kinds.dedup();
    if dispatch.repeat.is_some() {
        kinds = vec!["loop"];
    }
    let space =
        dispatch.stages.iter().max_by_key(|stage| stage.points().typical()).map(Stage::space).unwrap_or_default();
    format!(
        "{}_{}",
        kinds.join("_"),
        if space.is_empty() {
            "1".to_owned()
        } else {
            join(space.iter().map(|extent| extent.fixed().map_or("N".into(), |extent| extent.to_string())), "x")
        }
    )
}
