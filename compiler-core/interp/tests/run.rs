//! What the importer's tests do not reach: long sums, tensors larger than memory, and wrong arguments.

use davit_ir::tensor::parse;
use davit_ir::{Fault, Result};

/// Runs `body`, in which `%x` is one `f32`, and gives `%y`, whose type is `shape` and `f32`.
fn run(body: &str, shape: &str, input: &[u8]) -> Result<Vec<f32>> {
    let text = format!("func \"f\"(%x \"x\": f32) -> (\"y\": {shape}f32) {{ {body} return %y }}");
    let outputs = davit_interp::run(&parse(&text, Vec::new()).unwrap(), 0, &[], &[&[]], &[input])?;
    Ok(outputs[0].1.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
}

#[test]
fn long_sums_do_not_drift() {
    let operands = "%many = view %x [] : 1000000xf32  %zero = splat 0 : f32  %one = splat 1 : f32";
    let add = "(f32, f32) { $2 = add $0, $1; $2 }";
    for sum in [
        format!("%y = reduce %many, %zero axes 1 {add} : f32"),
        format!("%all = scan %many, %zero {add} : 1000000xf32  %y = view %all [999999] : f32"),
        "%y = contract %many, %one [i0] [] depth [1000000] : f32".to_owned(),
    ] {
        assert_eq!(run(&format!("{operands} {sum}"), "", &0.1f32.to_le_bytes()), Ok(vec![100_000.0]), "{sum}");
    }
}

#[test]
fn a_broadcast_takes_no_memory_until_it_is_written() {
    let (huge, two) = ("%huge = view %x [] : 16777216x16777216xf32", 2f32.to_le_bytes());
    assert_eq!(run(&format!("{huge} %y = view %huge [i0, 7] : 2xf32"), "2x", &two), Ok(vec![2.0, 2.0]));
    let error = run(&format!("{huge} %y = neg %huge : 16777216x16777216xf32"), "16777216x16777216x", &two).unwrap_err();
    assert_eq!(error.fault, Fault::Limit);
}

#[test]
fn a_sort_ends_whatever_its_comparator() {
    let body = "%all = iota [i0] : 100xf32  %y = sort %all (f32, f32) { $2 = ne $0, $1; $2 } : 100xf32";
    let mut sorted = run(body, "100x", &[0; 4]).unwrap();
    sorted.sort_by(f32::total_cmp);
    assert_eq!(sorted, (0..100u8).map(f32::from).collect::<Vec<_>>());
}

#[test]
fn an_input_of_the_wrong_size_is_refused() {
    let error = run("%y = neg %x : f32", "", &[0; 8]).unwrap_err();
    assert_eq!(error.message, "input 0 is f32, which takes 4 bytes, not 8");
}
