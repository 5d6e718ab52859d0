//! AVX2, on two registers at a time. It uses no `pdep` or `pext`, which are slow on Zen 2.

use std::arch::x86_64::*;

use super::shuffles::{COMPRESS_BYTES, COMPRESS_WORDS, EXPAND_WORDS, before};
use super::{Bytes, Simd, intrinsics};

type V = [__m256i; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let is_there = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt");
        is_there.then_some(Self(()))
    }
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
fn compiled_for_avx2<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// A closure would not be compiled for AVX2.
macro_rules! each {
    (|$i:ident| $half:expr) => {
        [
            {
                let $i = 0_usize;
                $half
            },
            {
                let $i = 1_usize;
                $half
            },
        ]
    };
}

#[inline]
#[target_feature(enable = "avx2")]
fn signs(v: V) -> u64 {
    let [low, high] = each!(|i| u64::from(_mm256_movemask_epi8(v[i]) as u32));
    low | high << 32
}

/// All ones in the lanes of `mask`.
#[inline]
#[target_feature(enable = "avx2")]
fn spread(mask: u64) -> V {
    const EACH: i64 = 0x0101_0101_0101_0101;
    let (mask, bits) =
        (_mm256_set1_epi64x(mask as i64), _mm256_set1_epi64x(0x8040_2010_0804_0201_u64 as i64));
    each!(|i| {
        let first = 4 * i as i64 * EACH;
        let bytes = _mm256_setr_epi64x(first, first + EACH, first + 2 * EACH, first + 3 * EACH);
        _mm256_cmpeq_epi8(_mm256_and_si256(_mm256_shuffle_epi8(mask, bytes), bits), bits)
    })
}

/// Within each 16 bytes.
#[inline]
#[target_feature(enable = "avx2")]
fn running_sums(mut v: __m256i) -> __m256i {
    v = _mm256_add_epi8(v, _mm256_slli_epi64::<8>(v));
    v = _mm256_add_epi8(v, _mm256_slli_epi64::<16>(v));
    v = _mm256_add_epi8(v, _mm256_slli_epi64::<32>(v));
    let carry = _mm256_setr_epi64x(-1, 0x0707_0707_0707_0707, -1, 0x0707_0707_0707_0707);
    _mm256_add_epi8(v, _mm256_shuffle_epi8(v, carry))
}

/// `order` takes the even lanes of 16 bytes to their first half, and the odd ones to their second.
#[inline]
#[target_feature(enable = "avx2")]
fn unzip_by(order: __m128i, a: V, b: V) -> [V; 2] {
    let order = _mm256_broadcastsi128_si256(order);
    let (a, b) =
        (each!(|i| _mm256_shuffle_epi8(a[i], order)), each!(|i| _mm256_shuffle_epi8(b[i], order)));
    [each!(|i| _mm256_unpacklo_epi64(a[i], b[i])), each!(|i| _mm256_unpackhi_epi64(a[i], b[i]))]
}

#[inline]
#[target_feature(enable = "avx2")]
fn quarters(v: V) -> [__m128i; 4] {
    let [first, third] = each!(|i| _mm256_castsi256_si128(v[i]));
    let [second, fourth] = each!(|i| _mm256_extracti128_si256::<1>(v[i]));
    [first, second, third, fourth]
}

impl Simd for Avx2 {
    type V = V;

