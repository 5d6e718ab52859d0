//! Tells from a few cache lines whether bytes are floats that will shrink, and of which type.

use crate::simd::Simd;
use crate::{Element, SHORTEST};

const RUNS: usize = 6;
/// In words of 32 bits.
const RUN: usize = 16;
const WORDS: u32 = (RUNS * RUN) as u32;

/// Counts of the sample's words. Each compares two bytes that may hold a sign and the top of an exponent.
#[derive(Default)]
struct Census {
    /// The last bytes of this word and the next are close.
    f32: u32,
    /// This word's second and last bytes are close.
    bf16: u32,
    /// They are close enough for f16, which has two bits of its mantissa there.
    f16: u32,
    /// Neither half of the word is zero. Zeros would be close to one another, so only these are compared.
    full: u32,
}

impl Census {
    fn of<S: Simd>(simd: S, plain: &[u8]) -> Option<Self> {
        simd.enabled(
            #[inline(always)]
            || Self::of_inline(plain),
        )
    }

    #[inline(always)]
    fn of_inline(plain: &[u8]) -> Option<Self> {
        let words = plain.get(..plain.len().max(SHORTEST))?.as_chunks::<4>().0;
        let distance =
            |a: u32, b: u32| ((a >> 24 & 0x7f) as i32 - (b >> 24 & 0x7f) as i32).unsigned_abs();
        let mut census = Self::default();
        for run in 0..RUNS {
            let start = (words.len() - RUN - 1) / RUN * (2 * run + 1) / (2 * RUNS) * RUN;
            let run: &[_; RUN + 1] = words[start..].first_chunk()?;
            for at in 0..RUN {
                let (word, next) = (u32::from_le_bytes(run[at]), u32::from_le_bytes(run[at + 1]));
                let is_full = (word >> 16 != 0) & (word << 16 != 0);
                census.full += u32::from(is_full);
                census.f32 += u32::from(is_full & (distance(word, next) <= 2));
                census.bf16 += u32::from(is_full & (distance(word, word << 16) <= 2));
                census.f16 += u32::from(is_full & (distance(word, word << 16) <= 12));
            }
        }
        Some(census)
    }

    /// By chance 4% of random words are close, and 19% close enough for f16.
    fn suggests(&self, element: Element) -> bool {
        let has_zeros = self.full <= WORDS * 7 / 8;
        has_zeros
            || match element {
                Element::F32 => self.f32 > WORDS / 6,
                Element::Bf16 => self.bf16 > WORDS / 6,
                Element::F16 => self.f16 > WORDS * 2 / 5,
            }
    }
}

pub fn may_shrink<S: Simd>(simd: S, element: Element, plain: &[u8]) -> bool {
    Census::of(simd, plain).is_some_and(|census| census.suggests(element))
}

pub fn guess<S: Simd>(simd: S, plain: &[u8]) -> Option<Element> {
    let census = Census::of(simd, plain)?;
    let element = if 2 * census.f16 <= census.full + 4 {
        Element::F32
    } else if 5 * census.bf16 > 3 * census.f16 {
        Element::Bf16
    } else {
        Element::F16
    };
    census.suggests(element).then_some(element)
}
