//! A test cluster on one machine: workers, and servers that run `reduce-server serve`.

pub mod delay;
mod mpi;
mod network;
mod p2p;
mod process;

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

pub use self::mpi::{Measurement, MpiJob};
pub use self::network::{INTERFACE, burst_bytes};
use self::network::{Network, QUEUE, SWITCH};
pub use self::p2p::{P2pRow, install_engines};
pub use self::process::Process;
use crate::command::CommandExt;
use crate::interrupt;
use crate::rig::Rig;

const SERVER_PORT: u16 = 8918;
pub const START_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub struct Shape {
    pub workers: u8,
    pub servers: u8,
    /// Of every link, in bits per second.
    pub rate: u64,
}

#[derive(Clone)]
pub struct Host {
    pub name: String,
    pub address: Ipv4Addr,
}

pub struct Server {
    pub host: Host,
    pub process: Process,
}

/// Dropping it ends every process on it and removes its namespaces.
pub struct Cluster<'a> {
    pub workers: Vec<Host>,
    pub servers: Vec<Server>,
    /// Where its logs and raw results go.
    pub folder: PathBuf,
    rig: &'a Rig,
    rate: u64,
    token: String,
    is_at_defaults: bool,
    has_rates: bool,
    /// Whether jobs know the servers by their management addresses.
    has_management: bool,
    cable: Option<Process>,
    network: Network,
    scratch: TempDir,
}

impl<'a> Cluster<'a> {
    pub fn start(rig: &'a Rig, name: &str, shape: Shape) -> Result<Self> {
        Self::with_server_flags(rig, name, shape, &[])
    }

    pub fn with_server_flags(
        rig: &'a Rig,
        name: &str,
        shape: Shape,
        flags: &[&str],
    ) -> Result<Self> {
        Self::build(rig, name, shape, flags, true)
    }

    /// No server or job is told its link's rate, and each believes the 10 Gbit/s that a veth claims.
    pub fn without_rates(rig: &'a Rig, name: &str, shape: Shape) -> Result<Self> {
        Self::build(rig, name, shape, &[], false)
    }

    /// Likewise, and jobs are not told their size, nor given a token unless there are servers.
    pub fn at_defaults(rig: &'a Rig, name: &str, shape: Shape) -> Result<Self> {
        let mut cluster = Self::without_rates(rig, name, shape)?;
        cluster.is_at_defaults = true;
        Ok(cluster)
    }

