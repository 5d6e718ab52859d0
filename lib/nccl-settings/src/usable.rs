//! Which of the interfaces that NCCL would take can carry data. It spreads its channels over all.

use sumcast_hardware::{InterfaceAddress, Sysfs};

use crate::{Lookup, NoInterface, socket_interfaces};

/// Those of `addresses` that Sumcast's TCP uses. There is at least one.
pub fn usable_interfaces(
    addresses: &[InterfaceAddress],
    lookup: Lookup<'_>,
) -> Result<Vec<InterfaceAddress>, NoInterface> {
    let list = lookup("NCCL_SOCKET_IFNAME").unwrap_or_default();
    Ok(able_to_carry_data(socket_interfaces(addresses, lookup)?, &list, &Sysfs::default()))
}

/// `list` is `NCCL_SOCKET_IFNAME`. No rule leaves out the last interface.
fn able_to_carry_data(
    mut all: Vec<InterfaceAddress>,
    list: &str,
    sysfs: &Sysfs,
) -> Vec<InterfaceAddress> {
    // An alias is the same NIC again.
    let mut seen = std::collections::HashSet::new();
    all.retain(|each| seen.insert(each.device().to_owned()));
    // With only a link-local address it is mostly a container's veth, which leads to no other host.
    let is_named = |name: &str| list.split([',', '=']).any(|entry| entry.trim() == name);
    if all.iter().any(|each| each.scope_id == 0) {
        all.retain(|each| each.scope_id == 0 || is_named(&each.name));
    }
    // A bridge for containers leads nowhere, and a tunnel's end has no subnet. Any other virtual
    // interface, such as a port of Open vSwitch, may be the fast network.
    let is_local = |each: &InterfaceAddress| {
        let has_no_subnet = each.prefix_len == if each.ip.is_ipv4() { 32 } else { 128 };
        (has_no_subnet || sysfs.is_bridge(&each.name)) && !sysfs.reaches_hardware(&each.name)
    };
    let is_chosen_by_user = list.len() > 1 && !list.starts_with('^');
    if !is_chosen_by_user && all.iter().any(|each| sysfs.reaches_hardware(&each.name)) {
        all.retain(|each| !is_local(each));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bridges_and_tunnels_are_offered_only_if_asked_for_or_alone() {
        let root = tempfile::tempdir().unwrap();
        for folder in ["eth0/device", "ens4/device", "cni0/bridge"] {
            std::fs::create_dir_all(root.path().join("class/net").join(folder)).unwrap();
        }
        let offered = |names: &str, list| {
            let address = |name: &str| InterfaceAddress {
                name: name.into(),
                ip: [10, 0, 0, 1].into(),
                prefix_len: if ["ens4", "tunl0"].contains(&name) { 32 } else { 24 },
                scope_id: 0,
                running: true,
            };
            let all = names.split(' ').map(address).collect();
            let kept = able_to_carry_data(all, list, &Sysfs::at(root.path()));
            Vec::from_iter(kept.into_iter().map(|each| each.name)).join(" ")
        };
        assert_eq!(offered("cni0 eth0 tunl0 ens4 br-ex", ""), "eth0 ens4 br-ex");
        assert_eq!(offered("cni0 eth0", "^lo"), "eth0");
        assert_eq!(offered("tunl0 eth0", "tun,eth"), "tunl0 eth0");
        assert_eq!(offered("cni0 tunl0", ""), "cni0 tunl0");
    }
}
