use std::io::Read;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Run, assert_has, eventually, program};

const MIB: f64 = 1_048_576.0;

#[test]
fn servers_move_the_gradient_once_and_round_once() {
    let mut demo = program("demo --size 1M --rounds 3 --format json");
    let report = demo.env("SUMCAST_SERVERS", "ignored:0").env("SUMCAST_TOKEN", "ignored").json();
    assert_eq!(report["verified_elements"], 4 * 3 * (1 << 18));
    assert_eq!(report["ring_bytes_each_way"], 3 << 19);
    for direction in ["sent_bytes", "received_bytes"] {
        let gradients = report[format!("plain_{direction}")].as_f64().unwrap() / MIB;
        assert!((1.0..1.05).contains(&gradients), "{report}");
        assert!((0.3..0.7).contains(&(report[direction].as_f64().unwrap() / MIB)), "{report}");
    }
    // Rounding to 8 bits once leaves about 1.7e-3, and each further hop adds to it.
    let error = |name: &str| report["bf16_relative_error"][name].as_f64().unwrap();
    assert!((1.5e-3..2e-3).contains(&error("sumcast")), "{report}");
    assert!((2.3e-3..3e-3).contains(&error("ring")), "{report}");
}

#[test]
fn worker_shards_cost_a_rings_bytes_and_the_bf16_wire_half() {
    for (flags, expected) in [("--servers 0", 1.5), ("--servers 2", 1.2), ("--wire e8m2", 0.5)] {
        let report = program(&format!("demo --size 1M --rounds 8 --format json {flags}")).json();
        let gradients = report["plain_sent_bytes"].as_f64().unwrap() / MIB;
        assert!((gradients / expected - 1.0).abs() < 0.05, "{report}");
    }
}

#[test]
fn the_share_of_the_servers_counts_no_headers() {
    for wire in ["exact", "bf16"] {
        let demo = format!("demo --workers 3 --size 64 --rounds 20 --wire {wire} --format json");
        let share = program(&demo).json()["share_on_servers"].as_f64().unwrap();
        assert_eq!(share, 1.0);
    }
}

#[test]
fn the_text_says_what_the_rate_means_and_nothing_else_is_printed() {
    let printed = program("demo --workers 2 --servers 1 --size 4008 --rounds 1").exits(0);
    assert_has(&printed.stdout, &["all 2004 elements", "not a network", "ring"]);
    assert_eq!(printed.stderr, "");
}

#[test]
fn the_workers_outlive_a_killed_server() {
    let printed =
        program("demo --workers 3 --servers 1 --size 1M --rounds 1 --kill-server").exits(0);
    assert_has(&printed.stdout, &["the next 786432 are right"]);
    assert_has(&printed.stderr, &["warning: group ", "going on without"]);
    assert_has(&program("demo --servers 0 --kill-server").exits(1).stderr, &["raise --servers"]);
}

#[test]
fn a_gradient_past_the_memory_is_refused() {
    assert_has(&program("demo --size 1P").exits(1).stderr, &["8 PiB", "lower --size"]);
}

#[test]
fn no_process_outlives_an_interrupted_demo() {
    // A shell's background jobs ignore SIGINT. With a handler here, our children do not inherit that.
    let always = std::sync::Arc::new(true.into());
    signal_hook::flag::register_conditional_default(Signal::SIGINT as i32, always).unwrap();
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let mut command = program("demo --workers 2 --size 4K --rounds 4000000000");
        let mut demo = command.stderr(Stdio::piped()).spawn().unwrap();
        let children = format!("/proc/{0}/task/{0}/children", demo.id());
        eventually("2 servers and 2 workers", || {
            (std::fs::read_to_string(&children).ok()?.split_whitespace().count() == 4).then_some(())
        });
        kill(Pid::from_raw(demo.id() as i32), signal).unwrap();
        assert!(!demo.wait().unwrap().success());

        // All of them share the demo's stderr, so it ends only with the last.
        let mut stderr = demo.stderr.take().unwrap();
        let reader = std::thread::spawn(move || stderr.read_to_end(&mut Vec::new()));
        eventually("the last process end", || reader.is_finished().then_some(()));
    }
}
