//! The coordinator's view of who can host shards.

use std::net::SocketAddr;

use super::ShardSpec;
use crate::MAX_SERVERS;
use crate::plan::{ASSUMED_RATE, Cluster, Geometry, MIN_SLOTS, Shares, Shrinkage, Tuning};
use crate::wire::control::{Hello, HostId, HostInfo, Placement};
use crate::wire::{HostFault, Loss, Observed, Peer, Refusal};

/// A host that answers probes may still stall the data, as with a wrong MTU, and each try then costs
/// the job a peer timeout. So the same process stays out for this many peer timeouts after its
/// first such loss, its second, and so on.
const BACKOFF: [u32; 5] = [0, 4, 16, 64, 256];
/// Peer timeouts of unbroken use after which its losses are forgotten.
const PROBATION: u32 = 64;

#[derive(Debug)]
pub struct HostTable {
    hosts: Vec<Host>,
    /// Each rank's link, in bits per second.
    rank_rates: Vec<Option<u64>>,
    /// Hosts that have dropped out since the last plan, and why.
    losses: Vec<Loss>,
    timeout_ticks: u32,
}

#[derive(Debug)]
struct Host {
    peer: Peer,
    state: HostState,
    record: Record,
}

/// How the last process that was lost at a host's address has behaved.
#[derive(Clone, Copy, Debug, Default)]
struct Record {
    instance: u64,
    losses: usize,
    backoff_ticks: u32,
    good_ticks: u32,
    /// Whether the latest loss has not counted towards the backoff.
    is_uncounted: bool,
}

#[derive(Debug)]
enum HostState {
    Untried,
    Usable(HostInfo),
    /// Used only while there is nothing else.
    Draining(HostInfo),
    /// `unreported` until a plan has told the ranks that it is left out.
    Out {
        cause: Observed,
        unreported: bool,
    },
    /// Its name no longer stands for it.
    Withdrawn,
}

impl HostTable {
    pub fn new(timeout_ticks: u32) -> Self {
        Self { hosts: Vec::new(), rank_rates: Vec::new(), losses: Vec::new(), timeout_ticks }
    }

    pub fn add_rank(&mut self, hello: &Hello) {
        self.rank_rates.push(hello.link_rate);
        if let Some((address, threads)) = hello.worker {
            let info = HostInfo { instance: 0, link_rate: None, threads, free_memory: u64::MAX };
            let peer = Peer { address, worker: Some(hello.rank) };
            self.hosts.push(Host {
                peer,
                state: HostState::Usable(info),
                record: Record::default(),
            });
        }
    }

    /// Takes the addresses that the server names stand for now. Servers in use stay in use.
    pub fn set_servers(&mut self, addresses: &[SocketAddr]) {
        let addresses = &addresses[..addresses.len().min(MAX_SERVERS)];
        for host in self.hosts.iter_mut().filter(|host| host.peer.worker.is_none()) {
            match (&host.state, addresses.contains(&host.peer.address)) {
                (HostState::Out { .. }, false) => host.state = HostState::Withdrawn,
                (HostState::Withdrawn, true) => host.state = HostState::Untried,
                _ => {}
            }
        }
        for &address in addresses {
            let peer = Peer { address, worker: None };
            if !self.hosts.iter().any(|host| host.peer == peer) {
                self.hosts.push(Host {
                    peer,
                    state: HostState::Untried,
                    record: Record::default(),
                });
            }
        }
    }

    pub fn tick(&mut self) {
        for Host { state, record, .. } in &mut self.hosts {
            record.backoff_ticks = record.backoff_ticks.saturating_sub(1);
            if matches!(state, HostState::Usable(_)) {
                record.good_ticks = record.good_ticks.saturating_add(1);
            }
        }
    }

    /// Lets every host have another try at once.
    pub fn reset_backoff(&mut self) {
        self.hosts.iter_mut().for_each(|host| host.record.backoff_ticks = 0);
    }

