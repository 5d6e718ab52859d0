//! Which interfaces NCCL's own sockets would use.

use std::net::{IpAddr, Ipv6Addr, ToSocketAddrs};

use sumcast_hardware::InterfaceAddress;

/// NCCL's `MAX_IFS`.
const MAX_INTERFACES: usize = 16;

/// Without `NCCL_SOCKET_IFNAME`, InfiniBand or `NCCL_COMM_ID`, the first that matches any.
const LAST_RESORTS: [&str; 4] = ["^docker,lo,virbr", "docker", "lo", "virbr"];

#[derive(Debug, thiserror::Error)]
#[error(
    "no running network interface matches NCCL_SOCKET_IFNAME={names:?} and \
     NCCL_SOCKET_FAMILY={family:?}; this host has {running}"
)]
pub struct NoInterface {
    names: String,
    family: String,
    running: String,
}

/// Picks interfaces from `addresses` by `NCCL_SOCKET_IFNAME`, `NCCL_SOCKET_FAMILY` and
/// `NCCL_COMM_ID`: one address of each, in the kernel's order, and never none.
pub fn socket_interfaces(
    addresses: &[InterfaceAddress],
    lookup: &dyn Fn(&str) -> Option<String>,
) -> Result<Vec<InterfaceAddress>, NoInterface> {
    let names = lookup("NCCL_SOCKET_IFNAME").unwrap_or_default();
    let family = lookup("NCCL_SOCKET_FAMILY").unwrap_or_default();
    let running = || addresses.iter().filter(|address| address.running);
    let matching = |list: &str| {
        let mut found: Vec<InterfaceAddress> = Vec::new();
        for address in
            running().filter(|a| is_usable(a.ip, &family) && is_listed(&a.name, None, list))
        {
            if found.len() < MAX_INTERFACES && found.iter().all(|seen| seen.name != address.name) {
                found.push(address.clone());
            }
        }
        Some(found).filter(|found| !found.is_empty())
    };
    let toward_root = || {
        let root = lookup("NCCL_COMM_ID")?.to_socket_addrs().ok()?.next()?;
        running().find(|address| address.subnet_contains(root.ip())).map(|a| vec![a.clone()])
    };

    // NCCL takes a value of one character for none.
    let found = if names.len() > 1 {
        matching(&names)
    } else {
        matching("ib").or_else(toward_root).or_else(|| LAST_RESORTS.into_iter().find_map(matching))
    };
    found.ok_or_else(|| {
        let running: Vec<_> = running().map(|a| format!("{} ({})", a.name, a.ip)).collect();
        let running = if running.is_empty() { "none".into() } else { running.join(", ") };
        NoInterface { names, family, running }
    })
}

fn is_usable(ip: IpAddr, family: &str) -> bool {
    let in_family = match family {
        "AF_INET" => ip.is_ipv4(),
        "AF_INET6" => ip.is_ipv6(),
        _ => true,
    };
    in_family && ip != Ipv6Addr::LOCALHOST
}

/// A list holds prefixes, or whole names after `=`. Each may add `:PORT`, which only RDMA devices
/// have. A leading `^` inverts it.
pub(super) fn is_listed(name: &str, port: Option<u32>, list: &str) -> bool {
    let (inverted, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
    let (exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
    let matches = |entry: &str| {
        let mut fields = entry.split(':').map(str::trim);
        let named = fields
            .next()
            .is_some_and(|own| if exact { name == own } else { name.starts_with(own) });
        let listed_port = fields.next().and_then(super::parse_integer).filter(|&port| port >= 0);
        named && port.zip(listed_port).is_none_or(|(port, listed)| i64::from(port) == listed)
    };
    let is_named = |entry: &&str| !entry.is_empty() && !entry.starts_with(':');
    let mut entries = list.split(',').map(str::trim).filter(is_named).peekable();
    let listed = entries.peek().is_none() || entries.any(matches);
    listed != inverted
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: [(&str, &str); 9] = [
        ("lo", "127.0.0.1"),
        ("eth1", "10.0.1.5"),
        ("eth10", "10.0.10.5"),
        ("down0", "10.0.3.5"),
        ("docker0", "172.17.0.1"),
        ("virbr0", "192.168.122.1"),
        ("lo", "::1"),
        ("eth1", "fd00::5"),
        ("eth1", "fe80::5"),
    ];

    fn pick(host: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<String, String> {
        let address = |&(name, ip): &(&str, &str)| InterfaceAddress {
            name: name.into(),
            ip: ip.parse().unwrap(),
            prefix_len: 24,
            scope_id: 0,
            running: !name.starts_with("down"),
        };
        let addresses: Vec<_> = host.iter().map(address).collect();
        let lookup = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned());
        let found = socket_interfaces(&addresses, &lookup).map_err(|error| error.to_string())?;
        Ok(found.iter().map(|a| format!("{}/{}", a.name, a.ip)).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn lists_take_prefixes_exact_names_and_exclusions() {
        for (list, expected) in [
            ("eth1", "eth1/10.0.1.5 eth10/10.0.10.5"),
            ("=eth1", "eth1/10.0.1.5"),
            ("=eth10,lo:1", "lo/127.0.0.1 eth10/10.0.10.5"),
            ("^eth,lo, virbr", "docker0/172.17.0.1"),
            ("^=eth1,lo,docker0,virbr0", "eth10/10.0.10.5"),
            ("", "eth1/10.0.1.5 eth10/10.0.10.5"),
        ] {
            assert_eq!(pick(&HOST, &[("NCCL_SOCKET_IFNAME", list)]).unwrap(), expected, "{list}");
        }
    }

    #[test]
    fn the_default_order_is_infiniband_the_roots_subnet_the_rest_docker_loopback() {
        let root = [("NCCL_COMM_ID", "10.0.10.9:1234")];
        let with_infiniband = [&HOST[..], &[("ib0", "10.9.0.5")]].concat();
        assert_eq!(pick(&with_infiniband, &root).unwrap(), "ib0/10.9.0.5");
        assert_eq!(pick(&HOST, &root).unwrap(), "eth10/10.0.10.5");
        assert_eq!(pick(&[HOST[0], HOST[4], HOST[5]], &root).unwrap(), "docker0/172.17.0.1");
        assert_eq!(pick(&[HOST[5], HOST[0]], &[]).unwrap(), "lo/127.0.0.1");
    }

    #[test]
    fn the_family_narrows_the_choice() {
        assert_eq!(pick(&HOST, &[("NCCL_SOCKET_FAMILY", "AF_INET6")]).unwrap(), "eth1/fd00::5");
        let ipv6_loopback = [("NCCL_SOCKET_FAMILY", "AF_INET6"), ("NCCL_SOCKET_IFNAME", "lo")];
        assert!(pick(&HOST, &ipv6_loopback).is_err());
    }

    #[test]
    fn no_match_names_the_setting_and_the_choices() {
        let error = pick(&HOST, &[("NCCL_SOCKET_IFNAME", "down0")]).unwrap_err();
        assert!(error.contains("NCCL_SOCKET_IFNAME=\"down0\""), "{error}");
        assert!(error.contains("eth10 (10.0.10.5)"), "{error}");
    }
}
