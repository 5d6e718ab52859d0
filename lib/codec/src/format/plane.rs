//! One byte of each element of a chunk, and its three codes: raw, bit planes, and stages.

use super::CHUNK;
use super::cursor::{Reader, Writer};
use super::stages::{self, Stage};
use crate::simd::{Bytes, LANES, Simd};

const RAW: u8 = 0;
/// The tags in between are a stage's width.
const BITS: u8 = stages::MAX_WIDTH + 1;

/// Lets a whole vector start at any byte, and a block of exponents be filled up.
const SLACK: usize = 4 * LANES;

/// What lies past `len` is stale, and must never reach the output.
#[repr(C, align(64))]
pub struct Plane {
    pub bytes: [u8; CHUNK + SLACK],
    pub len: usize,
}

impl Plane {
    pub const fn new() -> Self {
        Self { bytes: [0; _], len: 0 }
    }

    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// The vector that starts `at`. Only a malformed code asks for one beyond the chunk.
    #[inline(always)]
    pub fn window(&mut self, at: usize) -> &mut Bytes {
        &mut self.bytes[at.min(CHUNK)..].as_chunks_mut().0[0]
    }

    /// The last one is filled up with `padding`.
    #[inline(always)]
    pub fn vectors(&mut self, padding: u8) -> &mut [Bytes] {
        *self.window(self.len) = [padding; LANES];
        &mut self.bytes.as_chunks_mut().0[..self.len.div_ceil(LANES)]
    }

    /// The bits that are not the same in all bytes.
    pub fn varying_bits<S: Simd>(&mut self, simd: S) -> u8 {
        let first = self.bytes[0];
        simd.enabled(
            #[inline(always)]
            move || {
                let (mut differences, mut bits) = (simd.splat(0), 0);
                let vectors = self.vectors(first);
                // Most planes show all their bits at once.
                for part in <[_; 2]>::from(vectors.split_at(vectors.len().min(1))) {
                    for vector in part {
                        differences =
                            simd.or(differences, simd.xor(simd.load(vector), simd.splat(first)));
                    }
                    for bit in 0..8 {
                        bits |= u8::from(simd.bit_plane(differences, bit) != 0) << bit;
                    }
                    if bits == u8::MAX {
                        break;
                    }
                }
                bits
            },
        )
    }

    /// Writes only the bits that vary.
    pub fn write_bits<S: Simd>(&mut self, simd: S, varying: u8, out: &mut Writer) -> Option<()> {
        if varying == u8::MAX || self.len == 0 {
            return self.write_stages(simd, &[], out);
        }
        let first = self.bytes[0];
        out.put(&[BITS, varying, first & !varying])?;
        let vectors = self.vectors(first);
        for bit in set_bits(varying) {
            let masks = out.reserve(8 * vectors.len())?.as_chunks_mut().0;
            simd.enabled(
                #[inline(always)]
                || {
                    for (mask, vector) in masks.iter_mut().zip(&*vectors) {
                        *mask = simd.bit_plane(simd.load(vector), bit).to_le_bytes();
                    }
                },
            );
        }
        Some(())
    }

    /// What escapes all `stages` is written raw. This destroys the plane.
    pub fn write_stages<S: Simd>(
        &mut self,
        simd: S,
        stages: &[Stage],
        out: &mut Writer,
    ) -> Option<()> {
        for stage in stages {
            // A stage would cost more than these few bytes.
            if self.len <= 8 * usize::from(stage.width) + 8 {
                break;
            }
            stage.write(simd, self, out)?;
        }
        out.put(&[RAW])?;
        out.put(self.as_slice())
    }

    /// `len` is at most a chunk.
    pub fn read<S: Simd>(&mut self, simd: S, len: usize, code: &mut Reader) -> Option<()> {
        self.len = len;
        self.read_last(simd, len, code, stages::SYMBOLS)
    }

    /// Fills the last `len` bytes. A stage can then spread its escapes over the bytes before, in place.
    fn read_last<S: Simd>(
        &mut self,
        simd: S,
        len: usize,
        code: &mut Reader,
        depth: usize,
    ) -> Option<()> {
        let start = self.len - len;
        match code.byte()? {
            RAW => self.bytes[start..self.len].copy_from_slice(code.take(len)?),
            BITS => {
                let [varying, fixed] = code.array()?;
                let vectors = &mut self.bytes[start..].as_chunks_mut().0[..len.div_ceil(LANES)];
                vectors.as_flattened_mut().fill(fixed & !varying);
                for bit in set_bits(varying) {
                    let masks = code.take(8 * vectors.len())?.as_chunks().0;
                    simd.enabled(
                        #[inline(always)]
                        || {
                            for (&mask, vector) in masks.iter().zip(&mut *vectors) {
                                let v = simd.with_bit_plane(
                                    simd.load(vector),
                                    bit,
                                    u64::from_le_bytes(mask),
                                );
                                simd.store(vector, v);
                            }
                        },
                    );
                }
            }
            width => {
                let (stage, codes) = Stage::read(width, len, code)?;
                let escapes = code.count().filter(|&escapes| escapes <= len)?;
                self.read_last(simd, escapes, code, depth.checked_sub(1)?)?;
                stage.decode(simd, codes, self, start, escapes)?;
            }
        }
        Some(())
    }
}

fn set_bits(byte: u8) -> impl Iterator<Item = u32> {
    (0..8).filter(move |bit| byte >> bit & 1 == 1)
}
