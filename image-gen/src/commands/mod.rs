//! One module for each command, and what they share.

pub mod check;
pub mod explain;
pub mod init;
pub mod lint;
pub mod list;
pub mod lock;
pub mod render;
mod resolve;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use sumcast_console::file::Draft;

use crate::diagnostic::Findings;
use crate::plan::{Plan, Unpinned};
use crate::recipe::Recipe;

#[derive(clap::Args)]
pub struct RecipeArgs {
    /// A TOML file; `image-gen init` writes one
    recipe: PathBuf,

    /// Change a key of the recipe, as in components.ucx.version=1.19.1; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

#[derive(clap::Args)]
pub struct PinArgs {
    /// Refuse a download or a package that nothing pins. This is the default
    #[arg(long)]
    locked: bool,

    /// Accept a download or a package that nothing pins, on the word of TLS alone
    #[arg(long, conflicts_with = "locked")]
    allow_unpinned: bool,
}

impl PinArgs {
    fn unpinned(&self) -> Unpinned {
        if self.allow_unpinned { Unpinned::Warn } else { Unpinned::Refuse }
    }
}

impl RecipeArgs {
    /// No plan if there are errors.
    fn plan(&self, unpinned: Unpinned) -> Result<(Option<Plan>, Findings)> {
        plan(unpinned, |findings| Recipe::load(&self.recipe, &self.set, findings))
    }
}

fn plan(
    unpinned: Unpinned,
    load: impl FnOnce(&mut Findings) -> Result<Recipe>,
) -> Result<(Option<Plan>, Findings)> {
    let mut findings = Findings::default();
    let recipe = load(&mut findings);
    let recipe = findings.absorb(recipe)?.filter(|_| !findings.has_errors());
    let plan = recipe.map(|recipe| Plan::new(recipe, unpinned, &mut findings)).transpose();
    let plan = findings.absorb(plan)?.flatten().filter(|_| !findings.has_errors());
    Ok((plan, findings))
}

fn log(findings: &Findings) {
    findings.iter().for_each(|found| sumcast_console::log(&found.to_string()));
}

fn exit_code(findings: &Findings) -> ExitCode {
    if findings.has_errors() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// Whole or not at all. A link is followed, and a device or pipe is just written to.
fn write_file(path: &Path, mut content: impl Read, mode: u32) -> Result<()> {
    let mut replace = || {
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            return io::copy(&mut content, &mut File::create(path)?).map(drop);
        }
        let draft = Draft::new(path, mode)?;
        io::copy(&mut content, &mut draft.file())?;
        draft.replace()
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}
