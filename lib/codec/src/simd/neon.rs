//! NEON, on four registers at a time.

use std::arch::aarch64::*;

use super::shuffles::{COMPRESS_BYTES, COMPRESS_WORDS, EXPAND_BYTES, EXPAND_WORDS, before};
use super::{Bytes, Simd, intrinsics};

type V = [uint8x16_t; 4];

/// Each lane's bit in its byte of a mask.
const BITS: u64 = 0x8040_2010_0804_0201;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        let is_there =
            cfg!(target_endian = "little") && std::arch::is_aarch64_feature_detected!("neon");
        is_there.then_some(Self(()))
    }
}

macro_rules! each {
    (|$i:ident| $quarter:expr) => {
        [
            {
                let $i = 0_usize;
                $quarter
            },
            {
                let $i = 1_usize;
                $quarter
            },
            {
                let $i = 2_usize;
                $quarter
            },
            {
                let $i = 3_usize;
                $quarter
            },
        ]
    };
}

/// Applies an intrinsic on words to vectors of bytes.
macro_rules! words {
    ($intrinsic:ident($a:expr, $b:expr)) => {
        each!(|i| vreinterpretq_u8_u16($intrinsic(
            vreinterpretq_u16_u8($a[i]),
            vreinterpretq_u16_u8($b[i])
        )))
    };
}

/// The mask of lanes that are all ones, where the others are zero.
#[inline]
#[target_feature(enable = "neon")]
fn gather(lanes: V) -> u64 {
    let [a, b, c, d] = each!(|i| vandq_u8(lanes[i], vreinterpretq_u8_u64(vdupq_n_u64(BITS))));
    let pairs = vpaddq_u8(vpaddq_u8(a, b), vpaddq_u8(c, d));
    vgetq_lane_u64::<0>(vreinterpretq_u64_u8(vpaddq_u8(pairs, pairs)))
}

/// Left by each word's low byte in `counts`, or right if that is negative.
#[inline]
#[target_feature(enable = "neon")]
fn shift_words(v: V, counts: V) -> V {
    each!(|i| vreinterpretq_u8_u16(vshlq_u16(
        vreinterpretq_u16_u8(v[i]),
        vreinterpretq_s16_u8(counts[i])
    )))
}

impl Simd for Neon {
    type V = V;

    #[inline(always)]
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    /// Stable Rust has no intrinsic for it.
    #[inline(always)]
    fn prefetch(self, _: *const u8) {}

