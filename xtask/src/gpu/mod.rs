//! `cargo xtask gpu`: PyTorch on unpatched NCCL, with every rank on one GPU and its own test host.

mod collectives;
mod ddp;
mod gradients;
mod job;
mod net_table;
mod nodes;
mod releases;
mod speed;
mod training;
mod transfers;
mod turns;
mod wheel;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::speed::{Rings, SpeedCase};
use self::workloads::Workloads;
use crate::cluster::{Process, Shape};
use crate::report::{Report, Verdict};
use crate::rig::{Rig, RigOptions};

/// A link's rate that is past what the hosts can carry, so that its cap does nothing.
const UNCAPPED: u64 = 100_000_000_000;
const SCRIPTS: [(&str, &str); 20] = [
    ("all_reduces.py", include_str!("../../python/all_reduces.py")),
    ("allreduce.py", include_str!("../../python/allreduce.py")),
    ("collectives.py", include_str!("../../python/collectives.py")),
    ("collnet.py", include_str!("../../python/collnet.py")),
    ("common.py", include_str!("../../python/common.py")),
    ("ddp.py", include_str!("../../python/ddp.py")),
    ("fsdp.py", include_str!("../../python/fsdp.py")),
    ("gradients.py", include_str!("../../python/gradients.py")),
    ("libnccl.py", include_str!("../../python/libnccl.py")),
    ("llama.py", include_str!("../../python/llama.py")),
    ("net_table.py", include_str!("../../python/net_table.py")),
    ("nodes.py", include_str!("../../python/nodes.py")),
    ("other_collectives.py", include_str!("../../python/other_collectives.py")),
    ("pinned_copy.py", include_str!("../../python/pinned_copy.py")),
    ("probe.py", include_str!("../../python/probe.py")),
    ("releases.py", include_str!("../../python/releases.py")),
    ("stopwatch.py", include_str!("../../python/stopwatch.py")),
    ("subgroups.py", include_str!("../../python/subgroups.py")),
    ("train.py", include_str!("../../python/train.py")),
    ("workloads.py", include_str!("../../python/workloads.py")),
];

#[derive(clap::Args)]
pub struct Options {
    /// The checks to run; all by default
    #[arg(value_name = "CHECK", ignore_case = true)]
    checks: Vec<Check>,

    /// The interpreter that has PyTorch
    #[arg(long, value_name = "PATH", default_value = "python3")]
    python: PathBuf,

    /// A folder with UCCL's and NCCL's wheels, for a host with no network
    #[arg(long, value_name = "FOLDER")]
    wheels: Option<PathBuf>,

    /// Sumcast's own wheel [default: that in target/dist, or in the bundle]
    #[arg(long, value_name = "FILE")]
    wheel: Option<PathBuf>,

    /// Run only the cases with so many nodes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(2..=8))]
    nodes: Option<u8>,

    /// Run only the cases of `nodes`, `fsdp` and `other-collectives` with one of these in their names
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,

    /// Do not time NCCL alone in the speed checks, `fsdp` and `other-collectives`, for quick tuning
    #[arg(long)]
    no_baseline: bool,

    /// Try the scripts on the CPU with gloo. Only `losses` then reaches the plugin, so others fail
    #[arg(long)]
    rehearse: bool,