    #[inline(always)]
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe { compiled_for_avx2(work) }
    }

    intrinsics! {
        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        fn load(bytes: &Bytes) -> V { each!(|i| _mm256_loadu_si256(bytes[32 * i..].as_ptr().cast())) }
        fn store(bytes: &mut Bytes, v: V) {
            each!(|i| _mm256_storeu_si256(bytes[32 * i..].as_mut_ptr().cast(), v[i]));
        }
        fn splat(byte: u8) -> V { [_mm256_set1_epi8(byte as i8); 2] }

        fn and(a: V, b: V) -> V { each!(|i| _mm256_and_si256(a[i], b[i])) }
        fn or(a: V, b: V) -> V { each!(|i| _mm256_or_si256(a[i], b[i])) }
        fn xor(a: V, b: V) -> V { each!(|i| _mm256_xor_si256(a[i], b[i])) }
        fn add(a: V, b: V) -> V { each!(|i| _mm256_add_epi8(a[i], b[i])) }
        fn sub(a: V, b: V) -> V { each!(|i| _mm256_sub_epi8(a[i], b[i])) }
        fn min(a: V, b: V) -> V { each!(|i| _mm256_min_epu8(a[i], b[i])) }
        fn max(a: V, b: V) -> V { each!(|i| _mm256_max_epu8(a[i], b[i])) }
        fn fill_with_sign(v: V) -> V { each!(|i| _mm256_cmpgt_epi8(_mm256_setzero_si256(), v[i])) }
        fn sum(v: V) -> u32 {
            let [low, high] = each!(|i| _mm256_sad_epu8(v[i], _mm256_setzero_si256()));
            let four = _mm256_add_epi64(low, high);
            let two = _mm_add_epi64(_mm256_castsi256_si128(four), _mm256_extracti128_si256::<1>(four));
            _mm_cvtsi128_si32(_mm_add_epi64(two, _mm_unpackhi_epi64(two, two))) as u32
        }
        fn is_zero(v: V) -> bool {
            let any = _mm256_or_si256(v[0], v[1]);
            _mm256_testz_si256(any, any) == 1
        }

        fn lookup(table: &[u8; 16], indices: V) -> V {
            let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
            each!(|i| _mm256_shuffle_epi8(table, indices[i]))
        }
        fn lookup_or_zero(table: &[u8; 16], indices: V) -> V {
            let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
            each!(|i| _mm256_shuffle_epi8(table, _mm256_adds_epu8(indices[i], _mm256_set1_epi8(0x70))))
        }

        fn zeros(v: V) -> u64 { signs(each!(|i| _mm256_cmpeq_epi8(v[i], _mm256_setzero_si256()))) }
        fn bit_plane(v: V, bit: u32) -> u64 {
            signs(each!(|i| _mm256_sll_epi16(v[i], _mm_cvtsi32_si128(7 - bit as i32))))
        }
        fn with_bit_plane(v: V, bit: u32, mask: u64) -> V {
            let lanes = spread(mask);
            each!(|i| _mm256_or_si256(v[i], _mm256_and_si256(lanes[i], _mm256_set1_epi8(1 << bit))))
        }
        fn compress(v: V, mask: u64, to: &mut Bytes) {
            for (index, quarter) in quarters(v).into_iter().enumerate() {
                for (part, bytes) in [(2 * index, quarter), (2 * index + 1, _mm_unpackhi_epi64(quarter, quarter))] {
                    let packed = _mm_shuffle_epi8(bytes, _mm_loadl_epi64(COMPRESS_BYTES.of(mask, part).cast()));
                    _mm_storel_epi64(to.as_mut_ptr().add(before(mask, 8 * part)).cast(), packed);
                }
            }
        }
        fn expand(mask: u64, from: &Bytes) -> V {
            let lanes = spread(mask);
            each!(|i| {
                let low = from.as_ptr().add(before(mask, 32 * i));
                let high = from.as_ptr().add(before(mask, 32 * i + 16));
                // The lanes are -1, so this is the count less one. The others are to be negative.
                let indices = _mm256_xor_si256(_mm256_and_si256(running_sums(lanes[i]), lanes[i]), _mm256_set1_epi8(-1));
                _mm256_shuffle_epi8(_mm256_loadu2_m128i(high.cast(), low.cast()), indices)
            })
        }

        fn zip(a: V, b: V) -> [V; 2] {
            [each!(|i| _mm256_unpacklo_epi8(a[i], b[i])), each!(|i| _mm256_unpackhi_epi8(a[i], b[i]))]
        }
        fn unzip(a: V, b: V) -> [V; 2] {
            unzip_by(_mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15), a, b)
        }
        fn zip_words(a: V, b: V) -> [V; 2] {
            [each!(|i| _mm256_unpacklo_epi16(a[i], b[i])), each!(|i| _mm256_unpackhi_epi16(a[i], b[i]))]
        }
        fn unzip_words(a: V, b: V) -> [V; 2] {
            unzip_by(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15), a, b)
        }

        fn shl_words(v: V, bits: u32) -> V { each!(|i| _mm256_sll_epi16(v[i], _mm_cvtsi32_si128(bits as i32))) }
        fn shr_words(v: V, bits: u32) -> V { each!(|i| _mm256_srl_epi16(v[i], _mm_cvtsi32_si128(bits as i32))) }
        fn shl_words_wide(v: V, counts: V) -> [V; 2] {
            // Words have no shift by lane, so they are multiplied. A power's high byte is looked up at its count less 8.
            let bits = _mm256_broadcastsi128_si256(_mm_set_epi64x(0, 0x8040_2010_0804_0201_u64 as i64));
            let powers = each!(|i| _mm256_shuffle_epi8(bits, _mm256_xor_si256(counts[i], _mm256_set1_epi16(0x0800))));
            [each!(|i| _mm256_mullo_epi16(v[i], powers[i])), each!(|i| _mm256_mulhi_epu16(v[i], powers[i]))]
        }
        fn splat_dwords(dword: u32) -> V { [_mm256_set1_epi32(dword as i32); 2] }
        fn mul_add_dwords(v: V, factor: u32, term: u32) -> V {
            let (factor, term) = (_mm256_set1_epi32(factor as i32), _mm256_set1_epi32(term as i32));
            each!(|i| _mm256_add_epi32(_mm256_mullo_epi32(v[i], factor), term))
        }
        fn negative_words(v: V) -> u32 {
            _mm256_movemask_epi8(_mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi16(v[0], v[1]))) as u32
        }
        fn compress_words(v: V, mask: u32, to: &mut Bytes) {
            for (part, quarter) in quarters(v).into_iter().enumerate() {
                let packed = _mm_shuffle_epi8(quarter, _mm_loadu_si128(COMPRESS_WORDS.of(mask.into(), part).cast()));
                _mm_storeu_si128(to.as_mut_ptr().add(2 * before(mask.into(), 8 * part)).cast(), packed);
            }
        }
        fn expand_words(mask: u32, from: &Bytes) -> V {
            let mask = u64::from(mask);
            each!(|i| {
                let [low, high] = each!(|j| from.as_ptr().add(2 * before(mask, 16 * i + 8 * j)));
                let [first, second] = each!(|j| EXPAND_WORDS.of(mask, 2 * i + j));
                let words = _mm256_loadu2_m128i(high.cast(), low.cast());
                _mm256_shuffle_epi8(words, _mm256_loadu2_m128i(second.cast(), first.cast()))
            })
        }
    }
}
