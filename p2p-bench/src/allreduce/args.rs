//! The flags of `allreduce`. Those that nccl-tests has too are spelled as there.

use std::str::FromStr;
use std::time::Duration;

use clap::{ValueEnum, value_parser};
use sumcast_console::Format;
use sumcast_kernels::{DataType, ReduceOp};

use super::backends::Kind;
use crate::flags::{size, time};
use crate::results::OutputFlags;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What to measure, separated by commas [default: all that can run here]
    #[arg(long, alias = "backends", value_delimiter = ',')]
    pub backend: Vec<Kind>,

    #[command(flatten)]
    pub sweep: SweepArgs,

    /// The longest that connecting or one all-reduce may take
    #[arg(short = 'T', long, value_name = "TIME", default_value = "300s", value_parser = time)]
    pub timeout: Duration,

    /// Stay connected, and idle, for this long after each backend's last all-reduce
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = sumcast_units::parse_duration)]
    pub hold: Duration,

    /// How to print the results
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,

    #[command(flatten)]
    pub output: OutputFlags,

    #[command(flatten)]
    pub plugin: PluginArgs,
}

#[derive(Debug, clap::Args)]
pub struct SweepArgs {
    /// The first size, such as 4K or 32M [default: 32M, or the last size if that is less]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = size)]
    pub minbytes: Option<u64>,

    /// The last size [default: 32M, or the first size if that is more]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = size)]
    pub maxbytes: Option<u64>,

    /// Multiply the size by this at each step
    #[arg(short = 'f', long, value_name = "N", default_value = "2", value_parser = value_parser!(u32).range(2..))]
    pub stepfactor: u32,

    /// Add this to the size at each step instead
    #[arg(short = 'i', long, value_name = "SIZE", value_parser = size, conflicts_with = "stepfactor")]
    pub stepbytes: Option<u64>,

    /// Timed all-reduces of each size
    #[arg(short = 'n', long, value_name = "N", default_value = "20", value_parser = value_parser!(u32).range(1..))]
    pub iters: u32,

    /// Untimed all-reduces before those
    #[arg(
        short = 'w',
        long = "warmup_iters",
        alias = "warmup-iters",
        value_name = "N",
        default_value = "5"
    )]
    pub warmup_iters: u32,

    /// int8, uint8, int32, uint32, int64, uint64, half, float, double, bfloat16, f8e4m3, f8e5m2 or all
    #[arg(short = 'd', long, value_name = "TYPES", default_value = "float", value_delimiter = ',')]
    pub datatype: Vec<OrAll<DataType>>,

    /// sum, prod, max, min or all
    #[arg(short = 'o', long, value_name = "OPS", default_value = "sum", value_delimiter = ',')]
    pub op: Vec<OrAll<ReduceOp>>,

    /// Whether the result goes to a second buffer or over the input
    #[arg(long, default_value = "both")]
    pub placement: Placements,

    /// What the inputs of a sum of float, half or bfloat16 look like to a compressor
    #[arg(long, default_value = "random")]
    pub data: Data,

    /// Which results count as right
    #[arg(long, default_value = "any-order")]
    pub expect: Expect,

    #[command(flatten)]
    pub nccl_tests: crate::nccl_tests_flags::NcclTestsFlags,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Plugin backend")]
pub struct PluginArgs {
    /// The plugin's path, or the NAME of libnccl-net-NAME.so [default: NCCL_NET_PLUGIN]
    #[arg(long, value_name = "PATH|NAME")]
    pub plugin: Option<String>,

    /// The version of its CollNet table, 6 to 12 [default: its newest]
    #[arg(long, value_name = "VERSION", value_parser = value_parser!(u32).range(6..=12))]
    pub abi: Option<u32>,

    /// Which of its devices to use
    #[arg(long, value_name = "INDEX", default_value = "0")]
    pub net_device: usize,

    /// The most bytes in one iallreduce call
    #[arg(long, value_name = "SIZE", default_value = "2M", value_parser = size)]
    pub chunk: u64,

    /// The most calls in flight
    #[arg(long, value_name = "N", default_value = "8", value_parser = value_parser!(u32).range(1..))]
    pub window: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Placements {
    Both,
    OutOfPlace,
    InPlace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Data {
    /// Random bits, which do not shrink
    Random,
    /// Made-up gradients, with the precision that bf16 autocast leaves
    Gradients,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Expect {
    /// Inputs whose result is exact in any order. It may be rounded as by one of Sumcast's narrow wires
    AnyOrder,
    /// Inputs that round, and the bits of a fold in rank order that rounds once, as Sumcast promises
    LeftFold,
    /// The same, with the inputs and result of a float sum of 64 KiB or more rounded to bfloat16
    Bf16Wire,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OrAll<T> {
    All,
    One(T),
}

impl<T: FromStr<Err = sumcast_kernels::Error>> FromStr for OrAll<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(Self::All);
        }
        text.parse().map(Self::One).map_err(|error| format!("{error}, all"))
    }
}
