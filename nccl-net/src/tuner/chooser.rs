//! NCCL 2.21 shows a tuner no costs, and runs whatever it names. So the [`Tuner`] judges a table
//! of what is sure to be connected, and NCCL keeps its own choice unless that table changes.

use std::ffi::c_int;

use sumcast_nccl_abi::tables::tuner::{
    ALGORITHMS, COLLNET_CHAIN, LL, PROTOCOLS, RING, SIMPLE, TREE, UNAVAILABLE,
};
use sumcast_nccl_settings::{Environment, Lookup};

use super::Tuner;

/// With their names in `NCCL_ALGO` and `NCCL_PROTO`. Nothing says whether Direct can run.
const CELLS: [((usize, usize), &str, &str); 5] = [
    ((RING, SIMPLE), "Ring", "Simple"),
    ((TREE, SIMPLE), "Tree", "Simple"),
    ((RING, LL), "Ring", "LL"),
    ((TREE, LL), "Tree", "LL"),
    (CHAIN, "CollNetChain", "Simple"),
];
const CHAIN: (usize, usize) = (COLLNET_CHAIN, SIMPLE);
/// Below this, latency counts for more than bytes: in all for LL, and for each rank on a ring.
const SMALL: usize = 64 << 10;

pub struct Chooser {
    tuner: Tuner,
    allowed: Vec<(usize, usize)>,
}

impl Chooser {
    pub fn new(ranks: usize, nodes: usize) -> Self {
        let environment = Environment::load();
        Self::with(Tuner::with(ranks, nodes, &environment), &|name| environment.get(name))
    }

    pub(super) fn with(tuner: Tuner, lookup: Lookup<'_>) -> Self {
        let allows = |variable, name| lookup(variable).is_none_or(|list| is_in(&list, name));
        let cells = CELLS.into_iter();
        let allowed = cells.filter(|it| allows("NCCL_ALGO", it.1) && allows("NCCL_PROTO", it.2));
        Self { tuner, allowed: allowed.map(|it| it.0).collect() }
    }

    /// The algorithm and protocol, or none to leave them to NCCL.
    pub fn choose(
        &self,
        collective: c_int,
        bytes: usize,
        has_collnet: bool,
    ) -> Option<(usize, usize)> {
        if !self.allowed.contains(&CHAIN) {
            return None;
        }
        let mut costs = [[UNAVAILABLE; PROTOCOLS]; ALGORITHMS];
        for &(row, column) in self.allowed.iter().filter(|&&cell| has_collnet || cell != CHAIN) {
            costs[row][column] = 1.0;
        }
        let before = costs;
        self.tuner.tune(collective, bytes, costs.as_flattened_mut(), PROTOCOLS);
        if costs == before {
            return None;
        }
        let best = match bytes {
            _ if costs[COLLNET_CHAIN][SIMPLE] >= 0.0 => CHAIN,
            ..SMALL => (TREE, LL),
            _ if bytes / SMALL < self.tuner.ranks => (TREE, SIMPLE),
            _ => (RING, SIMPLE),
        };
        Some(best).filter(|best| self.allowed.contains(best)).or(self.allowed.first().copied())
    }
}

/// As NCCL 2.21 reads a list.
fn is_in(list: &str, name: &str) -> bool {
    let excluded = list.strip_prefix('^');
    let mut items = excluded.unwrap_or(list).split(',');
    items.any(|item| item.eq_ignore_ascii_case(name)) != excluded.is_some()
}
