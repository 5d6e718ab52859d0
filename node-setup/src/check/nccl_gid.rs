//! The GID that NCCL will send from on each RoCE port, whether it is told one or chooses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use sumcast_catalogue::Version;
use sumcast_catalogue::nccl::GID_INDEX as NAME;
use sumcast_console::count;
use sumcast_hardware::{Gid, share_prefix};
use sumcast_nccl_settings::parse_integer;

use super::verdict::{Findings, Verdict};
use super::{Context, nccl, nccl_conf, nccl_network, rdma};
use crate::node::Port;
use crate::root::Root;
use crate::text::join;

/// From this version on, NCCL finds a GID itself.
pub const SCANS_GIDS: (u32, u32) = (2, 21);
/// From this version on, its search passes over the GIDs of other network namespaces.
const SKIPS_HIDDEN_GIDS: &str = "2.26.2";

pub fn check(Context { node, spec, .. }: &Context) -> Verdict {
    let (ports, mut findings) = (nccl_network::roce_ports(node, spec), Findings::default());
    if ports.is_empty() {
        return Verdict::skip(format!("{} for NCCL", rdma::NO_ROCE));
    }
    for file in nccl_conf::files(&node.root).iter().filter(|it| node.root.read(it).is_none()) {
        findings.unseen(format!("cannot read {file}"));
    }
    let mut tables = Vec::new();
    for &port in &ports {
        match port.gids() {
            Some(gids) => tables.push((port, gids)),
            None => findings.unseen(format!("cannot read the GID table of {}", port.name())),
        }
    }
    let wanted = Wanted::read(&node.root);
    // Which place wins depends on how a job is started, so each must be right.
    let mut indexes = BTreeSet::new();
    for (source, value) in nccl_conf::settings(&node.root, NAME) {
        // NCCL reads what is not a number as 0, and a negative index as none.
        match parse_integer(&value).unwrap_or(0) {
            _ if nccl_network::is_computed(&value) => {
                findings.unseen(format!("{source} computes it"));
                return findings.or_pass("");
            }
            ..0 => {}
            index => {
                indexes.insert(index);
                let fix = match node.common_gid_index(spec) {
                    Some(common) => format!("in {source}, set {NAME}={common} or drop it"),
                    None => format!("drop {NAME} from {source}: no index suits every port"),
                };
                for (port, gids) in &tables {
                    let place = format!("GID {index} of {}", port.name());
                    wanted.judge(entry(gids, index), &place, &fix, &mut findings);
                }
            }
        }
    }
    let ports = count(ports.len(), "port");
    if !indexes.is_empty() {
        return findings.or_pass(format!("GID {} is routable on {ports}", join(indexes, " and ")));
    }
    let version = nccl::installed(node).map(|(version, _)| version);
    for (port, gids) in tables {
        judge_search(port, gids, &wanted, version.as_ref(), &mut findings);
    }
    findings.or_pass(format!("unset, and NCCL 2.21 and later find a routable GID on {ports}"))
}

fn judge_search(
    port: &Port,
    gids: &[Gid],
    wanted: &Wanted,
    nccl: Option<&Version>,
    findings: &mut Findings,
) {
    let fix = |to: &str| format!("upgrade NCCL to {to}, or set nccl.gid_index to \"detect\"");
    // A port always has entry 0, so if that is not shown, it is another namespace's.
    let hides_entries = gids.first().is_some_and(|first| first.index > 0);
    match nccl {
        Some(nccl) if nccl.series() < SCANS_GIDS => {
            let place = format!("{NAME} is unset, so NCCL {nccl} takes GID 0, which");
            wanted.judge(entry(gids, 0), &place, &fix("2.21"), findings);
        }
        Some(nccl) if hides_entries && Some(nccl) < Version::parse(SKIPS_HIDDEN_GIDS).as_ref() => {
            let evidence = format!(
                "{} has GIDs in another network namespace, at which NCCL {nccl} aborts",
                port.name()
            );
            findings.fail(evidence, fix(SKIPS_HIDDEN_GIDS));
        }
        _ => {
            let index = wanted.search(gids);
            let place = format!("NCCL takes GID {index} of {}, which", port.name());
            let fix = match gids.iter().find(|gid| gid.is_routable()) {
                None => rdma::NO_ADDRESS.into(),
                Some(gid) => format!(
                    "set NCCL_IB_ADDR_FAMILY and NCCL_IB_ADDR_RANGE so that {} matches, or {NAME}={}",
                    gid.ip(),
                    gid.index
                ),
            };
            wanted.judge(entry(gids, index), &place, &fix, findings);
        }
    }
}

fn entry(gids: &[Gid], index: i64) -> Option<&Gid> {
    gids.iter().find(|gid| i64::from(gid.index) == index)
}

/// The kind of GID that NCCL is told to look for.
struct Wanted {
    is_ipv4: bool,
    range: Option<(IpAddr, u32)>,
    roce_version: Option<u8>,
}

impl Wanted {
    fn read(root: &Root) -> Self {
        let value = |name| nccl_conf::settings(root, name).into_iter().next().map(|(_, it)| it);
        let is_ipv4 = value("NCCL_IB_ADDR_FAMILY").as_deref() != Some("AF_INET6");
        let range = value("NCCL_IB_ADDR_RANGE").and_then(|range| {
            let (address, bits) = range.split_once('/')?;
            Some((address.parse::<IpAddr>().ok()?, bits.trim().parse().ok()?))
        });
        // NCCL ignores a range that makes no sense for the family.
        let longest = if is_ipv4 { 32 } else { 128 };
        let range =
            range.filter(|(address, bits)| address.is_ipv4() == is_ipv4 && *bits <= longest);
        let version = value("NCCL_IB_ROCE_VERSION_NUM").and_then(|it| parse_integer(&it));
        Self { is_ipv4, range, roce_version: version.unwrap_or(2).try_into().ok() }
    }

    /// Starts at entry 0, and moves on to each entry that fits better, as NCCL does.
    fn search(&self, gids: &[Gid]) -> i64 {
        let is_usable = |gid: &Gid| !gid.address.is_unicast_link_local();
        let is_in_family = |gid: &Gid| gid.ip().is_ipv4() == self.is_ipv4;
        let is_in_range =
            |gid: &Gid| self.range.is_none_or(|(start, bits)| share_prefix(start, gid.ip(), bits));
        let mut chosen = entry(gids, 0);
        for next in gids.iter().filter(|gid| gid.index > 0 && is_in_family(gid) && is_in_range(gid))
        {
            // An empty entry counts as IPv6.
            let has_family = chosen.map_or(!self.is_ipv4, is_in_family);
            let is_settled =
                chosen.is_some_and(|it| is_usable(it) && it.roce_version == next.roce_version);
            if !has_family
                || is_usable(next) && next.roce_version == self.roce_version && !is_settled
            {
                chosen = Some(next);
            }
        }
        chosen.map_or(0, |gid| gid.index.into())
    }

    fn judge(&self, gid: Option<&Gid>, place: &str, fix: &str, findings: &mut Findings) {
        match gid {
            None => findings.fail(format!("{place} is empty"), fix),
            Some(Gid { roce_version: None, .. }) => findings.unseen(format!("{place} has no type")),
            Some(gid) if gid.address.is_unicast_link_local() => {
                findings.fail(format!("{place} is link-local"), fix)
            }
            Some(gid) if gid.is_routable() || gid.roce_version == self.roce_version => {}
            Some(_) => findings.fail(format!("{place} is RoCE v1"), fix),
        }
    }
}
