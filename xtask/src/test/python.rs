//! ruff and mypy, at pinned versions, from a virtual environment under target/.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::CommandExt;
use crate::packages;
use crate::workspace::Workspace;

const REQUIREMENTS: &str = "xtask/python/lint-requirements.txt";

pub fn lint(workspace: &Workspace) -> Result<()> {
    let python = environment(workspace)?;
    for tool in [
        &["ruff", "check"][..],
        &["ruff", "format", "--check", "p2p-bench", "reduce-server", "xtask"],
        &["mypy"],
    ] {
        Command::new(&python).arg("-m").args(tool).current_dir(&workspace.root).run()?;
    }
    Ok(())
}

/// Returns the environment's interpreter.
pub fn environment(workspace: &Workspace) -> Result<PathBuf> {
    let folder = workspace.target.join("lint-venv");
    let python = folder.join("bin/python");
    let requirements = workspace.root.join(REQUIREMENTS);
    let wanted = fs::read(&requirements).with_context(|| format!("cannot read {REQUIREMENTS}"))?;
    let stamp = folder.join("installed.txt");
    if python.exists() && fs::read(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(python);
    }
    if Command::new("python3").args(["-c", "import ensurepip, venv"]).read().is_err() {
        packages::install(&["python3", "python3-venv"])?;
    }
    Command::new("python3").args(["-m", "venv", "--clear"]).arg(&folder).run()?;
    Command::new(&python)
        .args(["-m", "pip", "install", "--quiet", "-r"])
        .arg(requirements)
        .run()?;
    fs::write(&stamp, wanted).with_context(|| format!("cannot write {}", stamp.display()))?;
    Ok(python)
}
