//! Reads the attributes of tree ensembles into a [`Forest`].

use davit_ir::DType::{self, F32, F64};
use davit_ir::scalar::ScalarOp::{Add, Max, Min};
use davit_ir::tensor::{Builder, Value};
use davit_ir::{Diagnostic, Result, ensure};

use super::scores::{Classes, TRANSFORMS, paired, transform, transformed};
use super::{Site, ints, numbers, rows};
use crate::decompose::arrays::{apply, floats, map, start};
use crate::decompose::forest::{Forest, Test};

/// In the order in which `TreeEnsemble` numbers them. Its last test is of a set.
const TESTS: [Test; 7] =
    [Test::AtMost, Test::Below, Test::AtLeast, Test::Above, Test::Among, Test::NotAmong, Test::Among];
const MODES: [&str; 6] = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"];
const AGGREGATES: [&str; 4] = ["AVERAGE", "SUM", "MIN", "MAX"];
const MAX_FEATURES: usize = 1 << 30;

fn working_type(b: &Builder, site: &Site) -> Result<DType> {
    Ok(if b.dtype(site.input(0)?) == F64 { F64 } else { F32 })
}

fn targets(site: &Site) -> Result<usize> {
    let count = site.required_size("n_targets")?;
    ensure!(count < 1 << 16, "it cannot have {count} targets");
    Ok(count as usize)
}

/// A position among `count` things.
fn among(position: i64, count: usize, what: &str) -> Result<u32> {
    ensure!((0..count as i64).contains(&position), "there is no {what} {position}");
    Ok(position as u32)
}

/// The attribute `prefix_key`, which must have one number for each of `count` nodes or weights.
fn column<'a>(site: &Site<'a>, prefix: &str, key: &str, count: usize) -> Result<&'a [i64]> {
    let list = ints(site, &format!("{prefix}_{key}"))?;
    ensure!(list.len() == count, "`{prefix}_{key}` has {} numbers, not {count}", list.len());
    Ok(list)
}

