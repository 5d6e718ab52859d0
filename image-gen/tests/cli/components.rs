//! The definitions are templates, so only using them shows that they are right.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Folder, recipes_in};

fn json(args: &[&str]) -> Value {
    serde_json::from_str(&Folder::new().ok(&[args, &["--format", "json"]].concat())).unwrap()
}

fn listed() -> Vec<Value> {
    json(&["list"])["components"].as_array().unwrap().clone()
}

/// Each must render on some base, and on the others be refused with a finding.
#[test]
fn every_component_in_every_way_and_version() {
    let bases = [
        "base = 'nvidia/cuda:12.9.0-devel-ubuntu24.04'",
        "base = 'rocm/dev-ubuntu-24.04:7.2'",
        "base = 'ghcr.io/slinkyproject/slurmd:25.11.5-ubuntu24.04'",
        "base = 'nvidia/cuda:13.1.2-runtime-rockylinux9'\narch = 'arm64'",
        "base = 'nvidia/cuda:11.8.0-devel-ubi8'",
        "base = 'nvidia/cuda:11.2.2-devel-centos7'",
        "base = 'nvidia/cuda:11.0.3-devel-ubuntu18.04'",
        "base = 'nvcr.io/nvidia/pytorch:25.10-py3'",
        "base = 'amazonlinux:2023'",
    ];
    let folder = Folder::new();
    for component in listed() {
        let name = component["name"].as_str().unwrap();
        let explained = json(&["explain", name]);
        let from = explained["options"].as_array().unwrap().iter().find(|it| it["name"] == "from");
        let ways = from.into_iter().flat_map(|from| from["takes"].as_str().unwrap().split('|'));
        let mut settings: Vec<_> =
            ways.map(|way| (format!("{{ from = '{way}' }}"), true)).collect();
        settings.push(("{}".into(), true));
        settings.extend(
            component["versions"].as_array().unwrap().iter().map(|it| (it.to_string(), false)),
        );
        for (setting, tries_all) in settings {
            let works = |base: &&str| {
                // NVIDIA packages each NCCL for a few CUDAs only.
                let setting = if name == "nccl" && !tries_all {
                    format!("{{ version = {setting}, from = 'source' }}")
                } else if name == "nvhpc" {
                    let version = if tries_all { "'26.3'" } else { &setting };
                    format!("{{ version = {version}, eula = true }}")
                } else {
                    setting.clone()
                };
                folder.write("image.toml", format!("{base}\ncomponents.{name} = {setting}"));
                folder
                    .findings(&["check", "image.toml", "--allow-unpinned"])
                    .iter()
                    .all(|it| !it.contains(" error "))
            };
            let count = bases
                .into_iter()
                .filter(works)
                .take(if tries_all { bases.len() } else { 1 })
                .count();
            assert!(count > 0, "{name} = {setting} works nowhere");
        }
    }
}

#[test]
fn only_what_the_longer_suite_builds_is_called_built() {
    let mut covered = BTreeSet::new();
    for recipe in recipes_in("image-gen/tests/builds") {
        let report = json(&["check", &recipe, "--allow-unpinned"]);
        for unit in report["image"]["components"].as_array().unwrap() {
            covered.insert(format!("{} {}", unit["name"], unit["from"]));
        }
    }
    let page = include_str!("../../../docs/image-gen-components.md");
    for component in listed() {
        let ways: Vec<_> =
            component["built"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
        for way in &ways {
            let has = |from: &str| covered.contains(&format!("{} {from}", component["name"]));
            // The suite `containers` builds the last.
            assert!(has(&format!("{way:?}")) || has("null") || *way == "prebuilt", "{component}");
        }
        let built = if ways.is_empty() { "no".into() } else { ways.join(", ") };
        let [name, summary] = ["name", "summary"].map(|key| component[key].as_str().unwrap());
        let row = format!("| `{name}` | {summary} | {built} |");
        assert!(page.contains(&row), "the docs lack {row}");
    }
}
