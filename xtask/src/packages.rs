//! Lists and installs the Debian packages that a task lacks.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{CommandExt, find_program, is_root};

/// The bindings of verbs, and those of MPI, are generated with libclang.
pub const VERBS: &[&str] = &["cmake", "libclang-dev", "libibverbs-dev", "pkg-config", "python3"];
/// p2p-bench links Open MPI.
pub const MPI: &[&str] = &["libopenmpi-dev", "openmpi-bin"];
pub const CHROOT: &[&str] = &["debian-archive-keyring", "gnupg", "mmdebstrap"];
/// What `p2p-bench install` and Mooncake's wheel expect of the system.
pub const ENGINES: &[&str] = &["libcurl4", "libibverbs1", "libnuma1", "python3", "python3-venv"];
pub const CONTAINERS: &[&str] = &["binutils", "podman", "runc"];
pub const NAMESPACES: &[&str] = &["iperf3", "iproute2", "nftables"];

/// All that the workspace needs to build with all its features.
pub fn install_for_build() -> Result<()> {
    install(&[VERBS, MPI].concat())
}

pub fn install(packages: &[&str]) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    if find_program("dpkg-query").is_none() {
        eprintln!("Assuming that you have the equivalents of Debian's {}", packages.join(", "));
        return Ok(());
    }
    let missing: Vec<_> = packages.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let list = missing.join(" ");
    eprintln!("Installing missing system packages: {list}");
    // One unreachable source fails the update, although the others may hold all that we need.
    if let Err(error) = apt_get().arg("update").run() {
        eprintln!("warning: {error:#}");
    }
    let installed =
        apt_get().args(["install", "-y", "--no-install-recommends"]).args(missing).run();
    installed
        .with_context(|| format!("packages are missing; as root, run `apt-get install {list}`"))
}

/// Puts `prometheus` and `promtool` in `root`'s usr/bin. Installing them would start a service.
pub fn unpack_prometheus(root: &Path) -> Result<()> {
    if root.join("usr/bin/promtool").exists() {
        return Ok(());
    }
    let downloads = tempfile::tempdir()?;
    let download = |name| {
        Command::new("apt-get").args(["-qq", "download", name]).current_dir(&downloads).read()
    };
    download("prometheus")
        .or_else(|_| apt_get().arg("update").run().and_then(|()| download("prometheus")))?;
    // Newer releases of Debian have it in a package of its own.
    let _ = download("promtool");
    for package in fs::read_dir(&downloads)? {
        Command::new("dpkg-deb").arg("--extract").arg(package?.path()).arg(root).run()?;
    }
    Ok(())
}

fn is_installed(package: &str) -> bool {
    let mut query = Command::new("dpkg-query");
    query.args(["--show", "--showformat=${db:Status-Status}\n", package]);
    query.read().is_ok_and(|states| states.lines().any(|state| state == "installed"))
}

fn apt_get() -> Command {
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    command.args(["-o", "DPkg::Lock::Timeout=300"]);
    command
}
