//! Keeps other collectives off the channels that `run` has added for CollNet. Each takes an SM.
//!
//! Left alone, NCCL takes two channels for each NIC. It does not tell a tuner that number, and
//! ranks must agree on it although their hosts may differ. So it is inferred from the ring's cost.

use std::ffi::c_int;
use std::ops::RangeInclusive;

use sumcast_nccl_abi::tables::tuner::{ALL_GATHER, ALL_REDUCE, REDUCE_SCATTER, RING, SIMPLE, TREE};
use sumcast_nccl_settings::{ADDED_CHANNELS, Environment};

/// Below this NCCL may use fewer by itself, and an answer would raise them.
const LEAST_BYTES: usize = 256 << 10;
/// The rates in GB/s that NCCL's model gives the rings of common nodes, and their channels. Those
/// are a multiple of the NICs of every such node, since NCCL copies its rings in turn.
const NODES: [(f32, u32); 14] = [
    // One to four NICs of 1 Gbit/s.
    (0.12, 2),
    (0.24, 4),
    (0.36, 6),
    (0.48, 8),
    // Of 10 Gbit/s.
    (1.2, 2),
    (2.4, 4),
    (3.6, 6),
    (4.8, 8),
    (9.6, 8),
    // One of 40 Gbit/s, before Hopper.
    (5.0, 2),
    // Of 25 Gbit/s. The second may also be one of 50, and the last one of 100.
    (3.0, 2),
    (6.0, 4),
    (9.0, 6),
    (12.0, 4),
];
/// Beyond this a ring may have five NICs, which no small number of channels loads evenly.
const FASTEST_RING: f32 = 14.5;
/// The rates of 200 and 400 Gbit/s in all, from 1, 2, 4 or 8 NICs.
const FAST_NODES: [f32; 4] = [20.0, 24.0, 40.0, 48.0];
/// NCCL's own channels for a faster ring are unknown, and may be more than we have added.
const FAST_RINGS: RangeInclusive<f32> = 18.5..=58.0;
const FAST_CHANNELS: u32 = 8;
/// Within a node, PCIe carries one or two rings below the first rate, and at most four below the second.
const PCIE: [(f32, u32); 2] = [(30.0, 4), (50.0, 8)];
/// Microseconds, above the latency that NCCL's model gives a ring's step.
const STEP_LATENCY: f32 = 8.0;
const NETWORK_LATENCY: f32 = 25.0;
/// For the rounding of a cost.
const SLACK: f32 = 1.001;

#[derive(Clone, Copy)]
pub struct ChannelLimit {
    ranks: f32,
    nodes: f32,
}

impl ChannelLimit {
    /// There is none if the user has chosen the channels.
    pub fn of(ranks: usize, nodes: usize, environment: &Environment) -> Option<Self> {
        let added = environment.integer(ADDED_CHANNELS)?;
        let is_ours = environment.integer("NCCL_MIN_NCHANNELS") == Some(added)
            && ["NCCL_MIN_CTAS", "NCCL_MIN_NRINGS"].iter().all(|it| environment.get(it).is_none());
        is_ours.then(|| Self::new(ranks, nodes))
    }

    pub fn new(ranks: usize, nodes: usize) -> Self {
        Self { ranks: ranks as f32, nodes: nodes as f32 }
    }

    /// It rests on the costs alone, which all ranks have alike. NCCL lowers an answer to what it has.
    pub fn channels(
        self,
        collective: c_int,
        bytes: usize,
        pipelined: c_int,
        costs: &[f32],
        protocols: usize,
    ) -> Option<u32> {
        let available = costs.iter().enumerate().filter(|(_, cost)| **cost >= 0.0);
        let (chosen, _) = available.min_by(|a, b| a.1.total_cmp(b.1))?;
        if bytes < LEAST_BYTES || ![RING, TREE].contains(&chosen.checked_div(protocols)?) {
            return None;
        }
        let cost = *costs.get(RING * protocols + SIMPLE)?;
        let rates = self.ring_rates(collective, bytes, pipelined, cost)?;
        if self.nodes < 2.0 {
            return PCIE.into_iter().find(|(most, _)| rates.end() < most).map(|it| it.1);
        }
        if FAST_RINGS.contains(rates.start()) && FAST_RINGS.contains(rates.end()) {
            return FAST_NODES.iter().any(|rate| rates.contains(rate)).then_some(FAST_CHANNELS);
        }
        let possible = NODES.into_iter().filter(|(rate, _)| rates.contains(rate));
        let channels = possible.map(|(_, channels)| channels).max()?;
        (*rates.end() <= FASTEST_RING).then_some(channels)
    }

    /// The rates that give `cost` with some latency. None if latency alone might.
    fn ring_rates(
        self,
        collective: c_int,
        bytes: usize,
        pipelined: c_int,
        cost: f32,
    ) -> Option<RangeInclusive<f32>> {
        let (rounds, steps) = match collective {
            ALL_REDUCE => (2.0, self.ranks - 1.0),
            ALL_GATHER | REDUCE_SCATTER => (1.0, self.ranks - 1.0),
            _ => (1.0, self.ranks),
        };
        // Broadcast and reduce may charge the network's latency for every step.
        let hops = if steps == self.ranks && self.nodes > 1.0 { steps } else { self.nodes };
        let latency = rounds * (STEP_LATENCY * steps + NETWORK_LATENCY * hops) * pipelined as f32;
        let kilobytes = rounds * steps / self.ranks * bytes as f32 / 1e3;
        (cost > latency).then(|| kilobytes / cost / SLACK..=SLACK * kilobytes / (cost - latency))
    }
}
