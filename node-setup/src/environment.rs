//! `env`: the NCCL, UCX and Open MPI settings that follow from the hardware.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use serde::Serialize;
use sumcast_catalogue::nccl::GID_INDEX;
use sumcast_console::Format;

use crate::check::variables::assigned;
use crate::node::{Node, Port};
use crate::spec::{GidIndex, Spec, is_word};
use crate::target::Target;
use crate::text::join;

/// Where `apply` writes the settings.
pub const SCRIPT: &str = "/etc/profile.d/node-setup.sh";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  eval \"$(node-setup env)\"")]
pub struct Args {
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// Prints as lines for a shell.
#[derive(Serialize)]
pub struct Settings {
    pub variables: BTreeMap<String, String>,
}

pub fn main(target: &Target, args: &Args) -> Result<()> {
    let node = target.node()?;
    let spec = target.spec(&node.root)?.unwrap_or_default();
    let mut settings = settings(&node, &spec);
    if let Some(index) = gid_index(&node, &spec)? {
        settings.variables.insert(GID_INDEX.into(), index.to_string());
    }
    Ok(args.format.print(&settings)?)
}

/// All but the GID index, which belongs in nccl.conf, where a variable would override it.
pub fn settings(node: &Node, spec: &Spec) -> Settings {
    let ports = rails(node, spec);
    let mut found = Vec::new();
    if !ports.is_empty() {
        let list = join(&ports, ",");
        let is_mlx5 = ports.iter().all(|port| port.starts_with("mlx5"));
        let (has_gpu, has_amd) = (!node.nvidia_gpus().is_empty(), !node.amd_gpus().is_empty());
        let transports = [
            ("rc", true),
            ("dc", is_mlx5),
            ("sm", true),
            ("self", true),
            ("cuda_copy", has_gpu),
            ("cuda_ipc", has_gpu),
            ("gdr_copy", has_gpu && node.root.exists("/sys/module/gdrdrv")),
            ("rocm_copy", has_amd),
            ("rocm_ipc", has_amd),
        ];
        let usable = transports.iter().filter(|(_, usable)| *usable).map(|(name, _)| name);
        // Without "=", NCCL takes mlx5_1 to mean mlx5_10 too.
        found.push(("NCCL_IB_HCA", format!("={list}")));
        found.extend([("UCX_NET_DEVICES", list), ("UCX_TLS", join(usable, ","))]);
        found.push(("OMPI_MCA_pml", "ucx".into()));
    } else if node.ports().is_empty() && node.root.exists("/sys/class") {
        found.push(("OMPI_MCA_pml", "ob1".into()));
    }
    let mut variables: BTreeMap<_, _> =
        found.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    // A variable overrides nccl.conf, so what was detected must give way to the spec's line there.
    for (name, value) in spec.nccl.iter().flat_map(|nccl| &nccl.settings) {
        variables.entry(name.to_string()).and_modify(|detected| detected.clone_from(&value.0));
    }
    let own = spec.environment.iter().flat_map(|environment| &environment.variables);
    variables.extend(own.map(|(name, value)| (name.to_string(), value.0.clone())));
    Settings { variables }
}

/// The ports that the spec names; else those nearest to the GPUs; else the fastest. A port that is
/// down or gone stays in the list, so that its loss does not become the node's normal state.
fn rails(node: &Node, spec: &Spec) -> Vec<String> {
    let mut ports = node.ports_in_use(spec);
    ports.retain(|port| port.has_connections());
    let is_gone = |name: &&str| !node.ports().iter().any(|port| port.is_named(name));
    let gone = spec.rdma.devices.iter().map(|name| &**name).filter(is_gone);
    if spec.rdma.devices.is_empty() {
        let (earlier, active) = (applied_rails(node), node.active_ports(spec));
        if earlier.iter().any(|name| !active.iter().any(|port| port.is_named(name))) {
            return earlier;
        }
        let pairs = node.pairs(spec);
        let usable = active.iter().filter(|port| port.has_connections());
        let fastest = usable.clone().map(|port| port.rdma.rate).max();
        let is_best = |port: &&&Port| match pairs.is_empty() {
            true => Some(port.rdma.rate) == fastest,
            false => pairs.iter().any(|pair| std::ptr::eq(pair.port, **port)),
        };
        let best: Vec<_> = usable.filter(is_best).collect();
        ports.retain(|&port| match port.rdma.is_active() {
            true => best.iter().any(|&&rail| std::ptr::eq(rail, port)),
            false => best.iter().any(|rail| rail.is_like(port)),
        });
    }
    let names = ports.iter().map(|port| port.name()).chain(gone.map(str::to_owned));
    // Device names come from outside, and go into files and shells.
    names.filter(|name| is_word(name)).collect()
}

/// Those that the last `apply` wrote.
fn applied_rails(node: &Node) -> Vec<String> {
    let script = node.root.read(SCRIPT).unwrap_or_default();
    let list = script.lines().find_map(|line| assigned(line, "NCCL_IB_HCA")?.strip_prefix('='));
    let names = list.unwrap_or_default().split(',');
    names.filter(|name| is_word(name)).map(str::to_owned).collect()
}

pub fn gid_index(node: &Node, spec: &Spec) -> Result<Option<u32>> {
    match spec.nccl.as_ref().map(|nccl| nccl.gid_index).unwrap_or_default() {
        GidIndex::Auto => Ok(None),
        GidIndex::Fixed(index) => Ok(Some(index.into())),
        GidIndex::Detect => node.common_gid_index(spec).map(Some).context(
            "gid_index is \"detect\", but no index holds a routable RoCE v2 GID on every active \
             RoCE port. See `node-setup inventory`, or write \"auto\"",
        ),
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.variables.iter().try_for_each(|(name, value)| writeln!(f, "export {name}='{value}'"))
    }
}
