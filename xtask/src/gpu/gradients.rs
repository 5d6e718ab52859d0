//! Real gradients through Sumcast at its defaults, beside NCCL alone, and what narrow wires do to training.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sumcast_allreduce::Wire;
use sumcast_units::format_rate;

use super::job::{Job, Route, Settings};
use super::{Session, UNCAPPED};
use crate::cluster::Shape;
use crate::report::Verdict;

const GBIT: u64 = 1_000_000_000;
/// About the model's gradient.
const BYTES: u64 = 136 << 20;
const TIMED_STEPS: u32 = 5;
const STEP_TARGET: f64 = 2.6;
const TRAINING_STEPS: u32 = 300;

#[derive(Clone, Copy)]
struct Case {
    nodes: u8,
    servers: u8,
    link: u64,
    wire: &'static str,
    is_bf16: bool,
    target: Option<f64>,
}

const fn case(nodes: u8, servers: u8, target: f64) -> Case {
    Case { nodes, servers, link: GBIT, wire: "exact", is_bf16: false, target: Some(target) }
}

const CASES: [Case; 11] = [
    case(2, 0, 2.4),
    Case { target: None, ..case(3, 3, 0.0) },
    case(4, 0, 2.3),
    case(4, 4, 2.9),
    Case { link: 10 * GBIT, ..case(4, 4, 2.2) },
    Case { is_bf16: true, ..case(4, 4, 2.1) },
    Case { target: None, ..case(6, 6, 0.0) },
    case(8, 8, 3.0),
    Case { wire: "bf16", ..case(8, 8, 4.8) },
    Case { wire: "e8m3", ..case(8, 8, 7.0) },
    Case { wire: "e8m1", ..case(8, 8, 9.5) },
];

