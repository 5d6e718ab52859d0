//! Asks the servers before the job starts, where a mistake costs no time in a queue.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use sumcast_allreduce::{MAX_SERVERS, Settings};
use sumcast_console::{count, one_line};
use tracing::{info, warn};

use super::conflicts;
use crate::access;

/// Gives the rates of their links, if all have answered with one.
pub fn check(settings: &Settings, timeout: Duration, is_strict: bool) -> Result<Option<Vec<u64>>> {
    let mut answers = access::query_all(&settings.servers, &settings.access, timeout);
    // A job uses a server once, however many of its names and addresses are listed.
    let mut seen = BTreeSet::new();
    answers.retain(|answer| !matches!(answer, Ok((_, status)) if !seen.insert(status.instance)));
    ensure!(
        answers.len() <= MAX_SERVERS,
        "the names stand for {} servers, past the limit of {MAX_SERVERS}",
        answers.len()
    );
    let mut problems = Vec::new();
    for answer in &answers {
        match answer {
            Ok((address, status)) if status.draining => {
                problems.push(format!("server {address} is draining"));
            }
            // The handshake has already compared protocol versions, so this one works.
            Ok((address, status)) if status.version != env!("CARGO_PKG_VERSION") => {
                let (theirs, ours) = (one_line(&status.version), env!("CARGO_PKG_VERSION"));
                info!("server {address} runs release {theirs}, and this host {ours}");
            }
            Ok(_) => {}
            Err(problem) => problems.push(problem.clone()),
        }
    }
    let ready = answers.len() - problems.len();
    if ready == 0 && !is_strict {
        warn!(
            "no server is ready, so the job starts without them, and takes in any that come up:\n  {}",
            problems.join("\n  ")
        );
        return Ok(None);
    }
    let effect = if is_strict { "" } else { "; the job starts without it" };
    conflicts::report(problems.iter().map(|problem| format!("{problem}{effect}")), is_strict)?;
    info!("{ready} of {} ready", count(answers.len(), "server"));
    Ok(answers.iter().map(|answer| answer.as_ref().ok()?.1.link_rate).collect())
}
