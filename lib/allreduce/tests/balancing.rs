//! The real coordinator against a fluid model of shaped links whose true rates it is not told.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use fastrand::Rng;
use sumcast_allreduce::machine::{Coordinator, Policy, REPORTERS};
use sumcast_allreduce::plan::{Cluster, Shares, Shrinkage, Tuning};
use sumcast_allreduce::wire::control::{
    Hello, HostInfo, Measurement, Order, Placement, Plan, Report,
};

const GBIT: f64 = 1e9;
const MIB: f64 = (1 << 20) as f64;
/// The bits that a server's shaper and queue take on top of its rate, after a lull.
const SLACK: f64 = 8.0 * 2.0 * MIB;

struct Job {
    coordinator: Coordinator,
    /// The first slice under the latest weights.
    from: u64,
    /// The true rates. A server's port is its number.
    link: f64,
    servers: Vec<f64>,
    /// What is left of each server's slack.
    slack: Vec<f64>,
    /// To each server.
    round_trips: Vec<Duration>,
    /// The round trips that a burst waits for.
    waits: f64,
    /// From one pause to the next.
    burst_bytes: f64,
    /// Each measurement is off by up to this much.
    noise: f64,
    shrinkage: Shrinkage,
    plan: Option<Plan>,
    stated: f64,
    reweights: usize,
    /// Since the last change of weights.
    is_fresh: bool,
    random: Rng,
}

impl Job {
    /// Every link claims `stated`, and truly carries 1 Gbit/s.
    fn new(ranks: usize, servers: usize, stated: f64) -> Self {
        Self::at_distance(ranks, servers, stated, Duration::ZERO)
    }

    fn at_distance(ranks: usize, servers: usize, stated: f64, round_trip: Duration) -> Self {
        Self::at_distances(ranks, stated, vec![round_trip; servers])
    }

    fn at_distances(ranks: usize, stated: f64, round_trips: Vec<Duration>) -> Self {
        let servers = round_trips.len();
        let policy =
            Policy { failover: true, strict: false, tuning: Tuning::default(), timeout_ticks: 60 };
        let mut coordinator = Coordinator::new(ranks, policy);
        let address = |port: usize| ([127, 0, 0, 1], port as u16).into();
        coordinator.set_servers(&Vec::from_iter((0..servers).map(address)));
        for rank in 0..ranks {
            let hello = Hello {
                rank: rank as u32,
                ranks: ranks as u32,
                host_name: Default::default(),
                link_rate: Some(stated as u64),
                settings: Ok(Vec::new()),
                worker: Some((address(servers + rank), 4)),
                descriptors: None,
                round_trip: Duration::ZERO,
            };
            coordinator.handle_message(rank, Report::Hello(hello));
        }
        let mut job = Self {
            coordinator,
            from: 0,
            link: GBIT,
            servers: vec![GBIT; servers],
            slack: vec![SLACK; servers],
            round_trips,
            waits: 1.0,
            burst_bytes: 256.0 * MIB,
            noise: 0.02,
            shrinkage: Shrinkage::NONE,
            plan: None,
            stated,
            reweights: 0,
            is_fresh: true,
            random: Rng::with_seed(ranks as u64),
        };
        job.obey(ranks);
        job
    }

    fn obey(&mut self, ranks: usize) {
        while let Some(order) = self.coordinator.next_order() {
            let report = match order {
                Order::Survey(hosts) => {
                    let info = |host: u32| HostInfo {
                        instance: 1 + u64::from(host),
                        link_rate: Some(self.stated as u64),
                        threads: 4,
                        free_memory: 1 << 40,
                        round_trip: self
                            .round_trips
                            .get(host as usize)
                            .copied()
                            .unwrap_or_default(),
                        ..HostInfo::default()
                    };
                    Report::Surveyed(
                        hosts.iter().map(|&(host, _)| (host, Ok(info(host)))).collect(),
                    )
                }
                Order::Plan(plan) => Report::Ready { epoch: self.plan.insert(plan).epoch },
                Order::Hold => Report::Held { limit: self.from + 1 },
                Order::Reweight { from, weights } => {
                    let placements = &mut self.plan.as_mut().unwrap().placements;
                    placements
                        .iter_mut()
                        .zip(weights)
                        .for_each(|(host, weight)| host.weight = weight);
                    self.from = from;
                    (self.reweights, self.is_fresh) = (self.reweights + 1, true);
                    continue;
                }
                Order::Drain { upto } => {
                    self.from = upto;
                    Report::Drained
                }
                Order::Halt => Report::Halted { completed_prefix: self.from },
                Order::Go => continue,
                other => unreachable!("{other}"),
            };
            (0..ranks).for_each(|rank| self.coordinator.handle_message(rank, report.clone()));
        }
    }

