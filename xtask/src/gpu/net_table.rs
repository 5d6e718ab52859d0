//! NCCL's own ring and send and receive through our net table, beside its sockets at their best.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;
use sumcast_units::format_rate;

use super::job::{Job, Route, Settings, describe, with_socket_threads};
use super::turns::Turns;
use super::{Session, UNCAPPED};
use crate::bench::{BOTH_OFF, median};
use crate::cluster::Shape;
use crate::report::Verdict;

const TARGET: f64 = 0.97;
const ITERATIONS: u32 = 9;
const SHAPE: Shape = Shape { workers: 2, servers: 0, rate: UNCAPPED };

#[derive(Deserialize)]
struct RankResult {
    ring: Vec<f64>,
    send_receive: Vec<f64>,
    wrong: u64,
}

pub fn measure(session: &Session) -> Result<()> {
    let job = |name: &str, route| {
        let mut job = Job::new(name, "net_table.py", SHAPE, route, session.size);
        job.arguments =
            vec![format!("--bytes={}", session.size), format!("--iterations={ITERATIONS}")];
        // Its buffers hold one value, of which next to nothing would be sent.
        job.env = [&[("NCCL_COLLNET_ENABLE", "0")], BOTH_OFF].concat();
        job
    };
    let run = |turns: &mut Turns| {
        let outcome = turns.run_next::<RankResult>()?;
        ensure!(outcome.ranks.iter().all(|rank| rank.wrong == 0), "a rank got wrong elements");
        let rate = |pick: fn(&RankResult) -> &Vec<f64>| {
            let slowest = outcome.ranks.iter().map(|rank| median(pick(rank))).fold(0.0, f64::max);
            8.0 * session.size as f64 / slowest
        };
        Ok(([rate(|rank| &rank.ring), rate(|rank| &rank.send_receive)], outcome.tuning))
    };
    let mut ours = job("net-table", Route::Sumcast);
    // The baselines get these too. With NCCL's own two, the turns on the GPU would set the pace.
    ours.env.push(("NCCL_MIN_NCHANNELS", "24"));
    let (ours, tuning) = run(&mut Turns::new(session, [ours]))?;
    let candidates = [
        Settings::new(),
        tuning.clone(),
        with_socket_threads(&tuning, 2),
        with_socket_threads(&tuning, 4),
    ];
    let baseline = |(index, settings)| job(&format!("sockets-{index}"), Route::Ring(settings));
    let jobs = Vec::from_iter(candidates.into_iter().enumerate().map(baseline));
    let (count, mut turns) = (jobs.len(), Turns::new(session, jobs));
    let baselines = (0..count).map(|_| run(&mut turns)).collect::<Result<Vec<_>>>()?;
    for (index, name) in ["net-table ring", "net-table send and receive"].into_iter().enumerate() {
        let best = baselines.iter().max_by(|a, b| a.0[index].total_cmp(&b.0[index]));
        let (theirs, settings) = best.context("no baseline")?;
        let ratio = ours[index] / theirs[index];
        let summary = format!(
            "{}, NCCL's sockets {} ({}): {:.0}%, target {:.0}%",
            format_rate(ours[index]),
            format_rate(theirs[index]),
            describe(settings),
            100.0 * ratio,
            100.0 * TARGET
        );
        let all: Vec<_> =
            baselines.iter().map(|(rates, settings)| json!([rates[index], settings])).collect();
        let figures = json!({ "ratio": ratio, "bits_per_second": ours[index], "sockets": all });
        session.report.add(name, Verdict::target(ratio >= TARGET), summary, figures);
    }
    Ok(())
}