    /// The hosts that are not in use.
    pub fn idle(&self) -> Vec<(HostId, Peer)> {
        let idle = |host: &Host| matches!(host.state, HostState::Untried | HostState::Out { .. });
        let hosts = (0..).zip(&self.hosts).filter(|(_, host)| idle(host));
        hosts.map(|(id, host)| (id, host.peer.clone())).collect()
    }

    /// Takes what all ranks found at a host. Returns whether that made it usable.
    pub fn surveyed(
        &mut self,
        id: HostId,
        finding: Result<HostInfo, Observed>,
        geometry: Option<Geometry>,
    ) -> bool {
        let finding = finding.and_then(|info| {
            self.objection(&info, geometry).map_or(Ok(info), |fault| Err(fault.into()))
        });
        let Some(Host { state, record, .. }) = self.hosts.get_mut(id as usize) else {
            return false;
        };
        match finding {
            Ok(info) if info.instance == record.instance && record.backoff_ticks > 0 => {}
            Ok(info) => *state = HostState::Usable(info),
            Err(cause) => {
                let unreported =
                    matches!(state, HostState::Untried | HostState::Out { unreported: true, .. });
                *state = HostState::Out { cause, unreported };
            }
        }
        matches!(state, HostState::Usable(_))
    }

    /// Every rank may report the same loss. The first report names it, and any can count against it.
    pub fn lose(&mut self, id: HostId, cause: Observed) {
        let Some(Host { peer, state, record }) = self.hosts.get_mut(id as usize) else { return };
        let needs_backoff = cause.fault.needs_backoff();
        if let HostState::Usable(info) | HostState::Draining(info) = state {
            let is_known = record.instance == info.instance
                && record.good_ticks < PROBATION * self.timeout_ticks;
            let losses = if is_known { record.losses } else { 0 };
            *record =
                Record { instance: info.instance, losses, is_uncounted: true, ..Record::default() };
            self.losses.push(Loss::Host(peer.clone(), cause.clone()));
            *state = HostState::Out { cause, unreported: false };
        }
        if needs_backoff && std::mem::take(&mut record.is_uncounted) {
            record.backoff_ticks =
                BACKOFF[record.losses.min(BACKOFF.len() - 1)] * self.timeout_ticks;
            record.losses += 1;
        }
    }

    /// Takes a server that could not even be looked up.
    pub fn note_loss(&mut self, loss: Loss) {
        self.losses.push(loss);
    }

    /// What the ranks have not been warned of yet.
    pub fn take_losses(&mut self) -> Vec<Loss> {
        for Host { peer, state, .. } in &mut self.hosts {
            if let HostState::Out { cause, unreported } = state
                && std::mem::take(unreported)
            {
                self.losses.push(Loss::Host(peer.clone(), cause.clone()));
            }
        }
        std::mem::take(&mut self.losses)
    }

    /// Returns whether the host's shards can go elsewhere.
    pub fn drain(&mut self, id: HostId) -> bool {
        let Some(host) = self.hosts.get_mut(id as usize) else { return false };
        let HostState::Usable(info) = &host.state else { return false };
        host.state = HostState::Draining(info.clone());
        self.has_usable()
    }

    /// Why each host is out of use.
    pub fn causes(&self) -> Vec<Loss> {
        let cause = |host: &Host| match &host.state {
            HostState::Out { cause, .. } => Some(Loss::Host(host.peer.clone(), cause.clone())),
            _ => None,
        };
        self.hosts.iter().filter_map(cause).collect()
    }

    /// Sizes that suit the plan for the hosts usable now, and any plan with fewer servers.
    pub fn geometry(&self, tuning: Tuning) -> Geometry {
        let (shares, hosts) = self.shares();
        let shards: u32 =
            hosts.iter().map(|&(_, info, share)| shares.streams(share, info.threads, tuning)).sum();
        let slowest = self.rank_rates.iter().map(|rate| rate.unwrap_or(self.usual_rate())).min();
        Geometry::choose(slowest.unwrap_or(ASSUMED_RATE), self.rank_rates.len(), shards, tuning)
    }

