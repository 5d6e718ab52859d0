//! The flags of nccl-tests that choose nothing here, so that its command lines run as they are.
//!
//! A value that asks for what p2p-bench does anyway is taken. One that asks for another measurement is
//! refused, since its figures would pass for that.

pub const HEADING: &str = "Flags of nccl-tests that change nothing";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct NcclTestsFlags {
    /// GPUs for each rank: 1
    #[arg(short = 'g', long, value_name = "N", help_heading = HEADING, value_parser = only(1, ONE_GPU))]
    ngpus: Option<u32>,

    /// Threads in each rank: 1
    #[arg(short = 't', long, value_name = "N", help_heading = HEADING, value_parser = only(1, ONE_GPU))]
    nthreads: Option<u32>,

    /// Any number: results are always checked, outside the timing
    #[arg(short = 'c', long, value_name = "N", help_heading = HEADING)]
    check: Option<u32>,

    /// Any number: a latency is always that of one operation, which is waited for
    #[arg(short = 'z', long, value_name = "N", help_heading = HEADING)]
    blocking: Option<u32>,

    /// Any number: each rank has one communicator to start
    #[arg(short = 'p', long = "parallel_init", value_name = "N", help_heading = HEADING)]
    parallel_init: Option<u32>,

    /// Any rank, or all: nothing that is measured here has a root
    #[arg(short = 'r', long, value_name = "RANK", help_heading = HEADING, allow_negative_numbers = true)]
    root: Option<String>,

    /// Operations in each iteration: 1
    #[arg(short = 'm', long = "agg_iters", value_name = "N", help_heading = HEADING, value_parser = only(1, "operations are not grouped"))]
    agg_iters: Option<u32>,

    /// Sweeps: 1
    #[arg(short = 'N', long = "run_cycles", value_name = "N", help_heading = HEADING, value_parser = only(1, "for more sweeps, run it again"))]
    run_cycles: Option<u32>,

    /// Whose time counts: 3, the slowest rank's
    #[arg(short = 'a', long, value_name = "N", help_heading = HEADING, value_parser = only(3, "the slowest rank's time always counts"))]
    average: Option<u32>,

    /// Launches of a CUDA graph: 0
    #[arg(short = 'G', long, value_name = "N", help_heading = HEADING, value_parser = only(0, "nothing is captured in a CUDA graph"))]
    cudagraph: Option<u32>,

    /// Whether to register buffers with NCCL: 0
    #[arg(short = 'R', long = "local_register", value_name = "N", help_heading = HEADING, value_parser = only(0, "no buffer is registered with NCCL"))]
    local_register: Option<u32>,

    /// Whether to report the CPU's time in place of the clock's: 0
    #[arg(short = 'C', long = "report_cputime", value_name = "N", help_heading = HEADING, value_parser = only(0, "times are always the clock's"))]
    report_cputime: Option<u32>,
}

const ONE_GPU: &str = "start one rank for each GPU";

fn only(value: u32, reason: &'static str) -> impl Fn(&str) -> Result<u32, String> + Clone {
    move |text| match text.trim().parse() == Ok(value) {
        true => Ok(value),
        false => Err(format!("{reason}, so give {value} or leave the flag out")),
    }
}