    #[command(flatten)]
    rig: RigOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Check {
    /// Every kind of collective, and several process groups
    Collectives,
    /// Which subgroups use the servers
    Subgroups,
    /// Servers die during training, and the weights stay the same
    Failover,
    /// A transformer in f32 and bf16: loss, bits and step time
    Training,
    /// The same training under torchrun, with nothing but what pip installs from the wheel
    Wheel,
    /// An all-reduce and an all-gather on each NCCL release that PyTorch has pinned, and the newest
    Releases,
    /// CUDA graphs, registered buffers, shrink, abort and re-initialisation
    Lifecycle,
    /// 2 and 4 ranks a node, by the chain and by Direct: DDP, FSDP2, HSDP and killed servers
    Nodes,
    /// The all-reduce of a transformer's real gradients, on 2 to 8 nodes and several wires
    Gradients,
    /// The same in plain f32, under f16 autocast, accumulated, in buckets, and on 3 and 6 nodes
    OtherGradients,
    /// The same with pretrained GPT-2 and ResNet-50, from Hugging Face
    Pretrained,
    /// A transformer's step under DDP on each wire, beside PyTorch's bf16 and PowerSGD hooks
    Steps,
    /// Its held-out loss after training on each wire, with two seeds
    Losses,
    /// 4 ranks, 4 servers
    #[value(name = "speed-4")]
    Speed4,
    /// 4 ranks, 4 servers, the bf16 wire
    #[value(name = "bf16-4")]
    Wire4,
    /// 8 ranks, 8 servers
    #[value(name = "speed-8")]
    Speed8,
    /// 8 ranks, 4 servers
    #[value(name = "speed-8-4")]
    Speed8With4,
    /// 8 ranks, no server
    #[value(name = "speed-8-0")]
    Speed8With0,
    /// 8 ranks, 8 servers, the bf16 wire
    #[value(name = "bf16-8")]
    Wire8,
    /// 4 ranks, 4 servers, 10 Gbit/s
    #[value(name = "speed-10g")]
    Speed10G,
    /// Bytes, step time and bits of FSDP, LoRA and ZeRO on 2 and 4 nodes, with no servers and no settings
    Fsdp,
    /// All-gather, reduce-scatter, all-to-all, broadcast and send and receive, likewise
    OtherCollectives,
    /// NCCL's ring and send and receive through our net table, beside its own sockets
    NetTable,
    /// p2p-bench's NCCL backend under mpirun
    P2pBench,
    /// p2p-bench's cuda-copy beside PyTorch, then cuda-ipc, nccl and UCCL
    P2pGpu,
}

impl Check {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    fn speed_case(self) -> Option<SpeedCase> {
        let (ranks, servers, bf16_wire, target) = match self {
            Self::Speed4 => (4, 4, false, 1.45),
            Self::Wire4 => (4, 4, true, 2.7),
            Self::Speed8 => (8, 8, false, 1.68),
            Self::Speed8With4 => (8, 4, false, 1.27),
            Self::Speed8With0 => (8, 0, false, 0.97),
            Self::Wire8 => (8, 8, true, 3.1),
            Self::Speed10G => (4, 4, false, 1.4),
            _ => return None,
        };
        let link = (self == Self::Speed10G).then_some(10_000_000_000);
        Some(SpeedCase { ranks, servers, bf16_wire, link, target })
    }
}

/// What every check works with.
struct Session<'a> {
    options: &'a Options,
    rig: Rig,
    report: Report,
    scripts: TempDir,
    link: u64,
    size: u64,
    iterations: u32,
    /// Set while several jobs run at once, each of them more slowly.
    is_crowded: AtomicBool,
}

impl Session<'_> {
    fn shape(&self, workers: u8, servers: u8) -> Shape {
        Shape { workers, servers, rate: self.link }
    }

    fn wants(&self, case: &str) -> bool {
        let only = &self.options.only;
        let is_wanted = only.is_empty() || only.iter().any(|text| case.contains(text));
        if !is_wanted {
            self.report.add(case, Verdict::Skipped, "--only leaves it out".into(), Value::Null);
        }
        is_wanted
    }

    fn deadline(&self, bytes: u64) -> Instant {
        let crowding = u32::from(self.is_crowded.load(Ordering::Relaxed));
        self.rig.deadline(bytes, self.link) + crowding * self.rig.options.patience
    }
}