    /// Spreads the data over the hosts, servers first. Empty if none is left.
    pub fn place(&mut self, geometry: Geometry, tuning: Tuning) -> Vec<Placement> {
        if self.has_usable() {
            for id in 0..self.hosts.len() {
                if matches!(self.hosts[id].state, HostState::Draining(_)) {
                    self.lose(id as HostId, HostFault::from(Refusal::ShuttingDown).into());
                }
            }
        }
        let (shares, hosts) = self.shares();
        let place = |(host, info, share): (HostId, &HostInfo, f64)| {
            let load = geometry.load(share, shares.streams(share, info.threads, tuning));
            let peer = self.hosts[host as usize].peer.clone();
            Placement { host, peer, shards: load.shards, weight: load.weight, slots: load.slots }
        };
        hosts.into_iter().map(place).collect()
    }

    /// The best split, and the hosts that it gives anything to.
    fn shares(&self) -> (Shares, Vec<(HostId, &HostInfo, f64)>) {
        let (workers, mut servers): (Vec<_>, Vec<_>) =
            self.in_use().partition(|(_, host, _)| host.peer.worker.is_some());
        servers.truncate(MAX_SERVERS);
        let rate = |rate: Option<u64>| rate.unwrap_or_else(|| self.usual_rate());
        let rank = |host: &Host| host.peer.worker.unwrap_or(0) as usize;
        let mut cluster = Cluster {
            workers: self.rank_rates.iter().map(|&link| (rate(link), false)).collect(),
            servers: servers.iter().map(|(_, _, info)| rate(info.link_rate)).collect(),
        };
        workers.iter().for_each(|(_, host, _)| cluster.workers[rank(host)].1 = true);
        let shares = cluster.shares(Shrinkage::NONE);
        let servers =
            servers.iter().zip(&shares.servers).map(|(&(id, _, info), &share)| (id, info, share));
        let workers =
            workers.iter().map(|&(id, host, info)| (id, info, shares.workers[rank(host)]));
        let hosts = servers.chain(workers).filter(|&(_, _, share)| share > 0.0).collect();
        (shares, hosts)
    }

    /// Stands in for a link whose rate is unknown, as on most virtual machines.
    fn usual_rate(&self) -> u64 {
        let of_servers = || self.in_use().filter_map(|(_, _, info)| info.link_rate).min();
        self.rank_rates.iter().flatten().min().copied().or_else(of_servers).unwrap_or(ASSUMED_RATE)
    }

    fn in_use(&self) -> impl Iterator<Item = (HostId, &Host, &HostInfo)> {
        (0..).zip(&self.hosts).filter_map(|(id, host)| match &host.state {
            HostState::Usable(info) | HostState::Draining(info) => Some((id, host, info)),
            _ => None,
        })
    }

    fn has_usable(&self) -> bool {
        self.hosts.iter().any(|host| matches!(host.state, HostState::Usable(_)))
    }

    /// Why a host that every rank can reach is still no good.
    fn objection(&self, info: &HostInfo, geometry: Option<Geometry>) -> Option<HostFault> {
        if let Some((_, twin, _)) =
            self.in_use().find(|(_, _, other)| other.instance == info.instance)
        {
            return Some(HostFault::Duplicate(twin.peer.clone()));
        }
        // Running groups pause for a new plan, so they do not try a host that cannot admit them.
        let (ranks, slice_bytes) = (self.rank_rates.len(), geometry?.slice_bytes as usize);
        let least =
            ShardSpec { ranks, slots: MIN_SLOTS as usize, slice_bytes, worker: None }.memory();
        (info.free_memory < least).then_some(HostFault::NoRoom)
    }
}
