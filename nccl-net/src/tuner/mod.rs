//! Steers large all-reduces to CollNet, whose bandwidth NCCL's model halves, and keeps all sizes
//! away from a CollNet algorithm that may hang.
//!
//! Ranks that chose differently would hang. So the answer rests only on what all of them have
//! alike: never on a link, on whether this rank has joined a group, or on a setting of ours that
//! may differ. With different wires or servers no group forms, and NCCL offers no CollNet.

mod channels;
mod chooser;

use std::ffi::c_int;
use std::sync::Once;

use sumcast_allreduce::Wire;
use sumcast_kernels::Mantissa;
use sumcast_nccl_abi::tables::tuner::{
    ALL_REDUCE, COLLNET_CHAIN, COLLNET_DIRECT, NVLS, SIMPLE, UNAVAILABLE,
};
use sumcast_nccl_settings::Environment;

use crate::caller::{self, CHECKS_CHAINS, Caller, NEEDS_A_NIC_EACH};
use crate::{collnet, devices, fallback, log};
use channels::ChannelLimit;
pub use chooser::Chooser;

/// Below this latency counts for more than bytes, and NCCL's own model decides.
const LARGE: usize = 256 << 10;
/// From this size on, latency does not explain why CollNet loses.
const HUGE: usize = 16 << 20;
/// Between nodes NVLS goes through CollNet too.
const COLLNET: [usize; 3] = [COLLNET_DIRECT, COLLNET_CHAIN, NVLS];
/// NCCL's model costs CollNet on the ring's own links at a little more than the ring, and on half
/// of them at twice as much. Only the first is worth having.
const MOST_COST_RATIO: f32 = 4.0 / 3.0;

pub struct Tuner {
    ranks: usize,
    nodes: usize,
    caller: Caller,
    /// Whether NCCL has said that the nodes' numbers of ranks differ. Before 2.28 it does not.
    is_unequal: bool,
    /// Where that matters, a group forms only if all nodes agree on it.
    has_one_nic: bool,
    has_servers: bool,
    /// Whether a narrow wire rounds large sums.
    rounds: bool,
    pub limit: Option<ChannelLimit>,
    warned: Once,
}

/// Why an all-reduce does not go through CollNet.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bypass {
    NotOffered,
    UnequalNodes,
    UncheckedChain,
    SeveralNics,
    NoServers,
    Slower,
}

impl Tuner {
    pub fn new(ranks: usize, nodes: usize, is_unequal: bool) -> Self {
        Self { is_unequal, ..Self::with(ranks, nodes, &Environment::load()) }
    }

    fn with(ranks: usize, nodes: usize, environment: &Environment) -> Self {
        let rounds =
            matches!(Wire::from_lookup(&|name| environment.get(name)), Ok(Some(Wire::Narrow(_))));
        let (has_one_nic, is_unequal) = (devices::count() == 1, false);
        let (caller, has_servers) = (caller::get(), collnet::lists_servers(environment));
        Self {
            ranks,
            nodes,
            caller,
            is_unequal,
            has_one_nic,
            has_servers,
            rounds,
            limit: ChannelLimit::of(ranks, nodes, environment),
            warned: Once::new(),
        }
    }

    /// `costs` has a row of `protocols` times for each algorithm, negative where it cannot run.
    pub fn tune(&self, collective: c_int, bytes: usize, costs: &mut [f32], protocols: usize) {
        // Within one node NVLS has nothing to do with CollNet.
        if collective != ALL_REDUCE || self.nodes < 2 || protocols <= SIMPLE {
            return;
        }
        if let Some(bypass) = self.choose(bytes, costs, protocols) {
            self.warned.call_once(|| self.report(bypass));
        }
    }

