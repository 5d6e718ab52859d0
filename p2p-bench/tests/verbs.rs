//! The verbs backend on real verbs. `cargo xtask test rdma` runs these, on Soft-RoCE if need be.

#![allow(clippy::expect_used, clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "cli/support.rs"]
mod support;

use support::Job;

/// Emulation is slow.
const BRIEF: &str =
    "run --backends verbs --device cpu --duration 1ms --repeats 1 --timeout 300s --format json";

#[test]
#[ignore = "needs RDMA"]
fn every_operation_delivers_both_ways_with_more_in_flight_than_the_queues_hold() {
    let shapes = "--op-type write,read,send --direction both-ways --sizes 130 --batch-size 1,400";
    let outcome = Job::of(2, &format!("{BRIEF} {shapes} --iters 3")).run();
    assert_eq!(outcome.counts("verified"), ["verbs true 6"]);
}

mod soft_roce {
    use super::*;

    #[test]
    #[ignore = "needs RDMA"]
    fn a_block_past_the_devices_8_mib_is_cut_up_on_the_named_device() {
        let flags = format!("{BRIEF} --op-type send --sizes 8193K --iters 1 --ib-hca ^rxe0");
        let paths = Job::of(2, &flags).run().counts("path");
        assert_eq!(
            paths[0].matches("rxe1:1 with GID 1 (::ffff:10.79.0.2), RoCE v2").count(),
            2,
            "{paths:?}"
        );
    }

    #[test]
    #[ignore = "needs RDMA"]
    fn a_rank_that_has_its_host_to_itself_uses_every_listed_port() {
        let flags = format!("{BRIEF} --op-type write,read,send --sizes 8,70001 --ib-hca rxe0,rxe1");
        let mut job = Job::of(1, &flags);
        let elsewhere = ["unshare", "--uts", "sh", "-c", "hostname other && exec \"$@\"", "sh"];
        job.command
            .args([":", "-np", "1"])
            .args(elsewhere)
            .arg(support::BENCH)
            .args(flags.split(' '));
        let paths = job.run().counts("path");
        assert!(paths[0].ends_with(" 6"), "{paths:?}");
        assert_eq!(
            ["rxe0:1", "rxe1:1"].map(|port| paths[0].matches(port).count()),
            [2, 2],
            "{paths:?}"
        );
    }
}