    fn truth(&self, ranks: usize) -> Cluster {
        let servers = self.servers.iter().map(|&rate| rate as u64).collect();
        Cluster { workers: vec![(self.link as u64, true); ranks], servers }
    }

    fn shares(&self, ranks: usize) -> Shares {
        let placements = &self.plan.as_ref().unwrap().placements;
        let weight = |host: &Placement| f64::from(host.weight) * f64::from(host.shards);
        let total: f64 = placements.iter().map(weight).sum();
        let mut servers = vec![0.0; self.servers.len() + ranks];
        placements
            .iter()
            .for_each(|host| servers[usize::from(host.peer.address.port())] = weight(host) / total);
        Shares {
            workers: servers.split_off(self.servers.len()),
            servers,
            rate: 0.0,
            wire_rate: 0.0,
        }
    }

    /// The mean rate over the next seconds, in which the servers use up their slack or regain it.
    fn carry(&mut self, ranks: usize, shares: &Shares, seconds: f64) -> f64 {
        let mut links = self.truth(ranks);
        for (link, slack) in links.servers.iter_mut().zip(&self.slack) {
            *link += (slack / seconds) as u64;
        }
        let rate = links.rate(shares, self.shrinkage);
        for ((slack, link), share) in self.slack.iter_mut().zip(&self.servers).zip(&shares.servers)
        {
            let load = ranks as f64 * share * self.shrinkage.results * rate;
            *slack = (*slack + (link - load) * seconds).clamp(0.0, SLACK);
        }
        let in_use =
            self.round_trips.iter().zip(&shares.servers).filter(|(_, share)| **share > 0.0);
        let wait = self.waits * in_use.map(|(time, _)| time.as_secs_f64()).fold(0.0, f64::max);
        1.0 / (1.0 / rate + wait / 8.0 / self.burst_bytes)
    }

    /// Each server has so many jobs, and says so.
    fn share_servers(&mut self, jobs: f32) {
        self.servers.fill(self.link / f64::from(jobs));
        for host in 0..self.servers.len() as u32 {
            self.coordinator.handle_message(0, Report::Shared { host, jobs });
        }
    }

