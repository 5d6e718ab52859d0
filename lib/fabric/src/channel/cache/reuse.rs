//! What a path has learned from one block of each piece: which data repeats, and after how long.
//!
//! A first copy has to be stored before anybody knows that it will repeat. So pieces fall into
//! classes, and one is stored if others of its class have lately repeated.

use super::history::Sighting;

pub const CLASSES: usize = 64;
/// Waits are counted in four buckets for each power of two.
const BUCKETS: usize = 4 * 32;
/// A window's least length, in pieces.
const SHORTEST_WINDOW: u32 = 128;

/// Times are in pieces of the path, and wrap.
#[derive(Debug)]
pub struct Reuse {
    /// Newest first. Each lasts twice the horizon, so together they always cover a whole loop.
    windows: [Window; 3],
    window_start: u32,
    horizon: u32,
    /// By a block's repeats so far: whether such blocks have proved not to come again.
    is_last: [bool; Sighting::MAX_REPEATS as usize + 1],
    /// The share of new pieces that are stored.
    admitted: f32,
}

#[derive(Clone, Copy, Debug)]
struct Window {
    waits: [u32; BUCKETS],
    classes: [Tally; CLASSES],
    /// By repeats: the blocks that reached so many, and those that went on to another.
    repeats: [Tally; Sighting::MAX_REPEATS as usize + 1],
    /// The pieces that were admitted, and those of them that found no room.
    admissions: Tally,
}

#[derive(Clone, Copy, Debug)]
struct Tally {
    all: u64,
    some: u64,
}

/// By the typical magnitude of its values, which tells weights from gradients. In f32, bf16 and f16
/// alike, every fourth byte is a sign and the top of an exponent. Other bytes get some class too.
pub fn class_of(piece: &[u8]) -> usize {
    let words = piece.as_chunks::<4>().0;
    let mut samples: [u8; 15] = std::array::from_fn(|index| {
        words.get(index * (words.len() / 15)).map_or(0, |word| word[3] & 0x7f)
    });
    usize::from(*samples.select_nth_unstable(7).1 / 2)
}

impl Reuse {
    pub fn new() -> Self {
        let (windows, is_last) = ([Window::EMPTY; 3], Default::default());
        Self { windows, window_start: 0, horizon: 0, is_last, admitted: 1.0 }
    }

    pub fn observe(&mut self, class: usize, before: Option<Sighting>, now: Sighting) {
        if now.time.wrapping_sub(self.window_start) >= self.window_len() {
            self.start_window(now.time);
        }
        let window = &mut self.windows[0];
        window.classes[class].add(before.is_some());
        window.repeats[usize::from(now.repeats)].all += 1;
        if let Some(before) = before {
            window.repeats[usize::from(before.repeats)].some += 1;
            let count = &mut window.waits[bucket(now.time.wrapping_sub(before.time))];
            *count = count.saturating_add(1);
            self.learn();
        }
    }

    /// Whether at least one in `odds` of the class's pieces has been a repeat.
    pub fn pays(&self, class: usize, odds: u64) -> bool {
        let repeated = self.sum(|window| window.classes[class].some);
        repeated > 0 && repeated * odds >= self.sum(|window| window.classes[class].all)
    }

    /// Whether nothing at all has repeated lately.
    pub fn is_idle(&self) -> bool {
        self.horizon == 0
    }

    /// Whether the block is still expected. No other gives up its slot, which keeps part of a loop
    /// that is larger than the cache, where the least recently used would be just the one needed next.
    pub fn is_due(&self, last: Sighting, now: u32) -> bool {
        !self.is_last[usize::from(last.repeats)] && now.wrapping_sub(last.time) <= self.horizon
    }

    /// When room is short, pieces are taken evenly from all over the loop. Its start alone might be
    /// just the part that never repeats. `lot` is random, and the same for the same bytes.
    pub fn admits(&self, lot: u16) -> bool {
        f32::from(lot) <= self.admitted * f32::from(u16::MAX)
    }

    pub fn note_admission(&mut self, lacks_room: bool) {
        self.windows[0].admissions.add(lacks_room);
    }

    pub fn window_len(&self) -> u32 {
        self.horizon.saturating_mul(2).max(SHORTEST_WINDOW)
    }

    fn start_window(&mut self, now: u32) {
        let Tally { all, some: refused } = self.windows[0].admissions;
        // A few refusals show that the cache is kept full.
        let change = if 8 * refused > all { 1.0 - refused as f32 / all as f32 } else { 1.125 };
        self.admitted = (self.admitted * change.max(0.5)).clamp(1.0 / 1024.0, 1.0);
        self.windows.rotate_right(1);
        (self.windows[0], self.window_start) = (Window::EMPTY, now);
        self.learn();
    }

    fn learn(&mut self) {
        // The longest waits are left out, lest one rare repeat make all blocks linger.
        let waits = |bucket: usize| self.sum(|window| window.waits[bucket].into());
        let (mut longer, rare) = (0, (0..BUCKETS).map(waits).sum::<u64>() / 64);
        let longest = (0..BUCKETS).rev().find(|&bucket| {
            longer += waits(bucket);
            longer > rare
        });
        let horizon = longest.map_or(0, bucket_end);
        self.horizon = horizon.saturating_add(horizon / 8);
        // Only the blocks of the oldest window have had their time.
        self.is_last = std::array::from_fn(|repeats| {
            self.windows[2].repeats[repeats].all > 64 * self.sum(|it| it.repeats[repeats].some)
        });
    }

    fn sum(&self, count: impl Fn(&Window) -> u64) -> u64 {
        self.windows.iter().map(count).sum()
    }
}

impl Window {
    const EMPTY: Self = Self {
        waits: [0; _],
        classes: [Tally::ZERO; _],
        repeats: [Tally::ZERO; _],
        admissions: Tally::ZERO,
    };
}

impl Tally {
    const ZERO: Self = Self { all: 0, some: 0 };

    fn add(&mut self, is_some: bool) {
        (self.all, self.some) = (self.all + 1, self.some + u64::from(is_some));
    }
}

fn bucket(wait: u32) -> usize {
    let wait = wait.max(4);
    let power = wait.ilog2();
    (4 * power + (wait >> (power - 2) & 3)) as usize
}

fn bucket_end(bucket: usize) -> u32 {
    u32::try_from((5 + bucket as u64 % 4) << (bucket / 4) >> 2).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_ends_just_past_its_waits() {
        for wait in (4..5000).chain([1 << 31, u32::MAX - 1]) {
            let end = bucket_end(bucket(wait));
            assert!(wait < end && end - wait <= wait / 4, "{wait}: {end}");
        }
    }

    #[test]
    fn weights_and_gradients_fall_into_different_classes() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut class = |scale: f32| {
            let values = (0..999).map(|_| ((random.f32() - 0.5) * scale).to_le_bytes());
            class_of(&Vec::from_iter(values.flatten()))
        };
        assert!(class(0.05) > class(1e-4) && class(1e-4) > class(0.0));
        assert_eq!([class_of(&[]), class_of(&[255; 7])], [0, CLASSES - 1]);
    }
}
