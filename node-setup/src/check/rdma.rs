//! RDMA ports, their GIDs, and their way into GPU memory.

use std::collections::BTreeSet;

use sumcast_catalogue::Version;
use sumcast_console::count;
use sumcast_hardware::RdmaPort;
use sumcast_units::format_rate;

use super::Context;
use super::kernel_log::Event;
use super::verdict::{Findings, Verdict};
use crate::node::Port;
use crate::text::{join, or_dash};

pub const NO_PORT: &str = "no RDMA device in /sys/class/infiniband";
pub const NO_ROCE: &str = "no active RoCE port";
pub const NO_ADDRESS: &str = "give its network interface an IP address. In a pod or a container, \
    that interface must be in its network namespace: use the host's network, or attach the NIC";

/// Counters run from boot, and a healthy port gathers a few. Each is a warning from this count.
const COUNTER_LIMITS: [(&str, u64); 6] = [
    ("link_downed", 10),
    ("link_error_recovery", 10),
    ("local_link_integrity_errors", 10),
    ("symbol_error", 100),
    ("port_rcv_errors", 100),
    ("port_rcv_remote_physical_errors", 100),
];

pub fn port(Context { node, spec, .. }: &Context) -> Verdict {
    let (ports, mut findings) = (node.ports_in_use(spec), Findings::default());
    for name in &spec.rdma.devices {
        if !ports.iter().any(|port| port.is_named(name)) {
            findings.fail(format!("{name} is missing"), "look for the card in lspci and dmesg");
        }
    }
    if ports.is_empty() {
        findings.unseen(NO_PORT);
    }
    for whole @ Port { rdma: port, .. } in &ports {
        let (name, physical) = (port.name(), or_dash(port.physical_state.as_ref()));
        match port.state.as_deref() {
            None => findings.unseen(format!("cannot read the state of {name}")),
            Some("ACTIVE") => {
                let expected =
                    spec.rdma.rate.map(|rate| rate.0).or(rate_of_its_like(whole, &ports));
                judge_active_port(port, expected, &mut findings);
            }
            Some("INIT") => findings.fail(
                format!("{name} is INIT ({physical})"),
                "start a subnet manager, such as opensm, on its fabric",
            ),
            Some(state) => findings.fail(
                format!("{name} is {state} ({physical})"),
                "check its cable and switch port, or name the ports in use as rdma.devices",
            ),
        }
    }
    let rates: BTreeSet<_> = ports.iter().filter_map(|port| port.rdma.rate).collect();
    let rates = join(rates.iter().rev().map(|&rate| format_rate(rate as f64)), " and ");
    // Not every device keeps them.
    let is_counted = |port: &&&Port| port.rdma.counter("link_downed").is_some();
    let errors = match ports.iter().filter(is_counted).count() {
        0 => "no error counters to read".into(),
        counted => format!("few errors on the {counted} with counters"),
    };
    findings.or_pass(format!("{} active at {rates}; {errors}", count(ports.len(), "port")))
}

/// The best rate among cards of the same kind.
fn rate_of_its_like(port: &Port, ports: &[&Port]) -> Option<u64> {
    let alike = ports.iter().filter(|other| other.is_like(port)).map(|other| &other.rdma);
    alike.filter(|other| other.is_active()).filter_map(|other| other.rate).max()
}

fn judge_active_port(port: &RdmaPort, expected: Option<u64>, findings: &mut Findings) {
    let name = port.name();
    match (port.rate, expected) {
        (None, _) => findings.unseen(format!("cannot read the rate of {name}")),
        (Some(rate), Some(expected)) if rate < expected => {
            let [rate, expected] = [rate, expected].map(|rate| format_rate(rate as f64));
            let fix = "reseat or replace its cable, or leave it out of rdma.devices";
            findings.fail(format!("{name} runs at {rate}, not {expected}"), fix);
        }
        _ => {}
    }
    for (counter, limit) in COUNTER_LIMITS {
        if let Some(value) = port.counter(counter).filter(|&value| value >= limit) {
            let fix = "clean or replace its cable, then clear the counters with `perfquery -R`";
            findings.warn(format!("{name} has {counter} {value}"), fix);
        }
    }
}

