//! Runs one schedule to its end and judges it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use sumcast_allreduce::machine::{Coordinator, Policy};
use sumcast_allreduce::wire::control::{Hello, Order, Report};

use crate::event::{
    Ending, Event, Network, PEER_TIMEOUT, Pipe, TICK, Time, ToCoordinator, ToHost, ToRank,
};
use crate::host::{Host, Load};
use crate::rank::Rank;
use crate::scenario::{Fault, Scenario};

/// Far longer than any schedule's lateness and timeouts add up to.
const HANG: Time = 2_000 * TICK;

pub struct World<'a> {
    scenario: &'a Scenario,
    network: Network,
    coordinator: Coordinator,
    ranks: Vec<Rank<'a>>,
    hosts: Vec<Host>,
    running: usize,
    /// Ranks that have all their results, counted only if the schedule ends there.
    finished: usize,
    steps: BTreeMap<&'static str, usize>,
    faults: Vec<Fault>,
    verbose: bool,
    tally: Tally,
}

/// What a schedule exercised.
#[derive(Debug, Default)]
pub struct Tally {
    /// Each fault's kind, with the step that it followed.
    pub struck: Vec<(&'static str, &'static str)>,
    pub plans: usize,
    pub replays: usize,
    /// Plans that use a restarted server.
    pub returns: usize,
    pub failed: bool,
    pub frames: usize,
    pub hosts: Vec<Load>,
}

