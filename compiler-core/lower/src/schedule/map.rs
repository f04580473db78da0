//! Maps, which also serve as a contraction's packing, and as the work before and after other stages.

use davit_ir::flow::{Access, Expr, Kind, Stage};
use davit_ir::kernel::Builder;

use super::loops::{Span, nest, with_lanes};
use super::scope::Body;
use super::vectorize::Vectors;
use super::{Context, batches, transpose};

pub fn emit(b: &mut Builder, cx: &mut Context, stage: &Stage, spans: &[Span]) {
    let Vectors { along, across, batch, .. } = cx.vectors(stage, spans);
    batches::emit(b, cx, stage, spans, &batch, |b, cx, stage, spans| {
        if let (Some((along, lanes)), Some((across, loads))) = (along, &across) {
            return transpose::emit(b, cx, stage, spans, [*across, along], lanes, loads);
        }
        let body = Body::new(b, cx, stage);
        nest(b, spans, along.as_slice(), &mut |b, pieces| {
            let (point, _) = with_lanes(b, pieces);
            body.at(&point).store(b);
        });
    });
}

/// What a stage does with its result, as a map that loads that from `held`.
pub fn epilogue(stage: &Stage, held: Access) -> Stage {
    let mut map = Stage { kind: Kind::Map, depth: Vec::new(), ..stage.clone() };
    for expr in map.exprs.iter_mut().filter(|expr| matches!(expr, Expr::Result(_))) {
        *expr = Expr::Load(held.clone());
    }
    map.prune();
    map
}