    fn choose(&self, bytes: usize, costs: &mut [f32], protocols: usize) -> Option<Bypass> {
        let is_collnet = |cell: usize| COLLNET.contains(&(cell / protocols));
        let cheapest = |costs: &[f32], of_collnet: bool| {
            let cells = (0..costs.len()).filter(|&cell| is_collnet(cell) == of_collnet);
            cells.filter(|&cell| costs[cell] >= 0.0).min_by(|&a, &b| costs[a].total_cmp(&costs[b]))
        };
        let mut withheld = None;
        // Where NCCL_ALGO leaves nothing but CollNet, the user has chosen.
        let other = cheapest(costs, false)?;
        for (cell, cost) in costs.iter_mut().enumerate().filter(|(_, cost)| **cost >= 0.0) {
            if let Some(reason) = self.reason_to_withhold(cell / protocols) {
                (*cost, withheld) = (UNAVAILABLE, Some(reason));
            } else if self.rounds && bytes < Mantissa::EXACT_BELOW && is_collnet(cell) {
                // NCCL pads it, perhaps to a size that would be rounded.
                *cost = UNAVAILABLE;
            }
        }
        if bytes < LARGE {
            return None;
        }
        match cheapest(costs, true) {
            // One GPU has the same links under any algorithm.
            Some(cell)
                if self.ranks == self.nodes || costs[cell] <= MOST_COST_RATIO * costs[other] =>
            {
                costs[cell] = 0.0;
                None
            }
            Some(_) => (bytes >= HUGE).then(|| withheld.unwrap_or(Bypass::Slower)),
            None if self.has_unequal_nodes() => Some(Bypass::UnequalNodes),
            None => withheld.or(Some(Bypass::NotOffered)),
        }
    }

    fn reason_to_withhold(&self, algorithm: usize) -> Option<Bypass> {
        match algorithm {
            _ if self.ranks == self.nodes || !COLLNET.contains(&algorithm) => None,
            // Their tables may differ, since each node judges its own chain.
            _ if self.has_unequal_nodes() => Some(Bypass::UnequalNodes),
            COLLNET_CHAIN if !self.caller.is_at_least(CHECKS_CHAINS) => {
                Some(Bypass::UncheckedChain)
            }
            // The ring sends no more, and asks nothing of the nodes' layouts.
            COLLNET_CHAIN if !self.has_servers => Some(Bypass::NoServers),
            // All chains may start at one GPU and use its NIC alone, which their cost does not show.
            COLLNET_CHAIN if !self.has_one_nic => Some(Bypass::SeveralNics),
            _ => None,
        }
    }

    fn has_unequal_nodes(&self) -> bool {
        self.is_unequal || !self.ranks.is_multiple_of(self.nodes)
    }

    fn report(&self, bypass: Bypass) {
        let Self { ranks, nodes, .. } = self;
        let cause = self.explain(bypass);
        let text = format!(
            "a communicator of {ranks} ranks on {nodes} nodes all-reduces without Sumcast, as {cause}"
        );
        // With no servers NCCL's ring sends no more than worker shards do, over our net table.
        if self.has_servers && collnet::is_enabled(&Environment::load()) {
            fallback::note(&text);
            tracing::warn!(target: log::WHOLE_JOB, "{text}");
        } else {
            tracing::info!("{text}");
        }
    }

    fn explain(&self, bypass: Bypass) -> &'static str {
        match bypass {
            Bypass::NotOffered if self.caller == Caller::Rccl => "RCCL has no CollNet kernels",
            Bypass::NotOffered
                if self.ranks > self.nodes && self.caller.is_at_least(NEEDS_A_NIC_EACH) =>
            {
                "this NCCL gives no CollNet to nodes with fewer NICs than GPUs: use NCCL 2.30.7"
            }
            Bypass::NotOffered => {
                "NCCL gave it no CollNet. Unless an earlier warning says why: it was split from \
                 another, NCCL_ALGO or NCCL_PROTO rules CollNet out, or a node has more than 8 of \
                 its GPUs"
            }
            Bypass::UnequalNodes => "its nodes have unequal numbers of GPUs",
            Bypass::UncheckedChain => {
                "CollNet's chain can hang on nodes with several GPUs before NCCL 2.30.7: use that \
                 release"
            }
            Bypass::SeveralNics => {
                "CollNet's chain may use only one of a node's NICs. If just one is fast, name it in \
                 NCCL_SOCKET_IFNAME or NCCL_IB_HCA"
            }
            Bypass::NoServers => "nodes with several GPUs use CollNet's chain only with servers",
            Bypass::Slower => {
                "NCCL's model finds CollNet slower than its other algorithms on these nodes"
            }
        }
    }
}

#[cfg(test)]
mod tests;
