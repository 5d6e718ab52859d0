//! `run` with the native backends, and `list`.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::{EVERY_SHAPE, Job, local, read_json};

#[test]
fn with_no_arguments_every_available_backend_is_measured() {
    let outcome = Job::of(2, "").run();
    assert!(outcome.succeeded && outcome.stderr.contains("] 12/"), "{outcome:#?}");
    let lines: Vec<_> = outcome
        .stdout
        .lines()
        .map(|it| it.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    for start in [
        "tcp write host one-way ",
        "shm write host ",
        "mpi send host ",
        "Skipped nixl: it is not installed",
    ] {
        assert!(lines.iter().any(|line| line.starts_with(start)), "{start}: {outcome:#?}");
    }
    assert!(lines.iter().filter(|line| line.contains("host 64 MiB ")).count() >= 3, "{outcome:#?}");
}

#[test]
fn native_backends_deliver_every_shape() {
    let outcome = Job::quick(&format!("--backends tcp,shm,mpi {EVERY_SHAPE}")).run();
    assert_eq!(outcome.counts("verified"), ["mpi true 24", "shm true 24", "tcp true 24"]);
    for row in outcome.json()["rows"].as_array().unwrap() {
        let figure = |name: &str| row[name].as_f64().unwrap();
        let ways = if row["direction"] == "both-ways" { 2.0 } else { 1.0 };
        assert!(
            figure("transfers") >= 2.0 * 5.0 && figure("latency_samples") == ways * 5.0,
            "{row}"
        );
        assert!(
            0.0 < figure("latency_us") && figure("latency_us") <= figure("latency_p99_us"),
            "{row}"
        );
        assert!(
            figure("latency_p99_us") <= figure("latency_max_us") && figure("gb_s") > 0.0,
            "{row}"
        );
        assert!(
            figure("initiator_cpu_percent") > 0.0 && figure("bandwidth_spread_percent") >= 0.0,
            "{row}"
        );
    }
}

#[test]
fn tcp_copes_with_every_size_around_its_header_and_with_full_sockets() {
    let shapes = "--op-type write,read --direction both-ways --window 16";
    let outcome = Job::quick(&format!("--backends tcp --sizes 1,23,24,25,32,33,9M {shapes}")).run();
    assert_eq!(outcome.counts("path"), ["tcp TCP, lo 127.0.0.1 to lo 127.0.0.1 14"]);
    assert!(outcome.json()["rows"][6]["carrier"].as_str().unwrap().contains("lo"));
}

#[test]
fn a_flag_that_a_backend_cannot_honour_skips_it_with_the_reason() {
    let outcome = Job::quick("--backends shm,mpi,tcp --interface lo --sizes 8").run();
    assert_eq!(outcome.counts("operation"), ["tcp write 1"]);
    let shm = &outcome.json()["backends"][0];
    assert_eq!(
        json!([shm["status"], shm["notes"]]),
        json!(["skipped", ["it uses no network, and TCP was asked for"]])
    );
}

#[test]
fn a_named_backend_that_is_missing_fails_the_run_but_not_the_others() {
    let outcome = Job::quick("--backends nixl,shm --sizes 8").run();
    outcome.assert_fails_with("nixl: it is not installed; to install: p2p-bench install nixl");
    assert_eq!(outcome.json()["rows"][0]["backend"], "shm");
}

#[test]
fn a_run_that_is_cut_short_keeps_its_points() {
    let out = tempfile::tempdir().unwrap();
    let sizes: Vec<_> = (1..1000).map(|size| size.to_string()).collect();
    let mut job =
        Job::of(2, &format!("--backends tcp --sizes {}", sizes.join(","))).output_dir(out.path());
    let mut mpirun = job.command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let (sheet, deadline) =
        (out.path().join("p2p_results.csv"), Instant::now() + Duration::from_secs(300));
    while fs::read_to_string(&sheet).unwrap_or_default().lines().count() < 2 {
        assert!(Instant::now() < deadline && mpirun.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(20));
    }
    kill(Pid::from_raw(mpirun.id() as i32), Signal::SIGINT).unwrap();
    assert!(!mpirun.wait().unwrap().success());

    let saved = read_json(&out.path().join("p2p_run.json"));
    assert_eq!(json!([saved["is_complete"], saved["rows"][0]["size_bytes"]]), json!([false, 1]));
    assert!(local(&["report", "--output-dir", out.path().to_str().unwrap()]).succeeded);
    assert!(
        fs::read_to_string(out.path().join("p2p_report.html"))
            .unwrap()
            .contains("had not finished")
    );
}

#[test]
fn list_gives_each_backend_its_memory_or_a_remedy() {
    let list = local(&["list", "--format", "json"]).json();
    let entry = |name: &str| -> &Value {
        list["backends"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
    };
    assert_eq!(list["backends"].as_array().unwrap().len(), 11);
    assert_eq!(json!([entry("shm")["available"], entry("shm")["memory"]]), json!([true, ["host"]]));
    for engine in ["nixl", "mooncake", "uccl", "mori"] {
        assert!(
            entry(engine)["reason"]
                .as_str()
                .unwrap()
                .contains(&format!("p2p-bench install {engine}"))
        );
    }
    assert_eq!(Job::of(2, "list").run().stdout.matches("Can run").count(), 1);
}
