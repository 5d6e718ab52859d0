//! Which NICs a rank uses.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use sumcast_hardware::{InterfaceAddress, RdmaPort, Sysfs, interface_addresses};
use sumcast_nccl_settings::{Environment, socket_interfaces};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Tcp,
    #[value(alias = "verbs")]
    Rdma,
}

impl Transport {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Rdma => "RDMA",
        }
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Network")]
pub struct NetworkFlags {
    /// Make every backend use this, and skip those that cannot [default: each one's own choice]
    #[arg(long)]
    pub transport: Option<Transport>,

    /// The IP interface. Alone it implies --transport tcp [default: lo on one host, else NCCL's choice]
    #[arg(long, value_name = "NAME")]
    pub interface: Option<String>,

    /// The RDMA devices, as `a,b`, or all but some, as `^a,b`. It implies --transport rdma
    #[arg(long, value_name = "LIST")]
    pub ib_hca: Option<String>,
}

pub struct Network {
    /// What the flags demand.
    pub transport: Option<Transport>,
    /// The active ports that may be used.
    pub ports: Vec<RdmaPort>,
    are_ports_named: bool,
    named: Option<InterfaceAddress>,
    addresses: Vec<InterfaceAddress>,
}

impl Network {
    pub fn resolve(flags: &NetworkFlags) -> Result<Self> {
        // BenchP2P's scripts pass an empty list for none.
        let given = |flag: &Option<String>| {
            flag.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
        };
        let (interface, hcas) = (given(&flags.interface), given(&flags.ib_hca));
        ensure!(
            hcas.is_none() || flags.transport != Some(Transport::Tcp),
            "--ib-hca names RDMA devices, which --transport tcp rules out: drop one of them"
        );
        let transport = (flags.transport)
            .or(hcas.as_ref().map(|_| Transport::Rdma))
            .or(interface.as_ref().map(|_| Transport::Tcp));
        let addresses = interface_addresses().context("cannot list the network interfaces")?;
        let named = interface.map(|name| named_interface(&addresses, &name)).transpose()?;
        let ports = choose_ports(Sysfs::default().rdma_ports(), hcas.as_deref())?;
        ensure!(
            transport != Some(Transport::Rdma) || !ports.is_empty(),
            "RDMA was asked for, but no port that may be used is active"
        );
        Ok(Self { transport, ports, are_ports_named: hcas.is_some(), named, addresses })
    }

    /// Where this rank listens.
    pub fn interface(&self, is_one_host: bool) -> Result<InterfaceAddress> {
        if let Some(named) = &self.named {
            return Ok(named.clone());
        }
        let environment = Environment::load();
        let mut loopback = self.addresses.iter().filter(|it| it.ip == Ipv4Addr::LOCALHOST);
        if is_one_host
            && environment.get("NCCL_SOCKET_IFNAME").is_none()
            && let Some(loopback) = loopback.find(|address| address.running)
        {
            return Ok(loopback.clone());
        }
        let found = socket_interfaces(&self.addresses, &|name| environment.get(name))?;
        found.into_iter().next().context("there is no network interface")
    }

    /// The variables that make NCCL, and the verbs backend that reads them too, follow the flags.
    pub fn nccl_variables(&self) -> Vec<(&'static str, String)> {
        let mut variables = Vec::new();
        variables
            .extend(self.named.as_ref().map(|it| ("NCCL_SOCKET_IFNAME", format!("={}", it.name))));
        let Some(transport) = self.transport else { return variables };
        variables.extend(["NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE"].map(|name| (name, "1".into())));
        variables
            .push(("NCCL_NET", if transport == Transport::Tcp { "Socket" } else { "IB" }.into()));
        if self.are_ports_named {
            let ports: Vec<_> = self.ports.iter().map(RdmaPort::name).collect();
            variables.push(("NCCL_IB_HCA", format!("={}", ports.join(","))));
        }
        variables
    }
}

fn named_interface(addresses: &[InterfaceAddress], name: &str) -> Result<InterfaceAddress> {
    let running = || addresses.iter().filter(|address| address.running);
    // Most engines know only IPv4.
    let found =
        running().filter(|it| it.name == name).min_by_key(|it| (it.ip.is_ipv6(), it.scope_id));
    found.cloned().with_context(|| {
        let mut names: Vec<_> = running().map(|address| address.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        format!(
            "--interface {name:?} is not up with an address; this host has {}",
            names.join(", ")
        )
    })
}

/// Names are whole, unlike NCCL's prefixes, so that `mlx5_1` never brings in `mlx5_10`.
fn choose_ports(mut ports: Vec<RdmaPort>, list: Option<&str>) -> Result<Vec<RdmaPort>> {
    if let Some(list) = list {
        let excludes = list.starts_with('^');
        let names = list.trim_start_matches(['^', '=']).split(',').map(str::trim);
        let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        let is_named = |port: &RdmaPort, name: &str| name == port.device || name == port.name();
        for name in &names {
            let named = || ports.iter().filter(|port| is_named(port, name));
            if named().next().is_none() {
                let all: Vec<_> = ports.iter().map(RdmaPort::name).collect();
                let all = if all.is_empty() { "none".to_owned() } else { all.join(", ") };
                bail!("--ib-hca names {name:?}, which is no RDMA device; this host has {all}");
            }
            ensure!(
                excludes || named().any(RdmaPort::is_active),
                "--ib-hca names {name:?}, whose port is not active"
            );
        }
        ports.retain(|port| names.iter().any(|name| is_named(port, name)) != excludes);
    }
    ports.retain(RdmaPort::is_active);
    Ok(ports)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn choose(list: Option<&str>) -> Result<String> {
        let root = tempfile::tempdir()?;
        for (device, state) in [("mlx5_1", "ACTIVE"), ("mlx5_2", "DOWN"), ("mlx5_10", "ACTIVE")] {
            let port = root.path().join("class/infiniband").join(device).join("ports/1");
            fs::create_dir_all(&port)?;
            fs::write(port.join("state"), format!("4: {state}\n"))?;
        }
        let ports = choose_ports(Sysfs::at(root.path()).rdma_ports(), list)?;
        Ok(ports.iter().map(RdmaPort::name).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn lists_name_or_exclude_whole_devices() {
        assert_eq!(choose(None).unwrap(), "mlx5_1:1 mlx5_10:1");
        assert_eq!(choose(Some("mlx5_1")).unwrap(), "mlx5_1:1");
        assert_eq!(choose(Some("=mlx5_10:1, mlx5_1,")).unwrap(), "mlx5_1:1 mlx5_10:1");
        assert_eq!(choose(Some("^mlx5_1,mlx5_2")).unwrap(), "mlx5_10:1");
    }

    #[test]
    fn a_device_that_cannot_be_used_is_named() {
        for (list, cause) in [
            ("mlx5_7", "this host has mlx5_1:1, mlx5_2:1, mlx5_10:1"),
            ("^mlx5", "\"mlx5\", which is no RDMA device"),
            ("mlx5_1,mlx5_2", "\"mlx5_2\", whose port is not active"),
        ] {
            let message = choose(Some(list)).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
