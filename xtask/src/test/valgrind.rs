//! The transports and the C tables under Memcheck, with the ranks and servers that they start.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::executables::{Executable, Tally};
use crate::packages;
use crate::workspace::Workspace;

/// Set it to run all of these test targets, which takes many times as long.
const WIDE: &str = "SUMCAST_TEST_VALGRIND_ALL";
/// Each test target, with the filters that CI has time for.
pub const SELECTION: [(&str, &[&str]); 2] = [
    ("transport", &["--skip=any_size"]),
    ("loopback", &["net::", "--skip=a_full_window", "a_listener_can_be", "a_rank_that_has_closed"]),
];
/// Memcheck replaces the allocator and the limit on descriptors, and would miss these deadlines.
const UNFIT: [&str; 5] =
    ["leaks_nothing", "out_of_descriptors", "abuse::", "rank_failures::", "frozen"];
const FLAGS: [&str; 8] = [
    "--quiet",
    "--trace-children=yes",
    // Or a thread that polls keeps the others from running.
    "--fair-sched=yes",
    "--leak-check=full",
    "--show-leak-kinds=definite",
    "--errors-for-leak-kinds=definite",
    "--read-inline-info=no",
    "--vgdb=no",
];

pub fn run(workspace: &Workspace, executables: &[Executable]) -> Result<String> {
    packages::install(&["valgrind"])?;
    let (logs, mut tally) = (tempfile::tempdir()?, Tally::default());
    for (name, filters) in SELECTION {
        let test = executables.iter().find(|test| test.name == name);
        let test = test.with_context(|| format!("there is no test target {name}"))?.command();
        let mut command = Command::new("valgrind");
        command.current_dir(&workspace.root).arg("--suppressions=xtask/src/test/valgrind.supp");
        // Tests kill their ranks and servers, so only the logs can tell of those.
        command.args(FLAGS).arg(format!("--log-file={}/%p", logs.path().display()));
        command.arg(test.get_program()).args(UNFIT.iter().flat_map(|part| ["--skip", part]));
        command.args(if std::env::var_os(WIDE).is_some() { &[] } else { filters });
        command.envs(test.get_envs().filter_map(|(name, value)| Some((name, value?))));
        tally.run(&mut command)?;
    }
    let (mut processes, mut faulty) = (0, 0);
    for log in fs::read_dir(logs.path())? {
        let complaints = fs::read_to_string(log?.path())?;
        eprint!("{complaints}");
        (processes, faulty) = (processes + 1, faulty + usize::from(!complaints.is_empty()));
    }
    ensure!(faulty == 0, "Memcheck found errors in {faulty} of {processes} processes");
    tally.verdict().map(|tests| format!("{tests} in {processes} processes"))
}
