//! The PCI paths of GPUs and RDMA NICs. Other devices' links and bridges do not matter.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};

use sumcast_console::count;
use sumcast_hardware::PciDevice;

use super::Context;
use super::verdict::{Findings, Verdict};
use crate::node::device_file;
use crate::root::Root;

const RESEAT: &str = "reseat the card or its riser, and check the slot's settings in the BIOS";

pub fn link(Context { node, spec, .. }: &Context) -> Verdict {
    let nics = node.ports_in_use(spec).into_iter().filter_map(|port| port.pci.as_ref());
    // An idle GPU lowers its speed, and so may a switch above it: only a NIC's speed tells.
    let devices =
        node.gpus().into_iter().map(|gpu| (gpu, false)).chain(nics.map(|nic| (nic, true)));
    let (mut findings, mut seen) = (Findings::default(), BTreeSet::new());
    for (device, is_nic) in devices {
        let kind = if is_nic { "NIC" } else { "GPU" };
        // A GPU that has dropped off keeps its folder, with no width. A virtual function has none.
        let is_virtual = node.root.exists(device_file(device, "physfn"));
        if device.link().is_none() && !is_virtual {
            findings.unseen(format!("{kind} {} shows no link", device.address()));
        }
        let chain = [vec![device.clone()], device.bridges()].concat();
        // Each link joins a device, or a switch's upstream port, to the port above it.
        for ends in chain.chunks(2) {
            let Some(link) = ends[0].link().filter(|_| seen.insert(ends[0].clone())) else {
                continue;
            };
            let slot = ends.get(1).and_then(PciDevice::link).unwrap_or(link);
            let is_device = ends[0] == *device;
            let above = if is_device { "" } else { "the switch above " };
            let name = format!("{above}{kind} {}", device.address());
            let (width, possible) = (link.width, link.max_width.min(slot.max_width));
            if width < possible {
                findings.fail(format!("{name} has x{width} of x{possible}"), RESEAT);
            } else if is_device && width < link.max_width {
                let evidence = format!("{name} is an x{} card in an x{width} slot", link.max_width);
                findings.warn(evidence, "move it to a wider slot");
            }
            let possible = link.max_speed.zip(slot.max_speed).map(|(ours, its)| ours.min(its));
            if let Some((speed, possible)) = link.speed.zip(possible)
                && is_nic
                && is_device
                && speed < possible
            {
                findings.fail(format!("{name} runs at {speed} GT/s of {possible}"), RESEAT);
            }
        }
    }
    if seen.is_empty() {
        return Verdict::skip("no GPU or RDMA NIC shows its PCIe link");
    }
    findings.or_pass(format!("{} to GPUs and NICs at full width", count(seen.len(), "link")))
}

pub fn acs(Context { node, spec, .. }: &Context) -> Verdict {
    let pairs = node.pairs(spec);
    let paths = pairs.iter().filter_map(|pair| pair.gpu.bridges_to(pair.port.pci.as_ref()?));
    let bridges: BTreeSet<_> = paths.flatten().collect();
    if bridges.is_empty() {
        return Verdict::skip("no GPU shares a PCIe switch with an active RDMA NIC");
    }
    if is_virtual_machine(&node.root) {
        return Verdict::skip("this is a virtual machine: ACS is needed, and is the host's matter");
    }
    let mut findings = Findings::default();
    for bridge in &bridges {
        match bridge.redirects_peer_traffic() {
            None => findings.unseen("cannot read the bridges' configuration space; run as root"),
            Some(true) => findings.fail(
                format!("bridge {} sends GPU-to-NIC traffic through the CPU", bridge.address()),
                "turn ACS off in the BIOS, or with `setpci -s BRIDGE ECAP_ACS+0x6.w=0000`",
            ),
            Some(false) => {}
        }
    }
    findings.or_pass(format!(
        "no redirection on {} between GPUs and NICs",
        count(bridges.len(), "bridge")
    ))
}

pub fn iommu(Context { node, .. }: &Context) -> Verdict {
    const GROUPS: &str = "/sys/kernel/iommu_groups";
    let (root, gpus) = (&node.root, node.gpus());
    if gpus.is_empty() || gpus.len() == 1 && node.ports().is_empty() {
        return Verdict::skip("no GPU has a peer to send to");
    }
    // Grace needs its SMMU to translate.
    if cfg!(target_arch = "aarch64") || is_virtual_machine(root) {
        return Verdict::skip("a virtual machine or an Arm host needs its IOMMU as it is");
    }
    let mut groups: Vec<_> = gpus.iter().map(|gpu| device_file(gpu, "iommu_group")).collect();
    groups.retain(|group| root.exists(group));
    if groups.is_empty() {
        groups = root.list(GROUPS).iter().map(|group| format!("{GROUPS}/{group}")).collect();
    }
    let mut findings = Findings::default();
    for group in &groups {
        match root.value(format!("{group}/type")) {
            None => findings.unseen("cannot read the type of an IOMMU group"),
            Some(kind) if kind.starts_with("DMA") => findings.warn(
                format!("the IOMMU translates addresses ({kind}), which can slow or hang peer-to-peer copies"),
                "boot with iommu=pt, or turn the IOMMU off in the BIOS",
            ),
            Some(_) => {}
        }
    }
    findings.or_pass(if groups.is_empty() { "no IOMMU is on" } else { "the IOMMU passes through" })
}

fn is_virtual_machine(root: &Root) -> bool {
    // The whole file is slow to read on a large host.
    File::open(root.resolve("/proc/cpuinfo")).is_ok_and(|file| {
        let flags =
            BufReader::new(file).lines().map_while(Result::ok).find(|l| l.starts_with("flags"));
        flags.is_some_and(|flags| flags.split_whitespace().any(|flag| flag == "hypervisor"))
    })
}
