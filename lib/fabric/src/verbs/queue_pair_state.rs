//! One queue pair of a pipe, with the count of what is in its queues.

use std::io;

use super::{Action, QueuePair, RemoteAddress, Work};
use crate::Region;

/// Requests that may be posted and not known to be complete.
pub const SENDS: u64 = 128;
/// An unsignalled request holds its place in the queue until a later one completes.
const SIGNAL_EVERY: u64 = SENDS / 4;

/// A completion's id is its queue pair, whether it is a receive, and the sends posted up to it.
const INDEX_BITS: u32 = 8;
const RECEIVE: u64 = 1 << INDEX_BITS;

#[derive(Debug)]
pub struct QueuePairState {
    pub pair: QueuePair,
    index: u64,
    batch: Vec<Work>,
    /// Whether somebody waits to hear that the batch is complete.
    awaited: bool,
    /// Counts of sends: `retired <= signalled <= queued`.
    pub retired: u64,
    signalled: u64,
    pub queued: u64,
    /// Counts of receives.
    pub received: u64,
    pub expected: u64,
    /// Payloads that have landed through this queue pair.
    pub payloads: u64,
}

/// What a completion's id stands for.
pub enum Event {
    Received,
    Retired(u64),
}

impl QueuePairState {
    pub fn new(pair: QueuePair, index: usize) -> Self {
        Self {
            pair,
            index: index as u64,
            batch: Vec::with_capacity(SENDS as usize),
            awaited: false,
            retired: 0,
            signalled: 0,
            queued: 0,
            received: 0,
            expected: 0,
            payloads: 0,
        }
    }

    pub fn identify(id: u64) -> (usize, Event) {
        let sends = id >> (INDEX_BITS + 1);
        let event = if id & RECEIVE == 0 { Event::Retired(sends) } else { Event::Received };
        ((id % RECEIVE) as usize, event)
    }

    /// The last place is kept for [`Self::ping`].
    pub fn has_room(&self) -> bool {
        self.queued - self.retired < SENDS - 1
    }

    pub fn queue(&mut self, action: Action, local: Region, awaited: bool) {
        self.queued += 1;
        let id = (self.queued << (INDEX_BITS + 1)) | self.index;
        let signalled = self.queued - self.signalled >= SIGNAL_EVERY;
        if signalled {
            self.signalled = self.queued;
        }
        self.batch.push(Work { id, action, local, signalled });
        self.awaited |= awaited;
    }

    /// Asks the peer's NIC for a sign of life, unless one is due already.
    pub fn ping(&mut self) {
        if self.signalled == self.retired {
            self.queue(Action::Write(RemoteAddress::default()), Region::EMPTY, true);
        }
    }

    /// Rings the doorbell once for all that is queued. One completion answers for all of it.
    pub fn post(&mut self) -> io::Result<()> {
        let Some(last) = self.batch.last_mut() else { return Ok(()) };
        if std::mem::take(&mut self.awaited) {
            (last.signalled, self.signalled) = (true, self.queued);
        }
        let posted = self.pair.post(&self.batch);
        self.batch.clear();
        posted
    }

    /// Keeps `depth` receives posted. The n-th ever posted takes `place(n)`.
    pub fn replenish(&mut self, depth: u64, place: impl Fn(u64) -> Region) -> io::Result<()> {
        let missing = self.expected..self.received + depth;
        self.expected = missing.end;
        self.pair.expect(missing.map(|number| (RECEIVE | self.index, place(number))))
    }
}
