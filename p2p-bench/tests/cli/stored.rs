//! What release 0.1.0 wrote, in tests/v1, and the plan that it ran.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::stand_ins::StandIns;
use crate::support::{Job, assert_keeps, local, read_json};

const V1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/v1");

fn stored(name: &str) -> Value {
    read_json(&Path::new(V1).join(name))
}

#[test]
fn old_results_are_drawn_and_compared_with_nothing_lost() {
    for benchmark in ["run", "matrix", "allreduce"] {
        let (out, old) = (tempfile::tempdir().unwrap(), format!("{V1}/{benchmark}"));
        let (folder, file) = (out.path().to_str().unwrap(), out.path().join("p2p_run.json"));
        fs::copy(format!("{old}/p2p_run.json"), &file).unwrap();
        for command in [["report", "--output-dir", folder], ["compare", &old, folder]] {
            let outcome = local(&command);
            assert!(outcome.succeeded, "{outcome:#?}");
        }
        assert!(out.path().join("p2p_comparison.png").exists());
        assert_keeps(&read_json(&file), &stored(&format!("{benchmark}/p2p_run.json")));
    }
    let metrics = local(&["compare", &format!("{V1}/run/p2p_metrics.json"), &format!("{V1}/run")]);
    assert!(metrics.stdout.contains("6 figures: 0 worse"), "{metrics:#?}");
}

#[test]
fn an_old_plan_measures_the_same_points() {
    let mut job = Job::of(2, "run --format json");
    job.command.arg(format!("{V1}/plan.toml"));
    let (today, stored) = (job.run().json(), stored("run/p2p_run.json"));
    assert_keeps(&today["settings"], &stored["settings"]);
    for row in 0..2 {
        for field in ["backend", "size_bytes", "batch_size", "operation", "memory", "direction"] {
            assert_eq!(today["rows"][row][field], stored["rows"][row][field]);
        }
    }
}

#[test]
fn allreduces_json_has_the_old_fields() {
    let today = Job::new(2, "--backend mpi -b 4K -e 4K --format json").run().json();
    let stored = stored("allreduce/stdout.json");
    assert_eq!(today["format_version"], stored["format_version"]);
    for part in ["", "/backends/0", "/backends/0/rows/0", "/backends/0/rows/0/out_of_place"] {
        for name in stored.pointer(part).unwrap().as_object().unwrap().keys() {
            assert!(today.pointer(&format!("{part}/{name}")).is_some(), "{part}/{name}");
        }
    }
}

#[test]
fn an_engine_that_was_installed_then_still_loads() {
    let engines = StandIns::new();
    fs::copy(format!("{V1}/engine.json"), engines.path().join("mooncake/engine.json")).unwrap();
    let list = local(&["list", "--engine-dir", engines.path().to_str().unwrap()]);
    assert!(list.stdout.contains("mooncake-transfer-engine-non-cuda 0.3.13"), "{list:#?}");
}
