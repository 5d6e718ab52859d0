//! A job of random shape, which may lose a rank.

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use sumcast_nccl_abi::loader::VERSIONS;

use super::World;
use super::fleet::{Fleet, SERVERS};
use crate::support::*;

pub const MOST_RANKS: usize = 6;

pub struct Tenant {
    pub job: Job,
    hosts: Vec<Host>,
    has_worker_shards: bool,
    /// Those of its servers that have been sound throughout its life.
    trusted: Vec<usize>,
    victim: Option<(usize, Harm)>,
}

#[derive(Clone, Copy)]
enum Harm {
    Killed,
    Frozen,
    Unplugged,
}

impl Tenant {
    /// Returns none if the job is rightly refused.
    pub fn arrive(world: &mut World, slot: &[Host], fleet: &Fleet) -> Option<Self> {
        let random = &mut world.random;
        let hosts = slot[..random.usize(1..=slot.len())].to_vec();
        // Every other job has the survivor.
        let first = if random.bool() { 0 } else { random.usize(..=SERVERS) };
        let servers = first..random.usize((first + 1).min(SERVERS)..=SERVERS);
        let choices = if servers.is_empty() { &["on"][..] } else { &["auto", "on", "off"] };
        let worker_shards = *random.choice(choices).unwrap();
        let (seed, version) = (random.u32(..).to_string(), random.choice(Vec::from_iter(VERSIONS)));
        let variables = [
            SHORT_TIMEOUT,
            ("SUMCAST_WORKER_SHARDS", worker_shards),
            ("SUMCAST_WIRE", random.choice(["exact", "exact", "bf16"]).unwrap()),
            // Slices are copied, lent, or lent and batched, according to it.
            ("SUMCAST_LINK_RATE", random.choice(["1G", "10G", "100G"]).unwrap()),
            ("SUMCAST_TEST_SEED", &seed),
        ];
        eprintln!("soak: {hosts:?} on servers {servers:?}, table {version:?}, {variables:?}");
        let tenant = Self {
            job: Job::spawn_on(&hosts, &fleet.servers[servers.clone()], &variables),
            hosts,
            has_worker_shards: worker_shards != "off",
            trusted: servers.filter(|&server| fleet.is_sound(server)).collect(),
            victim: None,
        };
        world.note("jobs", 1);
        tenant.job.begin_connect(version.unwrap());
        tenant.collect(world)
    }

    pub fn distrust(&mut self, server: usize) {
        self.trusted.retain(|&trusted| trusted != server);
    }

    /// Ends its load, in one way or the other.
    pub fn harm_or_stop(&mut self, world: &mut World) {
        let rank = world.random.usize(..self.hosts.len());
        let (harm, name) = match world.random.u8(..40) {
            0..3 => (Harm::Killed, "ranks killed"),
            3 => (Harm::Frozen, "ranks frozen"),
            4 => (Harm::Unplugged, "ranks cut off"),
            _ => return self.job.ranks[0].order(&Order::Stop),
        };
        if self.hosts.len() == 1 {
            return self.job.ranks[0].order(&Order::Stop);
        }
        eprintln!("soak: rank {rank} on {}", self.hosts[rank].ip);
        match harm {
            Harm::Killed => self.job.ranks[rank].signal(SIGKILL),
            Harm::Frozen => self.job.ranks[rank].signal(SIGSTOP),
            Harm::Unplugged => world.network.unplug(self.hosts[rank]),
        }
        world.note(name, 1);
        self.victim = Some((rank, harm));
    }

    /// Waits for every rank's outcome, and returns the job if it goes on.
    pub fn collect(self, world: &mut World) -> Option<Self> {
        if let Some((victim, harm)) = self.victim {
            self.await_blame(world, victim, harm);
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

    fn await_blame(&self, world: &World, victim: usize, harm: Harm) {
        let ranks = &self.job.ranks;
        for rank in (0..ranks.len()).filter(|&rank| rank != victim) {
            let warning = ranks[rank].failure().0.warning;
            let other_cause = self.may_lack_servers() && warning.contains("server");
            assert!(warning.contains(&format!("rank {victim}")) || other_cause, "{warning}");
        }
        match harm {
            Harm::Killed => return,
            Harm::Frozen => ranks[victim].signal(SIGCONT),
            Harm::Unplugged => world.network.plug(self.hosts[victim]),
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
