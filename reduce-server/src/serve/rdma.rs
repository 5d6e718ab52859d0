//! The server's RDMA ports, chosen by NCCL's own variables.

use anyhow::{Result, ensure};
use sumcast_allreduce::{Rdma, Transport};
use sumcast_fabric::verbs::Rails;
use sumcast_nccl_abi::rails::{log_unused_ports, open_rails};
use sumcast_nccl_settings::Environment;

pub fn open(transport: Transport) -> Result<Rdma> {
    let environment = Environment::load();
    let lookup = |name: &str| environment.get(name);
    let rails = match transport {
        Transport::Tcp => Rails::new(Vec::new(), vec!["it was told to use TCP".to_owned()]),
        _ => open_rails(&lookup),
    };
    let required = transport == Transport::Verbs;
    ensure!(
        !required || !rails.ports().is_empty(),
        "the transport is verbs, but {}",
        rails.absence()
    );
    log_unused_ports(&rails, transport == Transport::Auto, &lookup);
    Ok(Rdma { rails, required })
}

pub fn describe(Rdma { rails, required }: &Rdma) -> String {
    let ports: Vec<_> = rails.ports().iter().map(|port| port.describe()).collect();
    match (ports.join("; "), required) {
        (ports, _) if ports.is_empty() => "TCP only".to_owned(),
        (ports, true) => format!("RDMA only, on {ports}"),
        (ports, false) => format!("TCP, and RDMA on {ports}"),
    }
}
