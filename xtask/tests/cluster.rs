//! `xtask bench` on real namespaces, with the products that lie beside it. It asserts no speed.

#![cfg(test)]

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

struct Bench {
    child: Child,
    scratch: TempDir,
}

impl Bench {
    fn start(arguments: &[&str]) -> Self {
        let xtask = Path::new(env!("CARGO_BIN_EXE_xtask"));
        let scratch = tempfile::tempdir().unwrap();
        let mut command = Command::new(xtask);
        command.args(["bench", "--size=1M", "--iterations=2", "--link=100M", "--patience=300s"]);
        command.arg("--artefacts").arg(xtask.parent().unwrap());
        command.arg("--out").arg(scratch.path().join("out")).args(arguments);
        command.env("TMPDIR", scratch.path()).stdout(Stdio::null()).stderr(Stdio::piped());
        Self { child: command.spawn().unwrap(), scratch }
    }

    /// Returns whether it succeeded and its results, once sure that it left nothing else.
    fn finish(self) -> (bool, Value, TempDir) {
        let prefix = format!("sumcast-{}-", self.child.id());
        let output = self.child.wait_with_output().unwrap();
        eprintln!("{}", String::from_utf8_lossy(&output.stderr));

        let namespaces = names_in(Path::new("/run/netns"));
        assert!(!namespaces.iter().any(|name| name.starts_with(&prefix)), "{namespaces:?}");
        assert_eq!(names_in(self.scratch.path()), ["out"]);
        let mark = format!("XTASK_CLUSTER={prefix}");
        for process in names_in(Path::new("/proc")) {
            let environment = fs::read(PathBuf::from_iter(["/proc", &process, "environ"]));
            let environment = environment.unwrap_or_default();
            assert!(!String::from_utf8_lossy(&environment).contains(&mark), "{process} lives on");
        }

        let results = fs::read(self.scratch.path().join("out/results.json")).unwrap();
        (output.status.success(), serde_json::from_slice(&results).unwrap(), self.scratch)
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

#[test]
#[ignore = "needs root"]
fn figures_come_from_capped_links() {
    let (succeeded, results, scratch) = Bench::start(&["link", "scaling"]).finish();
    assert!(succeeded, "{results:#}");
    // As release 0.1.0 wrote it.
    let stored: Value = serde_json::from_str(include_str!("v1/results.json")).unwrap();
    assert_eq!(results["format_version"], stored["format_version"]);
    for part in ["", "/setup", "/findings/0"] {
        let mut names = stored.pointer(part).unwrap().as_object().unwrap().keys();
        assert!(names.all(|name| results.pointer(part).unwrap().get(name).is_some()), "{part}");
    }
    assert_eq!(results["findings"].as_array().unwrap().len(), 2 + 5);
    let tcp = results["findings"][0]["figures"]["tcp_bits_per_second"].as_f64().unwrap();
    assert!(tcp > 0.0 && tcp < 2.0 * 100e6, "{tcp}");
    assert!(scratch.path().join("out/gain.svg").is_file());
}

#[test]
#[ignore = "needs root"]
fn a_failed_case_shows_its_cause_and_stops_no_other() {
    let (succeeded, results, _) =
        Bench::start(&["scaling", "readiness", "--env=SUMCAST_WIRE=wet string"]).finish();
    assert!(!succeeded);
    let findings = results["findings"].as_array().unwrap();
    assert_eq!(findings.len(), 2);
    for finding in findings {
        assert_eq!(finding["verdict"], "failed");
        assert!(finding["summary"].as_str().unwrap().contains("SUMCAST_WIRE"), "{finding}");
    }
}

#[test]
#[ignore = "needs root"]
fn ctrl_c_keeps_the_results_so_far_and_leaves_nothing_else() {
    let mut bench = Bench::start(&["link", "scaling"]);
    let progress = BufReader::new(bench.child.stderr.as_mut().unwrap());
    assert!(progress.lines().any(|line| line.unwrap().contains(" link: ")));
    kill(Pid::from_raw(bench.child.id() as i32), Signal::SIGINT).unwrap();
    let (succeeded, results, _) = bench.finish();
    assert!(!succeeded);
    assert!(results["findings"][0]["figures"]["ratio"].is_number(), "{results:#}");
}

#[test]
#[ignore = "needs root"]
fn no_backend_beats_a_capped_link_and_the_matrix_names_the_slow_host() {
    let (succeeded, results, _) = Bench::start(&["p2p-capped", "p2p-matrix"]).finish();
    assert!(succeeded, "{results:#}");
    let findings = results["findings"].as_array().unwrap();
    assert_eq!(findings.len(), 3 * 2 + 3 + 2);
    let blame = findings[10]["summary"].as_str().unwrap();
    assert!(blame.contains("Slow node: worker2 (rank 2) sends and receives"), "{blame}");
}
