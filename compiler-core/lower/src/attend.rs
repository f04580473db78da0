//! On a GPU, groups a product, the softmax of its rows and a second product, which the schedule makes one kernel.
//!
//! ```text
//! s = q·k; m = max(s); e = exp(s - m); l = sum(e); p = e / l; y = p·v     six stages
//! group [s, m, e, l, p, y] over the batches and the queries               one dispatch
//! ```
//!
//! The division may also follow the second product. Needs the softmaxes that `idioms` found.

use davit_ir::DType;
use davit_ir::flow::{Access, BufferId, Expr, Kind, Place, Stage};
use davit_ir::machine::{Gpu, Machine};
use davit_ir::order::Order;
use davit_ir::scalar::ScalarOp::{Convert, Div, Exp, Mul};

use crate::graph::{Graph, Item, Refusal, StageId, axis, buffer_of, need};
use crate::group::{buffer_axis, candidate_axes, shared_axes, writes_alias};
use crate::schedule::gpu::attention::shapes;

pub fn group_attention(graph: &mut Graph, machine: &Machine) {
    for weights in std::mem::take(&mut graph.softmaxes) {
        let Some(gpu) = machine.gpu else { continue };
        let done = attend(graph, &gpu, weights);
        if graph.accept(weights, done).is_some() {
            graph.remark(weights, "attend: attention is one kernel, with a running maximum");
        }
    }
}

fn attend(graph: &mut Graph, gpu: &Gpu, weights: StageId) -> Result<(), Refusal> {
    let members =
        chain(graph, weights).ok_or("attend: not one kernel, since it is no plain softmax between two products")?;
    let products = [members[0], members[members.len() - 1]].map(|id| graph.stage(id));
    let fits = shapes(gpu, products, &|memory| graph.element(memory)).is_some();
    need(
        fits,
        "attend: not one kernel, which takes matrix instructions, f16 or bf16, and heads of up to 128 that fill a block",
    )?;
    need(are_private(graph, &members), "attend: not one kernel, since the scores have other readers")?;
    share_rows(graph, &members).ok_or("attend: not one kernel, since its products differ in their rows")?;
    Ok(gather(graph, members).ok_or("attend: not one kernel, since its operands change on the way")?)
}

/// The stages around the one that computes a softmax's exponentials, if each still does just its own part.
fn chain(graph: &Graph, weights: StageId) -> Option<Vec<StageId>> {
    let result = |id: StageId| {
        if let [store] = &graph.stage(id).stores[..] {
            Some((graph.buffer(buffer_of(&store.to)), graph.stage(id).expr(store.value)))
        } else {
            None
        }
    };
    let (exponentials, Expr::Apply(Exp, _)) = result(weights)? else { return None };
    let mut members =
        Vec::from_iter(graph.stage(weights).loads().filter_map(|load| graph.sole_writer(buffer_of(load))));
    members.extend(&exponentials.users);
    members.order_by(|&member| member);
    let &[scores, peak, _, sum, last] = &members[..] else { return None };
    let is_plain =
        |id: StageId| matches!((&graph.stage(id).kind, result(id)), (Kind::Reduce(_), Some((_, Expr::Result(0)))));
    (is_plain(peak) && is_plain(sum) && result(scores)?.0.ty.dtype == DType::F32).then_some(())?;
    if graph.stage(last).kind == Kind::Map {
        only_normalizes(graph.stage(last)).then_some(())?;
        members.extend(result(last)?.0.users.iter().filter(|&&user| user != last));
        (members.len() == 6).then_some(())?;
    }
    Some(members)
}

/// Whether a map is `e * (1 / l)`, and perhaps rounds that.
fn only_normalizes(stage: &Stage) -> bool {
    let ops = Vec::from_iter(
        stage.exprs.iter().filter_map(|expr| if let Expr::Apply(op, _) = expr { Some(*op) } else { None }),
    );
    matches!(ops[..], [Div, Mul] | [Div, Mul, Convert(_)]) && stage.loads().count() == 2
}

