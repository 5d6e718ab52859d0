//! The narrow wires: f32 rounded to a few mantissa bits, which travels as bf16. The lengths have
//! been checked.

use super::floats::{Bf16, Float, four};
use super::vector::Vector;
use crate::{Mantissa, reference};

const QUIET_BIT: u32 = 1 << 22;

pub fn narrow<S: Vector>(simd: S, mantissa: Mantissa, wide: &[u8], narrow: &mut [u8]) {
    simd.enabled(
        #[inline(always)]
        move || {
            let mut wide = wide.chunks_exact(S::BYTES);
            let mut narrow = narrow.chunks_exact_mut(S::BYTES / 2);
            for (from, to) in (&mut wide).zip(&mut narrow) {
                simd.store_u16(to, simd.shr(round(simd, mantissa, simd.load(from)), 16));
            }
            reference::narrow_checked(mantissa, wide.remainder(), narrow.into_remainder());
        },
    );
}

pub fn sum<S: Vector>(
    simd: S,
    mantissa: Mantissa,
    inputs: &[&[u8]],
    mut start: usize,
    output: &mut [u8],
) {
    simd.enabled(
        #[inline(always)]
        move || {
            let [first, others @ ..] = inputs else { return };
            let mut blocks = output.chunks_exact_mut(2 * S::BYTES);
            for block in &mut blocks {
                let range = start..start + block.len();
                let mut sums = Bf16::widen(simd, &first[range.clone()]);
                for input in others {
                    let values = Bf16::widen(simd, &input[range.clone()]);
                    sums = four!(|index| simd.add_f32(sums[index], values[index]));
                }
                let [a, b, c, d] = four!(|index| round(simd, mantissa, sums[index]));
                simd.store(block, simd.or(simd.shr(a, 16), b));
                simd.store(&mut block[S::BYTES..], simd.or(simd.shr(c, 16), d));
                start = range.end;
            }
            reference::narrow_sum_checked(mantissa, inputs, start, blocks.into_remainder());
        },
    );
}

pub fn widen<S: Vector>(simd: S, narrow: &[u8], wide: &mut [u8]) {
    simd.enabled(
        #[inline(always)]
        move || {
            let mut narrow = narrow.chunks_exact(S::BYTES / 2);
            let mut wide = wide.chunks_exact_mut(S::BYTES);
            for (from, to) in (&mut narrow).zip(&mut wide) {
                simd.store(to, simd.shl(simd.load_u16(from), 16));
            }
            reference::widen_checked(narrow.remainder(), wide.into_remainder());
        },
    );
}

/// To nearest even.
#[inline(always)]
fn round<S: Vector>(simd: S, mantissa: Mantissa, v: S::V) -> S::V {
    let dropped = mantissa.dropped();
    let is_odd = simd.mask(simd.shr(v, dropped), 1);
    let carried = simd.add(simd.add(v, simd.splat((1 << (dropped - 1)) - 1)), is_odd);
    // Rounding or truncating a NaN could turn it into a number.
    let quiet = simd.or(v, simd.splat(QUIET_BIT));
    simd.mask(simd.if_nan(v, quiet, carried), !0 << dropped)
}
