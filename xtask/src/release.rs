//! `cargo xtask build`.

use std::fs;

use anyhow::{Context, Result};

use crate::artefacts::Artefacts;
use crate::command::CommandExt;
use crate::packages;
use crate::workspace::Workspace;

pub fn build(workspace: &Workspace) -> Result<Artefacts> {
    packages::install_for_build()?;
    workspace.cargo().args(["build", "--release", "--workspace", "--all-features"]).run()?;

    let artefacts = Artefacts { folder: workspace.target.join("release") };
    let installed = artefacts.plugin();
    // Writing over a library in place would crash the jobs that have it mapped.
    let fresh = installed.with_extension("new");
    fs::copy(artefacts.plugin_as_built(), &fresh)
        .and_then(|_| fs::rename(&fresh, &installed))
        .with_context(|| format!("cannot write {}", installed.display()))?;
    Ok(artefacts)
}
