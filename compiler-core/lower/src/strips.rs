//! Computes the input of a window over a large picture in strips of lines, each of which is read while it is in cache.
//!
//! ```text
//! before  p[h + 1, w] = exp x[h, w]; p[0, w] = p[65, w] = 0; y[h, w] = sum over i of p[h + i, w]
//! after   group over s { q[s, r, w] = exp x[8*s + r - 1, w], or 0 outside x; y[8*s + h, w] = sum of q[s, h + i, w] }
//! ```
//!
//! Neighbouring strips both compute the lines that their windows share. A line of the border is computed as one from
//! the picture's other end, and then replaced, so that no load needs a test.
//!
//! A product is not cut into strips: it gains less from the cache than the lines that are computed twice cost.

use davit_ir::flow::{Access, BufferId, Expr, Kind, Place, Stage};
use davit_ir::index::{Index, axes};
use davit_ir::machine::Machine;
use davit_ir::scalar::{Scalar, ScalarOp};
use davit_ir::{DType, TensorType, sizes};

use crate::graph::{Buffer, Graph, Item, Refusal, StageId, access, axis, buffer_of, need};
use crate::group::writes_alias;

/// Fewer would leave threads idle.
const LEAST_STRIPS: u64 = 4;

pub fn cut_strips(graph: &mut Graph, machine: &Machine) {
    for block in graph.inside_out().into_iter().filter(|_| machine.gpu.is_none()) {
        let mut items = Vec::new();
        for item in std::mem::take(&mut graph.blocks[block]) {
            if let Item::Stage(id) = item
                && let Some((strips, picture)) = graph.accept(id, plan(graph, machine, &items, id))
            {
                items.truncate(items.len() - picture.writers.len());
                items.push(Item::Group(strips.apply(graph, &picture, id)));
                graph.remark(id, "strips: the window's input is computed in strips that stay in cache");
            } else {
                items.push(item);
            }
        }
        graph.blocks[block] = items;
    }
}

/// The temporary of more than so many bytes that was written just `before` stage `id`, if that could read it in parts.
pub fn window_source(graph: &Graph, before: &[Item], id: StageId, bytes: u64) -> Option<BufferId> {
    let &Item::Stage(last) = before.last()? else { return None };
    let (source, reader) = (buffer_of(&graph.stage(last).stores.first()?.to), graph.stage(id));
    let Buffer { ty, place, rewritten, steers, users, .. } = graph.buffer(source);
    let is_own = *place == Place::Temporary && !rewritten && !steers;
    let is_read = users.contains(&id) && reader.stores.iter().all(|store| buffer_of(&store.to) != source);
    (is_own && is_read && ty.bytes().fixed()? > bytes && is_plain(reader)).then_some(source)
}

/// The writers of `source`, if their work could be done along with that of stage `id`: they come just `before` it, they
/// serve only it, and it leaves alone what they read.
pub fn feeders(graph: &Graph, before: &[Item], source: BufferId, id: StageId) -> Option<Vec<StageId>> {
    let (writers, reader) = (Vec::from_iter(graph.writers(source)), graph.stage(id));
    let own = before.iter().rev().take_while(|item| matches!(item, Item::Stage(id) if writers.contains(id)));
    let is_next = own.count() == writers.len() && graph.buffer(source).users.len() == writers.len() + 1;
    let is_written =
        |load: &Access| buffer_of(load) == source || reader.stores.iter().any(|store| store.to.memory == load.memory);
    let overwrites = writers.iter().flat_map(|&writer| graph.stage(writer).loads()).any(is_written);
    (is_next && !overwrites && !writes_alias(graph, reader)).then_some(writers)
}

fn plan(graph: &Graph, machine: &Machine, before: &[Item], id: StageId) -> Result<(Strips, Picture), Refusal> {
    let source = window_source(graph, before, id, machine.l2_bytes).ok_or(None)?;
    let strips = Strips::of(graph, machine, source, graph.stage(id)).ok_or(None)?;
    need(3 * strips.height <= 4 * strips.step, "strips: not used, since much of each would be computed twice")?;
    let writers = feeders(graph, before, source, id)
        .ok_or("strips: not used, since the window's input has other uses, is computed earlier, or is overwritten")?;
    let picture = Picture::of(graph, &writers, strips.line);
    Ok((strips, picture.ok_or("strips: not used, since the window's input is a product's, or not made by lines")?))
}

pub fn is_plain(stage: &Stage) -> bool {
    matches!(stage.kind, Kind::Map | Kind::Reduce(_)) && !stage.points().is_open()
}

/// How a window's input is made.
struct Picture {
    /// Each with its axis that runs through the lines, or none if it fills the border above or below them.
    writers: Vec<(StageId, Option<usize>)>,
    border: Option<Scalar>,
    /// The first line that is no border, and how many are not.
    first: u64,
    lines: u64,
}

