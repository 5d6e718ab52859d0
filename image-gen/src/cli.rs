//! The commands. Each one's flags stand in its own module.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use sumcast_console::command_line::{Shell, print_completions};

use crate::commands::{check, explain, init, lint, list, lock, render};
use crate::recipe;

const EXAMPLES: &str = "\
Examples:
  image-gen init --base nvcr.io/nvidia/cuda:13.1.2-devel-ubuntu24.04 ucx openmpi -o mpi.toml
  image-gen render mpi.toml -o Dockerfile
  image-gen lint legacy/Dockerfile";

/// GPU and RDMA images from a short recipe, checked before they build
#[derive(Parser)]
#[command(name = "image-gen", version, propagate_version = true, after_help = EXAMPLES)]
pub enum Command {
    /// Write a recipe as a Dockerfile, an Apptainer definition or a shell script
    Render(render::Args),
    /// Check a recipe, and show what its image will hold and how to run it
    Check(check::Args),
    /// Pin the downloads and packages that have no checksum, in a file beside the recipe
    Lock(lock::Args),
    /// Find defects in hand-written Dockerfiles
    Lint(lint::Args),
    /// List the components
    List(list::Args),
    /// Show a component's options, versions and rules
    Explain(explain::Args),
    /// Write a recipe to start from
    Init(init::Args),
    /// Print the recipes' JSON Schema, for editors
    #[command(after_help = "Example:\n  image-gen schema > recipe.schema.json")]
    Schema,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(image-gen completions bash)")]
    Completions { shell: Shell },
    #[command(after_help = "Example:\n  image-gen man-pages ~/.local/share/man/man1")]
    ManPages(sumcast_console::ManPages),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Render(args) => return render::main(&args),
            Self::Check(args) => return check::main(&args),
            Self::Lock(args) => return lock::main(&args),
            Self::Lint(args) => return lint::main(&args),
            Self::Init(args) => return init::main(&args),
            Self::List(args) => list::main(&args)?,
            Self::Explain(args) => explain::main(&args)?,
            Self::Schema => sumcast_console::print(&format!("{:#}\n", recipe::json_schema()?))?,
            Self::ManPages(pages) => pages.write::<Self>()?,
            Self::Completions { shell } => print_completions::<Self>(shell)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
