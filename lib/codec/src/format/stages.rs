//! A prefix code that vectors can read: each stage has a fixed width, and passes what it cannot name to the next.
//!
//! With widths of 2, 2 and 3, say, the three commonest symbols take 2 bits, the next three 4, the next
//! seven 7, and any other byte 15. On exponents that is about 0.1 bit more than their entropy.

use super::cursor::{Reader, Writer};
use super::plane::Plane;
use crate::simd::{LANES, Simd};

/// Only bytes below this have codes, because one shuffle looks them up.
pub const SYMBOLS: usize = 16;
pub const MAX_WIDTH: u8 = 4;

#[derive(Clone, Copy, Default)]
pub struct Stage {
    pub width: u8,
    /// By code. Code 0 is the escape, and has symbol 0 here.
    symbols: [u8; SYMBOLS],
}

/// Calls a method whose first constant is the stage's width.
macro_rules! by_width {
    ($stage:ident.$method:ident($($argument:expr),*)) => {
        match $stage.width {
            1 => $stage.$method::<1, _>($($argument),*),
            2 => $stage.$method::<2, _>($($argument),*),
            3 => $stage.$method::<3, _>($($argument),*),
            _ => $stage.$method::<4, _>($($argument),*),
        }
    };
}

impl Stage {
    /// Names as many of `symbols` as fit, which must be at least one.
    pub const fn new(width: u8, symbols: &[u8]) -> Self {
        let mut stage = Self { width, symbols: [0; SYMBOLS] };
        let mut code = 1;
        while code < 1 << width {
            stage.symbols[code] = symbols[if code <= symbols.len() { code - 1 } else { 0 }];
            code += 1;
        }
        stage
    }

    /// Leaves only the escapes in `plane`.
    pub fn write<S: Simd>(&self, simd: S, plane: &mut Plane, out: &mut Writer) -> Option<()> {
        out.put(&[self.width])?;
        for (byte, [low, high]) in
            out.reserve(1 << (self.width - 1))?.iter_mut().zip(self.symbols.as_chunks().0)
        {
            *byte = low | high << 4;
        }
        let codes = out.reserve(codes_len(self.width, plane.len))?;
        plane.len = by_width!(self.encode_as(simd, plane, codes));
        out.put(&(plane.len as u16).to_le_bytes())
    }

    fn encode_as<const WIDTH: usize, S: Simd>(
        &self,
        simd: S,
        plane: &mut Plane,
        codes: &mut [u8],
    ) -> usize {
        let mut table = [0; SYMBOLS];
        for code in 1..1 << WIDTH {
            table[usize::from(self.symbols[code]) % SYMBOLS] = code as u8;
        }
        let padding = self.symbols[1];
        simd.enabled(
            #[inline(always)]
            move || {
                plane.vectors(padding);
                let mut escapes = 0;
                for (index, masks) in
                    codes.as_chunks_mut().0.as_chunks_mut::<WIDTH>().0.iter_mut().enumerate()
                {
                    let symbols = simd.load(plane.window(index * LANES));
                    let codes = simd.lookup_or_zero(&table, symbols);
                    for (bit, mask) in (0..).zip(masks) {
                        *mask = simd.bit_plane(codes, bit).to_le_bytes();
                    }
                    let escaping = simd.zeros(codes);
                    simd.compress(symbols, escaping, plane.window(escapes));
                    escapes += escaping.count_ones() as usize;
                }
                escapes
            },
        )
    }

    /// Returns the stage and the codes of `len` symbols.
    pub fn read<'a>(width: u8, len: usize, code: &mut Reader<'a>) -> Option<(Self, &'a [u8])> {
        (1..=MAX_WIDTH).contains(&width).then_some(())?;
        let mut symbols = [0; SYMBOLS];
        for (byte, pair) in code.take(1 << (width - 1))?.iter().zip(symbols.as_chunks_mut().0) {
            *pair = [byte & 15, byte >> 4];
        }
        (symbols[0] == 0).then_some((Self { width, symbols }, code.take(codes_len(width, len))?))
    }

    /// Fills `plane` from `start` on. Its last bytes are the `escapes`.
    pub fn decode<S: Simd>(
        &self,
        simd: S,
        codes: &[u8],
        plane: &mut Plane,
        start: usize,
        escapes: usize,
    ) -> Option<()> {
        let first_escape = plane.len - escapes;
        let end = by_width!(self.decode_as(simd, codes, plane, start, first_escape));
        (end == plane.len).then_some(())
    }

    fn decode_as<const WIDTH: usize, S: Simd>(
        &self,
        simd: S,
        codes: &[u8],
        plane: &mut Plane,
        start: usize,
        next_escape: usize,
    ) -> usize {
        let table = self.symbols;
        simd.enabled(
            #[inline(always)]
            move || {
                let (table, mut next_escape) = (table, next_escape);
                for (index, masks) in codes.as_chunks().0.as_chunks::<WIDTH>().0.iter().enumerate()
                {
                    let (mut codes, mut escaping) = (simd.splat(0), u64::MAX);
                    for (bit, &mask) in (0..).zip(masks) {
                        codes = simd.with_bit_plane(codes, bit, u64::from_le_bytes(mask));
                        escaping &= !u64::from_le_bytes(mask);
                    }
                    let escapes = simd.expand(escaping, plane.window(next_escape));
                    simd.store(
                        plane.window(start + index * LANES),
                        simd.or(simd.lookup(&table, codes), escapes),
                    );
                    next_escape += escaping.count_ones() as usize;
                }
                next_escape
            },
        )
    }
}

fn codes_len(width: u8, symbols: usize) -> usize {
    symbols.div_ceil(LANES) * usize::from(width) * LANES / 8
}
