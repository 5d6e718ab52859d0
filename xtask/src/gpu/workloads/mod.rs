//! Jobs that do not all-reduce, at Sumcast's defaults with no servers, beside NCCL alone at its own.

mod fsdp;
mod other_collectives;

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sumcast_units::format_rate;

use super::job::{Job, Route, RunningJob, Settings};
use super::{Session, UNCAPPED};
use crate::bench::median;
use crate::cluster::Shape;
use crate::report::Verdict;

const TARGET: f64 = 0.97;
const NODES: [u8; 2] = [2, 4];
const LINKS: [u64; 3] = [1_000_000_000, 10_000_000_000, UNCAPPED];
const SIZES: [u64; 3] = [1 << 20, 16 << 20, 256 << 20];
const FSDP_STEPS: u32 = 7;
/// About what a rank of four sends.
const FSDP_BYTES_PER_STEP: u64 = 200 << 20;

#[derive(Clone, Copy)]
pub struct Workloads {
    pub fsdp: bool,
    pub collectives: bool,
}

/// One job through Sumcast and one on NCCL alone.
struct Case {
    nodes: u8,
    link: u64,
    workloads: Workloads,
}

/// A job that loads PyTorch and then waits for its gate, a file, to appear.
struct GatedJob<'a> {
    job: RunningJob<'a>,
    gate: PathBuf,
    bytes: u64,
    link: u64,
}

#[derive(Deserialize)]
struct RankResult {
    fsdp: Option<fsdp::Training>,
    #[serde(default)]
    collectives: Vec<other_collectives::Timing>,
}

/// A step or a round. Every rank reports the same: the slowest one's time, and all hosts' count.
#[derive(Deserialize, Serialize)]
struct Lap {
    seconds: f64,
    retransmitted_segments: u64,
}

pub fn run(session: &Session, chosen: Workloads) {
    let given_link = session.options.rig.link;
    for nodes in session.options.nodes.map_or(NODES.to_vec(), |nodes| vec![nodes]) {
        let case = |link| {
            let fsdp = chosen.fsdp && (link != UNCAPPED || given_link.is_some());
            (fsdp || chosen.collectives).then_some(Case {
                nodes,
                link,
                workloads: Workloads { fsdp, ..chosen },
            })
        };
        let links = given_link.map_or(LINKS.to_vec(), |link| vec![link]);
        let cases: Vec<_> = links.into_iter().filter_map(case).collect();
        session.report.attempt(&format!("jobs on {nodes} nodes"), || run_cases(session, &cases));
    }
}

/// Loading PyTorch takes about as long as a job's work, so all jobs load it at once.
fn run_cases(session: &Session, cases: &[Case]) -> Result<()> {
    let start = |case: &Case| {
        let ours = case.start(session, "sumcast", Route::Sumcast)?;
        let alone = || case.start(session, "nccl", Route::Ring(Settings::new()));
        Ok((ours, (!session.options.no_baseline).then(alone).transpose()?))
    };
    let mut jobs = cases.iter().map(start).collect::<Result<Vec<_>>>()?;
    let deadline = Instant::now() + 3 * session.rig.options.patience;
    for gated in jobs.iter_mut().flat_map(|(ours, alone)| std::iter::once(ours).chain(alone)) {
        for rank in &mut gated.job.ranks {
            rank.wait_for_text("waiting at the gate", deadline)?;
        }
    }

    for (case, (ours, alone)) in cases.iter().zip(jobs) {
        let name = |check: &str| format!("{check}, {} nodes, {}", case.nodes, case.link_name());
        session.report.attempt(&name("jobs"), || {
            let ours = ours.run(session)?;
            let alone = alone.map(|job| job.run(session)).transpose().context("NCCL alone")?;
            if case.workloads.fsdp {
                fsdp::judge(session, &name("fsdp"), &ours, alone.as_deref())?;
            }
            if case.workloads.collectives {
                let name = name("other-collectives");
                other_collectives::judge(session, &name, &ours, alone.as_deref())?;
            }
            Ok(())
        });
    }
    Ok(())
}

impl Case {
    fn link_name(&self) -> String {
        if self.link == UNCAPPED { "uncapped".to_owned() } else { format_rate(self.link as f64) }
    }

    fn start<'s>(&self, session: &'s Session, label: &str, route: Route) -> Result<GatedJob<'s>> {
        let options = &session.options.rig;
        let name = format!("workloads-{}-{}M-{label}", self.nodes, self.link / 1_000_000);
        let gate = session.scripts.path().join(format!("{name}.gate"));
        let mut arguments =
            vec![format!("--gate={}", gate.display()), format!("--link={}", self.link)];
        let mut bytes = 0;
        if self.workloads.fsdp {
            let steps = options.iterations.unwrap_or(FSDP_STEPS);
            arguments.push(format!("--fsdp-steps={steps}"));
            bytes += u64::from(1 + steps) * FSDP_BYTES_PER_STEP;
        }
        if self.workloads.collectives {
            let sizes = options.size.map_or(SIZES.to_vec(), |size| vec![size]);
            arguments.extend(sizes.iter().map(|size| format!("--size={size}")));
            arguments.extend(options.iterations.map(|rounds| format!("--rounds={rounds}")));
            let rounds = u64::from(options.iterations.unwrap_or(1));
            bytes += other_collectives::KINDS * rounds * sizes.iter().sum::<u64>();
        }

        let shape = Shape { workers: self.nodes, servers: 0, rate: self.link };
        let mut job = Job::new(&name, "workloads.py", shape, route, bytes);
        job.arguments = arguments;
        job.at_defaults = true;
        Ok(GatedJob { job: job.start(session)?, gate, bytes, link: self.link })
    }
}

impl GatedJob<'_> {
    fn run(mut self, session: &Session) -> Result<Vec<RankResult>> {
        fs::write(&self.gate, "")?;
        // On faster links the ranks' turns on the GPU set the pace.
        self.job.deadline = session.rig.deadline(self.bytes, self.link.min(4_000_000_000));
        Ok(self.job.finish()?.ranks)
    }
}

fn median_seconds(laps: &[Lap]) -> f64 {
    median(&laps.iter().map(|lap| lap.seconds).collect::<Vec<_>>())
}

fn retransmitted_segments(laps: &[Lap]) -> u64 {
    laps.iter().map(|lap| lap.retransmitted_segments).sum()
}

/// For our speed over the baseline's, if that ran.
fn verdict(ratio: Option<f64>) -> Verdict {
    ratio.map_or(Verdict::Measured, |ratio| Verdict::target(ratio >= TARGET))
}
