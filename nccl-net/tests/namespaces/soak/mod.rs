//! Jobs of random shape come and go while servers and ranks are killed, frozen and cut off,
//! and connections are reset and corrupted.
//!
//! Ranks check every element, and every wait has a deadline. `cargo xtask soak` sets the seed and
//! the time. The seed fixes the jobs and the faults, but not what is in flight at each.

mod long_job;
mod servers;
mod short_job;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use sumcast_kernels::{DataType, ReduceOp};
use sumcast_units::{format_size, parse_duration};

use self::long_job::LongJob;
use self::servers::{SERVERS, SURVIVOR, Servers};
use self::short_job::{MOST_RANKS, ShortJob};
use crate::support::*;

/// How many jobs there can be at once, beside the long job.
const JOB_SLOTS: usize = 3;
/// Pages that the allocator keeps, and stacks that have grown.
const MEMORY_SLACK: usize = 1 << 20;
/// Each shard thread keeps room for the largest slice that it has reduced, and for its code.
const SCRATCH_BYTES: usize = 2 * (256 << 10);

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
    let mut servers = Servers::start(&mut world);
    let slots: [[Host; MOST_RANKS]; JOB_SLOTS] = std::array::from_fn(|_| world.network.hosts());
    let long = LongJob::start(world.network.hosts(), &servers);

    let unused = servers.all[SURVIVOR].footprint();
    Job::start_on(&slots[0], &servers.all[..=SURVIVOR], &[]).reduce([Work::f32_sum(1 << 20)]);
    let first = settled(&servers.all[SURVIVOR], unused);

    let mut jobs: [Option<ShortJob>; JOB_SLOTS] = Default::default();
    let (start, mut minutes) = (Instant::now(), 0);
    while start.elapsed() < time {
        let slot = world.random.usize(..JOB_SLOTS);
        match jobs[slot].take() {
            Some(short) if world.random.u8(..3) == 0 => short.leave(&mut world),
            Some(short) => jobs[slot] = Some(short),
            None => jobs[slot] = ShortJob::arrive(&mut world, &slots[slot], &servers),
        }
        episode(&mut world, &mut servers, &mut jobs, &long, &slots);
        if start.elapsed().as_secs() / 60 > minutes {
            minutes += 1;
            let memory = format_size(servers.all[SURVIVOR].footprint().memory as u64);
            println!("minute {minutes}: {} episodes, {memory}", world.counts["episodes"]);
        }
        // Idle jobs must notice faults too.
        thread::sleep(Duration::from_millis(world.random.u64(..1200)));
    }

    jobs.into_iter().flatten().for_each(|short| short.leave(&mut world));
    servers.renew(&world);
    long.finish(&mut world, &servers);
    let last = settled(&servers.all[SURVIVOR], unused);
    world.counts.iter().for_each(|(what, count)| println!("{count:>8} {what}"));
    println!("the surviving server: from {first:?} to {last:?}");
    let scratch = SCRATCH_BYTES * thread::available_parallelism().unwrap().get();
    assert!(last.memory <= first.memory + MEMORY_SLACK + scratch, "the server's memory has grown");
}

/// Puts every job under load, strikes, and waits until each has ended as it must.
fn episode(
    world: &mut World,
    servers: &mut Servers,
    jobs: &mut [Option<ShortJob>],
    long: &LongJob,
    slots: &[[Host; MOST_RANKS]],
) {
    world.note("episodes", 1);
    long.job.order(&world.load());
    jobs.iter().flatten().for_each(|short| short.job.order(&world.load()));
    thread::sleep(Duration::from_millis(world.random.u64(..100)));

    let rank_hosts = [slots.as_flattened(), &long.hosts].concat();
    let sound = (0..SERVERS).filter(|&index| servers.is_sound(index));
    let hosts = sound.map(|index| servers.all[index].host).chain(long.hosts);
    disturb(world, &Vec::from_iter(hosts.chain(slots.iter().flat_map(|slot| [slot[0], slot[1]]))));
    for _ in 0..world.random.u8(..3) {
        let server = servers.break_or_mend(world, &rank_hosts);
        jobs.iter_mut().flatten().for_each(|short| short.distrust(server));
    }
    jobs.iter_mut().flatten().for_each(|short| short.break_or_stop(world));
    long.job.ranks[0].order(&Order::Stop);

    long.job.finish();
    jobs.iter_mut().for_each(|slot| *slot = slot.take().and_then(|job| job.collect(world)));
}

/// A passing fault of the network, which no job may notice.
fn disturb(world: &mut World, hosts: &[Host]) {
    let host = *world.random.choice(hosts).unwrap();
    let pause = Duration::from_millis(world.random.u64(..PEER_TIMEOUT.as_millis() as u64 / 3));
    eprintln!("soak: disturbing {}", host.ip);
    match world.random.u8(..4) {
        0 => {
            host.corrupt_packets();
            thread::sleep(pause);
            world.note("packets corrupted", host.packets_harmed());
            host.pass_packets();
        }
        1 => {
            world.network.unplug(host);
            thread::sleep(pause);
            world.network.plug(host);
            world.note("short outages", 1);
        }
        _ => {
            let resets = (0..world.random.u8(1..6)).map(|_| host.reset_connections() as u64).sum();
            world.note("connections reset", resets);
        }
    }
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
