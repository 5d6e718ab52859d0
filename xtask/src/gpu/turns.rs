//! Loading PyTorch takes about as long as a job's work. So jobs load it side by side, wait at a gate,
//! and then run one at a time.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use super::Session;
use super::job::{Job, Outcome, RunningJob};

/// Each holds its context and models on the GPU, and 48 leave a job too little of 80 GB.
const MOST_WAITING_RANKS: usize = 32;
/// On faster links the ranks' turns on the GPU set the pace.
const FASTEST_PACE: u64 = 4_000_000_000;

pub struct Turns<'a> {
    session: &'a Session<'a>,
    unstarted: VecDeque<Job<'a>>,
    waiting: VecDeque<(Job<'a>, Result<RunningJob<'a>>)>,
}

impl<'a> Turns<'a> {
    /// The jobs' scripts must call `wait_at_gate`.
    pub fn new(session: &'a Session<'a>, jobs: impl IntoIterator<Item = Job<'a>>) -> Self {
        Self { session, unstarted: jobs.into_iter().collect(), waiting: VecDeque::new() }
    }

    /// Runs the next job to its end. Its failure leaves the others as they are.
    pub fn run_next<T: DeserializeOwned>(&mut self) -> Result<Outcome<T>> {
        self.release_next()?.finish()
    }

    pub fn release_next(&mut self) -> Result<RunningJob<'a>> {
        if self.waiting.is_empty() {
            self.load();
        }
        let (job, running) = self.waiting.pop_front().context("no job is left")?;
        let mut running = running.with_context(|| job.name.clone())?;
        fs::write(self.gate(&job), "")?;
        running.deadline = self.session.rig.deadline(job.bytes, job.shape.rate.min(FASTEST_PACE));
        Ok(running)
    }

    fn load(&mut self) {
        let (mut ranks, mut started) = (0, Vec::new());
        while let Some(mut job) = self.unstarted.pop_front_if(|job| {
            ranks += job.ranks();
            started.is_empty() || ranks <= MOST_WAITING_RANKS
        }) {
            job.gate = Some(self.gate(&job));
            let running = job.start(self.session);
            started.push((job, running));
        }
        let deadline = Instant::now() + 3 * self.session.rig.options.patience;
        for (job, running) in started {
            let at_the_gate = running.and_then(|mut running| {
                for rank in &mut running.ranks {
                    rank.wait_for_text("waiting at the gate", deadline)?;
                }
                Ok(running)
            });
            self.waiting.push_back((job, at_the_gate));
        }
    }

    fn gate(&self, job: &Job) -> PathBuf {
        self.session.scripts.path().join(format!("{}.gate", job.name))
    }
}
