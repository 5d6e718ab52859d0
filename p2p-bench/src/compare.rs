//! `p2p-bench compare`: fails if anything got worse by more than the noise.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;
use sumcast_console::{Format, count, table};

use crate::flags::percentage;
use crate::output::figure_or_dash;
use crate::results::{Results, Row, tables};

/// Standard deviations that count as noise.
const DEVIATIONS: f64 = 3.0;
/// About what reading the clock takes, in µs. Latencies cannot be told apart more finely.
const CLOCK_US: f64 = 0.05;

#[derive(clap::Args)]
pub struct Args {
    /// An output folder, or its p2p_run.json or p2p_metrics.json
    old: PathBuf,

    /// Another
    new: PathBuf,

    /// The noise between runs, which is allowed on top of that within each
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = percentage)]
    tolerance: f64,

    /// How to print the changes
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Same,
    Better,
    Worse,
    Missing,
    Wrong,
}

#[derive(Serialize)]
struct Change {
    point: String,
    figure: &'static str,
    old: f64,
    new: Option<f64>,
    noise_percent: f64,
    verdict: Verdict,
}

#[derive(Serialize)]
struct Comparison {
    regressions: usize,
    changes: Vec<Change>,
    /// A sentence on each point of either side whose data was wrong.
    wrong_data: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let (old, new) = (rows(&args.old)?, rows(&args.new)?);
    let changes = changes(&old, &new, args.tolerance);
    ensure!(
        changes.iter().any(|change| change.new.is_some()),
        "{} and {} have no point in common: measure both with the same flags",
        args.old.display(),
        args.new.display()
    );
    let regressions =
        changes.iter().filter(|it| !matches!(it.verdict, Verdict::Same | Verdict::Better)).count();
    let told = |(path, rows): (&PathBuf, &Vec<Row>)| {
        Vec::from_iter(
            tables::wrong_data(rows).iter().map(|it| format!("{}: {it}", path.display())),
        )
    };
    let wrong_data = [(&args.old, &old), (&args.new, &new)].map(told).concat();
    args.format.print(&Comparison { regressions, changes, wrong_data })?;
    let wrong = new.iter().filter(|row| row.wrong_data().is_some()).count();
    ensure!(wrong == 0, "{} has wrong data at {}", args.new.display(), count(wrong, "point"));
    ensure!(regressions == 0, "{} beyond the noise", count(regressions, "regression"));
    Ok(())
}

fn rows(path: &Path) -> Result<Vec<Row>> {
    let rows = Results::load(path)?.rows;
    ensure!(!rows.is_empty(), "{} holds no points: that run measured nothing", path.display());
    Ok(rows)
}

