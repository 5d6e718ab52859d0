//! Replaces this process with the job's launcher.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{fmt, io};

use anyhow::{Context, Result};

use super::job::Job;
use super::token::redact;

/// Returns only if it fails. With no process in between, signals and the exit status are the
/// launcher's own.
pub fn launch(job: &Job) -> Result<()> {
    let (program, arguments) = job.words.split_first().context("no command to run")?;
    for (path, text) in &job.files {
        write_private(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let cause = Command::new(program).args(arguments).envs(&job.added).exec();
    Err(CannotExecute { program: redact(job, program), cause }.into())
}

pub fn write_private(path: &Path, text: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(text.as_bytes())
}

/// Ends `run` with the status that a shell would give.
#[derive(Debug)]
pub struct CannotExecute {
    program: String,
    cause: io::Error,
}

impl CannotExecute {
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    }
}

impl fmt::Display for CannotExecute {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { program, cause } = self;
        let remedy = match program.contains([' ', '=']) {
            true => "no shell reads it, so pass separate words, and set variables with `env`",
            false => "check the command after `--`, and PATH",
        };
        write!(f, "cannot run {program}: {cause}; {remedy}")
    }
}

impl std::error::Error for CannotExecute {}
