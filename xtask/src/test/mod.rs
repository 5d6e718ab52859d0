//! `cargo xtask test`: runs the suites and sums them up.

pub mod executables;
mod lints;
mod neon;
mod python;
mod rdma;
mod selection;
mod suites;
mod valgrind;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::suites::{Runner, Suite};
use crate::workspace::Workspace;

#[derive(clap::Args)]
pub struct Options {
    /// The suites to run; all by default
    #[arg(value_name = "SUITE", ignore_case = true)]
    suites: Vec<Suite>,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Passed(String),
    Failed(String),
    Skipped(&'static str),
}

pub fn run(options: &Options) -> Result<()> {
    let named = !options.suites.is_empty();
    let suites = if named { &options.suites } else { Suite::value_variants() };
    let in_ci = std::env::var("CI").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    let obstacles = Vec::from_iter(suites.iter().map(|&suite| (suite, suite.obstacle())));
    let runnable = obstacles.iter().filter(|(_, obstacle)| obstacle.is_none());
    let workspace = Workspace::find()?;
    let mut runner = Runner::new(&workspace, &Vec::from_iter(runnable.map(|&(suite, _)| suite)));

    let mut outcomes = Vec::new();
    for (suite, obstacle) in obstacles {
        eprintln!("\n=== {suite} ===");
        let start = Instant::now();
        let outcome = match obstacle {
            Some(obstacle) => blocked(suite, obstacle, in_ci),
            None => runner
                .run(suite)
                .map_or_else(|error| Outcome::Failed(format!("{error:#}")), Outcome::Passed),
        };
        outcomes.push((suite, outcome, start.elapsed()));
    }

    println!();
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for (suite, outcome, time) in &outcomes {
        let (count, word, detail) = match outcome {
            Outcome::Passed(detail) => (&mut passed, "ok", detail.as_str()),
            Outcome::Failed(detail) => (&mut failed, "FAILED", detail.as_str()),
            Outcome::Skipped(detail) => (&mut skipped, "skipped", *detail),
        };
        *count += 1;
        println!("{:<12} {word:<8} {:>4} s  {detail}", suite.to_string(), time.as_secs());
    }
    println!("suites: {passed} passed, {failed} failed, {skipped} skipped");
    ensure!(failed == 0, "{failed} of {} suites failed", outcomes.len());
    ensure!(passed > 0, "no suite could run");
    Ok(())
}

fn blocked(suite: Suite, obstacle: &'static str, in_ci: bool) -> Outcome {
    if in_ci && suite != Suite::Gpu {
        Outcome::Failed(format!("{obstacle}, and CI=true allows no skipping"))
    } else {
        Outcome::Skipped(obstacle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ci_skips_only_the_gpu() {
        assert_eq!(blocked(Suite::Root, "why", false), Outcome::Skipped("why"));
        assert_eq!(blocked(Suite::Gpu, "why", true), Outcome::Skipped("why"));
        assert!(matches!(blocked(Suite::Root, "why", true), Outcome::Failed(_)));
    }
}
