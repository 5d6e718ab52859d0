//! Spends on the codec the time for which a thread would otherwise wait for its link.
//!
//! Each slice earns the time that it takes on the wire, and costs the time that it takes on the CPU.
//! It gets the tightest level that the balance can pay for. So a thread that can compress only half of
//! its slices and still fill the link does just that. All times are in seconds.

use super::Link;
use crate::{Element, Level};

const LEVELS: [Level; 2] = [Level::Tight, Level::Fast];
/// A thread decodes about as much as it encodes, and about as fast.
const BOTH_WAYS: f64 = 2.0;
/// For a plain byte: the copying or adding that a thread does at any level.
const OTHER_WORK: f64 = 0.05e-9;
/// A link's rate may only be what we have given it. Spare CPU time lets that grow to the true rate.
const HEADROOM: f64 = 1.25;
/// Where the CPU is the limit, plain bytes must cost this many times as much. The estimate misses the
/// copies and cache misses around the codec.
const LEAST_SAVING: f64 = 1.2;
/// Enough to pay for a thread's being preempted once.
const LARGEST_BALANCE: f64 = 0.02;
/// A level that is not in use is measured again this often, or less often if that would take more than
/// this share of the time.
const PROBE_INTERVAL: f64 = 0.25;
const PROBE_SHARE: f64 = 0.002;
/// A level that keeps more of the size is not worth the latency.
const LARGEST_RATIO: f64 = 0.97;
/// Bits per second, for a link that has not been measured.
const ASSUMED_TCP_RATE: f64 = 10e9;
const ASSUMED_RDMA_RATE: f64 = 400e9;

#[derive(Debug)]
pub struct Policy {
    /// How many times as long as its CPU time the thread's work takes. With more busy threads than
    /// cores, a fast link measures slow, and without this would seem to leave time for the codec.
    pub slowdown: f64,
    may_send_plain: bool,
    balance: f64,
    /// By element and level.
    estimates: [[Estimate; 2]; Element::ALL.len()],
}

/// For each plain byte.
#[derive(Clone, Copy)]
struct Cost {
    encoding: f64,
    ratio: f64,
}

/// Decaying sums over a level's slices, so that long ones weigh more.
#[derive(Clone, Copy, Debug)]
struct Estimate {
    plain: f64,
    wire: f64,
    time: f64,
    next_probe: f64,
}

impl Policy {
    pub fn new(may_send_plain: bool) -> Self {
        Self { slowdown: 1.0, may_send_plain, balance: 0.0, estimates: [[Estimate::FIRST; 2]; _] }
    }

    /// Calls `encode`, unless the slice is to go plain. Returns the level and the code's length.
    pub fn send(
        &mut self,
        (element, len): (Element, usize),
        link: Link,
        now: impl Fn() -> f64,
        encode: impl FnOnce(Level) -> Option<usize>,
    ) -> Option<(Level, usize)> {
        let (start, len) = (now(), len as f64);
        let level = self.level(element, len, link, start)?;
        let code_len = encode(level);
        let ratio = code_len.map_or(1.0, |code_len| code_len as f64 / len);
        let cost = Cost { encoding: (now() - start) / len, ratio };
        self.estimates[element as usize][level as usize].add(cost, len, start);
        self.charge(cost, len, link);
        Some((level, code_len?))
    }

    /// With none, the slice has been counted as sent plain.
    pub fn level(&mut self, element: Element, len: f64, link: Link, now: f64) -> Option<Level> {
        let level = self.choose(element, len, link, now);
        if level.is_none() {
            self.charge(Cost::PLAIN, len, link);
        }
        level
    }

    fn choose(&self, element: Element, len: f64, link: Link, now: f64) -> Option<Level> {
        let estimate = |level: Level| self.estimates[element as usize][level as usize];
        let is_affordable = |level: Level| {
            let cost = estimate(level).cost();
            // The link's queue may be too short to hide one slow slice among quick ones.
            let beats_plain = self.time_for(cost, link) <= Cost::PLAIN.on_wire(link);
            let is_paid_for = self.balance + len * self.surplus(cost, link) >= 0.0;
            cost.ratio <= LARGEST_RATIO && beats_plain && is_paid_for
        };
        // No probe could find anything better.
        if is_affordable(Level::Tight) {
            return Some(Level::Tight);
        }
        let probe = LEVELS.into_iter().find(|&level| estimate(level).next_probe <= now);
        probe.or(is_affordable(Level::Fast).then_some(Level::Fast)).or_else(|| {
            // The CPU is the limit, and fewer bytes may still save more of it than they cost.
            let cheapest = LEVELS.map(|level| (level, estimate(level).cost().on_cpu(link)));
            let (level, cpu) = cheapest.into_iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
            (!self.may_send_plain || LEAST_SAVING * cpu <= Cost::PLAIN.on_cpu(link))
                .then_some(level)
        })
    }

    fn time_for(&self, cost: Cost, link: Link) -> f64 {
        HEADROOM * self.slowdown * cost.on_cpu(link)
    }

    fn surplus(&self, cost: Cost, link: Link) -> f64 {
        cost.on_wire(link) - self.time_for(cost, link)
    }

    fn charge(&mut self, cost: Cost, len: f64, link: Link) {
        let balance = self.balance + len * self.surplus(cost, link);
        self.balance = balance.clamp(-LARGEST_BALANCE, LARGEST_BALANCE);
    }
}

impl Cost {
    const PLAIN: Self = Self { encoding: 0.0, ratio: 1.0 };

    fn on_cpu(self, link: Link) -> f64 {
        BOTH_WAYS * self.encoding + self.ratio * link.seconds_per_byte + OTHER_WORK
    }

    fn on_wire(self, link: Link) -> f64 {
        let is_tcp = link.seconds_per_byte > 0.0;
        let assumed = if is_tcp { ASSUMED_TCP_RATE } else { ASSUMED_RDMA_RATE };
        let rate = link.rate.filter(|&rate| rate >= 1.0).unwrap_or(assumed);
        self.ratio * 8.0 / rate
    }
}

impl Estimate {
    /// One byte, which the first slice outweighs. It limits what that slice's page faults can count for.
    const FIRST: Self = Self { plain: 1.0, wire: 0.5, time: 0.15e-9, next_probe: 0.0 };
    const DECAY: f64 = 0.75;

    fn cost(self) -> Cost {
        Cost { encoding: self.time / self.plain, ratio: self.wire / self.plain }
    }

    fn add(&mut self, cost: Cost, len: f64, now: f64) {
        // Preemption slows the transport too, so it is no reason to prefer one level to another. The
        // floor lets an estimate recover from a clock that is too coarse to time a slice.
        let encoding = cost.encoding.min(2.0 * self.cost().encoding).max(1e-12);
        *self = Self {
            plain: Self::DECAY * self.plain + len,
            wire: Self::DECAY * self.wire + len * cost.ratio,
            time: Self::DECAY * self.time + len * encoding,
            next_probe: now + PROBE_INTERVAL.max(len * encoding / PROBE_SHARE),
        };
    }
}
