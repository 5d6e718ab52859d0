//! A rank's data path: operations in, slices out, results back.
//!
//! A rank schedules slice j only once it holds every result up to j - window. So a result for j proves
//! that all ranks hold every result up to j - window, and a rank that keeps the inputs of its last
//! two windows can serve any replay, with no acknowledgements at all.

use std::collections::VecDeque;

use sumcast_kernels::{DataType, Mantissa, ReduceOp};

use crate::MAX_IN_FLIGHT;
use crate::plan::{Geometry, WeightedScheduler};
use crate::wire::Slice;

/// The weight of the latest result in the average of how far results shrink.
const SHRINKAGE_GAIN: f32 = 1.0 / 16.0;

/// An operation, without its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work {
    pub count: u64,
    pub data_type: DataType,
    pub op: ReduceOp,
    pub narrowed: Option<Mantissa>,
}

/// A shard of the current plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub weight: u32,
    /// The slices in flight that the shard has room for.
    pub slots: u32,
}

/// A slice to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dispatch {
    pub shard: usize,
    pub slice: Slice,
    /// Which of [`Geometry::retained`] places keeps the slice's input.
    pub place: usize,
    /// Where in the operation's input to read it from, at once. A replay has none: the input may
    /// be gone, and the replay buffer's copy is sent again.
    pub input_offset: Option<usize>,
}

/// Where a result belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// At this offset of the operation's output.
    Output(usize),
    /// Nowhere: the rank has it already, and replayed the slice for others.
    Discard,
}

#[derive(Debug)]
pub struct Pipeline {
    geometry: Geometry,
    /// The share of their size that results have lately kept.
    shrinkage: f32,
    /// Those in flight.
    operations: VecDeque<Work>,
    completed: u64,
    /// The operation and the element at which the next slice begins.
    uncut: (u64, u64),
    /// The last slices cut, in turn, and the index of the first that this geometry cut.
    slices: Vec<Entry>,
    first: u64,
    /// Slice counts: `answered <= scheduled <= cut` and `answered <= completed_prefix <= cut`. A new
    /// plan sets `answered` and `scheduled` back; the others only grow.
    answered: u64,
    scheduled: u64,
    completed_prefix: u64,
    cut: u64,
    sending: bool,
    /// The first slice that is held back.
    limit: u64,
    scheduler: WeightedScheduler,
    /// The first slice under the latest weights, and their scheduler until it is reached.
    weights_from: u64,
    next_scheduler: Option<WeightedScheduler>,
    credits: Vec<u32>,
    /// Scheduled slices by the thread that sends them.
    outboxes: Vec<VecDeque<u64>>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    slice: Slice,
    offset: usize,
    ends_operation: bool,
    is_stored: bool,
    has_result: bool,
    shard: usize,
    progress: Progress,
}

/// How far a scheduled slice has come under the current plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    Queued,
    Sent,
    Receiving,
    Answered,
}

impl Default for Pipeline {
    /// Takes operations at once, and schedules them once a plan runs.
    fn default() -> Self {
        Self {
            geometry: Geometry::fixed(8, 1),
            shrinkage: 1.0,
            operations: VecDeque::with_capacity(MAX_IN_FLIGHT),
            completed: 0,
            uncut: (0, 0),
            slices: Vec::new(),
            first: 0,
            answered: 0,
            scheduled: 0,
            completed_prefix: 0,
            cut: 0,
            sending: false,
            limit: u64::MAX,
            scheduler: WeightedScheduler::default(),
            weights_from: 0,
            next_scheduler: None,
            credits: Vec::new(),
            outboxes: Vec::new(),
        }
    }
}

