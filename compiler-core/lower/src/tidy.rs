//! Gives a stage the fewest and simplest loops: no axis of one, none that its indices divide, and no two that are
//! one run of memory. Long inner loops fill vectors, and equal work on different shapes becomes one kernel.
//!
//! ```text
//! before  map [8, 1, 16] { y[16*i0 + i2] = exp x[16*i0 + i2] }
//! after   map [128] { y[i0] = exp x[i0] }
//! ```

use davit_ir::Size;
use davit_ir::flow::{Contraction, Kind, Panels, Stage};
use davit_ir::index::{Atom, Index, Name, axes, delinearize};

use crate::graph::axis;

pub fn tidy_axes(stage: &mut Stage) {
    split_divided_axes(stage);
    for number in (0..stage.space().len()).rev() {
        let space = stage.space();
        if !is_free(stage, number) {
            continue;
        }
        if space[number] == 1 {
            reshape(stage, number, 1, &[]);
        } else if number + 1 != stage.extents.len() && is_free(stage, number + 1) && is_one_run(stage, number) {
            reshape(stage, number, 2, &[space[number] * space[number + 1]]);
        }
    }
}

pub fn split_divided_axes(stage: &mut Stage) {
    while let Some((number, divisor)) = divided_axis(stage) {
        let extent = stage.space()[number];
        reshape(stage, number, 1, &[extent / divisor, divisor]);
    }
}

/// Whether the axis exists, and nothing but the stage's indices gives it a meaning.
fn is_free(stage: &Stage, number: usize) -> bool {
    let rank = stage.extents.len();
    let fixed = match stage.kind {
        Kind::Contract(Contraction { rhs: Panels::Scaled { .. }, .. }) => true,
        Kind::Contract(_) => (rank - 2..rank).contains(&number),
        Kind::Sort { .. } => number >= rank,
        _ => false,
    };
    number < stage.space().len() && !fixed && !stage.grid.contains(&number)
}

/// An axis that some index divides by a factor of its extent. One that it only rotates within each part stays whole,
/// since a vector of several parts is then a load and a shuffle.
fn divided_axis(stage: &Stage) -> Option<(usize, Size)> {
    fn find(stage: &Stage, index: &Index) -> Option<(usize, Size)> {
        index.terms().iter().find_map(|(atom, _)| {
            let (Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor)) = atom else { return None };
            let Some(Atom::Var(var)) = dividend.sole_atom() else { return find(stage, dividend) };
            let Name::Axis(number) = var.name else { return None };
            let (number, divisor) = (number as usize, *divisor);
            let extent = stage.space()[number];
            let rotates = |(atom, _): &(Atom, Size)| match atom {
                Atom::Mod(moved, by) => *by == divisor && moved != dividend && moved.terms() == dividend.terms(),
                _ => false,
            };
            (is_free(stage, number)
                && !index.terms().iter().any(rotates)
                && extent.exact_quotient(divisor).is_some_and(|rest| rest != 1 && rest.is_nonnegative()))
            .then_some((number, divisor))
        })
    }
    stage.indices().find_map(|index| find(stage, index))
}

/// Whether every index steps from the end of axis `number + 1` straight into the next step of axis `number`.
fn is_one_run(stage: &Stage, number: usize) -> bool {
    let inner = stage.space()[number + 1];
    stage.indices().all(|index| match (index.stride(axis(number)), index.stride(axis(number + 1))) {
        (Some(outer), Some(step)) => outer == step * inner,
        _ => false,
    })
}

/// Replaces `count` axes from `first` on by others of the same volume.
fn reshape(stage: &mut Stage, first: usize, count: usize, extents: &[Size]) {
    let (old, rank) = (stage.space(), stage.extents.len());
    let own = axes(&[&old[..first], extents, &old[first + count..]].concat());
    let position = davit_ir::index::linearize(&own[first..][..extents.len()], extents);
    let replaced = delinearize(&position, &old[first..][..count]);
    stage.reindex(&[&own[..first], &replaced, &own[first + extents.len()..]].concat());
    let (list, start) = if first < rank { (&mut stage.extents, first) } else { (&mut stage.depth, first - rank) };
    list.splice(start..start + count, extents.iter().copied());
    stage
        .grid
        .iter_mut()
        .filter(|number| **number > first)
        .for_each(|number| *number = *number + extents.len() - count);
}
