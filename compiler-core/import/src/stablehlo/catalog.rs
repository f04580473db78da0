//! The ops that can be imported, for the manual and for naming all that a model lacks at once.

use std::collections::{BTreeMap, BTreeSet};

use super::ops::{effective_name, is_callback, is_known_call, short};
use super::syntax::{Module, Operation};
use crate::UnsupportedOp;

/// Each name may be of `stablehlo`, `chlo` or `mhlo`, as an op or as the target of a custom call.
const FAMILIES: [(&str, &str); 12] = [
    (
        "Arithmetic",
        "abs add ceil clamp compare convert divide floor maximum minimum mulhi multiply negate remainder \
         round_nearest_afz round_nearest_even select sign square subtract",
    ),
    (
        "Bits",
        "and bitcast_convert count_leading_zeros is_finite is_inf is_neg_inf is_pos_inf next_after not or popcnt \
         reduce_precision rng_bit_generator shift_left shift_right_arithmetic shift_right_logical xor",
    ),
    (
        "Elementary functions",
        "acos acosh asin asinh atan atan2 atanh cbrt cosh cosine exponential exponential_minus_one log log_plus_one \
         logistic power rsqrt sine sinh sqrt tan tanh",
    ),
    ("Special functions", "bessel_i1e digamma erf erf_inv erfc lgamma polygamma zeta"),
    ("Complex numbers", "complex conj fft imag real"),
    (
        "Shapes",
        "broadcast broadcast_in_dim concatenate constant constant_like iota pad reshape reverse slice transpose",
    ),
    ("Products and solvers", "cholesky convolution dot dot_general ragged_dot triangular_solve"),
    ("Reductions", "map reduce reduce_window select_and_scatter sort top_k topk"),
    ("Normalization", "batch_norm_grad batch_norm_inference batch_norm_training"),
    ("Indexing", "dynamic_slice dynamic_update_slice gather scatter torch_index_select"),
    ("Control", "case composite get_tuple_element if optimization_barrier scan tuple while"),
    (
        "Dynamic shapes",
        "dynamic_broadcast_in_dim dynamic_conv dynamic_gather dynamic_iota dynamic_pad dynamic_reduce_window \
         dynamic_reshape dynamic_rng_bit_generator dynamic_top_k get_dimension_size real_dynamic_slice",
    ),
];

/// Each family of StableHLO ops, with the ops of it that can be imported.
pub fn supported_ops() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    FAMILIES.into_iter().map(|(family, names)| (family, names.split(' ').collect()))
}

fn is_supported(name: &str) -> bool {
    let listed = |name: &str| supported_ops().any(|(_, names)| names.contains(&name));
    let broadcasts = name.strip_prefix("chlo.broadcast_").is_some_and(listed);
    let others = ["call", "func.call", "arith.constant", "shape_assertion"];
    short(name).is_some_and(listed) || broadcasts || others.contains(&name) || is_known_call(name)
}

/// The ops that are `wanted` of an entry point, and of the functions that it calls.
fn find(module: &Module, entry: &str, wanted: &dyn Fn(&Operation) -> bool) -> Vec<UnsupportedOp> {
    let (mut uses, mut called) = (BTreeMap::new(), BTreeSet::new());
    let mut regions = vec![&module.functions[entry].body];
    while let Some(region) = regions.pop() {
        for op in &region.ops {
            if wanted(op) {
                let (count, first) = uses.entry(effective_name(op)).or_insert((0, op.location.line));
                (*count, *first) = (*count + 1, op.location.line.min(*first));
            }
            let callee = op.callee().filter(|name| called.insert(*name)).and_then(|name| module.functions.get(name));
            regions.extend(op.regions.iter().chain(callee.map(|function| &function.body)));
        }
    }
    let found = uses.into_iter();
    found.map(|(op, (nodes, line))| UnsupportedOp { op: op.into(), nodes, first: format!("line {line}") }).collect()
}

/// What an entry point lacks.
pub fn unsupported(module: &Module, entry: &str) -> Vec<UnsupportedOp> {
    find(module, entry, &|op| !is_supported(effective_name(op)))
}

/// A note on the callbacks that have no effect.
pub fn left_out(module: &Module, entry: &str) -> Option<String> {
    let found = find(module, entry, &|op| is_callback(effective_name(op)) && op.results.is_empty());
    Some(format!("callbacks to Python without results, such as debug prints, were left out: {}", found.first()?))
}
