//! How many streams a path uses, and how much it has in flight. It does no I/O and reads no clock.
//!
//! The number of streams follows the measured rate, so paths that share a link have few together.
//! Trying more and keeping what gains would reward each path for taking the others' share, until
//! the link's queue overflows.

use std::ops::{AddAssign, RangeInclusive};
use std::time::Duration;

use crate::estimate::RateEstimator;

/// Bits per second that a stream is given at most. Clouds cap a flow at 5 Gbit/s, and a core
/// carries more, so a stream that is at either limit calls for another.
const STREAM_RATE: f64 = 3e9;
/// A path gets its second stream above this, in case its link is a bond of 1 Gbit/s ports.
const FIRST_STREAM_RATE: f64 = 0.75e9;
/// The same for plain bits, which a thread has to hash and copy even if few of them are sent.
const PLAIN_STREAM_RATE: f64 = 12e9;
/// Bytes in flight for each stream. Linux's default limit for a send buffer is the same.
pub const STREAM_WINDOW: usize = 4 << 20;
/// A piece holds a whole buffer until it is acknowledged, so the window covers at most this many
/// times its size in plain bytes.
const MAX_GAIN: usize = 8;

/// The bytes of some pieces.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub plain: usize,
    wire: usize,
    /// What they take of the window.
    charge: usize,
}

impl Load {
    pub fn new(plain: usize, wire: usize) -> Self {
        Self { plain, wire, charge: wire.max(plain / MAX_GAIN) }
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.plain += other.plain;
        self.wire += other.wire;
        self.charge += other.charge;
    }
}

#[derive(Debug)]
pub struct Pacer {
    limits: RangeInclusive<usize>,
    streams: usize,
    in_flight: usize,
    /// The streams that wait for an acknowledgement, and since when that time is not counted yet.
    busy: (usize, Duration),
    wire: RateEstimator,
    plain: RateEstimator,
}

impl Pacer {
    pub fn new(limits: RangeInclusive<usize>) -> Self {
        let (busy, wire, plain) = Default::default();
        Self { limits, streams: 1, in_flight: 0, busy, wire, plain }
    }

