//! Between network namespaces: which NICs carry the bytes, and that no figure beats a capped link.

use std::process::{Command, Stdio};

use crate::support::{BENCH, Outcome, QUICK};

/// hosts.sh describes the hosts, and `setup` changes them.
fn run_on(hosts: &str, setup: &str, flags: &str) -> Outcome {
    let scratch = tempfile::tempdir().unwrap();
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/hosts.sh"));
    script.args([setup, hosts, BENCH, "--backends=tcp", "--format=json"]).args(flags.split(' '));
    script.env("TMPDIR", scratch.path()).stdin(Stdio::null()).output().unwrap().into()
}

#[test]
#[ignore = "needs root"]
fn neither_a_shapers_burst_nor_taking_turns_beats_the_link() {
    // Both directions share this bucket. Its burst is less than what a repeat's headers take.
    let setup = "ip -n h1 link set lo mtu 1500
                 tc -n h1 qdisc add dev lo root tbf rate 100mbit burst 8k latency 100ms";
    let outcome =
        run_on("h1:2", setup, "--sizes=1K,64K --direction=one-way,both-ways -n1 -w1 --repeats=3");
    assert_eq!(outcome.counts("direction"), ["tcp both-ways 2", "tcp one-way 2"]);
    for row in outcome.json()["rows"].as_array().unwrap() {
        assert!(row["gbps"].as_f64().unwrap() <= 0.1, "{row}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_named_nics_carry_the_bytes_though_the_routes_prefer_another() {
    for (list, carrier) in [("eth1", "eth1"), ("eth", "eth0+eth1")] {
        let shapes = "--sizes=5,2000001 --op-type=write,read --direction=both-ways";
        let outcome = run_on("h1,h2", "", &format!("--interface={list} {shapes} {QUICK}"));
        assert_eq!(outcome.counts("verified"), ["tcp true 4"]);
        assert_eq!(outcome.json()["rows"][1]["carrier"], carrier);
    }
    run_on("h1:2", "", "--interface=eth1").assert_fails_with("would never cross eth1");
}

#[test]
#[ignore = "needs root"]
fn a_path_that_drops_large_packets_gets_a_hint_at_the_mtu() {
    let setup = "tc qdisc add dev h2eth0 root tbf rate 1gbit burst 1000 latency 100ms";
    let outcome = run_on("h1,h2", setup, "--interface=eth0 --sizes=1M --timeout=8s");
    outcome.assert_fails_with("have the same MTU");
}
