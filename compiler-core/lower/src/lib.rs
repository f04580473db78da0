//! Lowers tensor programs to kernels and a host program. `pipeline.rs` lists the passes.

mod allocate;
mod arrange;
mod attend;
mod coalesce;
mod count;
mod embed;
mod epilogue;
mod explain;
mod fuse;
mod graph;
mod group;
mod hoist;
mod idioms;
mod layout;
mod legalize;
mod limits;
mod outline;
mod pack;
mod pipeline;
mod reuse;
mod rims;
mod schedule;
mod shader;
mod share;
mod split;
mod strips;
#[cfg(test)]
mod tests;
mod tidy;
mod winograd;

pub use allocate::{Paging, state_layout};
pub use davit_ir::machine::Machine;
pub use pipeline::{Lowered, PASSES, explain, graph_after, lower};
