//! Several groups in one process.

use nix::sys::signal::Signal::SIGKILL;

use crate::support::*;

/// As on a large host with a fast link.
const FAST: [(&str, &str); 2] = [("SUMCAST_LINK_RATE", "100G"), ("SUMCAST_THREADS", "8")];

fn add_group(job: &Job) {
    job.run(&Order::SetAside);
    job.connect(11);
}

#[test]
fn a_further_group_costs_one_thread_and_outlives_the_others() {
    let job = Job::spawn_on(&[Host::LOCAL; 2], &[], &FAST);
    // A joined thread stays listed for a moment.
    let unloaded = job.ranks[0].usage().threads;
    let await_threads = |count: usize| {
        until("the threads", || (job.ranks[0].usage().threads == unloaded + count).then_some(()));
    };
    for groups in 1..=4 {
        add_group(&job);
        await_threads(8 + 8 + groups);
    }
    // The last group fails with an operation in flight, on threads that the others still need.
    job.ranks[0].order(&Order::Abort(Work::f32_sum(1 << 18), 3));
    job.ranks[1].order(&Order::Abort(Work::f32_sum(1 << 18), 2));
    job.ranks[0].failure();
    let _ = job.ranks[1].outcome();
    for _ in 0..3 {
        job.run(&Order::TakeBack);
        job.reduce(Work::f32_sum(1_000_003).both_placements());
    }
    job.run(&Order::Unload);
    await_threads(0);
}

#[test]
fn an_idle_group_among_others_gets_new_buffers_and_goes_on() {
    let servers = Server::several(1);
    let job = Job::start(2, &servers, &FAST);
    add_group(&job);
    job.reduce([Work::f32_sum(1_000_003)]);
    let epochs = || {
        let groups = servers[0].status()["groups"].as_array().unwrap().clone();
        groups.iter().map(|group| group["epoch"].as_u64().unwrap()).sum::<u64>()
    };
    until("a new plan", || {
        std::thread::sleep(std::time::Duration::from_millis(250));
        (epochs() == 1).then_some(())
    });
    job.reduce(Work::f32_sum(1_000_003).both_placements());
    job.assert_no_warning();
}

#[test]
fn groups_that_connect_under_a_low_limit_on_open_files_all_outlive_their_servers() {
    let servers = Server::several(3);
    let job = Job::spawn_on(&[Host::LOCAL; 3], &servers, &FAST);
    job.run(&Order::LimitDescriptors(400));
    let mut groups = 0;
    let refusal = loop {
        job.begin_connect(11);
        let mut outcomes = Vec::from_iter(job.ranks.iter().map(|rank| rank.outcome().0));
        match outcomes.remove(0) {
            Ok(_) => groups += 1,
            Err(failure) => break failure.warning,
        }
        job.run(&Order::SetAside);
    };
    assert_mentions(&refusal, &["open files", "ulimit -n"]);
    assert!(groups >= 4, "only {groups} groups fit");
    servers.iter().for_each(|server| server.signal(SIGKILL));
    for _ in 0..groups {
        job.run(&Order::TakeBack);
        job.reduce([Work::f32_sum(300_007)]);
    }
}

#[test]
fn a_server_that_is_short_of_descriptors_refuses_and_the_job_goes_on() {
    let servers = Server::several(2);
    servers[0].limit_descriptors(36);
    let job = Job::start(3, &servers, &[]);
    job.await_warning_of(&servers[0]);
    job.ranks[0].await_warning("raise `ulimit -Hn` there");
    job.reduce([Work::f32_sum(300_007)]);
    assert_eq!(servers[0].total("groups_admitted"), 0);
}
