//! Groups stages into dispatches, so that what passes between them stays in cache.
//!
//! ```text
//! before  m[i] = max over j of x[i, j]; y[i, j] = x[i, j] - m[i]
//! after   group over i { m[i] = max over j of x[i, j]; y[i, j] = x[i, j] - m[i] }
//! ```
//!
//! A stage joins the last group that it depends on if they share a grid: axes along which it reads only what the
//! same grid point wrote. Softmax, layer norm and attention become one dispatch each this way. Stages too small to
//! share between threads may join with no grid at all, and so may a whole loop of them.

use davit_ir::Size;
use std::collections::BTreeMap;

use davit_ir::flow::{Access, BufferId, Contraction, Kind, Panels, Stage, Store};
use davit_ir::index::{Index, delinearize};
use davit_ir::machine::Machine;
use davit_ir::types::volume;

use crate::arrange::SHORT_AXIS;
use crate::graph::{BlockId, Graph, INITIALIZER, Item, Refusal, StageId, buffer_of, need};
use crate::schedule::gpu::can_share_workgroup;

/// The most stages in a dispatch. Longer ones are less likely to recur, and so to be compiled only once.
const STAGES: usize = 10;

/// The most in a loop that is one dispatch.
const LOOP_STAGES: usize = 100;

/// The most points, over all stages, of a group with no grid: a few microseconds of work.
const SERIAL_POINTS: u64 = 1 << 15;

/// The fewest points of a grid that is worth sharing between threads.
const GRID_POINTS: u64 = 8;

/// The fewest rows of a product with weights that keep threads busy without splitting its columns.
const GRID_ROWS: u64 = 128;

pub fn group_stages(graph: &mut Graph, machine: &Machine) {
    for block in graph.inside_out().into_iter().chain([INITIALIZER]) {
        let mut items: Vec<Item> = Vec::new();
        // For each buffer, the last item to write it and the last to touch it. Nothing moves above `barrier`.
        let (mut written, mut touched) = (BTreeMap::<BufferId, usize>::new(), BTreeMap::<BufferId, usize>::new());
        let mut barrier = 0;
        for mut item in std::mem::take(&mut graph.blocks[block]) {
            if let Item::While { test, body, serial, .. } = &mut item {
                *serial = machine.gpu.is_none() && join_loop(graph, [*test, *body]).is_some();
            }
            let Item::Stage(id) = item else {
                items.push(item);
                barrier = items.len();
                continue;
            };
            let memory = |access: &Access| graph.memory_of(buffer_of(access));
            let reads: Vec<BufferId> = graph.stage(id).loads().map(memory).collect();
            let writes: Vec<BufferId> = graph.stage(id).stores.iter().map(|store| memory(&store.to)).collect();
            let after =
                reads.iter().filter_map(|id| written.get(id)).chain(writes.iter().filter_map(|id| touched.get(id)));
            let joined = after.copied().max().filter(|&position| position >= barrier).filter(|&position| {
                let Item::Group(members) = &mut items[position] else { return false };
                let joined = join(graph, machine, members, id);
                graph.accept(id, joined).is_some()
            });
            let position = joined.unwrap_or_else(|| {
                graph.stages[id].stage.grid = candidate_axes(graph.stage(id));
                items.push(Item::Group(vec![id]));
                items.len() - 1
            });
            for &buffer in reads.iter().chain(&writes) {
                touched.entry(buffer).and_modify(|last| *last = position.max(*last)).or_insert(position);
            }
            written.extend(writes.into_iter().map(|buffer| (buffer, position)));
        }
        graph.blocks[block] = items;
    }
}

/// Takes a loop's stages off their grids, if a turn is so short that returning to the VM would be much of it.
fn join_loop(graph: &mut Graph, [test, body]: [BlockId; 2]) -> Option<()> {
    let members = [graph.stages_of(test)?, graph.stages_of(body)?].concat();
    let stages = || members.iter().map(|&id| graph.stage(id));
    let work = |stage: &Stage| stage.points().typical() / if matches!(stage.kind, Kind::Contract(_)) { 8 } else { 1 };
    let short = stages().map(work).fold(0, u64::saturating_add) <= SERIAL_POINTS / 2;
    (short && members.len() <= LOOP_STAGES && !stages().any(|stage| writes_alias(graph, stage)))
        .then(|| members.iter().for_each(|&id| graph.stages[id].stage.grid.clear()))
}

