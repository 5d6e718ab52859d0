//! Fuzz target: each kind of file that the checks read, on an otherwise healthy node.

#![allow(dead_code, reason = "the command-line tests use the rest of their trees")]

#[path = "../../tests/cli/support/healthy.rs"]
mod healthy;
#[path = "../../tests/cli/support/tree.rs"]
mod tree;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use self::tree::{Tree, compile_library};
use super::*;
use crate::root::Root;
use crate::{environment, inventory, spec};

/// With one GPU and its NICs, which makes a run quick.
fn small_node() -> Tree {
    let tree = healthy::healthy();
    for gpu in 1..8 {
        fs::remove_dir_all(tree.path(&format!("sys/devices/pci0000:{gpu}0"))).unwrap();
        for nic in [2 * gpu, 2 * gpu + 1] {
            fs::remove_dir_all(tree.path(&format!("sys/class/infiniband/mlx5_{nic}"))).unwrap();
        }
    }
    for link in fs::read_dir(tree.path("sys/bus/pci/devices")).unwrap() {
        let link = link.unwrap().path();
        if !link.exists() {
            fs::remove_file(link).unwrap();
        }
    }
    tree.write("etc/os-release", "ID=ubuntu\nVERSION_ID=\"24.04\"\nVERSION_CODENAME=noble\n");
    tree.write("etc/security/limits.conf", "* soft memlock unlimited\n@users - memlock 64\n");
    let report = fs::read_to_string(tree.path("smi.txt")).unwrap();
    tree.write("smi.txt", report.split_once("\n\n").unwrap().0);
    tree
}

/// One file for each name and content, by its path.
fn samples(tree: &Tree) -> BTreeMap<String, Vec<u8>> {
    let (mut kinds, mut ahead) = (BTreeMap::new(), vec![tree.folder.path().to_owned()]);
    while let Some(path) = ahead.pop() {
        if path.is_symlink() || path.ends_with("usr/bin") || path.ends_with(healthy::SPEC) {
            continue;
        } else if path.is_dir() {
            let entries = fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path());
            ahead.extend(std::collections::BTreeSet::from_iter(entries));
        } else {
            let name = path.strip_prefix(tree.folder.path()).unwrap().display().to_string();
            kinds.insert((path.file_name().unwrap().to_owned(), fs::read(&path).unwrap()), name);
        }
    }
    kinds.into_iter().map(|((_, content), name)| (name, content)).collect()
}

fn examine(root: &Path, spec: Spec) {
    let report = root.join("smi.txt");
    let Ok(node) = Node::new(Root::new(Some(root)).unwrap(), Some(&report)) else { return };
    let deadline = Instant::now() + Duration::from_secs(600);
    let context = Context { node, spec, saved_log: None, kernel_log: OnceLock::new(), deadline };
    let passive = CHECKS.iter().filter(|(id, _)| !covers("active", id));
    let rows = passive.map(|(id, check)| Row::new(id, check(&context))).collect();
    let report = Report::new(context.node.hostname(), rows, report::facts(&context));
    let text = report.to_string() + &report.prometheus();
    assert!(!text.contains(['\x1b', '\r']), "a file's control characters reach the terminal");
    environment::settings(&context.node, &context.spec);
    inventory::software(&context.node);
}

/// An input is a path, a line break and the content.
#[test]
fn node_files() {
    let tree = small_node();
    let files = samples(&tree);
    let seed = |(name, content): (&String, &Vec<u8>)| [name.as_bytes(), b"\n", content].concat();
    let takes = |input: &[u8]| {
        let mut parts = input.splitn(2, |&byte| byte == b'\n');
        let name = String::from_utf8_lossy(parts.next().unwrap());
        let Some(original) = files.get(&*name) else { return false };
        tree.write(&name, parts.next().unwrap_or_default());
        examine(tree.folder.path(), spec::load(&tree.path(healthy::SPEC)).unwrap());
        tree.write(&name, original);
        true
    };
    for seed in files.iter().map(seed) {
        assert!(takes(&seed));
        println!("seed: {seed:?}");
    }
    bolero::check!(name = "node_files").with_iterations(0).for_each(|input| _ = takes(input));
}
