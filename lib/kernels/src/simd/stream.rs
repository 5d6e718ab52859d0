//! Fills memory that is not in cache from memory that is not either, as fast as one core can.

use super::Interleave;
use super::vector::{CACHE_LINE, PREFETCH_DISTANCE, Vector};

pub const SEVERAL_STREAMS: usize = 4;
/// Bytes that are written to one stream before the next has its turn.
const STEP: usize = 128;

pub fn copy<S: Vector>(simd: S, from: &[u8], to: &mut [u8], interleave: Interleave) {
    match interleave {
        Interleave::One => copy_at::<S, 1>(simd, from, to),
        Interleave::Several => copy_at::<S, SEVERAL_STREAMS>(simd, from, to),
    }
}

fn copy_at<S: Vector, const STREAMS: usize>(simd: S, from: &[u8], to: &mut [u8]) {
    convert::<S, STREAMS, 1, 1>(
        simd,
        from,
        to,
        #[inline(always)]
        |from, to| to.copy_from_slice(from),
    );
}

/// Has `each` turn pieces of `from` into pieces of `to`, which are `SHRINK` times shorter and hold
/// whole elements of `SIZE` bytes.
#[inline(always)]
pub fn convert<S: Vector, const STREAMS: usize, const SHRINK: usize, const SIZE: usize>(
    simd: S,
    from: &[u8],
    to: &mut [u8],
    each: impl Fn(&[u8], &mut [u8]),
) {
    simd.enabled(
        #[inline(always)]
        move || {
            let unaligned = to.as_ptr().addr().wrapping_neg() % CACHE_LINE;
            let head =
                if unaligned.is_multiple_of(SIZE) { unaligned.min(to.len()) } else { to.len() };
            let part = (to.len() - head) / (STREAMS * STEP) * STEP;
            let tail = head + STREAMS * part;
            each(&from[..SHRINK * head], &mut to[..head]);
            each(&from[SHRINK * tail..], &mut to[tail..]);
            for offset in (head..head + part).step_by(STEP) {
                for start in (0..STREAMS).map(|stream| offset + stream * part) {
                    let (from, to) = (&from[SHRINK * start..][..SHRINK * STEP], &mut to[start..]);
                    simd.prefetch_block(from, PREFETCH_DISTANCE);
                    let mut staged = [0; STEP];
                    each(from, &mut staged);
                    // SAFETY: `head` aligns the steps, and each is written once before the fence.
                    unsafe { simd.stream_block(to, &staged) };
                }
            }
            simd.fence();
        },
    );
}
