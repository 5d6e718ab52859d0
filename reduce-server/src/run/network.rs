//! Networks on which a job is better off without Sumcast: those that NCCL reaches only through their
//! own plugin, which ours would replace with TCP, and RDMA where servers add too little.

use std::collections::BTreeSet;
use std::path::Path;

use sumcast_allreduce::plan::predict;
use sumcast_allreduce::{Compression, Settings};
use sumcast_hardware::{EFA, SLINGSHOT, Sysfs, interface_addresses};
use sumcast_nccl_abi::rails::open_rails;
use sumcast_nccl_settings::{NO_SERVERS_ON_RDMA, RDMA_LIMIT, usable_interfaces};
use sumcast_units::{count, format_rate};

use super::job::Job;
use super::plugin;

/// Variables that a job on such a network sets, with a part of their value. They also show it on a
/// login node.
const SIGNS: [(&str, &str, &str); 4] = [
    ("FI_PROVIDER", "efa", EFA),
    ("FI_PROVIDER", "cxi", SLINGSHOT),
    ("NCCL_GPUDIRECTTCPX_SOCKET_IFNAME", "", "GPUDirect-TCPX"),
    ("NCCL_FASTRAK_IFNAME", "", "GPUDirect-TCPXO"),
];

const TWO_NODES: &str = "over RDMA no server can gain on NCCL's ring of two nodes";
/// Less would not pay for reducing on the workers' CPUs at RDMA's rates.
const LEAST_GAIN: f64 = 1.1;
/// The fastest link on which compression over TCP has been measured to gain.
const COMPRESSION_PAYS_UP_TO: u64 = 10 * GIGABIT;
const GIGABIT: u64 = 1_000_000_000;
/// Gbit/s, above what any node has.
const FASTEST_NODE: u64 = 1 << 16;

/// The RDMA ports that NCCL would use on this host.
pub struct Rdma {
    /// Of all of them together.
    rate: u64,
    /// Whether the job's TCP would use the same NICs, and no other.
    carries_tcp: bool,
}

impl Rdma {
    /// None also where a setting asks for what only Sumcast does.
    pub fn find(job: &Job, settings: &Settings, plugin: Option<&Path>) -> Option<Self> {
        if !may_stand_aside(job, settings, plugin) {
            return None;
        }
        let rails = open_rails(&|name| job.get(name));
        if rails.ports().is_empty() {
            return None;
        }
        let rate = rails.ports().iter().filter_map(|port| port.hardware.rate).sum();
        let all = interface_addresses().unwrap_or_default();
        let interfaces = usable_interfaces(&all, &|name| job.get(name)).unwrap_or_default();
        let for_tcp = BTreeSet::from_iter(interfaces.iter().map(|it| Some(it.device())));
        let for_rdma =
            BTreeSet::from_iter(rails.ports().iter().map(|it| it.gid.interface.as_deref()));
        Some(Self { rate, carries_tcp: for_tcp == for_rdma })
    }

    /// Whether the job is better off on TCP, where all its traffic is compressed and cached.
    pub fn loses_to_compression(&self, settings: &Settings) -> bool {
        settings.servers.is_empty()
            && settings.compress != Compression::Off
            && self.carries_tcp
            && (1..=COMPRESSION_PAYS_UP_TO).contains(&self.rate)
    }

    /// What follows from the command alone, whatever the rates, and so on every host alike.
    pub fn certain_lack_of_gain(
        settings: &Settings,
        workers: Option<usize>,
    ) -> Option<&'static str> {
        match workers {
            _ if settings.servers.is_empty() => Some(NO_SERVERS_ON_RDMA),
            Some(2) => Some(TWO_NODES),
            _ => None,
        }
    }

    /// `servers` has the rate of each one's link.
    pub fn lack_of_gain(&self, workers: usize, servers: &[u64]) -> Option<String> {
        let each = servers.iter().map(|rate| rate / servers.len() as u64).sum();
        let gain = predict(workers, servers.len(), self.rate, each).gain;
        (self.rate > 0 && gain < LEAST_GAIN).then(|| {
            format!(
                "{} with {} of RDMA each would gain only {gain:.2} x from {} of {}",
                count(workers, "node"),
                format_rate(self.rate as f64),
                count(servers.len(), "server"),
                format_rate(each as f64),
            )
        })
    }
}

/// `servers` has the rate of each one's link, where they have answered.
pub fn leave_to_ranks(
    job: &mut Job,
    settings: &Settings,
    workers: Option<usize>,
    servers: Option<&[u64]>,
) {
    let limit = match Rdma::certain_lack_of_gain(settings, workers) {
        Some(_) => Some(0),
        None => workers.zip(servers).and_then(|(n, servers)| least_rate_without_gain(n, servers)),
    };
    job.set(RDMA_LIMIT, limit.map_or("none".into(), |gigabits| gigabits.to_string()));
}

