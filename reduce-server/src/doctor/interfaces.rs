//! The interfaces and RDMA ports that the plugin would use, and the routes to servers.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use sumcast_allreduce::{Settings, Transport};
use sumcast_fabric::verbs::Rail;
use sumcast_hardware::{InterfaceAddress, Sysfs, interface_addresses};
use sumcast_nccl_abi::rails::open_rails;
use sumcast_nccl_settings::socket_interfaces;
use sumcast_units::format_rate;

use super::report::Finding;
use crate::run::job::Job;

/// The usual names of bridges that serve one host's containers, and which NCCL does not skip.
const HOST_LOCAL: [&str; 6] = ["br-", "cni", "lxcbr", "lxdbr", "podman", "veth"];

pub struct Interfaces {
    all: Vec<InterfaceAddress>,
    /// Never empty. The first carries a group unless NCCL has a reason to take another.
    chosen: Vec<InterfaceAddress>,
    are_named: bool,
}

pub fn check(job: &Job) -> (Vec<Finding>, Option<Interfaces>) {
    let all = interface_addresses().unwrap_or_default();
    let chosen = match socket_interfaces(&all, &|name| job.get(name)) {
        Ok(chosen) => chosen,
        Err(error) => {
            let fault = Finding::fault(error.to_string());
            return (vec![fault.fix("name one of them in NCCL_SOCKET_IFNAME")], None);
        }
    };
    let describe = |InterfaceAddress { name, ip, .. }: &InterfaceAddress| {
        let rate = link_rate(name).map_or("rate unknown".into(), |rate| format_rate(rate as f64));
        let mtu = mtu(name).map_or("unknown".into(), |mtu| mtu.to_string());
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
    (findings, Some(Interfaces { all, chosen, are_named }))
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
    /// The name of the one that holds the address.
    pub fn name_of(&self, ip: IpAddr) -> Option<&str> {
        self.all.iter().find(|it| it.ip == ip).map(|it| it.name.as_str())
    }

    pub fn first(&self) -> Option<&InterfaceAddress> {
        self.chosen.first()
    }

    /// Whether the job's own traffic takes this one.
    pub fn is_used(&self, name: &str) -> bool {
        let mut used = self.chosen.iter().take(if self.are_named { usize::MAX } else { 1 });
        used.any(|it| it.name == name)
    }
}

/// This host's address on the route to `peer`. Nothing is sent.
pub fn source_toward(peer: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(peer).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}

pub fn link_rate(name: &str) -> Option<u64> {
    Sysfs::default().nic(name).link_rate
}

pub fn mtu(name: &str) -> Option<u32> {
    // An alias such as eth0:1 stands for its interface.
    let path = format!("/sys/class/net/{}/mtu", name.split(':').next()?);
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
