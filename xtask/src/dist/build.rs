//! A release build that runs on older systems than this host.
//!
//! A program needs the C library that it was linked with, whatever it was compiled on. So only the
//! workspace's own crates get other flags, and the dependencies are those of any release build.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::needs::Version;
use super::payload::PROGRAMS;
use crate::artefacts::Artefacts;
use crate::command::CommandExt;
use crate::workspace::Workspace;
use crate::{conda, packages};

/// RHEL 8's, and that of PyTorch's own wheels.
pub const OLD_GLIBC: Version = Version([2, 28, 0]);

/// Also returns the glibc that it was linked with, unless that is the host's.
pub fn release(workspace: &Workspace) -> Result<(Artefacts, Option<Version>)> {
    packages::install_for_build()?;
    let mut cargo = workspace.cargo();
    cargo.args(["build", "--locked", "--release", "--workspace", "--all-features", "--lib"]);
    cargo.args(PROGRAMS.iter().flat_map(|name| ["--bin", name]));
    let linked_for = conda::is_available().then_some(OLD_GLIBC);
    match linked_for {
        Some(_) => drop(cargo.env("RUSTC_WORKSPACE_WRAPPER", rustc_wrapper(workspace)?)),
        None => eprintln!(
            "warning: linking with this host's glibc, since there is no micromamba to fetch \
             {OLD_GLIBC}: older systems may not run the packages"
        ),
    }
    cargo.run()?;
    Ok((Artefacts { folder: workspace.target.join("release") }, linked_for))
}

/// A script that runs its arguments, rustc and its flags, so that they link with [`OLD_GLIBC`].
pub fn rustc_wrapper(workspace: &Workspace) -> Result<PathBuf> {
    let prefix = workspace.target.join(format!("glibc-{OLD_GLIBC}"));
    let arch = std::env::consts::ARCH;
    let platform = if arch == "x86_64" { "64" } else { arch };
    conda::install(&prefix, &[&format!("sysroot_linux-{platform}={OLD_GLIBC}")])?;
    let wrapper = prefix.join("rustc-wrapper");
    fs::write(&wrapper, include_str!("files/rustc-wrapper.sh"))
        .and_then(|()| fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)))
        .with_context(|| format!("cannot write {}", wrapper.display()))?;
    Ok(wrapper)
}
