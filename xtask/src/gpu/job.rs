//! One of the Python scripts, with ranks on each worker of a cluster of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Session;
use crate::cluster::{Cluster, INTERFACE, Process, Shape};
use crate::rig::Rig;

const MASTER_PORT: &str = "29500";
const WARM_UP_SECONDS: u32 = 5;

pub type Settings = BTreeMap<String, String>;

pub enum Route {
    /// Through `reduce-server run`.
    Sumcast,
    /// Through `reduce-server run` and torchrun.
    SumcastWithTorchrun,
    /// NCCL alone, with no plugin, and with only these settings for speed.
    Ring(Settings),
}

pub struct Job<'a> {
    pub name: String,
    pub shape: Shape,
    pub route: Route,
    pub script: &'a str,
    pub arguments: Vec<String>,
    pub env: Vec<(&'a str, &'a str)>,
    /// Roughly what it all-reduces, for its deadline.
    pub bytes: u64,
    /// Whether the script may ask the servers for their counters.
    pub counts: bool,
    /// Whether Sumcast is told nothing but the servers and their token, and NCCL logs nothing for each operation.
    pub at_defaults: bool,
    /// More than one need an NCCL that lets them share a GPU, and no torchrun.
    pub ranks_per_node: u8,
    /// An NCCL library to take the place of PyTorch's.
    pub preload: Option<PathBuf>,
    /// Whether the script loads the plugin itself, with no NCCL.
    pub calls_plugin: bool,
    /// The file for which the script's `wait_at_gate` waits.
    pub gate: Option<PathBuf>,
}

pub struct RunningJob<'a> {
    pub ranks: Vec<Process>,
    pub cluster: Cluster<'a>,
    pub deadline: Instant,
    expects_plugin: bool,
}

pub struct Outcome<T> {
    /// One for each rank, and never empty.
    pub ranks: Vec<T>,
    /// What the job ran with that also bears on the speed of NCCL's ring.
    pub tuning: Settings,
    /// The files that `run` gave the ranks.
    pub plugins: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Record<T> {
    result: T,
    plugin_loaded: bool,
    plugin: String,
    nccl_settings: Settings,
}

impl<'a> Job<'a> {
    pub fn new(name: &str, script: &'a str, shape: Shape, route: Route, bytes: u64) -> Self {
        let name = name.to_owned();
        Self {
            name,
            shape,
            route,
            script,
            arguments: Vec::new(),
            env: Vec::new(),
            bytes,
            counts: true,
            at_defaults: false,
            ranks_per_node: 1,
            preload: None,
            calls_plugin: false,
            gate: None,
        }
    }

    pub fn ranks(&self) -> usize {
        usize::from(self.ranks_per_node) * usize::from(self.shape.workers)
    }

    /// For the scripts that take several wires in turn.
    pub fn set_wires(&mut self, wires: &[&'a str]) {
        self.arguments.extend(wires.iter().map(|wire| format!("--wire={wire}")));
        // `run` chooses the channels by the wire.
        self.env.extend(wires.first().map(|&wire| ("SUMCAST_WIRE", wire)));
        self.bytes *= wires.len() as u64;
        self.at_defaults = true;
    }

    /// With no rate stated, a group tries other plans for its first seconds.
    pub fn warm_up(&self) -> String {
        format!("--warm-up={}", if self.shape.servers == 0 { 0 } else { WARM_UP_SECONDS })
    }

    pub fn run<T: DeserializeOwned>(&self, session: &Session) -> Result<Outcome<T>> {
        self.start(session)?.finish()
    }

    pub fn start<'s>(&self, session: &'s Session) -> Result<RunningJob<'s>> {
        self.start_with(session, &session.rig)
    }

