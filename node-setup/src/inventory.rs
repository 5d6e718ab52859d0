//! `inventory`: the node's hardware and software.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use serde::Serialize;
use sumcast_console::{Format, table};
use sumcast_hardware::{Gid, LinkLayer, PciDevice};
use sumcast_units::{format_rate, format_size};

use crate::node::{Node, Port};
use crate::spec::Spec;
use crate::target::Target;
use crate::text::or_dash;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  node-setup inventory --format json")]
pub struct Args {
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize)]
struct Inventory {
    host: Option<String>,
    software: BTreeMap<&'static str, String>,
    gpus: Vec<GpuRow>,
    nics: Vec<NicRow>,
    numa_nodes: Vec<NumaRow>,
}

#[derive(Serialize)]
struct GpuRow {
    address: String,
    name: Option<String>,
    numa_node: Option<u32>,
    nearest_nic: Option<String>,
    distance: Option<String>,
}

#[derive(Serialize)]
struct NicRow {
    name: String,
    link_layer: &'static str,
    state: Option<String>,
    bits_per_second: Option<u64>,
    /// Of a RoCE port, as its interface allows.
    mtu_bytes: Option<u16>,
    firmware: Option<String>,
    address: Option<String>,
    numa_node: Option<u32>,
    gids: Vec<GidRow>,
}

#[derive(Serialize)]
struct GidRow {
    index: u32,
    address: String,
    roce_version: Option<u8>,
    interface: Option<String>,
}

#[derive(Serialize)]
struct NumaRow {
    id: u32,
    cpus: String,
    memory_bytes: Option<u64>,
}

pub fn main(target: &Target, args: &Args) -> Result<()> {
    let node = target.node()?;
    let spec = target.spec(&node.root)?.unwrap_or_default();
    let numa_nodes = node.root.sysfs().numa_nodes().into_iter();
    Ok(args.format.print(&Inventory {
        host: node.hostname(),
        software: software(&node),
        gpus: gpus(&node, &spec),
        nics: node.ports().iter().map(nic).collect(),
        numa_nodes: numa_nodes
            .map(|numa| NumaRow { id: numa.id, cpus: numa.cpus, memory_bytes: numa.memory_bytes })
            .collect(),
    })?)
}

pub fn software(node: &Node) -> BTreeMap<&'static str, String> {
    let versions = [
        ("os", node.root.distribution().map(|os| format!("{} {}", os.id, or_dash(os.version)))),
        ("kernel", node.kernel()),
        ("driver", node.driver_version().map(|version| version.to_string())),
        ("cuda", node.cuda().map(|version| version.to_string())),
    ];
    versions.into_iter().filter_map(|(name, version)| Some((name, version?))).collect()
}

/// The bus and the driver may each know GPUs that the other does not, as in a container.
fn gpus(node: &Node, spec: &Spec) -> Vec<GpuRow> {
    let known = node.driver().map_or(&[][..], |driver| &driver.gpus);
    let on_bus = node.gpus().into_iter().map(PciDevice::address);
    let mut addresses: Vec<_> = on_bus.chain(known.iter().map(|gpu| &*gpu.address)).collect();
    addresses.sort_unstable();
    addresses.dedup();
    let pairs = node.pairs(spec);
    let row = |address: &str| {
        let pair = pairs.iter().find(|pair| pair.gpu.address() == address);
        let device = node.gpus().into_iter().find(|gpu| gpu.address() == address);
        GpuRow {
            address: address.into(),
            name: known.iter().find(|gpu| gpu.address == address).and_then(|gpu| gpu.name.clone()),
            numa_node: device.and_then(PciDevice::numa_node),
            nearest_nic: pair.map(|pair| pair.port.name()),
            distance: pair.map(|pair| pair.distance.to_string()),
        }
    };
    addresses.into_iter().map(row).collect()
}

fn nic(port: &Port) -> NicRow {
    let is_roce = port.rdma.link_layer == LinkLayer::Ethernet;
    let gid = |gid: &Gid| GidRow {
        index: gid.index,
        address: gid.ip().to_string(),
        roce_version: gid.roce_version.filter(|_| is_roce),
        interface: gid.interface.clone(),
    };
    NicRow {
        name: port.name(),
        link_layer: match port.rdma.link_layer {
            LinkLayer::InfiniBand => "InfiniBand",
            LinkLayer::Ethernet => "Ethernet",
            LinkLayer::Other => "other",
        },
        state: port.rdma.state.clone(),
        bits_per_second: port.rdma.rate,
        mtu_bytes: port.rdma.mtu(),
        firmware: port.rdma.firmware.clone().filter(|version| !version.is_empty()),
        address: port.pci.as_ref().map(|pci| pci.address().into()),
        numa_node: port.rdma.numa_node,
        gids: port.gids().unwrap_or_default().iter().map(gid).collect(),
    }
}

impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "host: {}", or_dash(self.host.as_ref()))?;
        self.software.iter().try_for_each(|(name, version)| writeln!(f, "{name}: {version}"))?;
        let mut section = |what: &str, headings: &[&str], rows: Vec<Vec<String>>| match rows.len() {
            0 => writeln!(f, "\nno {what}"),
            _ => write!(f, "\n{}", table(headings, rows)),
        };
        let text = |value: &Option<String>| or_dash(value.as_ref());

        let gpus = self.gpus.iter().map(|gpu| {
            let (numa, nic) = (or_dash(gpu.numa_node), text(&gpu.nearest_nic));
            vec![gpu.address.clone(), text(&gpu.name), numa, nic, text(&gpu.distance)]
        });
        section("GPUs", &["GPU", "model", "NUMA", "nearest NIC", "path"], gpus.collect())?;

        let nics = self.nics.iter().map(|nic| {
            let rate = or_dash(nic.bits_per_second.map(|rate| format_rate(rate as f64)));
            let link = [
                nic.name.clone(),
                nic.link_layer.into(),
                text(&nic.state),
                rate,
                or_dash(nic.mtu_bytes),
            ];
            [&link[..], &[text(&nic.firmware), text(&nic.address), or_dash(nic.numa_node)]].concat()
        });
        let headings = ["NIC", "link", "state", "rate", "MTU", "firmware", "PCI", "NUMA"];
        section("RDMA NICs", &headings, nics.collect())?;

        let gids = self.nics.iter().flat_map(|nic| nic.gids.iter().map(move |gid| (nic, gid)));
        let gids = gids.map(|(nic, gid)| {
            let (index, version) = (gid.index.to_string(), or_dash(gid.roce_version));
            vec![nic.name.clone(), index, gid.address.clone(), version, text(&gid.interface)]
        });
        section("GIDs", &["NIC", "GID", "address", "RoCE", "interface"], gids.collect())?;

        let numa_nodes = self.numa_nodes.iter().map(|numa| {
            vec![
                numa.id.to_string(),
                numa.cpus.clone(),
                or_dash(numa.memory_bytes.map(format_size)),
            ]
        });
        section("NUMA nodes", &["NUMA", "CPUs", "memory"], numa_nodes.collect())
    }
}
