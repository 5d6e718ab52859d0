//! Whether every collective is right through the plugin, and which groups reach the servers.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Session;
use super::job::{Job, Route};
use crate::report::Verdict;

const BYTES_PER_JOB: u64 = 512 << 20;

#[derive(Clone, Deserialize, Serialize)]
pub struct Trial {
    name: String,
    pub correct: bool,
    /// By the servers, or for traffic that they do not reduce, by the plugin.
    counted_bytes: u64,
    /// Heartbeats and barriers are counted too, so it takes this much to show that the data came.
    proof_bytes: u64,
}

impl Trial {
    pub fn is_proven(&self) -> bool {
        self.counted_bytes >= self.proof_bytes
    }
}

pub fn every_kind(session: &Session) -> Result<()> {
    let shape = session.shape(4, 4);
    let job = Job::new("collectives", "collectives.py", shape, Route::Sumcast, BYTES_PER_JOB);
    let trials = merge(job.run(session)?.ranks);
    let wrong = names(&trials, |trial| !trial.correct);
    let through_servers = names(&trials, Trial::is_proven);
    let summary = format!(
        "{} kinds; wrong: {}; through the servers: {}",
        trials.len(),
        list(&wrong),
        list(&through_servers)
    );
    let verdict = Verdict::check(wrong.is_empty() && through_servers.contains(&"sum of float32"));
    session.report.add("collectives", verdict, summary, json!({ "trials": trials }));
    Ok(())
}

pub fn subgroups(session: &Session, device_id: bool) -> Result<()> {
    let name = format!("subgroups-{}device_id", if device_id { "" } else { "no-" });
    let mut job =
        Job::new(&name, "subgroups.py", session.shape(4, 4), Route::Sumcast, BYTES_PER_JOB);
    job.arguments.extend(device_id.then(|| "--device-id".to_owned()));
    let trials = merge(job.run(session)?.ranks);

    let wrong = names(&trials, |trial| !trial.correct);
    let bypassing = names(&trials, |trial| !trial.is_proven());
    let summary = format!(
        "{} kinds of group; wrong: {}; bypass the servers: {}",
        trials.len(),
        list(&wrong),
        list(&bypassing)
    );
    let verdict = Verdict::check(wrong.is_empty() && bypassing.is_empty());
    session.report.add(&name, verdict, summary, json!({ "trials": trials }));
    Ok(())
}

/// Rank 0's counters, with every rank's verdict.
pub fn merge(ranks: Vec<Vec<Trial>>) -> Vec<Trial> {
    let mut trials = ranks[0].clone();
    for (index, trial) in trials.iter_mut().enumerate() {
        trial.correct = ranks.iter().all(|rank| rank.get(index).is_some_and(|t| t.correct));
    }
    trials
}

pub fn names(trials: &[Trial], is_wanted: impl Fn(&Trial) -> bool) -> Vec<&str> {
    trials.iter().filter(|trial| is_wanted(trial)).map(|trial| trial.name.as_str()).collect()
}

pub fn list(names: &[&str]) -> String {
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