fn changes(old: &[Row], new: &[Row], tolerance: f64) -> Vec<Change> {
    // The exact size too, since a name rounds it. A log may repeat a point, and repeats pair up in order.
    let key = |row: &Row| (row.name(), row.size_bytes, row.window);
    let mut unpaired = BTreeMap::<_, Vec<_>>::new();
    new.iter().rev().for_each(|row| unpaired.entry(key(row)).or_default().push(row));

    let mut changes = Vec::new();
    for old in old {
        let new = unpaired.get_mut(&key(old)).and_then(Vec::pop);
        let is_wrong = new.is_some_and(|new| new.wrong_data().is_some());
        type Figure = (&'static str, fn(&Row) -> (Option<f64>, Option<f64>));
        let bandwidth: Figure = ("GB/s", |row| (Some(row.gb_s), row.bandwidth_spread_percent));
        let latency: Figure = ("µs", |row| (row.latency_us, row.latency_spread_percent));
        for ((figure, read), is_time) in [(bandwidth, false), (latency, true)] {
            let ((Some(before), spread), (after, new_spread)) =
                (read(old), new.map_or((None, None), read))
            else {
                continue;
            };
            let noise = tolerance
                + DEVIATIONS * spread.unwrap_or(0.0).hypot(new_spread.unwrap_or(0.0)) / 100.0;
            let slack = if is_time { CLOCK_US } else { 0.0 };
            let exceeds = |a: f64, b: f64| a > b * (1.0 + noise) + slack;
            let verdict = match after {
                None if is_time && new.is_none() => continue,
                None => Verdict::Missing,
                Some(_) if is_wrong => Verdict::Wrong,
                Some(after) if !exceeds(before, after) && !exceeds(after, before) => Verdict::Same,
                Some(after) if (after > before) == is_time => Verdict::Worse,
                Some(_) => Verdict::Better,
            };
            changes.push(Change {
                point: old.name(),
                figure,
                old: before,
                new: after,
                noise_percent: 100.0 * noise,
                verdict,
            });
        }
    }
    changes
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rows: Vec<_> = (self.changes.iter().filter(|change| change.verdict != Verdict::Same))
            .map(|Change { point, figure, old, new, noise_percent, verdict }| {
                let change = new
                    .map(|new| format!("{:+.0}%", 100.0 * (new / old - 1.0)))
                    .unwrap_or_default();
                let [old, new] = [Some(*old), *new].map(figure_or_dash);
                let verdict = format!("{verdict:?}").to_lowercase();
                vec![
                    verdict,
                    point.clone(),
                    (*figure).into(),
                    old,
                    new,
                    change,
                    format!("{noise_percent:.0}%"),
                ]
            })
            .collect();
        let (all, changed) = (self.changes.len(), rows.len());
        if changed > 0 {
            writeln!(
                f,
                "{}",
                table(&["Verdict", "Point", "Unit", "Old", "New", "Change", "Noise"], rows)
            )?;
        }
        self.wrong_data.iter().try_for_each(|sentence| writeln!(f, "{sentence}"))?;
        let (worse, better) = (self.regressions, changed - self.regressions);
        writeln!(
            f,
            "{}: {worse} worse, {better} better, {} within the noise",
            count(all, "figure"),
            all - changed
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Better, Missing, Same, Worse, Wrong};
    use super::*;

    fn row(gb_s: f64, latency: f64, spread: f64) -> Row {
        let (latency_us, spread) = (Some(latency), Some(spread));
        let row = Row { latency_us, verified: true, ..Row::measured("tcp", 4096, 1, gb_s) };
        Row { bandwidth_spread_percent: spread, latency_spread_percent: spread, ..row }
    }

    fn verdicts(old: Row, new: Row) -> Vec<Verdict> {
        changes(&[old], &[new], 0.1).iter().map(|change| change.verdict).collect()
    }

    #[test]
    fn only_a_change_beyond_both_runs_noise_counts() {
        let old = || row(10.0, 20.0, 1.0);
        assert_eq!(verdicts(old(), row(9.0, 22.0, 1.0)), [Same, Same]);
        assert_eq!(verdicts(old(), row(8.0, 15.0, 1.0)), [Worse, Better]);
        assert_eq!(verdicts(old(), row(12.0, 24.0, 1.0)), [Better, Worse]);
        assert_eq!(verdicts(old(), row(8.0, 24.0, 8.0)), [Same, Same]);
        assert_eq!(verdicts(old(), row(0.0, 200.0, 40.0)), [Worse, Worse]);
        assert_eq!(verdicts(row(1.0, 0.03, 0.0), row(1.0, 0.06, 0.0)), [Same, Same]);
    }

    #[test]
    fn a_lost_or_wrong_point_is_a_regression() {
        let old = || row(10.0, 20.0, 1.0);
        assert_eq!(verdicts(old(), Row { size_bytes: 4097, ..old() }), [Missing]);
        assert_eq!(verdicts(old(), Row { verified: false, ..old() }), [Wrong, Wrong]);
        let logged =
            |failed_check| Row { source: "log".into(), verified: false, failed_check, ..old() };
        assert_eq!(verdicts(logged(false), logged(false)), [Same, Same]);
        assert_eq!(verdicts(logged(true), logged(true)), [Wrong, Wrong]);
    }
}
