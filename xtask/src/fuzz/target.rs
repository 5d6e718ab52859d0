//! Builds a package's unit tests for libFuzzer, and finds the fuzz targets among them.

use std::fmt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command::CommandExt;
use crate::workspace::{Package, Workspace};

/// Wraps rustc for our own crates. `cargo bolero` would instrument all, and so spend the time and
/// the corpus on the edges of other people's parsers.
const INSTRUMENT: &str = "xtask/src/fuzz/instrument.sh";

pub struct Target {
    pub package: String,
    pub name: String,
    /// The folder of inputs in the source tree, which the ordinary test replays.
    pub kept_corpus: PathBuf,
    /// The valid inputs that the test makes.
    pub seeds: Vec<Vec<u8>>,
    executable: PathBuf,
    test: String,
}

pub fn build(workspace: &Workspace, package: &Package, sanitize: bool) -> Result<Vec<Target>> {
    let is_library = package.manifest_path.with_file_name("src/lib.rs").exists();
    let mut cargo = workspace.cargo();
    cargo.args(["test", "--no-run", "--package", &package.name]);
    cargo.arg(if is_library { "--lib" } else { "--bins" });
    cargo.args([
        "--profile=fuzz",
        "--target=host-tuple",
        "--message-format=json-render-diagnostics",
    ]);
    eprintln!("$ {}", cargo.line());
    let mut flags = "--cfg=fuzzing --cfg=fuzzing_libfuzzer".to_owned();
    if sanitize {
        // Stable Rust ships the sanitizer's runtime, but its flag is unstable.
        flags += " -Zsanitizer=address";
        cargo.env("RUSTC_BOOTSTRAP", "1");
    }
    cargo.env("RUSTFLAGS", flags);
    cargo.env("RUSTC_WORKSPACE_WRAPPER", workspace.root.join(INSTRUMENT));
    let built = cargo.stderr(Stdio::inherit()).read()?;
    let executable = last_field(&built, "executable").context("cargo built no tests")?;

    let list = Command::new(&executable).args(["--list", "fuzz::"]).read()?;
    let tests = list.lines().filter_map(|line| line.strip_suffix(": test"));
    let describe = |test: &str| {
        // With this variable, `check!` describes the target and returns.
        let mut command = Command::new(&executable);
        command
            .args([test, "--exact", "--no-capture", "--quiet"])
            .env("CARGO_BOLERO_SELECT", "all");
        let printed = command.read()?;
        let folder = last_field(&printed, "work_dir");
        let folder = folder.with_context(|| format!("{test} does not call bolero::check!"))?;
        let seeds = printed.lines().filter_map(|line| line.strip_prefix("seed: "));
        let seeds = seeds.map(serde_json::from_str).collect::<Result<Vec<_>, _>>()?;
        ensure!(!seeds.is_empty(), "{test} prints no seed");
        Ok(Target {
            package: package.name.clone(),
            name: folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            kept_corpus: folder.join("corpus"),
            seeds,
            executable: executable.clone(),
            test: test.to_owned(),
        })
    };
    tests.map(describe).collect()
}

/// From the last line that is a JSON object with this path in it.
fn last_field(lines: &str, name: &str) -> Option<PathBuf> {
    let field = |line| serde_json::from_str::<Value>(line).ok()?[name].as_str().map(PathBuf::from);
    lines.lines().rev().find_map(field)
}

impl Target {
    /// Runs libFuzzer on the target. No argument may hold a space.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.executable);
        command.args([&self.test, "--exact", "--no-capture", "--quiet", "--test-threads=1"]);
        command.env("BOLERO_LIBFUZZER_ARGS", arguments);
        // With these libFuzzer can start the same test again, as it does to merge.
        command.env("BOLERO_TEST_NAME", &self.test).env("BOLERO_LIBTEST_HARNESS", "1");
        command
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.package, self.name)
    }
}
