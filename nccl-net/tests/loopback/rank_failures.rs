//! A rank that dies, freezes, disagrees or is only late.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use sumcast_kernels::{DataType, ReduceOp};

use crate::support::*;

#[test]
fn a_killed_rank_fails_all_others_within_two_seconds() {
    let servers = Server::several(2);
    for (victim, count, variables) in
        [(0, 2, &[][..]), (2, 2, &[]), (0, 0, &[]), (3, 0, &[]), (1, 1, &[SERVERS_ONLY])]
    {
        let job = Job::start(4, &servers[..count], variables);
        job.begin_load();
        let since = Instant::now();
        job.ranks[victim].signal(Signal::SIGKILL);
        job.assert_all_blame(victim, since, Duration::from_secs(2));
    }
}

#[test]
fn a_forked_child_does_not_hide_its_ranks_death() {
    let servers = Server::several(1);
    for (victim, count) in [(0, 1), (2, 0)] {
        let job = Job::start(3, &servers[..count], &[]);
        job.run(&Order::Fork);
        job.begin_load();
        let since = Instant::now();
        job.ranks[victim].signal(Signal::SIGKILL);
        job.assert_all_blame(victim, since, Duration::from_secs(2));
    }
}

#[test]
fn a_rank_killed_between_operations_fails_the_next_one() {
    let job = Job::start(3, &Server::several(0), &[]);
    job.reduce([Work::f32_sum(1002)]);
    let since = Instant::now();
    job.ranks[2].signal(Signal::SIGKILL);
    job.ranks[..2].iter().for_each(|rank| rank.order(&Order::Reduce(vec![Work::f32_sum(1002)])));
    job.assert_all_blame(2, since, Duration::from_secs(2));
}

#[test]
fn a_frozen_rank_fails_all_others_within_the_peer_timeout() {
    let servers = Server::several(1);
    let frozen = [0, 2].map(|victim| {
        let job = Job::start(3, &servers, &[TIMED_TIMEOUT]);
        job.begin_load();
        job.ranks[victim].signal(Signal::SIGSTOP);
        (job, victim, Instant::now())
    });
    for (job, victim, since) in frozen {
        job.assert_all_blame(victim, since, TIMED_LIMIT);

        // Awake again, it must not take what is left for a result.
        job.ranks[victim].signal(Signal::SIGCONT);
        job.ranks[victim].failure();
    }
}

#[test]
fn a_late_rank_fails_nobody() {
    let servers = Server::several(1);
    let job = Job::start(3, &servers, &[SHORT_TIMEOUT]);
    // More than the sockets and credits hold, so the others stall in mid-send.
    let order = Order::Reduce(vec![Work::f32_sum(8 << 20)]);
    job.ranks[1..].iter().for_each(|rank| rank.order(&order));
    assert!(job.ranks[1].is_busy_for(3 * PEER_TIMEOUT));
    job.ranks[0].order(&order);
    job.finish();
    job.assert_no_warning();
}

#[test]
fn ranks_that_disagree_all_get_an_error() {
    let servers = Server::several(2);
    let usual = Work::f32_sum(1002);
    let cases = [
        (usual, Work::f32_sum(1003), ["1002", "1003"]),
        (usual, Work::f32_sum(0), ["1002", "0"]),
        (usual, Work::f32_sum(4_000_000), ["1002", "4000000"]),
        (Work::f32_sum(1 << 20), Work::f32_sum((1 << 20) + 1), ["1048576", "1048577"]),
        (usual, Work::new(DataType::I32, ReduceOp::Sum, 1002), ["f32", "i32"]),
        (usual, Work::new(DataType::F32, ReduceOp::Max, 1002), ["sum", "max"]),
    ];
    for (index, (usual, odd, words)) in cases.into_iter().enumerate() {
        for count in [0, 2] {
            let job = Job::start(3, &servers[..count], &[]);
            job.reduce([usual]);
            for (rank, process) in job.ranks.iter().enumerate() {
                process.order(&Order::Reduce(vec![if rank == index % 3 { odd } else { usual }]));
            }
            job.failures().iter().for_each(|failure| assert_mentions(&failure.warning, &words));
        }
    }
}
