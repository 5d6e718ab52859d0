//! Resolves packages for `image-gen lock`. uv and micromamba do it, because they can resolve for
//! another Python and platform than the one that they run on.

use std::fs;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use sumcast_console::log;

use crate::plan::{Environment, Requirements, hashed};
use crate::recipe::Kind;

/// What is needed of a pylock.toml.
#[derive(Deserialize)]
struct Resolution {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    #[serde(default)]
    wheels: Vec<File>,
    sdist: Option<File>,
}

#[derive(Deserialize)]
struct File {
    hashes: Hashes,
}

#[derive(Deserialize)]
struct Hashes {
    sha256: Option<String>,
}

/// The lines of a requirements file that has every package, each with its hashes.
pub fn wheels(wanted: &Requirements, mirror: Option<&str>) -> Result<Vec<String>> {
    log(&format!("resolving {}", wanted.key()));
    let folder = tempfile::tempdir()?;
    let [input, overrides] = ["input.txt", "overrides.txt"].map(|name| folder.path().join(name));
    fs::write(&input, wanted.packages.iter().map(|line| format!("{line}\n")).collect::<String>())?;
    // A marker that never holds takes a package out of every other's dependencies.
    let omit = |name| format!("{name}; sys_platform == 'never'\n");
    fs::write(&overrides, wanted.provided.iter().map(omit).collect::<String>())?;
    let mut uv = Command::new("uv");
    uv.args(["pip", "compile", "--quiet", "--no-config", "--format", "pylock.toml"]);
    uv.args(["--python-version", &wanted.python, "--python-platform", &wanted.platform]);
    // As pip does, it takes the best release of any index.
    uv.args(["--index-strategy", "unsafe-best-match"]);
    uv.args(wanted.indexes.iter().flat_map(|url| ["--index", url]));
    uv.args(mirror.iter().flat_map(|url| ["--default-index", url]));
    uv.args(wanted.no_dependencies.then_some("--no-deps"));
    let output = run(uv.arg("--overrides").arg(overrides).arg(input))?;
    let resolution: Resolution =
        toml::from_str(&output).context("uv's answer is no pylock.toml")?;
    let line = |Package { name, version, wheels, sdist }: Package| {
        let files = if wheels.is_empty() { Vec::from_iter(sdist) } else { wheels };
        let sums = files.iter().filter_map(|file| file.hashes.sha256.as_deref());
        let line = hashed(&format!("{name}=={version}"), sums);
        ensure!(Kind::HashedRequirement.admits(&line), "the index has no SHA-256 for {name}");
        Ok(line)
    };
    resolution.packages.into_iter().map(line).collect()
}

/// Each package's file in the channel, with its checksum, in the order in which to install them.
pub fn conda(wanted: &Environment) -> Result<Vec<String>> {
    log(&format!("resolving {}", wanted.key()));
    let folder = tempfile::tempdir()?;
    let mut solver = Command::new("micromamba");
    solver.args(["create", "--dry-run", "--json", "--yes", "--no-rc", "--override-channels"]);
    solver.args(["--channel", "conda-forge", "--platform", wanted.platform()]);
    solver.arg("--prefix").arg(folder.path().join("environment")).args(&wanted.packages);
    // Else it would choose builds for this machine's CPU, C library and driver.
    solver.env("CONDA_OVERRIDE_ARCHSPEC", wanted.arch.kernel());
    solver.env("CONDA_OVERRIDE_GLIBC", wanted.glibc).env("CONDA_OVERRIDE_CUDA", &wanted.cuda);
    let Output { status, stdout, stderr } = output(&mut solver)?;
    let answer = serde_json::from_slice::<Value>(&stdout).unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let errors = answer["log_history"].as_array().into_iter().flatten();
    let errors = errors.filter(|it| it["level"] != "warning").map(|it| text(&it["message"]) + "\n");
    let errors = errors.collect::<String>() + &String::from_utf8_lossy(&stderr);
    ensure!(status.success(), "{}", errors.trim());
    let line = |package: &Value| {
        let [folder, file, sum] = ["subdir", "fn", "sha256"].map(|key| text(&package[key]));
        let line = format!("conda-forge/{folder}/{file}#{sum}");
        ensure!(Kind::CondaPackage.admits(&line), "the channel has no SHA-256 for {file}");
        Ok(line)
    };
    let packages = answer["actions"]["LINK"].as_array();
    packages.context("micromamba's answer names no packages")?.iter().map(line).collect()
}

pub fn run(command: &mut Command) -> Result<String> {
    let output = output(command)?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn output(command: &mut Command) -> Result<Output> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    output.with_context(|| format!("cannot start {program}; install it"))
}
