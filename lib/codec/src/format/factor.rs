//! Undoes a division by the number of ranks.
//!
//! Dividing by 6 fills a short mantissa with a repeating fraction. Multiplying it by 3 brings back the
//! zeros, but for a rounding error in the lowest byte. Modulo 2^23 that loses nothing, since 3 is odd.

use std::array::from_fn;

use crate::simd::{Bytes, Simd};

const MANTISSA: u32 = (1 << 23) - 1;
/// Keeps a negative error from borrowing. The exclusive or then makes symbols of the errors from -8 to 7.
const BIAS: u32 = 128 + 8;
const LARGEST: u32 = 15;
const RUNS: usize = 4;
const RUN: usize = 16;

/// An odd number.
#[derive(Clone, Copy, PartialEq)]
pub struct Factor {
    multiplier: u32,
    inverse: u32,
}

impl Factor {
    pub const ONE: Self = Self { multiplier: 1, inverse: 1 };

    pub fn new(byte: u8) -> Option<Self> {
        let multiplier = u32::from(byte);
        // Newton's method doubles the right bits, of which there are 3 at first.
        let step = |x: u32| x.wrapping_mul(2_u32.wrapping_sub(multiplier.wrapping_mul(x)));
        (byte % 2 == 1).then(|| Self { multiplier, inverse: step(step(step(multiplier))) })
    }

    pub fn byte(self) -> u8 {
        self.multiplier as u8
    }

    /// The one that leaves the smallest errors in a sample of `vectors`, which hold f32.
    pub fn find<S: Simd>(simd: S, vectors: &[Bytes]) -> Self {
        let runs: [&Bytes; RUNS] = from_fn(|run| &vectors[vectors.len() * run / RUNS]);
        simd.enabled(
            #[inline(always)]
            move || {
                let mut sample = [0_u32; RUNS * RUN];
                for (words, run) in sample.as_chunks_mut::<RUN>().0.iter_mut().zip(runs) {
                    for (word, &bytes) in words.iter_mut().zip(run.as_chunks().0) {
                        *word = u32::from_le_bytes(bytes);
                    }
                }
                let count = |test: &dyn Fn(u8) -> bool| {
                    sample.iter().filter(|&&word| test(word as u8)).count()
                };
                let filled = count(&|byte| byte != 0);
                if 3 * filled <= sample.iter().filter(|&&word| word != 0).count()
                    || filled < RUN / 2
                {
                    return Self::ONE;
                }
                // By chance an eighth of the errors would be small.
                let mut best = (1, filled * 2 / 5 + 2);
                for multiplier in (3..=LARGEST as u8).step_by(2) {
                    let small = count(&|byte| {
                        byte != 0 && byte.wrapping_mul(multiplier).wrapping_add(16) < 32
                    });
                    if small > best.1 {
                        best = (multiplier, small);
                    }
                }
                Self::new(best.0).unwrap_or(Self::ONE)
            },
        )
    }

    #[inline(always)]
    pub fn apply<S: Simd>(self, simd: S, floats: S::V) -> S::V {
        if self.multiplier == 1 {
            return floats;
        }
        let product = simd.mul_add_dwords(floats, self.multiplier, BIAS);
        with_mantissas(simd, floats, simd.xor(product, simd.splat_dwords(BIAS)))
    }

    #[inline(always)]
    pub fn undo<S: Simd>(self, simd: S, floats: S::V) -> S::V {
        if self.multiplier == 1 {
            return floats;
        }
        let product = simd.xor(floats, simd.splat_dwords(BIAS));
        let term = BIAS.wrapping_mul(self.inverse).wrapping_neg();
        with_mantissas(simd, floats, simd.mul_add_dwords(product, self.inverse, term))
    }
}

#[inline(always)]
fn with_mantissas<S: Simd>(simd: S, floats: S::V, mantissas: S::V) -> S::V {
    simd.xor(floats, simd.and(simd.xor(floats, mantissas), simd.splat_dwords(MANTISSA)))
}
