//! `cargo xtask soak`: the plugin's soak test, for longer than its suite runs it.

use std::fs;
use std::os::unix::process::CommandExt as _;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use sumcast_units::parse_duration;

use crate::cluster::Process;
use crate::command::is_root;
use crate::test::executables;
use crate::workspace::Workspace;
use crate::{interrupt, packages};

/// For the last checks, each of which has a shorter deadline of its own.
const GRACE: Duration = Duration::from_mins(15);

#[derive(clap::Args)]
pub struct Options {
    /// How long jobs come and go
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = parse_time)]
    duration: Duration,

    /// Repeat the jobs and faults of an earlier run [default: a new seed]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(is_root(), "`xtask soak` makes network namespaces: run it as root");
    let workspace = Workspace::find()?;
    packages::install(packages::NAMESPACES)?;
    let tests = executables::build_packages(&workspace, &["nccl-net", "reduce-server"])?;
    let test = tests.iter().find(|test| test.name == "namespaces").context("no soak was built")?;

    let seed = options.seed.map_or_else(|| getrandom::u32().map(u64::from), Ok)?;
    let folder = workspace.target.join(format!("results/soak-{seed}"));
    fs::create_dir_all(&folder)?;
    let (log, report) = (folder.join("log.txt"), folder.join("report.txt"));
    eprintln!("Soaking with --seed {seed}; the log is {}", log.display());

    let mut command = test.command();
    command.args(["soak::soak", "--exact", "--ignored", "--no-capture"]).process_group(0);
    command.env("SUMCAST_TEST_SOAK_SEED", seed.to_string());
    command.env("SUMCAST_TEST_SOAK_TIME", format!("{}s", options.duration.as_secs()));
    // Each thread's cache of freed blocks fills slowly, which would look like a leak.
    command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    interrupt::catch()?;
    let mut soak = Process::start(&mut command, log, Some(&report))?;
    let mut shown = 0;
    let ended = interrupt::wait_until(Instant::now() + options.duration + GRACE, || {
        let finished = soak.has_finished();
        let text = fs::read_to_string(&report)?;
        print!("{}", text.get(shown..).unwrap_or_default());
        shown = text.len();
        finished
    });
    // Frozen processes would outlive a test that is cut short. It fails if none is left.
    let _ = killpg(Pid::from_raw(soak.id().try_into()?), Signal::SIGKILL);
    ensure!(ended?, soak.blame("the soak hung"));
    ensure!(fs::read_to_string(&report)?.contains(" 1 passed"), "the soak did not run");
    Ok(())
}

pub fn parse_time(text: &str) -> Result<Duration> {
    let time = parse_duration(text)?;
    let allowed = Duration::from_secs(1)..=Duration::from_hours(24 * 30);
    ensure!(allowed.contains(&time), "it must lie between a second and 30 days");
    Ok(time)
}
