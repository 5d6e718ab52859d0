//! Converts between f32 and the bf16 that travels in its place. The lengths have been checked.

use super::stream;
use super::vector::Vector;
use crate::reference;

const QUIET_BIT: u32 = 1 << 22;

pub fn narrow<S: Vector>(simd: S, wide: &[u8], narrow: &mut [u8]) {
    simd.enabled(
        #[inline(always)]
        move || narrow_inline(simd, wide, narrow),
    );
}

/// Unlike a copy, this gains from several streams on an EPYC too.
pub fn narrow_non_temporal<S: Vector>(simd: S, wide: &[u8], narrow: &mut [u8]) {
    stream::convert::<S, { stream::SEVERAL_STREAMS }, 2, 2>(
        simd,
        wide,
        narrow,
        #[inline(always)]
        move |wide, narrow| narrow_inline(simd, wide, narrow),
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

#[inline(always)]
fn narrow_inline<S: Vector>(simd: S, wide: &[u8], narrow: &mut [u8]) {
    let mut wide = wide.chunks_exact(S::BYTES);
    let mut narrow = narrow.chunks_exact_mut(S::BYTES / 2);
    for (from, to) in (&mut wide).zip(&mut narrow) {
        let v = simd.load(from);
        // Rounding or truncating a NaN could turn it into a number.
        let quiet = simd.or(v, simd.splat(QUIET_BIT));
        simd.store_u16(to, simd.shr(simd.if_nan(v, quiet, round_high_half(simd, v)), 16));
    }
    if !wide.remainder().is_empty() {
        reference::narrow_checked(wide.remainder(), narrow.into_remainder());
    }
}

/// Leaves the nearest even bf16 in the high half of each lane, unless it is a NaN with low bits set.
#[inline(always)]
fn round_high_half<S: Vector>(simd: S, v: S::V) -> S::V {
    let is_odd = simd.mask(simd.shr(v, 16), 1);
    simd.add(simd.add(v, simd.splat(0x7fff)), is_odd)
}
