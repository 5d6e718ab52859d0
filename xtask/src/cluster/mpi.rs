//! `mpirun p2p-bench allreduce` with one rank on each worker.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::network::burst_bytes;
use super::{Cluster, Host, INTERFACE, Process};

/// One size of f32 sums, out of place, verified.
#[derive(Clone, Copy)]
pub struct MpiJob<'a> {
    pub backend: &'a str,
    pub bytes: u64,
    pub warm_ups: u32,
    pub iterations: u32,
    /// As `p2p-bench allreduce --data` takes it.
    pub data: &'a str,
    pub env: &'a [(&'a str, &'a str)],
    /// How long the ranks stay connected and silent at the end.
    pub hold: Option<Duration>,
}

impl<'a> MpiJob<'a> {
    pub fn new(backend: &'a str, bytes: u64, iterations: u32) -> Self {
        Self { backend, bytes, warm_ups: 1, iterations, data: "random", env: &[], hold: None }
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Measurement {
    pub mean_seconds: f64,
    pub longest_seconds: f64,
    /// Less than size over time: see [`RunningJob::finish`].
    pub bits_per_second: f64,
}

/// As p2p-bench prints it.
#[derive(Deserialize)]
struct Timing {
    time_us: f64,
    max_time_us: f64,
    wrong: u64,
}

pub struct RunningJob {
    pub process: Process,
    pub deadline: Instant,
    ranks: usize,
    bytes: u64,
    result: PathBuf,
}

impl Cluster<'_> {
    /// Adds mpirun and its options, for one rank on each of `hosts`.
    pub(super) fn add_mpirun(&self, command: &mut Command, hosts: &[&Host]) {
        let names: Vec<_> = hosts.iter().map(|host| host.name.as_str()).collect();
        command.args(["mpirun", "--allow-run-as-root"]);
        command.args(["-np", &names.len().to_string(), "--host", &names.join(",")]);
        let agent = format!("sh {}", self.scratch.path().join("rsh").display());
        command.args(["--mca", "plm_rsh_agent", &agent]);
        for (parameter, value) in [
            // Images for single nodes often choose `isolated`, which starts no other host.
            ("plm", "rsh"),
            ("plm_rsh_no_tree_spawn", "1"),
            ("pml", "ob1"),
            ("btl", "tcp,self"),
            ("btl_tcp_if_include", INTERFACE),
            ("oob_tcp_if_include", INTERFACE),
            // Open MPI believes that each rank has a machine to itself, and would spin.
            ("mpi_yield_when_idle", "1"),
        ] {
            command.args(["--mca", parameter, value]);
        }
    }

    pub fn start_mpi(&self, name: &str, job: MpiJob) -> Result<RunningJob> {
        self.start_mpi_on(&self.workers, name, job)
    }

    pub fn start_mpi_on(&self, workers: &[Host], name: &str, job: MpiJob) -> Result<RunningJob> {
        let mut command = self.sumcast_command(&workers[0]);
        command.envs(job.env.iter().copied());
        self.add_mpirun(&mut command, &Vec::from_iter(workers));
        command.args(["--bind-to", "none"]);

        let size = job.bytes.to_string();
        command.arg(self.rig.artefacts.p2p_bench()).args(["allreduce", "--backend", job.backend]);
        command.args(["-b", &size, "-e", &size, "-d", "float", "-o", "sum"]);
        command.args(["-w", &job.warm_ups.to_string(), "-n", &job.iterations.to_string()]);
        command.args(["--placement", "out-of-place", "--data", job.data, "--format", "json"]);
        command.args(job.hold.map(|time| format!("--hold={}s", time.as_secs())));
        let bytes = job.bytes * u64::from(job.warm_ups + job.iterations);
        let deadline = self.rig.deadline(bytes, self.rate) + job.hold.unwrap_or_default();
        let [log, result] = ["log", "json"].map(|kind| self.folder.join(format!("{name}.{kind}")));
        let process = Process::start(&mut command, log, Some(&result))?;
        Ok(RunningJob { process, deadline, ranks: workers.len(), bytes: job.bytes, result })
    }
}

impl RunningJob {
    pub fn finish(mut self, cluster: &Cluster) -> Result<Measurement> {
        cluster.wait(std::slice::from_mut(&mut self.process), self.deadline)?;
        let unreadable = || format!("cannot read {}", self.result.display());
        let report: Value =
            serde_json::from_str(&fs::read_to_string(&self.result)?).with_context(unreadable)?;
        let (started, wanted) = (&report["ranks"], self.ranks);
        ensure!(*started == wanted, "mpirun started {started} ranks, not {wanted}");
        let timing = Timing::deserialize(&report["backends"][0]["rows"][0]["out_of_place"])
            .with_context(unreadable)?;
        ensure!(timing.wrong == 0, "{} elements were wrong", timing.wrong);

        // While ranks verify, each link's token bucket refills, and its burst then passes in no
        // time. Charging for it keeps the rate comparable with a steady stream's.
        let burst_seconds = 8.0 * burst_bytes(cluster.rate) as f64 / cluster.rate as f64;
        let mean_seconds = timing.time_us / 1e6;
        Ok(Measurement {
            mean_seconds,
            longest_seconds: timing.max_time_us / 1e6,
            bits_per_second: 8.0 * self.bytes as f64 / (mean_seconds + burst_seconds),
        })
    }
}
