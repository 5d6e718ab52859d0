//! While every process lives, the job lives: faults of the network, with both tables under load.

use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use sumcast_nccl_abi::tables::Status;

use crate::cluster;
use crate::support::*;

fn start(hosts: &[Host], servers: &[Server], variables: Variables) -> Job {
    let job = Job::start_on(hosts, servers, variables);
    job.connect_ring();
    job
}

/// No rank has given up on a server, and each is in use.
fn assert_unharmed(job: &Job, servers: &[Server]) {
    servers.iter().for_each(Server::await_traffic);
    job.end_load();
    job.assert_no_warning();
}

#[test]
#[ignore = "needs root"]
fn resets_of_every_connection_cost_no_server_and_a_drain_still_works() {
    let (_network, hosts, mut servers) = cluster::<3, 2>();
    let job = start(&hosts, &servers, &[]);
    let everyone = Vec::from_iter(hosts.into_iter().chain(servers.iter().map(|it| it.host)));
    everyone.iter().for_each(|host| assert!(host.reset_connections() > 0));
    job.begin_load();
    for host in everyone.iter().cycle().take(20) {
        host.reset_connections();
        job.await_progress();
    }
    assert_unharmed(&job, &servers);

    job.begin_load();
    servers[0].signal(Signal::SIGTERM);
    assert!(servers[0].restart().success(), "the job did not leave the server");
    job.end_load();
}

#[test]
#[ignore = "needs root"]
fn a_storm_of_resets_at_one_rank_bars_no_server() {
    for victim in [0, 2] {
        let (_network, hosts, servers) = cluster::<3, 2>();
        let job = start(&hosts, &servers, &[]);
        job.begin_load();
        assert!((0..40).map(|_| hosts[victim].reset_connections()).sum::<usize>() > 10);
        assert_unharmed(&job, &servers);
    }
}

#[test]
#[ignore = "needs root"]
fn corrupted_packets_change_no_result() {
    for encrypt in ["on", "off"] {
        let (mut network, variables) = (Network::new(), [("SUMCAST_ENCRYPT", encrypt)]);
        let (hosts, [host]) = (network.hosts::<3>(), network.hosts());
        let servers = [Server::on_with(host, &variables)];
        let job = start(&hosts, &servers, &variables);
        job.begin_load();
        for host in [hosts[0], hosts[2], host] {
            host.corrupt_packets();
            until("corruption", || (host.packets_harmed() >= 8).then_some(()));
            host.pass_packets();
        }
        job.end_load();
        let warnings = Vec::from_iter(job.ranks.iter().flat_map(Rank::warnings));
        assert!(!warnings.is_empty());
        warnings.iter().for_each(|warning| assert_mentions(warning, &["was corrupted"]));
    }
}

#[test]
#[ignore = "needs root"]
fn an_outage_of_most_of_the_peer_timeout_is_outlived() {
    let cut_off = [0, 2, 3].map(|victim| {
        let (network, hosts, servers) = cluster::<3, 1>();
        let job = start(&hosts, &servers, &[TIMED_TIMEOUT]);
        job.begin_load();
        let victim = hosts.get(victim).copied().unwrap_or(servers[0].host);
        (job, victim, servers, network)
    });
    cut_off.iter().for_each(|(_, victim, _, network)| network.unplug(*victim));
    sleep(TIMED_PEER_TIMEOUT * 3 / 4);
    cut_off.iter().for_each(|(_, victim, _, network)| network.plug(*victim));
    cut_off.iter().for_each(|(job, _, servers, _)| assert_unharmed(job, servers));
}

#[test]
#[ignore = "needs root"]
fn a_server_that_passes_only_small_packets_is_left_out_and_taken_back() {
    let (_network, hosts, servers) = cluster::<3, 2>();
    let job = start(&hosts, &servers, &[SHORT_TIMEOUT]);
    job.begin_load();
    servers[0].host.drop_large_packets();
    job.await_warning_of(&servers[0]);
    job.await_progress();
    servers[0].host.pass_packets();
    servers[0].await_traffic();
    job.end_load();
}

#[test]
#[ignore = "needs root"]
fn a_finished_send_arrives_although_its_process_exits_during_an_outage() {
    let (network, hosts, []) = cluster::<3, 0>();
    let job = start(&hosts, &[], &[]);
    job.ranks[1].order(&Order::Exchange);
    network.unplug(hosts[0]);
    job.ranks[0].order(&Order::SendAndExit);
    assert_eq!(job.ranks[0].reply(), Reply::Done);
    // What the kernel held is gone, so only a process that still lives can deliver it.
    sleep(Duration::from_millis(300));
    hosts[0].reset_connections();
    network.plug(hosts[0]);
    assert_eq!(job.ranks[1].reply(), Reply::Done);
}

#[test]
#[ignore = "needs root"]
fn the_net_table_names_a_killed_peer_at_once_and_a_cut_off_one_within_the_timeout() {
    for (is_killed, limit) in [(true, TIMED_PEER_TIMEOUT / 3), (false, TIMED_LIMIT)] {
        let (network, hosts, []) = cluster::<2, 0>();
        let job = start(&hosts, &[], &[TIMED_TIMEOUT]);
        job.run(&Order::Exchange);
        job.ranks[0].order(&Order::Exchange);
        if is_killed {
            job.ranks[1].signal(Signal::SIGKILL)
        } else {
            network.unplug(hosts[1])
        }
        let since = Instant::now();
        let (failure, time) = job.ranks[0].failure();
        assert_eq!(Status(failure.status), Status::REMOTE_ERROR, "{failure:?}");
        assert_mentions(&failure.warning, &[&hosts[1].ip.to_string()]);
        assert!(time - since <= limit, "{:?}: {failure:?}", time - since);
    }
}

#[test]
#[ignore = "needs root"]
fn a_slow_server_is_named_in_the_log_and_in_its_status() {
    let (_network, hosts, servers) = cluster::<3, 2>();
    servers[1].host.cap_sending("20mbit");
    let job = Job::start_on(&hosts, &servers, &[("SUMCAST_ADAPT", "on")]);
    job.begin_load();
    job.ranks[0].await_warning(&format!("server {} gets", servers[1].address));
    let share = || servers[1].status()["groups"][0]["share"].as_f64();
    until("a smaller share", || share().filter(|&share| share < 1.0));
    job.end_load();
}
