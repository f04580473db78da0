//! ONNX models, written here field by field. The interpreter shows that an op is right, and the command that files are
//! found or refused. `UPDATE_EXPECT=1` refreshes the snapshots, and the table of ops in `docs/onnx.md`.

mod control;
mod errors;
mod files;
mod late;
mod open;
mod ops;
mod quantized;
mod support;
mod write;
