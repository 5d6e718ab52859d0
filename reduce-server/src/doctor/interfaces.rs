//! The interfaces and RDMA ports that the plugin would use, and the routes to servers.

use std::fs;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use sumcast_allreduce::{Settings, Transport};
use sumcast_fabric::verbs::Rail;
use sumcast_hardware::{InterfaceAddress, Sysfs, interface_addresses};
use sumcast_nccl_abi::rails::open_rails;
use sumcast_nccl_settings::socket_interfaces;
use sumcast_nccl_settings::watch::any_like;
use sumcast_units::format_rate;

use super::report::Finding;
use crate::run::job::Job;

/// The usual names of bridges that serve one host's containers, and which NCCL does not skip.
const HOST_LOCAL: [&str; 6] = ["br-", "cni", "lxcbr", "lxdbr", "podman", "veth"];

#[derive(Clone)]
pub struct Interfaces {
    pub all: Vec<InterfaceAddress>,
    /// Those that NCCL_SOCKET_IFNAME names, or else the first that NCCL finds. Empty after a fault.
    pub used: Vec<InterfaceAddress>,
}

pub fn check(job: &Job) -> (Vec<Finding>, Interfaces) {
    let all = interface_addresses().unwrap_or_default();
    let mut chosen = match socket_interfaces(&all, &|name| job.get(name)) {
        Ok(chosen) => chosen,
        Err(error) => {
            let fault = Finding::fault(error.to_string());
            let fault = fault.fix("name one of them in NCCL_SOCKET_IFNAME");
            return (vec![fault], Interfaces { all, used: Vec::new() });
        }
    };
    let describe = |interface @ InterfaceAddress { name, ip, .. }: &InterfaceAddress| {
        let rate = link_rate(name).map_or("rate unknown".into(), |rate| format_rate(rate as f64));
        let mtu = mtu(interface).map_or("unknown".into(), |mtu| mtu.to_string());
        Finding::ok(format!("{name} {ip}, {rate}, MTU {mtu}"))
    };
    let mut findings = Vec::from_iter(chosen.iter().map(describe));
    let are_named = job.get("NCCL_SOCKET_IFNAME").is_some();
    let is_local = |it: &InterfaceAddress| HOST_LOCAL.iter().any(|name| it.name.starts_with(name));
    if let [first, others @ ..] = &chosen[..]
        && !are_named
        && is_local(first)
        && let Some(other) = others.iter().find(|other| !is_local(other))
    {
        let text = format!("NCCL takes {} first, which other hosts seldom reach", first.name);
        findings.push(Finding::fault(text).fix(format!("set NCCL_SOCKET_IFNAME={}", other.name)));
    }
    chosen.truncate(if are_named { usize::MAX } else { 1 });
    (findings, Interfaces { all, used: chosen })
}

pub fn check_rdma(job: &Job, settings: &Settings) -> (Vec<Finding>, Result<Rail, String>) {
    if settings.transport == Transport::Tcp {
        return (Vec::new(), Err("SUMCAST_TRANSPORT=tcp".into()));
    }
    let rails = open_rails(&|name| job.get(name));
    let mut findings =
        Vec::from_iter(rails.ports().iter().map(|port| Finding::ok(port.describe())));
    let first = rails.iter().next().ok_or_else(|| rails.absence());
    match &first {
        Err(cause) if settings.transport == Transport::Verbs => findings.push(
            Finding::fault(format!("SUMCAST_TRANSPORT=verbs, but {cause}"))
                .fix("mend the port, or unset SUMCAST_TRANSPORT"),
        ),
        _ => findings.extend(rails.problems.iter().map(Finding::warning)),
    }
    (findings, first)
}

impl Interfaces {
    /// The one by which this host's routes reach `peer`.
    pub fn toward(&self, peer: SocketAddr) -> Option<&InterfaceAddress> {
        let source = source_toward(peer)?;
        self.all.iter().find(|it| it.ip == source)
    }

    pub fn is_local(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || self.all.iter().any(|it| it.ip == ip)
    }

    pub fn is_used(&self, interface: &InterfaceAddress) -> bool {
        self.used.iter().any(|it| it.name == interface.name)
    }
}

/// This host's address on the route to `peer`. Nothing is sent.
fn source_toward(peer: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind((any_like(peer.ip()), 0)).ok()?;
    socket.connect(peer).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}

pub fn link_rate(name: &str) -> Option<u64> {
    Sysfs::default().nic(name).link_rate
}

pub fn mtu(interface: &InterfaceAddress) -> Option<u32> {
    let path = format!("/sys/class/net/{}/mtu", interface.device());
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The bytes that it has received and sent.
pub fn counters(interface: &InterfaceAddress) -> Option<[u64; 2]> {
    // Unlike /sys, this is always of the process's own network namespace.
    let table = fs::read_to_string("/proc/self/net/dev").ok()?;
    let mut rows = table.lines().filter_map(|line| line.trim_start().split_once(':'));
    let mut columns = rows.find(|row| row.0 == interface.device())?.1.split_whitespace();
    Some([columns.next()?.parse().ok()?, columns.nth(7)?.parse().ok()?])
}
