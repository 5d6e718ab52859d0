//! What release 0.1.0 wrote, in tests/v1: its profiles, a report, and a node before and after `apply`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use serde_json::Value;

use crate::support::{Tree, run};

const V1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/v1");
const JOURNAL: &str = "var/lib/node-setup/journal.json";

/// git keeps no owners, modes or empty folders, so those and the links come from the journal.
fn applied() -> Tree {
    let tree = Tree::empty();
    run(Command::new("cp").arg("-r").arg(format!("{V1}/applied/.")).arg(tree.path(""))).ok();
    let own = fs::metadata(tree.path(JOURNAL)).unwrap();
    let journal = tree.read(JOURNAL).replace("\"uid\": 0", &format!("\"uid\": {}", own.uid()));
    tree.write(JOURNAL, journal.replace("\"gid\": 0", &format!("\"gid\": {}", own.gid())));

    let journal: Value = serde_json::from_str(&journal).unwrap();
    for step in journal["steps"].as_array().unwrap() {
        let (path, after) = (&step["path"].as_str().unwrap()[1..], &step["after"]);
        match after["kind"].as_str().unwrap() {
            "folder" => fs::create_dir_all(tree.path(path)).unwrap(),
            "link" => tree.link(path, after["target"].as_str().unwrap()),
            _ => {}
        }
        if let Some(mode) = after["mode"].as_u64() {
            fs::set_permissions(tree.path(path), Permissions::from_mode(mode as u32)).unwrap();
        }
    }
    tree
}

#[test]
fn a_node_is_rolled_back_from_its_old_journal_even_after_another_apply() {
    for applies_again in [false, true] {
        let tree = applied();
        if applies_again {
            tree.run(&["apply", "--no-packages"]).ok();
        }
        tree.run(&["rollback"]).ok();
        run(Command::new("diff").arg("-r").arg(format!("{V1}/before/etc")).arg(tree.path("etc")))
            .ok();
    }
}

#[test]
fn old_specs_are_planned() {
    for profile in ["h100", "b300", "clustermax"] {
        let spec = format!("{V1}/{profile}.toml");
        let plan = Tree::with_hardware(4).run(&["plan", "--no-packages", "--spec", &spec]).ok();
        assert!(plan.contains("/etc/security/limits.d/"), "{plan}");
    }
}

#[test]
fn an_old_report_is_compared() {
    let (tree, report) = (Tree::empty(), format!("{V1}/check.json"));
    let text = fs::read_to_string(&report).unwrap();
    tree.write("other.json", text.replace("node1", "node2").replace("\"pass\"", "\"fail\""));
    let comparison = tree.run(&["compare", &report, "other.json"]).stdout;
    assert!(comparison.contains("gpu.count") && comparison.contains("node1: pass"), "{comparison}");
}
