//! Which RDMA ports NCCL would use, and with which GIDs: the rules of its `net_ib`.

use std::net::IpAddr;

use sumcast_hardware::{Gid, LinkLayer, RdmaPort, share_prefix};

use crate::interfaces::is_listed;
use crate::{Lookup, integer};

pub fn is_rdma_disabled(lookup: Lookup<'_>) -> bool {
    integer(lookup, "NCCL_IB_DISABLE").is_some_and(|value| value != 0)
}

/// Each port that the variables allow with its GID, or else why it cannot be used.
pub fn choose_ports(
    mut ports: Vec<RdmaPort>,
    lookup: Lookup<'_>,
) -> Vec<Result<(RdmaPort, Gid), String>> {
    if is_rdma_disabled(lookup) {
        return vec![Err("NCCL_IB_DISABLE is set".to_owned())];
    }
    ports.retain(|port| port.link_layer != LinkLayer::Other);
    let names: Vec<_> = ports.iter().map(RdmaPort::name).collect();
    let list = lookup("NCCL_IB_HCA").unwrap_or_default();
    ports.retain(|port| is_listed(&port.device, Some(port.port), &list));
    if ports.is_empty() && !names.is_empty() {
        return vec![Err(format!("NCCL_IB_HCA={list:?} leaves none of {}", names.join(", ")))];
    }
    let usable = |port: RdmaPort| {
        let gid = choose_gid(port.link_layer, &port.gids().unwrap_or_default(), lookup);
        if !port.is_active() {
            let state = port.state.as_deref().unwrap_or("in an unknown state");
            let gid =
                gid.map_or("no GID".into(), |gid| format!("GID {} ({})", gid.index, gid.address));
            return Err(format!("{} with {gid} is {state}; {}", port.name(), port.down_remedy()));
        }
        let gid = gid.map_err(|cause| format!("{}: {cause}", port.name()))?;
        Ok((port, gid))
    };
    ports.into_iter().map(usable).collect()
}

/// `table` holds the entries in use.
fn choose_gid(layer: LinkLayer, table: &[Gid], lookup: Lookup<'_>) -> Result<Gid, String> {
    let at = |index: i64| table.iter().find(|gid| i64::from(gid.index) == index);
    let set = integer(lookup, "NCCL_IB_GID_INDEX").filter(|&index| index >= 0);
    let (index, remedy) = match set {
        _ if layer == LinkLayer::InfiniBand => {
            // A GID with a LID for routers reaches other subnets too.
            let routable = integer(lookup, "NCCL_IB_ROUTABLE_FLID_GID_INDEX").unwrap_or(1);
            let has_lid = at(routable).is_some_and(|gid| gid.address.segments()[2] != 0);
            (if has_lid { routable } else { 0 }, "check the subnet manager")
        }
        Some(index) => (index, "unset NCCL_IB_GID_INDEX, or set it to one in use"),
        None => (
            scan(table, lookup).map_or(0, |gid| gid.index.into()),
            "give the port's interface an IP address, or check NCCL_IB_ADDR_FAMILY and \
             NCCL_IB_ADDR_RANGE",
        ),
    };
    at(index).cloned().ok_or_else(|| {
        let used: Vec<_> =
            table.iter().map(|gid| format!("{} ({})", gid.index, gid.address)).collect();
        let used = if used.is_empty() { "none".to_owned() } else { used.join(", ") };
        format!("GID {index} is empty; {remedy}; in use: {used}")
    })
}

/// Starts from entry 0 and takes each later one that is a step closer to what the variables ask.
fn scan<'a>(table: &'a [Gid], lookup: Lookup<'_>) -> Option<&'a Gid> {
    let wants_ipv4 = lookup("NCCL_IB_ADDR_FAMILY").as_deref() != Some("AF_INET6");
    let version = integer(lookup, "NCCL_IB_ROCE_VERSION_NUM").unwrap_or(2);
    // NCCL ignores a range that it cannot read, or that is of the other family.
    let range = lookup("NCCL_IB_ADDR_RANGE").and_then(|text| {
        let (ip, bits) = text.split_once('/')?;
        let (ip, bits): (IpAddr, u32) = (ip.parse().ok()?, bits.parse().ok()?);
        (ip.is_ipv4() == wants_ipv4 && bits <= if wants_ipv4 { 32 } else { 128 })
            .then_some((ip, bits))
    });
    let is_ipv4 = |gid: &Gid| gid.ip().is_ipv4();
    let is_valid = |gid: &Gid| !gid.address.is_unicast_link_local();
    let fits = |gid: &&Gid| {
        let in_range = range.is_none_or(|(ip, bits)| share_prefix(ip, gid.ip(), bits));
        gid.index > 0 && is_ipv4(gid) == wants_ipv4 && in_range
    };
    table.iter().filter(fits).fold(table.first().filter(|gid| gid.index == 0), |best, gid| {
        let mends_family = best.is_some_and(is_ipv4) != wants_ipv4;
        let improves =
            best.is_none_or(|best| best.roce_version != gid.roce_version || !is_valid(best));
        let is_wanted = is_valid(gid) && gid.roce_version.map(i64::from) == Some(version);
        if mends_family || (is_wanted && improves) { Some(gid) } else { best }
    })
}

#[cfg(test)]
#[path = "rdma_tests.rs"]
mod tests;
