//! Takes groups of 64 elements apart into planes, leaving out zeros, and puts them together again.

use std::slice::Iter;

use super::CHUNK;
use super::factor::Factor;
use super::plane::Plane;
use crate::Element;
use crate::simd::{Bytes, LANES, Simd};

/// In a group's kind: it is all zeros.
const EMPTY: u8 = 1;
/// A mask says which of its elements are in the planes.
const MASKED: u8 = 2;
/// Its elements are in the low planes too. Otherwise those bits are zero.
const HAS_LOW: u8 = 4;
/// Fewer zeros save less than a mask costs.
const FEWEST_MASKED: u32 = 3;
/// How far ahead plain bytes are prefetched. The CPU's own prefetcher stops between chunks.
const AHEAD: usize = 4096;

pub struct Planes {
    /// One for each group.
    pub kinds: Plane,
    /// One for each group that is masked.
    pub masks: [[u8; 8]; CHUNK / LANES],
    pub exponents: Plane,
    /// The sign and the first 7 bits of the mantissa. For f16, the last 8 bits.
    pub mantissas: Plane,
    /// The next 8 bits of f32. For f16, the sign and the first 2 bits of the mantissa.
    pub low: Plane,
    pub lowest: Plane,
}

/// What the kinds and masks imply.
pub struct Lengths {
    pub all: usize,
    pub low: usize,
}

/// Gives each element a copy of a loop.
macro_rules! for_element {
    ($simd:ident, $element:ident, $work:expr) => {
        match $element {
            Element::F32 => for_element!($simd, $element = F32, $work),
            Element::Bf16 => for_element!($simd, $element = Bf16, $work),
            Element::F16 => for_element!($simd, $element = F16, $work),
        }
    };
    ($simd:ident, $element:ident = $variant:ident, $work:expr) => {
        $simd.enabled(
            #[inline(always)]
            move || {
                let $element = Element::$variant;
                $work
            },
        )
    };
}

impl Planes {
    pub const fn new() -> Self {
        Self {
            kinds: Plane::new(),
            masks: [[0; 8]; _],
            exponents: Plane::new(),
            mantissas: Plane::new(),
            low: Plane::new(),
            lowest: Plane::new(),
        }
    }

    /// How many masks the kinds call for.
    pub fn mask_count(&self) -> usize {
        self.kinds.as_slice().iter().map(|&kind| u8::from(kind & MASKED != 0)).sum::<u8>().into()
    }

    /// `None` if a kind is unknown.
    pub fn lengths(&self, element: Element) -> Option<Lengths> {
        let kinds = self.kinds.as_slice();
        let known = EMPTY | MASKED | if element == Element::Bf16 { 0 } else { HAS_LOW };
        (kinds.iter().fold(0, |all, kind| all | kind) & !known == 0).then_some(())?;
        let count = |test: u8, wanted: u8| {
            usize::from(kinds.iter().map(|&kind| u8::from(kind & test == wanted)).sum::<u8>())
        };
        let (all, low) = (count(EMPTY | MASKED, 0), count(known | HAS_LOW, HAS_LOW));
        let mut lengths = Lengths { all: LANES * all, low: LANES * low };
        if self.mask_count() > 0 {
            for (kind, &mask) in kinds.iter().filter(|&kind| kind & MASKED != 0).zip(&self.masks) {
                (kind & EMPTY == 0).then_some(())?;
                let count = u64::from_le_bytes(mask).count_ones() as usize;
                lengths.all += count;
                lengths.low += if kind & HAS_LOW == 0 { 0 } else { count };
            }
        }
        Some(lengths)
    }

    /// `plain` is whole groups, and at most a chunk. `next_code` is only prefetched.
    pub fn split<S: Simd>(
        &mut self,
        simd: S,
        element: Element,
        factor: Factor,
        plain: &[Bytes],
        next_code: &[u8],
    ) {
        for_element!(simd, element, self.split_inline(simd, element, factor, plain, next_code));
    }

    #[inline(always)]
    fn split_inline<S: Simd>(
        &mut self,
        simd: S,
        element: Element,
        factor: Factor,
        plain: &[Bytes],
        next_code: &[u8],
    ) {
        let mut next_code = next_code.as_chunks().0.iter();
        let (mut len, mut low_len, mut masks) = (0, 0, 0);
        self.kinds.len = plain.len() / element.size();
        for (kind, group) in self.kinds.bytes.iter_mut().zip(plain.chunks_exact(element.size())) {
            prefetch(simd, group, &mut next_code);
            let [exponents, mantissas, low, lowest] = take_apart(simd, element, factor, group);
            let has_low = element != Element::Bf16 && !simd.is_zero(simd.or(low, lowest));
            let zeros = simd.zeros(simd.or(simd.or(exponents, mantissas), simd.or(low, lowest)));
            *kind = if has_low { HAS_LOW } else { 0 };
            if zeros.count_ones() < FEWEST_MASKED {
                simd.store(self.exponents.window(len), exponents);
                simd.store(self.mantissas.window(len), mantissas);
                len += LANES;
                if has_low {
                    simd.store(self.low.window(low_len), low);
                    if element == Element::F32 {
                        simd.store(self.lowest.window(low_len), lowest);
                    }
                    low_len += LANES;
                }
            } else if zeros == u64::MAX {
                *kind = EMPTY;
            } else {
                *kind |= MASKED;
                self.masks[masks] = (!zeros).to_le_bytes();
                masks += 1;
                simd.compress(exponents, !zeros, self.exponents.window(len));
                simd.compress(mantissas, !zeros, self.mantissas.window(len));
                len += zeros.count_zeros() as usize;
                if has_low {
                    simd.compress(low, !zeros, self.low.window(low_len));
                    if element == Element::F32 {
                        simd.compress(lowest, !zeros, self.lowest.window(low_len));
                    }
                    low_len += zeros.count_zeros() as usize;
                }
            }
        }
        (self.exponents.len, self.mantissas.len) = (len, len);
        (self.low.len, self.lowest.len) = (low_len, low_len);
    }

