//! Jobs of random shape come and go while servers and ranks are killed, frozen and cut off.
//!
//! Ranks check every element, and every wait has a deadline. `cargo xtask soak` sets the seed and
//! the time. The seed fixes the jobs and the faults, but not what is in flight at each.

mod fleet;
mod tenant;
mod veteran;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use sumcast_kernels::{DataType, ReduceOp};
use sumcast_units::{format_size, parse_duration};

use self::fleet::{Fleet, SURVIVOR};
use self::tenant::{MOST_RANKS, Tenant};
use self::veteran::Veteran;
use crate::support::*;

/// How many jobs there can be at once, beside the veteran.
const JOB_SLOTS: usize = 3;
/// Pages that the allocator keeps, and stacks that have grown.
const MEMORY_SLACK: usize = 1 << 20;

pub struct World {
    pub network: Network,
    pub random: Rng,
    counts: BTreeMap<&'static str, u64>,
}

#[test]
#[ignore = "needs root"]
fn soak() {
    let seed = env::var("SUMCAST_TEST_SOAK_SEED").map_or(1, |seed| seed.parse().unwrap());
    let time = env::var("SUMCAST_TEST_SOAK_TIME").unwrap_or("15s".into());
    let time = parse_duration(&time).unwrap();
    let mut world =
        World { network: Network::new(), random: Rng::with_seed(seed), counts: BTreeMap::new() };
    let mut fleet = Fleet::start(&mut world);
    let slots: [[Host; MOST_RANKS]; JOB_SLOTS] = std::array::from_fn(|_| world.network.hosts());
    let veteran = Veteran::start(world.network.hosts(), &fleet);

    let unused = fleet.servers[SURVIVOR].footprint();
    Job::start_on(&slots[0], &fleet.servers[..=SURVIVOR], &[]).reduce([Work::f32_sum(1 << 20)]);
    let first = settled(&fleet.servers[SURVIVOR], unused);

    let mut tenants: [Option<Tenant>; JOB_SLOTS] = Default::default();
    let (start, mut minutes) = (Instant::now(), 0);
    while start.elapsed() < time {
        let slot = world.random.usize(..JOB_SLOTS);
        match tenants[slot].take() {
            Some(tenant) if world.random.u8(..3) == 0 => tenant.leave(&mut world),
            Some(tenant) => tenants[slot] = Some(tenant),
            None => tenants[slot] = Tenant::arrive(&mut world, &slots[slot], &fleet),
        }
        episode(&mut world, &mut fleet, &mut tenants, &veteran, &slots);
        if start.elapsed().as_secs() / 60 > minutes {
            minutes += 1;
            let memory = format_size(fleet.servers[SURVIVOR].footprint().memory as u64);
            println!("minute {minutes}: {} episodes, {memory}", world.counts["episodes"]);
        }
        // Idle jobs must notice faults too.
        thread::sleep(Duration::from_millis(world.random.u64(..1200)));
    }

    tenants.into_iter().flatten().for_each(|tenant| tenant.leave(&mut world));
    fleet.renew(&world);
    veteran.finish(&mut world, &fleet);
    let last = settled(&fleet.servers[SURVIVOR], unused);
    world.counts.iter().for_each(|(what, count)| println!("{count:>8} {what}"));
    println!("the surviving server: from {first:?} to {last:?}");
    assert!(last.memory <= first.memory + MEMORY_SLACK, "the server's memory has grown");
}

/// Puts every job under load, strikes, and waits until each has ended as it must.
fn episode(
    world: &mut World,
    fleet: &mut Fleet,
    tenants: &mut [Option<Tenant>],
    veteran: &Veteran,
    slots: &[[Host; MOST_RANKS]],
) {
    world.note("episodes", 1);
    veteran.job.order(&world.load());
    tenants.iter().flatten().for_each(|tenant| tenant.job.order(&world.load()));
    thread::sleep(Duration::from_millis(world.random.u64(..100)));

    for _ in 0..world.random.u8(..3) {
        let rank_hosts = [slots.as_flattened(), &veteran.hosts].concat();
        let server = fleet.harm_or_heal(world, &rank_hosts);
        tenants.iter_mut().flatten().for_each(|tenant| tenant.distrust(server));
    }
    tenants.iter_mut().flatten().for_each(|tenant| tenant.harm_or_stop(world));
    veteran.job.ranks[0].order(&Order::Stop);

    veteran.job.finish();
    tenants.iter_mut().for_each(|slot| *slot = slot.take().and_then(|job| job.collect(world)));
}

/// Waits until the server has no group, and the threads and descriptors that it had before any.
fn settled(server: &Server, unused: Footprint) -> Footprint {
    until("the server's groups to leave", || {
        server.status()["groups"].as_array().unwrap().is_empty().then_some(())
    });
    let counts = |footprint: &Footprint| (footprint.threads, footprint.descriptors);
    until(&format!("the server to return to {unused:?}"), || {
        Some(server.footprint()).filter(|now| counts(now) == counts(&unused))
    })
}

impl World {
    pub fn note(&mut self, what: &'static str, count: u64) {
        eprintln!("soak: {what} +{count}");
        *self.counts.entry(what).or_default() += count;
    }

    /// Sizes from nothing to 1 MiB, with each order of magnitude as likely as another.
    fn load(&mut self) -> Order {
        let random = &mut self.random;
        let works = (0..random.u8(1..4)).map(|_| {
            let data_type = random.choice(DataType::ALL).unwrap();
            let most = 1 << random.u8(..=20);
            let count = random.usize(..=most) / data_type.size();
            Work::new(data_type, random.choice(ReduceOp::ALL).unwrap(), count)
        });
        Order::LoadOf(works.collect())
    }
}
