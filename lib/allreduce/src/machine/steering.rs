//! Turns the ranks' measurements into new weights and sizes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::balancer::{Balancer, Bias, Round};
use super::distance::{Bursts, Distance};
use super::host_table::HostTable;
use super::sizing::{Hint, Sizing};
use super::split::Split;
use crate::plan::{Shrinkage, Tuning};
use crate::wire::Peer;
use crate::wire::control::{HostId, Measurement, Placement, Plan};

/// The ranks below this one measure for all, since every rank sends every slice.
pub const REPORTERS: usize = 8;
/// Standby shards cost each rank a connection to every other.
const MOST_STANDBY_RANKS: usize = 128;
/// The weight of the latest round in the average of how far slices shrink.
const SHRINKAGE_GAIN: f64 = 0.3;
/// New weights for other shrinkage are worth it if they promise this gain.
const WORTHWHILE: f64 = 1.02;
/// A plan's first round measures TCP's slow start, unless it is this long.
const WARM_UP: Duration = Duration::from_millis(500);
/// Weights hold for this many windows beside those measured: to arrive, to settle and to leave.
const UNMEASURED_WINDOWS: f64 = 3.0;
/// The most jobs that a server is believed to have.
const MOST_JOBS: f32 = 1000.0;

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// By placement.
    Reweight(Vec<u32>),
    Replan(Tuning),
}

/// A host whose share has been cut, or given back.
#[derive(Clone, Debug, PartialEq)]
pub struct Cut {
    pub host: HostId,
    pub peer: Peer,
    /// The part of its usual share that it gets.
    pub part: f32,
    /// Its round trip, if that is the cause.
    pub distance: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct Steering {
    balancer: Balancer,
    /// That which the weights are for, and the average of that measured.
    shrinkage: Shrinkage,
    measured: Option<Shrinkage>,
    /// With the latest weights, and the first slice under those.
    placements: Vec<Placement>,
    from: u64,
    reports: BTreeMap<usize, Measurement>,
    is_warm: bool,
    sizing: Sizing,
    bursts: Bursts,
    /// The bits per second that the slowest rank's link has carried with no far server.
    near_link: Option<f64>,
    /// How many jobs use each server at a time, as it has last said.
    jobs: BTreeMap<HostId, f64>,
    /// The rate promised when the weights were last worked out.
    promised: f64,
    /// The cuts that have been made known.
    announced: BTreeMap<HostId, (f32, Option<Duration>)>,
    cuts: Vec<Cut>,
}

impl Steering {
    /// The shares for a new plan among the hosts now in use.
    pub fn restart(&mut self, table: &HostTable, tuning: Tuning) -> BTreeMap<HostId, f64> {
        let distance = Distance::of(table);
        let in_use = Vec::from_iter(table.in_use().map(|(host, ..)| host));
        let takes_part = |host| in_use.contains(&host) && distance.admits(host, tuning);
        self.balancer.restart(takes_part);
        self.bursts.restart();
        self.jobs.retain(|&host, _| takes_part(host));
        self.announced.retain(|host, _| in_use.contains(host));
        for (host, peer, info) in table.in_use().filter(|&(host, ..)| !takes_part(host)) {
            self.announce(Cut {
                host,
                peer: peer.clone(),
                part: 0.0,
                distance: Some(info.round_trip),
            });
        }
        self.shares(&table.split(takes_part).shared(&self.jobs))
    }

    pub fn shared(&mut self, host: HostId, jobs: f32) {
        if self.is_linked(host) && (1.0..=MOST_JOBS).contains(&jobs) {
            self.jobs.insert(host, jobs.into());
        }
    }

    pub fn follow(&mut self, plan: &Plan) {
        (self.placements, self.from, self.is_warm) = (plan.placements.clone(), plan.resume, false);
        self.reports.clear();
    }

    pub fn reweighted(&mut self, from: u64, weights: &[u32]) {
        self.placements.iter_mut().zip(weights).for_each(|(host, &weight)| host.weight = weight);
        self.from = from;
        self.reports.clear();
    }

    pub fn take_cuts(&mut self) -> Vec<Cut> {
        std::mem::take(&mut self.cuts)
    }

