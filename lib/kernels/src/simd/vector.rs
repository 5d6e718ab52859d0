//! The few vector operations that the kernels are written in.

pub const CACHE_LINE: usize = 64;
/// How far ahead of its loads an input is fetched, in bytes.
pub const PREFETCH_DISTANCE: usize = 512;

/// One instruction set. A value of the type proves that the CPU has it.
///
/// Lanes are 32 bits wide and are read as `u32` unless a name says otherwise. Loads and stores take any
/// alignment. Everything that handles a `V` must be `#[inline(always)]`: only code that ends up
/// inside [`Vector::enabled`] is compiled for the instruction set.
pub trait Vector: Copy {
    type V: Copy;
    const BYTES: usize;

    /// Runs `work` in a function that is compiled for this instruction set.
    fn enabled(self, work: impl FnOnce());
    /// A hint, so any address will do.
    fn prefetch(self, address: *const u8);

    fn load(self, bytes: &[u8]) -> Self::V;
    fn store(self, bytes: &mut [u8], v: Self::V);
    /// Half a vector of 16-bit values, each into the low half of a lane.
    fn load_u16(self, bytes: &[u8]) -> Self::V;
    /// No lane may exceed 16 bits.
    fn store_u16(self, bytes: &mut [u8], v: Self::V);
    /// Half a vector of f16, as f32.
    fn load_f16(self, bytes: &[u8]) -> Self::V;
    /// Rounds to nearest even.
    fn store_f16(self, bytes: &mut [u8], v: Self::V);
    /// The first and the second half of a vector of f16, as f32.
    fn widen_f16(self, v: Self::V) -> [Self::V; 2];
    /// The reverse. From 2^-18 up it keeps at least the five leading bits of the mantissa, and never
    /// rounds into them. What is too large becomes infinity or the largest f16.
    fn truncate_to_f16(self, first: Self::V, second: Self::V) -> Self::V;

    fn splat(self, bits: u32) -> Self::V;
    fn and(self, a: Self::V, b: Self::V) -> Self::V;
    fn or(self, a: Self::V, b: Self::V) -> Self::V;
    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn xor(self, a: Self::V, b: Self::V) -> Self::V;
    fn shl(self, v: Self::V, bits: u32) -> Self::V;
    fn shr(self, v: Self::V, bits: u32) -> Self::V;
    fn shl_u16(self, v: Self::V, bits: u32) -> Self::V;
    fn shr_u16(self, v: Self::V, bits: u32) -> Self::V;
    /// The low halves of `a`'s and `b`'s lanes side by side, and the high halves likewise.
    fn transpose_u16(self, a: Self::V, b: Self::V) -> [Self::V; 2];
    fn saturating_sub_u16(self, a: Self::V, b: Self::V) -> Self::V;
    fn min_u16(self, a: Self::V, b: Self::V) -> Self::V;
    fn max_u8(self, a: Self::V, b: Self::V) -> Self::V;
    /// All ones in each byte that is the same in both, and zeros in the others.
    fn equal_u8(self, a: Self::V, b: Self::V) -> Self::V;
    /// All ones in each negative 16-bit value, and zeros in the others.
    fn sign_mask_i16(self, v: Self::V) -> Self::V;
    /// The even and the odd bytes, signed, as 16-bit values.
    fn i8_times_128(self, v: Self::V) -> [Self::V; 2];

    fn add_f32(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub_f32(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul_f32(self, a: Self::V, b: Self::V) -> Self::V;
    fn if_less_f32(self, a: Self::V, b: Self::V, then: Self::V, otherwise: Self::V) -> Self::V;
    fn if_equal_f32(self, a: Self::V, b: Self::V, then: Self::V, otherwise: Self::V) -> Self::V;

    /// Stores past the caches, where the instruction set gains by that.
    ///
    /// # Safety
    /// `bytes` is aligned to a vector, and nothing touches it again before [`Vector::fence`].
    #[inline(always)]
    unsafe fn stream(self, bytes: &mut [u8], v: Self::V) {
        self.store(bytes, v);
    }

    #[inline(always)]
    fn fence(self) {}

    /// Fills the start of `bytes` from `staged`, which is whole vectors.
    ///
    /// # Safety
    /// As for [`Vector::stream`].
    #[inline(always)]
    unsafe fn stream_block(self, bytes: &mut [u8], staged: &[u8]) {
        for at in (0..staged.len() / Self::BYTES).map(|index| index * Self::BYTES) {
            // SAFETY: the caller vouches for it.
            unsafe { self.stream(&mut bytes[at..], self.load(&staged[at..])) };
        }
    }

    /// Fetches as much as `block` holds, `ahead` bytes further on.
    #[inline(always)]
    fn prefetch_block(self, block: &[u8], ahead: usize) {
        for line in 0..block.len().div_ceil(CACHE_LINE) {
            self.prefetch(block.as_ptr().wrapping_add(ahead + line * CACHE_LINE));
        }
    }

    #[inline(always)]
    fn if_nan(self, v: Self::V, then: Self::V, otherwise: Self::V) -> Self::V {
        self.if_equal_f32(v, v, otherwise, then)
    }

    #[inline(always)]
    fn mask(self, v: Self::V, bits: u32) -> Self::V {
        self.and(v, self.splat(bits))
    }
}

/// Implements methods of [`Vector`] whose bodies are intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: `self` proves that the CPU has the instructions. Each load and store takes any
            // alignment, and first cuts its slice to the length that it touches.
            unsafe { $body }
        }
    )*};
}
pub(super) use intrinsics;
