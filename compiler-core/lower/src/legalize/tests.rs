//! Runs each expansion in the checking evaluator, and compares it with [`ScalarOp::eval`].

use davit_ir::DType::{self, *};
use davit_ir::kernel::{Array, Builder, Memory};
use davit_ir::machine::{Gpu, Machine, Shader};
use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::{self, *};

use super::{apply, register, storage};

const PLAIN: Machine = Machine { fma: false, f16_convert: false, rounding: false, index: I32, ..Machine::AVX2 };
const LANES: u64 = 4;

/// It has only words of 32 bits, unless a kernel has f64.
const SHADERS: Machine = Machine::for_gpu(Gpu {
    wave: 1,
    threads: 1,
    shared_bytes: 0,
    matrix: None,
    math_library: false,
    shader: Some(Shader {
        bindings: 8,
        page_bytes: 1 << 20,
        all_integers: false,
        doubles: true,
        special_values: false,
        subgroup: 1,
    }),
});

/// The greatest error of each function in units of the last place, in f32 and in f64. Every other op is exact.
fn bound(op: ScalarOp, dtype: DType) -> f64 {
    let (single, double) = match op {
        Rsqrt | Cbrt | Log | Log1p => (1.0, 1.0),
        Exp | Expm1 => (2.0, 2.0),
        Logistic | Sin | Cos | Atan2 => (3.0, 3.0),
        Tanh | Tan => (4.0, 4.0),
        Erf => (5.0, 5.0),
        Erfc => (12.0, 9.0),
        Pow => (4.0, 24.0),
        _ => return 0.0,
    };
    match dtype {
        F32 => single,
        F64 => double,
        F16 | BF16 => 1.0,
        _ => 0.0,
    }
}

/// One operand: a constant, or a column of values that the kernel loads.
enum Input {
    Constant(Scalar),
    Column(Vec<Scalar>),
}

impl Input {
    fn row(&self, row: usize) -> Scalar {
        match self {
            Input::Constant(scalar) => *scalar,
            Input::Column(column) => column[row % column.len()],
        }
    }
}

fn compiled(machine: &Machine, op: ScalarOp, inputs: &[Input], result: DType, rows: u64) -> Vec<Scalar> {
    let dtypes: Vec<DType> = inputs.iter().map(|input| input.row(0).dtype()).chain([result]).collect();
    let arrays: Vec<Array> = dtypes.iter().map(|&dtype| Array::new(storage(dtype), rows)).collect();
    let mut memory: Vec<Vec<u8>> = arrays.iter().map(|array| vec![0; array.bytes().typical() as usize]).collect();
    let mut b = Builder::new(machine.index, arrays);
    let first = b.tile_number(rows / LANES) * LANES as i64;
    let mut operands = Vec::new();
    for (number, input) in inputs.iter().enumerate() {
        (0..rows as usize).for_each(|row| input.row(row).write(&mut memory[number], row));
        let (address, held) = (b.address(Memory::Binding(number as u32), &first), register(dtypes[number]));
        let loaded = b.load(address, LANES, b.level());
        operands.push(match input {
            Input::Constant(scalar) => b.constant(Scalar::from_bits(held, scalar.bits())),
            Input::Column(_) => apply(&mut b, machine, Convert(held), &[loaded], storage(held)),
        });
    }
    let value = apply(&mut b, machine, op, &operands, dtypes[inputs.len() - 1]);
    let value = apply(&mut b, machine, Convert(storage(result)), &[value], register(result));
    let address = b.address(Memory::Binding(inputs.len() as u32), &first);
    let value = b.splat(value, LANES);
    b.store(address, value);
    let mut bindings: Vec<&mut [u8]> = memory.iter_mut().map(Vec::as_mut_slice).collect();
    let mut kernel = b.finish(op.to_string(), rows / LANES);
    if let Some(shader) = machine.shader() {
        kernel = crate::shader::fit_kernel(&kernel, machine, &shader).unwrap().0;
    }
    davit_interp::kernel::run(&kernel, &mut bindings).unwrap();
    (0..rows as usize).map(|row| Scalar::read(result, &memory[inputs.len()], row)).collect()
}

/// How many floats lie from one to the other. A NaN, an infinity or a zero's sign must match.
fn distance(got: Scalar, want: Scalar, may_flush: bool) -> f64 {
    let (x, y) = (got.to_f64(), want.to_f64());
    let bottom = 1.5 * if want.dtype() == F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    match () {
        _ if got == want || (x.is_nan() && y.is_nan()) => 0.0,
        _ if !want.dtype().is_float() || x.is_nan() || y.is_nan() || x.is_sign_negative() != y.is_sign_negative() => {
            f64::INFINITY
        }
        _ if may_flush && y != 0.0 && x.abs().max(y.abs()) < bottom => 0.0,
        _ => got.bits().abs_diff(want.bits()) as f64,
    }
}

