//! AVX-512 with VBMI2: from Ice Lake and Zen 4 on.

use std::arch::x86_64::*;

use super::{Bytes, LANES, Simd, intrinsics};

type V = __m512i;

/// Indices into two vectors, for lanes of `size` bytes.
const fn unzip_indices(size: usize, side: usize) -> Bytes {
    let mut indices = [0; LANES];
    let mut i = 0;
    while i < LANES {
        let at = i % 16 / size * 2 * size + side * size + i % size;
        indices[i] = (at / 16 * LANES + i / 16 * 16 + at % 16) as u8;
        i += 1;
    }
    indices
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let is_there = is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vbmi")
            && is_x86_feature_detected!("avx512vbmi2")
            && is_x86_feature_detected!("avx512vpopcntdq");
        super::Avx2::detect().filter(|_| is_there).map(|_| Self(()))
    }

    #[inline(always)]
    fn unzip_lanes<const SIZE: usize>(self, a: V, b: V) -> [V; 2] {
        let even = self.load(&const { unzip_indices(SIZE, 0) });
        let odd = self.load(&const { unzip_indices(SIZE, 1) });
        // SAFETY: `self` proves that the CPU has the instruction.
        unsafe { [_mm512_permutex2var_epi8(a, even, b), _mm512_permutex2var_epi8(a, odd, b)] }
    }
}

#[target_feature(
    enable = "avx512bw,avx512vl,avx512vbmi,avx512vbmi2,avx512vpopcntdq,bmi1,bmi2,popcnt"
)]
fn compiled_for_avx512<T>(work: impl FnOnce() -> T) -> T {
    work()
}

impl Simd for Avx512 {
    type V = V;

    #[inline(always)]
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe { compiled_for_avx512(work) }
    }

    #[inline(always)]
    fn unzip(self, a: V, b: V) -> [V; 2] {
        self.unzip_lanes::<1>(a, b)
    }

    #[inline(always)]
    fn unzip_words(self, a: V, b: V) -> [V; 2] {
        self.unzip_lanes::<2>(a, b)
    }

    intrinsics! {
        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        fn load(bytes: &Bytes) -> V { _mm512_loadu_si512(bytes.as_ptr().cast()) }
        fn store(bytes: &mut Bytes, v: V) { _mm512_storeu_si512(bytes.as_mut_ptr().cast(), v) }
        fn splat(byte: u8) -> V { _mm512_set1_epi8(byte as i8) }

        fn and(a: V, b: V) -> V { _mm512_and_si512(a, b) }
        fn or(a: V, b: V) -> V { _mm512_or_si512(a, b) }
        fn xor(a: V, b: V) -> V { _mm512_xor_si512(a, b) }
        fn add(a: V, b: V) -> V { _mm512_add_epi8(a, b) }
        fn sub(a: V, b: V) -> V { _mm512_sub_epi8(a, b) }
        fn min(a: V, b: V) -> V { _mm512_min_epu8(a, b) }
        fn max(a: V, b: V) -> V { _mm512_max_epu8(a, b) }
        fn select(bits: u8, a: V, b: V) -> V {
            _mm512_ternarylogic_epi32::<0xca>(_mm512_set1_epi8(bits as i8), a, b)
        }
        fn fill_with_sign(v: V) -> V { _mm512_movm_epi8(_mm512_movepi8_mask(v)) }
        fn sum(v: V) -> u32 { _mm512_reduce_add_epi64(_mm512_sad_epu8(v, _mm512_setzero_si512())) as u32 }
        fn is_zero(v: V) -> bool { _mm512_test_epi32_mask(v, v) == 0 }

        fn lookup(table: &[u8; 16], indices: V) -> V {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast())), indices)
        }
        fn lookup_or_zero(table: &[u8; 16], indices: V) -> V {
            let table = _mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast()));
            _mm512_shuffle_epi8(table, _mm512_adds_epu8(indices, _mm512_set1_epi8(0x70)))
        }

        fn zeros(v: V) -> u64 { _mm512_testn_epi8_mask(v, v) }
        fn bit_plane(v: V, bit: u32) -> u64 { _mm512_test_epi8_mask(v, _mm512_set1_epi8(1 << bit)) }
        fn with_bit_plane(v: V, bit: u32, mask: u64) -> V {
            _mm512_mask_add_epi8(v, mask, v, _mm512_set1_epi8(1 << bit))
        }
        // Through a register: Zen 4 takes over 100 cycles to compress to memory. Merging into `v` avoids
        // a false dependency of the zeroing form there.
        fn compress(v: V, mask: u64, to: &mut Bytes) {
            _mm512_storeu_si512(to.as_mut_ptr().cast(), _mm512_mask_compress_epi8(v, mask, v))
        }
        fn expand(mask: u64, from: &Bytes) -> V {
            _mm512_maskz_expand_epi8(mask, _mm512_loadu_si512(from.as_ptr().cast()))
        }

        fn zip(a: V, b: V) -> [V; 2] { [_mm512_unpacklo_epi8(a, b), _mm512_unpackhi_epi8(a, b)] }
        fn zip_words(a: V, b: V) -> [V; 2] { [_mm512_unpacklo_epi16(a, b), _mm512_unpackhi_epi16(a, b)] }

        fn shl_words(v: V, bits: u32) -> V { _mm512_sll_epi16(v, _mm_cvtsi32_si128(bits as i32)) }
        fn shr_words(v: V, bits: u32) -> V { _mm512_srl_epi16(v, _mm_cvtsi32_si128(bits as i32)) }
        fn shl_words_wide(v: V, counts: V) -> [V; 2] {
            let zero = _mm512_setzero_si512();
            [_mm512_shldv_epi16(v, zero, counts), _mm512_shldv_epi16(zero, v, counts)]
        }
        fn splat_dwords(dword: u32) -> V { _mm512_set1_epi32(dword as i32) }
        fn mul_add_dwords(v: V, factor: u32, term: u32) -> V {
            _mm512_add_epi32(_mm512_mullo_epi32(v, _mm512_set1_epi32(factor as i32)), _mm512_set1_epi32(term as i32))
        }
        fn negative_words(v: V) -> u32 { _mm512_movepi16_mask(v) }
        fn compress_words(v: V, mask: u32, to: &mut Bytes) {
            _mm512_storeu_si512(to.as_mut_ptr().cast(), _mm512_mask_compress_epi16(v, mask, v))
        }
        fn expand_words(mask: u32, from: &Bytes) -> V {
            _mm512_maskz_expand_epi16(mask, _mm512_loadu_si512(from.as_ptr().cast()))
        }
    }
}
