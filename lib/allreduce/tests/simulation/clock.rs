//! Virtual time, and the events that wait for it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;

use crate::connection::{End, Packet};

/// In steps of 10 µs.
pub type Time = u64;
pub const MILLISECOND: Time = 100;
pub const SECOND: Time = 1000 * MILLISECOND;
pub const PEER_TIMEOUT: Time = 30 * SECOND;
/// The coordinator's.
pub const TICK: Time = SECOND / 2;

#[derive(Debug)]
pub enum Event {
    /// It arrives at this end, on the socket of this number.
    Packet(End, u32, Packet),
    /// The end's supervisor is due.
    Timer(End),
    Rank(usize, ToRank),
    /// A link of the host has room for another frame.
    Writable(usize, End),
    Restart(usize),
    /// A reset that follows an earlier one: the strike's number, and how many are left.
    Reset(usize, u8),
}

#[derive(Debug)]
pub enum ToRank {
    Post,
    Dispatch,
    Tick,
    /// A link whose set-up was slow is ready.
    Upgraded(End),
}

#[derive(Debug)]
pub struct Clock {
    pub now: Time,
    pub random: Rng,
    queue: BTreeMap<Time, VecDeque<Event>>,
}

pub fn duration(time: Time) -> Duration {
    Duration::from_micros(10 * time)
}

/// Rounded up.
pub fn time(duration: Duration) -> Time {
    (duration.as_nanos() as u64).div_ceil(10_000)
}

impl Clock {
    pub fn new(seed: u64) -> Self {
        Self { now: 0, random: Rng::with_seed(!seed), queue: BTreeMap::new() }
    }

    /// For a thread's own next step, which mostly comes soon.
    pub fn soon(&mut self, event: Event) {
        let most = self.random.choice([0, 2, 2, 40]).unwrap();
        let delay = self.random.u64(0..=most);
        self.after(delay, event);
    }

    pub fn after(&mut self, delay: Time, event: Event) {
        self.queue.entry(self.now + delay).or_default().push_back(event);
    }

    pub fn next(&mut self) -> Option<Event> {
        let mut due = self.queue.first_entry()?;
        self.now = *due.key();
        let event = due.get_mut().pop_front();
        if due.get().is_empty() {
            due.remove();
        }
        event
    }
}
