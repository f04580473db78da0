//! Multiplies a left side of signed bytes with an instruction that takes unsigned ones, or the reverse.
//!
//! Flipping a byte's top bit gives the byte of the other kind that is 128 more, or less. The copy that joins the bytes
//! does that for nothing, and each sum is then off by 128 times the sum of its column, which is known at load.

use davit_ir::flow::{Access, Expr, ExprId, Fold, Kind, Place, Stage, Store};
use davit_ir::scalar::{Lambda, Scalar, ScalarOp};
use davit_ir::{DType, Size, TensorType};

use crate::graph::{Graph, INITIALIZER, StageId, Work, access, in_order};

/// The four bytes of `word` as those of the other kind.
pub fn flipped(stage: &mut Stage, word: ExprId, dtype: DType) -> ExprId {
    let top_bits = stage.push(Expr::Constant(Scalar::from_bits(dtype, 0x8080_8080)));
    stage.apply(ScalarOp::Xor, &[word, top_bits])
}

/// Has the initializer compute what each column of a product by `weights` gains when its left side becomes `bytes`.
pub fn excess(graph: &mut Graph, id: StageId, product: &Stage, weights: ExprId, bytes: DType) -> Access {
    let (mut stage, rows) = (product.clone(), product.extents.len() - 2);
    stage.extents[rows] = Size::ONE;
    let [zero, shift] =
        [0, if bytes.is_signed() { -128 } else { 128 }].map(|n| stage.push(Expr::Constant(Scalar::int(DType::I32, n))));
    let inputs = vec![stage.apply(ScalarOp::Convert(DType::I32), &[weights])];
    stage.kind = Kind::Reduce(Fold { inputs, inits: vec![zero], combiner: Lambda::binary(ScalarOp::Add, DType::I32) });
    let sum = stage.push(Expr::Result(0));
    let buffer = graph.add_buffer(TensorType::new(DType::I32, &stage.extents), Place::State, INITIALIZER);
    let to = access(buffer, in_order(&stage.extents));
    stage.stores = vec![Store { to: to.clone(), value: stage.apply(ScalarOp::Mul, &[sum, shift]) }];
    stage.prune();
    graph.add_stage(Work { stage, block: INITIALIZER, origins: graph.stages[id].origins.clone() });
    to
}

/// Takes the [`excess`] from a product's sums, before its epilogue sees them.
pub fn correct(product: &mut Stage, excess: &Access) {
    product.rewrite(|stage, expr| {
        (*expr == Expr::Result(0)).then(|| {
            let terms = [Expr::Result(0), Expr::Load(excess.clone())].map(|term| stage.push(term));
            stage.apply(ScalarOp::Sub, &terms)
        })
    });
}