    /// Returns the mean rate, as a share of the best for the true rates and of that with no servers.
    fn run(&mut self, ranks: usize, seconds: f64) -> (f64, f64) {
        let (mut time, mut bits) = (0.0, 0.0);
        while time < seconds {
            let (shares, plan) = (self.shares(ranks), self.plan.clone().unwrap());
            let steady = self.truth(ranks).rate(&shares, self.shrinkage);
            // Windows are of bytes on the wire.
            let window = 8.0 * f64::from(plan.geometry.plain_window * plan.geometry.slice_bytes)
                / steady
                / self.shrinkage.results;
            let busy = (2.0 * window).max(0.2);
            // New weights take a window to arrive, and one to settle.
            let length = busy + if std::mem::take(&mut self.is_fresh) { 2.0 * window } else { 0.0 };
            let rate = self.carry(ranks, &shares, length);
            // The fullest server gathers the queue, unless the workers' links are fuller.
            let latency = |host: &Placement| {
                let port = usize::from(host.peer.address.port());
                let load = self.servers.get(port).map_or(0.0, |link| {
                    ranks as f64 * shares.servers[port] * self.shrinkage.results * rate / link
                });
                let latency = if load > 0.95 { window } else { 0.25 * window };
                std::iter::repeat_n(
                    if host.weight == 0 { 0.0 } else { latency as f32 },
                    host.shards as usize,
                )
            };
            let plain = rate * busy / 8.0 * (1.0 + self.noise * (2.0 * self.random.f64() - 1.0));
            let measurement = Measurement {
                from: self.from,
                busy: Duration::from_secs_f64(busy),
                plain: plain as u64,
                sent: (plain * self.shrinkage.inputs) as u64,
                received: (plain * self.shrinkage.results) as u64,
                windows: (busy / window) as f32,
                bursts: (plain / self.burst_bytes + self.random.f64()) as u32,
                latencies: plan.placements.iter().flat_map(latency).collect(),
            };
            (time, bits) = (time + length, bits + rate * length);
            for rank in 0..ranks.min(REPORTERS) {
                self.coordinator.handle_message(rank, Report::Measured(measurement.clone()));
            }
            self.obey(ranks);
        }
        let truth = self.truth(ranks);
        let alone = Cluster { servers: Vec::new(), ..truth.clone() };
        let [best, alone] = [truth, alone].map(|cluster| cluster.shares(self.shrinkage).rate);
        (bits / time / best, bits / time / alone)
    }

    /// Gives it 5 s to settle, and checks the next minute.
    #[track_caller]
    fn assert_settles(&mut self, ranks: usize) {
        self.run(ranks, 5.0);
        let (of_best, of_alone) = self.run(ranks, 60.0);
        let (servers, stated) = (&self.servers, self.stated);
        assert!(
            of_best >= 0.85 && of_alone >= 0.95,
            "{of_best:.3}, {of_alone:.3}: {ranks} + {servers:?} at {stated}"
        );
    }
}

#[test]
fn rates_that_hold_are_left_alone() {
    for (ranks, servers) in [(2, 0), (4, 2), (4, 4), (8, 20)] {
        let mut job = Job::new(ranks, servers, GBIT);
        assert!(job.run(ranks, 100.0).0 > 0.999);
        assert_eq!((job.reweights, job.plan.unwrap().epoch), (0, 0));
    }
}

#[test]
fn a_wrong_rate_on_healthy_links_costs_little_and_changes_the_sizes() {
    for (servers, stated) in [(0, 100.0), (2, 10.0), (4, 10.0), (4, 0.1)] {
        let mut job = Job::new(4, servers, stated * GBIT);
        job.run(4, 10.0);
        assert!(job.run(4, 100.0).0 > 0.98, "{servers} at {stated}");
        let sized_for = job.plan.unwrap().rate as f64 / GBIT;
        assert!(sized_for <= 10.0, "{servers} at {stated}: {sized_for}");
    }
}

#[test]
fn a_slow_server_loses_its_share_and_wins_it_back() {
    for (slow, stated) in
        [(0.02, 1.0), (0.1, 1.0), (0.1, 10.0), (0.3, 1.0), (0.4, 10.0), (0.6, 10.0)]
    {
        let mut job = Job::new(4, 4, stated * GBIT);
        job.run(4, 30.0);
        job.servers[1] = slow * GBIT;
        job.assert_settles(4);
        let cuts = job.coordinator.take_cuts();
        let last = |port| {
            cuts.iter().rfind(|cut| cut.peer.address.port() == port).map_or(1.0, |cut| cut.part)
        };
        assert!(
            f64::from(last(1)) <= slow * 1.1 && [0, 2, 3, 4, 5].map(last) == [1.0; 5],
            "{cuts:?}"
        );
        job.servers[1] = GBIT;
        // A trial of a server that is nearly stuck is dear, and so rare.
        job.run(4, if slow < 0.1 { 60.0 } else { 5.0 });
        assert!(job.run(4, 5.0).0 > 0.95, "{slow} at {stated}");
    }
}

