//! NCCL's choice of NICs and interfaces, and the settings that turn hardware off.

use sumcast_nccl_settings::parse_integer;

use super::verdict::{Findings, Verdict};
use super::{Context, nccl_conf};
use crate::node::{Node, Port};
use crate::spec::Spec;

const HCA: &str = "NCCL_IB_HCA";
const INTERFACE: &str = "NCCL_SOCKET_IFNAME";

/// A list such as `^=mlx5_0:1,mlx5_1`. Names are prefixes, unless `=` comes before the first.
struct Filter<'a> {
    excludes: bool,
    is_exact: bool,
    entries: Vec<&'a str>,
}

impl<'a> Filter<'a> {
    fn parse(text: &'a str) -> Self {
        let rest = text.strip_prefix('^').unwrap_or(text);
        let list = rest.strip_prefix('=').unwrap_or(rest);
        let entries = list.split(',').filter(|it| !it.is_empty() && !it.starts_with(':')).collect();
        Self { excludes: rest != text, is_exact: list != rest, entries }
    }

    fn matches(&self, entry: &str, name: &str, port: Option<u32>) -> bool {
        let mut fields = entry.split(':');
        let start = fields.next().unwrap_or_default();
        let number = fields.next().filter(|text| !text.is_empty());
        let is_port = |(text, port): (&str, u32)| parse_integer(text) == Some(port.into());
        (if self.is_exact { name == start } else { name.starts_with(start) })
            && number.zip(port).is_none_or(is_port)
    }

    fn admits(&self, name: &str, port: Option<u32>) -> bool {
        let is_listed = self.entries.iter().any(|entry| self.matches(entry, name, port));
        (is_listed || self.entries.is_empty()) != self.excludes
    }

    fn admits_port(&self, port: &Port) -> bool {
        self.admits(&port.rdma.device, Some(port.rdma.port))
    }
}

/// The active RoCE ports that NCCL takes under any of the node's settings.
pub fn roce_ports<'a>(node: &'a Node, spec: &Spec) -> Vec<&'a Port> {
    let lists = nccl_conf::settings(&node.root, HCA);
    let is_taken = |port: &&Port| {
        lists.is_empty()
            || lists.iter().any(|(_, it)| is_computed(it) || Filter::parse(it).admits_port(port))
    };
    node.roce_ports(spec).into_iter().filter(is_taken).collect()
}

pub fn is_computed(value: &str) -> bool {
    value.contains(['$', '`'])
}

pub fn check(Context { node, .. }: &Context) -> Verdict {
    let (mut findings, mut judged) = (Findings::default(), 0);
    // Which place wins depends on how a job is started, so each must be right.
    let mut each = |name: &str, judge: &dyn Fn(&str, &str, &mut Findings)| {
        for (source, value) in nccl_conf::settings(&node.root, name) {
            judged += 1;
            match is_computed(&value) {
                true => findings.unseen(format!("{source} computes {name}")),
                false => judge(&format!("{name}={value:?} in {source}"), &value, &mut findings),
            }
        }
    };
    let has_rdma = node.ports().iter().any(|port| port.has_connections() && port.rdma.is_active());
    let turns_off = |setting: &str, what: &str, findings: &mut Findings| {
        findings.warn(format!("{setting} turns {what} off"), "drop it, or set it for single jobs");
    };
    each(HCA, &|setting, list, findings| judge_cards(node, setting, list, findings));
    each(INTERFACE, &|setting, list, findings| judge_interfaces(node, setting, list, findings));
    for (name, what, is_there) in [
        ("NCCL_IB_DISABLE", "RDMA", has_rdma),
        ("NCCL_P2P_DISABLE", "NVLink and PCIe peer-to-peer", true),
        ("NCCL_SHM_DISABLE", "shared memory", true),
    ] {
        each(name, &|setting, value, findings| {
            if is_there && parse_integer(value).is_some_and(|number| number != 0) {
                turns_off(setting, what, findings);
            }
        });
    }
    for (name, what) in
        [("NCCL_NET_GDR_LEVEL", "GPUDirect RDMA"), ("NCCL_P2P_LEVEL", "peer-to-peer")]
    {
        each(name, &|setting, value, findings| {
            if ["LOC", "0"].contains(&value) {
                turns_off(setting, what, findings);
            }
        });
    }
    each("NCCL_NET", &|setting, value, findings| match value.to_lowercase().as_str() {
        "socket" if has_rdma => turns_off(setting, "RDMA", findings),
        "ib" if !has_rdma && node.root.exists("/sys/class") => findings
            .fail(format!("{setting}, and no RDMA port is active"), "see rdma.port, or drop it"),
        _ => {}
    });
    match judged {
        0 => Verdict::skip("nothing chooses NCCL's network"),
        _ => findings.or_pass("NCCL's choice of network fits the hardware"),
    }
}

fn judge_cards(node: &Node, setting: &str, list: &str, findings: &mut Findings) {
    const FIX: &str = "see rdma.port, or use the list that `node-setup env` prints";
    let filter = Filter::parse(list);
    let active: Vec<_> = node.ports().iter().filter(|port| port.rdma.is_active()).collect();
    if node.ports().is_empty() {
        // Nodes with no RDMA may share a fleet's file.
        if !filter.excludes {
            findings.warn(format!("{setting}, and the node has no RDMA port"), FIX);
        }
    } else if !active.iter().any(|port| filter.admits_port(port)) {
        findings.fail(format!("{setting} leaves NCCL no active port"), FIX);
    } else if !filter.excludes {
        for entry in &filter.entries {
            let matches =
                |port: &&Port| filter.matches(entry, &port.rdma.device, Some(port.rdma.port));
            if !active.iter().any(matches) {
                findings.warn(format!("{setting}: {entry:?} matches no active port"), FIX);
            }
        }
    }
}

fn judge_interfaces(node: &Node, setting: &str, list: &str, findings: &mut Findings) {
    let (filter, names) = (Filter::parse(list), node.root.list("/sys/class/net"));
    let is_up = |name: &&String| {
        node.root.value(format!("/sys/class/net/{name}/operstate")).as_deref() != Some("down")
    };
    if names.is_empty() {
        findings.unseen("cannot see /sys/class/net");
    // NCCL ignores a value of one character.
    } else if list.len() > 1 && !names.iter().filter(is_up).any(|name| filter.admits(name, None)) {
        let fix = format!("name one of {}, or drop it", names.join(", "));
        findings.fail(format!("{setting} matches no interface that is up, so NCCL aborts"), fix);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_match_as_in_nccl() {
        for (list, admits) in [
            ("mlx5_1", true),
            ("=mlx5_1", false),
            ("=mlx5_0,mlx5_10:1", true),
            ("mlx5_10:2", false),
            ("mlx5_10:1:0:0", true),
            ("^mlx5_1", false),
            ("^=mlx5_1", true),
            ("mlx5_10 ", false),
            (",", true),
        ] {
            assert_eq!(Filter::parse(list).admits("mlx5_10", Some(1)), admits, "{list}");
        }
    }
}
