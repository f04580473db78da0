//! What a compilation may be asked for. Messages name the options as the command line spells them, so that is here too.

use std::num::ParseIntError;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use davit_ir::size::MAX_OPEN;

use crate::arrays::Array;

#[derive(Args, Default)]
#[command(next_help_heading = "Model options")]
pub struct Options {
    /// The function to use: main, or the only public one, unless given. compile takes several
    #[arg(long = "entry", value_name = "NAME")]
    pub entries: Vec<String>,
    /// The extent of a dimension, such as seq=128, or its bounds, such as seq=1..512. With seq=16,64,128 each gets an
    /// entry point. compile leaves the other dimensions open, for each call to choose
    #[arg(long = "dim", value_name = "NAME=N", value_parser = named_extents)]
    pub dims: Vec<(String, Extents)>,
    /// The whole shape of an input, such as x=2x3. If it is given several times, each gets an entry point
    #[arg(long = "shape", value_name = "INPUT=SHAPE", value_parser = named_shape)]
    pub shapes: Vec<(String, Vec<u64>)>,
    /// A .safetensors or .npz file, or the .json index of shards. Each tensor binds the input of its name as a constant
    #[arg(long, value_name = "FILE")]
    pub weights: Vec<PathBuf>,
    /// Weights that are in memory, by name.
    #[arg(skip)]
    pub arrays: Vec<(String, Array)>,
    /// Fail a call in which an index of an ONNX model is out of range, rather than take the nearest element
    #[arg(long)]
    pub check_indices: bool,
    /// On a CPU that multiplies bf16, round both sides of f32 products by weights to it. Sums stay f32
    #[arg(long)]
    pub bf16_products: bool,
    /// Whether native code uses the tuned microkernels
    #[arg(long, value_enum, default_value_t)]
    pub ukernels: Microkernels,
    /// Have the target vm check the kernels of another target, such as a GPU's
    #[arg(long, value_name = "TARGET")]
    pub schedule: Option<String>,
    #[command(flatten)]
    pub rocm: Rocm,
}

#[derive(Clone)]
pub enum Extents {
    Each(Vec<u64>),
    /// Both ends are included.
    Between(u64, u64),
}

impl Options {
    pub fn check_schedule(&self, targets: &[String]) -> davit_ir::Result<()> {
        let checks = targets.iter().any(|target| target == "vm");
        davit_ir::ensure!(checks || self.schedule.is_none(), "--schedule goes with --target vm");
        Ok(())
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "ROCm options")]
pub struct Rocm {
    #[command(flatten)]
    pub libraries: DeviceLibraries,
    /// Link no device library, and use Davit's own math functions
    #[arg(long, conflicts_with_all = ["rocm_path", "rocm_device_lib_path", "approx_sqrt"])]
    pub no_device_libs: bool,
    /// [default: 64 on CDNA, 32 on RDNA]
    #[arg(long, value_name = "N", value_parser = number_among::<u64>(&["32", "64"]))]
    pub wavefront_size: Option<u64>,
    /// [default: 5]
    #[arg(long, value_name = "N", value_parser = number_among::<u32>(&["4", "5", "6"]))]
    pub code_object_version: Option<u32>,
    /// Treat f32 denormals as zero
    #[arg(long)]
    pub flush_denormals: bool,
    /// Assume that no value is NaN, and that no math function meets an infinity
    #[arg(long)]
    pub finite_math: bool,
    /// Allow less accurate division and math functions
    #[arg(long)]
    pub unsafe_math: bool,
    /// Allow an f32 square root that is not correctly rounded
    #[arg(long)]
    pub approx_sqrt: bool,
    /// Both --finite-math and --unsafe-math
    #[arg(long)]
    pub fast_math: bool,
}

#[derive(Args, Clone, Debug, Default)]
pub struct DeviceLibraries {
    /// A ROCm installation to take the device libraries from
    #[arg(long, value_name = "DIR")]
    pub rocm_path: Option<PathBuf>,
    /// The folder that holds ocml.bc and the other device libraries
    #[arg(long, value_name = "DIR")]
    pub rocm_device_lib_path: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Microkernels {
    #[default]
    All,
    None,
}

fn number_among<T>(choices: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = ParseIntError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(choices).try_map(|digits| digits.parse())
}

fn named_shape(text: &str) -> Result<(String, Vec<u64>), &'static str> {
    named_numbers(text, 'x').ok_or("expected an input's name and its shape, such as x=2x3")
}

fn named_extents(text: &str) -> Result<(String, Extents), &'static str> {
    const EXPECTED: &str = "expected a dimension's name and its extents, such as seq=128, seq=16,64 or seq=1..512";
    let Some((name, (min, max))) = text.rsplit_once('=').and_then(|(name, rest)| Some((name, rest.split_once("..")?)))
    else {
        return named_numbers(text, ',').map(|(name, each)| (name, Extents::Each(each))).ok_or(EXPECTED);
    };
    let bound =
        |digits: &str, otherwise| if digits.is_empty() { Ok(otherwise) } else { digits.parse().or(Err(EXPECTED)) };
    match (bound(min, 0)?, bound(max, MAX_OPEN)?) {
        (min, max) if min.max(max) > MAX_OPEN => Err("a bound must be under 2^31"),
        (min, max) if min > max => Err("the lower bound comes first, as in seq=1..512"),
        (min, max) => Ok((name.to_owned(), Extents::Between(min, max))),
    }
}

fn named_numbers(text: &str, separator: char) -> Option<(String, Vec<u64>)> {
    let (name, numbers) = text.rsplit_once('=')?;
    let numbers = numbers.split_terminator(separator).map(|number| number.parse().ok());
    Some((name.to_owned(), numbers.collect::<Option<_>>()?))
}
