//! Models with inputs, for each kind of kernel and command.

use davit_driver::{Model, Request, Source};
use davit_ir::scalar::Scalar;
use davit_ir::{ConstantData, DType, FixedType, Result, SourceId, Sources};
use davit_tests::generate::Sample;

/// A model's text, as the only source.
pub struct Text<'a>(pub &'a str);

impl Sources for Text<'_> {
    fn read(&self, _: SourceId, offset: u64, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&self.0.as_bytes()[offset as usize..][..into.len()]);
        Ok(())
    }
}

/// Floats are quarters from -2 to 2, and integers any byte.
fn numbers(ty: &FixedType, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; ty.bytes() as usize];
    for n in 0..ty.elements() {
        let byte = ((n + seed) * (n + 3)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56;
        let quarter = || Scalar::float(ty.dtype, (byte % 17) as f64 / 4.0 - 2.0);
        let value = if ty.dtype.is_float() { quarter() } else { Scalar::int(ty.dtype, i128::from(byte) - 128) };
        value.write(&mut bytes, n as usize);
    }
    bytes
}

fn sample(text: &str) -> Sample {
    let source = Source { id: SourceId(0), name: "model".into(), bytes: text.len() as u64 };
    let mut program = Model::import(&Text(text), Request::new(source)).unwrap().program;
    for constant in &mut program.constants {
        let mut bytes = Vec::new();
        let mut keep = |piece: &[u8]| {
            bytes.extend(piece);
            Ok(())
        };
        davit_driver::stream_constant(&Text(text), constant, &mut keep).unwrap();
        constant.data = ConstantData::Bytes(bytes);
    }
    let inputs =
        program.functions[0].signature.inputs.iter().zip(1..).map(|(port, seed)| numbers(&port.fixed().unwrap(), seed));
    let inputs = inputs.collect();
    Sample::new(program, inputs)
}

fn literal(ty: &str) -> String {
    let (shape, dtype) = ty.rsplit_once('x').unwrap();
    let shape: Vec<u64> = shape.split('x').map(|extent| extent.parse().unwrap()).collect();
    let bytes = numbers(&FixedType::new(DType::from_name(dtype).unwrap(), &shape), 7);
    let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("stablehlo.constant dense<\"0x{digits}\"> : tensor<{ty}>")
}

/// `op` on an input `%x` and on `%w`, which is a constant or another input. The types are given as in `2x3xf32`.
fn binary(op: &str, [x, w, y]: [&str; 3], constant: bool) -> Sample {
    let (input, weights) = match constant {
        true => (String::new(), format!("%w = {}", literal(w))),
        false => (format!(", %w: tensor<{w}>"), String::new()),
    };
    sample(&format!(
        "func.func @main(%x: tensor<{x}>{input}) -> tensor<{y}> {{
           {weights}
           %y = {op} : (tensor<{x}>, tensor<{w}>) -> tensor<{y}>
           return %y : tensor<{y}>
         }}"
    ))
}

pub fn matmul([m, k, n]: [u64; 3], [x, w, y]: [&str; 3], constant: bool) -> Sample {
    let types = [format!("{m}x{k}x{x}"), format!("{k}x{n}x{w}"), format!("{m}x{n}x{y}")];
    binary("stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]", types.each_ref().map(|ty| &ty[..]), constant)
}

fn convolution(channels: u64, [x, w, y]: [&str; 3]) -> Sample {
    let op = "stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], \
              window = {pad = [[1, 1], [1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}";
    binary(op, [&format!("1x9x7x{channels}x{x}"), &format!("3x3x{channels}x21x{w}"), &format!("1x9x7x21x{y}")], true)
}

/// Bytes times codes of 4 bits, both with a scale for each 32 steps.
fn codes() -> Sample {
    let [w, scales] = ["64x21xi32", "2x21xf32"].map(literal);
    sample(&format!(
        "func.func @main(%x: tensor<7x64xi8>, %s: tensor<7x2xf32>) -> tensor<7x21xf32> {{
           %w = {w}
           %t = {scales}
           %mask = stablehlo.constant dense<15> : tensor<64x21xi32>
           %zero = stablehlo.constant dense<8.0> : tensor<64x21xf32>
           %0 = stablehlo.broadcast_in_dim %s, dims = [0, 1] : (tensor<7x2xf32>) -> tensor<7x2x32xf32>
           %1 = stablehlo.reshape %0 : (tensor<7x2x32xf32>) -> tensor<7x64xf32>
           %2 = stablehlo.convert %x : (tensor<7x64xi8>) -> tensor<7x64xf32>
           %left = stablehlo.multiply %2, %1 : tensor<7x64xf32>
           %3 = stablehlo.broadcast_in_dim %t, dims = [0, 2] : (tensor<2x21xf32>) -> tensor<2x32x21xf32>
           %4 = stablehlo.reshape %3 : (tensor<2x32x21xf32>) -> tensor<64x21xf32>
           %5 = stablehlo.and %w, %mask : tensor<64x21xi32>
           %6 = stablehlo.convert %5 : (tensor<64x21xi32>) -> tensor<64x21xf32>
           %7 = stablehlo.subtract %6, %zero : tensor<64x21xf32>
           %right = stablehlo.multiply %7, %4 : tensor<64x21xf32>
           %y = stablehlo.dot_general %left, %right, contracting_dims = [1] x [0]
               : (tensor<7x64xf32>, tensor<64x21xf32>) -> tensor<7x21xf32>
           return %y : tensor<7x21xf32>
         }}"
    ))
}

