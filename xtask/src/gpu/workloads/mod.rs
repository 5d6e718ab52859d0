//! Jobs that do not all-reduce, at Sumcast's defaults with no servers, beside NCCL alone at its own.

mod fsdp;
mod other_collectives;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sumcast_units::format_rate;

use super::job::{Job, Route, Settings};
use super::turns::Turns;
use super::{Session, UNCAPPED};
use crate::bench::{BOTH_OFF, median};
use crate::cluster::Shape;
use crate::report::Verdict;

/// Of data that neither repeats nor shrinks.
const NO_LOSS: Target = Target { fewer_bytes: Some(0.99), faster: 0.97 };
const SLOW_LINK: u64 = 1_000_000_000;
const NODES: [u8; 2] = [2, 4];
const LINKS: [u64; 3] = [SLOW_LINK, 10_000_000_000, UNCAPPED];
const SIZES: [u64; 3] = [1 << 20, 16 << 20, 256 << 20];
const ACTIVATIONS_SIZE: u64 = 64 << 20;
const FSDP_STEPS: u32 = 7;
/// About what a rank of four sends.
const FSDP_BYTES_PER_STEP: u64 = 200 << 20;
/// The trainings that need more than PyTorch.
const PACKAGES: [(&str, &str); 3] =
    [("lora", "peft"), ("zero2", "deepspeed"), ("zero3", "deepspeed")];
/// Half of what a rank of two receives of the weights.
const HALF_CACHE: &[(&str, &str)] = &[("SUMCAST_CACHE", "16M")];

#[derive(Clone, Copy)]
pub struct Workloads {
    pub fsdp: bool,
    pub collectives: bool,
}

/// One job through Sumcast and one on NCCL alone.
#[derive(Clone)]
struct Case {
    nodes: u8,
    link: u64,
    /// As xtask/python/fsdp.py names them.
    trainings: Vec<&'static str>,
    collectives: bool,
    has_half_cache: bool,
}

/// Over NCCL alone.
#[derive(Clone, Copy)]
struct Target {
    fewer_bytes: Option<f64>,
    faster: f64,
}

#[derive(Clone, Copy)]
struct Gain {
    fewer_bytes: f64,
    faster: f64,
}

#[derive(Deserialize)]
struct RankResult {
    trainings: BTreeMap<String, fsdp::Training>,
    collectives: Vec<other_collectives::Timing>,
    activations: Vec<other_collectives::Timing>,
}

/// A step or a round. Every rank reports the same: the slowest one's time, and all hosts' counts.
#[derive(Deserialize, Serialize)]
struct Lap {
    seconds: f64,
    retransmitted_segments: u64,
    sent_bytes: u64,
}

/// `software` says which packages the interpreter has.
pub fn run(session: &Session, chosen: Workloads, software: &Value) {
    let mut lacking = Vec::new();
    for (kind, package) in PACKAGES {
        if chosen.fsdp && software[package] != true {
            session.report.add(kind, Verdict::Skipped, format!("it needs {package}"), Value::Null);
            lacking.push(kind);
        }
    }
    let given_link = session.options.rig.link;
    for nodes in session.options.nodes.map_or(NODES.to_vec(), |nodes| vec![nodes]) {
        let case = |link| {
            let mut trainings = match link {
                _ if !chosen.fsdp => vec![],
                UNCAPPED if given_link.is_none() => vec![],
                ..=SLOW_LINK if nodes == 2 => {
                    vec!["fsdp", "fsdp-bf16", "lora", "fsdp1", "zero2", "zero3"]
                }
                ..=SLOW_LINK if nodes % 2 == 0 => vec!["fsdp", "fsdp-bf16", "hsdp"],
                _ => vec!["fsdp"],
            };
            trainings.retain(|kind| !lacking.contains(kind));
            Case { nodes, link, trainings, collectives: chosen.collectives, has_half_cache: false }
        };
        let links = given_link.map_or(LINKS.to_vec(), |link| vec![link]);
        let mut cases: Vec<_> = links.into_iter().map(case).collect();
        if nodes == 2 && cases[0].link <= SLOW_LINK {
            let mut half = Case { collectives: false, has_half_cache: true, ..cases[0].clone() };
            half.trainings.retain(|kind| ["fsdp", "lora"].contains(kind));
            cases.push(half);
        }
        cases.retain(|case| case.collectives || !case.trainings.is_empty());
        cases.retain(|case| session.wants(&case.name("jobs")));
        session.report.attempt(&format!("jobs on {nodes} nodes"), || run_cases(session, &cases));
    }
}

