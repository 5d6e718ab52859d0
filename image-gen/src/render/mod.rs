//! Writes a plan down. `stages` turns it into steps, and each format prints those.

mod apptainer;
mod bash;
mod docker;
mod fetch;
mod packages;
mod script;
mod site;
mod stages;

use crate::plan::Plan;

/// Begins the first or second line of all that is rendered.
pub const NOTICE: &str = "# Written by image-gen from";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    /// A Dockerfile, for docker, podman and buildah
    #[default]
    Docker,
    /// An Apptainer definition
    #[value(alias = "singularity")]
    Apptainer,
    /// A script that installs on the machine that runs it
    Bash,
}

/// `recipe` is the name of the recipe's file.
pub fn render(plan: &Plan, recipe: &str, format: Format) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "._-+ ".contains(c);
    let recipe = recipe.replace(|c| !is_plain(c), "?");
    let notice = format!("{NOTICE} {recipe}. Change the recipe, not this file.\n");
    match format {
        Format::Docker => docker::write(plan, &notice),
        Format::Apptainer => apptainer::write(plan, &notice),
        Format::Bash => bash::write(plan, &notice),
    }
}

enum Step {
    Comment(String),
    /// Shell commands. The first that fails stops the build.
    Run(Vec<String>),
    /// Commands that may download, and so need the site's mirrors and certificates.
    Fetch(Vec<String>),
    /// A path that another stage made.
    Import {
        stage: String,
        path: String,
    },
    /// From the build context.
    Copy {
        from: String,
        to: String,
    },
    Env(Vec<(String, Value)>),
    Workdir(String),
}

enum Value {
    Text(String),
    /// Folders that go before those that the variable has.
    Prepend(Vec<String>),
}

impl Value {
    /// An empty entry would stand for the current folder, so only PATH may be taken to be set.
    fn prepended(name: &str, folders: &[String]) -> String {
        match name {
            "PATH" => format!("\"{}:$PATH\"", folders.join(":")),
            _ => format!("\"{}${{{name}:+:${name}}}\"", folders.join(":")),
        }
    }
}

/// Indents and continues the lines of a command.
fn continued(command: &str, indent: usize) -> String {
    command.replace('\n', &format!(" \\\n{:indent$}", ""))
}