/// Many of the indices are out of range, and clamped.
fn gather() -> Sample {
    let op = "\"stablehlo.gather\"(%x, %w) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], \
              collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, \
              slice_sizes = array<i64: 1, 19>}>";
    binary(op, ["90x19xf32", "23x1xi64", "23x19xf32"], false)
}

const SOFTMAX: &str = "func.func @main(%x: tensor<7x45xf32>) -> tensor<7x45xf32> {
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %least) applies stablehlo.maximum across dimensions = [1]
      : (tensor<7x45xf32>, tensor<f32>) -> tensor<7xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0] : (tensor<7xf32>) -> tensor<7x45xf32>
  %2 = stablehlo.subtract %x, %1 : tensor<7x45xf32>
  %3 = stablehlo.exponential %2 : tensor<7x45xf32>
  %4 = stablehlo.reduce(%3 init: %zero) applies stablehlo.add across dimensions = [1]
      : (tensor<7x45xf32>, tensor<f32>) -> tensor<7xf32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0] : (tensor<7xf32>) -> tensor<7x45xf32>
  %6 = stablehlo.divide %3, %5 : tensor<7x45xf32>
  return %6 : tensor<7x45xf32>
}";

/// Multiplies by a matrix three times.
const LOOP: &str = "func.func @main(%x: tensor<5x11xf32>, %w: tensor<11x11xf32>) -> tensor<5x11xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %last:2 = stablehlo.while(%n = %zero, %y = %x) : tensor<i32>, tensor<5x11xf32> cond {
    %more = stablehlo.compare LT, %n, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %n, %one : tensor<i32>
    %z = stablehlo.dot_general %y, %w, contracting_dims = [1] x [0]
        : (tensor<5x11xf32>, tensor<11x11xf32>) -> tensor<5x11xf32>
    stablehlo.return %next, %z : tensor<i32>, tensor<5x11xf32>
  }
  return %last#1 : tensor<5x11xf32>
}";

pub fn assorted() -> Vec<(&'static str, Sample)> {
    vec![
        ("matmul", matmul([13, 37, 71], ["f32"; 3], true)),
        ("matmul_of_inputs", matmul([19, 23, 67], ["f32"; 3], false)),
        ("matvec", matmul([1, 131, 33], ["f32"; 3], true)),
        ("matmul_f16", matmul([7, 29, 35], ["f16", "f16", "f32"], true)),
        ("matmul_bf16", matmul([7, 29, 35], ["bf16", "bf16", "f32"], true)),
        ("matmul_i8", matmul([13, 44, 37], ["i8", "i8", "i32"], true)),
        ("matmul_u8", matmul([7, 52, 19], ["ui8", "i8", "i32"], false)),
        ("deep_i8", matmul([35, 1100, 100], ["i8", "i8", "i32"], true)),
        ("deep_u8_of_inputs", matmul([32, 136, 20], ["ui8", "i8", "i32"], false)),
        ("deep_bf16", matmul([18, 70, 67], ["bf16", "bf16", "f32"], true)),
        ("deep_bf16_of_inputs", matmul([32, 64, 48], ["bf16", "bf16", "f32"], false)),
        ("convolution_bf16", convolution(12, ["bf16", "bf16", "f32"])),
        ("matvec_i8", matmul([1, 40, 256], ["i8", "i8", "i32"], true)),
        ("convolution", convolution(12, ["f32"; 3])),
        ("convolution_u8", convolution(12, ["ui8", "i8", "i32"])),
        ("convolution_of_colours", convolution(3, ["ui8", "i8", "i32"])),
        ("codes", codes()),
        ("softmax", sample(SOFTMAX)),
        ("gather", gather()),
        ("loop", sample(LOOP)),
    ]
}
