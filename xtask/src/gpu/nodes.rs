//! Nodes of several ranks, which all share the one GPU: an all-reduce, DDP, FSDP2 and HSDP.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::job::{Job, Outcome, Route};
use super::releases::{self, NEWEST, RECENT};
use super::training::BF16_TOLERANCE;
use super::turns::Turns;
use super::{Session, training};
use crate::report::Verdict;

const WORKLOADS: [&str; 4] = ["bits", "DDP", "FSDP2", "HSDP"];
const BYTES_PER_JOB: u64 = 8 << 30;
/// Three are not timed.
const STEPS: u32 = 5;
/// NCCL may keep small buckets on its ring.
const LEAST_SHARE_THROUGH_SERVERS: f64 = 0.75;
const NEVER_SLOWER: [f64; 4] = [0.97; 4];

#[derive(Clone, Copy, PartialEq)]
enum Algorithm {
    Chain,
    /// Forced, on a node that claims an NVSwitch.
    Direct,
    /// Whatever the release allows.
    Any,
}

struct Case {
    nodes: u8,
    ranks_per_node: u8,
    servers: u8,
    release: &'static str,
    algorithm: Algorithm,
    /// For each of `WORKLOADS`, as a multiple of NCCL alone.
    targets: Option<[f64; 4]>,
    /// Of the Llama. The ranks' turns on the GPU hide a gain on a small one.
    layers: u8,
    /// A new group tries other plans at first, so a gain by servers needs more of them.
    steps: u32,
    tries_failover: bool,
}

const FIRST: Case = Case {
    nodes: 4,
    ranks_per_node: 2,
    servers: 4,
    release: RECENT,
    algorithm: Algorithm::Chain,
    targets: Some([1.45, 2.2, 0.97, 2.2]),
    layers: 8,
    steps: STEPS + 2,
    tries_failover: false,
};
const SMALL: Case = Case { targets: Some(NEVER_SLOWER), layers: 1, steps: STEPS, ..FIRST };
const OF_FOUR: Case = Case { nodes: 3, ranks_per_node: 4, servers: 3, ..SMALL };
const CASES: [Case; 6] = [
    FIRST,
    Case { tries_failover: true, ..OF_FOUR },
    Case { algorithm: Algorithm::Direct, targets: None, tries_failover: true, ..SMALL },
    Case { algorithm: Algorithm::Direct, targets: None, ..OF_FOUR },
    Case {
        nodes: 2,
        servers: 0,
        algorithm: Algorithm::Any,
        targets: Some([0.97, 1.5, 0.97, 0.97]),
        layers: 4,
        ..OF_FOUR
    },
    Case { release: NEWEST, algorithm: Algorithm::Any, ..SMALL },
];

#[derive(Deserialize, Serialize)]
struct Workload {
    correct: bool,
    losses: Vec<f64>,
    step_seconds: f64,
    /// Of this rank's final weights.
    sha256: String,
    /// What each node all-reduces with the others, and what the servers received of all nodes.
    node_bytes: u64,
    server_bytes: u64,
}

/// Each rank's, by name.
type Run = Outcome<BTreeMap<String, Workload>>;

pub fn run(session: &Session) -> Result<()> {
    let is_chosen = |case: &&Case| {
        session.options.nodes.is_none_or(|nodes| nodes == case.nodes) && session.wants(&case.name())
    };
    let cases = Vec::from_iter(CASES.iter().filter(is_chosen));
    let mut jobs = Vec::new();
    for case in &cases {
        let name = case.name();
        jobs.push(case.job(session, &name, Route::Sumcast, true)?);
        if case.targets(session).is_some() {
            let route = Route::Ring(BTreeMap::new());
            jobs.push(case.job(session, &format!("{name}-alone"), route, false)?);
        }
        if case.tries_failover {
            jobs.push(case.job(session, &format!("{name}-failover"), Route::Sumcast, false)?);
        }
    }
    let (report, mut turns) = (&session.report, Turns::new(session, jobs));
    for case in cases {
        let mut undisturbed = None;
        report.attempt(&case.name(), || {
            undisturbed = Some(case.measure(session, &mut turns)?);
            Ok(())
        });
        if case.tries_failover {
            let name = format!("{}-failover", case.name());
            report.attempt(&name, || failover(session, &name, &mut turns, undisturbed));
        }
    }
    Ok(())
}

fn failover(
    session: &Session,
    name: &str,
    turns: &mut Turns,
    undisturbed: Option<Run>,
) -> Result<()> {
    let mut job = turns.release_next()?;
    let undisturbed = &undisturbed.context("the undisturbed run failed")?;
    for (victim, workload) in ["DDP", "HSDP"].into_iter().enumerate() {
        job.ranks[0].wait_for_text(&format!("{workload} step 3 begins"), job.deadline)?;
        job.cluster.kill_server_after(victim, 2 << 20, &mut job.ranks[0], job.deadline)?;
    }
    let disturbed: Run = job.finish()?;
    let mut differing = Vec::new();
    for kind in WORKLOADS {
        let mut pairs = of(&disturbed, kind)?.into_iter().zip(of(undisturbed, kind)?);
        differing.extend(pairs.any(|(a, b)| !a.correct || a.sha256 != b.sha256).then_some(kind));
    }
    let summary = match differing.is_empty() {
        true => "with servers killed under DDP and HSDP, every rank's weights are the same".into(),
        false => format!("killed servers changed the results of {}", differing.join(", ")),
    };
    let verdict = Verdict::check(differing.is_empty());
    session.report.add(name, verdict, summary, json!({ "differing": differing }));
    Ok(())
}