/// Checks the op, if it takes these types, on `rows` rows and on each machine.
fn check(op: ScalarOp, inputs: &[Input], rows: usize) {
    let dtypes: Vec<DType> = inputs.iter().map(|input| input.row(0).dtype()).collect();
    let Ok(result) = op.result(&dtypes) else { return };
    let bound = bound(op, result);
    for machine in [Machine::AVX2, PLAIN, SHADERS] {
        let results = compiled(&machine, op, inputs, result, (rows as u64).next_multiple_of(LANES));
        let errors = results.into_iter().enumerate().map(|(row, got)| {
            let operands: Vec<Scalar> = inputs.iter().map(|input| input.row(row)).collect();
            (distance(got, op.eval(&operands), bound > 0.0), got, operands)
        });
        let (error, got, operands) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        let (want, fma, operands) = (op.eval(&operands), machine.fma, davit_ir::text::list(&operands));
        assert!(error <= bound, "{op} {operands} of {dtypes:?}, fma {fma}: {got} is {error} units from {want}");
    }
}

fn special_values(dtype: DType) -> Vec<Scalar> {
    let top = 1 << (dtype.bits() - 1);
    let patterns = [0, 1, 2, top - 1, top, top + 1, u64::MAX].map(|bits| Scalar::from_bits(dtype, bits));
    let sizes = [0.5, 1.0, 2.0, 3.0, 7.0, 8.0, 31.5, 64.0, 88.6, 255.0, 709.7, 65520.0, 2f64.powi(31), 2f64.powi(63)];
    let sizes = sizes.into_iter().chain([1e-30, 3e38, f64::MAX, f64::INFINITY]);
    let numbers = sizes.flat_map(|size| [size, -size]).map(|number| Scalar::float(dtype, number));
    let mut values: Vec<Scalar> = patterns.into_iter().chain(numbers).collect();
    values.sort();
    values.dedup();
    values
}

/// By turns any bits at all, a number of ordinary size, and one near a multiple of π/2 or near 1.
fn random_values(dtype: DType, count: usize, mut state: u64) -> Vec<Scalar> {
    let mut next = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        state ^ state >> 32
    };
    let value = |row: usize| {
        let (signed, scale) = (next() as i64 as f64 / i64::MAX as f64, f64::from(1 << (next() % 11)));
        match row % 8 {
            0 | 1 => Scalar::from_bits(dtype, next()),
            2 => Scalar::float(dtype, (signed * scale * scale).round() * std::f64::consts::FRAC_PI_2),
            3 => Scalar::float(dtype, 1.0 + signed / scale),
            _ => Scalar::float(dtype, signed * scale),
        }
    };
    (0..count).map(value).collect()
}

fn ops(arity: usize) -> impl Iterator<Item = ScalarOp> {
    let typed = DType::ALL.into_iter().flat_map(|to| [Convert(to), Bitcast(to)]);
    ScalarOp::untyped().chain(typed).filter(move |op| op.arity() == arity)
}

#[test]
fn unary_ops_are_within_their_bounds() {
    for (op, dtype) in ops(1).flat_map(|op| DType::ALL.map(|dtype| (op, dtype))) {
        let count = if op.is_function(dtype) && !dtype.is_half() { 8000 } else { 200 };
        let values = [special_values(dtype), random_values(dtype, count, 1)].concat();
        let rows = values.len();
        check(op, &[Input::Column(values)], rows);
    }
}

#[test]
fn binary_ops_are_within_their_bounds() {
    for (op, dtype) in ops(2).flat_map(|op| DType::ALL.map(|dtype| (op, dtype))) {
        let special = special_values(dtype);
        let repeated: Vec<Scalar> = special.iter().flat_map(|&x| vec![x; special.len()]).collect();
        let rows = repeated.len();
        check(op, &[Input::Column(repeated), Input::Column(special)], rows);
        let count = if matches!(op, Pow | Atan2) && dtype.is_float() { 4000 } else { 100 };
        let right = random_values(dtype, count + 1, 3).split_off(1);
        check(op, &[Input::Column(random_values(dtype, count, 2)), Input::Column(right)], count);
    }
}

#[test]
fn a_constant_operand_changes_no_result() {
    for op in [Min, Max, Pow, Div, Shl, ShrArithmetic] {
        for dtype in [I8, U32, I64, F32, F64] {
            let special = special_values(dtype);
            for &constant in &special {
                check(op, &[Input::Column(special.clone()), Input::Constant(constant)], special.len());
                check(op, &[Input::Constant(constant), Input::Column(special.clone())], special.len());
            }
        }
    }
}

#[test]
fn every_half_widens_exactly_and_every_tie_rounds_to_even() {
    for dtype in [F16, BF16] {
        let halves: Vec<Scalar> = (0..1 << 16).map(|bits| Scalar::from_bits(dtype, bits)).collect();
        let ties = halves.windows(2).step_by(7).map(|pair| (pair[0].to_f64() + pair[1].to_f64()) / 2.0);
        let near = |wide, nudge: f64| ties.clone().map(|tie| Scalar::float(wide, tie * nudge)).collect::<Vec<_>>();
        for values in [near(F32, 1.0), near(F64, 1.0 + 1e-12), near(F64, 1.0 - 1e-12)] {
            let rows = values.len();
            check(Convert(dtype), &[Input::Column(values)], rows);
        }
        check(Convert(F32), &[Input::Column(halves)], 1 << 16);
    }
}

#[test]
fn a_guard_on_a_constant_costs_nothing() {
    let mut b = Builder::new(I32, vec![Array::new(I32, 1)]);
    let address = b.address(Memory::Binding(0), &davit_ir::index::Index::constant(0));
    let operands = [b.load(address, 1, b.level()), b.int(7)];
    let quotient = apply(&mut b, &PLAIN, Div, &operands, I32);
    assert_eq!(quotient, b.apply(Div, &operands));
}
