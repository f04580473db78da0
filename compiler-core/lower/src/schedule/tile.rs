//! The tile operation, spelled out. This defines it, and serves wherever the back end has no routine for its types.

use davit_ir::index::Index;
use davit_ir::kernel::{Address, Builder, Run, Statement, Tile, Value};
use davit_ir::scalar::{Scalar, ScalarOp};
use davit_ir::{DType, Size};

use super::{Context, routines};
use crate::legalize;

/// A loop along the depth, before it is computed as a [`Run`].
#[derive(Clone)]
pub struct Steps {
    pub count: Index,
    pub stride: Size,
}

impl Steps {
    pub fn run(&self, b: &mut Builder) -> Run {
        Run { count: b.index(&self.count), stride: b.size(self.stride) }
    }
}

/// Each element of both sides holds `parts` integers, and each step sums as many products.
/// Columns past the panel's stride are those of the following panels, which are `panel_steps` deep. The
/// tile's depth is given as steps too, of which only the outermost that are several may be open.
pub fn emit(b: &mut Builder, cx: &Context, tile: Tile, [outer, inner]: &[Steps; 2], parts: u64, panel_steps: Size) {
    if routines::tile(b, cx, &tile, parts, panel_steps) {
        return;
    }
    let (dtype, narrow, pairs) = (cx.element(tile.sums.memory), cx.element(tile.panel.memory), parts == 2);
    let lanes = tile.lanes;
    let columns: Vec<i64> = (0..tile.columns as i64).step_by(lanes as usize).collect();
    let rows = 0..tile.rows.len() as i64;
    let places: Vec<i64> =
        rows.flat_map(|row| columns.iter().map(move |column| row * tile.sums_stride as i64 + column)).collect();

    let zero = b.constant(Scalar::zero(dtype));
    let zero = b.splat(zero, lanes);
    let sums: Vec<_> = places.iter().map(|_| b.variable(zero)).collect();

    b.repeat(&outer.count, |b, i| {
        b.repeat(&inner.count, |b, j| {
            let (step, along) = (i.clone() * inner.count.range().1 + j.clone(), i * outer.stride + j * inner.stride);
            let widened = |b: &mut Builder, column: i64| {
                let width = tile.panel_stride as i64;
                let place = (step.clone() + panel_steps * (column / width)) * width + column % width;
                let stored = load(b, tile.panel, place, lanes);
                if !pairs {
                    return legalize::apply(b, cx.machine, ScalarOp::Convert(dtype), &[stored], narrow);
                }
                let halves = b.relane(stored, if narrow == DType::I16 { DType::I8 } else { DType::I16 });
                b.apply(ScalarOp::Convert(DType::I16), &[halves])
            };
            // A vector is loaded just before its first use. Engines keep that order, and one row's sums leave no
            // registers for a whole step of the panel.
            let mut panel = vec![None; columns.len()];
            for (&row, sums) in tile.rows.iter().zip(sums.chunks(columns.len())) {
                let element = load(b, row, along.clone(), 1);
                let element = b.splat(element, lanes);
                for ((&sum, &column), loaded) in sums.iter().zip(&columns).zip(&mut panel) {
                    let vector = *loaded.get_or_insert_with(|| widened(b, column));
                    let so_far = b.read(sum);
                    let next = multiply_add(b, element, vector, so_far, parts);
                    b.assign(sum, next);
                }
            }
            if let Some((address, stride)) = tile.prefetch {
                let ahead = match b.as_constant(stride) {
                    Some(stride) => step * stride.to_int(),
                    None => {
                        let factors = [b.index(&step), stride];
                        Index::value(b.apply(ScalarOp::Mul, &factors).0 as usize, 0, i32::MAX)
                    }
                };
                let address = past(b, address, ahead);
                b.push(Statement::Prefetch(address));
            }
        });
    });
    // Last, so that the error of a long sum grows with the length of a block, not of the whole.
    b.when(tile.accumulate, |b| {
        for (&sum, &place) in sums.iter().zip(&places) {
            let terms = [b.read(sum), load(b, tile.sums, Index::constant(place), lanes)];
            let total = b.apply(ScalarOp::Add, &terms);
            b.assign(sum, total);
        }
    });
    for (&sum, &place) in sums.iter().zip(&places) {
        let (address, value) = (past(b, tile.sums, Index::constant(place)), b.read(sum));
        b.store(address, value);
    }
}

pub fn past(b: &mut Builder, address: Address, distance: Index) -> Address {
    let start = Index::value(address.index.0 as usize, 0, i64::MAX / 2) + address.offset as i64;
    b.address(address.memory, &(start + distance))
}

fn load(b: &mut Builder, address: Address, distance: Index, lanes: u64) -> Value {
    let address = past(b, address, distance);
    b.load(address, lanes, b.level())
}

fn multiply_add(b: &mut Builder, x: Value, y: Value, sum: Value, parts: u64) -> Value {
    if b.ty(sum).dtype.is_float() {
        return b.apply(ScalarOp::MulAdd, &[x, y, sum]);
    }
    if parts == 4 {
        return b.dot_quads([y, x, sum]);
    }
    let product = if parts == 2 {
        let x = b.relane(x, DType::I16);
        b.dot_pairs(x, y)
    } else {
        b.apply(ScalarOp::Mul, &[x, y])
    };
    b.apply(ScalarOp::Add, &[sum, product])
}
