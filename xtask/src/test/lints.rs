//! The suites that read the source and run none of it.

use std::process::Command;

use anyhow::Result;

use crate::command::CommandExt;
use crate::workspace::Workspace;
use crate::{conda, packages};

const TOOLS: &[&str] = &["actionlint=1.7.12", "cargo-deny=0.19.0"];
const WORKFLOW: &str = ".github/workflows/ci.yml";

pub fn clippy(workspace: &Workspace) -> Result<()> {
    let clippy = |flags: &[&str]| {
        workspace.cargo().arg("clippy").args(flags).args(["--", "--deny", "warnings"]).run()
    };
    packages::install_for_build()?;
    clippy(&["--workspace", "--all-features", "--all-targets"])?;
    // The driver's stand-in for a build with no RDMA is the only code that this leaves out.
    clippy(&["--package", "sumcast-fabric"])
}

pub fn rustdoc(workspace: &Workspace) -> Result<()> {
    packages::install_for_build()?;
    let mut cargo = workspace.cargo();
    cargo.args(["doc", "--workspace", "--all-features", "--no-deps", "--document-private-items"]);
    // With examples, the dependencies are those that clippy has checked.
    cargo
        .args(["--lib", "--bins", "--examples", "--keep-going"])
        .env("RUSTDOCFLAGS", "--deny warnings")
        .run()
}

/// Advisories need a database from the internet, so the workflow checks those.
pub fn dependencies(workspace: &Workspace) -> Result<()> {
    tool(workspace, "cargo-deny")?.args(["--locked", "check", "licenses", "sources"]).run()
}

pub fn workflow(workspace: &Workspace) -> Result<()> {
    tool(workspace, "actionlint")?.arg(WORKFLOW).run()
}

fn tool(workspace: &Workspace, name: &str) -> Result<Command> {
    let prefix = workspace.target.join("lint-tools");
    conda::install(&prefix, TOOLS)?;
    let mut command = Command::new(prefix.join("bin").join(name));
    command.current_dir(&workspace.root);
    Ok(command)
}