/// In Gbit/s. The gain falls as the nodes get faster.
fn least_rate_without_gain(workers: usize, servers: &[u64]) -> Option<u64> {
    let rates = Vec::from_iter(1..=FASTEST_NODE);
    let gains = |gigabits: &u64| {
        let rdma = Rdma { rate: gigabits * GIGABIT, carries_tcp: false };
        rdma.lack_of_gain(workers, servers).is_none()
    };
    rates.get(rates.partition_point(gains)).copied()
}

pub fn may_stand_aside(job: &Job, settings: &Settings, plugin: Option<&Path>) -> bool {
    settings.asks_for_nothing_special() && !is_asked_for(job, plugin)
}

fn is_asked_for(job: &Job, plugin: Option<&Path>) -> bool {
    let is_named = job.get("NCCL_NET_PLUGIN").is_some_and(|name| plugin::is_ours(&name));
    plugin.is_some() || is_named || job.get("SUMCAST_PLUGIN").is_some()
}

/// None also where the user has asked for our plugin by name.
pub fn reason_to_stand_aside(job: &Job, plugin: Option<&Path>) -> Option<String> {
    if is_asked_for(job, plugin) {
        return None;
    }
    let has =
        |name, part| job.get(name).is_some_and(|it| it.contains(part) && !it.starts_with('^'));
    let by_variable = SIGNS.iter().find(|(name, part, _)| has(name, part)).map(|sign| sign.2);
    let network = by_variable.or_else(|| Sysfs::default().network_with_own_plugin())?;
    Some(format!("{network} needs its own NCCL plugin, which Sumcast's would replace"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_are_weighed_against_all_of_a_nodes_rails() {
        const LINK: u64 = 400_000_000_000;
        let lack = |rails, workers, servers| {
            Rdma { rate: rails * LINK, carries_tcp: true }
                .lack_of_gain(workers, &vec![LINK; servers])
        };
        assert_eq!((lack(1, 8, 4), lack(8, 8, 32)), (None, None));
        assert!(lack(8, 8, 4).is_some_and(|text| text.contains("only 1.05 x from 4 servers")));
        assert!(lack(1, 2, 2).is_some());
    }

    #[test]
    fn hosts_that_judge_apart_need_no_rates_and_agree_with_the_plan() {
        let listed = Settings { servers: vec!["a".parse().unwrap()], ..Settings::default() };
        let lack = Rdma::certain_lack_of_gain;
        assert_eq!(lack(&Settings::default(), Some(8)), Some(NO_SERVERS_ON_RDMA));
        assert_eq!(
            [Some(2), Some(3), None].map(|it| lack(&listed, it)),
            [Some(TWO_NODES), None, None]
        );
        for (rate, servers) in [(1 << 30, 1), (1 << 30, 64), (1 << 42, 64)] {
            assert!(
                Rdma { rate, carries_tcp: true }.lack_of_gain(2, &vec![1 << 39; servers]).is_some()
            );
        }
    }

    #[test]
    fn only_a_slow_port_that_also_carries_tcp_is_given_up_for_compression() {
        let off = Settings { compress: Compression::Off, ..Settings::default() };
        let loses = |gigabits: u64, carries_tcp, settings: &Settings| {
            Rdma { rate: gigabits * 1_000_000_000, carries_tcp }.loses_to_compression(settings)
        };
        assert_eq!(
            [0, 10, 25].map(|it| loses(it, true, &Settings::default())),
            [false, true, false]
        );
        assert!(!loses(10, false, &Settings::default()) && !loses(10, true, &off));
    }

    #[test]
    fn ranks_are_told_the_rate_from_which_run_itself_would_stand_aside() {
        let servers = [400 * GIGABIT; 4];
        let limit = least_rate_without_gain(8, &servers).unwrap();
        let lack = |gigabits| {
            Rdma { rate: gigabits * GIGABIT, carries_tcp: true }.lack_of_gain(8, &servers).is_some()
        };
        assert_eq!([limit - 1, limit, 2 * limit].map(lack), [false, true, true]);

        let listed = Settings { servers: vec!["a".parse().unwrap()], ..Settings::default() };
        let told = |workers, servers| {
            let mut job = Job::new(Vec::new());
            leave_to_ranks(&mut job, &listed, workers, servers);
            job.get(RDMA_LIMIT).unwrap()
        };
        assert_eq!(told(Some(8), Some(&servers[..])), limit.to_string());
        assert_eq!([told(Some(2), None), told(Some(8), None)], ["0", "none"]);
    }
}
