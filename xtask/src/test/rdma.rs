//! The tests over real verbs: on this host's own RDMA port, or else on Soft-RoCE in a guest.

use std::time::Duration;

use anyhow::Result;

use super::executables::{Executable, Tally};
use crate::vm::{self, Vm};
use crate::workspace::Workspace;

/// The test targets that only this suite runs. Their tests are all marked as ignored.
pub const ONLY_RDMA: &str = "verbs";
/// The test targets that run over TCP in other suites, and over verbs here.
pub const ANY_TRANSPORT: [&str; 2] = ["transport", "steady_state"];
const PATIENCE: Duration = Duration::from_secs(30 * 60);

pub fn run(workspace: &Workspace, executables: &[Executable]) -> Result<String> {
    let on_hardware = vm::has_real_port();
    let is_ours =
        |test: &&Executable| test.name == ONLY_RDMA || ANY_TRANSPORT.contains(&&*test.name);
    let command = |test: &Executable| {
        let mut command = test.command();
        command.env("SUMCAST_TEST_TRANSPORT", "verbs");
        command.args(["--include-ignored", "--test-threads=1"]);
        // Those cut links and count on the guest's devices.
        command.args(if on_hardware { &["--skip", "soft_roce::"][..] } else { &[] });
        command
    };
    let (mut commands, mut tally) =
        (Vec::from_iter(executables.iter().filter(is_ours).map(command)), Tally::default());
    if on_hardware {
        commands.iter_mut().try_for_each(|command| tally.run(command))?;
    } else {
        tally.run(&mut Vm::prepare(workspace)?.command(&commands, PATIENCE)?)?;
    }
    let place =
        if on_hardware { "this host's RDMA port, less those for Soft-RoCE" } else { "Soft-RoCE" };
    tally.verdict().map(|tests| format!("{tests} on {place}"))
}