#[derive(Deserialize)]
struct RankResult {
    all_reduce: Option<AllReduce>,
    trainings: Vec<Training>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
struct AllReduce {
    bytes: u64,
    seconds: f64,
    differing: u64,
}

#[derive(Deserialize, Serialize)]
struct Training {
    hook: String,
    step_seconds: f64,
    held_out_loss: f64,
}

pub fn all_reduces(session: &Session) {
    let (options, mut baselines) = (session.options, BTreeMap::new());
    let is_chosen = |case: &&Case| {
        options.nodes.is_none_or(|nodes| nodes == case.nodes)
            && options.rig.link.is_none_or(|link| link == case.link)
    };
    for case @ &Case { nodes, servers, link, wire, is_bf16, target } in
        CASES.iter().filter(is_chosen)
    {
        let data = if is_bf16 { "bf16" } else { "autocast" };
        let name = format!("gradients-{nodes}-{servers}-{}G-{data}-{wire}", link / GBIT);
        session.report.attempt(&name, || {
            let ours = time_all_reduce(session, &name, case, Route::Sumcast)?;
            let rate = format_rate(8.0 * ours.bytes as f64 / ours.seconds);
            let summary = format!("{} elements differ from the left fold; {rate}", ours.differing);
            session.report.add(
                &format!("{name} bits"),
                Verdict::check(ours.differing == 0),
                summary,
                json!(ours),
            );
            if options.no_baseline {
                return Ok(());
            }
            let alone = match baselines.entry((nodes, link, is_bf16)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(place) => {
                    let (name, case) = (format!("{name}-nccl"), Case { servers: 0, ..*case });
                    *place.insert(time_all_reduce(
                        session,
                        &name,
                        &case,
                        Route::Ring(Settings::new()),
                    )?)
                }
            };
            let ratio = alone.seconds / ours.seconds;
            let goal = target.map_or(String::new(), |target| format!(", target {target}"));
            session.report.add(
                &name,
                target.map_or(Verdict::Measured, |target| Verdict::target(ratio >= target)),
                format!("{rate}: {ratio:.2} x NCCL alone{goal}"),
                json!({ "ratio": ratio, "target": target, "sumcast": ours, "nccl_alone": alone }),
            );
            Ok(())
        });
    }
}

/// Whole steps on each wire, beside NCCL alone with no hook and with PyTorch's two.
pub fn steps(session: &Session) -> Result<()> {
    let shape = session.shape(4, 4);
    let alone = Route::Ring(Settings::new());
    let alone = train(
        session,
        "steps-nccl",
        Shape { servers: 0, ..shape },
        alone,
        "exact",
        TIMED_STEPS,
        "--hooks",
    )?;
    let plain = alone.first().context("NCCL alone did not train")?.step_seconds;
    let describe = |run: &Training| {
        format!("{:.0} ms, {:.2} x NCCL alone", 1e3 * run.step_seconds, plain / run.step_seconds)
    };
    for run in &alone {
        session.report.add(
            &format!("steps, NCCL alone with hook {}", run.hook),
            Verdict::Measured,
            describe(run),
            json!(run),
        );
    }
    for wire in ["exact", "bf16", "e8m3", "e8m1"] {
        let name = format!("steps-{wire}");
        let ours = train(session, &name, shape, Route::Sumcast, wire, TIMED_STEPS, "--seeds=1")?;
        let ours = ours.first().context("Sumcast did not train")?;
        let (verdict, goal) = match wire {
            "exact" => (
                Verdict::target(plain / ours.step_seconds >= STEP_TARGET),
                format!(", target {STEP_TARGET}"),
            ),
            _ => (Verdict::Measured, String::new()),
        };
        session.report.add(&name, verdict, describe(ours) + &goal, json!(ours));
    }
    Ok(())
}

/// On links with no cap, since only the bits matter.
pub fn losses(session: &Session) -> Result<()> {
    let shape = Shape { workers: 4, servers: 0, rate: UNCAPPED };
    let steps = session.options.rig.iterations.unwrap_or(TRAINING_STEPS);
    for wire in ["exact", "bf16", "e8m6", "e8m5", "e8m4", "e8m3", "e8m2", "e8m1"] {
        let name = format!("losses-{wire}");
        let runs = train(session, &name, shape, Route::Sumcast, wire, steps, "--seeds=2")?;
        let losses = Vec::from_iter(runs.iter().map(|run| format!("{:.4}", run.held_out_loss)));
        let summary = format!("held-out loss after {steps} steps, by seed: {}", losses.join(", "));
        session.report.add(&name, Verdict::Measured, summary, json!(runs));
    }
    Ok(())
}

fn time_all_reduce(session: &Session, name: &str, case: &Case, route: Route) -> Result<AllReduce> {
    let shape = Shape { workers: case.nodes, servers: case.servers, rate: case.link };
    let (env, count) = ([("SUMCAST_WIRE", case.wire)], session.iterations);
    let mut job = Job::new(name, "ddp.py", shape, route, BYTES * u64::from(1 + count));
    (job.env, job.arguments) = (&env, vec![format!("--all-reduces={count}")]);
    job.arguments.extend(case.is_bf16.then(|| "--bf16".into()));
    job.arguments.extend(
        case.wire.parse::<Wire>()?.mantissa().map(|it| format!("--mantissa={}", it.bits())),
    );
    let ranks = job.run::<RankResult>(session)?.ranks;
    let results = ranks
        .iter()
        .map(|rank| rank.all_reduce)
        .collect::<Option<Vec<_>>>()
        .context("no timing")?;
    Ok(AllReduce { differing: results.iter().map(|rank| rank.differing).sum(), ..results[0] })
}

fn train(
    session: &Session,
    name: &str,
    shape: Shape,
    route: Route,
    wire: &str,
    steps: u32,
    flag: &str,
) -> Result<Vec<Training>> {
    let env = [("SUMCAST_WIRE", wire)];
    let mut job = Job::new(name, "ddp.py", shape, route, 2 * BYTES * u64::from(steps + 4));
    (job.env, job.arguments) = (&env, vec![format!("--steps={steps}"), flag.into()]);
    Ok(job.run::<RankResult>(session)?.ranks.swap_remove(0).trainings)
}
