//! The finding on the collectives other than all-reduce, for one number of nodes and one link.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sumcast_console::table;
use sumcast_units::format_size;

use super::{Lap, RankResult, TARGET, median_seconds, retransmitted_segments, verdict};
use crate::gpu::Session;

/// The collectives that the script times at each size.
pub const KINDS: u64 = 5;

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
    name: &str,
    ours: &[RankResult],
    alone: Option<&[RankResult]>,
) -> Result<()> {
    let ours = verified(ours)?;
    let alone = alone.map(verified).transpose().context("NCCL alone")?;
    let baseline = |index| alone.and_then(|timings| timings.get(index));
    let rows = ours.iter().enumerate().map(|(index, timing)| Row::new(timing, baseline(index)));
    let rows: Vec<_> = rows.collect();

    let retransmitted = |timings: &[Timing]| -> u64 {
        timings.iter().map(|timing| retransmitted_segments(&timing.laps)).sum()
    };
    let ratios = rows.iter().filter_map(|row| Some((row.ratio?, row)));
    let worst = ratios.min_by(|a, b| a.0.total_cmp(&b.0));
    let headline = match worst.zip(alone) {
        Some(((ratio, row), alone)) => format!(
            "at worst {ratio:.3} x NCCL alone ({} of {}), target {TARGET}; {} retransmitted, \
             NCCL alone {}",
            row.collective,
            format_size(row.bytes),
            retransmitted(ours),
            retransmitted(alone)
        ),
        None => format!("every element is right; {} retransmitted", retransmitted(ours)),
    };
    let worst = worst.map(|(ratio, _)| ratio);
    let figures = json!({ "worst_ratio": worst, "target": TARGET, "rows": rows });
    session.report.add(name, verdict(worst), format!("{headline}\n{}", tabulate(&rows)), figures);
    Ok(())
}

/// The first rank's timings, if no rank got a wrong element.
fn verified(ranks: &[RankResult]) -> Result<&[Timing]> {
    for (rank, result) in ranks.iter().enumerate() {
        for Timing { collective, bytes, wrong, .. } in &result.collectives {
            let size = format_size(*bytes);
            ensure!(*wrong == 0, "{collective} of {size} gave rank {rank} {wrong} wrong elements");
        }
    }
    ensure!(!ranks[0].collectives.is_empty(), "no collective was timed");
    Ok(&ranks[0].collectives)
}

impl<'a> Row<'a> {
    fn new(ours: &'a Timing, alone: Option<&'a Timing>) -> Self {
        let figures = |timing: &'a Timing| Figures {
            seconds: median_seconds(&timing.laps) / f64::from(timing.iterations),
            retransmitted_segments: retransmitted_segments(&timing.laps),
            rounds: &timing.laps,
        };
        let (sumcast, nccl_alone) = (figures(ours), alone.map(figures));
        Self {
            collective: &ours.collective,
            bytes: ours.bytes,
            iterations_per_round: ours.iterations,
            ratio: nccl_alone.as_ref().map(|alone| alone.seconds / sumcast.seconds),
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
