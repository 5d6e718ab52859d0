//! A shard thread's clock, and the latest slices that it reduced.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::machine::Timeline;
use crate::status::{TraceSpan, group_id};
use crate::wire::session::GroupKey;

#[derive(Debug)]
pub struct Trace {
    started: Instant,
    capacity: usize,
    pub records: VecDeque<Record>,
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    group: GroupKey,
    shard: u32,
    timeline: Timeline,
    sent: Duration,
}

impl Trace {
    pub fn new(started: Instant, capacity: usize) -> Self {
        Self { started, capacity, records: VecDeque::with_capacity(capacity) }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn record(&mut self, group: GroupKey, shard: u32, timeline: Timeline) {
        if self.capacity > 0 {
            if self.records.len() == self.capacity {
                self.records.pop_front();
            }
            self.records.push_back(Record { group, shard, timeline, sent: self.now() });
        }
    }
}

impl From<Record> for TraceSpan {
    fn from(Record { group, shard, timeline, sent }: Record) -> Self {
        Self {
            group: group_id(&group),
            shard,
            operation: timeline.slice.operation,
            slice: timeline.slice.index,
            bytes: timeline.slice.plain_len() as u32,
            first_arrival: timeline.first_arrival,
            last_arrival: timeline.last_arrival,
            last_rank: timeline.last_rank as u32,
            sent,
        }
    }
}
