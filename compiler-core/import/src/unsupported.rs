//! An op that a model uses and Davit lacks, as messages and `davit inspect` name it.

use serde::{Deserialize, Serialize};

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
            _ => "",
        };
        write!(f, "{op} (at {first}{more}{reason})")
    }
}
