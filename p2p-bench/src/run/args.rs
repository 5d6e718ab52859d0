//! The flags of `run`. Those that BenchP2P has too are spelled as there, and the short ones as in nccl-tests.
//!
//! None has a default in clap, so that the command line can override a plan flag by flag.

use std::path::PathBuf;

use clap::value_parser;
use sumcast_console::Format;

use crate::backends::Kind;
use crate::engines::Home;
use crate::flags::{MethodFlags, choice, size};
use crate::nccl_tests_flags::NcclTestsFlags;
use crate::network::NetworkFlags;
use crate::results::OutputFlags;
use crate::transfer::{Device, Direction, Operation};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Args {
    /// A TOML file whose keys are these flags. Flags that are also given here win
    #[arg(value_name = "PLAN")]
    pub plan: Option<PathBuf>,

    /// The same, as a flag
    #[arg(long = "plan", value_name = "PLAN", conflicts_with = "plan", hide = true)]
    pub plan_flag: Option<PathBuf>,

    /// What to measure, separated by commas [default: all that can run here]
    #[arg(long, alias = "backend", value_name = "NAMES", value_delimiter = ',', value_parser = choice::<Kind>())]
    pub backends: Vec<Kind>,

    /// Block sizes, such as 8,4K,4M [default: 8, then 64 to 64M in steps of 4]
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = size)]
    pub sizes: Vec<u64>,

    /// The first size of a sweep, which replaces --sizes
    #[arg(short = 'b', long, alias = "minbytes", value_name = "SIZE", value_parser = size)]
    pub size_min: Option<u64>,

    /// Its last size
    #[arg(short = 'e', long, alias = "maxbytes", value_name = "SIZE", value_parser = size)]
    pub size_max: Option<u64>,

    /// What it multiplies the size by [default: 2]
    #[arg(short = 'f', long, alias = "stepfactor", value_name = "N", value_parser = value_parser!(u64).range(2..))]
    pub size_step_factor: Option<u64>,

    /// Blocks in one transfer; a list measures each [default: 1]
    #[arg(long, visible_alias = "num-blocks", value_name = "N", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=65_536))]
    pub batch_size: Vec<u32>,

    /// One or more operations [default: write, or send for mpi and nccl]
    #[arg(long, value_name = "OPS", value_delimiter = ',', value_parser = choice::<Operation>())]
    pub op_type: Vec<Operation>,

    /// Whose memory [default: each that a backend can use]
    #[arg(long, value_name = "DEVICES", value_delimiter = ',', value_parser = choice::<Device>())]
    pub device: Vec<Device>,

    /// One or both of these [default: one-way]
    #[arg(long, value_name = "WAYS", value_delimiter = ',', value_parser = choice::<Direction>())]
    pub direction: Vec<Direction>,

    /// Use an engine's asynchronous calls even with one transfer in flight
    #[arg(long)]
    pub async_api: bool,

    /// Check everything and show what would be measured, then stop
    #[arg(long)]
    pub dry_run: bool,

    /// BenchP2P's; `run` never installs anything
    #[arg(long, hide = true)]
    pub skip_wheel_install: bool,

    #[command(flatten)]
    pub home: Home,

    /// How to print the results [default: text]
    #[arg(long)]
    pub format: Option<Format>,

    #[command(flatten)]
    pub output: OutputFlags,

    #[command(flatten)]
    pub method: MethodFlags,

    #[command(flatten)]
    pub network: NetworkFlags,

    #[command(flatten)]
    pub nccl_tests: NcclTestsFlags,
}

impl Args {
    /// These flags, and the plan's for those that are not given.
    pub fn over(mut self, plan: Self) -> Self {
        macro_rules! fill {
            ($is_unset:expr => $($($field:ident).+),*) => {$(
                if $is_unset(&self.$($field).+) {
                    self.$($field).+ = plan.$($field).+;
                }
            )*};
        }
        if self.sizes.is_empty() {
            fill!(Option::is_none => size_min, size_max, size_step_factor);
        }
        fill!(Vec::is_empty => backends, sizes, batch_size, op_type, device, direction);
        fill!(|flag: &bool| !flag => async_api, dry_run, output.overwrite);
        fill!(Option::is_none => home.engine_dir, format, output.output_dir);
        fill!(Option::is_none => method.iters, method.warmup_iters, method.repeats, method.duration);
        fill!(Option::is_none => method.window, method.timeout);
        fill!(Option::is_none => network.transport, network.interface, network.ib_hca);
        self
    }
}
