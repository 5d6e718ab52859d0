//! The findings on the collectives other than all-reduce, for one number of nodes and one link.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sumcast_console::table;
use sumcast_units::format_size;

use super::{
    Case, Gain, Lap, NO_LOSS, RankResult, Target, median_seconds, retransmitted_segments, verdict,
};
use crate::gpu::Session;

/// The collectives that the script times at each size.
pub const KINDS: u64 = 5;
const ACTIVATIONS: Target = Target { fewer_bytes: Some(1.4), faster: 1.35 };

type Pick = fn(&RankResult) -> &[Timing];

#[derive(Deserialize)]
pub struct Timing {
    collective: String,
    bytes: u64,
    /// In each lap.
    iterations: u32,
    laps: Vec<Lap>,
    wrong: u64,
}

#[derive(Serialize)]
struct Row<'a> {
    collective: &'a str,
    bytes: u64,
    iterations_per_round: u32,
    ratio: Option<f64>,
    fewer_bytes: Option<f64>,
    sumcast: Figures<'a>,
    nccl_alone: Option<Figures<'a>>,
}

#[derive(Serialize)]
struct Figures<'a> {
    /// Of one operation, in the median round.
    seconds: f64,
    retransmitted_segments: u64,
    rounds: &'a [Lap],
}

pub fn judge(
    session: &Session,
    case: &Case,
    ours: &[RankResult],
    alone: Option<&[RankResult]>,
) -> Result<()> {
    let add = |name, pick: Pick, target| {
        let alone = alone.map(|alone| verified(alone, pick)).transpose().context("NCCL alone")?;
        add_finding(session, &case.name(name), verified(ours, pick)?, alone, target);
        Ok::<_, anyhow::Error>(())
    };
    add("other-collectives", |rank| &rank.collectives, NO_LOSS)?;
    if case.has_activations() {
        add("activations", |rank| &rank.activations, ACTIVATIONS)?;
    }
    Ok(())
}

fn add_finding(
    session: &Session,
    name: &str,
    ours: &[Timing],
    alone: Option<&[Timing]>,
    target: Target,
) {
    let baseline = |index| alone.and_then(|timings| timings.get(index));
    let rows = ours.iter().enumerate().map(|(index, timing)| Row::new(timing, baseline(index)));
    let rows: Vec<_> = rows.collect();

    let retransmitted = |timings: &[Timing]| -> u64 {
        timings.iter().map(|timing| retransmitted_segments(&timing.laps)).sum()
    };
    let ratios = rows.iter().filter_map(|row| Some((row.ratio?, row)));
    let worst = ratios.min_by(|a, b| a.0.total_cmp(&b.0));
    let fewer_bytes = rows.iter().filter_map(|row| row.fewer_bytes).fold(f64::MAX, f64::min);
    let gain = worst.map(|(faster, _)| Gain { fewer_bytes, faster });
    let headline = match gain.zip(worst).zip(alone) {
        Some(((gain, (_, row)), alone)) => format!(
            "at worst {}, the latter for {} of {}; {} retransmitted, NCCL alone {}",
            gain.describe(target),
            row.collective,
            format_size(row.bytes),
            retransmitted(ours),
            retransmitted(alone)
        ),
        None => format!("every element is right; {} retransmitted", retransmitted(ours)),
    };
    let figures = json!({
        "worst_ratio": gain.map(|gain| gain.faster), "target": target.faster,
        "fewer_bytes_target": target.fewer_bytes, "rows": rows,
    });
    let summary = format!("{headline}\n{}", tabulate(&rows));
    session.report.add(name, verdict(gain, target), summary, figures);
}

/// The first rank's timings, if no rank got a wrong element.
fn verified(ranks: &[RankResult], pick: Pick) -> Result<&[Timing]> {
    for (rank, result) in ranks.iter().enumerate() {
        for Timing { collective, bytes, wrong, .. } in pick(result) {
            let size = format_size(*bytes);
            ensure!(*wrong == 0, "{collective} of {size} gave rank {rank} {wrong} wrong elements");
        }
    }
    ensure!(!pick(&ranks[0]).is_empty(), "no collective was timed");
    Ok(pick(&ranks[0]))
}

impl<'a> Row<'a> {
    fn new(ours: &'a Timing, alone: Option<&'a Timing>) -> Self {
        let figures = |timing: &'a Timing| Figures {
            seconds: median_seconds(&timing.laps) / f64::from(timing.iterations),
            retransmitted_segments: retransmitted_segments(&timing.laps),
            rounds: &timing.laps,
        };
        let gain = alone.map(|alone| Gain::new(&ours.laps, &alone.laps));
        let (sumcast, nccl_alone) = (figures(ours), alone.map(figures));
        Self {
            collective: &ours.collective,
            bytes: ours.bytes,
            iterations_per_round: ours.iterations,
            ratio: gain.map(|gain| gain.faster),
            fewer_bytes: gain.map(|gain| gain.fewer_bytes),
            sumcast,
            nccl_alone,
        }
    }

    fn cell(&self) -> String {
        let ratio = self.ratio.map(|ratio| format!(" {ratio:.2} x")).unwrap_or_default();
        format!("{:.1} ms{ratio}", 1e3 * self.sumcast.seconds)
    }
}

/// A line for each size, and a column for each collective.
fn tabulate(rows: &[Row]) -> String {
    let sizes: Vec<_> = rows.chunk_by(|a, b| a.bytes == b.bytes).collect();
    let names = sizes[0].iter().map(|row| format!("{}>", row.collective));
    let headings: Vec<_> = std::iter::once("size>".to_owned()).chain(names).collect();
    let line = |rows: &&[Row]| {
        std::iter::once(format_size(rows[0].bytes)).chain(rows.iter().map(Row::cell)).collect()
    };
    let headings: Vec<_> = headings.iter().map(String::as_str).collect();
    table(&headings, sizes.iter().map(line)).trim_end().to_owned()
}
