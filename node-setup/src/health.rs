//! `health`: Slurm's HealthCheckProgram. Slurm ignores its exit status, so it calls scontrol.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use sumcast_console::Format;

use crate::check::report::{Report, Row};
use crate::check::{self, Selection, Status};
use crate::process;
use crate::spec::is_word;
use crate::target::Target;
use crate::text::join;

/// Marks a drain as ours.
const PREFIX: &str = "node-setup: ";
/// Slurm allows 60 s in all: the checks' deadline and two calls must fit.
const SCONTROL_LIMIT: Duration = Duration::from_secs(15);
const MAX_REASON: usize = 240;
/// The kernel overwrites its oldest lines, so this check's passing shows no repair. A drain for it
/// names the boot, and lasts until the next.
const UNTIL_REBOOT: &str = "gpu.xid";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize)]
struct Outcome {
    node: String,
    status: Status,
    outcome: String,
}

#[derive(Debug, PartialEq)]
enum Action {
    Drain(String),
    /// With the state that lifts the drain.
    Lift(&'static str),
    Leave(String),
}

pub fn main(target: &Target, Args { selection, format }: &Args) -> Result<u8> {
    let root = target.root()?;
    ensure!(root.is_live(), "health talks to the running Slurm, so it cannot work under --root");
    let short_name = || Some(target.node().ok()?.hostname()?.split('.').next()?.to_owned());
    let name = root.variable("SLURMD_NODENAME").or_else(short_name).filter(|name| is_word(name));
    let name = name.context("this node's name in Slurm is unknown; set SLURMD_NODENAME")?;
    let scontrol =
        |args: &[&str]| process::read(root.command("scontrol").args(args), SCONTROL_LIMIT);

    let report = check::run(target, selection, false)?;
    let node = format!("NodeName={name}");
    let boot = root.value("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let boot = boot.split('-').next().unwrap_or_default();
    let outcome = match decide(&report, selection, boot, &scontrol(&["show", "node", &name])?) {
        Action::Drain(reason) => {
            scontrol(&["update", &node, "State=DRAIN", &format!("Reason={reason}")])?;
            format!("drained: {reason}")
        }
        Action::Lift(state) => {
            // Without accounting, Slurm 24.11 keeps the old reason, and takes no empty one.
            scontrol(&["update", &node, &format!("State={state}"), "Reason=none"])?;
            "its drain is lifted".into()
        }
        Action::Leave(why) => why,
    };
    format.print(&Outcome { node: name, status: report.status, outcome })?;
    // slurmd logs any other status as an error, every few minutes.
    Ok(if report.status == Status::Fail { report.status.exit_code() } else { 0 })
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}: {}", self.node, self.outcome)
    }
}

