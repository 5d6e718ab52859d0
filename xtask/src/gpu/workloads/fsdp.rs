//! The findings on FSDP2: its step time and its loss.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Lap, RankResult, TARGET, median_seconds, retransmitted_segments, verdict};
use crate::gpu::Session;
use crate::gpu::training::largest_deviation;
use crate::report::Verdict;

/// How far a loss may stray from the baseline's, relatively: one unit in bf16's last place.
const TOLERANCE: f64 = 1.0 / 128.0;

#[derive(Deserialize)]
pub struct Training {
    parameters: u64,
    losses: Vec<f64>,
    laps: Vec<Lap>,
}

#[derive(Serialize)]
struct Figures<'a> {
    parameters: u64,
    step_seconds: f64,
    retransmitted_segments: u64,
    steps: &'a [Lap],
    /// The mean over the ranks.
    losses: Vec<f64>,
}

pub fn judge(
    session: &Session,
    name: &str,
    ours: &[RankResult],
    alone: Option<&[RankResult]>,
) -> Result<()> {
    let (ours, alone) = (figures(ours)?, alone.map(figures).transpose()?);
    let describe = |run: &Figures| {
        format!("{:.0} ms, {} retransmitted", 1e3 * run.step_seconds, run.retransmitted_segments)
    };
    let ratio = alone.as_ref().map(|alone| alone.step_seconds / ours.step_seconds);
    let mut summary = describe(&ours);
    if let Some((alone, ratio)) = alone.as_ref().zip(ratio) {
        summary += &format!("; NCCL alone {}: {ratio:.3} x, target {TARGET}", describe(alone));
    }
    let all = json!({ "ratio": ratio, "target": TARGET, "sumcast": ours, "nccl_alone": alone });
    session.report.add(name, verdict(ratio), summary, all);

    let (first, last) = ours.losses.first().zip(ours.losses.last()).context("no step was made")?;
    let deviation = alone.map(|alone| largest_deviation(&ours.losses, &alone.losses));
    let mut summary = format!("from {first:.3} to {last:.3}");
    if let Some(deviation) = deviation {
        summary += &format!(", within {deviation:.1e} of NCCL alone's (allowed {TOLERANCE:.1e})");
    }
    let holds = last < first && deviation.is_none_or(|deviation| deviation <= TOLERANCE);
    let figures = json!({ "deviation": deviation });
    session.report.add(&format!("{name}, loss"), Verdict::check(holds), summary, figures);
    Ok(())
}

fn figures(ranks: &[RankResult]) -> Result<Figures<'_>> {
    let trainings = ranks.iter().map(|rank| rank.fsdp.as_ref()).collect::<Option<Vec<_>>>();
    let trainings = trainings.context("a rank did not train")?;
    let Training { parameters, losses, laps } = trainings[0];
    let mean = |step: usize| {
        let losses = trainings.iter().filter_map(|training| training.losses.get(step));
        losses.sum::<f64>() / trainings.len() as f64
    };
    Ok(Figures {
        parameters: *parameters,
        step_seconds: median_seconds(laps),
        retransmitted_segments: retransmitted_segments(laps),
        steps: laps,
        losses: (0..losses.len()).map(mean).collect(),
    })
}
