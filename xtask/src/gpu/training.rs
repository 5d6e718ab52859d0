//! DistributedDataParallel on 4 ranks and 4 servers: beside the ring, twice, and with servers dying.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Session;
use super::job::{Job, Outcome, Route, describe, ring_settings};
use crate::report::Verdict;
use crate::rig::Rig;

/// How far a loss may stray from the baseline's, relatively: one unit in bf16's last place.
pub const BF16_TOLERANCE: f64 = 1.0 / 128.0;
const RANKS: u8 = 4;
const STEPS: u64 = 12;
/// About the f32 and the bf16 gradients together.
const BYTES_PER_STEP: u64 = 44 << 20;
/// How far a loss may stray from the ring's, relatively.
const TOLERANCES: [(&str, f64); 2] = [("f32", 1e-4), ("bf16", BF16_TOLERANCE)];
/// NCCL may keep the smallest gradient bucket on its ring.
const LEAST_SHARE_THROUGH_SERVERS: f64 = 0.9;

#[derive(Deserialize, Serialize)]
pub struct Training {
    losses: Vec<f64>,
    step_seconds: f64,
    longest_step_seconds: f64,
    weights_sha256: String,
    gradient_bytes: u64,
    server_bytes: u64,
}

impl Training {
    fn share_through_servers(&self) -> f64 {
        self.server_bytes as f64 / (self.gradient_bytes * u64::from(RANKS)) as f64
    }
}

/// Each rank's trainings, by data type.
type Run = Outcome<BTreeMap<String, Training>>;

/// An undisturbed run, under torchrun, whose bits the others must match.
#[derive(Default)]
pub struct Reference(OnceLock<Result<Run>>);

impl Reference {
    pub fn get(&self, session: &Session) -> Result<&Run> {
        let start = || under_torchrun(session, &session.rig, "training-reference");
        self.0.get_or_init(start).as_ref().map_err(|error| anyhow!("the reference run: {error:#}"))
    }
}

pub fn beside_the_ring(session: &Session, reference: &Reference) -> Result<()> {
    let report = &session.report;
    let ours: Run = job(session, "training", Route::Sumcast).run(session)?;
    report.attempt("training bits", || {
        compare_bits(session, "training bits", "a second run", &ours, reference.get(session)?)
    });

    let mut rings = Vec::new();
    for (index, settings) in ring_settings(&ours.tuning, session.link).into_iter().enumerate() {
        let label = describe(&settings);
        let job = job(session, &format!("training-ring-{index}"), Route::Ring(settings));
        rings.push((label, job.run(session)?));
    }
    for (kind, tolerance) in TOLERANCES {
        let training = of(&ours, kind)?[0];
        let share = training.share_through_servers();
        report.add(
            &format!("training {kind} counters"),
            Verdict::check(share >= LEAST_SHARE_THROUGH_SERVERS),
            format!("the servers received {:.1}% of the gradients' bytes", 100.0 * share),
            json!({ "share": share, "rank0": training }),
        );

        let (curve, ring_curve) = (loss_curve(&ours, kind)?, loss_curve(&rings[0].1, kind)?);
        let deviation = largest_deviation(&curve, &ring_curve);
        let (first, last) = curve.first().zip(curve.last()).context("no step was made")?;
        report.add(
            &format!("training {kind} loss"),
            Verdict::check(deviation <= tolerance && last < first),
            format!(
                "from {first:.3} to {last:.3}, within {deviation:.1e} of the ring's \
                 (allowed {tolerance:.1e})"
            ),
            json!({ "losses": curve, "ring_losses": ring_curve, "deviation": deviation }),
        );

        let seconds = step_seconds(&ours, kind)?;
        let ring_seconds = rings.iter().map(|(label, run)| Ok((label, step_seconds(run, kind)?)));
        let ring_seconds = ring_seconds.collect::<Result<BTreeMap<_, _>>>()?;
        let best = ring_seconds.values().copied().fold(f64::INFINITY, f64::min);
        report.add(
            &format!("training {kind} step"),
            Verdict::Measured,
            format!("{:.0} ms, ring {:.0} ms: {:.2} x", 1e3 * seconds, 1e3 * best, best / seconds),
            json!({ "seconds": seconds, "ring_seconds": ring_seconds }),
        );
    }
    Ok(())
}

