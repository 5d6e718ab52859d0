//! The findings on a sharded training: its bytes and step time, its loss, and its final bits.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sumcast_units::format_size;

use super::{
    Case, Gain, Lap, NO_LOSS, RankResult, SLOW_LINK, Target, median_bytes, median_seconds,
    retransmitted_segments, verdict,
};
use crate::gpu::Session;
use crate::gpu::training::{BF16_TOLERANCE, largest_deviation};
use crate::report::Verdict;

#[derive(Deserialize)]
pub struct Training {
    parameters: u64,
    losses: Vec<f64>,
    laps: Vec<Lap>,
    weights_sha256: String,
}

#[derive(Serialize)]
struct Figures<'a> {
    parameters: u64,
    step_seconds: f64,
    step_bytes: u64,
    retransmitted_segments: u64,
    steps: &'a [Lap],
    /// The mean over the ranks.
    losses: Vec<f64>,
    /// Of each rank's shards.
    weights_sha256: Vec<&'a str>,
}

/// `plain` ran through Sumcast with compression and cache off.
pub fn judge(
    session: &Session,
    case: &Case,
    kind: &str,
    ours: &[RankResult],
    alone: Option<&[RankResult]>,
    plain: &[RankResult],
) -> Result<()> {
    let (name, target) = (&case.name(kind), target(case, kind));
    let (ours, alone) = (figures(ours, kind)?, alone.map(|it| figures(it, kind)).transpose()?);
    let describe = |run: &Figures| {
        let (time, bytes) = (1e3 * run.step_seconds, format_size(run.step_bytes));
        format!("{time:.0} ms, {bytes}, {} retransmitted", run.retransmitted_segments)
    };
    let gain = alone.as_ref().map(|alone| Gain::new(ours.steps, alone.steps));
    let mut summary = describe(&ours);
    if let Some((alone, gain)) = alone.as_ref().zip(gain) {
        summary += &format!("; NCCL alone {}: {}", describe(alone), gain.describe(target));
    }
    let all = json!({
        "ratio": gain.map(|gain| gain.faster), "target": target.faster,
        "fewer_bytes": gain.map(|gain| gain.fewer_bytes), "fewer_bytes_target": target.fewer_bytes,
        "sumcast": ours, "nccl_alone": alone,
    });
    session.report.add(name, verdict(gain, target), summary, all);

    let expected = figures(plain, kind)?.weights_sha256;
    let is_same = ours.weights_sha256 == expected;
    let verb = if is_same { "equal" } else { "differ from" };
    let summary = format!("the final weights {verb} those with compression and cache off");
    let digests = json!({ "sumcast": ours.weights_sha256, "both_off": expected });
    session.report.add(&format!("{name}, bits"), Verdict::check(is_same), summary, digests);

    let (first, last) = ours.losses.first().zip(ours.losses.last()).context("no step was made")?;
    let deviation = alone.map(|alone| largest_deviation(&ours.losses, &alone.losses));
    let mut summary = format!("from {first:.3} to {last:.3}");
    if let Some(deviation) = deviation {
        summary +=
            &format!(", within {deviation:.1e} of NCCL alone's (allowed {BF16_TOLERANCE:.1e})");
    }
    let holds = last < first && deviation.is_none_or(|deviation| deviation <= BF16_TOLERANCE);
    let figures = json!({ "deviation": deviation });
    session.report.add(&format!("{name}, loss"), Verdict::check(holds), summary, figures);
    Ok(())
}

fn target(case: &Case, kind: &str) -> Target {
    let (fewer_bytes, faster) = match (kind, case.nodes, case.link) {
        _ if case.has_half_cache => (None, NO_LOSS.faster),
        ("fsdp", 2, SLOW_LINK) => (Some(2.6), 2.2),
        ("fsdp", 4, SLOW_LINK) => (Some(2.4), 2.0),
        ("fsdp-bf16", 2 | 4, SLOW_LINK) => (Some(1.9), 1.7),
        ("lora", 2, SLOW_LINK) => (Some(20.0), 3.0),
        ("fsdp", 2, 10_000_000_000) => (None, 1.4),
        _ => (None, NO_LOSS.faster),
    };
    Target { fewer_bytes, faster }
}

fn figures<'a>(ranks: &'a [RankResult], kind: &str) -> Result<Figures<'a>> {
    let trainings = ranks.iter().map(|rank| rank.trainings.get(kind)).collect::<Option<Vec<_>>>();
    let trainings = trainings.context("a rank did not train")?;
    let Training { parameters, losses, laps, .. } = trainings.first().context("no rank trained")?;
    let mean = |step: usize| {
        let losses = trainings.iter().filter_map(|training| training.losses.get(step));
        losses.sum::<f64>() / trainings.len() as f64
    };
    Ok(Figures {
        parameters: *parameters,
        step_seconds: median_seconds(laps),
        step_bytes: median_bytes(laps) as u64,
        retransmitted_segments: retransmitted_segments(laps),
        steps: laps,
        losses: (0..losses.len()).map(mean).collect(),
        weights_sha256: trainings.iter().map(|training| &*training.weights_sha256).collect(),
    })
}
