//! Makes a launcher carry the variables to other hosts.
//!
//! Only their names go into the command, never their values, because any user can read a command line.

mod hydra;
mod open_mpi;
pub mod slurm;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};

use tracing::warn;

use super::job::{Job, parse_assignment};

/// Programs that run the rest of their command line.
const WRAPPERS: [&str; 12] = [
    "chrt", "env", "ionice", "ip", "nice", "nohup", "numactl", "salloc", "stdbuf", "taskset",
    "time", "timeout",
];

pub const MPI_LAUNCHERS: [&str; 3] = ["mpirun", "mpiexec", "orterun"];

/// With the position of its name among the command's words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    OpenMpi(usize),
    Hydra(usize),
    Slurm(usize),
    /// Starts processes on this host alone, as torchrun does, and they inherit everything.
    Local,
}

impl Launcher {
    pub fn detect(words: &[OsString]) -> Self {
        let wrapped = is_wrapped(words);
        for (at, word) in words.iter().enumerate().take(if wrapped { usize::MAX } else { 1 }) {
            match program_name(word) {
                "srun" => return Self::Slurm(at),
                name if MPI_LAUNCHERS.contains(&name) => return Self::ask_mpi(word, at),
                _ => {}
            }
        }
        Self::Local
    }

    /// Open MPI and MPICH give their launchers the same names, and reject each other's flags.
    fn ask_mpi(program: &OsStr, at: usize) -> Self {
        let Ok(answer) = Command::new(program).arg("--version").stdin(Stdio::null()).output()
        else {
            // Running it will fail too, with the cause.
            return Self::Local;
        };
        let answer = [answer.stdout, answer.stderr].concat();
        let says = |names: [&str; 2]| {
            names.iter().any(|name| String::from_utf8_lossy(&answer).contains(name))
        };
        if says(["Open MPI", "OpenRTE"]) {
            Self::OpenMpi(at)
        } else if says(["HYDRA", "Intel(R) MPI"]) {
            Self::Hydra(at)
        } else {
            warn!(
                "{} is neither Open MPI's nor Hydra: make it pass the NCCL_* and SUMCAST_* \
                 variables to other hosts",
                program.display()
            );
            Self::Local
        }
    }

    /// The settings that the user gives in the command itself. A script's own argument is none.
    pub fn assignments(self, job: &Job) -> BTreeMap<String, String> {
        let may_run_env = self != Self::Local || is_wrapped(&job.words);
        let mut items = if may_run_env { env_items(&job.words) } else { Vec::new() };
        match self {
            Self::OpenMpi(_) => items.extend(open_mpi::assignments(job)),
            Self::Hydra(_) => items.extend(hydra::assignments(&job.words)),
            Self::Slurm(at) => items.extend(slurm::list_items(&job.words, at)),
            Self::Local => {}
        }
        items.iter().filter_map(|item| parse_assignment(item)).collect()
    }

    pub fn forward(self, job: &mut Job) {
        let names = job.names_to_forward();
        if let Some(advice) = self.add_names(job, &names) {
            warn!("{advice}");
        }
    }

    /// Whether this host's value of a search path may go to the ranks. Under MPI it would replace
    /// what the other hosts' start-up files set, so there only if it already does.
    pub fn may_carry(self, job: &Job, name: &str) -> bool {
        let with = |names: &[String]| {
            let mut trial = job.clone();
            self.add_names(&mut trial, names);
            (trial.words, trial.added)
        };
        let is_forwarded = || with(&[name.into()]) == with(&[]);
        match self {
            Self::OpenMpi(_) => is_forwarded(),
            Self::Hydra(_) => job.inherited.contains_key(name) && is_forwarded(),
            Self::Slurm(_) | Self::Local => true,
        }
    }

    /// Returns what the user has yet to do.
    fn add_names(self, job: &mut Job, names: &[String]) -> Option<String> {
        match self {
            Self::OpenMpi(at) => return open_mpi::forward(job, at, names),
            Self::Hydra(at) => hydra::forward(&mut job.words, at, names),
            Self::Slurm(at) => slurm::forward(job, at, names),
            Self::Local => {}
        }
        None
    }
}

fn is_wrapped(words: &[OsString]) -> bool {
    words.first().is_some_and(|word| WRAPPERS.contains(&program_name(word)))
}

/// The `NAME=value` words between each `env` and the program that it runs.
fn env_items(words: &[OsString]) -> Vec<String> {
    let mut items = Vec::new();
    let mut words = words.iter().peekable();
    while words.any(|word| program_name(word) == "env") {
        let is_for_env = |word: &&OsString| flag(word).is_some() || text(word).contains('=');
        while let Some(word) = words.next_if(is_for_env) {
            match flag(word) {
                Some("u" | "unset" | "C" | "chdir") => _ = words.next(),
                Some(_) => {}
                None => items.push(text(word).into()),
            }
        }
    }
    items
}

/// `mpirun` for `/usr/bin/mpirun.openmpi`.
pub fn program_name(word: &OsStr) -> &str {
    let name = Path::new(word).file_name().map_or("", text);
    [".openmpi", ".mpich", ".hydra"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name)
}

/// A word that is not UTF-8 is no flag of ours.
pub fn text(word: &OsStr) -> &str {
    word.to_str().unwrap_or_default()
}

/// The name in `-name` or `--name`.
fn flag(word: &OsStr) -> Option<&str> {
    text(word).strip_prefix('-').map(|name| name.trim_start_matches('-'))
}

/// Adds the names that a list of `NAME` and `NAME=value` lacks.
pub fn extend_list(list: &str, separator: &str, names: &[String]) -> String {
    let listed =
        |name: &str| list.split(separator).any(|item| item.split('=').next() == Some(name));
    let missing = names.iter().map(String::as_str).filter(|name| !listed(name));
    let items = std::iter::once(list).filter(|list| !list.is_empty()).chain(missing);
    items.collect::<Vec<_>>().join(separator)
}

#[cfg(test)]
mod tests;
