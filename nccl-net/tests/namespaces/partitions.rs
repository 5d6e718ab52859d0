//! Ranks and servers that are cut off.

use std::time::Instant;

use crate::cluster;
use crate::support::*;

#[test]
#[ignore = "needs root"]
fn a_cut_off_rank_fails_all_ranks_within_the_peer_timeout() {
    let cut_off = [0, 2].map(|victim| {
        let (network, hosts, servers) = cluster::<3, 2>();
        let job = Job::start_on(&hosts, &servers, &[TIMED_TIMEOUT]);
        job.begin_load();
        network.unplug(hosts[victim]);
        (job, victim, Instant::now(), servers, network)
    });
    for (job, victim, since, _servers, _network) in cut_off {
        job.assert_all_blame(victim, since, TIMED_LIMIT);
        job.ranks[victim].failure();
    }
}

#[test]
#[ignore = "needs root"]
fn a_server_cut_off_from_all_ranks_is_left_out_and_taken_back() {
    let (network, hosts, servers) = cluster::<3, 2>();
    let job = Job::start_on(&hosts, &servers, &[SHORT_TIMEOUT]);
    job.begin_load();
    network.unplug(servers[0].host);
    job.await_warning_of(&servers[0]);
    job.await_progress();
    network.plug(servers[0].host);
    servers[0].await_traffic();
    job.end_load();
}

#[test]
#[ignore = "needs root"]
fn a_server_cut_off_from_one_rank_is_left_out_by_all_and_taken_back() {
    for (victim, variables) in [(0, &[SHORT_TIMEOUT][..]), (2, &[SHORT_TIMEOUT, SERVERS_ONLY])] {
        let (network, hosts, servers) = cluster::<3, 2>();
        let job = Job::start_on(&hosts, &servers, variables);
        job.begin_load();
        network.sever(hosts[victim], servers[1].host);
        job.await_warning_of(&servers[1]);
        job.await_progress();
        network.mend(hosts[victim], servers[1].host);
        servers[1].await_traffic();
        job.end_load();
    }
}

#[test]
#[ignore = "needs root"]
fn a_job_outlives_the_partition_of_every_server() {
    let (network, hosts, servers) = cluster::<3, 2>();
    let job = Job::start_on(&hosts, &servers, &[SHORT_TIMEOUT]);
    job.begin_load();
    network.unplug(servers[0].host);
    network.sever(hosts[1], servers[1].host);
    servers.iter().for_each(|server| job.await_warning_of(server));
    job.end_load();
}

#[test]
#[ignore = "needs root"]
fn all_ranks_connect_without_a_server_that_one_cannot_reach() {
    let (network, hosts, servers) = cluster::<3, 2>();
    network.sever(hosts[1], servers[0].host);
    let job = Job::start_on(&hosts, &servers, &[SHORT_TIMEOUT, SERVERS_ONLY]);
    job.await_warning_of(&servers[0]);
    job.reduce(Work::f32_sum(1 << 20).both_placements());
    assert_eq!(servers[0].total("bytes_received"), 0);
    assert_eq!(servers[1].total("bytes_received"), 3 * 2 * (4 << 20));
}

#[test]
#[ignore = "needs root"]
fn no_rank_connects_when_one_cannot_reach_the_only_server() {
    let (network, hosts, servers) = cluster::<3, 1>();
    network.sever(hosts[2], servers[0].host);
    for failure in Job::spawn_on(&hosts, &servers, &[SHORT_TIMEOUT, SERVERS_ONLY]).refused() {
        assert_mentions(&failure.warning, &[&servers[0].address.to_string(), "rank 2"]);
    }
}

#[test]
#[ignore = "needs root"]
fn no_rank_connects_when_one_cannot_reach_rank_0() {
    let (network, hosts, []) = cluster::<3, 0>();
    network.sever(hosts[0], hosts[2]);
    for failure in Job::spawn_on(&hosts, &[], &[SHORT_TIMEOUT]).refused() {
        assert_mentions(&failure.warning, &["rank 0"]);
    }
}

#[test]
#[ignore = "needs root"]
fn all_ranks_connect_without_the_worker_shards_that_one_cannot_reach() {
    let (network, hosts, []) = cluster::<3, 0>();
    network.sever(hosts[1], hosts[2]);
    let job = Job::start_on(&hosts, &[], &[SHORT_TIMEOUT]);
    job.ranks[0].await_warning("without the worker shard of rank");
    job.reduce(Work::f32_sum(1 << 20).both_placements());
}

#[test]
#[ignore = "needs root"]
fn a_host_that_loses_large_packets_is_named_on_every_rank_before_the_job_starts() {
    let (_network, hosts, servers) = cluster::<2, 2>();
    servers[1].host.drop_large_packets();
    let job = Job::start_on(&hosts, &servers, &[SHORT_TIMEOUT]);
    for rank in &job.ranks {
        rank.await_warning("MTU");
        assert_mentions(&rank.warnings().concat(), &[&servers[1].address.to_string()]);
    }
    job.reduce([Work::f32_sum(1 << 20)]);
    assert_eq!(servers[1].status()["totals"]["groups_admitted"], 0);

    let (_network, hosts, servers) = cluster::<3, 1>();
    hosts[2].drop_large_packets();
    for failure in Job::spawn_on(&hosts, &servers, &[SHORT_TIMEOUT]).refused() {
        assert_mentions(&failure.warning, &["rank 2", "MTU"]);
    }
}
