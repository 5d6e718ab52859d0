//! Many connections of the net table burst at once, as FSDP's do, with no link rate stated.

mod carrier;
pub mod control;
pub mod peer;
pub mod replay;
mod ring;

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use sumcast_units::{format_rate, parse_duration};

use self::carrier::MESSAGE_BYTES;
use self::peer::{Peer, Timings};
use super::Session;
use crate::cluster::{Cluster, Process, Shape, burst_bytes};
use crate::report::Verdict;

const TARGET: f64 = 0.85;
const LINK: u64 = 1_000_000_000;
const DURATION: Duration = Duration::from_secs(2);
/// One stream is steadier, and needs less.
const BASELINE_DURATION: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(id = "bursts")]
#[command(next_help_heading = "Options of `bursts`")]
pub struct Options {
    /// The numbers of connections each way
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "2,8,16,64")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    connections: Vec<u16>,

    /// The lengths of the links' queues
    #[arg(long, value_name = "TIME", value_delimiter = ',', default_value = "5ms,20ms")]
    #[arg(value_parser = parse_duration)]
    queue: Vec<Duration>,

    /// The hosts' congestion controls
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "bbr,cubic")]
    congestion: Vec<Congestion>,

    /// A round trip between the hosts, in whole milliseconds [default: none is added]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    round_trip: Option<Duration>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Congestion {
    Bbr,
    Cubic,
}

struct Case {
    congestion: &'static str,
    queue: Duration,
    connections: usize,
    rate: u64,
    round_trip: Option<Duration>,
}

#[derive(Serialize)]
struct Figures {
    bits_per_second: f64,
    share_of_link: f64,
    retransmitted_segments: u64,
    #[serde(flatten)]
    timings: Timings,
}

pub(super) fn run(session: &Session, options: &Options) -> Result<()> {
    let (rate, round_trip) = (session.rig.options.link.unwrap_or(LINK), options.round_trip);
    for congestion in &options.congestion {
        let congestion = match congestion {
            Congestion::Bbr => "bbr",
            Congestion::Cubic => "cubic",
        };
        for &queue in &options.queue {
            for &connections in &options.connections {
                let case =
                    Case { congestion, queue, connections: connections.into(), rate, round_trip };
                let name = format!("bursts-{congestion}-{}ms-{connections}", queue.as_millis());
                session.report.attempt(&name, || compare(session, &name, &case));
            }
        }
    }
    Ok(())
}

fn compare(session: &Session, name: &str, case: &Case) -> Result<()> {
    let shape = Shape { workers: 2, servers: 0, rate: case.rate };
    let mut cluster = Cluster::at_defaults(&session.rig, name, shape)?;
    case.round_trip.map(|round_trip| cluster.move_worker_away(round_trip)).transpose()?;
    cluster.set_queues(case.queue)?;
    cluster.set_congestion_control(case.congestion)?;
    let ours = measure(session, &cluster, case, true)?;
    let tcp = measure(session, &cluster, case, false)?;
    let summary = format!(
        "{}, {:.1}% of the link, {} retransmitted; one TCP stream {:.1}%, {}; target {:.0}%",
        format_rate(ours.bits_per_second),
        100.0 * ours.share_of_link,
        ours.retransmitted_segments,
        100.0 * tcp.share_of_link,
        tcp.retransmitted_segments,
        100.0 * TARGET
    );
    let figures = json!({
        "congestion_control": case.congestion, "queue_seconds": case.queue.as_secs_f64(),
        "connections": case.connections, "link_bits_per_second": case.rate,
        "round_trip_seconds": case.round_trip.map(|it| it.as_secs_f64()),
        "plugin": ours, "tcp": tcp, "target": TARGET,
    });
    session.report.add(name, Verdict::target(ours.share_of_link >= TARGET), summary, figures);
    Ok(())
}

fn measure(session: &Session, cluster: &Cluster, case: &Case, by_plugin: bool) -> Result<Figures> {
    let (label, duration) =
        if by_plugin { ("plugin", DURATION) } else { ("tcp", BASELINE_DURATION) };
    let peer = |side: usize, control| Peer {
        side,
        address: cluster.workers[side].address,
        control,
        plugin: by_plugin.then(|| session.rig.artefacts.newest_plugin()),
        connections: case.connections,
        congestion: case.congestion.to_owned(),
        duration,
    };
    let retransmitted_before = cluster.retransmitted_segments()?;
    let deadline = Instant::now() + duration + session.rig.options.patience;
    let timings: Timings = run_helpers(session, cluster, ["bursts", label], &[], deadline, peer)?;
    ensure!(!timings.burst_seconds.is_empty(), "no burst was timed");

    // The link's token bucket refills in each pause, which would flatter a short burst.
    let allowance = 8.0 * burst_bytes(case.rate) as f64 / case.rate as f64;
    let seconds: f64 = timings.burst_seconds.iter().map(|seconds| seconds + allowance).sum();
    let bytes = timings.burst_seconds.len() * case.connections * MESSAGE_BYTES;
    let bits_per_second = 8.0 * bytes as f64 / seconds;
    Ok(Figures {
        bits_per_second,
        share_of_link: bits_per_second / case.rate as f64,
        retransmitted_segments: cluster.retransmitted_segments()? - retransmitted_before,
        timings,
    })
}

/// Runs a helper on each worker, and gives the first one's answer. `orders` takes a worker's number
/// and the path of the control socket.
fn run_helpers<O: Serialize, A: DeserializeOwned>(
    session: &Session,
    cluster: &Cluster,
    [helper, label]: [&str; 2],
    env: &[(&str, &str)],
    deadline: Instant,
    orders: impl Fn(usize, PathBuf) -> O,
) -> Result<A> {
    let scratch = tempfile::Builder::new().prefix("sumcast-").tempdir()?;
    let answer = |number: usize| cluster.folder.join(format!("{label}{number}.json"));
    let mut processes = Vec::new();
    for (number, host) in cluster.workers.iter().enumerate() {
        let mut command = cluster.command(host);
        command.arg(session.rig.artefacts.folder.join("xtask")).args(["helper", helper]);
        command.arg(serde_json::to_string(&orders(number, scratch.path().join("control")))?);
        command.envs(env.iter().copied());
        let log = cluster.folder.join(format!("{label}{number}.log"));
        let mut process = Process::start(&mut command, log, Some(&answer(number)))?;
        if number == 0 {
            process.wait_for_text(control::READY, deadline)?;
        }
        processes.push(process);
    }
    cluster.wait(&mut processes, deadline)?;
    serde_json::from_str(&fs::read_to_string(answer(0))?)
        .with_context(|| format!("cannot read {}", answer(0).display()))
}
