//! With no rate stated, a job must make the best of servers that are slow, shared or starved.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use sumcast_allreduce::plan::{Cluster as Links, Shrinkage};

use super::{RANKS, Session};
use crate::cluster::{Cluster, MpiJob, Shape};
use crate::interrupt;
use crate::report::Verdict;

const OF_NO_SERVERS: f64 = 0.95;
const OF_BEST_PLAN: f64 = 0.85;
const OF_STATED: f64 = 0.98;
const SETTLING: Duration = Duration::from_secs(5);
const TIMED: Duration = Duration::from_secs(10);

struct Case {
    name: &'static str,
    /// What each server carries for one job, as a share of a worker's link.
    servers: [f64; RANKS as usize],
    fault: Fault,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Capped,
    /// The first server runs for a tenth of the time.
    Starved,
    Jobs(u8),
    Loss,
}

const CASES: [Case; 7] = [
    Case { name: "one-slow", servers: [0.1, 1.0, 1.0, 1.0], fault: Fault::Capped },
    Case { name: "one-overstated", servers: [0.4, 1.0, 1.0, 1.0], fault: Fault::Capped },
    Case { name: "one-starved", servers: [0.1, 1.0, 1.0, 1.0], fault: Fault::Starved },
    Case { name: "all-slow", servers: [0.1; 4], fault: Fault::Capped },
    Case { name: "2-jobs", servers: [0.5; 4], fault: Fault::Jobs(2) },
    Case { name: "4-jobs", servers: [0.25; 4], fault: Fault::Jobs(4) },
    Case { name: "loss", servers: [1.0; 4], fault: Fault::Loss },
];

pub fn run(session: &Session) -> Result<()> {
    let alone = rate(session, &unrated(session, "adapt-alone", RANKS, 0)?)?;
    let stated = rate(session, &session.cluster("adapt-stated", RANKS, RANKS)?)?;
    let healthy = rate(session, &unrated(session, "adapt-healthy", RANKS, RANKS)?)?;
    session.report.add(
        "adapt healthy",
        Verdict::target(healthy >= OF_STATED * stated),
        format!("{:.3} of the rate with the link's stated, target {OF_STATED}", healthy / stated),
        json!({ "bits_per_second": healthy, "stated_bits_per_second": stated }),
    );
    for case in &CASES {
        let name = format!("adapt {}", case.name);
        session.report.attempt(&name, || {
            let (mut alone, mut stated) = (alone, stated);
            if case.fault == Fault::Loss {
                alone = measure(session, case, unrated(session, "adapt-loss-alone", RANKS, 0)?)?;
                stated = measure(session, case, session.cluster("adapt-loss-stated", RANKS, RANKS)?)?;
            }
            let jobs = if let Fault::Jobs(jobs) = case.fault { jobs } else { 1 };
            let cluster = unrated(session, &format!("adapt-{}", case.name), jobs * RANKS, RANKS)?;
            let ours = measure(session, case, cluster)?;
            // The plan's arithmetic, for links that carry what the healthy ones did.
            let workers = vec![(stated as u64, true); RANKS.into()];
            let servers = case.servers.map(|part| (part * stated) as u64).into();
            let best = Links { workers, servers }.shares(Shrinkage::NONE).rate;
            session.report.add(
                &name,
                Verdict::target(ours >= OF_NO_SERVERS * alone && ours >= OF_BEST_PLAN * best),
                format!(
                    "{:.2} x no servers and {:.2} of the best plan, targets {OF_NO_SERVERS} and {OF_BEST_PLAN}",
                    ours / alone,
                    ours / best
                ),
                json!({ "bits_per_second": ours, "alone_bits_per_second": alone, "best_bits_per_second": best }),
            );
            Ok(())
        });
    }
    settling(session)
}

/// How long until the server's own status shows that its share has gone, and that it is back.
fn settling(session: &Session) -> Result<()> {
    let cluster = unrated(session, "adapt-settling", RANKS, RANKS)?;
    let (server, job) = (&cluster.servers[0], job(session));
    let mut running =
        cluster.start_mpi("plugin", MpiJob { iterations: 100 * job.iterations, ..job })?;
    let mut time_until = |link: u64, is_settled: fn(f64) -> bool| {
        interrupt::sleep(SETTLING)?;
        cluster.cap(&server.host, link)?;
        let start = Instant::now();
        let has_settled = |_: &_| {
            interrupt::sleep(Duration::from_millis(100))?;
            let share = cluster.status(server)?["groups"][0]["share"].as_f64();
            Ok(is_settled(share.context("the server has no group")?))
        };
        running.process.wait_for("the shares settled", start + 12 * SETTLING, has_settled)?;
        anyhow::Ok(start.elapsed().as_secs_f64())
    };
    let slowed = time_until(session.link / 10, |share| share < 0.2)?;
    let recovered = time_until(session.link, |share| share == 1.0)?;
    let target = SETTLING.as_secs_f64();
    session.report.add(
        "adapt settling",
        Verdict::target(slowed.max(recovered) <= target),
        format!("{slowed:.1} s after a server slows and {recovered:.1} s after it recovers, target {target} s"),
        json!({ "slowed_seconds": slowed, "recovered_seconds": recovered }),
    );
    Ok(())
}

/// The rate of the slowest job.
fn measure(session: &Session, case: &Case, cluster: Cluster) -> Result<f64> {
    match case.fault {
        Fault::Capped => {
            for (server, part) in cluster.servers.iter().zip(case.servers) {
                cluster.cap(&server.host, (part * session.link as f64) as u64)?;
            }
        }
        Fault::Starved => {
            return starving(cluster.servers[0].process.id(), || rate(session, &cluster));
        }
        Fault::Loss => cluster.lose_packets(100)?,
        Fault::Jobs(_) => {}
    }
    rate(session, &cluster)
}

fn starving(process: u32, work: impl FnOnce() -> Result<f64>) -> Result<f64> {
    let (process, is_done) = (Pid::from_raw(process.try_into()?), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // As a cgroup's quota does, in periods of 100 ms.
            while !is_done.load(Ordering::Relaxed) {
                for (signal, milliseconds) in [(Signal::SIGSTOP, 90), (Signal::SIGCONT, 10)] {
                    let _ = kill(process, signal);
                    std::thread::sleep(Duration::from_millis(milliseconds));
                }
            }
        });
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        outcome
    })
}

fn rate(session: &Session, cluster: &Cluster) -> Result<f64> {
    let start =
        |(index, workers)| cluster.start_mpi_on(workers, &format!("job-{index}"), job(session));
    let jobs =
        cluster.workers.chunks(RANKS.into()).enumerate().map(start).collect::<Result<Vec<_>>>()?;
    let mut rates = jobs.into_iter().map(|job| job.finish(cluster));
    rates.try_fold(f64::INFINITY, |least, job| Ok(least.min(job?.bits_per_second)))
}

/// Its warm-up is the time that it is given to settle, at the link's full rate.
fn job(session: &Session) -> MpiJob<'static> {
    let fitting = |time: Duration| {
        (time.as_secs_f64() * session.link as f64 / 8.0 / session.size as f64).ceil() as u32
    };
    MpiJob { warm_ups: fitting(SETTLING), iterations: fitting(TIMED), ..session.plugin_job() }
}

fn unrated<'a>(session: &'a Session, name: &str, workers: u8, servers: u8) -> Result<Cluster<'a>> {
    Cluster::without_rates(&session.rig, name, Shape { workers, servers, rate: session.link })
}
