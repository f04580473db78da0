//! Counts of the n-grams in rows of tokens.

use std::collections::BTreeMap;

use davit_ir::DType::{F32, I32, I64};
use davit_ir::scalar::ScalarOp::Add;
use davit_ir::scalar::{Lambda, Scalar};
use davit_ir::tensor::{Builder, Value};
use davit_ir::types::volume;
use davit_ir::{Diagnostic, Result, ensure, sizes};

use super::Rule::One;
use super::ml::{ints, refuse_strings};
use super::{Site, Table};
use crate::decompose::arrays::{floats, map};
use crate::decompose::indexing::{put_along, take};
use crate::decompose::lookup::{find, table};

pub const OPS: Table = &[("TfIdfVectorizer", One(vectorize))];

/// The most lengths of n-grams times skips, each of which adds to the program.
const MAX_PASSES: u64 = 256;

/// The pool as a trie. Node `n` is reached by the edge whose key is `edges[n]`, and the one after the last is a dead end.
struct Trie {
    /// A key is the parent's number, or -1 for the root, times `radix`, plus the token's last position in the pool.
    edges: Vec<i64>,
    radix: i64,
    /// The number of the n-gram that ends at each node, if one does.
    grams: Vec<Option<usize>>,
    count: usize,
}

fn trie(pool: &[i64], starts: &[i64]) -> Result<Trie> {
    let mut trie = Trie { edges: Vec::new(), radix: pool.len() as i64 + 1, grams: Vec::new(), count: 0 };
    let (mut places, mut nodes) = (BTreeMap::new(), BTreeMap::new());
    places.extend(pool.iter().copied().zip(0..));
    for (n, &start) in starts.iter().enumerate() {
        let part = pool.get(start as usize..starts.get(n + 1).map_or(pool.len(), |&end| end as usize));
        let part = part.filter(|part| part.len().is_multiple_of(n + 1));
        for gram in part.ok_or_else(|| Diagnostic::invalid("`ngram_counts` does not fit the pool"))?.chunks(n + 1) {
            let end = gram.iter().fold(-1, |parent, token| {
                *nodes.entry(parent * trie.radix + places[token]).or_insert_with_key(|&edge: &i64| {
                    trie.edges.push(edge);
                    trie.edges.len() as i64 - 1
                })
            });
            trie.grams.resize(trie.edges.len(), None);
            trie.grams[end as usize] = Some(trie.count);
            trie.count += 1;
        }
    }
    Ok(trie)
}

fn vectorize(b: &mut Builder, site: &Site) -> Result<Value> {
    refuse_strings(site, "pool_strings")?;
    let (pool, columns) = (ints(site, "pool_int64s")?, ints(site, "ngram_indexes")?);
    let (trie, mode) = (trie(pool, ints(site, "ngram_counts")?)?, site.choice("mode", &["TF", "IDF", "TFIDF"])?);
    let weights = site.floats("weights").unwrap_or_default();
    let fits = columns.len() == trie.count && columns.iter().all(|column| (0..1 << 24).contains(column));
    ensure!(fits && [0, trie.count].contains(&weights.len()), "`ngram_indexes` or `weights` does not fit the pool");
    let (shortest, longest) = (site.required_size("min_gram_length")?, site.required_size("max_gram_length")?);
    let skips = site.sizes("max_skip_count", 1, 0)?[0];
    if longest * (skips + 1) > MAX_PASSES {
        return Err(Diagnostic::limit(format!("it exceeds the limit of {MAX_PASSES} lengths times skips")));
    }
    let (x, width) = (site.input(0)?, columns.iter().max().map_or(0, |last| last + 1));
    let mut shape = b.shape(x);
    ensure!(matches!(shape.len(), 1 | 2) && b.dtype(x).is_integer(), "{} is not rows of tokens", b.ty(x));
    let (length, rows) = (shape.pop().unwrap_or_default(), volume(&shape));
    let tokens = b.convert(x, I64).and_then(|x| b.reshape(x, &[rows, length])).and_then(|x| find(b, x, pool))?;

    // What is no n-gram is counted in a spare column.
    let targets = trie.grams.iter().chain([&None]).map(|gram| gram.map_or(width, |gram| columns[gram]));
    let targets = table(b, I32, &Vec::from_iter(targets))?;
    let mut counts = b.splat(Scalar::zero(F32), &sizes![rows, width + 1])?;
    for step in 1..=skips + 1 {
        let mut nodes = b.splat(Scalar::int(I32, -1), &[rows, length])?;
        for n in 1..=longest {
            let count = (length - (n - 1) * step).max(0);
            let operands = [b.slice_axis(nodes, 1, 0, count)?, b.slice_axis(tokens, 1, length - count, length)?];
            let edges =
                map(b, operands, |[node, token]| node.convert(I64) * i128::from(trie.radix) + token.convert(I64))?;
            nodes = find(b, edges, &trie.edges)?;
            if n >= shortest && (n > 1 || step == 1) {
                let places = take(b, targets, nodes, 0, 0)?;
                let ones = b.splat(Scalar::float(F32, 1.0), &[rows, count])?;
                counts = put_along(b, [counts, places, ones], 1, Lambda::binary(Add, F32))?;
            }
        }
    }
    let mut factors = vec![1.0; width as usize];
    columns
        .iter()
        .zip(weights)
        .filter(|_| mode != "TF")
        .for_each(|(&column, &weight)| factors[column as usize] = weight);
    let operands = [b.slice_axis(counts, 1, 0, width)?, floats(b, F32, &factors)?];
    let y = map(b, operands, |[count, factor]| if mode == "IDF" { count.min(1.0) } else { count } * factor)?;
    shape.push(width.into());
    b.reshape(y, &shape)
}