impl Pipeline {
    /// Prepares to schedule from slice `resume` on to new shards, once sending is turned on. Shard s is
    /// served by thread s % `threads`. A new geometry must begin at the first slice that is not cut.
    pub fn restart(
        &mut self,
        geometry: Geometry,
        resume: u64,
        routes: &[Route],
        threads: usize,
    ) -> Result<(), String> {
        if !geometry.is_valid() || (geometry != self.geometry && resume != self.cut) {
            return Err(format!("the plan cannot be followed with {geometry:?}"));
        }
        if !(self.first..=self.completed_prefix).contains(&resume)
            || self.cut - resume > self.geometry.retained() as u64
        {
            return Err(format!(
                "the plan resumes at slice {resume}, which this rank cannot replay"
            ));
        }
        if geometry != self.geometry {
            (self.geometry, self.first) = (geometry, resume);
            self.slices.clear();
        }
        self.slices.reserve_exact(geometry.retained() - self.slices.len());
        (self.answered, self.scheduled, self.sending) = (resume, resume, false);
        self.reweight(resume, routes.iter().map(|route| route.weight))?;
        self.credits = routes.iter().map(|route| route.slots).collect();
        self.outboxes = (0..threads.max(1))
            .map(|_| VecDeque::with_capacity(geometry.window as usize))
            .collect();
        Ok(())
    }

    /// Gives the shards other weights, from a slice that has not been scheduled, and ends a hold.
    pub fn reweight(
        &mut self,
        from: u64,
        weights: impl IntoIterator<Item = u32>,
    ) -> Result<(), String> {
        let scheduler = WeightedScheduler::new(weights, self.geometry.slice_bytes);
        if from < self.scheduled || scheduler.peek().is_none() {
            return Err(format!("the weights from slice {from} on cannot be followed"));
        }
        (self.weights_from, self.next_scheduler) = (from, Some(scheduler));
        self.set_limit(u64::MAX);
        Ok(())
    }

    /// The first slice under the latest weights.
    pub fn weights_from(&self) -> u64 {
        self.weights_from
    }

    /// Goes on for a little, so that the links stay busy while the ranks agree, and then waits. Returns
    /// the first slice that it holds back.
    pub fn hold(&mut self) -> u64 {
        // The latest weights must take effect before others replace them.
        let reached = self.cut.max(self.weights_from.saturating_add(1));
        self.limit = reached.saturating_add(
            (self.scheduled - self.answered).min(self.geometry.plain_window.into()),
        );
        self.limit
    }

    /// Holds back the slices from this one on, until the next weights or plan.
    pub fn set_limit(&mut self, limit: u64) {
        self.limit = limit;
        self.schedule();
    }

    /// Whether nothing but a hold keeps it waiting.
    pub fn is_held(&self) -> bool {
        self.answered == self.limit
    }

    /// While sending is off the rank's contributions stand still, and results go on arriving.
    pub fn set_sending(&mut self, sending: bool) {
        self.sending = sending;
        self.schedule();
    }

    /// Returns the operation's number, or `None` if too many are in flight.
    pub fn post(&mut self, work: Work) -> Option<u64> {
        if self.operations.len() == MAX_IN_FLIGHT {
            return None;
        }
        self.operations.push_back(work);
        self.schedule();
        Some(self.in_flight().end - 1)
    }

    pub fn has_queued(&self, thread: usize) -> bool {
        self.outboxes.get(thread).is_some_and(|outbox| !outbox.is_empty())
    }

    /// The thread's next slice to send.
    pub fn dispatch(&mut self, thread: usize) -> Option<Dispatch> {
        let index = self.outboxes.get_mut(thread)?.pop_front()?;
        let place = self.place(index);
        let entry = &mut self.slices[place];
        let input_offset = (!entry.is_stored).then_some(entry.offset);
        entry.is_stored = true;
        entry.progress = Progress::Sent;
        Some(Dispatch { shard: entry.shard, slice: entry.slice, place, input_offset })
    }

    /// Takes a result's header. `None` means that this shard owes no such result.
    pub fn expect(&mut self, shard: usize, slice: &Slice) -> Option<Destination> {
        let place = self.place(slice.index);
        let owed = (self.answered..self.scheduled).contains(&slice.index);
        let entry = self.slices.get_mut(place).filter(|entry| {
            owed && (entry.shard, entry.progress, &entry.slice) == (shard, Progress::Sent, slice)
        })?;
        entry.progress = Progress::Receiving;
        Some(if entry.has_result {
            Destination::Discard
        } else {
            Destination::Output(entry.offset)
        })
    }