/// A kernel's bindings may not overlap, so such a stage cannot share one with a reader of the input.
pub fn writes_alias(graph: &Graph, stage: &Stage) -> bool {
    stage.stores.iter().any(|store| graph.buffer(buffer_of(&store.to)).alias.is_some())
}

/// The axes that a stage could share.
pub fn candidate_axes(stage: &Stage) -> Vec<usize> {
    let count = match stage.kind {
        Kind::Contract(_) => stage.extents.len() - 1,
        Kind::Scatter { .. } => 0,
        _ => stage.extents.len(),
    };
    (0..count).filter(|&number| !stage.extents[number].is_at_most(1)).collect()
}

/// Adds the stage to the group if that pays, keeping only the grid axes that it can share.
fn join(graph: &mut Graph, machine: &Machine, members: &mut Vec<StageId>, id: StageId) -> Result<(), Refusal> {
    let all = || members.iter().chain([&id]).map(|&member| graph.stage(member));
    need(members.len() < STAGES, "group: apart from its producer, whose dispatch is full")?;
    need(!all().any(|stage| writes_alias(graph, stage)), "group: apart from its producer, since one updates an input")?;
    let shared = shared_axes(graph, members, id);
    let grid_of = |member: StageId| -> Vec<usize> {
        shared.iter().map(|&(along, own)| if member == id { own } else { graph.stage(member).grid[along] }).collect()
    };
    let mut grids: Vec<Vec<usize>> = members.iter().chain([&id]).map(|&member| grid_of(member)).collect();
    // Every tile reads all of the group's weights.
    let cached = all().map(packed_bytes).fold(0, u64::saturating_add) <= machine.l2_bytes / 2;
    // A small stage, such as one that fills a border, is no reason to cut a large one across its vectors.
    let (stage, own) = (graph.stage(id), &grids[members.len()]);
    let crosses = own.len() < candidate_axes(stage).len() && own.contains(&stage.extents.len().wrapping_sub(1));
    let slight = members.iter().all(|&member| graph.stage(member).points().typical() < stage.points().typical() / 8);
    if !cached || (crosses && slight) || !all().zip(&grids).all(|(stage, grid)| suits(machine, stage, grid)) {
        let reason = match (shared.is_empty(), cached) {
            (true, _) => "group: apart from its producer, with which it shares no axis",
            (_, false) => "group: apart from its producer, since their weights would not fit the cache together",
            _ => "group: apart from its producer, since the axes that they share would make poor tiles",
        };
        let serial = all().all(|stage| !matches!(stage.kind, Kind::Contract(_)));
        need(serial && all().map(serial_points).fold(0, u64::saturating_add) <= SERIAL_POINTS, reason)?;
        grids.iter_mut().for_each(Vec::clear);
    }
    let fits = machine.gpu.is_none_or(|gpu| can_share_workgroup(&gpu, all(), local_bytes(graph, members, &grids[0])));
    need(fits, "group: apart from its producer, since one workgroup cannot do both")?;
    members.push(id);
    members.iter().zip(grids).for_each(|(&member, grid)| graph.stages[member].stage.grid = grid);
    Ok(())
}

/// What a stage adds to a group that one thread runs. An open one may be far larger than is typical, unless it only
/// fills a border, which stays slight beside what it surrounds.
fn serial_points(stage: &Stage) -> u64 {
    match stage.points() * stage.stores.len() {
        points if !points.is_open() => points.typical(),
        points if stage.loads().next().is_none() => points.typical() / 8,
        points => points.typical().saturating_mul(16),
    }
}

/// At most how many bytes of locals each point of the first member's `grid` would have, if one more stage joined.
fn local_bytes(graph: &Graph, members: &[StageId], grid: &[usize]) -> u64 {
    let points: Size = grid.iter().map(|&number| graph.stage(members[0]).extents[number]).product();
    let each =
        |store: &Store| graph.buffer(buffer_of(&store.to)).ty.bytes().div_ceil(points).fixed().unwrap_or(u64::MAX);
    members.iter().flat_map(|&member| &graph.stage(member).stores).map(each).fold(0, u64::saturating_add)
}

