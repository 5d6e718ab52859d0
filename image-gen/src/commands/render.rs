//! `image-gen render`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::{PinArgs, RecipeArgs};
use crate::render::{self, Format};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  image-gen render mpi.toml --set arch=arm64 -o Dockerfile")]
pub struct Args {
    #[command(flatten)]
    input: RecipeArgs,

    /// What to write
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// Write to this file, not to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Replace that file even if image-gen did not write it
    #[arg(long, requires = "output")]
    force: bool,

    #[command(flatten)]
    pins: PinArgs,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let (plan, findings) = args.input.plan(args.pins.unpinned())?;
    super::log(&findings);
    let Some(plan) = plan else { return Ok(ExitCode::FAILURE) };
    let recipe = &args.input.recipe;
    let text = render::render(
        &plan,
        &recipe.file_name().unwrap_or_default().to_string_lossy(),
        args.format,
    );
    match &args.output {
        Some(path) => {
            let is_recipe = path
                .canonicalize()
                .is_ok_and(|path| recipe.canonicalize().is_ok_and(|it| it == path));
            ensure!(!is_recipe, "{} is the recipe itself; choose another --output", path.display());
            ensure!(
                args.force || !is_foreign(path),
                "image-gen did not write {}; choose another --output, or replace it with --force",
                path.display()
            );
            let mode = if matches!(args.format, Format::Bash) { 0o777 } else { 0o666 };
            super::write_file(path, text.as_bytes(), mode)?;
        }
        None => sumcast_console::print(&text)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Whether replacing `path` would lose something that cannot be rendered again.
fn is_foreign(path: &Path) -> bool {
    // A device or a pipe is only written to.
    if !path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0) {
        return false;
    }
    let mut head = Vec::new();
    let read = File::open(path).and_then(|file| file.take(512).read_to_end(&mut head));
    let is_notice = |line: &str| line.starts_with(render::NOTICE);
    read.is_err() || !String::from_utf8_lossy(&head).lines().take(2).any(is_notice)
}