pub fn failover(session: &Session, reference: &Reference) -> Result<()> {
    let mut job = job(session, "failover", Route::Sumcast);
    job.counts = false;
    let mut job = job.start(session)?;
    for (victim, (kind, _)) in TOLERANCES.into_iter().enumerate() {
        job.ranks[0].wait_for_text(&format!("{kind} step {} begins", STEPS / 2), job.deadline)?;
        job.cluster.kill_server_after(victim, 2 << 20, &mut job.ranks[0], job.deadline)?;
    }
    let disturbed = job.finish()?;
    let what = "an undisturbed run, after a server was killed in each training";
    compare_bits(session, "failover", what, &disturbed, reference.get(session)?)
}

pub fn under_torchrun(session: &Session, rig: &Rig, name: &str) -> Result<Run> {
    job(session, name, Route::SumcastWithTorchrun).start_with(session, rig)?.finish()
}

/// What a run can show with no other beside it.
pub fn judge_alone(session: &Session, name: &str, run: &Run) -> Result<()> {
    for (kind, _) in TOLERANCES {
        let (ranks, curve) = (of(run, kind)?, loss_curve(run, kind)?);
        let (first, last) = curve.first().zip(curve.last()).context("no step was made")?;
        let share = ranks[0].share_through_servers();
        let agree = ranks.iter().all(|rank| rank.weights_sha256 == ranks[0].weights_sha256);
        session.report.add(
            &format!("{name} {kind}"),
            Verdict::check(share >= LEAST_SHARE_THROUGH_SERVERS && last < first && agree),
            format!(
                "the loss went from {first:.3} to {last:.3}, the servers received {:.1}% of the \
                 gradients' bytes, and the ranks' final weights {}",
                100.0 * share,
                if agree { "agree" } else { "differ" }
            ),
            json!({ "share": share, "rank0": ranks[0] }),
        );
    }
    Ok(())
}

fn job(session: &Session, name: &str, route: Route) -> Job<'static> {
    let servers = if matches!(route, Route::Ring(_)) { 0 } else { RANKS };
    let shape = session.shape(RANKS, servers);
    let mut job = Job::new(name, "train.py", shape, route, 2 * STEPS * BYTES_PER_STEP);
    job.arguments = vec![format!("--steps={STEPS}")];
    job
}

fn compare_bits(session: &Session, name: &str, what: &str, run: &Run, other: &Run) -> Result<()> {
    let mut differing = Vec::new();
    for (kind, _) in TOLERANCES {
        let all = [of(run, kind)?, of(other, kind)?].concat();
        if all.iter().any(|training| training.weights_sha256 != all[0].weights_sha256) {
            differing.push(kind);
        }
    }
    let summary = match differing.is_empty() {
        true => format!("every rank's final f32 and bf16 weights equal those of {what}"),
        false => {
            format!("the final {} weights differ from those of {what}", differing.join(" and "))
        }
    };
    let figures = json!({ "rank0": run.ranks[0], "reference_rank0": other.ranks[0] });
    session.report.add(name, Verdict::check(differing.is_empty()), summary, figures);
    Ok(())
}

fn of<'a>(run: &'a Run, kind: &str) -> Result<Vec<&'a Training>> {
    let trainings = run.ranks.iter().map(|rank| rank.get(kind)).collect::<Option<_>>();
    trainings.with_context(|| format!("a rank did not train in {kind}"))
}

/// The mean over the ranks.
fn loss_curve(run: &Run, kind: &str) -> Result<Vec<f64>> {
    let mut curve = vec![0.0; STEPS as usize];
    for training in of(run, kind)? {
        for (mean, loss) in curve.iter_mut().zip(&training.losses) {
            *mean += loss / f64::from(RANKS);
        }
    }
    Ok(curve)
}

/// The slowest rank's median.
fn step_seconds(run: &Run, kind: &str) -> Result<f64> {
    Ok(of(run, kind)?.iter().map(|training| training.step_seconds).fold(0.0, f64::max))
}

pub fn largest_deviation(curve: &[f64], baseline: &[f64]) -> f64 {
    let deviations = curve.iter().zip(baseline).map(|(ours, theirs)| (ours / theirs - 1.0).abs());
    deviations.max_by(f64::total_cmp).unwrap_or(f64::INFINITY)
}
