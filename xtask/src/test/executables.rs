//! Builds test executables, and runs them.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::selection::Selection;
use crate::artefacts::Artefacts;
use crate::command::CommandExt;
use crate::packages;
use crate::workspace::{Package, Workspace};

pub struct Executable {
    pub name: String,
    path: PathBuf,
    pub package: Package,
    /// Variables that tell the tests where the products are.
    products: Vec<(String, PathBuf)>,
}

pub(super) fn build(workspace: &Workspace, selection: &Selection) -> Result<Vec<Executable>> {
    if selection.needs_mpi() {
        packages::install_for_build()?;
    } else if selection.needs_verbs(&workspace.packages) {
        packages::install(packages::VERBS)?;
    }
    build_with(workspace, selection, &["--all-features"])
}

/// For a task that needs only these, and none of the system's libraries.
pub fn build_packages(workspace: &Workspace, names: &[&str]) -> Result<Vec<Executable>> {
    build_with(workspace, &Selection::with_all_tests(names), &[])
}

fn build_with(
    workspace: &Workspace,
    selection: &Selection,
    features: &[&str],
) -> Result<Vec<Executable>> {
    let mut cargo = workspace.cargo();
    cargo
        .arg("build")
        .args(selection.package_flags())
        .args(features)
        .args(selection.target_flags());
    cargo.arg("--message-format=json-render-diagnostics");
    eprintln!("$ {}", cargo.line());
    let messages = cargo.stderr(Stdio::inherit()).read()?;

    let (mut tests, mut programs) = (Vec::new(), Vec::new());
    for message in messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        let list = if message["profile"]["test"] == true { &mut tests } else { &mut programs };
        list.extend(Executable::from_message(workspace, &message));
    }
    let built = Artefacts { folder: workspace.target.join("debug") };
    for test in &mut tests {
        let own = programs.iter().filter(|program| program.package.name == test.package.name);
        let variable = |program: &Executable| format!("CARGO_BIN_EXE_{}", program.name);
        test.products = own.map(|program| (variable(program), program.path.clone())).collect();
        // Without these, the tests that load the plugin would build it again.
        test.products.push(("SUMCAST_TEST_PLUGIN".into(), built.plugin_as_built()));
        test.products.push(("SUMCAST_TEST_SERVER".into(), built.server()));
    }
    tests.sort_by(|a, b| (&a.package.name, &a.name).cmp(&(&b.package.name, &b.name)));
    Ok(tests)
}

impl Executable {
    fn from_message(workspace: &Workspace, message: &Value) -> Option<Self> {
        let manifest = Path::new(message["manifest_path"].as_str()?);
        Some(Self {
            name: message["target"]["name"].as_str()?.to_owned(),
            path: message["executable"].as_str()?.into(),
            package: workspace.packages.iter().find(|it| it.manifest_path == manifest)?.clone(),
            products: Vec::new(),
        })
    }

    /// Starts the tests where and how `cargo test` would.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        let Package { name, manifest_path, .. } = &self.package;
        let folder = manifest_path.parent().unwrap_or(manifest_path);
        command.current_dir(folder).env("CARGO_PKG_NAME", name);
        command.env("CARGO_MANIFEST_DIR", folder).env("CARGO_MANIFEST_PATH", manifest_path);
        command.envs(self.products.iter().cloned());
        command
    }

    pub fn has_ignored_tests(&self) -> Result<bool> {
        let list = self.command().args(["--list", "--ignored"]).read()?;
        Ok(list.lines().any(|line| line.ends_with(": test")))
    }
}

/// What a suite's test runs came to.
#[derive(Default)]
pub struct Tally {
    passed: u64,
    failures: Vec<String>,
}

impl Tally {
    /// Runs tests on our terminal. Their failure is kept for the verdict, so that the rest run.
    pub fn run(&mut self, command: &mut Command) -> Result<()> {
        let line = command.line();
        eprintln!("$ {line}");
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot start `{line}`"))?;
        let output = BufReader::new(child.stdout.take().context("the tests have no output")?);
        let mut failed_tests = Vec::new();
        for bytes in output.split(b'\n') {
            let text = String::from_utf8_lossy(&bytes?).into_owned();
            println!("{text}");
            self.passed += passed_count(&text).unwrap_or(0);
            failed_tests.extend(failed_test(&text).map(str::to_owned));
        }
        let status = child.wait()?;
        if !status.success() {
            let crashed = failed_tests.is_empty().then(|| format!("`{line}` ({status})"));
            self.failures.extend(failed_tests.into_iter().chain(crashed));
        }
        Ok(())
    }

    pub fn verdict(self) -> Result<String> {
        ensure!(self.failures.is_empty(), "{}", self.failures.join(", "));
        ensure!(self.passed > 0, "the suite ran no test");
        Ok(format!("{} tests", self.passed))
    }
}

fn passed_count(line: &str) -> Option<u64> {
    line.strip_prefix("test result: ok. ")?.split_once(" passed")?.0.parse().ok()
}

fn failed_test(line: &str) -> Option<&str> {
    line.strip_prefix("test ")?.strip_suffix(" ... FAILED")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict_of(script: &str) -> Result<String> {
        let mut tally = Tally::default();
        tally.run(Command::new("sh").args(["-c", script]))?;
        tally.verdict()
    }

    #[test]
    fn a_suite_passes_only_by_running_tests() {
        assert_eq!(verdict_of("echo 'test result: ok. 3 passed; 0 failed'").unwrap(), "3 tests");
        let empty = verdict_of("echo 'test result: ok. 0 passed; 0 failed'").unwrap_err();
        assert_eq!(empty.to_string(), "the suite ran no test");
    }

    #[test]
    fn a_failure_names_the_test_or_else_the_executable() {
        let failure = verdict_of("echo 'test a::b ... FAILED'; exit 101").unwrap_err();
        assert_eq!(failure.to_string(), "a::b");
        let crash = verdict_of("echo 'test result: ok. 1 passed'; exit 7").unwrap_err();
        assert!(crash.to_string().contains("exit status: 7"), "{crash}");
    }
}
