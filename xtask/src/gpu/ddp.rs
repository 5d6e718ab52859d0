//! Training under DDP on each wire: its step time beside NCCL alone and PyTorch's hooks, and its loss.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::gradients::BYTES;
use super::job::{Job, Route, Settings};
use super::turns::Turns;
use super::{Session, UNCAPPED};
use crate::cluster::Shape;
use crate::report::Verdict;

const TIMED_STEPS: u32 = 5;
const TRAINING_STEPS: u32 = 300;
const STEP_TARGET: f64 = 2.6;
/// The servers and the wires of each job.
const STEP_JOBS: [(u8, &[&str]); 3] = [(0, EXACT), (4, EXACT), (4, &["bf16", "e8m3", "e8m1"])];
const EXACT: &[&str] = &["exact"];
const WIRES: [&str; 8] = ["exact", "bf16", "e8m6", "e8m5", "e8m4", "e8m3", "e8m2", "e8m1"];

#[derive(Deserialize, Serialize)]
struct Training {
    hook: String,
    step_seconds: f64,
    held_out_loss: f64,
}

/// By wire.
type Trainings = BTreeMap<String, Vec<Training>>;

pub fn steps(session: &Session) -> Result<()> {
    let name = |servers: u8, wire: &str| format!("steps-4-{servers}-{wire}");
    let shape = |servers| session.shape(4, servers);
    let mut alone = job("steps-nccl", shape(0), Route::Ring(Settings::new()), EXACT, TIMED_STEPS);
    alone.arguments.push("--hooks".into());
    let ours = STEP_JOBS.map(|(servers, wires)| {
        job(&name(servers, wires[0]), shape(servers), Route::Sumcast, wires, TIMED_STEPS)
    });
    let mut turns = Turns::new(session, std::iter::once(alone).chain(ours));

    let alone = Vec::from_iter(next(&mut turns)?.into_values().flatten());
    let plain = alone.first().context("NCCL alone did not train")?.step_seconds;
    let add = |name: &str, run: &Training, target: Option<f64>| {
        let gain = plain / run.step_seconds;
        let goal = target.map_or(String::new(), |target| format!(", target {target}"));
        session.report.add(
            name,
            target.map_or(Verdict::Measured, |target| Verdict::target(gain >= target)),
            format!("{:.0} ms, {gain:.2} x NCCL alone{goal}", 1e3 * run.step_seconds),
            json!({ "ratio": gain, "run": run }),
        );
    };
    for run in &alone {
        add(&format!("steps, NCCL alone with hook {}", run.hook), run, None);
    }
    for (servers, wires) in STEP_JOBS {
        session.report.attempt(&name(servers, wires[0]), || {
            for (wire, runs) in next(&mut turns)? {
                let target = (servers > 0 && wire == "exact").then_some(STEP_TARGET);
                add(&name(servers, &wire), runs.first().context("it did not train")?, target);
            }
            Ok(())
        });
    }
    Ok(())
}

/// With a smaller model on links with no cap, since only the bits matter.
pub fn losses(session: &Session) -> Result<()> {
    let shape = Shape { workers: session.options.nodes.unwrap_or(2), servers: 0, rate: UNCAPPED };
    let steps = session.options.rig.iterations.unwrap_or(TRAINING_STEPS);
    let mut job = job("losses", shape, Route::Sumcast, &WIRES, steps);
    job.arguments.extend(["--seeds=2".into(), "--small".into()]);
    job.arguments.extend(session.options.rehearse.then(|| "--without-nccl".into()));
    job.calls_plugin = session.options.rehearse;
    for (wire, runs) in next(&mut Turns::new(session, [job]))? {
        let losses = Vec::from_iter(runs.iter().map(|run| format!("{:.4}", run.held_out_loss)));
        let summary = format!("held-out loss after {steps} steps, by seed: {}", losses.join(", "));
        session.report.add(&format!("losses-{wire}"), Verdict::Measured, summary, json!(runs));
    }
    Ok(())
}

fn job<'a>(name: &str, shape: Shape, route: Route, wires: &[&'a str], steps: u32) -> Job<'a> {
    let mut job = Job::new(name, "ddp.py", shape, route, BYTES * u64::from(steps + 10));
    job.arguments = vec![format!("--steps={steps}"), job.warm_up()];
    job.set_wires(wires);
    job
}

fn next(turns: &mut Turns) -> Result<Trainings> {
    Ok(turns.run_next()?.ranks.swap_remove(0))
}
