//! A server or worker of the demo. Each ends with its standard input, so none outlives the demo,
//! however that ends.

use std::io::{BufRead, BufReader, Write};
use std::process::{self, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};

pub struct Child {
    name: String,
    process: process::Child,
    output: BufReader<ChildStdout>,
}

impl Child {
    /// Starts this program again, untouched by the user's own servers and access.
    pub fn spawn(name: String, args: &[&str]) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped());
        for name in ["SUMCAST_TOKEN", "SUMCAST_TOKEN_FILE", "SUMCAST_ENCRYPT"] {
            command.env_remove(name);
        }
        let mut process = command.spawn().with_context(|| format!("cannot start {name}"))?;
        let output = BufReader::new(process.stdout.take().context("no pipe to the child")?);
        Ok(Self { name, process, output })
    }

    pub fn send(&mut self, line: &str) -> Result<()> {
        let input = self.process.stdin.as_mut().context("no pipe to the child")?;
        writeln!(input, "{line}").with_context(|| format!("{} ended early", self.name))
    }

    pub fn receive(&mut self) -> Result<String> {
        let mut line = String::new();
        if self.output.read_line(&mut line)? == 0 {
            bail!("{} ended early ({})", self.name, self.process.wait()?);
        }
        Ok(line.trim_end().into())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Both fail only if it has already been waited for.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
