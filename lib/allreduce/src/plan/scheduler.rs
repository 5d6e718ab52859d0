//! The map from slices to shards.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Schedules slices to shards in proportion to their weights, evenly over time.
///
/// Each shard has a virtual clock that a slice advances by its length over the shard's weight, and
/// the shard whose clock is behind goes next. Only integers are used, so all ranks schedule alike.
#[derive(Debug, Default)]
pub struct WeightedScheduler {
    clocks: BinaryHeap<Reverse<(u128, usize)>>,
    ticks_per_byte: Vec<u64>,
    least_charge: u32,
}

impl WeightedScheduler {
    /// A shard of weight zero gets nothing.
    pub fn new(weights: impl IntoIterator<Item = u32>, slice_bytes: u32) -> Self {
        let ticks = |weight: u32| (1_u64 << 48).checked_div(weight.into()).unwrap_or(0);
        let ticks_per_byte: Vec<_> = weights.into_iter().map(ticks).collect();
        // Clocks start spread over one turn, by the golden ratio, so that equal shards do not all
        // come due together.
        let start = |(shard, &ticks): (usize, &u64)| {
            let phase = (shard as u32).wrapping_mul(0x9e37_79b9);
            Reverse((
                (u128::from(ticks) * u128::from(slice_bytes) * u128::from(phase)) >> 32,
                shard,
            ))
        };
        Self {
            clocks: ticks_per_byte
                .iter()
                .enumerate()
                .filter(|(_, ticks)| **ticks > 0)
                .map(start)
                .collect(),
            ticks_per_byte,
            // A short slice takes a whole slot, so it must not be nearly free.
            least_charge: slice_bytes.div_ceil(4),
        }
    }

    /// The shard of the next slice. It does not depend on that slice, so ranks that disagree about
    /// an operation still meet at one shard, which tells them.
    pub fn peek(&self) -> Option<usize> {
        self.clocks.peek().map(|&Reverse((_, shard))| shard)
    }

    /// Gives the next slice, of `len` bytes, to the shard that [`WeightedScheduler::peek`] names.
    pub fn schedule(&mut self, len: u32) {
        if let Some(mut next) = self.clocks.peek_mut() {
            let Reverse((clock, shard)) = &mut *next;
            *clock +=
                u128::from(self.ticks_per_byte[*shard]) * u128::from(len.max(self.least_charge));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_follow_the_weights_at_every_moment() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let weights: Vec<_> =
                (0..random.usize(1..20)).map(|_| random.u32(1000..9000)).chain([0]).collect();
            let mut scheduler = WeightedScheduler::new(weights.iter().copied(), 1000);
            let mut bytes = vec![0; weights.len()];
            for _ in 0..500 {
                let len = random.u32(250..=1000);
                bytes[scheduler.peek().unwrap()] += len;
                scheduler.schedule(len);
                let per_weight =
                    f64::from(bytes.iter().sum::<u32>()) / f64::from(weights.iter().sum::<u32>());
                for (&bytes, &weight) in bytes.iter().zip(&weights) {
                    assert!((f64::from(bytes) - per_weight * f64::from(weight)).abs() < 3000.0);
                }
            }
        }
    }

    #[test]
    fn empty_slices_rotate_over_the_shards() {
        let mut scheduler = WeightedScheduler::new([7; 4], 1 << 16);
        let mut slices = [0; 4];
        for _ in 0..40 {
            slices[scheduler.peek().unwrap()] += 1;
            scheduler.schedule(0);
        }
        assert!(slices.iter().all(|&count| count >= 8), "{slices:?}");
    }
}