    /// The planes must have their [`Planes::lengths`]. `next_code` is only prefetched.
    pub fn join<S: Simd>(
        &mut self,
        simd: S,
        element: Element,
        factor: Factor,
        plain: &mut [Bytes],
        next_code: &[u8],
    ) {
        for_element!(simd, element, self.join_inline(simd, element, factor, plain, next_code));
    }

    #[inline(always)]
    fn join_inline<S: Simd>(
        &mut self,
        simd: S,
        element: Element,
        factor: Factor,
        plain: &mut [Bytes],
        next_code: &[u8],
    ) {
        let (mut len, mut low_len, mut masks) = (0, 0, self.masks.iter());
        let mut next_code = next_code.as_chunks().0.iter();
        for (&kind, group) in self.kinds.bytes.iter().zip(plain.chunks_exact_mut(element.size())) {
            let has_low = element != Element::Bf16 && kind & HAS_LOW != 0;
            let mut parts = [simd.splat(0); 4];
            if kind & (EMPTY | MASKED) == 0 {
                parts[0] = simd.load(self.exponents.window(len));
                parts[1] = simd.load(self.mantissas.window(len));
                len += LANES;
                if has_low {
                    parts[2] = simd.load(self.low.window(low_len));
                    parts[3] = simd.load(self.lowest.window(low_len));
                    low_len += LANES;
                }
            } else if kind & MASKED != 0 {
                let mask = masks.next().map_or(0, |&mask| u64::from_le_bytes(mask));
                parts[0] = simd.expand(mask, self.exponents.window(len));
                parts[1] = simd.expand(mask, self.mantissas.window(len));
                len += mask.count_ones() as usize;
                if has_low {
                    parts[2] = simd.expand(mask, self.low.window(low_len));
                    parts[3] = simd.expand(mask, self.lowest.window(low_len));
                    low_len += mask.count_ones() as usize;
                }
            }
            prefetch(simd, group, &mut next_code);
            put_together(simd, element, factor, parts, group);
        }
    }
}

/// The code is read and written in jumps, which the CPU's own prefetcher does not follow.
#[inline(always)]
fn prefetch<S: Simd>(simd: S, group: &[Bytes], code: &mut Iter<Bytes>) {
    for vector in group {
        simd.prefetch(vector.as_ptr().wrapping_add(AHEAD));
    }
    for line in code.take(group.len().min(3)) {
        simd.prefetch(line.as_ptr());
    }
}

/// The elements' order within the planes is that of [`Simd::unzip`], which all instruction sets do cheaply.
#[inline(always)]
fn take_apart<S: Simd>(simd: S, element: Element, factor: Factor, group: &[Bytes]) -> [S::V; 4] {
    let zero = simd.splat(0);
    let (mut words, mut low_bytes) = ([simd.load(&group[0]), simd.load(&group[1])], [zero; 2]);
    if element == Element::F32 {
        let rest = [simd.load(&group[2]), simd.load(&group[3])];
        let first = simd.unzip_words(factor.apply(simd, words[0]), factor.apply(simd, words[1]));
        let second = simd.unzip_words(factor.apply(simd, rest[0]), factor.apply(simd, rest[1]));
        (words, low_bytes) = ([first[1], second[1]], simd.unzip(first[0], second[0]));
    }
    let [second, first] = simd.unzip(words[0], words[1]);
    if element == Element::F16 {
        return [simd.mask(simd.shr_words(first, 2), 0x1f), second, simd.mask(first, 0x83), zero];
    }
    let exponents = simd.select(1, simd.shr_words(second, 7), simd.add(first, first));
    [exponents, simd.select(0x80, first, second), low_bytes[1], low_bytes[0]]
}

#[inline(always)]
fn put_together<S: Simd>(
    simd: S,
    element: Element,
    factor: Factor,
    parts: [S::V; 4],
    group: &mut [Bytes],
) {
    let [exponents, mantissas, low, lowest] = parts;
    let words = if element == Element::F16 {
        simd.zip(mantissas, simd.select(0x83, low, simd.shl_words(exponents, 2)))
    } else {
        let first = simd.select(0x80, mantissas, simd.shr_words(exponents, 1));
        simd.zip(simd.select(0x80, simd.shl_words(exponents, 7), mantissas), first)
    };
    let low_words = simd.zip(lowest, low);
    for side in 0..2 {
        if element == Element::F32 {
            let floats = simd.zip_words(low_words[side], words[side]);
            simd.store(&mut group[2 * side], factor.undo(simd, floats[0]));
            simd.store(&mut group[2 * side + 1], factor.undo(simd, floats[1]));
        } else {
            simd.store(&mut group[side], words[side]);
        }
    }
}
