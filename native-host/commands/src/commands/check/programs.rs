//! The programs of the check. Between them they reach each part of the GPU schedule.

pub struct Program {
    pub name: &'static str,
    /// StableHLO, in which `{n}` is a side of a matrix.
    pub text: &'static str,
    /// The share of the largest result by which any may differ.
    pub tolerance: f64,
    /// For one that is timed.
    pub work: Option<Work>,
}

/// The unit of a program's rate, and how much of that it does, given the side.
type Work = (&'static str, fn(f64) -> f64);

macro_rules! programs {
    ($($name:literal, $tolerance:literal, $work:expr;)*) => {
        &[$(Program { name: $name, text: include_str!(concat!($name, ".mlir")), tolerance: $tolerance, work: $work }),*]
    };
}

pub const ALL: &[Program] = programs![
    "copy", 0.0, Some(("GB/s", |n| 128.0 * n * n));
    "product-f32", 1e-5, Some(("GFLOP/s", |n| 2.0 * n * n * n));
    "product-f16", 1e-5, Some(("GFLOP/s", |n| 2.0 * n * n * n));
    "vector-times-matrix", 1e-5, Some(("GB/s", |n| 32.0 * n * n));
    "attention", 2e-3, Some(("GFLOP/s", |n| 512.0 * n * n));
    "functions", 1e-5, None;
    "integers", 0.0, None;
    "ordering", 0.0, None;
];