    /// `tuning` is none if the group cannot make another plan. It is changed where that needs none.
    pub fn measured(
        &mut self,
        rank: usize,
        measurement: Measurement,
        table: &HostTable,
        tuning: Option<&mut Tuning>,
    ) -> Option<Change> {
        let is_sound = !measurement.busy.is_zero() && measurement.plain > 0;
        if measurement.from == self.from && rank < REPORTERS && is_sound {
            self.reports.insert(rank, measurement);
        }
        if self.reports.len() < table.ranks().min(REPORTERS) {
            return None;
        }
        let reports = std::mem::take(&mut self.reports);
        // Some ranks' time includes waiting for another, and some finish before the group does.
        let mut by_rate = Vec::from_iter(reports.values());
        by_rate.sort_by(|a, b| wire_rate(a).total_cmp(&wire_rate(b)));
        let (typical, best) = (*by_rate.get(by_rate.len() / 2)?, *by_rate.last()?);
        if !std::mem::replace(&mut self.is_warm, true) && typical.busy < WARM_UP {
            return None;
        }
        let [inputs, results] =
            [typical.sent, typical.received].map(|bytes| bytes as f64 / typical.plain as f64);
        let shrinkage = Shrinkage { inputs, results };
        let (rate, time) = (wire_rate(typical), typical.busy.as_secs_f64());

        let may_link =
            tuning.as_ref().is_some_and(|it| !it.standby) && table.ranks() <= MOST_STANDBY_RANKS;
        let distance = Distance::of(table);
        let may_take = |host| self.is_linked(host) || (may_link && !distance.is_far(host));
        let hosts = table.split(may_take).shared(&self.jobs);
        let promised =
            |bias: &Bias| hosts.shares(bias, shrinkage).rate * (inputs + results).max(1e-9);
        let load = wire_rate(best) / promised(self.balancer.bias());
        let windows = f64::from(typical.windows).max(1.0);
        // If another job has just ended, this round was too early to gain by it.
        let now_promised = promised(self.balancer.settled());
        let least_promised = std::mem::replace(&mut self.promised, now_promised).min(now_promised);
        let servers_are_far = self.placements.iter().any(|it| distance.is_far(it.host));
        let expected = if servers_are_far { self.expected_from_afar(&hosts) } else { 1.0 };
        let round = Round {
            rate,
            time,
            unmeasured_time: time * UNMEASURED_WINDOWS / windows,
            promised: expected * least_promised,
            slowness: self.slowness(&reports),
            supply: hosts.supply(),
            servers_are_far,
        };
        let was_trial = self.sizing.is_trying() || self.balancer.bias() != self.balancer.settled();
        self.sizing.observe(load * hosts.slowest_rank() as f64);
        if !servers_are_far {
            self.near_link = Some(self.sizing.peak());
        }
        if !self.sizing.is_trying() {
            self.balancer.observe(&round);
        }
        self.note_cuts(&hosts);
        if self.balancer.is_resting() {
            self.follow_shrinkage(shrinkage, &hosts);
        }

        let shares = self.shares(&hosts);
        let lacks_link = shares.iter().any(|(&host, &share)| share > 0.0 && !self.is_linked(host));
        if let Some(tuning) = tuning {
            let has_settled = self.balancer.is_resting() && self.sizing.has_seen_enough();
            // New sizes would cut a trial short, unless that needs a new plan anyway.
            let may_shrink = lacks_link || has_settled;
            let mut wanted = Tuning { standby: tuning.standby || lacks_link, ..*tuning };
            let window = |rate| {
                let geometry = table.geometry(Tuning { rate, ..wanted });
                u64::from(geometry.plain_window) * u64::from(geometry.slice_bytes)
            };
            let hint = Hint {
                rate: hosts.slowest_rank(),
                is_stated: table.has_stated_rates(),
                has_long_window: may_shrink
                    && 2 * window(Some(self.sizing.fitting())) <= window(tuning.rate),
            };
            wanted.rate = self.sizing.choose(tuning.rate, hint, may_shrink);
            if !was_trial {
                // Sizes come first: too large ones flood a long path, whose noise spoils their trial.
                let may_enter = has_settled && !self.sizing.is_trying();
                wanted.far_servers =
                    self.bursts.judge(typical, &distance, tuning.far_servers, self.sizing.peak())
                        && (tuning.far_servers || may_enter);
            }
            if lacks_link || (wanted != *tuning && !table.gives_same_sizes(wanted, *tuning)) {
                return Some(Change::Replan(wanted));
            }
            *tuning = wanted;
        }
        let weight = |placement: &Placement| {
            crate::plan::weight(
                shares.get(&placement.host).unwrap_or(&0.0) / f64::from(placement.shards),
            )
        };
        let weights = Vec::from_iter(self.placements.iter().map(weight));
        let differs =
            weights.iter().zip(&self.placements).any(|(&new, old)| new.abs_diff(old.weight) > 1);
        (differs && weights.iter().any(|&weight| weight > 0)).then_some(Change::Reweight(weights))
    }

