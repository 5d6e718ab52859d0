//! A server's CPU share and memory while an 8-rank group that has carried traffic is silent.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use sumcast_units::format_size;

use super::Session;
use super::usage::{cpu_time, resident_bytes};
use crate::cluster::MpiJob;
use crate::interrupt;
use crate::report::Verdict;

const RANKS: u8 = 8;
const CPU_TARGET: f64 = 0.01;
const MEMORY_TARGET: u64 = 64 << 20;
const WINDOW: Duration = Duration::from_secs(5);
/// More than heartbeats come to in the window, and less than an operation.
const QUIET_BYTES: u64 = 256 << 10;

pub fn run(session: &Session) -> Result<()> {
    let cluster = session.cluster("idle", RANKS, 1)?;
    let server = &cluster.servers[0];
    let job = MpiJob {
        // The one server takes all of the data, and so holds as much memory as it ever would.
        // Plain bytes let its counter tell when the operations are over.
        env: &[("SUMCAST_WORKER_SHARDS", "off"), ("SUMCAST_COMPRESS", "off")],
        hold: Some(2 * WINDOW),
        ..MpiJob::new("plugin", 8 << 20, 1)
    };
    let mut running = cluster.start_mpi("plugin", job)?;
    let least_traffic = job.bytes * u64::from(u32::from(RANKS) * (job.warm_ups + job.iterations));
    running.process.wait_for("the group fell silent", running.deadline, |_| {
        let before = server.process.host_received_bytes()?;
        interrupt::sleep(Duration::from_secs(1))?;
        Ok(before >= least_traffic && server.process.host_received_bytes()? < before + QUIET_BYTES)
    })?;

    let received = server.process.host_received_bytes()?;
    let (cpu_before, start) = (cpu_time(server.process.id())?, Instant::now());
    interrupt::sleep(WINDOW)?;
    let cpu = (cpu_time(server.process.id())? - cpu_before).div_duration_f64(start.elapsed());
    let resident = resident_bytes(server.process.id())?;
    ensure!(server.process.host_received_bytes()? < received + QUIET_BYTES, "the group woke up");
    let status = cluster.status(server)?;
    let connected = status["groups"][0]["ranks"].as_array().map_or(0, Vec::len);
    ensure!(connected == usize::from(RANKS), "{connected} of {RANKS} ranks stayed connected");
    running.finish(&cluster)?;

    session.report.add(
        "idle CPU",
        Verdict::target(cpu < CPU_TARGET),
        format!("{:.3}% of a core, target under {:.0}%", 100.0 * cpu, 100.0 * CPU_TARGET),
        json!({ "share_of_a_core": cpu, "target": CPU_TARGET, "threads": status["threads"] }),
    );
    session.report.add(
        "idle memory",
        Verdict::target(resident <= MEMORY_TARGET),
        format!("{} resident, target {}", format_size(resident), format_size(MEMORY_TARGET)),
        json!({ "resident_bytes": resident, "target_bytes": MEMORY_TARGET }),
    );
    Ok(())
}
