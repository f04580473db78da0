//! A program that applies every scalar op to one type.

use davit_ir::scalar::{Comparison, Scalar, ScalarOp};
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Result, TensorType};

use crate::generate::Sample;

/// Each result is named after its op. The inputs mix small numbers with bits of any kind.
pub fn every_op(dtype: DType, length: u64) -> Sample {
    let input = |number: u64| {
        let mut bytes = vec![0; (length * dtype.bytes()) as usize];
        for position in 0..length {
            let bits = (position + 1 + number * length).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(21);
            let small = Scalar::float(dtype, (bits % 41) as f64 / 4.0 - 5.0);
            let value = if bits >> 40 & 3 == 0 { Scalar::from_bits(dtype, bits) } else { small };
            value.write(&mut bytes, position as usize);
        }
        bytes
    };
    let mut b = Builder::default();
    let outputs = results(&mut b, TensorType::new(dtype, &[length.into()])).expect("each op takes its operands");
    b.finish_function("main", vec!["x".into(), "y".into()], outputs, Vec::new());
    Sample::new(b.finish(), vec![input(0), input(1)])
}

fn results(b: &mut Builder, ty: TensorType) -> Result<Vec<(String, Value)>> {
    let (dtype, x, y) = (ty.dtype, b.param(ty.clone())?, b.param(ty)?);
    let (three, less) = (b.splat_like(x, 3.0)?, b.apply(ScalarOp::Compare(Comparison::Lt), &[x, y])?);
    let mut outputs = Vec::new();
    for op in ScalarOp::untyped().filter(|op| op.result(&vec![dtype; op.arity()]).is_ok()) {
        outputs.push((op.to_string(), b.apply(op, &[x, y, x][..op.arity()])?));
        if op.arity() == 2 {
            outputs.push((format!("{op} by 3"), b.apply(op, &[x, three])?));
        }
    }
    for to in DType::ALL {
        let (yes, no) = (b.convert(x, to)?, b.convert(y, to)?);
        outputs.push((format!("convert.{to}"), yes));
        // The flags come from lanes of another width.
        outputs.push((format!("select of {to}"), b.apply(ScalarOp::Select, &[less, yes, no])?));
    }
    Ok(outputs)
}
