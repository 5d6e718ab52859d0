//! What `run --dry-run` prints.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::job::Job;
use super::token::redact;

#[derive(Serialize)]
pub struct Report {
    /// What `run` adds to the environment.
    variables: BTreeMap<String, String>,
    command: Vec<String>,
}

impl Report {
    pub fn new(job: &Job) -> Self {
        let shown = |(name, value): (&String, &String)| {
            let is_secret = name.ends_with("SUMCAST_TOKEN") && !value.is_empty();
            (name.clone(), if is_secret { "...".into() } else { redact(job, value) })
        };
        Self {
            variables: job.added.iter().map(shown).collect(),
            command: job.words.iter().map(|word| redact(job, word)).collect(),
        }
    }
}

/// A command that a shell can run.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let quote = |text| shlex::try_quote(text).map_err(|_| fmt::Error);
        for (name, value) in &self.variables {
            writeln!(f, "{name}={} \\", quote(value)?)?;
        }
        let words = self.command.iter().map(|word| quote(word)).collect::<Result<Vec<_>, _>>()?;
        writeln!(f, "{}", words.join(" "))
    }
}
