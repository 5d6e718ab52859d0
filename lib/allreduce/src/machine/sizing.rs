//! The link rate for which slices, the window, streams and threads are chosen.
//!
//! Waiting for a late rank looks just like a slow link. So smaller sizes are a trial, which is taken
//! back for good if it costs anything.

/// Sizes are for this many times the highest measured rate. They grow once this share of theirs is
/// reached, or this share of a stated rate, and shrink if this share never is.
const MARGIN: f64 = 2.5;
const GROW_AT: f64 = 0.6;
const GROW_AT_STATED: f64 = 1.15;
/// Below it a window takes a tenth of a second. Above it, spare threads and slices only help.
const SHRINK_AT: f64 = 1.0 / 32.0;
/// The same if that halves the window, whose queues cost some rate and make each trial long.
const SHORTEN_AT: f64 = 1.0 / 16.0;
const ROUNDS_BEFORE_SHRINKING: u32 = 8;
/// Below this, slices are so coarse that trials of shares mislead, so sizes shrink first and sooner.
const FAR_OFF_AT: f64 = 1.0 / 64.0;
const ROUNDS_WHEN_FAR_OFF: u32 = 2;
/// Smaller sizes stay if the mean of up to so many rounds reaches this share of the rate before them.
const TRIAL_ROUNDS: u32 = 3;
const NO_LOSS: f64 = 0.96;

/// Rates are in bits per second of the slowest rank's link.
#[derive(Debug, Default)]
pub struct Sizing {
    /// It never falls, so sizes cannot go back and forth.
    peak: f64,
    latest: f64,
    rounds: u32,
    trial: Option<Trial>,
    has_shrunk: bool,
}

#[derive(Debug)]
struct Trial {
    earlier_sizes: Option<u64>,
    rate: f64,
    rounds: u32,
    mean: f64,
}

/// What is known of the link besides measurements.
#[derive(Clone, Copy, Debug)]
pub struct Hint {
    pub rate: u64,
    /// Or else it is assumed.
    pub is_stated: bool,
    /// Whether the window for the [`Sizing::fitting`] rate is at most half as long.
    pub has_long_window: bool,
}

impl Sizing {
    pub fn observe(&mut self, rate: f64) {
        (self.peak, self.latest) = (self.peak.max(rate), rate);
        self.rounds = self.rounds.saturating_add(1);
        if let Some(trial) = &mut self.trial {
            trial.rounds += 1;
            trial.mean += (rate - trial.mean) / f64::from(trial.rounds);
        }
        self.trial.take_if(|trial| trial.mean >= NO_LOSS * trial.rate);
    }

    /// Whether nothing else should change for now.
    pub fn is_trying(&self) -> bool {
        self.trial.is_some()
    }

    pub fn peak(&self) -> f64 {
        self.peak
    }

    /// The rate that sizes would be for, by the measurements alone.
    pub fn fitting(&self) -> u64 {
        ((MARGIN * self.peak) as u64).max(1)
    }

    pub fn has_seen_enough(&self) -> bool {
        self.rounds >= ROUNDS_BEFORE_SHRINKING
    }

    /// The rate to size for, in place of `current`. None stands for the hint.
    pub fn choose(&mut self, current: Option<u64>, hint: Hint, may_shrink: bool) -> Option<u64> {
        if let Some(failed) = self.trial.take_if(|trial| trial.rounds >= TRIAL_ROUNDS) {
            return failed.earlier_sizes;
        }
        let sized_for = current.unwrap_or(hint.rate);
        let used = self.peak / sized_for as f64;
        let least = if hint.has_long_window { SHORTEN_AT } else { SHRINK_AT };
        let is_far_off = used < FAR_OFF_AT && self.rounds >= ROUNDS_WHEN_FAR_OFF;
        let is_due = is_far_off || (used < least && may_shrink);
        if is_due && !std::mem::replace(&mut self.has_shrunk, true) {
            self.trial =
                Some(Trial { earlier_sizes: current, rate: self.latest, rounds: 0, mean: 0.0 });
        } else if used <= if hint.is_stated && current.is_none() { GROW_AT_STATED } else { GROW_AT }
        {
            return current;
        }
        let is_within_stated = hint.is_stated && self.peak <= GROW_AT_STATED * hint.rate as f64;
        Some(self.fitting()).filter(|&rate| rate < hint.rate || !is_within_stated)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes that follow one another, if they give these rates.
    fn sizes(hint: Hint, rate_with: impl Fn(u64) -> u64) -> Vec<u64> {
        let (mut sizing, mut current, mut sizes) = (Sizing::default(), None, Vec::new());
        for _ in 0..100 {
            sizing.observe(rate_with(current.unwrap_or(hint.rate)) as f64);
            current = sizing.choose(current, hint, sizing.has_seen_enough());
            sizes.push(current.unwrap_or(hint.rate));
        }
        sizes.dedup();
        sizes
    }

    #[test]
    fn a_rate_far_below_the_hint_does_not_wait_for_other_trials() {
        let hint = Hint { rate: 1000, is_stated: true, has_long_window: false };
        let after_two_rounds = |rate| {
            let mut sizing = Sizing::default();
            [0, 1].map(|_| {
                sizing.observe(rate);
                sizing.choose(None, hint, false)
            })
        };
        assert_eq!([4.0, 20.0].map(after_two_rounds), [[None, Some(10)], [None, None]]);
    }

    #[test]
    fn sizes_follow_the_link_and_return_if_it_was_only_a_late_rank() {
        let [stated, assumed] =
            [true, false].map(|is_stated| Hint { rate: 1000, is_stated, has_long_window: false });
        assert_eq!(sizes(stated, |_| 1000), [1000]);
        assert_eq!(sizes(stated, |_| 100), [1000]);
        assert_eq!(sizes(stated, |_| 50), [1000]);
        assert_eq!(sizes(Hint { has_long_window: true, ..stated }, |_| 50), [1000, 125]);
        assert_eq!(sizes(stated, |_| 20), [1000, 50]);
        assert_eq!(sizes(assumed, |sized_for| sized_for.min(8000)), [2500, 6250, 15625]);
        assert_eq!(
            sizes(stated, |sized_for| if sized_for < 1000 { 17 } else { 20 }),
            [1000, 50, 1000]
        );
    }
}
