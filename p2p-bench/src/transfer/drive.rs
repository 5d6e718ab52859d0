//! The timed loop of the native backends. python/worker.py has the engines' twin.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::Point;
use crate::pair::Watch;

/// After this long without news a rank offers its core to others, and after the second it may sleep.
const SPIN_FOR: Duration = Duration::from_micros(30);
const YIELD_FOR: Duration = Duration::from_micros(250);

/// Laps that follow one another without a break. A lap ends when all its transfers have arrived.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Job {
    pub laps: u64,
    pub per_lap: u64,
    pub window: usize,
}

impl Job {
    pub fn transfers(self) -> u64 {
        self.laps * self.per_lap
    }

    /// Transfer number n takes lane n modulo this.
    pub fn lanes(self) -> usize {
        self.window.min(self.per_lap as usize)
    }

    /// How many transfers `side` initiates, and how many the other side does.
    pub fn shares(self, point: Point, side: usize) -> [u64; 2] {
        [side, 1 - side]
            .map(|flow| if point.flows().contains(&flow) { self.transfers() } else { 0 })
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Progress {
    /// This rank's transfers that are known to be whole at their destination, oldest first.
    pub arrived: u64,
    /// Whether the other rank's transfers still need this one.
    pub is_serving: bool,
    /// Changes whenever anything else has happened.
    pub activity: u64,
}

/// One rank's part in one job.
pub trait Mover {
    /// How many rounds of small transfers may pass between two looks at the clock.
    const ROUNDS_PER_LOOK: usize = 8;

    fn post(&mut self, lane: usize) -> Result<()>;

    fn poll(&mut self) -> Result<Progress>;

    /// Called in long waits. It may sleep until there is something to do.
    fn rest(&mut self) -> Result<()> {
        std::thread::yield_now();
        Ok(())
    }
}

/// A mover for each NIC, with its stripe of every block. A transfer has arrived once all its stripes have.
pub struct Striped<M>(pub Vec<M>);

impl<M: Mover> Mover for Striped<M> {
    const ROUNDS_PER_LOOK: usize = M::ROUNDS_PER_LOOK;

    fn post(&mut self, lane: usize) -> Result<()> {
        self.0.iter_mut().try_for_each(|mover| mover.post(lane))
    }

    fn poll(&mut self) -> Result<Progress> {
        let mut all = Progress { arrived: u64::MAX, ..Progress::default() };
        for mover in &mut self.0 {
            let Progress { arrived, is_serving, activity } = mover.poll()?;
            all.arrived = all.arrived.min(arrived);
            all.is_serving |= is_serving;
            all.activity += activity + arrived;
        }
        Ok(all)
    }

    fn rest(&mut self) -> Result<()> {
        match &mut self.0[..] {
            [only] => return only.rest(),
            // Sleeping for one would keep the others waiting.
            _ => std::thread::yield_now(),
        }
        Ok(())
    }
}

/// Initiates `own` transfers while serving the other rank's. Returns each lap's seconds.
pub fn drive<M: Mover>(
    mover: &mut M,
    point: Point,
    job: Job,
    own: u64,
    watch: &Watch,
) -> Result<Vec<f64>> {
    // Looking at the clock costs as much as a small transfer, so busy rounds seldom do.
    let rounds_per_look = ((1 << 20) / point.message_bytes()).clamp(1, M::ROUNDS_PER_LOOK);
    let (lanes, mut laps) = (job.lanes(), Vec::with_capacity(job.laps as usize));
    let (mut posted, mut lane, mut lap_end) = (0, 0, job.per_lap.min(own));
    let (mut known, mut rounds, mut idle_since) = (Progress::default(), 0, None);
    let mut lap_start = Instant::now();
    loop {
        while posted < lap_end.min(known.arrived + lanes as u64) {
            mover.post(lane)?;
            posted += 1;
            lane = if lane + 1 == lanes { 0 } else { lane + 1 };
        }
        let progress = mover.poll()?;
        if progress.arrived == lap_end && known.arrived < lap_end {
            let now = Instant::now();
            laps.push(now - lap_start);
            (lap_start, lap_end) = (now, (lap_end + job.per_lap).min(own));
        }
        if progress.arrived == own && !progress.is_serving {
            return Ok(laps.iter().map(Duration::as_secs_f64).collect());
        }
        if progress != known {
            (known, idle_since) = (progress, None);
        }
        rounds += 1;
        if rounds >= rounds_per_look {
            let now = Instant::now();
            watch.check_deadline(now)?;
            let idle = now - *idle_since.get_or_insert(now);
            if idle > YIELD_FOR {
                watch.check()?;
                mover.rest()?;
            } else if idle > SPIN_FOR {
                std::thread::yield_now();
            } else {
                rounds = 0;
            }
        }
    }
}
