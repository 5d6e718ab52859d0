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
    /// Operations that are not fully cut yet, and the elements of the first that are.
    uncut: VecDeque<Work>,
    elements_cut: u64,
    posted: u64,
    completed: u64,
    /// The last slices cut, each at its index modulo the retained count.
    slices: Vec<Entry>,
    /// Slice counts: `answered <= scheduled <= cut` and `answered <= completed_prefix <= cut`. A new
    /// plan sets `answered` and `scheduled` back; the others only grow.
    answered: u64,
    scheduled: u64,
    completed_prefix: u64,
    cut: u64,
    sending: bool,
    scheduler: WeightedScheduler,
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
            uncut: VecDeque::with_capacity(MAX_IN_FLIGHT),
            elements_cut: 0,
            posted: 0,
            completed: 0,
            slices: Vec::new(),
            answered: 0,
            scheduled: 0,
            completed_prefix: 0,
            cut: 0,
            sending: false,
            scheduler: WeightedScheduler::default(),
            credits: Vec::new(),
            outboxes: Vec::new(),
        }
    }
}

impl Pipeline {
    /// Prepares to schedule from slice `resume` on to new shards, once sending is turned on. Shard s is
    /// served by thread s % `threads`.
    pub fn restart(
        &mut self,
        geometry: Geometry,
        resume: u64,
        routes: &[Route],
        threads: usize,
    ) -> Result<(), String> {
        if !geometry.is_valid() || (self.cut > 0 && geometry != self.geometry) {
            return Err(format!("the plan cannot be followed with {geometry:?}"));
        }
        if resume > self.completed_prefix || self.cut - resume > geometry.retained() as u64 {
            return Err(format!(
                "the plan resumes at slice {resume}, which this rank cannot replay"
            ));
        }
        self.geometry = geometry;
        self.slices.reserve_exact(geometry.retained() - self.slices.len());
        (self.answered, self.scheduled) = (resume, resume);
        self.scheduler =
            WeightedScheduler::new(routes.iter().map(|route| route.weight), geometry.slice_bytes);
        self.credits = routes.iter().map(|route| route.slots).collect();
        self.outboxes = (0..threads.max(1))
            .map(|_| VecDeque::with_capacity(geometry.window as usize))
            .collect();
        self.sending = false;
        Ok(())
    }

    /// While sending is off the rank's contributions stand still, and results go on arriving.
    pub fn set_sending(&mut self, sending: bool) {
        self.sending = sending;
        self.schedule();
    }

    /// Returns the operation's number, or `None` if too many are in flight.
    pub fn post(&mut self, work: Work) -> Option<u64> {
        if self.in_flight().count() == MAX_IN_FLIGHT {
            return None;
        }
        self.uncut.push_back(work);
        self.posted += 1;
        self.schedule();
        Some(self.posted - 1)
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
            self.completed += u64::from(self.entry(self.completed_prefix).ends_operation);
            self.completed_prefix += 1;
        }
        self.schedule();
        is_new
    }

    /// The numbers of the operations posted and not complete.
    pub fn in_flight(&self) -> std::ops::Range<u64> {
        self.completed..self.posted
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
            && self.scheduled < self.answered + u64::from(window)
            && let Some(shard) = self.scheduler.peek()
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

    /// An empty operation still makes one slice, so that it is checked against the other ranks'.
    fn cut_slice(&mut self) -> bool {
        let Some(&Work { count, data_type, op, narrowed }) = self.uncut.front() else {
            return false;
        };
        let operation = self.posted - self.uncut.len() as u64;
        let mut slice =
            Slice { index: self.cut, operation, count, elements: 0, data_type, op, narrowed };
        let element_bytes = slice.wire_type().size() as u64;
        let elements =
            (count - self.elements_cut).min(u64::from(self.geometry.slice_bytes) / element_bytes);
        slice.elements = elements as u32;
        let entry = Entry {
            slice,
            offset: self.elements_cut as usize * data_type.size(),
            ends_operation: self.elements_cut + elements == count,
            is_stored: false,
            has_result: false,
            shard: 0,
            progress: Progress::Queued,
        };
        self.elements_cut += elements;
        if entry.ends_operation {
            self.uncut.pop_front();
            self.elements_cut = 0;
        }
        let place = self.place(self.cut);
        match self.slices.get_mut(place) {
            Some(oldest) => *oldest = entry,
            None => self.slices.push(entry),
        }
        self.cut += 1;
        true
    }

    fn place(&self, index: u64) -> usize {
        (index % self.geometry.retained() as u64) as usize
    }

    fn entry(&self, index: u64) -> &Entry {
        &self.slices[self.place(index)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORK: Work =
        Work { count: 6, data_type: DataType::F32, op: ReduceOp::Sum, narrowed: None };

    fn running(slots: u32) -> Pipeline {
        let mut pipeline = Pipeline::default();
        let routes = [Route { weight: 1, slots }; 2];
        pipeline.restart(Geometry::fixed(8, 4), 0, &routes, 1).unwrap();
        pipeline.set_sending(true);
        pipeline
    }

    #[test]
    fn only_a_result_that_is_owed_may_touch_the_output() {
        let mut pipeline = running(4);
        pipeline.post(WORK);
        let Dispatch { shard, slice, .. } = pipeline.dispatch(0).unwrap();
        assert_eq!(pipeline.expect(1 - shard, &slice), None);
        assert_eq!(pipeline.expect(shard, &Slice { elements: 4, ..slice }), None);
        assert_eq!(pipeline.expect(shard, &Slice { index: 8, ..slice }), None);
        assert_eq!(pipeline.expect(1 - shard, &Slice { index: 1, ..slice }), None);
        assert_eq!(pipeline.expect(shard, &slice), Some(Destination::Output(0)));
        assert_eq!(pipeline.expect(shard, &slice), None);
    }

    #[test]
    fn more_slices_are_in_flight_only_while_they_shrink() {
        let mut pipeline = Pipeline::default();
        let geometry = Geometry { slice_bytes: 800, window: 12, plain_window: 4 };
        pipeline.restart(geometry, 0, &[Route { weight: 1, slots: 99 }], 1).unwrap();
        pipeline.set_sending(true);
        pipeline.post(Work { count: 1 << 30, ..WORK });
        let mut sent = VecDeque::new();
        for (wire_len, in_flight) in [(800, 4), (400, 8), (80, 12), (800, 4)] {
            for _ in 0..200 {
                sent.extend(std::iter::from_fn(|| pipeline.dispatch(0)));
                let slice = sent.pop_front().unwrap().slice;
                pipeline.expect(0, &slice).unwrap();
                pipeline.received(slice.index, wire_len);
            }
            assert_eq!(sent.len() + 1, in_flight);
        }
    }

    #[test]
    fn window_credit_and_the_operation_limit_all_bind() {
        for (slots, in_flight) in [(1, 2), (9, 4)] {
            let mut pipeline = running(slots);
            assert_eq!(std::iter::from_fn(|| pipeline.post(WORK)).count(), MAX_IN_FLIGHT);
            assert_eq!(std::iter::from_fn(|| pipeline.dispatch(0)).count(), in_flight);
        }
    }
}
