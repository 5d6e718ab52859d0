//! How many streams a path uses, and how much it has in flight. It does no I/O and reads no clock.

use std::time::Duration;

use crate::estimate::RateEstimator;

/// Bits per second that one stream is given. Clouds cap a flow at 5 Gbit/s, and a core carries more.
const STREAM_RATE: f64 = 3e9;

#[derive(Debug)]
pub struct Pacer {
    max_streams: usize,
    streams: usize,
    in_flight: usize,
    /// The streams that wait for an acknowledgement, and since when that time is not counted yet.
    busy: (usize, Duration),
    estimator: RateEstimator,
    window: usize,
}

impl Pacer {
    pub fn new(max_streams: usize) -> Self {
        let (busy, estimator) = Default::default();
        let window = std::env::var("XW").map_or(4 << 20, |it| it.parse().unwrap());
        Self { max_streams, streams: 1, in_flight: 0, busy, estimator, window }
    }

    pub fn streams(&self) -> usize {
        self.streams
    }

    pub fn has_room(&self) -> bool {
        self.in_flight < self.window * self.streams
    }

    /// Bits per second.
    pub fn rate(&self) -> Option<f64> {
        self.estimator.rate()
    }

    pub fn sent(&mut self, bytes: usize) {
        self.in_flight += bytes;
    }

    /// One more stream waits for an acknowledgement.
    pub fn stream_busy(&mut self, now: Duration) {
        self.busy = (self.busy.0 + 1, if self.busy.0 == 0 { now } else { self.busy.1 });
    }

    /// `is_done` if that leaves a busy stream nothing to wait for.
    pub fn acknowledged(&mut self, bytes: usize, is_done: bool, now: Duration) {
        self.in_flight -= bytes;
        let (streams @ 1.., since) = self.busy else { return };
        self.busy = (streams - usize::from(is_done), now);
        if self.estimator.add(bytes as u64, now.saturating_sub(since)).is_some() {
            let needed = (self.rate().unwrap_or(0.0) / STREAM_RATE).ceil() as usize;
            self.streams = needed.clamp(1, self.max_streams);
        }
    }
}
