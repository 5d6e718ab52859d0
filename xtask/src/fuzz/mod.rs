//! `cargo xtask fuzz`: each of bolero's targets for a while, under libFuzzer.

mod libfuzzer;
mod target;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use self::libfuzzer::Fuzzer;
use self::target::Target;
use crate::soak::parse_time;
use crate::workspace::Workspace;
use crate::{interrupt, packages};

#[derive(clap::Args)]
pub struct Options {
    /// A package, or one of its targets as in image-gen/recipes; all by default
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,

    /// How long to run each target
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_time)]
    duration: Duration,

    /// For the mutations [default: a new seed]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    seed: Option<u32>,

    /// Afterwards, renew each target's kept corpus from all that has been found
    #[arg(long, conflicts_with = "replay")]
    keep: bool,

    /// Build with AddressSanitizer, for targets that reach unsafe code
    #[arg(long)]
    sanitize: bool,

    /// Try only this input, which a failed run has left
    #[arg(long, value_name = "FILE", requires = "targets")]
    replay: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let workspace = Workspace::find()?;
    // bolero builds libFuzzer from its C++ source.
    packages::install(&["g++"])?;
    let targets = choose(&workspace, options)?;
    let seed = options.seed.map_or_else(|| getrandom::u32().map(|seed| seed.max(1)), Ok)?;
    let results = workspace.target.join(format!("results/fuzz-{seed}"));
    interrupt::catch()?;
    let mut failed = 0;
    for target in &targets {
        let outcome = Fuzzer::new(&workspace, target, &results).and_then(|fuzzer| {
            if let Some(input) = &options.replay {
                return fuzzer.replay(input).map(|()| "the input passes".to_owned());
            }
            let mut summary = fuzzer.fuzz(options.duration, seed)?;
            if options.keep {
                summary += &format!("; {} inputs kept", fuzzer.renew_kept_corpus()?);
            }
            Ok(summary)
        });
        interrupt::check()?;
        failed += usize::from(outcome.is_err());
        println!("{target}: {}", outcome.unwrap_or_else(|error| format!("FAILED: {error:#}")));
    }
    ensure!(failed == 0, "{failed} of {} targets failed", targets.len());
    Ok(())
}

fn choose(workspace: &Workspace, options: &Options) -> Result<Vec<Target>> {
    let wanted = &options.targets;
    let (mut targets, mut known) = (Vec::new(), Vec::new());
    for package in workspace.packages.iter().filter(|package| package.depends_on("bolero")) {
        known.push(package.name.clone());
        let is_named = |name: &String| name.split('/').next() == Some(&package.name);
        if wanted.is_empty() || wanted.iter().any(is_named) {
            targets.extend(target::build(workspace, package, options.sanitize)?);
        }
    }
    known.extend(targets.iter().map(Target::to_string));
    for name in wanted {
        ensure!(known.contains(name), "there is no target {name}; try {}", known.join(", "));
    }
    targets.retain(|target| {
        wanted.is_empty()
            || wanted.contains(&target.package)
            || wanted.contains(&target.to_string())
    });
    Ok(targets)
}