pub fn gid(Context { node, spec, .. }: &Context) -> Verdict {
    let ports = node.roce_ports(spec);
    if ports.is_empty() {
        return Verdict::skip(NO_ROCE);
    }
    let mut findings = Findings::default();
    for port in &ports {
        match port.gids() {
            None => findings.unseen(format!("cannot read the GID table of {}", port.name())),
            Some(gids) if gids.iter().any(|gid| gid.is_routable()) => {}
            Some(gids) if gids.iter().any(|gid| gid.roce_version.is_none()) => {
                findings.unseen(format!("cannot read the GID types of {}", port.name()));
            }
            Some(_) => findings.fail(
                format!("{} has no RoCE v2 GID that is not link-local", port.name()),
                NO_ADDRESS,
            ),
        }
    }
    findings.or_pass(format!("a routable RoCE v2 GID on {}", count(ports.len(), "port")))
}

/// sysfs shows every card, also to a container that has none of their device files.
pub fn verbs(Context { node, spec, .. }: &Context) -> Verdict {
    const CLASS: &str = "/sys/class/infiniband_verbs";
    const FIX: &str = "run `modprobe ib_uverbs`; give a container --device /dev/infiniband";
    let (root, ports) = (&node.root, node.active_ports(spec));
    if ports.is_empty() || !root.exists("/dev") {
        return Verdict::skip(if ports.is_empty() { "no active RDMA port" } else { "no /dev" });
    }
    let mut files = root.list("/dev/infiniband");
    files.retain(|name| name.starts_with("uverbs"));
    if files.is_empty() {
        return Verdict::fail("there is no /dev/infiniband/uverbs*, so jobs cannot use RDMA", FIX);
    }
    let opened: Vec<_> =
        files.iter().filter_map(|name| root.value(format!("{CLASS}/{name}/ibdev"))).collect();
    let mut findings = Findings::default();
    for port in ports.iter().filter(|port| !opened.contains(&port.rdma.device)) {
        let evidence = format!("{} has no file in /dev/infiniband", port.rdma.device);
        match (opened.is_empty(), spec.rdma.devices.is_empty()) {
            (true, _) => findings.unseen(format!("cannot read {CLASS}")),
            // A container may have been given only some.
            (false, true) => findings.warn(evidence, FIX),
            (false, false) => findings.fail(evidence, FIX),
        }
    }
    findings.or_pass(format!("a device file for each of {}", count(ports.len(), "port")))
}

pub fn gpudirect(context @ Context { node, .. }: &Context) -> Verdict {
    if let Some(times) = context.kernel_log().events.get(&Event::PeerMemoryError) {
        return Verdict::warn(
            format!("nvidia-peermem has logged {}", count(*times, "error")),
            "if they go on or jobs fail, upgrade the driver or use dma-buf; see the kernel log",
        );
    }
    if node.ports().is_empty() {
        return Verdict::skip(NO_PORT);
    }
    let loaded = |name: &&str| node.root.exists(format!("/sys/module/{name}"));
    if let Some(module) = ["nvidia_peermem", "nv_peer_mem"].into_iter().find(loaded) {
        return Verdict::pass(format!("{module} is loaded"));
    }
    let kernel = node.kernel().and_then(|release| Version::of_package(&release));
    let (Some(banner), Some(kernel)) = (node.root.read("/proc/driver/nvidia/version"), kernel)
    else {
        return Verdict::skip("cannot see NVIDIA's kernel module in /proc/driver/nvidia");
    };
    if banner.contains("Open Kernel Module") && kernel.series() >= (5, 12) {
        return Verdict::pass(format!("dma-buf, with the open driver on Linux {kernel}"));
    }
    Verdict::fail(
        "nvidia_peermem is not loaded, and dma-buf needs the open driver on Linux 5.12 or later",
        "run `modprobe nvidia_peermem`, and add it to system.modules",
    )
}