    pub fn streams(&self) -> usize {
        self.streams
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn has_room(&self) -> bool {
        self.in_flight < STREAM_WINDOW * self.streams
    }

    /// Bits per second on the wire.
    pub fn rate(&self) -> Option<f64> {
        self.wire.rate()
    }

    /// The part of that which falls to each thread, of at most `threads`.
    pub fn thread_rate(&self, threads: usize) -> Option<f64> {
        Some(self.rate()? / self.streams.min(threads) as f64)
    }

    /// A piece counts in full until it is [encoded](Self::encoded).
    pub fn sent(&mut self, bytes: usize) {
        self.in_flight += bytes;
    }

    pub fn encoded(&mut self, load: Load) {
        self.in_flight = self.in_flight - load.plain + load.charge;
    }

    /// One more stream waits for an acknowledgement.
    pub fn stream_busy(&mut self, now: Duration) {
        self.busy = (self.busy.0 + 1, if self.busy.0 == 0 { now } else { self.busy.1 });
    }

    /// `is_done` if that leaves a busy stream nothing to wait for. Returns whether the rate has
    /// been measured anew, and it is time to [`Self::adapt`].
    pub fn acknowledged(&mut self, load: Load, is_done: bool, now: Duration) -> bool {
        self.in_flight -= load.charge;
        let (streams @ 1.., since) = self.busy else { return false };
        self.busy = (streams - usize::from(is_done), now);
        let busy = now.saturating_sub(since);
        self.wire.add(load.wire as u64, busy).or(self.plain.add(load.plain as u64, busy)).is_some()
    }

    pub fn adapt(&mut self, round_trip: Duration) {
        let rate = self.rate().unwrap_or(0.0);
        let for_rate = (rate / STREAM_RATE).max((rate / FIRST_STREAM_RATE).sqrt());
        // A socket's buffer holds half its size in data, or a little more.
        let for_delay = 3.0 * rate / 8.0 * round_trip.as_secs_f64() / STREAM_WINDOW as f64;
        let for_plain = self.plain.rate().unwrap_or(0.0) / PLAIN_STREAM_RATE;
        let needed = for_rate.max(for_delay).max(for_plain).ceil() as usize;
        self.streams = needed.min(*self.limits.end()).max(*self.limits.start()).max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps the path busy for two seconds, on a link that also caps each stream.
    fn carry(pacer: &mut Pacer, link: f64, stream: f64, round_trip: Duration) -> f64 {
        let (step, mut rate) = (Duration::from_millis(1), 0.0);
        pacer.stream_busy(Duration::ZERO);
        for steps in 1..=2000 {
            let by_buffer = 8.0 * (STREAM_WINDOW / 2) as f64 / round_trip.as_secs_f64();
            rate = link.min(stream.min(by_buffer) * pacer.streams() as f64);
            let bytes = (rate / 8.0 * step.as_secs_f64()) as usize;
            pacer.sent(bytes);
            if pacer.acknowledged(Load::new(bytes, bytes), steps == 2000, steps * step) {
                pacer.adapt(round_trip);
            }
        }
        rate
    }

    #[test]
    fn it_fills_each_link_with_few_streams_and_follows_a_change() {
        let (near, far) = (Duration::from_micros(100), Duration::from_millis(20));
        let mut pacer = Pacer::new(1..=16);
        for (link, stream, round_trip, streams) in [
            (0.3e9, f64::MAX, near, 1),
            (1.9e9, 0.95e9, near, 2),
            (100e9, 12e9, near, 16),
            (0.5e9, f64::MAX, near, 1),
            (25e9, 5e9, near, 9),
            (0.5e9, f64::MAX, near, 1),
            (5e9, f64::MAX, far, 9),
        ] {
            assert_eq!(carry(&mut pacer, link, stream, round_trip), link);
            assert_eq!(pacer.streams(), streams, "on {link}");
            assert!((pacer.rate().unwrap() / link - 1.0).abs() < 0.01);
        }
    }

    #[test]
    fn a_least_number_of_streams_gets_past_a_low_cap_on_each() {
        let round_trip = Duration::from_micros(100);
        assert_eq!(carry(&mut Pacer::new(8..=16), 1e9, 0.2e9, round_trip), 1e9);
    }

    #[test]
    fn cached_pieces_stretch_the_window_and_get_threads_for_their_plain_rate() {
        let (mut pacer, load) = (Pacer::new(1..=16), Load::new(STREAM_WINDOW, 100));
        pacer.stream_busy(Duration::ZERO);
        for _ in 0..MAX_GAIN {
            assert!(pacer.has_room());
            pacer.sent(load.plain);
            pacer.encoded(load);
        }
        assert!(!pacer.has_room());
        for millisecond in 1..=100 {
            pacer.acknowledged(load, false, Duration::from_millis(millisecond));
            pacer.sent(load.plain);
            pacer.encoded(load);
        }
        pacer.adapt(Duration::ZERO);
        assert_eq!(pacer.streams(), 3);
    }

    #[test]
    fn idle_time_does_not_lower_the_rate_and_the_window_bounds_what_is_in_flight() {
        let mut pacer = Pacer::new(1..=1);
        for second in (0..10).map(Duration::from_secs) {
            pacer.stream_busy(second);
            pacer.sent(STREAM_WINDOW);
            assert!(!pacer.has_room());
            let load = Load::new(STREAM_WINDOW, STREAM_WINDOW);
            pacer.acknowledged(load, true, second + Duration::from_millis(8));
            assert!(pacer.has_room());
        }
        assert_eq!(pacer.rate().map(f64::round), Some(1000.0 * STREAM_WINDOW as f64));
    }
}