fn packed_bytes(stage: &Stage) -> u64 {
    match &stage.kind {
        Kind::Contract(Contraction { rhs: Panels::Packed { .. } | Panels::Scaled { .. }, dtype, .. }) => {
            stage.points().typical() / stage.extents[stage.extents.len() - 2].typical() * dtype.bytes()
        }
        _ => 0,
    }
}

/// Whether a stage runs about as well on this grid as alone, with a grid point's values in cache.
fn suits(machine: &Machine, stage: &Stage, grid: &[usize]) -> bool {
    let (rank, points) =
        (stage.extents.len(), grid.iter().map(|&number| stage.extents[number].typical()).product::<u64>());
    let cached = machine.l2_bytes / 16;
    let fits = match &stage.kind {
        // Each tile packs all of its products' right sides.
        Kind::Contract(Contraction { rhs: Panels::Loose(_), .. }) => {
            let panels = (volume(&stage.depth) * stage.extents[rank - 1]).typical();
            let shared = points >= GRID_ROWS || panels <= cached / 8;
            candidate_axes(stage).len() == grid.len() && panels <= 2 * cached && shared
        }
        Kind::Contract(_) => grid.contains(&(rank - 2)) && stage.extents[rank - 2].typical() >= GRID_ROWS,
        // A tile must then be a whole vector wide, and has no room to grow.
        _ if rank > 0 && grid.contains(&(rank - 1)) && grid.len() < rank => {
            let shared: Size = grid.iter().map(|&number| stage.extents[number]).product();
            (stage.points() / shared).fixed().is_some_and(|each| each <= cached / 16)
        }
        _ => stage.points().typical() / points <= cached && !is_strided(stage, grid),
    };
    fits && points >= GRID_POINTS
}

/// Whether each point of the grid has many short runs of memory, between those of the other points.
fn is_strided(stage: &Stage, grid: &[usize]) -> bool {
    let Some(&last) = grid.iter().max() else { return false };
    let outer = (0..last).any(|number| stage.extents[number] != 1 && !grid.contains(&number));
    outer && (2..SHORT_AXIS).contains(&volume(&stage.extents[last + 1..]).typical())
}

/// The axis of a buffer whose coordinate in `access` is just the stage's axis `number`.
pub fn buffer_axis(graph: &Graph, stage: &Stage, access: &Access, number: usize) -> Option<usize> {
    let wanted = Index::axis(number, stage.space()[number]);
    delinearize(&access.index, &graph.buffer(buffer_of(access)).ty.shape).iter().position(|index| *index == wanted)
}

/// Pairs of a grid axis and the stage's own axis that moves with it in everything that it reads from the group.
pub fn shared_axes(graph: &Graph, members: &[StageId], id: StageId) -> Vec<(usize, usize)> {
    let stage = graph.stage(id);
    let accesses = || members.iter().flat_map(|&member| graph.stage(member).accesses());
    if stage.stores.iter().any(|store| accesses().any(|other| other.memory == store.to.memory)) {
        return Vec::new();
    }
    let stores =
        members.iter().flat_map(|&member| graph.stage(member).stores.iter().map(move |store| (member, &store.to)));
    let links: Vec<_> = stores
        .flat_map(|(member, to)| {
            stage.loads().filter(|load| load.memory == to.memory).map(move |load| (member, to, load))
        })
        .collect();
    let moves_with = |along: usize, own: usize| {
        links.iter().all(|&(member, to, load)| {
            let writer = graph.stage(member);
            let written = buffer_axis(graph, writer, to, writer.grid[along]);
            writer.extents[writer.grid[along]] == stage.extents[own]
                && written.is_some()
                && written == buffer_axis(graph, stage, load, own)
        })
    };
    let own_axes = candidate_axes(stage);
    let mut shared: Vec<(usize, usize)> = Vec::new();
    for along in 0..graph.stage(members[0]).grid.len() {
        let free = |own: &usize| shared.iter().all(|&(_, taken)| taken != *own);
        let own = own_axes.iter().copied().filter(free).find(|&own| !links.is_empty() && moves_with(along, own));
        shared.extend(own.map(|own| (along, own)));
    }
    shared
}
