//! Fuzz targets: specs and journals, as far as `plan` takes them. They change nothing.

use std::fs;
use std::panic::AssertUnwindSafe;
use std::path::{Component, Path};

use tempfile::TempDir;

use super::entry::Entry;
use super::journal::{FOLDER, History, Journal, Lifetime};
use super::plan::foresee;
use crate::node::Node;
use crate::root::Root;
use crate::spec;

fn scratch_root() -> (TempDir, Root) {
    let folder = tempfile::tempdir().unwrap();
    let root = Root::new(Some(folder.path())).unwrap();
    fs::create_dir(root.resolve("/etc")).unwrap();
    fs::write(root.resolve("/etc/os-release"), "ID=ubuntu\nVERSION_ID=\"24.04\"\n").unwrap();
    fs::write(root.resolve("/etc/nccl.conf"), "NCCL_DEBUG=WARN\n").unwrap();
    (folder, root)
}

#[test]
fn specs() {
    let full = include_str!("../../tests/chroot/node.toml");
    let full = full.replace("@KEY@", &"0A".repeat(20)).replace("@PYXIS@", &"0a".repeat(32));
    let seeds = [include_str!("../../profiles/h100.toml"), &full].map(Vec::from);
    let (_folder, root) = scratch_root();
    let node = AssertUnwindSafe(Node::new(root, None).unwrap());
    let takes = |input: &[u8]| match spec::parse(&String::from_utf8_lossy(input)) {
        Ok(spec) => {
            let _ = foresee(&node, &spec, false).map(|summary| summary.to_string());
            true
        }
        Err(error) => {
            let error = error.to_string();
            assert!(error.starts_with("line ") || error.contains("format version"), "{error}");
            false
        }
    };
    for seed in seeds {
        assert!(takes(&seed));
        println!("seed: {seed:?}");
    }
    bolero::check!(name = "specs").with_iterations(0).for_each(|input| _ = takes(input));
}

/// A damaged journal must not lead a rollback out of the root, or to another file as its backup.
#[test]
fn journals() {
    let (_folder, root) = scratch_root();
    let mut journal = Journal::open(&root).unwrap();
    for (path, content) in [("/etc/nccl.conf", "a"), ("/opt/new/b", "b"), ("/etc/nccl.conf", "c")] {
        let entry = Entry::private_file(content.into());
        journal.change(Path::new(path), &entry, Lifetime::WhileWanted).unwrap();
    }
    let file = root.resolve(FOLDER).join("journal.json");
    let sound = fs::read_to_string(&file).unwrap();
    for (good, bad) in
        [("\"/opt", "\"lopt"), ("/opt/new", "/.."), ("content\": \"", "content\": \"/")]
    {
        fs::write(&file, sound.replace(good, bad)).unwrap();
        assert!(History::read(&root).is_err_and(|error| format!("{error:#}").contains("damaged")));
    }
    let takes = |input: &[u8]| {
        fs::write(&file, input).unwrap();
        let Ok(history) = History::read(&root) else { return false };
        for path in history.paths(None) {
            let is_plain = |part| matches!(part, Component::RootDir | Component::Normal(_));
            assert!(path.is_absolute() && path.components().all(is_plain), "{path:?}");
            assert!(history.backup(&path).is_none_or(|it| it.parent() == Some(Path::new(FOLDER))));
            if let Ok(current) = Entry::read(&root.join(&path)) {
                let _ = history.original(&root, &path, &current);
            }
        }
        true
    };
    let seed = sound.into_bytes();
    assert!(takes(&seed));
    println!("seed: {seed:?}");
    bolero::check!(name = "journals").with_iterations(0).for_each(|input| _ = takes(input));
}
