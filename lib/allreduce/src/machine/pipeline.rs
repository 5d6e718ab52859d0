//! A rank's data path: operations in, slices out, results back.
//!
//! A rank schedules slice j only once it holds every result up to j - window. So a result for j proves
//! that all ranks hold every result up to j - window, and a rank that keeps the inputs of its last
//! two windows can serve any replay, with no acknowledgements at all.
//!
//! An operation can do without that copy, if it completes only once all ranks hold its results. Its
//! last slice then asks for their receipts, which the shard answers with a confirmation.

use std::collections::VecDeque;

use sumcast_kernels::{DataType, Mantissa, ReduceOp};

use crate::MAX_IN_FLIGHT;
use crate::plan::{Geometry, WeightedScheduler};
use crate::wire::{Payload, Slice};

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

/// Where a replay finds an operation's input. Each rank chooses alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replay {
    FromCopy,
    /// In the caller's memory, which must not be the output too.
    FromInput,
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
    /// Where in the operation's input to read it from, at once. A replay from the copy has none,
    /// since the input may be gone.
    pub input_offset: Option<usize>,
    pub replay: Replay,
    pub wants_receipts: bool,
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
    operations: VecDeque<Posted>,
    /// Those that are complete, and their slices.
    completed: u64,
    finished_prefix: u64,
    /// The slices that no plan will replay.
    confirmed: u64,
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
    /// By the thread that sends them.
    outboxes: Vec<Outbox>,
}

#[derive(Debug)]
struct Posted {
    work: Work,
    replay: Replay,
    /// The count of slices up to its end, once it is all cut.
    end: Option<u64>,
}

#[derive(Debug)]
struct Outbox {
    slices: VecDeque<u64>,
    /// The shard and count of each.
    receipts: VecDeque<(usize, u64)>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    slice: Slice,
    offset: usize,
    ends_operation: bool,
    replay: Replay,
    is_stored: bool,
    has_result: bool,
    owes_receipt: bool,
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
            finished_prefix: 0,
            confirmed: 0,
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
    /// The last plan's links must be gone, since operations may complete.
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
        if !(self.first.max(self.confirmed)..=self.completed_prefix).contains(&resume)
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
        self.confirm(resume);
        self.reweight(resume, routes.iter().map(|route| route.weight))?;
        // At once, because the last plan's scheduler names shards that are gone.
        self.scheduler = self.next_scheduler.take().unwrap_or_default();
        self.credits = routes.iter().map(|route| route.slots).collect();
        self.outboxes = (0..threads.max(1))
            .map(|_| Outbox {
                slices: VecDeque::with_capacity(geometry.window as usize),
                receipts: VecDeque::new(),
            })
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
    pub fn post(&mut self, work: Work, replay: Replay) -> Option<u64> {
        if self.operations.len() == MAX_IN_FLIGHT {
            return None;
        }
        self.operations.push_back(Posted { work, replay, end: None });
        self.schedule();
        Some(self.in_flight().end - 1)
    }

    pub fn has_queued(&self, thread: usize) -> bool {
        let outbox = self.outboxes.get(thread);
        outbox.is_some_and(|outbox| !outbox.slices.is_empty() || !outbox.receipts.is_empty())
    }

    /// The shard and count of the thread's next receipt to send.
    pub fn next_receipt(&mut self, thread: usize) -> Option<(usize, u64)> {
        self.outboxes.get_mut(thread)?.receipts.pop_front()
    }

