//! Measures how fast a rank's slices come back, while any are on their way.

use std::time::Duration;

use sumcast_fabric::RateEstimator;

#[derive(Debug, Default)]
pub struct Gauge {
    in_flight: usize,
    /// Up to when the busy time has been counted.
    counted: Duration,
    rate: RateEstimator,
}

impl Gauge {
    /// Forgets the slices of the last plan.
    pub fn restart(&mut self) {
        self.in_flight = 0;
    }

    pub fn sent(&mut self, now: Duration) {
        if self.in_flight == 0 {
            self.counted = now;
        }
        self.in_flight += 1;
    }

    pub fn received(&mut self, wire_len: usize, now: Duration) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.rate.add(wire_len as u64, now.saturating_sub(self.counted));
        self.counted = now;
    }

    /// Bits per second of results on the wire.
    pub fn rate(&self) -> Option<f64> {
        self.rate.rate()
    }
}
