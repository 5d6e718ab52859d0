//! Sumcast's built plugin through its C tables, with a real server.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use crate::support::{Job, Outcome, Server};

const EXACT: &str = "--backend plugin --expect left-fold -n 1 -w 0 --format json";

#[track_caller]
fn assert_all_right(outcome: &Outcome, rows: usize) {
    assert_eq!(outcome.rows().len(), rows);
    for row in outcome.rows() {
        assert!(row["out_of_place"]["wrong"] == 0 && row["in_place"]["wrong"] == 0, "{row}");
    }
}

#[test]
fn every_type_and_operation_on_every_abi_version() {
    let server = Server::start();
    for (abi, ranks) in [(6, 2), (7, 1), (8, 3), (9, 2), (10, 5), (11, 4), (12, 8)] {
        let before = server.bytes_received();
        // 1002 of the widest elements, in two unequal calls.
        let flags = format!("{EXACT} --abi {abi} -d all -o all -e 8016 --chunk 5001");
        let outcome = Job::new(ranks, &flags).through(&server.address).run();
        assert_all_right(&outcome, 48);
        let detail = outcome.json()["backends"][0]["detail"].to_string();
        assert!(detail.contains(&format!("CollNet v{abi} ")), "{detail}");
        assert!(ranks == 1 || server.bytes_received() - before >= ranks as u64 * 48 * 2 * 8016);
    }
}

#[test]
fn one_element_to_64_mib_in_one_call() {
    let server = Server::start();
    let flags = format!("{EXACT} -b 4 -e 64M -f 256 --chunk 64M");
    assert_all_right(&Job::new(2, &flags).through(&server.address).run(), 4);
}

#[test]
fn a_window_larger_than_the_plugins_on_worker_shards() {
    let flags = format!("{EXACT} -e 1M --chunk 4K --window 200");
    assert_all_right(&Job::new(3, &flags).with_plugin().env("NCCL_DEBUG", "INFO").run(), 1);
}

/// The bf16 wire stands in for a faulty plugin: its sums are close to the exact ones, but not them.
#[test]
fn wrong_elements_are_counted_and_fail_the_run() {
    let run = |expect: &str| {
        let flags = format!("--backend plugin --expect {expect} -e 80000 -n 1 -w 0 --format json");
        Job::new(3, &flags).with_plugin().env("SUMCAST_WIRE", "bf16").run()
    };
    assert_all_right(&run("bf16-wire"), 1);
    assert_all_right(&run("any-order"), 1);
    let outcome = run("left-fold");
    outcome.assert_fails_with("of 20000 elements are wrong");
    let wrong = outcome.json()["backends"][0]["rows"][0]["in_place"]["wrong"].as_u64().unwrap();
    assert!((50_000..=60_000).contains(&wrong), "{wrong}");
}

#[test]
fn a_plugin_that_cannot_connect_costs_only_its_own_rows() {
    let job = Job::new(2, "-e 1K -n 1 --format json").with_plugin();
    let outcome = job.env("SUMCAST_WIRE", "morse").run();
    outcome.assert_fails_with("SUMCAST_WIRE");
    let backends = &outcome.json()["backends"];
    assert!(backends[0]["error"].is_string() && backends[1]["error"].is_null());
    assert_eq!(backends[1]["rows"][0]["size_bytes"], 1024);
    Job::new(2, "--backend plugin --net-device 99")
        .with_plugin()
        .run()
        .assert_fails_with("--net-device 99");
}

#[test]
fn losing_the_only_server_ends_the_run_with_its_name() {
    let mut server = Server::start();
    let mut job = Job::new(2, "--backend plugin -b 4K -e 32M -i 4K").through(&server.address);
    let mut mpirun = job.command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(mpirun.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| !line.unwrap().starts_with('#')));
    server.kill();
    Outcome::from(mpirun.wait_with_output().unwrap()).assert_fails_with(&server.address);
}

#[test]
fn a_stuck_call_ends_at_the_timeout() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let job = Job::new(2, "--backend plugin -e 1K -T 2s")
        .through(&silent.local_addr().unwrap().to_string());
    let outcome = job.env("SUMCAST_PEER_TIMEOUT", "600s").run();
    assert!(
        !outcome.succeeded && outcome.stderr.contains("after 2s: raise --timeout"),
        "{outcome:#?}"
    );
}
