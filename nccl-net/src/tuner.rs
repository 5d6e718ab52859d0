//! Steers large all-reduces to CollNet, whose bandwidth NCCL's model halves.
//!
//! Ranks that chose differently would hang. So the answer rests only on what NCCL gives all of
//! them alike: never on a setting, a link or whether this rank has joined a group.

use std::ffi::c_int;
use std::sync::Once;

use sumcast_nccl_abi::tables::tuner::{ALL_REDUCE, COLLNET_CHAIN, COLLNET_DIRECT, NVLS, SIMPLE};
use sumcast_nccl_settings::Environment;

use crate::collnet;

/// Below this latency counts for more than bytes, and NCCL's own model decides.
const LARGE: usize = 256 << 10;

pub struct Tuner {
    ranks: usize,
    nodes: usize,
    warned: Once,
}

impl Tuner {
    pub fn new(ranks: usize, nodes: usize) -> Self {
        Self { ranks, nodes, warned: Once::new() }
    }

    /// `costs` has a row of `protocols` times for each algorithm, negative where it cannot run.
    pub fn tune(&self, collective: c_int, bytes: usize, costs: &mut [f32], protocols: usize) {
        // Within one node NVLS has nothing to do with CollNet.
        if collective != ALL_REDUCE || bytes < LARGE || self.nodes < 2 || protocols <= SIMPLE {
            return;
        }
        let cheapest = |algorithms: &[usize]| {
            let cells = algorithms.iter().map(|algorithm| algorithm * protocols + SIMPLE);
            let available = cells.filter(|&cell| costs.get(cell).is_some_and(|cost| *cost >= 0.0));
            available.min_by(|&a, &b| costs[a].total_cmp(&costs[b]))
        };
        let choice = if self.ranks > self.nodes {
            // On NVSwitch nodes NCCL may connect CollNet to other GPUs than its chains start at.
            cheapest(&[COLLNET_DIRECT, NVLS]).or_else(|| cheapest(&[COLLNET_CHAIN]))
        } else {
            cheapest(&[COLLNET_DIRECT, COLLNET_CHAIN, NVLS])
        };
        match choice {
            Some(cell) => costs[cell] = 0.0,
            None => self.warned.call_once(|| self.warn_of_bypass()),
        }
    }

    fn warn_of_bypass(&self) {
        if collnet::is_enabled(&Environment::load()) {
            let Self { ranks, nodes, .. } = self;
            tracing::warn!(
                "a communicator of {ranks} ranks on {nodes} nodes all-reduces without Sumcast, as \
                 NCCL gave it no CollNet. Unless an earlier warning says why: it was split from \
                 another without NCCL_COMM_SPLIT_SHARE_RESOURCES=1, NCCL_ALGO or NCCL_PROTO rules \
                 CollNet out, or a node has more than 8 of its GPUs"
            );
        }
    }
}