fn stored(graph: &Graph, members: &[StageId]) -> Vec<BufferId> {
    members[..members.len() - 1].iter().map(|&id| buffer_of(&graph.stage(id).stores[0].to)).collect()
}

/// Whether nothing else reads what passes between the stages, and each goes along the keys in their order.
fn are_private(graph: &Graph, members: &[StageId]) -> bool {
    let (passed, last) = (stored(graph, members), graph.stage(members[members.len() - 1]));
    let (Kind::Contract(mixture), &[keys]) = (&last.kind, &last.depth[..]) else { return false };
    let is_private = |&id: &BufferId| {
        let buffer = graph.buffer(id);
        buffer.place == Place::Temporary && !buffer.steers && buffer.users.iter().all(|user| members.contains(user))
    };
    let is_in_order = |&id: &StageId| {
        let stage = graph.stage(id);
        let axes = stage.space().into_iter().enumerate().filter(|&(_, extent)| extent != 1);
        let wide = |access: &&Access| {
            passed.contains(&buffer_of(access))
                && graph.buffer(buffer_of(access)).ty.elements() == graph.buffer(passed[0]).ty.elements()
        };
        let used = |access: &Access| {
            axes.clone()
                .filter(|&(number, _)| access.index.uses(axis(number)))
                .all(|(number, _)| buffer_axis(graph, stage, access, number).is_some())
        };
        stage.accesses().filter(wide).all(used)
    };
    let is_sum = |load: &&Access| buffer_of(load) == passed[3] && members.len() == 5;
    let reads_weights = passed.contains(&buffer_of(&mixture.lhs))
        && last.loads().skip(1).filter(|load| !is_sum(load)).all(|load| !passed.contains(&buffer_of(load)));
    let has_keys = graph.stage(members[0]).extents.last() == Some(&keys) && graph.stage(members[1]).depth == [keys];
    reads_weights
        && has_keys
        && !writes_alias(graph, last)
        && passed.iter().all(is_private)
        && members.iter().all(is_in_order)
}

/// Gives the stages a grid of all the first product's batches and rows, if the second has the same rows.
fn share_rows(graph: &mut Graph, members: &[StageId]) -> Option<()> {
    let first = candidate_axes(graph.stage(members[0]));
    graph.stages[members[0]].stage.grid.clone_from(&first);
    for (position, &id) in members.iter().enumerate().skip(1) {
        let shared = Some(shared_axes(graph, &members[..position], id)).filter(|shared| shared.len() == first.len())?;
        graph.stages[id].stage.grid = shared.into_iter().map(|(_, own)| own).collect();
    }
    let ends_in_rows = |id: StageId| {
        let stage = graph.stage(id);
        stage.grid.last() == Some(&(stage.extents.len() - 2)) && candidate_axes(stage).len() == first.len()
    };
    (ends_in_rows(members[0]) && ends_in_rows(members[members.len() - 1])).then_some(())
}

/// Moves the stages down to the last, unless what the first reads may change on the way.
fn gather(graph: &mut Graph, members: Vec<StageId>) -> Option<()> {
    let (block, last) = (graph.stages[members[0]].block, members[members.len() - 1]);
    let find = |id: StageId| graph.blocks[block].iter().position(|item| item.stages() == [id]);
    let (start, end) = (find(members[0])?, find(last)?);
    let read = Vec::from_iter(graph.stage(members[0]).loads().map(|load| graph.memory_of(buffer_of(load))));
    let is_harmless = |item: &Item| matches!(*item, Item::Stage(id) if graph.stage(id).stores.iter().all(|store| !read.contains(&graph.memory_of(buffer_of(&store.to)))));
    graph.blocks[block].get(start..=end)?.iter().all(is_harmless).then_some(())?;
    graph.blocks[block][end] = Item::Group(members.clone());
    graph.blocks[block].retain(|item| !matches!(item, Item::Stage(id) if members.contains(id)));
    Some(())
}