#[test]
fn servers_that_are_all_slow_or_shared_leave_work_to_the_workers() {
    for (servers, stated) in [(1, 1.0), (4, 1.0), (4, 10.0), (12, 1.0)] {
        let mut job = Job::new(4, servers, stated * GBIT);
        for part in [0.5, 0.25, 0.1, 1.0, 0.33] {
            job.servers.fill(part * GBIT);
            job.assert_settles(4);
        }
    }
}

#[test]
fn a_healthy_cluster_pays_one_new_plan_and_a_moment_to_know_it() {
    for ranks in [4, 8] {
        let mut job = Job::new(ranks, ranks, 10.0 * GBIT);
        let (first, later) = (job.run(ranks, 5.0).0, job.run(ranks, 300.0).0);
        assert!(first > 0.98 && later > 0.998, "{ranks}: {first}, {later}");
        assert_eq!(job.plan.unwrap().epoch, 1);
    }
}

#[test]
fn noise_does_not_lead_a_healthy_cluster_astray() {
    for (ranks, servers, noise) in
        [(8, 8, 0.15), (8, 8, 0.3), (8, 8, 0.5), (8, 4, 0.3), (4, 0, 0.3)]
    {
        let mut job = Job::new(ranks, servers, 10.0 * GBIT);
        job.noise = noise;
        let (of_best, cuts) = (job.run(ranks, 1000.0).0, job.coordinator.take_cuts());
        assert!(
            of_best > 0.97 && (cuts.is_empty() || noise > 0.3),
            "{of_best:.3}: {servers} at {noise}, {cuts:?}"
        );
    }
}

#[test]
fn a_slow_server_is_found_in_noise() {
    for slow in [0.1, 0.4] {
        let mut job = Job::new(4, 4, 10.0 * GBIT);
        (job.noise, job.servers[0]) = (0.15, slow * GBIT);
        job.assert_settles(4);
    }
}

#[test]
fn servers_that_tell_of_other_jobs_need_no_trial_and_get_no_blame() {
    let mut job = Job::new(4, 4, GBIT);
    for jobs in [2.0, 4.0, 1.0, 3.0] {
        let reweights = job.reweights;
        job.share_servers(jobs);
        job.run(4, 1.0);
        assert!(job.run(4, 30.0).0 > 0.97 && job.reweights <= reweights + 1, "{jobs}");
    }
    assert_eq!(job.coordinator.take_cuts(), []);
}

#[test]
fn far_servers_get_a_share_only_while_bursts_are_long() {
    for stated in [1.0, 10.0] {
        let round_trip = Duration::from_millis(80);
        let mut job = Job::at_distance(4, 4, stated * GBIT, round_trip);
        for (mebibytes, gain) in [(4.0, 0.999), (256.0, 1.4), (4.0, 0.999)] {
            job.burst_bytes = mebibytes * MIB;
            job.run(4, 15.0);
            let of_alone = job.run(4, 60.0).1;
            assert!(of_alone > gain, "{of_alone}: {mebibytes} MiB at {stated}");
        }
        let cuts = job.coordinator.take_cuts();
        assert_eq!(cuts.last().unwrap().distance, Some(round_trip), "{cuts:?}");
    }
    let mut job = Job::at_distance(4, 4, 10.0 * GBIT, Duration::from_millis(80));
    assert_eq!(job.shares(4).servers, [0.0; 4], "from the start");
    job.burst_bytes = 4.0 * MIB;
    assert!(job.run(4, 5.0).1 > 0.999);
}

#[test]
fn far_servers_that_fall_short_of_the_arithmetic_stay_out() {
    for stated in [1.0, 10.0] {
        let mut job = Job::at_distance(4, 4, stated * GBIT, Duration::from_millis(80));
        (job.burst_bytes, job.waits) = (40.0 * MIB, 5.0);
        job.run(4, 5.0);
        let of_alone = job.run(4, 100.0).1;
        assert!(of_alone > 0.999, "{of_alone} at {stated}");
    }
}