impl Case {
    fn name(&self) -> String {
        let Self { nodes, ranks_per_node, servers, release, .. } = self;
        let direct = if self.algorithm == Algorithm::Direct { "-direct" } else { "" };
        format!("nodes-{nodes}x{ranks_per_node}+{servers}-{release}{direct}")
    }

    fn targets(&self, session: &Session) -> Option<[f64; 4]> {
        self.targets.filter(|_| !session.options.no_baseline)
    }

    fn job(
        &self,
        session: &Session,
        name: &str,
        route: Route,
        counts: bool,
    ) -> Result<Job<'static>> {
        let (servers, steps) = match route {
            Route::Ring(_) => (0, STEPS),
            _ => (self.servers, self.steps),
        };
        let mut env = vec![
            ("NCCL_MULTI_RANK_GPU_ENABLE", "1"),
            ("NCCL_NVLS_ENABLE", "0"),
            ("NCCL_DEBUG_SUBSYS", "INIT,ENV,NET,TUNING"),
        ];
        let shape = session.shape(self.nodes, servers);
        let mut job = Job::new(name, "nodes.py", shape, route, BYTES_PER_JOB);
        let Self { nodes, layers, .. } = self;
        job.arguments = vec![
            format!("--nodes={nodes}"),
            format!("--layers={layers}"),
            format!("--steps={steps}"),
        ];
        job.at_defaults = true;
        if self.algorithm == Algorithm::Direct {
            job.arguments.push("--nvswitch".into());
            env.push(("NCCL_ALGO", "allreduce:collnetdirect"));
        }
        if !session.options.rehearse {
            job.preload = Some(releases::library(session, self.release)?);
        }
        (job.env, job.ranks_per_node, job.counts) = (env, self.ranks_per_node, counts);
        Ok(job)
    }

    fn measure(&self, session: &Session, turns: &mut Turns) -> Result<Run> {
        let name = self.name();
        let ours = turns.release_next().and_then(|job| {
            let log = job.cluster.folder.join(format!("{}.log", job.cluster.workers[0].name));
            Ok((job.finish()?, std::fs::read(log)?))
        });
        let baseline = self.targets(session).map(|targets| Ok((targets, turns.run_next()?)));
        let (ours, log): (Run, _) = ours?;
        let log = String::from_utf8_lossy(&log);
        let logged = match self.algorithm {
            Algorithm::Chain => "Algo COLLNET_CHAIN",
            Algorithm::Direct => "Algo COLLNET_DIRECT",
            Algorithm::Any => "",
        };
        ensure!(session.options.rehearse || log.contains(logged), "NCCL never logged {logged:?}");

        let baseline: Option<(_, Run)> =
            baseline.transpose().map_err(|error: anyhow::Error| error.context("NCCL alone"))?;
        for (index, workload) in WORKLOADS.into_iter().enumerate() {
            let (name, ranks) = (format!("{name} {workload}"), of(&ours, workload)?);
            self.judge(session, &name, workload, &ranks);
            if let Some((targets, alone)) = &baseline {
                compare(session, &name, &ranks, &of(alone, workload)?, targets[index]);
            }
        }
        Ok(ours)
    }

    fn judge(&self, session: &Session, name: &str, workload: &str, ranks: &[&Workload]) {
        let period = match workload {
            "FSDP2" => ranks.len(),
            "HSDP" => self.ranks_per_node.into(),
            _ => 1,
        };
        let replicas_agree = ranks.iter().zip(&ranks[period..]).all(|(a, b)| a.sha256 == b.sha256);
        let is_right = replicas_agree && ranks.iter().all(|rank| rank.correct);
        let share =
            ranks[0].server_bytes as f64 / (ranks[0].node_bytes * u64::from(self.nodes)) as f64;
        // FSDP2 makes no all-reduce.
        let needs_servers = self.algorithm != Algorithm::Any && workload != "FSDP2";
        session.report.add(
            name,
            Verdict::check(is_right && (!needs_servers || share >= LEAST_SHARE_THROUGH_SERVERS)),
            format!(
                "{}; the servers received {:.0}% of the nodes' bytes",
                if is_right { "right" } else { "wrong, or the replicas differ" },
                100.0 * share
            ),
            json!({ "share": share, "rank0": ranks[0] }),
        );
    }
}

fn compare(session: &Session, name: &str, ours: &[&Workload], alone: &[&Workload], target: f64) {
    let slowest = |ranks: &[&Workload]| ranks.iter().map(|it| it.step_seconds).fold(0.0, f64::max);
    let (seconds, alone_seconds) = (slowest(ours), slowest(alone));
    let (losses, theirs) = (&ours[0].losses, &alone[0].losses);
    let follows =
        losses.starts_with(theirs) || training::largest_deviation(losses, theirs) <= BF16_TOLERANCE;
    let gain = alone_seconds / seconds;
    session.report.add(
        &format!("{name} step"),
        if follows { Verdict::target(gain >= target) } else { Verdict::Failed },
        format!(
            "{:.0} ms, NCCL alone {:.0} ms: {gain:.2} x, target {target} x{}",
            1e3 * seconds,
            1e3 * alone_seconds,
            if follows { "" } else { "; the losses differ" }
        ),
        json!({ "ratio": gain, "seconds": seconds, "alone_seconds": alone_seconds, "target": target }),
    );
}

fn of<'a>(run: &'a Run, workload: &str) -> Result<Vec<&'a Workload>> {
    let ranks = run.ranks.iter().map(|rank| rank.get(workload)).collect::<Option<_>>();
    ranks.with_context(|| format!("a rank did not run {workload}"))
}