    fn build(
        rig: &'a Rig,
        name: &str,
        shape: Shape,
        flags: &[&str],
        has_rates: bool,
    ) -> Result<Self> {
        interrupt::check()?;
        let hosts = |role: &str, count: u8, first: u8| -> Vec<Host> {
            let host = |index| Host {
                name: format!("{role}{index}"),
                address: Ipv4Addr::new(10, 89, 0, first + index),
            };
            (0..count).map(host).collect()
        };
        let workers = hosts("worker", shape.workers, 10);
        let servers = hosts("server", shape.servers, 100);
        let everyone = [&workers[..], &servers[..]].concat();

        let scratch = tempfile::Builder::new().prefix("sumcast-").tempdir()?;
        write_scripts(scratch.path(), &everyone)?;
        let mut cluster = Self {
            workers,
            servers: Vec::new(),
            folder: rig.log_folder(name)?,
            rig,
            rate: shape.rate,
            token: format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?),
            is_at_defaults: false,
            has_rates,
            has_management: false,
            cable: None,
            network: Network::new(&rig.artefacts, &everyone, shape.rate, scratch.path())?,
            scratch,
        };
        for host in servers {
            let mut serve = cluster.command(&host);
            let everywhere = format!("0.0.0.0:{SERVER_PORT}");
            serve.arg(rig.artefacts.server()).args(["serve", "--listen", &everywhere]);
            // A veth claims 10 Gbit/s, whatever its cap.
            serve.args(has_rates.then(|| format!("--link-rate={}", shape.rate))).args(flags);
            serve.args(rig.options.server_threads.map(|threads| format!("--threads={threads}")));
            let process = cluster.spawn(&mut serve, &host.name)?;
            cluster.servers.push(Server { host, process });
        }
        for server in &mut cluster.servers {
            server.process.wait_for_text("listening on", Instant::now() + START_TIMEOUT)?;
        }
        Ok(cluster)
    }

    /// Runs its arguments on `host`. Of the caller's NCCL and Sumcast settings it has only `--env`.
    pub fn command(&self, host: &Host) -> Command {
        let mut command = Command::new("sh");
        command.arg(self.scratch.path().join("enter")).arg(&host.name).process_group(0);
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if ["NCCL_", "OPTCAST_", "SUMCAST_"].iter().any(|prefix| text.starts_with(prefix)) {
                command.env_remove(&name);
            }
        }
        command.env("XTASK_IP", &self.network.ip).env("XTASK_CLUSTER", &self.network.name);
        command.env("TMPDIR", self.scratch.path()).env("NCCL_SOCKET_IFNAME", INTERFACE);
        if !self.is_at_defaults || !self.servers.is_empty() {
            command.env("SUMCAST_TOKEN", &self.token);
        }
        command.envs(self.has_rates.then(|| ("SUMCAST_LINK_RATE", self.rate.to_string())));
        command.envs(self.rig.options.env.iter().cloned());
        command
    }

    /// Runs its arguments on `host` through `reduce-server run`, with all of the servers.
    pub fn sumcast_command(&self, host: &Host) -> Command {
        let mut command = self.command(host);
        command.arg(self.rig.artefacts.server()).arg("run");
        if !self.servers.is_empty() {
            command.args(["--servers", &self.endpoints().join(",")]);
        }
        if !self.is_at_defaults {
            command.args(["--workers", &self.workers.len().to_string()]);
        }
        command.arg("--");
        command
    }

    pub fn spawn(&self, command: &mut Command, log_name: &str) -> Result<Process> {
        Process::start(command, self.folder.join(format!("{log_name}.log")), None)
    }

    /// Waits until all have ended well. Past the deadline, Python ranks first log their stacks.
    pub fn wait(&self, processes: &mut [Process], deadline: Instant) -> Result<()> {
        let mut unfinished = None;
        interrupt::wait_until(deadline, || {
            unfinished = None;
            for (index, process) in processes.iter_mut().enumerate() {
                if !process.has_finished()? {
                    unfinished.get_or_insert(index);
                }
            }
            Ok(unfinished.is_none())
        })?;
        let Some(index) = unfinished else { return Ok(()) };
        for worker in &self.workers {
            self.network.signal(&worker.name, Signal::SIGUSR1);
        }
        for server in &self.servers {
            if let Ok(status) = self.status(server) {
                let path = self.folder.join(format!("{}-status.json", server.host.name));
                fs::write(path, format!("{status:#}"))?;
            }
        }
        interrupt::sleep(Duration::from_millis(200))?;
        Err(processes[index].blame("the job passed its deadline"))
    }

    /// Gives one host's link another rate.
    pub fn cap(&self, host: &Host, rate: u64) -> Result<()> {
        self.network.cap(&self.rig.artefacts, &host.name, rate, QUEUE)
    }

    /// Puts the servers this round trip away from the workers.
    pub fn move_servers_away(&mut self, round_trip: Duration) -> Result<()> {
        self.start_cable(round_trip)?;
        self.network.move_away(&Vec::from_iter(self.servers.iter().map(|server| &server.host)))
    }

    /// Likewise the first worker, from all other hosts.
    pub fn move_worker_away(&mut self, round_trip: Duration) -> Result<()> {
        self.start_cable(round_trip)?;
        self.network.move_away(&[&self.workers[0]])
    }

    fn start_cable(&mut self, round_trip: Duration) -> Result<()> {
        let mut command = Command::new(&self.network.ip);
        command.args(["netns", "exec", &self.network.namespace(SWITCH)]).process_group(0);
        command.arg(std::env::current_exe()?).args([
            "helper",
            "delay",
            &round_trip.as_millis().to_string(),
        ]);
        let cable = self.spawn(&mut command, "cable")?;
        self.cable.insert(cable).wait_for_text(delay::READY, Instant::now() + START_TIMEOUT)?;
        Ok(())
    }

    /// Adds a second network of this rate, and names the servers to jobs by their addresses on it.
    pub fn name_servers_by_management(&mut self, rate: u64) -> Result<()> {
        let hosts = self.workers.iter().chain(self.servers.iter().map(|server| &server.host));
        let hosts = Vec::from_iter(hosts.map(on_management));
        self.has_management = true;
        self.network.add_management(&self.rig.artefacts, &hosts, rate)
    }

    /// Has every host lose one in so many of the TCP packets that it receives.
    pub fn lose_packets(&self, one_in: u32) -> Result<()> {
        let mut hosts = self.workers.iter().chain(self.servers.iter().map(|server| &server.host));
        hosts
            .try_for_each(|host| self.network.lose_packets(&self.rig.artefacts, &host.name, one_in))
    }

    /// Gives the workers' links queues of another length.
    pub fn set_queues(&self, queue: Duration) -> Result<()> {
        let set = |host: &Host| self.network.cap(&self.rig.artefacts, &host.name, self.rate, queue);
        self.workers.iter().try_for_each(set)
    }

    /// Chooses what the workers' TCP connections start with.
    pub fn set_congestion_control(&self, name: &str) -> Result<()> {
        self.workers.iter().try_for_each(|host| self.network.set_congestion_control(host, name))
    }

    /// By all workers so far.
    pub fn retransmitted_segments(&self) -> Result<u64> {
        self.workers.iter().map(|host| self.network.retransmitted_segments(&host.name)).sum()
    }

    pub fn endpoints(&self) -> Vec<String> {
        let named = |Server { host, .. }: &Server| {
            if self.has_management { endpoint(&on_management(host)) } else { endpoint(host) }
        };
        self.servers.iter().map(named).collect()
    }

    pub fn status(&self, server: &Server) -> Result<Value> {
        let mut command = self.command(&server.host);
        command.arg(self.rig.artefacts.server());
        let status = command.args(["status", "--format", "json", &endpoint(&server.host)]).read();
        let status = status.map_err(|error| server.process.blame(&format!("{error:#}")))?;
        let mut status: Value =
            serde_json::from_str(&status).context("cannot read `reduce-server status`")?;
        Ok(status.pointer_mut("/servers/0").context("the status names no server")?.take())
    }

    /// What all servers have received, by their own counters.
    pub fn server_bytes(&self) -> Result<u64> {
        let received = |server| {
            let bytes = self.status(server)?["totals"]["bytes_received"].as_u64();
            bytes.context("`reduce-server status` lacks totals.bytes_received")
        };
        self.servers.iter().map(received).sum()
    }

    /// Kills a server once it has received `bytes` more, which puts operations in flight.
    pub fn kill_server_after(
        &mut self,
        index: usize,
        bytes: u64,
        job: &mut Process,
        deadline: Instant,
    ) -> Result<()> {
        let victim = &mut self.servers.get_mut(index).context("no such server")?.process;
        let mark = victim.host_received_bytes()? + bytes;
        let reached = |_: &Process| Ok(victim.host_received_bytes()? >= mark);
        job.wait_for("its traffic reached the server to be killed", deadline, reached)?;
        victim.kill();
        Ok(())
    }
}

fn on_management(host: &Host) -> Host {
    Host { address: Ipv4Addr::new(10, 90, 0, host.address.octets()[3]), ..host.clone() }
}

fn endpoint(server: &Host) -> String {
    format!("{}:{SERVER_PORT}", server.address)
}

fn write_scripts(folder: &Path, hosts: &[Host]) -> Result<()> {
    let lines = hosts.iter().map(|host| format!("{} {}\n", host.address, host.name));
    let table = format!("127.0.0.1 localhost\n{}", lines.collect::<String>());
    fs::write(folder.join("hosts"), table)?;
    fs::write(folder.join("enter"), include_str!("enter.sh"))?;
    Ok(fs::write(folder.join("rsh"), include_str!("rsh.sh"))?)
}