/// A host's port is its number.
fn address(host: usize) -> SocketAddr {
    ([127, 0, 0, 1], host as u16).into()
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let (ranks, servers) = (scenario.ranks, scenario.servers.len());
        let mut coordinator = Coordinator::new(
            ranks,
            Policy {
                failover: true,
                tuning: scenario.tuning,
                timeout_ticks: (PEER_TIMEOUT / TICK) as u32,
            },
        );
        coordinator.set_servers(&(0..servers).map(address).collect::<Vec<_>>());
        let link_rate = |host: usize| scenario.servers.get(host).copied().unwrap_or(1000);
        let host =
            |host| Host::new(host, ranks, link_rate(host), scenario.tight_memory && host % 2 == 0);
        let mut world = Self {
            scenario,
            network: Network::new(scenario.seed),
            coordinator,
            ranks: (0..ranks).map(|rank| Rank::new(rank, scenario)).collect(),
            hosts: (0..scenario.hosts()).map(host).collect(),
            running: ranks,
            finished: 0,
            steps: BTreeMap::new(),
            faults: Vec::new(),
            verbose: false,
            tally: Tally::default(),
        };
        for rank in 0..ranks {
            let hello = Hello {
                rank: rank as u32,
                ranks: ranks as u32,
                host_name: format!("node{rank}"),
                link_rate: Some(1000),
                settings: Ok(Vec::new()),
                worker: scenario.worker_shards.then(|| (address(servers + rank), 2)),
            };
            world.ranks[rank].report(Report::Hello(hello), &mut world.network);
        }
        world.network.after(TICK, Event::Coordinator(ToCoordinator::Tick));
        world
    }

    pub fn verbose(self) -> Self {
        Self { verbose: true, ..self }
    }

    pub fn run(mut self) -> Result<Tally, String> {
        while self.running > 0 && self.finished < self.ranks.len() {
            let Some(event) = self.network.next().filter(|_| self.network.now < HANG) else {
                let stuck = self.ranks.iter().position(|rank| rank.outcome.is_none());
                return Err(format!("hang: rank {stuck:?} never ends"));
            };
            if self.verbose {
                println!("{:>6} {event:?}", self.network.now);
            }
            let step = event.step();
            self.deliver(event)?;
            self.strike_after(step);
        }
        self.judge()?;
        self.tally.replays = self.ranks.iter().map(|rank| rank.replays).sum();
        self.tally.frames = self.ranks.iter().map(|rank| rank.frames).sum();
        self.tally.hosts = self.hosts.iter().map(|host| host.load).collect();
        Ok(self.tally)
    }

    fn deliver(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Coordinator(event) if self.ranks[0].outcome.is_none() => self.coordinate(event),
            Event::Rank(rank, event) if self.ranks[rank].outcome.is_none() => {
                let done = |rank: &Rank| rank.results.len() == self.scenario.operations.len();
                let was_done = done(&self.ranks[rank]);
                self.ranks[rank].take(event, &mut self.network)?;
                self.finished += usize::from(
                    self.scenario.ends_at_results && !was_done && done(&self.ranks[rank]),
                );
                if self.ranks[rank].outcome.is_some() {
                    self.end_rank(rank, Ending::Closed);
                }
            }
            Event::Host(host, event) => self.hosts[host].take(event, &mut self.network)?,
            _ => {}
        }
        Ok(())
    }

    fn coordinate(&mut self, event: ToCoordinator) {
        match event {
            ToCoordinator::Report(rank, report) => self.coordinator.handle_message(rank, *report),
            ToCoordinator::Closed(rank) => self.coordinator.gone(rank, "connection closed"),
            ToCoordinator::Silent(rank) => self.coordinator.silent(rank, "was silent"),
            ToCoordinator::Tick => {
                self.coordinator.tick();
                self.network.after(TICK, Event::Coordinator(ToCoordinator::Tick));
            }
        }
        while let Some(order) = self.coordinator.next_order() {
            if let Order::Plan(plan) = &order {
                let restarted = |port: u16| self.hosts[usize::from(port)].restarts > 0;
                self.tally.plans += 1;
                self.tally.returns += usize::from(
                    plan.placements.iter().any(|each| restarted(each.peer.address.port())),
                );
            }
            for rank in 0..self.ranks.len() {
                self.network.send(
                    Pipe::Orders(rank),
                    Event::Rank(rank, ToRank::Order(Box::new(order.clone()))),
                );
            }
        }
    }

    /// Takes the rank's worker shard with it, and in rank 0 the coordinator.
    fn end_rank(&mut self, rank: usize, ending: Ending) {
        self.running -= 1;
        self.ranks[rank].disconnect(ending, &mut self.network);
        if let Some(worker) = self.hosts.get_mut(self.scenario.servers.len() + rank) {
            worker.end(ending, false, &mut self.network);
        }
        for other in (1..self.ranks.len()).filter(|_| rank == 0) {
            let cause = "rank 0 has ended".to_owned();
            let order = if ending == Ending::Closed {
                Order::Gone { cause }
            } else {
                Order::Fail { cause }
            };
            self.network.send_ending(
                Pipe::Orders(other),
                ending,
                Event::Rank(other, ToRank::Order(Box::new(order))),
            );
        }
    }

    fn strike_after(&mut self, step: &'static str) {
        for strike in self.scenario.strikes.iter().filter(|strike| strike.step == step) {
            if strike.after == self.steps.get(step).map_or(1, |count| count + 1) {
                self.tally.struck.push((step, strike.fault.kind()));
                self.faults.push(strike.fault);
                self.strike(strike.fault);
            }
        }
        if !self.scenario.strikes.is_empty() {
            *self.steps.entry(step).or_default() += 1;
        }
    }

    fn strike(&mut self, fault: Fault) {
        if self.verbose {
            println!("{:>6} {fault:?}", self.network.now);
        }
        let network = &mut self.network;
        let (lose_unsent, later) = (network.random.bool(), network.random.u64(1..2 * PEER_TIMEOUT));
        match fault {
            Fault::KillServer { host, restart } => {
                self.hosts[host].end(Ending::Closed, lose_unsent, network);
                if restart {
                    network.after(later / 8, Event::Host(host, ToHost::Restart));
                }
            }
            Fault::FreezeServer { host } => {
                self.hosts[host].end(Ending::Silent, lose_unsent, network)
            }
            Fault::DrainServer { host } => self.hosts[host].drain(network),
            Fault::Partition { rank, host } => {
                self.hosts[host].partition(rank, network);
                network.after(later, Event::Host(host, ToHost::Heal(rank)));
            }
            Fault::KillRank { rank } | Fault::FreezeRank { rank } => {
                if self.ranks[rank].outcome.is_none() {
                    self.ranks[rank].outcome = Some(Err("struck".to_owned()));
                    let killed = matches!(fault, Fault::KillRank { .. });
                    self.end_rank(rank, if killed { Ending::Closed } else { Ending::Silent });
                }
            }
        }
    }

    fn judge(&mut self) -> Result<(), String> {
        let Scenario { operations, dissent, abrupt_exit, .. } = self.scenario;
        let completed = self.ranks.iter().map(|rank| rank.results.len()).max().unwrap_or(0);
        if dissent.is_some_and(|(_, operation)| completed > operation) {
            return Err("an operation completed although the ranks disagree on it".to_owned());
        }
        for operation in 0..completed {
            let expected = self.scenario.expected(operation);
            let wrong =
                |rank: &Rank| rank.results.get(operation).is_some_and(|result| *result != expected);
            if let Some(rank) = self.ranks.iter().position(wrong) {
                return Err(format!("wrong bits in operation {operation} on rank {rank}"));
            }
        }

        let ranks_lived = self.faults.iter().all(|fault| fault.host().is_some());
        if ranks_lived && self.ranks.iter().any(|rank| rank.connected != self.ranks[0].connected) {
            return Err("the ranks reached different verdicts".to_owned());
        }
        let spared = |host| self.faults.iter().all(|fault| fault.host() != Some(host));
        // A rank that exits without closing cannot help with a replay.
        let recoverable =
            (0..self.hosts.len()).any(spared) && (self.faults.is_empty() || !abrupt_exit);
        let short = self.ranks.iter().position(|rank| rank.results.len() < operations.len());
        self.tally.failed = short.is_some();
        match short.map(|rank| (rank, &self.ranks[rank].outcome)) {
            Some((rank, outcome)) if ranks_lived && recoverable && dissent.is_none() => {
                Err(format!("rank {rank} should have survived: {outcome:?}"))
            }
            _ => Ok(()),
        }
    }
}
