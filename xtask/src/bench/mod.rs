//! `cargo xtask bench`: the speed targets that need no GPU, each beside its baseline.

mod abuse;
mod adapt;
mod bursts;
mod codec;
mod compression;
pub mod cpu;
mod failover;
mod groups;
mod idle;
mod kernels;
mod link;
mod p2p;
mod rdma;
mod render;
mod scaling;
mod usage;

use anyhow::Result;
use clap::ValueEnum;
use serde_json::json;

use crate::cluster::{Cluster, Measurement, MpiJob, Shape};
use crate::report::{Report, Verdict};
use crate::rig::{Rig, RigOptions};
use crate::workspace::Workspace;

const RANKS: u8 = 4;

pub const BOTH_OFF: &[(&str, &str)] = &[("SUMCAST_COMPRESS", "off"), ("SUMCAST_CACHE", "off")];

#[derive(clap::Args)]
pub struct Options {
    /// The cases to run; all by default
    #[arg(value_name = "CASE", ignore_case = true)]
    cases: Vec<Case>,

    /// The ranks of `link`, which has as many servers
    #[arg(long, value_name = "N", default_value_t = RANKS, value_parser = clap::value_parser!(u8).range(2..=32))]
    ranks: u8,

    #[command(flatten)]
    rig: RigOptions,

    #[command(flatten)]
    adapt: adapt::Options,

    #[command(flatten)]
    bursts: bursts::Options,

    #[command(flatten)]
    codec: codec::Options,

    #[command(flatten)]
    replay: bursts::replay::Options,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// 4 ranks and 4 servers, beside the link's TCP rate and MPI_Allreduce
    Link,
    /// 4 ranks with 0 to 4 servers, beside the formula; draws gain.svg
    Scaling,
    /// Bursts on 2 to 64 connections of the net table, beside one TCP stream
    Bursts,
    /// FSDP's, LoRA's and other messages through the net table, beside compression and cache off
    Replay,
    /// The all-reduce of made-up gradients and of random bits, beside the same with no compression
    Compression,
    /// Slow, starved, shared and far servers with no rate stated, beside no servers and the best plan
    Adapt,
    /// The pause after a killed server
    Pause,
    /// The cost of being ready for failover
    Readiness,
    /// An idle server's CPU share and memory
    Idle,
    /// The threads and memory of a process with 32 idle groups, and their time to connect
    Groups,
    /// A server's CPU time per GB on loopback, beside an echo server's
    Cost,
    /// A server's throughput on 1 thread and on 4
    Threads,
    /// A server's CPU time per GB and its memory, with 8 ranks and with 64
    FanIn,
    /// A 4 KiB all-reduce, beside an echo
    Latency,
    /// A rank's throughput with servers to spare, beside plain TCP
    Rank,
    /// A job's rate while others pester its server, and that server's memory
    Abuse,
    /// The reduction kernels, beside memcpy
    Kernels,
    /// The codec on real gradients, beside blosc2, ZipNN and pcodec
    Codec,
    /// Large writes over Soft-RoCE in a guest, beside ib_write_bw
    Rdma,
    /// p2p-bench's tcp and shm, beside ucx_perftest
    P2pUcx,
    /// p2p-bench's backends on a capped link, beside iperf3
    P2pCapped,
    /// Mooncake through p2p-bench, beside its own benchmark
    P2pMooncake,
    /// p2p-bench matrix, with one slow host and with none
    P2pMatrix,
    /// image-gen render, beside hpccm
    Render,
}

/// What every case works with.
struct Session {
    rig: Rig,
    report: Report,
    link: u64,
    size: u64,
    iterations: u32,
}

impl Session {
    fn cluster(&self, name: &str, workers: u8, servers: u8) -> Result<Cluster<'_>> {
        Cluster::start(&self.rig, name, Shape { workers, servers, rate: self.link })
    }

    /// Reports the case as skipped if there is none.
    fn workspace(&self, case: &str) -> Option<&Workspace> {
        if self.rig.workspace.is_none() {
            let reason = "needs cargo and the source tree".to_owned();
            self.report.add(case, Verdict::Skipped, reason, json!(null));
        }
        self.rig.workspace.as_ref()
    }

    fn plugin_job(&self) -> MpiJob<'static> {
        MpiJob::new("plugin", self.size, self.iterations)
    }

    fn measure(&self, cluster: &Cluster, name: &str, job: MpiJob) -> Result<Measurement> {
        cluster.start_mpi(name, job)?.finish(cluster)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let rig = Rig::prepare("bench", &options.rig)?;
    let link = options.rig.link.unwrap_or(500_000_000);
    let size = options.rig.size.unwrap_or(32 << 20);
    let iterations = options.rig.iterations.unwrap_or(10);
    let setup =
        json!({ "link_bits_per_second": link, "size_bytes": size, "iterations": iterations });
    let report = Report::new("bench", &rig, setup);
    let session = Session { rig, report, link, size, iterations };

    let is_chosen = |case: &&Case| options.cases.is_empty() || options.cases.contains(case);
    for case in Case::value_variants().iter().filter(is_chosen) {
        let name = case.to_possible_value().map(|value| value.get_name().to_owned());
        session.report.attempt(&name.unwrap_or_default(), || match case {
            Case::Link => link::run(&session, options.ranks),
            Case::Scaling => scaling::run(&session),
            Case::Bursts => bursts::run(&session, &options.bursts),
            Case::Replay => bursts::replay::run(&session, &options.replay),
            Case::Compression => compression::run(&session),
            Case::Adapt => adapt::run(&session, &options.adapt),
            Case::Pause => failover::pause(&session),
            Case::Readiness => failover::readiness(&session),
            Case::Idle => idle::run(&session),
            Case::Groups => groups::run(&session),
            Case::Render => render::run(&session),
            Case::Cost => cpu::cost(&session),
            Case::Threads => cpu::threads(&session),
            Case::FanIn => cpu::fan_in(&session),
            Case::Latency => cpu::latency(&session),
            Case::Rank => cpu::rank(&session),
            Case::Abuse => abuse::run(&session),
            Case::Rdma => rdma::run(&session),
            Case::Kernels => kernels::run(&session),
            Case::Codec => codec::run(&session, &options.codec),
            Case::P2pUcx => p2p::ucx::run(&session),
            Case::P2pCapped => p2p::capped::run(&session),
            Case::P2pMooncake => p2p::mooncake::run(&session),
            Case::P2pMatrix => p2p::matrix::run(&session),
        });
    }
    session.report.finish()
}

pub fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}