/// For each node, its feature, and whether NaN takes its true branch. No list of the latter means that it never does.
fn features<'a>(site: &Site<'a>, count: usize) -> Result<[&'a [i64]; 2]> {
    site.ignore(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
    let tracks = match site.ints("nodes_missing_value_tracks_true") {
        Some([_, ..]) => column(site, "nodes", "missing_value_tracks_true", count)?,
        _ => &[],
    };
    Ok([column(site, "nodes", "featureids", count)?, tracks])
}

/// The older form, in which a node is known by its tree and a number. The attributes of weights start with `prefix`.
fn named_nodes(site: &Site, dtype: DType, prefix: &str, targets: usize) -> Result<Forest> {
    let (values, modes) = (numbers(site, "nodes_values")?, site.strings("nodes_modes").unwrap_or_default());
    let count = values.len();
    ensure!(modes.len() == count, "it has {} modes of nodes and {count} values", modes.len());
    let nodes = |key| column(site, "nodes", key, count);
    let (trees, ids, no, yes) = (nodes("treeids")?, nodes("nodeids")?, nodes("falsenodeids")?, nodes("truenodeids")?);
    let mut sorted = Vec::from_iter((0..count).map(|n| [trees[n], ids[n], n as i64]));
    sorted.sort_unstable();
    ensure!(sorted.windows(2).all(|pair| pair[0][..2] != pair[1][..2]), "two nodes of a tree have one number");
    let find = |tree: i64, id: i64| match sorted.binary_search_by_key(&(tree, id), |node| (node[0], node[1])) {
        Ok(at) => Ok(sorted[at][2] as u32),
        Err(_) => Err(Diagnostic::invalid(format!("tree {tree} has no node {id}"))),
    };

    let (mut forest, [features, tracks]) = (Forest::new(dtype, count), features(site, count)?);
    let first = |tree: &[[i64; 3]]| tree.iter().map(|node| node[2] as u32).min();
    forest.roots = sorted.chunk_by(|x, y| x[0] == y[0]).filter_map(first).collect();
    for (n, mode) in modes.iter().enumerate().filter(|(_, mode)| *mode != "LEAF") {
        let unknown = || Diagnostic::unsupported(format!("a node has the mode `{mode}`"));
        let test = TESTS[MODES.iter().position(|known| known == mode).ok_or_else(unknown)?];
        let (children, nan_passes) = ([find(trees[n], no[n])?, find(trees[n], yes[n])?], tracks.get(n) == Some(&1));
        forest.split(n, among(features[n], MAX_FEATURES, "feature")?, test, &values[n..=n], nan_passes, children);
    }
    let weights = numbers(site, &format!("{prefix}_weights"))?;
    let leaves = |key| column(site, prefix, key, weights.len());
    let (trees, ids, served) = (leaves("treeids")?, leaves("nodeids")?, leaves("ids")?);
    for (n, &weight) in weights.iter().enumerate() {
        forest.weights.push((find(trees[n], ids[n])?, among(served[n], targets, prefix)?, weight));
    }
    Ok(forest)
}

/// The newer form, in which forks and leaves are known by their positions in two lists.
fn placed_nodes(site: &Site, dtype: DType, targets: usize) -> Result<Forest> {
    let (splits, modes, weights) =
        (numbers(site, "nodes_splits")?, numbers(site, "nodes_modes")?, numbers(site, "leaf_weights")?);
    let (count, members) = (splits.len(), numbers(site, "membership_values")?);
    ensure!(modes.len() == count, "it has {} modes of nodes and {count} splits", modes.len());
    let nodes = |key| column(site, "nodes", key, count);
    let sides = [(nodes("falsenodeids")?, nodes("falseleafs")?), (nodes("truenodeids")?, nodes("trueleafs")?)];
    let (mut forest, [features, tracks]) = (Forest::new(dtype, count + weights.len()), features(site, count)?);
    let mut sets = members.split(|member| member.is_nan());
    for n in 0..count {
        let [no, yes] = sides.map(|(ids, are_leaves)| match are_leaves[n] {
            0 => among(ids[n], count, "node"),
            _ => among(ids[n], weights.len(), "leaf").map(|leaf| leaf + count as u32),
        });
        let mode = among(modes[n] as i64, TESTS.len(), "mode")? as usize;
        let values = if mode < MODES.len() { Some(&splits[n..=n]) } else { sets.next() };
        let values = values.ok_or_else(|| Diagnostic::invalid("`membership_values` has too few sets"))?;
        forest.split(
            n,
            among(features[n], MAX_FEATURES, "feature")?,
            TESTS[mode],
            values,
            tracks.get(n) == Some(&1),
            [no?, yes?],
        );
    }
    for &root in ints(site, "tree_roots")? {
        forest.roots.push(among(root, count, "node")?);
    }
    for (n, &target) in column(site, "leaf", "targetids", weights.len())?.iter().enumerate() {
        forest.weights.push(((count + n) as u32, among(target, targets, "target")?, weights[n]));
    }
    Ok(forest)
}

/// The aggregated weights, and `base` added to the first targets. A target that no leaf gives a weight has zero.
fn scores(
    b: &mut Builder,
    site: &Site,
    forest: Forest,
    targets: usize,
    aggregate: &str,
    base: &[f64],
) -> Result<Value> {
    let (dtype, trees) = (working_type(b, site)?, forest.roots.len());
    let op = match aggregate {
        "MIN" => Min,
        "MAX" => Max,
        _ => Add,
    };
    let folded = rows(b, site, dtype).and_then(|x| forest.scores(b, x, targets as u32, op))?;
    let scores = map(b, [folded], |[x]| match aggregate {
        "SUM" => x,
        "AVERAGE" => x / trees as f64,
        _ => x.unless(x.eq(start(op, dtype).to_f64()), 0.0),
    })?;
    ensure!(base.len() <= targets, "it has {} base values for {targets} targets", base.len());
    let base = floats(b, dtype, &[base, &vec![0.0; targets - base.len()]].concat())?;
    apply(b, Add, &[scores, base])
}

pub fn ensemble(b: &mut Builder, site: &Site) -> Result<Value> {
    let aggregate =
        AGGREGATES[among(site.int("aggregate_function", 1), AGGREGATES.len(), "aggregate function")? as usize];
    let transform = TRANSFORMS[among(site.int("post_transform", 0), TRANSFORMS.len(), "transform")? as usize];
    let targets = targets(site)?;
    let forest = placed_nodes(site, working_type(b, site)?, targets)?;
    let y = scores(b, site, forest, targets, aggregate, &[]).and_then(|scores| transformed(b, scores, transform))?;
    b.convert(y, b.dtype(site.input(0)?))
}

pub fn regressor(b: &mut Builder, site: &Site) -> Result<Value> {
    let aggregate = site.choice("aggregate_function", &["SUM", "AVERAGE", "MIN", "MAX"])?;
    let targets = targets(site)?;
    let forest = named_nodes(site, working_type(b, site)?, "target", targets)?;
    let scores = scores(b, site, forest, targets, aggregate, &numbers(site, "base_values")?)?;
    transformed(b, scores, transform(site)?).and_then(|y| b.convert(y, F32))
}

/// With two classes, the leaves may all have weights for one. They then speak for the second: as shares of 1 if none is
/// negative, and otherwise by their sign.
pub fn classifier(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let (classes, transform, base) =
        (Classes::of(site, "classlabels_int64s")?, transform(site)?, numbers(site, "base_values")?);
    let forest = named_nodes(site, working_type(b, site)?, "class", classes.0.len())?;
    let first = forest.weights.first().map(|weight| weight.1);
    let sole = first.filter(|&class| classes.0.len() == 2 && forest.weights.iter().all(|weight| weight.1 == class));
    let are_shares = forest.weights.iter().all(|weight| weight.2 >= 0.0);
    let is_lone = sole == Some(0) && base.len() < 2;
    let scores = scores(b, site, forest, if is_lone { 1 } else { classes.0.len() }, "SUM", &base)?;
    let label = match sole {
        Some(class) => {
            let score = b.slice_axis(scores, 1, class, class + 1)?;
            classes.either(b, score, if are_shares { 0.5 } else { 0.0 })?
        }
        None => classes.best(b, scores)?,
    };
    let y = if is_lone { paired(b, scores, transform, are_shares)? } else { transformed(b, scores, transform)? };
    Ok(vec![label, b.convert(y, F32)?])
}
