//! The vector operations that the format is written in, once for all instruction sets.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod scalar;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod shuffles;

#[cfg(target_arch = "aarch64")]
pub use self::neon::Neon;
pub use self::scalar::Scalar;
#[cfg(target_arch = "x86_64")]
pub use self::{avx2::Avx2, avx512::Avx512};

/// The bytes in a vector, on every instruction set, so that all write the same code.
pub const LANES: usize = 64;

pub type Bytes = [u8; LANES];

/// One instruction set. A value of the type proves that the CPU has it. [`Scalar`] defines each operation.
///
/// Lanes are bytes, unless a name says words (16 bits) or dwords (32). Bit `i` of a mask stands for lane `i`.
/// Everything that handles a `V` must be `#[inline(always)]`: only code that ends up inside
/// [`Simd::enabled`] is compiled for the instruction set.
pub trait Simd: Copy {
    type V: Copy;

    /// Runs `work` in a function that is compiled for this instruction set.
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T;
    /// A hint, so any address will do.
    fn prefetch(self, address: *const u8);

    fn load(self, bytes: &Bytes) -> Self::V;
    fn store(self, bytes: &mut Bytes, v: Self::V);
    fn splat(self, byte: u8) -> Self::V;

    fn and(self, a: Self::V, b: Self::V) -> Self::V;
    fn or(self, a: Self::V, b: Self::V) -> Self::V;
    fn xor(self, a: Self::V, b: Self::V) -> Self::V;
    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn min(self, a: Self::V, b: Self::V) -> Self::V;
    fn max(self, a: Self::V, b: Self::V) -> Self::V;
    /// All ones in each lane whose top bit is set, and zeros in the others.
    fn fill_with_sign(self, v: Self::V) -> Self::V;
    fn sum(self, v: Self::V) -> u32;
    fn is_zero(self, v: Self::V) -> bool;

    /// No index may exceed 15.
    fn lookup(self, table: &[u8; 16], indices: Self::V) -> Self::V;
    fn lookup_or_zero(self, table: &[u8; 16], indices: Self::V) -> Self::V;

    fn zeros(self, v: Self::V) -> u64;
    /// The lanes in which `bit` is set.
    fn bit_plane(self, v: Self::V, bit: u32) -> u64;
    /// Sets `bit`, which must be clear, in the lanes of `mask`.
    fn with_bit_plane(self, v: Self::V, bit: u32, mask: u64) -> Self::V;
    /// Writes the lanes of `mask` to the start of `to`, and anything after them.
    fn compress(self, v: Self::V, mask: u64, to: &mut Bytes);
    /// Fills the lanes of `mask` from the start of `from`, and clears the others.
    fn expand(self, mask: u64, from: &Bytes) -> Self::V;

    /// Interleaves within each 16 bytes: the first halves of `a`'s and `b`'s, and the second halves.
    fn zip(self, a: Self::V, b: Self::V) -> [Self::V; 2];
    fn unzip(self, a: Self::V, b: Self::V) -> [Self::V; 2];
    fn zip_words(self, a: Self::V, b: Self::V) -> [Self::V; 2];
    fn unzip_words(self, a: Self::V, b: Self::V) -> [Self::V; 2];

    fn shl_words(self, v: Self::V, bits: u32) -> Self::V;
    fn shr_words(self, v: Self::V, bits: u32) -> Self::V;
    /// Shifts each word left, and returns it and the bits that have left it. Both bytes of a word of
    /// `counts` hold its count, which is at most 15.
    fn shl_words_wide(self, v: Self::V, counts: Self::V) -> [Self::V; 2];
    fn negative_words(self, v: Self::V) -> u32;
    fn compress_words(self, v: Self::V, mask: u32, to: &mut Bytes);
    fn expand_words(self, mask: u32, from: &Bytes) -> Self::V;

    fn splat_dwords(self, dword: u32) -> Self::V;
    fn mul_add_dwords(self, v: Self::V, factor: u32, term: u32) -> Self::V;

    /// The `bits` of each byte from `a`, and the others from `b`.
    #[inline(always)]
    fn select(self, bits: u8, a: Self::V, b: Self::V) -> Self::V {
        self.xor(b, self.mask(self.xor(a, b), bits))
    }

    #[inline(always)]
    fn mask(self, v: Self::V, bits: u8) -> Self::V {
        self.and(v, self.splat(bits))
    }
}

/// Implements methods of [`Simd`] whose bodies are intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: `self` proves that the CPU has the instructions. Loads and stores take any alignment,
            // and stay within their array: an offset counts at most the lanes before the part that it is for.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;