    /// The part of the promised rate below which a plan with far servers tries other shares.
    fn expected_from_afar(&self, hosts: &Split) -> f64 {
        match self.near_link {
            // Only trials can tell what the links would carry without them.
            None => 1.0,
            // While TCP fills a long path the rate rises, and a trial would get the credit.
            Some(_) if !self.bursts.has_judged() => 0.0,
            // Trials take seconds there, and are not worth it once the link is as full as ever.
            Some(link) => (link / hosts.slowest_rank() as f64).min(1.0),
        }
    }

    fn shares(&self, hosts: &Split) -> BTreeMap<HostId, f64> {
        hosts.by_host(hosts.shares(self.balancer.bias(), self.shrinkage))
    }

    fn is_linked(&self, host: HostId) -> bool {
        self.placements.iter().any(|placement| placement.host == host)
    }

    fn follow_shrinkage(&mut self, latest: Shrinkage, hosts: &Split) {
        let average = self.measured.get_or_insert(latest);
        average.inputs += SHRINKAGE_GAIN * (latest.inputs - average.inputs);
        average.results += SHRINKAGE_GAIN * (latest.results - average.results);
        let rate_if_planned_for = |planned| hosts.rate(self.balancer.settled(), planned, *average);
        if rate_if_planned_for(*average) > WORTHWHILE * rate_if_planned_for(self.shrinkage) {
            self.shrinkage = *average;
        }
    }

    /// The geometric mean over the ranks, each of which compares servers with servers and workers with
    /// workers. A late rank delays them all alike.
    fn slowness(&self, reports: &BTreeMap<usize, Measurement>) -> Vec<(HostId, f64)> {
        let mut sums = BTreeMap::<HostId, (f64, f64)>::new();
        for (&rank, Measurement { latencies, .. }) in reports {
            let mut latencies = latencies.iter().map(|&latency| f64::from(latency));
            let mut classes = [Vec::new(), Vec::new()];
            for Placement { host, peer, shards, .. } in &self.placements {
                let worst = latencies.by_ref().take(*shards as usize).fold(0.0, f64::max);
                // A rank's own shard is behind no link.
                if worst.is_normal() && peer.worker != Some(rank as u32) {
                    classes[usize::from(peer.worker.is_some())].push((*host, worst));
                }
            }
            // Several servers may be slow at once. Workers' latencies scatter more.
            for (class, quantile) in classes.iter().zip([4, 2]) {
                // A host that has little to do says nothing of those that have their full share.
                let factor = |host| self.balancer.bias().factor(host);
                let fullest = class.iter().map(|&(host, _)| factor(host)).fold(0.0, f64::max);
                let peers = class.iter().filter(|&&(host, _)| factor(host) == fullest);
                let mut peers = Vec::from_iter(peers.map(|&(_, latency)| latency));
                peers.sort_by(f64::total_cmp);
                let Some(usual) = peers.get(peers.len().saturating_sub(1) / quantile) else {
                    continue;
                };
                for &(host, latency) in class {
                    let (sum, count) = sums.entry(host).or_default();
                    (*sum, *count) = (*sum + (latency / usual).ln(), *count + 1.0);
                }
            }
        }
        sums.into_iter().map(|(host, (sum, count))| (host, (sum / count).exp())).collect()
    }

    fn note_cuts(&mut self, hosts: &Split) {
        let bias = self.balancer.settled();
        let of_all_servers = bias.servers.zip(hosts.supply());
        let of_all_servers = of_all_servers.map_or(1.0, |(scale, stated)| scale * stated.max(1.0));
        let cut = |&Placement { host, ref peer, .. }: &Placement| {
            let of_class = if peer.worker.is_some() { 1.0 } else { of_all_servers.min(1.0) };
            Cut {
                host,
                peer: peer.clone(),
                part: (of_class * bias.factor(host)) as f32,
                distance: None,
            }
        };
        Vec::from_iter(self.placements.iter().map(cut))
            .into_iter()
            .for_each(|cut| self.announce(cut));
    }

    fn announce(&mut self, cut: Cut) {
        let news = (cut.part, cut.distance);
        if self.announced.insert(cut.host, news).unwrap_or((1.0, None)) != news {
            self.cuts.push(cut);
        }
    }
}

/// Bits per second in both directions together. Unlike the plain rate, it does not change with the data.
fn wire_rate(measurement: &Measurement) -> f64 {
    8.0 * (measurement.sent as f64 + measurement.received as f64) / measurement.busy.as_secs_f64()
}
