//! `reduce-server env`: the variables that `run` would set, for jobs that it cannot start.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;
use sumcast_console::{Format, one_line};
use tracing::warn;

use crate::run::job::Job;
use crate::run::loader;
use crate::run::options::Preparation;

const EXAMPLES: &str = "\
Examples:
  reduce-server env --servers red1,red2 --token-file /shared/token >> ~/.nccl.conf
  source <(reduce-server env --shell)

The token itself is never printed.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    preparation: Preparation,

    /// Print `export` commands, quoted for sh, bash and zsh
    #[arg(long)]
    shell: bool,

    /// How to print the result
    #[arg(long, value_enum, default_value_t, conflicts_with = "shell")]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    variables: BTreeMap<String, String>,
    #[serde(skip)]
    for_shell: bool,
}

pub fn main(args: &Args) -> Result<()> {
    let mut job = Job::new(Vec::new());
    // nccl.conf is read too late for a library path, and an env file's would replace the image's.
    let for_file = !args.shell && args.format == Format::Text;
    if let Some(prepared) = args.preparation.prepare(&mut job, false)? {
        if let Some(plugin) = prepared.plugin {
            loader::name_plugin(&mut job, &plugin, |_| !for_file);
        }
        for (name, value) in job.settings() {
            job.set(name, value);
        }
    }
    if for_file {
        job.added.retain(|name, value| name != "SUMCAST_PLUGIN" && !value.is_empty());
        if job.get("SUMCAST_TOKEN").is_some() && job.get("SUMCAST_TOKEN_FILE").is_none() {
            warn!("the token is not printed: pass --token-file, or give the job SUMCAST_TOKEN");
        }
    }
    for (name, value) in job.added.iter().filter(|_| args.format == Format::Text) {
        let shown = one_line(value);
        ensure!(shown == *value, "{name}={shown} does not fit on one line of text");
    }
    Ok(args.format.print(&Report { variables: job.added, for_shell: args.shell })?)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.variables.iter().try_for_each(|(name, value)| match self.for_shell {
            true => writeln!(f, "export {name}={}", shlex::try_quote(value).or(Err(fmt::Error))?),
            false => writeln!(f, "{name}={value}"),
        })
    }
}
