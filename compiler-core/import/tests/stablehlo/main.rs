//! The StableHLO importer, from text to values. Snapshots show the form that the lowering counts on, and the
//! interpreter shows that it is right. `UPDATE_EXPECT=1` refreshes the snapshots.

mod catalog;
mod complex;
mod control;
mod errors;
mod inputs;
mod math;
mod narrow;
mod open;
mod ops;
mod support;
mod syntax;
