//! Chooses a plane's stages from a sample. Integers only, so that every CPU chooses alike.

use std::array::from_fn;

use super::stages::{MAX_WIDTH, SYMBOLS, Stage};
use crate::Level;
use crate::simd::{LANES, Simd};

/// Costs are in these parts of a bit.
pub const BIT: u32 = 16;
/// The vectors in a sample.
const SAMPLED: usize = 8;
const SAMPLE: u32 = (SAMPLED * LANES) as u32;

/// How often each symbol occurs in a sample. The rest of it is larger bytes.
pub struct Histogram([u32; SYMBOLS]);

impl Histogram {
    /// `vector` gives a vector of a plane of `len` bytes, by its index.
    #[inline(always)]
    pub fn sample<S: Simd>(simd: S, len: usize, mut vector: impl FnMut(usize) -> S::V) -> Self {
        let mut small = [0; SAMPLED];
        let mut planes = [[0; SAMPLED]; 4];
        const { assert!(17 * (SAMPLED - 1) + 4 < 16 * SAMPLED) };
        for index in 0..SAMPLED {
            // An uneven step, or else all might lie in the same columns of a matrix.
            let v = vector(len / LANES * (17 * index + 4) / (16 * SAMPLED));
            small[index] = simd.zeros(simd.mask(v, 0xf0));
            for (bit, plane) in (0..).zip(&mut planes) {
                plane[index] = simd.bit_plane(v, bit);
            }
        }
        let mut counts = [0; SYMBOLS];
        for (symbol, count) in counts.iter_mut().enumerate() {
            for index in 0..SAMPLED {
                let mut matching = small[index];
                for (bit, plane) in planes.iter().enumerate() {
                    matching &= if symbol >> bit & 1 == 1 { plane[index] } else { !plane[index] };
                }
                *count += matching.count_ones();
            }
        }
        Self(counts)
    }

    /// Of `cost`, over the sample. Larger bytes count as 16.
    pub fn mean(&self, cost: impl Fn(u32) -> u32) -> u32 {
        let others = SAMPLE - self.0.iter().sum::<u32>();
        (0..)
            .zip(self.0.into_iter().chain([others]))
            .map(|(symbol, count)| cost(symbol) * count)
            .sum::<u32>()
            / SAMPLE
    }

    /// The symbols from the commonest on, and how much of the sample is left before each.
    #[inline(always)]
    fn ranking(&self) -> ([u8; SYMBOLS], [u32; SYMBOLS + 1]) {
        let mut padded = [0; SYMBOLS + 2];
        padded[1..=SYMBOLS].copy_from_slice(&self.0);
        // Neighbours settle ties, which are many among the rare symbols.
        let keys: [i32; SYMBOLS] = from_fn(|i| {
            (padded[i + 1] << 16 | (padded[i] + padded[i + 2]) << 4 | (15 - i as u32)) as i32
        });
        let mut ranks = [0_u32; SYMBOLS];
        for other in keys {
            for (rank, key) in ranks.iter_mut().zip(keys) {
                *rank += u32::from(other > key);
            }
        }
        let mut order = [0; SYMBOLS];
        for (symbol, rank) in (0..).zip(ranks) {
            order[rank as usize % SYMBOLS] = symbol;
        }
        let mut left = [SAMPLE; SYMBOLS + 1];
        for (rank, &symbol) in order.iter().enumerate() {
            left[rank + 1] = left[rank] - self.0[usize::from(symbol) % SYMBOLS];
        }
        (order, left)
    }
}

/// The cheapest stages for a plane.
pub struct Fit {
    stages: [Stage; SYMBOLS],
    count: usize,
    /// For each byte of the plane.
    pub cost: u32,
}

impl Fit {
    /// For a plane of `len` bytes.
    #[inline(always)]
    pub fn new(histogram: &Histogram, len: usize, level: Level) -> Self {
        let mut fit = Self { stages: Default::default(), count: 0, cost: 8 * BIT };
        if histogram.0.iter().sum::<u32>() < SAMPLE / 8 {
            return fit;
        }
        let (order, left) = histogram.ranking();
        // What it must save to take a byte through one more stage.
        let effort = match level {
            Level::Fast => 2 * BIT,
            Level::Tight => BIT / 16,
        };
        let overhead_byte = 8 * BIT * SAMPLE / len.max(1) as u32;
        // For the symbols from each rank on: their cost, above the width of their first stage or 0 for raw.
        let mut best = [0; 2 * SYMBOLS];
        best[SYMBOLS..].fill((left[SYMBOLS] * 8 * BIT) << 3);
        for rank in (0..SYMBOLS).rev() {
            // The plane has a few symbols that the sample lacks.
            let count = left[rank] + 1;
            best[rank] = (count * 8 * BIT) << 3;
            for width in 1..=u32::from(MAX_WIDTH) {
                // A header, and half a vector of padding.
                let overhead = (3 + (1 << (width - 1)) + 4 * width) * overhead_byte;
                let cost = count * (width * BIT + effort)
                    + overhead
                    + (best[rank + (1 << width) - 1] >> 3);
                best[rank] = best[rank].min(cost << 3 | width);
            }
        }
        fit.cost = (best[0] >> 3) / SAMPLE;
        let mut rank = 0;
        while let width @ 1.. = best[rank] as u8 & 7 {
            fit.stages[fit.count] = Stage::new(width, &order[rank..]);
            fit.count += 1;
            rank += (1 << width) - 1;
        }
        fit
    }

    pub fn stages(&self) -> &[Stage] {
        &self.stages[..self.count]
    }
}

/// For a plane whose bytes are the symbols.
pub fn of_plane<S: Simd>(simd: S, plane: &mut super::plane::Plane, level: Level) -> Fit {
    simd.enabled(
        #[inline(always)]
        move || {
            let (len, first) = (plane.len, plane.bytes[0]);
            plane.vectors(first);
            let histogram = Histogram::sample(
                simd,
                len,
                #[inline(always)]
                |index| simd.load(plane.window(index * LANES)),
            );
            Fit::new(&histogram, len, level)
        },
    )
}