    /// With the products of `rig`, in place of the session's.
    pub fn start_with<'r>(&self, session: &Session, rig: &'r Rig) -> Result<RunningJob<'r>> {
        let start = if self.at_defaults { Cluster::at_defaults } else { Cluster::start };
        let cluster = start(rig, &self.name, self.shape)?;
        let per_node = usize::from(self.ranks_per_node);
        let start_rank = |rank: usize| {
            let mut command = self.command(session, &cluster, rank);
            command.env("XTASK_REDUCE_SERVER", rig.artefacts.server());
            let host = &cluster.workers[rank / per_node].name;
            match rank % per_node {
                0 => cluster.spawn(&mut command, host),
                local => cluster.spawn(&mut command, &format!("{host}-{local}")),
            }
        };
        Ok(RunningJob {
            ranks: (0..self.ranks()).map(start_rank).collect::<Result<_>>()?,
            cluster,
            deadline: session.deadline(self.bytes),
            expects_plugin: self.calls_plugin
                || (!matches!(self.route, Route::Ring(_)) && !session.options.rehearse),
        })
    }

    fn command(&self, session: &Session, cluster: &Cluster, rank: usize) -> Command {
        let per_node = usize::from(self.ranks_per_node);
        let host = &cluster.workers[rank / per_node];
        let mut command = if let Route::Ring(tuning) = &self.route {
            let mut command = cluster.command(host);
            for (name, _) in session.rig.options.env.iter().filter(|(name, _)| is_tuning(name)) {
                command.env_remove(name);
            }
            command.envs(tuning).env("NCCL_NET_PLUGIN", "none");
            command
        } else {
            cluster.sumcast_command(host)
        };
        if let Some(library) = &self.preload {
            command.arg("env").arg(format!("LD_PRELOAD={}", library.display()));
        }
        command.arg(&session.options.python);

        let master = cluster.workers[0].address.to_string();
        let (size, index) = (self.ranks().to_string(), rank.to_string());
        if matches!(self.route, Route::SumcastWithTorchrun) {
            command.args(["-m", "torch.distributed.run", "--nproc-per-node", "1"]);
            command.args(["--nnodes", &size, "--node-rank", &index]);
            command.args(["--master-addr", &master, "--master-port", MASTER_PORT]);
        } else {
            command.env("MASTER_ADDR", master).env("MASTER_PORT", MASTER_PORT);
            command.env("WORLD_SIZE", size).env("RANK", index);
            command.env("LOCAL_RANK", (rank % per_node).to_string());
            command.env("LOCAL_WORLD_SIZE", per_node.to_string());
        }
        command.arg(session.scripts.path().join(self.script)).args(&self.arguments);

        for (name, default) in [
            ("NCCL_DEBUG", "INFO"),
            (
                "NCCL_DEBUG_SUBSYS",
                if self.at_defaults { "INIT,ENV,NET" } else { "INIT,ENV,NET,TUNING" },
            ),
            ("GLOO_SOCKET_IFNAME", INTERFACE),
            ("OMP_NUM_THREADS", "1"),
            ("PYTHONUNBUFFERED", "1"),
        ] {
            if !session.rig.options.env.iter().any(|(given, _)| given == name) {
                command.env(name, default);
            }
        }
        let counted = if self.counts { cluster.endpoints().join(",") } else { String::new() };
        command.env("XTASK_COUNTED_SERVERS", counted);
        command.env("XTASK_DEVICE", if session.options.rehearse { "cpu" } else { "cuda" });
        command.envs(self.gate.as_ref().map(|gate| ("XTASK_GATE", gate)));
        command.env("XTASK_RESULT", result_path(cluster, rank)).envs(self.env.iter().copied());
        command
    }
}

impl RunningJob<'_> {
    pub fn finish<T: DeserializeOwned>(mut self) -> Result<Outcome<T>> {
        self.cluster.wait(&mut self.ranks, self.deadline)?;
        let mut outcome =
            Outcome { ranks: Vec::new(), tuning: Settings::new(), plugins: BTreeSet::new() };
        for (rank, process) in self.ranks.iter().enumerate() {
            let path = result_path(&self.cluster, rank);
            let record = fs::read_to_string(&path).map_err(anyhow::Error::from);
            let mut record: Record<T> = record
                .and_then(|text| Ok(serde_json::from_str(&text)?))
                .with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(
                record.plugin_loaded == self.expects_plugin,
                process.blame(match record.plugin_loaded {
                    true => "the baseline loaded the plugin",
                    false => "NCCL did not load the plugin",
                })
            );
            outcome.plugins.insert(record.plugin);
            record.nccl_settings.retain(|name, _| is_tuning(name));
            outcome.tuning = record.nccl_settings;
            outcome.ranks.push(record.result);
        }
        Ok(outcome)
    }
}

/// The ring's configurations: NCCL's defaults, the settings that Sumcast's job had, and on links
/// that one thread may not fill, those with helper threads.
pub fn ring_settings(tuning: &Settings, link: u64) -> Vec<Settings> {
    let mut settings = vec![Settings::new(), tuning.clone()];
    settings.extend((link > 5_000_000_000).then(|| with_socket_threads(tuning, 2)));
    settings.dedup();
    settings
}

pub fn with_socket_threads(tuning: &Settings, threads: u32) -> Settings {
    let names = ["NCCL_SOCKET_NTHREADS", "NCCL_NSOCKS_PERTHREAD"].map(String::from);
    tuning
        .clone()
        .into_iter()
        .chain(names.into_iter().zip([threads.to_string(), "2".into()]))
        .collect()
}

pub fn describe(settings: &Settings) -> String {
    let pairs: Vec<_> = settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
    if pairs.is_empty() { "defaults".to_owned() } else { pairs.join(" ") }
}

fn is_tuning(name: &str) -> bool {
    let others = [
        "ALGO",
        "COLLNET",
        "DEBUG",
        "HOSTID",
        "IGNORE_COLLNET",
        "NET_GDR",
        "NET_PLUGIN",
        "SOCKET_IFNAME",
        "SUMCAST",
        "TUNER",
    ];
    let is_other = |rest: &str| rest == "NET" || others.iter().any(|other| rest.starts_with(other));
    name.strip_prefix("NCCL_").is_some_and(|rest| !is_other(rest))
}

fn result_path(cluster: &Cluster, rank: usize) -> PathBuf {
    cluster.folder.join(format!("rank{rank}.json"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ring_gets_the_tuning_but_nothing_that_selects_sumcast() {
        for name in ["NCCL_MIN_NCHANNELS", "NCCL_BUFFSIZE", "NCCL_SOCKET_NTHREADS"] {
            assert!(is_tuning(name), "{name}");
        }
        for name in ["NCCL_NET", "NCCL_NET_PLUGIN", "NCCL_COLLNET_ENABLE", "NCCL_HOSTID", "PATH"] {
            assert!(!is_tuning(name), "{name}");
        }
    }
}
