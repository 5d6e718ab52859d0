//! Which address of each server the groups on each of the job's interfaces would use.

use std::net::SocketAddr;

use sumcast_allreduce::status::Status;
use sumcast_hardware::InterfaceAddress;

use super::interfaces::Interfaces;
use super::report::Finding;

/// Servers that are tried through each interface but the first, so that all trials fit in the time.
const SAMPLE: usize = 4;

#[derive(Clone)]
pub struct Route {
    pub server: SocketAddr,
    pub status: Status,
    pub from: InterfaceAddress,
    /// Whether the server is on this host.
    pub is_local: bool,
}

/// Over RDMA, connections are only set up by TCP, and all through the first interface.
pub fn choose(
    servers: &[(SocketAddr, Status)],
    interfaces: &Interfaces,
    uses_rdma: bool,
) -> (Vec<Finding>, Vec<Route>) {
    let (mut faults, mut routes) = (Vec::new(), Vec::new());
    let first = interfaces.used.first();
    let facing = |own: &InterfaceAddress, listed, status: &Status| {
        own.facing(&interfaces.all, listed, &status.addresses)
    };
    for (listed, status) in servers {
        let Some(routed) = interfaces.toward(*listed) else { continue };
        let is_local = interfaces.is_local(listed.ip());
        let near =
            first.filter(|_| !is_local).and_then(|own| Some((facing(own, *listed, status)?, own)));
        if let Some(own) = first.filter(|_| !is_local && !interfaces.is_used(routed)) {
            faults.push(wrong_network(*listed, &routed.name, &own.name, near.map(|it| it.0)));
        }
        let (server, from) = near.unwrap_or((*listed, routed));
        routes.push(Route { server, status: status.clone(), from: from.clone(), is_local });
    }
    let mut remote = Vec::from_iter(servers.iter().filter(|it| !interfaces.is_local(it.0.ip())));
    for own in interfaces.used.iter().filter(|_| interfaces.used.len() > 1 && !uses_rdma) {
        fastrand::shuffle(&mut remote);
        let route = |(listed, status): &(SocketAddr, Status)| {
            let is_routed = || interfaces.toward(*listed).is_some_and(|it| it.name == own.name);
            let server = facing(own, *listed, status).or(Some(*listed).filter(|_| is_routed()))?;
            Some(Route { server, status: status.clone(), from: own.clone(), is_local: false })
        };
        let lacking = Vec::from_iter(remote.iter().filter(|it| route(it).is_none()).map(|it| it.0));
        faults.extend(lacking.iter().min().map(|first| unused(own, *first, lacking.len() - 1)));
        let is_new =
            |new: &Route| routes.iter().all(|it| (it.server, &it.from) != (new.server, own));
        let more = remote.iter().filter_map(|it| route(it)).filter(is_new).take(SAMPLE);
        routes.extend(Vec::from_iter(more));
    }
    (faults, routes)
}

fn wrong_network(
    listed: SocketAddr,
    routed: &str,
    used: &str,
    near: Option<SocketAddr>,
) -> Finding {
    let text = format!("server {listed} is reached through {routed}, but the job uses {used}");
    match near {
        Some(near) => Finding::fault(format!("{text}, and so would need both networks"))
            .fix(format!("list it as {near}")),
        None => Finding::fault(text).fix(format!(
            "list it by an address on {used}'s network, or set NCCL_SOCKET_IFNAME={routed}"
        )),
    }
}

fn unused(
    InterfaceAddress { name, .. }: &InterfaceAddress,
    server: SocketAddr,
    more: usize,
) -> Finding {
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    let text =
        format!("groups on {name} would reach server {server}{more} through another interface");
    Finding::fault(text).fix(format!(
        "give servers an address on {name}'s subnet and `--listen 0.0.0.0`, or leave {name} out of \
         NCCL_SOCKET_IFNAME"
    ))
}
