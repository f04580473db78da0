//! An op that a model uses and Davit lacks, as messages and `davit inspect` name it.

use serde::{Deserialize, Serialize};

/// The ops that no compiler with fixed shapes can have.
const DATA_DEPENDENT: [&str; 4] = ["Compress", "NonMaxSuppression", "NonZero", "Unique"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnsupportedOp {
    pub op: String,
    pub nodes: u64,
    /// Where it first occurs: a node's name in quotes, or a line.
    pub first: String,
}

impl std::fmt::Display for UnsupportedOp {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let UnsupportedOp { op, nodes, first } = self;
        let more = if *nodes > 1 { format!(" and {} more", nodes - 1) } else { String::new() };
        let reason = match &op[..] {
            "ai.onnx.ml.ZipMap" => "; its result is no tensor, so it can only be an output of the model",
            op if DATA_DEPENDENT.contains(&op) => "; its result's shape depends on data",
            _ => "",
        };
        write!(f, "{op} (at {first}{more}{reason})")
    }
}
