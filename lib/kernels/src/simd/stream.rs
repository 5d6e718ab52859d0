//! Fills memory that is not in cache from memory that is not either, as fast as one core can.

use super::Interleave;
use super::vector::{CACHE_LINE, PREFETCH_DISTANCE, Vector};

const SEVERAL_STREAMS: usize = 4;
/// Bytes that are written to one stream before the next has its turn.
const STEP: usize = 128;

pub fn copy<S: Vector>(simd: S, from: &[u8], to: &mut [u8], interleave: Interleave) {
    match interleave {
        Interleave::One => copy_at::<S, 1>(simd, from, to),
        Interleave::Several => copy_at::<S, SEVERAL_STREAMS>(simd, from, to),
    }
}

fn copy_at<S: Vector, const STREAMS: usize>(simd: S, from: &[u8], to: &mut [u8]) {
    simd.enabled(
        #[inline(always)]
        move || {
            let head = (to.as_ptr().addr().wrapping_neg() % CACHE_LINE).min(to.len());
            let part = (to.len() - head) / (STREAMS * STEP) * STEP;
            let tail = head + STREAMS * part;
            to[..head].copy_from_slice(&from[..head]);
            to[tail..].copy_from_slice(&from[tail..]);
            for offset in (head..head + part).step_by(STEP) {
                for start in (0..STREAMS).map(|stream| offset + stream * part) {
                    let from = &from[start..][..STEP];
                    simd.prefetch_block(from, PREFETCH_DISTANCE);
                    // SAFETY: `head` aligns the steps, and each is written once before the fence.
                    unsafe { simd.stream_block(&mut to[start..], from) };
                }
            }
            simd.fence();
        },
    );
}