    /// Takes the end of a result whose header [`Pipeline::expect`] accepted, and its length on the wire.
    /// Returns whether the rank lacked that result.
    pub fn received(&mut self, index: u64, wire_len: usize) -> bool {
        let place = self.place(index);
        let entry = &mut self.slices[place];
        let kept = (wire_len + 1) as f32 / (entry.slice.plain_len() + 1) as f32;
        self.shrinkage += SHRINKAGE_GAIN * (kept - self.shrinkage);
        entry.progress = Progress::Answered;
        let is_new = !std::mem::replace(&mut entry.has_result, true);
        self.credits[entry.shard] += 1;
        while self.answered < self.scheduled
            && self.entry(self.answered).progress == Progress::Answered
        {
            self.answered += 1;
        }
        // Operations complete strictly in order. After ranks have disagreed about one, later slices
        // may pair up wrongly at a shard, and this keeps them from ever counting.
        while self.completed_prefix < self.cut && self.entry(self.completed_prefix).has_result {
            if self.entry(self.completed_prefix).ends_operation {
                self.operations.pop_front();
                self.completed += 1;
            }
            self.completed_prefix += 1;
        }
        self.schedule();
        is_new
    }

    /// The numbers of the operations posted and not complete.
    pub fn in_flight(&self) -> std::ops::Range<u64> {
        self.completed..self.completed + self.operations.len() as u64
    }

    /// How many slices, from the first on, have their results in place.
    pub fn completed_prefix(&self) -> u64 {
        self.completed_prefix
    }

    /// The shard that owes the oldest result.
    pub fn awaited_shard(&self) -> Option<usize> {
        (self.answered < self.scheduled).then(|| self.entry(self.answered).shard)
    }

    /// Schedules strictly in order, so the oldest unfinished slice always has credit on every rank.
    fn schedule(&mut self) {
        // The bytes in flight stay the same, however far the slices shrink.
        let Geometry { window, plain_window, .. } = self.geometry;
        let window = ((plain_window as f32 / self.shrinkage).round() as u32).min(window).max(1);
        while self.sending
            && self.scheduled < self.limit.min(self.answered + u64::from(window))
            && let Some(shard) = self.next_shard()
            && self.credits[shard] > 0
            && (self.scheduled < self.cut || self.cut_slice())
        {
            let place = self.place(self.scheduled);
            let entry = &mut self.slices[place];
            entry.shard = shard;
            entry.progress = Progress::Queued;
            self.scheduler.schedule(entry.slice.plain_len() as u32);
            self.credits[shard] -= 1;
            let thread = shard % self.outboxes.len();
            self.outboxes[thread].push_back(self.scheduled);
            self.scheduled += 1;
        }
    }

    fn next_shard(&mut self) -> Option<usize> {
        if let Some(next) = self.next_scheduler.take_if(|_| self.scheduled == self.weights_from) {
            self.scheduler = next;
        }
        self.scheduler.peek()
    }

    /// An empty operation still makes one slice, so that it is checked against the other ranks'.
    fn cut_slice(&mut self) -> bool {
        let (operation, start) = self.uncut;
        let work = self.operations.get((operation - self.completed) as usize);
        let Some(&Work { count, data_type, op, narrowed }) = work else { return false };
        let mut slice =
            Slice { index: self.cut, operation, count, elements: 0, data_type, op, narrowed };
        let element_bytes = slice.wire_type().size() as u64;
        let elements = (count - start).min(u64::from(self.geometry.slice_bytes) / element_bytes);
        slice.elements = elements as u32;
        let entry = Entry {
            slice,
            offset: start as usize * data_type.size(),
            ends_operation: start + elements == count,
            is_stored: false,
            has_result: false,
            shard: 0,
            progress: Progress::Queued,
        };
        self.uncut =
            if entry.ends_operation { (operation + 1, 0) } else { (operation, start + elements) };
        let place = self.place(self.cut);
        match self.slices.get_mut(place) {
            Some(oldest) => *oldest = entry,
            None => self.slices.push(entry),
        }
        self.cut += 1;
        true
    }

    fn place(&self, index: u64) -> usize {
        (index.wrapping_sub(self.first) % self.geometry.retained() as u64) as usize
    }

    fn entry(&self, index: u64) -> &Entry {
        &self.slices[self.place(index)]
    }
}

#[cfg(test)]
#[path = "pipeline_tests.rs"]
mod tests;