pub fn run(options: &Options) -> Result<()> {
    let rig = Rig::prepare("gpu", &options.rig)?;
    let scripts = tempfile::Builder::new().prefix("sumcast-").tempdir()?;
    for (name, text) in SCRIPTS {
        fs::write(scripts.path().join(name), text)?;
    }
    let link = options.rig.link.unwrap_or(1_000_000_000);
    let size = options.rig.size.unwrap_or(256 << 20);
    let iterations = options.rig.iterations.unwrap_or(3);
    let software = probe(options, &rig, scripts.path())?;
    eprintln!("{software}");
    let setup = json!({
        "link_bits_per_second": link, "size_bytes": size, "iterations": iterations,
        "software": &software,
    });
    let report = Report::new("gpu", &rig, setup);
    let is_crowded = AtomicBool::new(true);
    let session = &Session { options, rig, report, scripts, link, size, iterations, is_crowded };

    let is_chosen = |check: &Check| options.checks.is_empty() || options.checks.contains(check);
    let chosen: Vec<_> = Check::value_variants().iter().copied().filter(is_chosen).collect();
    let report = &session.report;
    let reference = &training::Reference::default();
    let attempt = |check: Check, body: &dyn Fn() -> Result<()>| {
        if is_chosen(&check) {
            report.attempt(&check.name(), body);
        }
    };

    // These time nothing, so they can share the machine.
    std::thread::scope(|scope| {
        scope.spawn(|| attempt(Check::Collectives, &|| collectives::every_kind(session)));
        for device_id in [false, true] {
            scope.spawn(move || {
                attempt(Check::Subgroups, &|| collectives::subgroups(session, device_id))
            });
        }
        scope.spawn(|| attempt(Check::Failover, &|| training::failover(session, reference)));
        scope.spawn(|| attempt(Check::Wheel, &|| wheel::train(session)));
        if is_chosen(&Check::Training) || is_chosen(&Check::Failover) {
            scope.spawn(|| reference.get(session).is_ok());
        }
    });
    session.is_crowded.store(false, Ordering::Relaxed);

    attempt(Check::Releases, &|| releases::every_release(session));
    attempt(Check::Lifecycle, &|| releases::lifecycle(session));
    attempt(Check::Nodes, &|| nodes::run(session));
    attempt(Check::Training, &|| training::beside_the_ring(session, reference));
    let gradients = [
        (Check::Gradients, gradients::WITH_TARGETS),
        (Check::OtherGradients, gradients::OTHERS),
        (Check::Pretrained, gradients::PRETRAINED),
    ];
    for (_, cases) in gradients.iter().filter(|(check, _)| is_chosen(check)) {
        gradients::run(session, cases);
    }
    attempt(Check::Steps, &|| ddp::steps(session));
    attempt(Check::Losses, &|| ddp::losses(session));
    let cases: Vec<_> = chosen.iter().filter_map(|c| Some((c.name(), c.speed_case()?))).collect();
    let mut rings = Rings::for_cases(cases.iter().map(|(_, case)| case));
    for (name, case) in &cases {
        report.attempt(name, || speed::measure(session, name, case, &mut rings));
    }
    let (fsdp, collectives) = (is_chosen(&Check::Fsdp), is_chosen(&Check::OtherCollectives));
    workloads::run(session, Workloads { fsdp, collectives }, &software);
    attempt(Check::NetTable, &|| net_table::measure(session));
    attempt(Check::P2pBench, &|| speed::p2p_bench(session));
    attempt(Check::P2pGpu, &|| transfers::run(session));
    report.finish()
}

/// Also pulls PyTorch into the page cache before any job's clock runs.
fn probe(options: &Options, rig: &Rig, scripts: &Path) -> Result<Value> {
    let folder = rig.log_folder("probe")?;
    let answer = folder.join("probe.json");
    let mut python = Command::new(&options.python);
    python.arg(scripts.join("probe.py")).envs(rig.options.env.iter().cloned());
    let deadline = Instant::now() + Duration::from_secs(180);
    Process::start(&mut python, folder.join("probe.log"), Some(&answer))
        .and_then(|mut process| {
            process.wait_for("PyTorch had loaded", deadline, |_| {
                Ok(fs::read_to_string(&answer)?.ends_with("}\n"))
            })
        })
        .context("cannot load PyTorch: name an interpreter that has it with --python")?;
    let software: Value = serde_json::from_str(&fs::read_to_string(answer)?)?;
    ensure!(options.rehearse || software["gpu"].is_string(), "PyTorch finds no GPU: {software}");
    Ok(software)
}