fn run_cases(session: &Session, cases: &[Case]) -> Result<()> {
    let has_baseline = !session.options.no_baseline;
    // The first case has every training. Only this job's bits count, so it needs no cap.
    let first = cases.first().filter(|case| !case.trainings.is_empty());
    let plain = first.map(|first| Case { link: UNCAPPED, collectives: false, ..first.clone() });
    let mut jobs =
        Vec::from_iter(plain.map(|it| it.job(session, "plain", Route::Sumcast, BOTH_OFF)));
    for case in cases {
        let env = if case.has_half_cache { HALF_CACHE } else { &[] };
        jobs.push(case.job(session, "sumcast", Route::Sumcast, env));
        let alone = || case.job(session, "nccl", Route::Ring(Settings::new()), &[]);
        jobs.extend(has_baseline.then(alone));
    }
    let mut turns = Turns::new(session, jobs);
    let mut next = || turns.run_next::<RankResult>().map(|outcome| outcome.ranks);

    let plain = first.map(|_| next()).transpose();
    let plain = plain.context("with compression and cache off")?.unwrap_or_default();
    for case in cases {
        session.report.attempt(&case.name("jobs"), || {
            let (ours, alone) = (next(), has_baseline.then(&mut next).transpose());
            let (ours, alone) = (ours?, alone.context("NCCL alone")?);
            for kind in &case.trainings {
                fsdp::judge(session, case, kind, &ours, alone.as_deref(), &plain)?;
            }
            if case.collectives {
                other_collectives::judge(session, case, &ours, alone.as_deref())?;
            }
            Ok(())
        });
    }
    Ok(())
}

impl Case {
    fn name(&self, check: &str) -> String {
        let link = if self.link == UNCAPPED {
            "uncapped".to_owned()
        } else {
            format_rate(self.link as f64)
        };
        let cache = if self.has_half_cache { ", half the cache" } else { "" };
        format!("{check}, {} nodes, {link}{cache}", self.nodes)
    }

    fn has_activations(&self) -> bool {
        self.collectives && self.link <= SLOW_LINK
    }

    fn job<'a>(
        &self,
        session: &Session,
        label: &str,
        route: Route,
        env: &[(&'a str, &'a str)],
    ) -> Job<'a> {
        let options = &session.options.rig;
        let cache = if self.has_half_cache { "-half" } else { "" };
        let name = format!("workloads-{}-{}M{cache}-{label}", self.nodes, self.link / 1_000_000);
        let steps = options.iterations.unwrap_or(FSDP_STEPS);
        let mut arguments = vec![format!("--link={}", self.link), format!("--steps={steps}")];
        arguments.extend(self.trainings.iter().map(|kind| format!("--training={kind}")));
        let mut bytes = self.trainings.len() as u64 * u64::from(1 + steps) * FSDP_BYTES_PER_STEP;
        if self.collectives {
            let mut sizes = options.size.map_or(SIZES.to_vec(), |size| vec![size]);
            arguments.extend(sizes.iter().map(|size| format!("--size={size}")));
            arguments.extend(options.iterations.map(|rounds| format!("--rounds={rounds}")));
            if self.has_activations() {
                let size = options.size.unwrap_or(ACTIVATIONS_SIZE);
                arguments.push(format!("--activations={size}"));
                sizes.push(size);
            }
            let rounds = u64::from(options.iterations.unwrap_or(1));
            bytes += other_collectives::KINDS * rounds * sizes.iter().sum::<u64>();
        }

        let shape = Shape { workers: self.nodes, servers: 0, rate: self.link };
        let mut job = Job::new(&name, "workloads.py", shape, route, bytes);
        (job.arguments, job.env, job.at_defaults) = (arguments, env.into(), true);
        job
    }
}

fn median_seconds(laps: &[Lap]) -> f64 {
    median(&laps.iter().map(|lap| lap.seconds).collect::<Vec<_>>())
}

fn retransmitted_segments(laps: &[Lap]) -> u64 {
    laps.iter().map(|lap| lap.retransmitted_segments).sum()
}

fn median_bytes(laps: &[Lap]) -> f64 {
    median(&laps.iter().map(|lap| lap.sent_bytes as f64).collect::<Vec<_>>())
}

impl Gain {
    fn new(ours: &[Lap], alone: &[Lap]) -> Self {
        Self {
            fewer_bytes: median_bytes(alone) / median_bytes(ours),
            faster: median_seconds(alone) / median_seconds(ours),
        }
    }

    fn describe(self, target: Target) -> String {
        let bytes = target.fewer_bytes.map(|it| format!(" (target {it})")).unwrap_or_default();
        let Self { fewer_bytes, faster } = self;
        format!(
            "{fewer_bytes:.3} x fewer bytes{bytes}, {faster:.3} x as fast (target {})",
            target.faster
        )
    }
}

/// There is a gain if the baseline ran.
fn verdict(gain: Option<Gain>, target: Target) -> Verdict {
    gain.map_or(Verdict::Measured, |gain| {
        Verdict::target(
            Some(gain.fewer_bytes) >= target.fewer_bytes && gain.faster >= target.faster,
        )
    })
}
