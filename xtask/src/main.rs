//! Builds, tests and benchmarks the workspace. It runs the products as processes.

#![forbid(unsafe_code)]

mod artefacts;
mod bench;
mod bundle;
mod chart;
mod cluster;
mod command;
mod conda;
mod deploy;
mod dist;
mod fuzz;
mod gpu;
mod images;
mod interrupt;
mod packages;
mod release;
mod report;
mod rig;
mod soak;
mod test;
mod vm;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use sumcast_console::command_line::{Shell, print_completions};

use crate::workspace::Workspace;

/// Builds, tests and benchmarks Sumcast
#[derive(Parser)]
#[command(name = "xtask", version, after_help = "Example:\n  cargo xtask test clippy plugin")]
enum Task {
    /// Build every release artefact, with all features, in target/release
    #[command(after_help = "Example:\n  cargo xtask build")]
    Build,
    /// Make a tarball, a .deb and a wheel, in target/dist
    #[command(after_help = "Example:\n  cargo xtask dist\n  pip install target/dist/sumcast-*.whl")]
    Dist(dist::Options),
    /// Run every check and test suite, or the named ones
    #[command(after_help = "Example:\n  cargo xtask test clippy plugin")]
    Test(test::Options),
    /// Measure speed on a cluster of capped network namespaces; needs root
    #[command(after_help = "Example:\n  cargo xtask bench link scaling --link 250M")]
    Bench(bench::Options),
    /// Check and time PyTorch on NCCL through the servers, on one GPU; needs root
    #[command(after_help = "Example:\n  cargo xtask gpu speed-4 --env NCCL_MIN_NCHANNELS=16")]
    Gpu(gpu::Options),
    /// Draw the README's chart of training steps, from the results of `gpu`
    #[command(after_help = "Example:\n  cargo xtask chart results.json -o docs/steps.svg")]
    Chart(chart::steps::Options),
    /// Run jobs while servers and ranks are killed, frozen and cut off; needs root
    #[command(after_help = "Example:\n  cargo xtask soak --duration 2h")]
    Soak(soak::Options),
    /// Fuzz the decoders of messages, handles and users' files
    #[command(after_help = "Example:\n  cargo xtask fuzz image-gen/recipes --duration 10m")]
    Fuzz(fuzz::Options),
    /// Pack xtask, the products and the network tools for a host that lacks them
    #[command(after_help = "Example:\n  cargo xtask bundle /tmp/sumcast\n  /tmp/sumcast/xtask gpu")]
    Bundle(bundle::Options),
    /// Run a command in a virtual machine that has two Soft-RoCE devices
    #[command(after_help = "Example:\n  cargo xtask vm -- rdma link")]
    Vm(vm::Options),
    /// Render the recipes in docker/, and build their images
    #[command(
        after_help = "Examples:\n  cargo xtask images server --save /tmp/images\n  cargo xtask images --check"
    )]
    Images(images::Options),
    /// Really build each of image-gen's components that Debian has the sources of; needs root
    #[command(after_help = "Example:\n  cargo xtask components wheels rdma")]
    Components(images::components::Options),
    #[command(subcommand, hide = true)]
    Helper(bench::cpu::Helper),
    /// Print shell completions
    #[command(after_help = "Example:\n  cargo xtask completions bash")]
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Build => {
            for path in release::build(&Workspace::find()?)?.all() {
                println!("{}", path.display());
            }
            Ok(())
        }
        Task::Dist(options) => dist::run(&options),
        Task::Test(options) => test::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Gpu(options) => gpu::run(&options),
        Task::Chart(options) => chart::steps::run(&options),
        Task::Soak(options) => soak::run(&options),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Bundle(options) => bundle::run(&options),
        Task::Vm(options) => vm::run(&options),
        Task::Images(options) => images::run(&options),
        Task::Components(options) => images::components::run(&options),
        Task::Helper(helper) => bench::cpu::help(&helper),
        Task::Completions { shell } => Ok(print_completions::<Task>(shell)?),
    }
}
