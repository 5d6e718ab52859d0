//! Runs one schedule to its end.

use std::collections::BTreeMap;

use crate::clock::{Event, PEER_TIMEOUT, SECOND, Time};
use crate::connection::End;
use crate::fault::{Fault, Strike};
use crate::host::Host;
use crate::network::{Cut, Network, News, Process, Purpose};
use crate::rank::Rank;
use crate::scenario::Scenario;
use crate::verdict::Tally;

/// Far longer than any schedule's lateness and timeouts add up to.
const HANG: Time = 40 * PEER_TIMEOUT;

pub struct World<'a> {
    pub scenario: &'a Scenario,
    pub network: Network,
    pub ranks: Vec<Rank<'a>>,
    pub hosts: Vec<Host>,
    /// When each rank ended.
    pub ends: Vec<Option<Time>>,
    /// The faults so far, with their times.
    pub struck: Vec<(Time, Strike)>,
    running: usize,
    steps: BTreeMap<&'static str, usize>,
    verbose: bool,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let Scenario { seed, ranks, ref servers, is_vast, .. } = *scenario;
        let mut network = Network::new(seed, servers.len(), ranks, !is_vast);
        Self {
            scenario,
            ranks: (0..ranks).map(|rank| Rank::start(rank, scenario, &mut network)).collect(),
            hosts: (0..scenario.hosts()).map(|host| Host::new(host, scenario, 0)).collect(),
            network,
            ends: vec![None; ranks],
            struck: Vec::new(),
            running: ranks,
            steps: BTreeMap::new(),
            verbose: false,
        }
    }

    pub fn verbose(self) -> Self {
        Self { verbose: true, ..self }
    }

    pub fn run(mut self) -> Result<Tally, String> {
        while self.running > 0 {
            if !self.step()? || self.network.clock.now > HANG {
                let stuck = self.ends.iter().position(Option::is_none);
                return Err(format!("hang: rank {stuck:?} never ends"));
            }
        }
        let deadline = self.network.clock.now + PEER_TIMEOUT + SECOND;
        while !self.scenario.is_vast && self.holds_memory() {
            if !self.step()? || self.network.clock.now > deadline {
                return Err("a server keeps the memory of a group that has ended".to_owned());
            }
        }
        self.judge()
    }

    fn holds_memory(&self) -> bool {
        self.hosts.iter().zip(&self.network.processes).any(|(Host { admission, .. }, &process)| {
            process == Process::Running && admission.free_memory() < admission.max_memory()
        })
    }

    /// Returns false if nothing more can happen.
    fn step(&mut self) -> Result<bool, String> {
        if let Some((end, news)) = self.network.inbox.pop_front() {
            self.log(&(end, self.network.purpose(end), self.network.process(end), &news));
            self.tell(end, news)?;
        } else if let Some(event) = self.network.clock.next() {
            self.log(&event);
            self.deliver(event)?;
        } else {
            return Ok(false);
        }
        while let Some(step) = self.network.steps.pop() {
            self.strike_after(step);
        }
        Ok(true)
    }

    fn log(&self, what: &impl std::fmt::Debug) {
        if self.verbose {
            println!("{:>8} {what:?}", self.network.clock.now);
        }
    }

    fn is_running(&self, process: usize) -> bool {
        self.network.processes[process] == Process::Running
    }

    fn tell(&mut self, end: End, news: News) -> Result<(), String> {
        let process = self.network.process(end);
        let is_closed = self.network.is_supervised && !self.network.is_open(end);
        if !self.is_running(process) || (is_closed && !matches!(news, News::Ended(_))) {
            return Ok(());
        }
        if end.is_dialer()
            || matches!(self.network.purpose(end), Purpose::Control | Purpose::Absent)
        {
            let rank = process - self.network.servers;
            self.ranks[rank].take(end, news, &mut self.network)?;
            self.review(rank);
        } else {
            self.hosts[process].take(end, news, &mut self.network);
        }
        Ok(())
    }

    fn deliver(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Packet(end, socket, packet) => self.network.arrive(end, socket, packet),
            Event::Timer(end) => self.network.timer(end),
            Event::Rank(rank, event) if self.is_running(self.network.servers + rank) => {
                self.ranks[rank].take_event(event, &mut self.network)?;
                self.review(rank);
            }
            Event::Writable(host, link) if self.is_running(host) => {
                self.hosts[host].write(link, &mut self.network);
            }
            Event::Restart(host) if self.network.processes[host] == Process::Ended => {
                self.hosts[host] = Host::new(host, self.scenario, self.hosts[host].restarts + 1);
                self.network.processes[host] = Process::Running;
            }
            Event::Reset(strike, left) => self.reset(strike, left),
            Event::Rank(..) | Event::Writable(..) | Event::Restart(_) => {}
        }
        Ok(())
    }

    /// A rank that ends takes its worker shard with it, and rank 0 the coordinator.
    fn review(&mut self, rank: usize) {
        let (Rank { outcome, caller, .. }, process) =
            (&self.ranks[rank], self.network.servers + rank);
        match outcome {
            Some(Ok(())) if self.scenario.abrupt_exit => self.network.kill(process, false),
            Some(_) => self.network.exit(process),
            None if self.scenario.is_vast && caller.is_done() => {}
            None => return,
        }
        self.note_end(process);
    }

    fn note_end(&mut self, process: usize) {
        let rank = process.checked_sub(self.network.servers);
        if let Some(end @ None) = rank.map(|rank| &mut self.ends[rank]) {
            *end = Some(self.network.clock.now);
            self.running -= 1;
        }
    }

    fn strike_after(&mut self, step: &'static str) {
        if self.scenario.strikes.is_empty() {
            return;
        }
        let count = *self.steps.entry(step).and_modify(|count| *count += 1).or_insert(1);
        for &strike in &self.scenario.strikes {
            if (strike.step, strike.after) == (step, count) && self.can_strike(strike) {
                self.log(&strike);
                self.struck.push((self.network.clock.now, strike));
                self.strike(strike.fault);
            }
        }
    }

    fn can_strike(&self, Strike { kind, fault, .. }: Strike) -> bool {
        match fault {
            Fault::Kill { process, .. }
            | Fault::Freeze { process }
            | Fault::Drain { host: process } => self.is_running(process),
            // Two in a row would make one that is too long.
            Fault::Cut { .. } if kind.is_passing() => {
                let now = self.network.clock.now;
                self.network
                    .cuts
                    .iter()
                    .all(|cut| cut.until == Time::MAX || cut.until + 5 * SECOND < now)
            }
            _ => true,
        }
    }

    fn strike(&mut self, fault: Fault) {
        let network = &mut self.network;
        match fault {
            Fault::Kill { process, restarts } => {
                let random = &mut network.clock.random;
                let (loses_unsent, most) = (random.bool(), random.choice([100, SECOND]).unwrap());
                let later = random.u64(1..most);
                network.kill(process, loses_unsent);
                if restarts {
                    network.clock.after(later, Event::Restart(process));
                }
                self.note_end(process);
            }
            Fault::Freeze { process } => {
                network.processes[process] = Process::Frozen;
                self.note_end(process);
            }
            Fault::Drain { host } => self.hosts[host].drain(network),
            Fault::Cut { scope, length, is_stall } => {
                let until = network.clock.now.saturating_add(length);
                network.cuts.push(Cut { scope, until, is_stall });
            }
            Fault::Reset { repeats, .. } => self.reset(self.struck.len() - 1, repeats),
            Fault::Corrupt { scope } => {
                let ends = network.find(scope).into_iter().flat_map(|end| [end, end.peer()]);
                if let Some(end) = network.clock.random.choice(Vec::from_iter(ends)) {
                    network.corrupt(end);
                }
            }
            Fault::LatePost { rank, delay } => self.ranks[rank].post_delay = Some(delay),
            Fault::SlowSetup { rank, delay } => self.ranks[rank].setup_delay = Some(delay),
        }
    }

    fn reset(&mut self, strike: usize, left: u8) {
        let Fault::Reset { scope, is_single, pace, .. } = self.struck[strike].1.fault else {
            return;
        };
        let (mut ends, clock) = (self.network.find(scope), &mut self.network.clock);
        if left > 0 {
            let pause = clock.random.u64(1..=pace);
            clock.after(pause, Event::Reset(strike, left - 1));
        }
        if is_single {
            ends = Vec::from_iter(clock.random.choice(ends));
        }
        ends.into_iter().for_each(|end| self.network.reset(end));
    }
}
