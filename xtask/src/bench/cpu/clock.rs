//! Runs the threads of a load in rounds, and times each round.

use std::sync::{Barrier, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use sumcast_fabric::sync::lock;

use crate::bench::usage::cpu_time;

/// How long the rounds should take. Each shows how many repeats fill the next, and only the last
/// counts: by then buffers and sockets have their full size, and their pages are resident.
const ROUND_MILLISECONDS: [u64; 4] = [0, 100, 400, 1000];

/// Threads meet only between rounds, so that the servers never run dry within one.
pub struct Clock {
    servers: Vec<u32>,
    barrier: Barrier,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
pub struct Round {
    /// Of each thread's operation.
    pub repeats: u32,
    pub time: Duration,
    /// The CPU time of all servers.
    pub server_time: Duration,
}

struct State {
    last: Round,
    ended: Instant,
    server_time: Duration,
}

impl Clock {
    /// `servers` are process ids.
    pub fn new(threads: usize, servers: Vec<u32>) -> Self {
        let last = Round { repeats: 1, time: Duration::MAX, server_time: Duration::ZERO };
        let state = State { last, ended: Instant::now(), server_time: Duration::ZERO };
        Self { servers, barrier: Barrier::new(threads), state: Mutex::new(state) }
    }

    pub fn run(&self, mut operation: impl FnMut() -> Result<()>) -> Result<()> {
        for length in ROUND_MILLISECONDS.map(Duration::from_millis) {
            let last = self.last_round();
            let repeats = (length.div_duration_f64(last.time / last.repeats).ceil() as u32).max(1);
            (0..repeats).try_for_each(|_| operation())?;
            if self.barrier.wait().is_leader() {
                self.end_round(repeats)?;
            }
            self.barrier.wait();
        }
        Ok(())
    }

    pub fn last_round(&self) -> Round {
        lock(&self.state).last
    }

    fn end_round(&self, repeats: u32) -> Result<()> {
        let ended = Instant::now();
        let total: Duration = self.servers.iter().copied().map(cpu_time).sum::<Result<_>>()?;
        let mut state = lock(&self.state);
        let last =
            Round { repeats, time: ended - state.ended, server_time: total - state.server_time };
        *state = State { last, ended, server_time: total };
        Ok(())
    }
}