    /// The thread's next slice to send.
    pub fn dispatch(&mut self, thread: usize) -> Option<Dispatch> {
        let index = self.outboxes.get_mut(thread)?.slices.pop_front()?;
        let place = self.place(index);
        let entry = &mut self.slices[place];
        let input_offset = (!entry.is_stored).then_some(entry.offset);
        let Entry { shard, slice, replay, ends_operation, .. } = *entry;
        entry.is_stored = replay == Replay::FromCopy;
        entry.progress = Progress::Sent;
        let wants_receipts = ends_operation && replay == Replay::FromInput;
        Some(Dispatch { shard, slice, place, input_offset, replay, wants_receipts })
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

    /// Takes the end of a result whose header [`Pipeline::expect`] accepted. Returns whether the
    /// rank lacked that result.
    pub fn received(&mut self, index: u64, payload: Payload) -> bool {
        let place = self.place(index);
        let entry = &mut self.slices[place];
        let kept = (payload.len + 1) as f32 / (entry.slice.plain_len() + 1) as f32;
        self.shrinkage += SHRINKAGE_GAIN * (kept - self.shrinkage);
        (entry.progress, entry.owes_receipt) = (Progress::Answered, payload.wants_receipts);
        let is_new = !std::mem::replace(&mut entry.has_result, true);
        self.credits[entry.shard] += 1;
        while self.answered < self.scheduled
            && let &Entry { progress: Progress::Answered, shard, owes_receipt, .. } =
                self.entry(self.answered)
        {
            self.answered += 1;
            // A halted rank has reported its count, and the next plan may resume there.
            if owes_receipt && self.sending {
                let thread = shard % self.outboxes.len();
                self.outboxes[thread].receipts.push_back((shard, self.answered));
            }
        }
        // Operations complete strictly in order. After ranks have disagreed about one, later slices
        // may pair up wrongly at a shard, and this keeps them from ever counting.
        while self.completed_prefix < self.cut && self.entry(self.completed_prefix).has_result {
            self.completed_prefix += 1;
        }
        self.complete();
        self.schedule();
        is_new
    }

    /// Takes word that all ranks hold `upto` results. Returns false if this one does not.
    pub fn confirm(&mut self, upto: u64) -> bool {
        if upto > self.answered {
            return false;
        }
        self.confirmed = self.confirmed.max(upto);
        self.complete();
        true
    }

    /// No plan will follow, so no operation waits for the other ranks any more.
    pub fn rule_out_replays(&mut self) {
        self.confirmed = u64::MAX;
        self.complete();
    }

    /// The numbers of the operations posted and not complete.
    pub fn in_flight(&self) -> std::ops::Range<u64> {
        self.completed..self.completed + self.operations.len() as u64
    }

    /// How many slices, from the first on, have their results in place.
    pub fn completed_prefix(&self) -> u64 {
        self.completed_prefix
    }

    /// How many of those belong to operations that are complete.
    pub fn finished_prefix(&self) -> u64 {
        self.finished_prefix
    }

    /// The shard that owes the oldest result.
    pub fn awaited_shard(&self) -> Option<usize> {
        (self.answered < self.scheduled).then(|| self.entry(self.answered).shard)
    }

    fn complete(&mut self) {
        while let Some(&Posted { replay, end: Some(end), .. }) = self.operations.front() {
            let reached = match replay {
                Replay::FromCopy => self.completed_prefix,
                // A link reads the input until it is answered, also in a replay for others.
                Replay::FromInput => self.confirmed.min(self.answered),
            };
            if reached < end {
                return;
            }
            self.operations.pop_front();
            (self.completed, self.finished_prefix) = (self.completed + 1, end);
        }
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
            self.outboxes[thread].slices.push_back(self.scheduled);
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
        let posted = self.operations.get_mut((operation - self.completed) as usize);
        let Some(posted) = posted else { return false };
        let Work { count, data_type, op, narrowed } = posted.work;
        let mut slice =
            Slice { index: self.cut, operation, count, elements: 0, data_type, op, narrowed };
        let element_bytes = slice.wire_type().size() as u64;
        let elements = (count - start).min(u64::from(self.geometry.slice_bytes) / element_bytes);
        slice.elements = elements as u32;
        let entry = Entry {
            slice,
            offset: start as usize * data_type.size(),
            ends_operation: start + elements == count,
            replay: posted.replay,
            is_stored: false,
            has_result: false,
            owes_receipt: false,
            shard: 0,
            progress: Progress::Queued,
        };
        posted.end = entry.ends_operation.then_some(self.cut + 1);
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
