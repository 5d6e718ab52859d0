//! Whether servers that are far away are worth their round trip, which every burst of operations pays.

use std::collections::BTreeMap;
use std::time::Duration;

use super::balancer::Bias;
use super::host_table::HostTable;
use crate::plan::{Geometry, Shrinkage, Tuning};
use crate::wire::control::{HostId, Measurement};

/// How much longer than that between the ranks a far server's round trip is.
const FAR: Duration = Duration::from_millis(2);
/// The gains for which they are brought in, and stay.
const TO_ENTER: f64 = 1.1;
const TO_STAY: f64 = 1.03;
/// They are judged by the mean of so many rounds.
const ROUNDS: usize = 3;
/// Stands for the bursts until they are measured: a bucket of PyTorch's.
const USUAL_BURST_BYTES: f64 = (25 << 20) as f64;
/// What is left of a round's weight after the next.
const MEMORY: f64 = 0.95;
/// Seconds in which most of a bad experience with far servers is forgotten.
const FORGETTING: f64 = 600.0;

#[derive(Debug)]
pub struct Distance<'a> {
    table: &'a HostTable,
    /// The far servers' round trips. There are none if no host is near.
    far: BTreeMap<HostId, Duration>,
    /// The longest of the others'.
    near: Duration,
}

/// How much a group sends from one pause to the next, and what that has taken with far servers.
#[derive(Debug, Default)]
pub struct Bursts {
    bytes: f64,
    count: f64,
    /// The latest rounds' seconds per byte under this plan.
    paces: Vec<f64>,
    /// Seconds that a burst has taken beyond the arithmetic, as when TCP is slow to fill a long path.
    excess: f64,
}

impl<'a> Distance<'a> {
    pub fn of(table: &'a HostTable) -> Self {
        let ranks = table.ranks_round_trip();
        let servers = table.in_use().filter(|(_, peer, _)| peer.worker.is_none());
        let (mut far, mut near): (BTreeMap<_, _>, BTreeMap<_, _>) = servers
            .map(|(host, _, info)| (host, info.round_trip))
            .partition(|&(_, round_trip)| round_trip >= ranks.saturating_add(FAR));
        if far.len() == table.in_use().count() {
            near.append(&mut far);
        }
        Self { table, far, near: near.into_values().fold(ranks, Duration::max) }
    }

    pub fn is_far(&self, host: HostId) -> bool {
        self.far.contains_key(&host)
    }

    pub fn admits(&self, host: HostId, tuning: Tuning) -> bool {
        tuning.far_servers || !self.is_far(host)
    }

    /// The longest in a plan.
    pub fn round_trip(&self, with_far: bool) -> Duration {
        self.far.values().copied().filter(|_| with_far).fold(self.near, Duration::max)
    }

    /// Whether the first plan uses the far servers, if links carry `link` bits per second.
    pub fn is_promising(&self, link: f64) -> bool {
        self.time(false, USUAL_BURST_BYTES, link) >= self.time(true, USUAL_BURST_BYTES, link)
    }

    /// Seconds for a burst of so many bytes.
    fn time(&self, with_far: bool, bytes: f64, link: f64) -> f64 {
        let split = self.table.split(|host| with_far || !self.is_far(host));
        let of_link =
            split.shares(&Bias::default(), Shrinkage::NONE).rate / split.slowest_rank() as f64;
        let round_trip = self.round_trip(with_far).as_secs_f64();
        let for_windows = round_trip * bytes / f64::from(Geometry::MAX_COVER);
        round_trip + for_windows.max(8.0 * bytes / link / of_link)
    }
}

impl Bursts {
    pub fn restart(&mut self) {
        self.paces.clear();
    }

    /// Whether this plan has had enough rounds for a verdict.
    pub fn has_judged(&self) -> bool {
        self.paces.len() >= ROUNDS
    }

    /// Takes a round that was no trial. Returns whether to use the far servers from now on.
    pub fn judge(
        &mut self,
        measurement: &Measurement,
        distance: &Distance,
        are_in_use: bool,
        link: f64,
    ) -> bool {
        let (bytes, seconds) =
            (measurement.sent.max(measurement.received) as f64, measurement.busy.as_secs_f64());
        self.bytes = MEMORY * self.bytes + bytes;
        self.count = MEMORY * self.count + f64::from(measurement.bursts);
        self.excess *= (-seconds / FORGETTING).exp();
        self.paces.insert(0, seconds / bytes);
        self.paces.truncate(ROUNDS);
        if distance.far.is_empty() || !self.has_judged() {
            return are_in_use;
        }
        let burst = self.bytes / self.count.max(1.0);
        let [without, with] = [false, true].map(|with_far| distance.time(with_far, burst, link));
        if are_in_use {
            self.excess = (burst * self.paces.iter().sum::<f64>() / ROUNDS as f64 - with).max(0.0);
        }
        without >= (with + self.excess) * if are_in_use { TO_STAY } else { TO_ENTER }
    }
}
