//! The reference, which the other instruction sets must match bit for bit.

use std::array::from_fn;

use super::{Bytes, LANES, Simd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar;

impl Simd for Scalar {
    type V = Bytes;

    fn enabled<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    fn prefetch(self, _: *const u8) {}

    fn load(self, bytes: &Bytes) -> Bytes {
        *bytes
    }

    fn store(self, bytes: &mut Bytes, v: Bytes) {
        *bytes = v;
    }

    fn splat(self, byte: u8) -> Bytes {
        [byte; LANES]
    }

    fn and(self, a: Bytes, b: Bytes) -> Bytes {
        from_fn(|i| a[i] & b[i])
    }

    fn or(self, a: Bytes, b: Bytes) -> Bytes {
        from_fn(|i| a[i] | b[i])
    }

    fn xor(self, a: Bytes, b: Bytes) -> Bytes {
        from_fn(|i| a[i] ^ b[i])
    }

    fn add(self, a: Bytes, b: Bytes) -> Bytes {
        from_fn(|i| a[i].wrapping_add(b[i]))
    }

    fn sub(self, a: Bytes, b: Bytes) -> Bytes {
        from_fn(|i| a[i].wrapping_sub(b[i]))
    }

    fn min(self, a: Bytes, b: Bytes) -> Bytes {
        from_fn(|i| a[i].min(b[i]))
    }

    fn max(self, a: Bytes, b: Bytes) -> Bytes {
        from_fn(|i| a[i].max(b[i]))
    }

    fn fill_with_sign(self, v: Bytes) -> Bytes {
        v.map(|byte| (byte.cast_signed() >> 7).cast_unsigned())
    }

    fn sum(self, v: Bytes) -> u32 {
        v.into_iter().map(u32::from).sum()
    }

    fn is_zero(self, v: Bytes) -> bool {
        v == [0; LANES]
    }

    fn lookup(self, table: &[u8; 16], indices: Bytes) -> Bytes {
        indices.map(|index| table[usize::from(index)])
    }

    fn lookup_or_zero(self, table: &[u8; 16], indices: Bytes) -> Bytes {
        indices.map(|index| table.get(usize::from(index)).copied().unwrap_or(0))
    }

    fn zeros(self, v: Bytes) -> u64 {
        (0..LANES).fold(0, |mask, i| mask | u64::from(v[i] == 0) << i)
    }

    fn bit_plane(self, v: Bytes, bit: u32) -> u64 {
        !self.zeros(self.mask(v, 1 << bit))
    }

    fn with_bit_plane(self, v: Bytes, bit: u32, mask: u64) -> Bytes {
        from_fn(|i| v[i] | ((mask >> i) as u8 & 1) << bit)
    }

    fn compress(self, v: Bytes, mask: u64, to: &mut Bytes) {
        compress::<1>(v, mask, to);
    }

    fn expand(self, mask: u64, from: &Bytes) -> Bytes {
        expand::<1>(mask, from)
    }

    fn zip(self, a: Bytes, b: Bytes) -> [Bytes; 2] {
        zip::<1>([a, b])
    }

    fn unzip(self, a: Bytes, b: Bytes) -> [Bytes; 2] {
        unzip::<1>([a, b])
    }

    fn zip_words(self, a: Bytes, b: Bytes) -> [Bytes; 2] {
        zip::<2>([a, b])
    }

    fn unzip_words(self, a: Bytes, b: Bytes) -> [Bytes; 2] {
        unzip::<2>([a, b])
    }

    fn shl_words(self, v: Bytes, bits: u32) -> Bytes {
        from_words(|i| word(&v, i) << bits)
    }

    fn shr_words(self, v: Bytes, bits: u32) -> Bytes {
        from_words(|i| word(&v, i) >> bits)
    }

    fn shl_words_wide(self, v: Bytes, counts: Bytes) -> [Bytes; 2] {
        let wide = |i| u32::from(word(&v, i)) << counts[2 * i];
        [from_words(|i| wide(i) as u16), from_words(|i| (wide(i) >> 16) as u16)]
    }

    fn negative_words(self, v: Bytes) -> u32 {
        (0..LANES / 2).fold(0, |mask, i| mask | u32::from(word(&v, i) >> 15) << i)
    }

    fn compress_words(self, v: Bytes, mask: u32, to: &mut Bytes) {
        compress::<2>(v, mask.into(), to);
    }

    fn expand_words(self, mask: u32, from: &Bytes) -> Bytes {
        expand::<2>(mask.into(), from)
    }

    fn splat_dwords(self, dword: u32) -> Bytes {
        from_fn(|i| dword.to_le_bytes()[i % 4])
    }

    fn mul_add_dwords(self, mut v: Bytes, factor: u32, term: u32) -> Bytes {
        for bytes in v.as_chunks_mut().0 {
            *bytes =
                u32::from_le_bytes(*bytes).wrapping_mul(factor).wrapping_add(term).to_le_bytes();
        }
        v
    }
}

fn word(v: &Bytes, index: usize) -> u16 {
    u16::from_le_bytes([v[2 * index], v[2 * index + 1]])
}

fn from_words(word: impl Fn(usize) -> u16) -> Bytes {
    from_fn(|i| word(i / 2).to_le_bytes()[i % 2])
}

/// The bytes of the lanes in `mask`, for lanes of `SIZE` bytes.
fn chosen<const SIZE: usize>(mask: u64) -> impl Iterator<Item = usize> {
    (0..LANES).filter(move |i| mask >> (i / SIZE) & 1 == 1)
}

fn compress<const SIZE: usize>(v: Bytes, mask: u64, to: &mut Bytes) {
    to.iter_mut().zip(chosen::<SIZE>(mask)).for_each(|(to, i)| *to = v[i]);
}

fn expand<const SIZE: usize>(mask: u64, from: &Bytes) -> Bytes {
    let mut v = [0; LANES];
    from.iter().zip(chosen::<SIZE>(mask)).for_each(|(from, i)| v[i] = *from);
    v
}

/// Where `zip` puts byte `i` of its input `side`: in which output, and at which byte.
const fn zipped<const SIZE: usize>(side: usize, i: usize) -> (usize, usize) {
    let at = i % 16 / SIZE * 2 * SIZE + side * SIZE + i % SIZE;
    (at / 16, i / 16 * 16 + at % 16)
}

fn zip<const SIZE: usize>(inputs: [Bytes; 2]) -> [Bytes; 2] {
    let mut outputs = [[0; LANES]; 2];
    for (side, input) in inputs.iter().enumerate() {
        for (i, &byte) in input.iter().enumerate() {
            let (output, at) = zipped::<SIZE>(side, i);
            outputs[output][at] = byte;
        }
    }
    outputs
}

fn unzip<const SIZE: usize>(inputs: [Bytes; 2]) -> [Bytes; 2] {
    from_fn(|side| {
        from_fn(|i| {
            let (input, at) = zipped::<SIZE>(side, i);
            inputs[input][at]
        })
    })
}
