//! Which of the interfaces that NCCL would take can carry data. It spreads its channels over all.

use sumcast_hardware::InterfaceAddress;

/// `list` is `NCCL_SOCKET_IFNAME`. No rule leaves out the last interface.
pub fn able_to_carry_data(
    mut all: Vec<InterfaceAddress>,
    list: &str,
    reaches_hardware: impl Fn(&str) -> bool,
) -> Vec<InterfaceAddress> {
    // An alias is the same NIC again.
    let mut seen = std::collections::HashSet::new();
    all.retain(|each| seen.insert(each.device().to_owned()));
    // With only a link-local address it is mostly a container's veth, which leads to no other host.
    let is_named = |name: &str| list.split([',', '=']).any(|entry| entry.trim() == name);
    if all.iter().any(|each| each.scope_id == 0) {
        all.retain(|each| each.scope_id == 0 || is_named(&each.name));
    }
    // A bridge for containers leads nowhere, and a tunnel leads over a NIC that is offered itself.
    let is_chosen_by_user = list.len() > 1 && !list.starts_with('^');
    if !is_chosen_by_user && all.iter().any(|each| reaches_hardware(&each.name)) {
        all.retain(|each| reaches_hardware(&each.name));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bridges_and_tunnels_are_offered_only_if_asked_for_or_alone() {
        let offered = |names: &str, list| {
            let address = |name: &str| InterfaceAddress {
                name: name.into(),
                ip: [10, 0, 0, 1].into(),
                prefix_len: 24,
                scope_id: 0,
                running: true,
            };
            let all = names.split(' ').map(address).collect();
            let kept = able_to_carry_data(all, list, |name| name.starts_with("eth"));
            Vec::from_iter(kept.into_iter().map(|each| each.name)).join(" ")
        };
        assert_eq!(offered("cni0 eth0 flannel.1 eth1", ""), "eth0 eth1");
        assert_eq!(offered("cni0 eth0", "^lo"), "eth0");
        assert_eq!(offered("wg0 eth0", "wg,eth"), "wg0 eth0");
        assert_eq!(offered("pod0 pod1", ""), "pod0 pod1");
    }
}