/// `shown` is the output of `scontrol show node`.
fn decide(report: &Report, selection: &Selection, boot: &str, shown: &str) -> Action {
    let field = |name: &str| shown.lines().find_map(|line| line.trim_start().strip_prefix(name));
    let state = field("State=").and_then(|line| line.split(' ').next()).unwrap_or_default();
    let has = |flag: &str| state.split('+').any(|part| part.starts_with(flag));
    // Slurm appends " [user@time]".
    let reason = field("Reason=").map(|line| line.rsplit_once(" [").map_or(line, |(text, _)| text));
    let ours = reason.and_then(|reason| reason.strip_prefix(PREFIX));
    // The state decides, because a reason can outlive its drain.
    // `scontrol reboot` keeps the reason that it finds, and RESUME would cancel it.
    if has("REBOOT") || ours.is_none() && ["DRAIN", "DOWN", "FAIL"].into_iter().any(has) {
        return Action::Leave("somebody else took it out of service, so it is left alone".into());
    }
    let ours = ours.filter(|_| has("DRAIN"));
    let with = |status| report.checks.iter().filter(move |row: &&Row| row.status == status);
    let mark = format!(" (boot {boot})");
    let has_rebooted = ours.is_some_and(|it| it.contains(" (boot ") && !it.ends_with(&mark));
    // A device that has vanished turns its check into a skip, which is no repair.
    let is_unresolved = |id: &&str| match report.checks.iter().find(|row| row.id == *id) {
        Some(row) => row.status == Status::Skip || *id == UNTIL_REBOOT && !has_rebooted,
        None => !selection.includes(id),
    };
    let earlier = ours.and_then(|it| it.split(':').next()).into_iter().flat_map(|it| it.split(','));
    let mut ids: Vec<_> = with(Status::Fail).map(|row| row.id.as_str()).collect();
    let unresolved: Vec<_> = earlier.filter(is_unresolved).filter(|id| !ids.contains(id)).collect();
    ids.extend(unresolved);
    if ids.is_empty() {
        return match (ours, join(with(Status::Warn).map(|row| &row.id), ", ")) {
            // RESUME would bring back a node that is down.
            (Some(_), _) => Action::Lift(if has("DOWN") { "UNDRAIN" } else { "RESUME" }),
            (None, warned) if warned.is_empty() => Action::Leave("healthy".into()),
            (None, warned) => Action::Leave(format!("in service, with warnings from {warned}")),
        };
    }
    let start = format!("{PREFIX}{}: ", ids.join(","));
    let detail = match (with(Status::Fail).next(), reason.and_then(|it| it.strip_prefix(&start))) {
        (Some(row), _) => row.detail.replace('"', "'").chars().take(MAX_REASON).collect(),
        (None, Some(known)) => known.split(" (boot ").take(1).collect(),
        (None, None) => String::from("it failed earlier, and no repair has been seen"),
    };
    let mark = if ids.contains(&UNTIL_REBOOT) { &mark } else { "" };
    let new = format!("{start}{}{mark}", detail.trim_end());
    match ours.is_some() && reason == Some(&new) {
        true if report.status == Status::Fail => Action::Leave("still failing".into()),
        true => Action::Leave(format!(
            "no repair of {} has been seen, so it stays drained",
            ids.join(", ")
        )),
        false => Action::Drain(new),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::{Cli, Command};
    use clap::Parser;

    fn action(status: Status, state: &str, reason: &str) -> Action {
        let row = Row { id: "rdma.port".into(), status, detail: "down".into(), fix: String::new() };
        let reason =
            if reason.is_empty() { String::new() } else { format!("Reason={reason} [root@t]") };
        let shown = format!("NodeName=n1\n   State={state} ThreadsPerCore=1\n   {reason}\n");
        decide(
            &Report::new(None, vec![row], Default::default()),
            &Selection::default(),
            "b1",
            &shown,
        )
    }

    #[test]
    fn a_check_that_did_not_run_lifts_no_drain() {
        let cli = Cli::parse_from(["node-setup", "health", "--only", "gpu"]);
        let Command::Health(Args { selection, .. }) = cli.command else { panic!() };
        let shown = "State=IDLE+DRAIN\nReason=node-setup: rdma.port: down";
        let report = Report::new(None, Vec::new(), Default::default());
        assert!(matches!(decide(&report, &selection, "b1", shown), Action::Leave(_)));
    }

    #[test]
    fn an_xid_outlives_the_log_and_other_faults_until_a_reboot() {
        let step = |[port, xid]: [Status; 2], boot: &str, reason: &str| {
            let row = |id: &str, status| Row {
                id: id.into(),
                status,
                detail: "bad".into(),
                fix: String::new(),
            };
            let rows = vec![row("rdma.port", port), row("gpu.xid", xid)];
            let shown = format!("State=IDLE+DRAIN\nReason=node-setup: {reason} [root@t]");
            decide(
                &Report::new(None, rows, Default::default()),
                &Selection::default(),
                boot,
                &shown,
            )
        };
        let drain = |reason: &str| Action::Drain(format!("{PREFIX}{reason}"));
        let (xid, both) = ("gpu.xid: bad (boot b1)", "rdma.port,gpu.xid: bad (boot b1)");
        let (pass, fail) = (Status::Pass, Status::Fail);
        assert!(matches!(step([pass, pass], "b1", xid), Action::Leave(_)));
        assert_eq!(step([fail, pass], "b1", xid), drain(both));
        let held = "gpu.xid: it failed earlier, and no repair has been seen (boot b1)";
        assert_eq!(step([pass, pass], "b1", both), drain(held));
        assert_eq!(step([pass, pass], "b2", held), Action::Lift("RESUME"));
        // A reason that names no boot may be of this one.
        assert_eq!(step([pass, pass], "b1", "gpu.xid: bad"), drain(xid));
        assert_eq!(
            step([Status::Skip, fail], "b1", "rdma.port: bad"),
            drain("gpu.xid,rdma.port: bad (boot b1)")
        );
    }

    #[test]
    fn only_a_seen_repair_lifts_only_our_own_drain() {
        let ours = "node-setup: rdma.port: down";
        assert_eq!(action(Status::Fail, "MIXED", ""), Action::Drain(ours.into()));
        assert_eq!(action(Status::Warn, "IDLE+DRAIN", ours), Action::Lift("RESUME"));
        assert_eq!(action(Status::Pass, "DOWN+DRAIN", ours), Action::Lift("UNDRAIN"));
        assert_eq!(
            action(Status::Fail, "IDLE", "long since undrained"),
            Action::Drain(ours.into())
        );
        for (status, state, reason) in [
            (Status::Warn, "IDLE", ""),
            (Status::Fail, "IDLE+DRAIN", ours),
            (Status::Skip, "IDLE+DRAIN", ours),
            (Status::Pass, "MIXED+DRAIN+REBOOT_REQUESTED", ours),
            (Status::Pass, "IDLE+DRAIN", "new fans"),
            (Status::Fail, "IDLE+DRAIN", "new fans, see node-setup: x"),
            (Status::Fail, "DOWN+NOT_RESPONDING", ""),
        ] {
            assert!(matches!(action(status, state, reason), Action::Leave(_)), "{state} {reason}");
        }
    }
}
