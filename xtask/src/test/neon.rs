//! The tests of the kernels and the codec, built for 64-bit Arm and run under qemu.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::executables::Tally;
use crate::command::{CommandExt, find_program};
use crate::packages;
use crate::workspace::Workspace;

const TARGET: &str = "aarch64-unknown-linux-gnu";
const PACKAGES: &[&str] = &["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "qemu-user"];
/// The Rust that is taken from conda-forge when rustup cannot add the target.
const FALLBACK_RUST: &str = "1.94.0";

pub fn run(workspace: &Workspace) -> Result<String> {
    let mut cargo = workspace.cargo();
    cargo.args(["test", "--package", "sumcast-kernels", "--package", "sumcast-codec", "--tests"]);
    if !cfg!(target_arch = "aarch64") {
        packages::install(PACKAGES)?;
        cargo.args(["--target", TARGET, "--target-dir"]).arg(workspace.target.join("neon"));
        let prefix = format!("CARGO_TARGET_{}", TARGET.to_uppercase().replace('-', "_"));
        cargo.env(format!("{prefix}_LINKER"), "aarch64-linux-gnu-gcc");
        cargo.env(format!("{prefix}_RUNNER"), "qemu-aarch64 -L /usr/aarch64-linux-gnu");
        if let Some(rustc) = other_compiler(workspace)? {
            cargo.env("RUSTC", rustc).arg("--ignore-rust-version");
        }
    }
    let mut tally = Tally::default();
    tally.run(&mut cargo)?;
    tally.verdict()
}

/// `None` if the usual compiler has the target, or can be given it.
fn other_compiler(workspace: &Workspace) -> Result<Option<PathBuf>> {
    if has_target("rustc") {
        return Ok(None);
    }
    let prefix = workspace.target.join(format!("neon-rust-{FALLBACK_RUST}"));
    let rustc = prefix.join("bin/rustc");
    if has_target(&rustc) {
        return Ok(Some(rustc));
    }
    eprintln!("Installing Rust's standard library for {TARGET}");
    let Err(refusal) = Command::new("rustup").args(["target", "add", TARGET]).read() else {
        return Ok(None);
    };
    let micromamba = find_program("micromamba").with_context(|| {
        format!("{refusal:#}; nor is there a micromamba to install another Rust")
    })?;
    let mut create = Command::new(micromamba);
    create.args([
        "create",
        "--quiet",
        "--yes",
        "--no-deps",
        "--channel",
        "conda-forge",
        "--prefix",
    ]);
    let parts = ["rust", "rust-std-x86_64-unknown-linux-gnu", &format!("rust-std-{TARGET}")];
    create.arg(&prefix).args(parts.map(|part| format!("{part}={FALLBACK_RUST}"))).run()?;
    ensure!(has_target(&rustc), "{} cannot build for {TARGET}", rustc.display());
    Ok(Some(rustc))
}

fn has_target(rustc: impl AsRef<OsStr>) -> bool {
    let folder = Command::new(rustc).args(["--print", "target-libdir", "--target", TARGET]).read();
    folder.is_ok_and(|folder| Path::new(folder.trim()).is_dir())
}
