//! How long this thread waits for a core, as Linux's scheduler counts it.

use std::fs::File;
use std::io::Read;

/// Seconds between looks. Each takes a few microseconds.
const INTERVAL: f64 = 0.02;
/// The weight of what was seen until the last look.
const DECAY: f64 = 0.75;

#[derive(Debug, Default)]
pub struct Contention {
    next_look: f64,
    /// Nanoseconds on a core and in its queue: in all, and as decaying sums.
    totals: Option<[u64; 2]>,
    lately: [f64; 2],
}

impl Contention {
    /// How many times as long as its CPU time this thread's work has lately taken.
    pub fn slowdown(&mut self, now: f64) -> f64 {
        if now >= self.next_look {
            self.next_look = now + INTERVAL;
            // The data path allocates nothing.
            let mut text = [0; 64];
            let read =
                File::open("/proc/thread-self/schedstat").and_then(|mut it| it.read(&mut text));
            self.add(str::from_utf8(&text[..read.unwrap_or(0)]).unwrap_or_default());
        }
        let [running, waiting] = self.lately;
        1.0 + waiting / running.max(1.0)
    }

    fn add(&mut self, schedstat: &str) {
        let mut fields = schedstat.split_whitespace().map_while(|field| field.parse::<u64>().ok());
        let Some(totals) = fields.next().zip(fields.next()).map(<[u64; 2]>::from) else { return };
        let before = self.totals.replace(totals).unwrap_or(totals);
        self.lately =
            [0, 1].map(|it| DECAY * self.lately[it] + totals[it].saturating_sub(before[it]) as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_recent_waits_and_ignores_what_it_cannot_read() {
        let mut contention = Contention { next_look: f64::MAX, ..Contention::default() };
        for (schedstat, expected) in [("", 1.0), ("5 900 1\n", 1.0), ("105 1100 2\n", 3.0)] {
            contention.add(schedstat);
            assert_eq!(contention.slowdown(0.0), expected);
        }
        (2..30).for_each(|look| contention.add(&format!("{look}05 1100 3")));
        assert!(contention.slowdown(0.0) < 1.01);
    }
}
