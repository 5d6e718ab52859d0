//! A job of random shape, which may lose a rank.

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use sumcast_nccl_abi::loader::VERSIONS;

use super::World;
use super::servers::{SERVERS, Servers};
use crate::support::*;

pub const MOST_RANKS: usize = 6;

pub struct ShortJob {
    pub job: Job,
    hosts: Vec<Host>,
    has_worker_shards: bool,
    /// Those of its servers that have been sound throughout its life.
    trusted: Vec<usize>,
    victim: Option<(usize, Fault)>,
}

#[derive(Clone, Copy)]
enum Fault {
    Killed,
    Frozen,
    Unplugged,
}

impl ShortJob {
    /// Returns none if the job is rightly refused.
    pub fn arrive(world: &mut World, slot: &[Host], servers: &Servers) -> Option<Self> {
        let random = &mut world.random;
        let hosts = slot[..random.usize(1..=slot.len())].to_vec();
        // Every other job has the survivor.
        let first = if random.bool() { 0 } else { random.usize(..=SERVERS) };
        let listed = first..random.usize((first + 1).min(SERVERS)..=SERVERS);
        let choices = if listed.is_empty() { &["on"][..] } else { &["auto", "on", "off"] };
        let worker_shards = *random.choice(choices).unwrap();
        let (seed, version) = (random.u32(..).to_string(), random.choice(Vec::from_iter(VERSIONS)));
        let variables = [
            SHORT_TIMEOUT,
            ("SUMCAST_WORKER_SHARDS", worker_shards),
            ("SUMCAST_WIRE", random.choice(["exact", "exact", "bf16"]).unwrap()),
            // Slices are copied, sent by `sendfile`, or also batched, according to it.
            ("SUMCAST_LINK_RATE", random.choice(["1G", "10G", "100G"]).unwrap()),
            ("SUMCAST_TEST_SEED", &seed),
        ];
        eprintln!("soak: {hosts:?} on servers {listed:?}, table {version:?}, {variables:?}");
        let short = Self {
            job: Job::spawn_on(&hosts, &servers.all[listed.clone()], &variables),
            hosts,
            has_worker_shards: worker_shards != "off",
            trusted: listed.filter(|&server| servers.is_sound(server)).collect(),
            victim: None,
        };
        world.note("jobs", 1);
        short.job.begin_connect(version.unwrap());
        short.collect(world)
    }

    pub fn distrust(&mut self, server: usize) {
        self.trusted.retain(|&trusted| trusted != server);
    }

    /// Ends its load, in one way or the other.
    pub fn break_or_stop(&mut self, world: &mut World) {
        let rank = world.random.usize(..self.hosts.len());
        let (fault, name) = match world.random.u8(..40) {
            0..3 => (Fault::Killed, "ranks killed"),
            3 => (Fault::Frozen, "ranks frozen"),
            4 => (Fault::Unplugged, "ranks cut off"),
            _ => return self.job.ranks[0].order(&Order::Stop),
        };
        if self.hosts.len() == 1 {
            return self.job.ranks[0].order(&Order::Stop);
        }
        eprintln!("soak: rank {rank} on {}", self.hosts[rank].ip);
        match fault {
            Fault::Killed => self.job.ranks[rank].signal(SIGKILL),
            Fault::Frozen => self.job.ranks[rank].signal(SIGSTOP),
            Fault::Unplugged => world.network.unplug(self.hosts[rank]),
        }
        world.note(name, 1);
        self.victim = Some((rank, fault));
    }

    /// Waits for every rank's outcome, and returns the job if it goes on.
    pub fn collect(self, world: &mut World) -> Option<Self> {
        if let Some((victim, fault)) = self.victim {
            self.await_blame(world, victim, fault);
        } else {
            let outcomes = self.job.ranks.iter().map(|rank| rank.outcome().0);
            let failures: Vec<_> = outcomes.filter_map(Result::err).collect();
            if failures.is_empty() {
                return Some(self);
            }
            assert!(self.may_lack_servers(), "a job failed with all its ranks: {failures:?}");
            failures.iter().for_each(|failure| assert_mentions(&failure.warning, &["server"]));
            world.note("jobs without worker shards that lost every server", 1);
        }
        self.count_rounds(world);
        None
    }

    /// Closes in good order, or has all its ranks killed at once.
    pub fn leave(self, world: &mut World) {
        if world.random.bool() {
            self.job.run(&Order::Unload);
        }
        self.count_rounds(world);
    }

    fn await_blame(&self, world: &World, victim: usize, fault: Fault) {
        let ranks = &self.job.ranks;
        for rank in (0..ranks.len()).filter(|&rank| rank != victim) {
            let warning = ranks[rank].failure().0.warning;
            let other_cause = self.may_lack_servers() && warning.contains("server");
            assert!(warning.contains(&format!("rank {victim}")) || other_cause, "{warning}");
        }
        match fault {
            Fault::Killed => return,
            Fault::Frozen => ranks[victim].signal(SIGCONT),
            Fault::Unplugged => world.network.plug(self.hosts[victim]),
        }
        // Back again, it must not take what is left for a result.
        ranks[victim].failure();
    }

    fn may_lack_servers(&self) -> bool {
        !self.has_worker_shards && self.trusted.is_empty()
    }

    fn count_rounds(&self, world: &mut World) {
        world.note("rounds checked", self.job.ranks[0].rounds());
    }
}