#[test]
fn far_servers_come_after_the_sizes_and_cost_no_trial() {
    // One plan for the sizes, one with the servers, and one without if they fall short.
    for (mebibytes, waits, plans, gain) in [(256.0, 1.0, 2, 1.4), (40.0, 5.0, 3, 0.999)] {
        let mut job = Job::at_distance(4, 4, 20.0 * GBIT, Duration::from_millis(80));
        (job.burst_bytes, job.waits) = (mebibytes * MIB, waits);
        let enters = |_| {
            job.run(4, 0.1);
            job.shares(4).servers != [0.0; 4]
        };
        assert!((0..20).any(enters));
        let sized_for = job.plan.as_ref().unwrap().rate as f64 / GBIT;
        assert!(sized_for < 3.0, "{sized_for}");
        job.run(4, 5.0);
        let of_alone = job.run(4, 20.0).1;
        assert!(of_alone > gain, "{of_alone} for {mebibytes} MiB");
        assert_eq!((job.reweights, job.plan.unwrap().epoch), (0, plans));
    }
}

#[test]
fn far_servers_wait_for_the_sizes_whenever_a_trial_begins() {
    for rounds in 0..8 {
        let round_trips = [0, 0, 80, 80].map(Duration::from_millis);
        let mut job = Job::at_distances(4, 40.0 * GBIT, round_trips.into());
        let enters = |round| {
            // A near server that slows sets off trials.
            job.servers[0] = if round < rounds { GBIT } else { 0.2 * GBIT };
            job.run(4, 0.1);
            job.shares(4).servers[2..] != [0.0; 2]
        };
        assert!((0..200).any(enters), "{rounds}");
        let sized_for = job.plan.unwrap().rate as f64 / GBIT;
        assert!(sized_for < 3.0, "{sized_for} if it slows after {rounds} rounds");
    }
}

#[test]
fn a_far_server_that_slows_is_no_worse_than_none() {
    for (slow, stated) in [(0.1, 1.0), (0.1, 10.0), (0.4, 10.0), (0.6, 10.0)] {
        let mut job = Job::at_distance(4, 4, stated * GBIT, Duration::from_millis(80));
        job.run(4, 30.0);
        job.servers[1] = slow * GBIT;
        job.run(4, 10.0);
        let of_alone = job.run(4, 60.0).1;
        assert!(of_alone >= 0.95, "{of_alone}: {slow} at {stated}");
    }
}

#[test]
fn servers_that_are_faster_than_they_claim_get_more() {
    let mut job = Job::new(8, 2, 10.0 * GBIT);
    job.servers.fill(4.0 * GBIT);
    job.run(8, 10.0);
    job.assert_settles(8);
}

#[test]
fn the_split_follows_how_far_the_data_shrinks() {
    for (ranks, servers) in [(2, 2), (8, 4)] {
        let mut job = Job::new(ranks, servers, GBIT);
        job.shrinkage = Shrinkage { inputs: 0.32, results: 0.52 };
        job.run(ranks, 5.0);
        assert!(job.run(ranks, 20.0).0 > 0.98, "{ranks} + {servers}");
    }
}

#[test]
fn a_large_group_follows_drifting_rates() {
    let (ranks, mut random) = (256, Rng::with_seed(1));
    let mut job = Job::new(ranks, 64, 25.0 * GBIT);
    job.link = 25.0 * GBIT;
    job.servers.fill(job.link);
    let mut means = Vec::new();
    for _ in 0..40 {
        for rate in &mut job.servers {
            *rate = (*rate * (0.97 + 0.07 * random.f64())).min(job.link);
        }
        job.servers[random.usize(..8)] = job.link * random.choice([0.1, 0.4, 1.0, 1.0]).unwrap();
        means.push(job.run(ranks, 20.0));
    }
    let mean =
        |field: fn(&(f64, f64)) -> f64| means.iter().map(field).sum::<f64>() / means.len() as f64;
    println!("{:.3} of the best plan, {:.3} of no servers", mean(|it| it.0), mean(|it| it.1));
    assert!(mean(|it| it.0) >= 0.85 && mean(|it| it.1) >= 0.95, "{means:.2?}");
}
