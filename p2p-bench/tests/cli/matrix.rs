//! `matrix` on one host. xtask's tests run it over capped links, where it must name the slow one.

use std::collections::BTreeSet;
use std::fs;

use crate::stand_ins::StandIns;
use crate::support::{Job, QUICK, read_json};

#[test]
fn every_link_is_measured_each_way_in_about_as_many_rounds_as_ranks() {
    for backend in ["tcp", "mpi"] {
        let out = tempfile::tempdir().unwrap();
        let flags = format!("matrix --backend {backend} --size 4K --threshold 0 {QUICK}");
        let outcome = Job::of(5, &flags).output_dir(out.path()).run();
        assert!(
            outcome.succeeded && outcome.stdout.contains("No node or link is slow"),
            "{outcome:#?}"
        );
        assert_eq!(outcome.stderr.matches(" round ").count(), 5);
        let saved = read_json(&out.path().join("p2p_run.json"));
        let links = saved["rows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| ["from_rank", "to_rank"].map(|end| it[end].as_u64()));
        assert_eq!(links.filter(|[from, to]| from != to).collect::<BTreeSet<_>>().len(), 20);
        let page = fs::read_to_string(out.path().join("p2p_report.html")).unwrap();
        assert!(
            page.contains("Median round trip at 8 B") && page.matches("<rect").count() > 2 * 20
        );
    }
}

#[test]
fn a_rank_that_cannot_send_is_named_and_stops_no_other() {
    let stand_ins = StandIns::new();
    let flags = format!("matrix --backend mooncake --size 1K --threshold 0 {QUICK}");
    let mut job = stand_ins.equip(Job::of(2, &flags)).env("FAULT", "none");
    job.command
        .args([":", "-np", "1", "env", "FAULT=crash", crate::support::BENCH])
        .args(flags.split(' '));
    let outcome = job.run();
    outcome.assert_fails_with("2 of 6 links failed");
    assert!(outcome.stdout.contains("(rank 2) sends nothing at all"), "{outcome:#?}");
}