    intrinsics! {
        fn load(bytes: &Bytes) -> V { each!(|i| vld1q_u8(bytes[16 * i..].as_ptr())) }
        fn store(bytes: &mut Bytes, v: V) { each!(|i| vst1q_u8(bytes[16 * i..].as_mut_ptr(), v[i])); }
        fn splat(byte: u8) -> V { [vdupq_n_u8(byte); 4] }

        fn and(a: V, b: V) -> V { each!(|i| vandq_u8(a[i], b[i])) }
        fn or(a: V, b: V) -> V { each!(|i| vorrq_u8(a[i], b[i])) }
        fn xor(a: V, b: V) -> V { each!(|i| veorq_u8(a[i], b[i])) }
        fn add(a: V, b: V) -> V { each!(|i| vaddq_u8(a[i], b[i])) }
        fn sub(a: V, b: V) -> V { each!(|i| vsubq_u8(a[i], b[i])) }
        fn min(a: V, b: V) -> V { each!(|i| vminq_u8(a[i], b[i])) }
        fn max(a: V, b: V) -> V { each!(|i| vmaxq_u8(a[i], b[i])) }
        fn select(bits: u8, a: V, b: V) -> V { each!(|i| vbslq_u8(vdupq_n_u8(bits), a[i], b[i])) }
        fn fill_with_sign(v: V) -> V { each!(|i| vcltzq_s8(vreinterpretq_s8_u8(v[i]))) }
        fn sum(v: V) -> u32 {
            vaddvq_u16(vpadalq_u8(vpadalq_u8(vpadalq_u8(vpaddlq_u8(v[0]), v[1]), v[2]), v[3])).into()
        }
        fn is_zero(v: V) -> bool {
            vmaxvq_u32(vreinterpretq_u32_u8(vorrq_u8(vorrq_u8(v[0], v[1]), vorrq_u8(v[2], v[3])))) == 0
        }

        fn lookup(table: &[u8; 16], indices: V) -> V { each!(|i| vqtbl1q_u8(vld1q_u8(table.as_ptr()), indices[i])) }
        fn lookup_or_zero(table: &[u8; 16], indices: V) -> V {
            each!(|i| vqtbl1q_u8(vld1q_u8(table.as_ptr()), indices[i]))
        }

        fn zeros(v: V) -> u64 { gather(each!(|i| vceqzq_u8(v[i]))) }
        fn bit_plane(v: V, bit: u32) -> u64 { gather(each!(|i| vtstq_u8(v[i], vdupq_n_u8(1 << bit)))) }
        fn with_bit_plane(v: V, bit: u32, mask: u64) -> V {
            let (mask, bits) = (vreinterpretq_u8_u64(vdupq_n_u64(mask)), vreinterpretq_u8_u64(vdupq_n_u64(BITS)));
            each!(|i| {
                let bytes = vqtbl1q_u8(mask, vcombine_u8(vdup_n_u8(2 * i as u8), vdup_n_u8(2 * i as u8 + 1)));
                vbslq_u8(vdupq_n_u8(1 << bit), vtstq_u8(bytes, bits), v[i])
            })
        }
        fn compress(v: V, mask: u64, to: &mut Bytes) {
            for (index, quarter) in v.into_iter().enumerate() {
                for (part, bytes) in [(2 * index, vget_low_u8(quarter)), (2 * index + 1, vget_high_u8(quarter))] {
                    let packed = vtbl1_u8(bytes, vld1_u8(COMPRESS_BYTES.of(mask, part)));
                    vst1_u8(to.as_mut_ptr().add(before(mask, 8 * part)), packed);
                }
            }
        }
        fn expand(mask: u64, from: &Bytes) -> V {
            each!(|i| {
                let skipped = vdup_n_u8(before(mask >> (16 * i), 8) as u8);
                let second = vadd_u8(vld1_u8(EXPAND_BYTES.of(mask, 2 * i + 1)), skipped);
                let indices = vcombine_u8(vld1_u8(EXPAND_BYTES.of(mask, 2 * i)), second);
                vqtbl1q_u8(vld1q_u8(from.as_ptr().add(before(mask, 16 * i))), indices)
            })
        }

        fn zip(a: V, b: V) -> [V; 2] { [each!(|i| vzip1q_u8(a[i], b[i])), each!(|i| vzip2q_u8(a[i], b[i]))] }
        fn unzip(a: V, b: V) -> [V; 2] { [each!(|i| vuzp1q_u8(a[i], b[i])), each!(|i| vuzp2q_u8(a[i], b[i]))] }
        fn zip_words(a: V, b: V) -> [V; 2] { [words!(vzip1q_u16(a, b)), words!(vzip2q_u16(a, b))] }
        fn unzip_words(a: V, b: V) -> [V; 2] { [words!(vuzp1q_u16(a, b)), words!(vuzp2q_u16(a, b))] }

        fn shl_words(v: V, bits: u32) -> V { shift_words(v, [vdupq_n_u8(bits as u8); 4]) }
        fn shr_words(v: V, bits: u32) -> V { shift_words(v, [vdupq_n_u8((bits as u8).wrapping_neg()); 4]) }
        fn shl_words_wide(v: V, counts: V) -> [V; 2] {
            [shift_words(v, counts), shift_words(v, each!(|i| vsubq_u8(counts[i], vdupq_n_u8(16))))]
        }
        fn splat_dwords(dword: u32) -> V { [vreinterpretq_u8_u32(vdupq_n_u32(dword)); 4] }
        fn mul_add_dwords(v: V, factor: u32, term: u32) -> V {
            each!(|i| vreinterpretq_u8_u32(vmlaq_n_u32(vdupq_n_u32(term), vreinterpretq_u32_u8(v[i]), factor)))
        }
        fn negative_words(v: V) -> u32 {
            let high_bytes = [vuzp2q_u8(v[0], v[1]), vuzp2q_u8(v[2], v[3])];
            gather(each!(|i| vcltzq_s8(vreinterpretq_s8_u8(high_bytes[i % 2])))) as u32
        }
        fn compress_words(v: V, mask: u32, to: &mut Bytes) {
            for (part, quarter) in v.into_iter().enumerate() {
                let packed = vqtbl1q_u8(quarter, vld1q_u8(COMPRESS_WORDS.of(mask.into(), part)));
                vst1q_u8(to.as_mut_ptr().add(2 * before(mask.into(), 8 * part)), packed);
            }
        }
        fn expand_words(mask: u32, from: &Bytes) -> V {
            each!(|i| {
                let words = vld1q_u8(from.as_ptr().add(2 * before(mask.into(), 8 * i)));
                vqtbl1q_u8(words, vld1q_u8(EXPAND_WORDS.of(mask.into(), i)))
            })
        }
    }
}
