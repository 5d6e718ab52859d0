//! What a path really carries.

use std::time::Duration;

/// A sample's least busy time. Shorter ones would measure a shaper's burst, or the clock's tick.
const SAMPLE_TIME: Duration = Duration::from_millis(40);
/// Fewer bytes than this measure the round trip and not the rate.
const SAMPLE_BYTES: u64 = 512 << 10;
/// The weight of the latest sample.
const GAIN: f64 = 0.5;

/// Each is none until it has been measured.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PathEstimate {
    /// Bits per second that reached the peer while there was data to send.
    pub rate: Option<f64>,
    /// Without any queue.
    pub round_trip: Option<Duration>,
}

/// A moving average of bytes delivered over the time that they took.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateEstimator {
    bytes: u64,
    busy: Duration,
    rate: Option<f64>,
}

impl RateEstimator {
    /// Returns the rate of the sample that this completes, if it does.
    pub fn add(&mut self, bytes: u64, busy: Duration) -> Option<f64> {
        self.bytes += bytes;
        self.busy += busy;
        if self.busy < SAMPLE_TIME || self.bytes < SAMPLE_BYTES {
            return None;
        }
        let sample = 8.0 * self.bytes as f64 / self.busy.as_secs_f64();
        let rate = self.rate.map_or(sample, |rate| rate + GAIN * (sample - rate));
        *self = Self { rate: Some(rate), ..Self::default() };
        Some(sample)
    }

    /// Bits per second.
    pub fn rate(&self) -> Option<f64> {
        self.rate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_needs_enough_data_and_follows_a_change() {
        let (mut estimator, step) = (RateEstimator::default(), Duration::from_millis(8));
        assert_eq!([estimator.add(1_000_000, step), estimator.rate()], [None; 2]);
        for (bytes, expected) in [(1_000_000, 1e9), (10_000_000, 1e10), (250_000, 25e7)] {
            (0..100).for_each(|_| _ = estimator.add(bytes, step));
            assert!((estimator.rate().unwrap() / expected - 1.0).abs() < 0.01);
        }
    }
}
