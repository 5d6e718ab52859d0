//! Runs libFuzzer on one target: to fuzz, to replay an input, or to minimise the corpus.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::target::Target;
use crate::cluster::Process;
use crate::interrupt;
use crate::workspace::Workspace;

/// An input that is still running this long after the end counts as a hang.
const GRACE: Duration = Duration::from_secs(120);
const MERGE_TIME: Duration = Duration::from_secs(600);
/// Kept inputs are cut to this length, for the repository's sake.
const MOST_KEPT_BYTES: usize = 2048;
/// Each of the errors that a derived decoder can give would otherwise keep an input of its own.
const MOST_KEPT_INPUTS: usize = 150;
/// In the working folder: all inputs that have reached new code, in this run and earlier ones.
const FOUND: &str = "found";
const MERGED: &str = "merged";
const FAULT: &str = "fault";
const SEED_PREFIX: &str = "seed-";

pub struct Fuzzer<'a> {
    target: &'a Target,
    /// libFuzzer's working folder, which keeps spaces out of its arguments.
    folder: PathBuf,
    results: &'a Path,
}

impl<'a> Fuzzer<'a> {
    pub fn new(workspace: &Workspace, target: &'a Target, results: &'a Path) -> Result<Self> {
        let folder = workspace.target.join(format!("fuzz-inputs/{target}"));
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(Self { target, folder, results })
    }

    /// Returns a summary.
    pub fn fuzz(&self, duration: Duration, seed: u32) -> Result<String> {
        let found = self.with_seeds(FOUND)?;
        if self.target.kept_corpus.exists() {
            copy_inputs(&self.target.kept_corpus, &found, usize::MAX)?;
        }
        // 0 would mean no limit.
        let seconds = duration.as_secs().max(1);
        fs::write(self.folder.join("words.dict"), include_str!("words.dict"))?;
        let flags = format!("-dict=words.dict -seed={seed} -max_total_time={seconds}");
        let log = self.run(&format!("{flags} {FOUND}"), duration)?;

        // Such a line begins "#1024 DONE cov: 317".
        let status = |event: &str| {
            log.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [inputs, name, "cov:", edges, ..] if name == event => {
                    Some((inputs.trim_start_matches('#'), edges))
                }
                _ => None,
            })
        };
        let ((_, first), (inputs, last)) =
            status("INITED").zip(status("DONE")).context("libFuzzer reported no coverage")?;
        Ok(format!("{inputs} inputs; edges from {first} to {last}"))
    }

    pub fn replay(&self, input: &Path) -> Result<()> {
        let bytes = fs::read(input).with_context(|| format!("cannot read {}", input.display()))?;
        fs::write(self.folder.join("replay"), bytes)?;
        self.run("replay", Duration::ZERO).map(drop)
    }

    /// Keeps few inputs that together reach the edges that the seeds miss. Returns their number.
    pub fn renew_kept_corpus(&self) -> Result<usize> {
        remove_folder(&self.folder.join(MERGED))?;
        let merged = self.with_seeds(MERGED)?;
        let flags = format!("-set_cover_merge=1 -use_counters=0 -max_len={MOST_KEPT_BYTES}");
        self.run(&format!("{flags} {MERGED} {FOUND}"), MERGE_TIME)?;
        remove_folder(&self.target.kept_corpus)?;
        fs::create_dir_all(&self.target.kept_corpus)?;
        copy_inputs(&merged, &self.target.kept_corpus, MOST_KEPT_INPUTS)
    }

    fn with_seeds(&self, name: &str) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        fs::create_dir_all(&folder)?;
        for (index, seed) in self.target.seeds.iter().enumerate() {
            fs::write(folder.join(format!("{SEED_PREFIX}{index}")), seed)?;
        }
        Ok(folder)
    }

    /// Returns the log. An input at fault is moved to the results.
    fn run(&self, arguments: &str, duration: Duration) -> Result<String> {
        // libFuzzer exits without running the destructors of a target's scratch files.
        let scratch = tempfile::tempdir()?;
        let mut command = self.target.command(&format!("-exact_artifact_path={FAULT} {arguments}"));
        command.current_dir(&self.folder).env("TMPDIR", scratch.path()).env("RUST_BACKTRACE", "0");
        let mut process = Process::start(&mut command, self.folder.join("log"), None)?;
        let Err(error) = wait(&mut process, duration) else { return Ok(process.log()) };

        let fault = self.folder.join(FAULT);
        ensure!(fault.exists(), error);
        fs::create_dir_all(self.results)?;
        let input =
            self.results.join(format!("{}-{}.input", self.target.package, self.target.name));
        fs::rename(fault, &input)?;
        Err(anyhow!("{error:#}\nTo repeat it, add --replay {}", input.display()))
    }
}

/// libFuzzer's own timeout does not work under the test harness, whose main thread takes the alarm.
fn wait(process: &mut Process, duration: Duration) -> Result<()> {
    if interrupt::wait_until(Instant::now() + duration + GRACE, || process.has_finished())? {
        return Ok(());
    }
    // This makes libFuzzer save the input, and fail.
    kill(Pid::from_raw(process.id().try_into()?), Signal::SIGABRT)?;
    let _ = interrupt::wait_until(Instant::now() + GRACE, || process.has_finished());
    Err(anyhow!("an input made it hang"))
}

/// Copies the `most` longest, which tend to get furthest, but no seed. Returns how many those are.
fn copy_inputs(from: &Path, to: &Path, most: usize) -> Result<usize> {
    let mut inputs = Vec::new();
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with(SEED_PREFIX) {
            inputs.push((Reverse(entry.metadata()?.len()), entry.file_name()));
        }
    }
    inputs.sort();
    inputs.truncate(most);
    for (_, name) in &inputs {
        fs::copy(from.join(name), to.join(name))?;
    }
    Ok(inputs.len())
}

fn remove_folder(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)
            .with_context(|| format!("cannot remove {}", folder.display()))?;
    }
    Ok(())
}
