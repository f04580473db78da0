//! What the end-to-end tests and the benchmarks share.

pub mod c;
mod command;
pub mod generate;
pub mod open;
mod ops;
pub mod programs;
pub mod samples;
pub mod tools;

pub use command::{Build, Folder, assert_says, folder_with};
pub use ops::every_op;
