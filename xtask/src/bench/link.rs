//! With as many servers as ranks, an all-reduce should run at the link's own TCP rate.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sumcast_units::format_rate;

use super::Session;
use crate::cluster::{Cluster, Host, MpiJob, Process, START_TIMEOUT};
use crate::report::Verdict;

const TARGET: f64 = 0.97;

pub fn run(session: &Session, ranks: u8) -> Result<()> {
    let cluster = session.cluster("link", ranks, ranks)?;
    let tcp = tcp_rate(session, &cluster, [&cluster.workers[0], &cluster.servers[0].host])?;
    let ours = session.measure(&cluster, "plugin", session.plugin_job())?.bits_per_second;
    ensure!(cluster.server_bytes()? >= session.size, "the data bypassed the servers");
    let ratio = ours / tcp;
    session.report.add(
        "link",
        Verdict::target(ratio >= TARGET),
        format!(
            "{}, TCP {}: {:.1}%, target {:.0}%",
            format_rate(ours),
            format_rate(tcp),
            100.0 * ratio,
            100.0 * TARGET
        ),
        json!({ "bits_per_second": ours, "tcp_bits_per_second": tcp, "ratio": ratio, "target": TARGET }),
    );

    let job = MpiJob::new("mpi", session.size, session.iterations.div_ceil(2));
    let mpi = session.measure(&cluster, "mpi", job)?.bits_per_second;
    session.report.add(
        "link beside MPI_Allreduce",
        Verdict::Measured,
        format!("{}, MPI {}: {:.2} x", format_rate(ours), format_rate(mpi), ours / mpi),
        json!({ "bits_per_second": ours, "mpi_bits_per_second": mpi, "ratio": ours / mpi }),
    );
    Ok(())
}

/// One stream, one way, after a second of warming up.
pub fn tcp_rate(session: &Session, cluster: &Cluster, [source, sink]: [&Host; 2]) -> Result<f64> {
    let iperf3 = session.rig.artefacts.tool("iperf3")?;
    let address = sink.address.to_string();
    let deadline = Instant::now() + START_TIMEOUT;

    let mut listen = cluster.command(sink);
    listen.arg(&iperf3).args(["--server", "--one-off", "--forceflush", "--bind", &address]);
    let mut listener = cluster.spawn(&mut listen, "iperf3-server")?;
    listener.wait_for_text("listening", deadline)?;

    let mut send = cluster.command(source);
    send.arg(&iperf3).args(["--client", &address, "--omit", "1", "--time", "3", "--json"]);
    let result = cluster.folder.join("iperf3.json");
    let sender = Process::start(&mut send, cluster.folder.join("iperf3.log"), Some(&result))?;
    cluster.wait(&mut [sender, listener], deadline)?;
    let report: Value = serde_json::from_str(&fs::read_to_string(&result)?)?;
    let rate = report["end"]["sum_received"]["bits_per_second"].as_f64();
    rate.with_context(|| format!("{} holds no rate", result.display()))
}
