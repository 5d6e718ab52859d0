//! Servers that are killed, frozen and restarted under a load whose every element is checked, in
//! place and out of place.

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use sumcast_nccl_abi::tables::Status;

use crate::support::*;

#[test]
fn a_killed_server_is_left_out_and_taken_back() {
    for variables in [&[][..], &[SERVERS_ONLY], &[("SUMCAST_WIRE", "bf16")]] {
        let mut servers = Server::several(2);
        let job = Job::start(3, &servers, variables);
        job.begin_load();
        for victim in [0, 1, 0] {
            servers[victim].signal(SIGKILL);
            job.await_warning_of(&servers[victim]);
            job.await_progress();
            servers[victim].restart();
            servers[victim].await_traffic();
        }
        job.end_load();
    }
}

#[test]
fn a_frozen_server_is_left_out_and_taken_back() {
    let servers = Server::several(2);
    let job = Job::start(3, &servers, &[SHORT_TIMEOUT]);
    job.begin_load();
    servers[0].signal(SIGSTOP);
    job.await_warning_of(&servers[0]);
    job.await_progress();
    servers[0].signal(SIGCONT);
    servers[0].await_traffic();
    job.end_load();
}

#[test]
fn a_job_whose_shares_and_sizes_change_outlives_a_server() {
    let servers = Server::several(3);
    // No loopback keeps this promise, so the job goes on trying other shares.
    let job = Job::start(3, &servers, &[("SUMCAST_ADAPT", "on"), ("SUMCAST_LINK_RATE", "400G")]);
    job.begin_load();
    until("another plan", || (servers[1].status()["groups"][0]["epoch"] != 0).then_some(()));
    servers[0].signal(SIGKILL);
    job.ranks[0].await_warning(&format!("without server {}", servers[0].address));
    job.await_progress();
    job.end_load();
}

#[test]
fn a_job_outlives_every_server() {
    let mut servers = Server::several(3);
    let job = Job::start(3, &servers, &[]);
    job.begin_load();
    servers.iter().for_each(|server| server.signal(SIGKILL));
    servers.iter().for_each(|server| job.await_warning_of(server));
    job.await_progress();
    servers[2].restart();
    servers[2].await_traffic();
    job.end_load();
}

#[test]
fn a_second_server_is_lost_during_recovery() {
    // The second freezes first, so it is still in the plan that follows the kill.
    for killed_too in [false, true] {
        let servers = Server::several(3);
        let job = Job::start(4, &servers, &[SHORT_TIMEOUT]);
        job.begin_load();
        servers[1].signal(SIGSTOP);
        servers[0].signal(SIGKILL);
        job.await_warning_of(&servers[0]);
        if killed_too {
            servers[1].signal(SIGKILL);
        }
        job.await_warning_of(&servers[1]);
        servers[2].await_traffic();
        job.end_load();
    }
}

#[test]
fn a_server_that_dies_between_operations_fails_none() {
    let servers = Server::several(1);
    let job = Job::start(2, &servers, &[]);
    job.reduce(Work::f32_sum(1 << 20).both_placements());
    servers[0].signal(SIGKILL);
    job.reduce(Work::f32_sum(1 << 20).both_placements());
    job.await_warning_of(&servers[0]);
}

#[test]
fn sigterm_allows_a_rolling_upgrade() {
    for variables in [&[][..], &[SERVERS_ONLY]] {
        let mut servers = Server::several(2);
        let job = Job::start(3, &servers, variables);
        job.begin_load();
        for server in &mut servers {
            server.signal(SIGTERM);
            assert!(server.restart().success());
            server.await_traffic();
        }
        job.end_load();
    }
}

#[test]
fn with_worker_shards_off_and_no_server_left_every_rank_gets_a_clear_error() {
    let servers = Server::several(2);
    let job = Job::start(3, &servers, &[SERVERS_ONLY]);
    job.begin_load();
    servers[0].signal(SIGKILL);
    job.await_progress();
    servers[1].signal(SIGKILL);
    for failure in job.failures() {
        assert_eq!(Status(failure.status), Status::REMOTE_ERROR);
        let last = servers[1].address.to_string();
        assert_mentions(&failure.warning, &[&last, "SUMCAST_WORKER_SHARDS"]);
    }
}

#[test]
fn without_failover_a_lost_server_is_an_error_on_every_rank() {
    let servers = Server::several(2);
    let job = Job::start(3, &servers, &[("SUMCAST_FAILOVER", "off")]);
    job.begin_load();
    servers[0].signal(SIGKILL);
    for failure in job.failures() {
        assert_mentions(&failure.warning, &[&servers[0].address.to_string()]);
    }
}