impl Picture {
    fn of(graph: &Graph, writers: &[StageId], length: u64) -> Option<Picture> {
        let line_of = |id: StageId| graph.stage(id).stores[0].to.index.quotient(length);
        let (first, last) = line_of(*writers.iter().max_by_key(|&&id| graph.stage(id).points().typical())?).range();
        let (first, lines) = (first.fixed()?, last.fixed()? + 1 - first.fixed()?);
        let mut picture = Picture { writers: Vec::new(), border: None, first, lines };
        for &id in writers {
            let (stage, line) = (graph.stage(id), line_of(id));
            let ([store], true) = (&stage.stores[..], is_plain(stage)) else { return None };
            let runs = |&number: &usize| {
                line == Index::axis(number, lines) + first && store.to.index.stride(axis(number)) == Some(length.into())
            };
            let along = (0..stage.extents.len()).find(runs);
            if along.is_none() {
                let &Expr::Constant(value) = stage.expr(store.value) else { return None };
                let is_outside = line.range().1.fixed()? < first || line.range().0.fixed()? >= first + lines;
                (is_outside && *picture.border.get_or_insert(value) == value).then_some(())?;
            }
            picture.writers.push((id, along));
        }
        (first <= lines).then_some(picture)
    }
}

/// How a window's reader is cut.
struct Strips {
    /// Its axis that runs down the picture, and how much of that a strip takes.
    down: usize,
    taken: u64,
    /// The elements in a line, the lines in a strip, and those from its start to the next one's.
    line: u64,
    height: u64,
    step: u64,
}

impl Strips {
    /// The tallest that stay in cache, if `reader` slides a window down `source`.
    fn of(graph: &Graph, machine: &Machine, source: BufferId, reader: &Stage) -> Option<Strips> {
        let ty = &graph.buffer(source).ty;
        let line = (ty.elements() / *ty.shape.iter().find(|&&extent| extent != 1)?).typical();
        let down = reader.extents.iter().position(|&extent| extent != 1)?;
        let loads = || reader.loads().filter(|load| buffer_of(load) == source).map(|load| &load.index);
        let (apart, mut reach) = (loads().next()?.stride(axis(down))?, 0);
        for index in loads() {
            let (least, most) = index.with(axis(down), &Index::default()).range();
            (index.stride(axis(down)) == Some(apart) && least.is_nonnegative()).then_some(())?;
            reach = reach.max(most.fixed()? / line + 1);
        }
        // Windows that do not overlap need no strips to share a group.
        let stride = apart.exact_quotient(line)?.fixed().filter(|stride| (1..reach).contains(stride))?;
        // The other half of the cache is for what passes through it meanwhile.
        let (extent, room) = (reader.extents[down].typical(), machine.l2_bytes / 2 / (line * ty.dtype.bytes()));
        let cut = |taken: u64| Strips { down, taken, line, height: (taken - 1) * stride + reach, step: taken * stride };
        (1..=room.min(extent / LEAST_STRIPS)).map(cut).rfind(|cut| extent % cut.taken == 0 && cut.height <= room)
    }

    /// Gives the stages of the group.
    fn apply(&self, graph: &mut Graph, picture: &Picture, reader: StageId) -> Vec<StageId> {
        let source = graph.stage(picture.writers[0].0).stores[0].to.memory;
        let strips = graph.stage(reader).extents[self.down].typical() / self.taken;
        let ty = TensorType::new(graph.element(source), &sizes![strips, self.height * self.line]);
        let (held, strip) =
            (graph.add_buffer(ty, Place::Temporary, graph.stages[reader].block), Index::axis(0, strips));
        let (start, mut members) = (strip.clone() * (self.height * self.line), Vec::new());
        // The stage with a first axis of strips and `extent` points of axis `along` in each, and its own axes in that.
        let cut = |old: &Stage, along: usize, extent: u64| {
            let mut stage = Stage { grid: vec![0], ..old.clone() };
            stage.extents[along] = extent.into();
            stage.extents.insert(0, strips.into());
            let point = axes(&stage.space()).split_off(1);
            (stage, point)
        };
        for &(id, along) in &picture.writers {
            let (old, Some(along)) = (graph.remove(id), along) else { continue };
            let (mut stage, mut point) = cut(&old, along, self.height);
            let place = old.stores[0].to.index.at(&point) + -((picture.first * self.line) as i64);
            // It counts from a whole picture before, so that it is not negative.
            let ahead = strip.clone() * self.step + point[along].clone() + (picture.lines - picture.first);
            point[along] = ahead.remainder(picture.lines);
            stage.reindex(&point);
            stage.stores[0].to = access(held, start.clone() + place);
            if let Some(border) = picture.border {
                let [is_outside, border] =
                    [Expr::Index(ahead.quotient(picture.lines) + -1, DType::Bool), Expr::Constant(border)]
                        .map(|expr| stage.push(expr));
                stage.stores[0].value = stage.apply(ScalarOp::Select, &[is_outside, border, stage.stores[0].value]);
            }
            graph.replace(id, stage);
            members.push(id);
        }
        let old = graph.stage(reader).clone();
        let (mut stage, mut point) = cut(&old, self.down, self.taken);
        let local = point.clone();
        point[self.down] = strip * self.taken + local[self.down].clone();
        stage.reindex(&point);
        for (new, old) in stage.accesses_mut().zip(old.accesses()).filter(|(_, old)| old.memory == source) {
            *new = access(held, start.clone() + old.index.at(&local));
        }
        graph.replace(reader, stage);
        members.push(reader);
        members
    }
}
