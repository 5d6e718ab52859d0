//! Network namespaces on one bridge, each behind a link that is capped both ways.
//!
//! The bridge has a namespace of its own, so nothing joins the hosts to the real network.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Host;
use crate::artefacts::Artefacts;
use crate::command::CommandExt;

pub const INTERFACE: &str = "eth0";
const SWITCH: &str = "switch";
const MTU: u32 = 9000;
/// How long a packet may wait at a link before it is dropped.
pub const QUEUE: Duration = Duration::from_millis(20);
/// A smaller bucket keeps TCP from reaching the cap.
const MIN_BURST_BYTES: u64 = 512 << 10;

/// Counts this process's networks. Held while one is built: older `ip`s race on /run/netns.
static NETWORKS: Mutex<u32> = Mutex::new(0);

pub struct Network {
    pub name: String,
    pub ip: PathBuf,
    /// The hosts whose namespaces exist.
    members: Vec<String>,
}

impl Network {
    pub fn new(tools: &Artefacts, hosts: &[Host], rate: u64, scratch: &Path) -> Result<Self> {
        let (ip, tc) = (tools.tool("ip")?, tools.tool("tc")?);
        let mut count = NETWORKS.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        *count += 1;
        let name = format!("sumcast-{}-{count}", std::process::id());
        let mut network = Self { name, ip: ip.clone(), members: Vec::new() };
        for member in hosts.iter().map(|host| host.name.as_str()).chain([SWITCH]) {
            shielded(&ip).args(["netns", "add", &network.namespace(member)]).read()?;
            network.members.push(member.to_owned());
        }

        let batch = |tool: &Path, member: &str, lines: &str| {
            let file = scratch.join("batch");
            fs::write(&file, lines)?;
            let mut command = shielded(tool);
            command.args(["-netns", &network.namespace(member), "-batch"]).arg(file);
            command.read().with_context(|| format!("cannot set up the test host {member}"))
        };
        let cap = |device: &str| cap(device, rate, QUEUE) + "\n";
        let mut ports = format!("link add name bridge0 mtu {MTU} up type bridge\n");
        for Host { name, .. } in hosts {
            let peer = format!("name {INTERFACE} mtu {MTU} netns {}", network.namespace(name));
            ports += &format!("link add name {name} mtu {MTU} type veth peer {peer}\n");
            ports += &format!("link set dev {name} master bridge0 up\n");
        }
        batch(&ip, SWITCH, &ports)?;
        batch(&tc, SWITCH, &hosts.iter().map(|host| cap(&host.name)).collect::<String>())?;
        for Host { name, address } in hosts {
            let addressed = format!("address add {address}/24 dev {INTERFACE}\n");
            let up = format!("link set dev lo up\nlink set dev {INTERFACE} up\n");
            batch(&ip, name, &(addressed + &up))?;
            batch(&tc, name, &cap(INTERFACE))?;
        }
        Ok(network)
    }

    pub fn cap(&self, tools: &Artefacts, host: &str, rate: u64, queue: Duration) -> Result<()> {
        for (member, device) in [(SWITCH, host), (host, INTERFACE)] {
            let mut tc = shielded(&tools.tool("tc")?);
            tc.args(["-netns", &self.namespace(member)])
                .args(cap(device, rate, queue).split(' '))
                .read()?;
        }
        Ok(())
    }

    pub fn lose_packets(&self, tools: &Artefacts, host: &str, one_in: u32) -> Result<()> {
        let rules = format!(
            "table ip faults {{ chain in {{ type filter hook input priority 0; \
             iifname {INTERFACE} meta l4proto tcp numgen random mod {one_in} 0 drop; }}; }}"
        );
        let mut nft = shielded(&self.ip);
        nft.args(["netns", "exec", &self.namespace(host)]).arg(tools.tool("nft")?).arg(rules);
        nft.read().map(drop)
    }

    /// Through the route, since a namespace's sysctl takes only what the machine's own
    /// `tcp_allowed_congestion_control` lists.
    pub fn set_congestion_control(&self, host: &Host, name: &str) -> Result<()> {
        let subnet = Ipv4Addr::from_bits(host.address.to_bits() & !0xff);
        let mut ip = shielded(&self.ip);
        ip.args(["-netns", &self.namespace(&host.name), "route", "replace"]);
        ip.args([&format!("{subnet}/24"), "dev", INTERFACE, "congctl", name]);
        ip.read().map(drop).with_context(|| format!("cannot choose {name} for TCP"))
    }

    pub fn retransmitted_segments(&self, host: &str) -> Result<u64> {
        let mut cat = shielded(&self.ip);
        let table = cat.args(["netns", "exec", &self.namespace(host), "cat", "/proc/net/snmp"]);
        let table = table.read()?;
        let mut rows = table.lines().filter(|line| line.starts_with("Tcp:"));
        let (names, values) = rows.next().zip(rows.next()).unwrap_or_default();
        let mut counters = names.split(' ').zip(values.split(' '));
        let count = counters.find(|&(name, _)| name == "RetransSegs");
        Ok(count.context("the kernel does not count retransmissions")?.1.parse()?)
    }

    /// Signals every process on a host, and says whether there was any. Process groups would miss
    /// some: torchrun and mpirun start sessions of their own.
    pub fn signal(&self, host: &str, signal: Signal) -> bool {
        let listing = shielded(&self.ip).args(["netns", "pids", &self.namespace(host)]).read();
        let listing = listing.unwrap_or_default();
        let ids = listing.lines().filter_map(|line| line.parse().ok()).filter(|&id| id > 1);
        ids.filter(|&id| kill(Pid::from_raw(id), signal).is_ok()).count() > 0
    }

    fn namespace(&self, member: &str) -> String {
        format!("{}-{member}", self.name)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // A process may fork between the listing and the signal, and takes a while to leave a GPU.
        let deadline = Instant::now() + Duration::from_secs(10);
        let mut busy = self.members.clone();
        while !busy.is_empty() && Instant::now() < deadline {
            busy.retain(|member| self.signal(member, Signal::SIGKILL));
        }
        for member in &self.members {
            let mut delete = shielded(&self.ip);
            if let Err(error) = delete.args(["netns", "delete", &self.namespace(member)]).read() {
                eprintln!("warning: {error:#}");
            }
        }
    }
}

/// The words for `tc`.
fn cap(device: &str, rate: u64, queue: Duration) -> String {
    format!(
        "qdisc replace dev {device} root tbf rate {rate}bit burst {} latency {}us",
        burst_bytes(rate),
        queue.as_micros()
    )
}

/// What a link that has been idle lets through at once.
pub fn burst_bytes(rate: u64) -> u64 {
    (rate / 8 / 1000).max(MIN_BURST_BYTES)
}

/// Out of reach of the terminal's Ctrl-C, which would cut the clean-up short.
fn shielded(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.process_group(0);
    command
}
