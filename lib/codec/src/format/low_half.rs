//! The low 16 bits of f32.
//!
//! A sum of a few bf16 values ends in a varying number of zeros. The tight level codes each half's length,
//! which is the number of its bits up to the last one that is set, and then the bits before that one.
//! Those go into 32 stacks, one for each word of a vector. A stack that has filled a word hands it to a
//! common stream, so the decoder, which goes backwards, needs the words in just that order.

use super::cursor::{Reader, Writer};
use super::fit::{self, BIT, Fit, Histogram};
use super::plane::Plane;
use crate::Level;
use crate::simd::{Bytes, LANES, Simd};

const BYTE_PLANES: u8 = 0;
const LENGTHS: u8 = 1;

/// `is_scaled` says that the `lowest` bytes are rounding errors, which are no part of the lengths.
pub fn write<S: Simd>(
    simd: S,
    level: Level,
    is_scaled: bool,
    [low, lowest]: [&mut Plane; 2],
    out: &mut Writer,
) -> Option<()> {
    let mut varying = [low.varying_bits(simd), lowest.varying_bits(simd)];
    if is_scaled {
        write_plane(simd, level, std::mem::take(&mut varying[1]), lowest, out)?;
    }
    if level == Level::Tight {
        if is_scaled {
            lowest.len = low.len;
            lowest.bytes[..low.len].fill(0);
        }
        let (fit, cost) = fit_lengths(simd, low, lowest);
        // Byte planes are faster.
        if cost + BIT / 4 < (varying[0].count_ones() + varying[1].count_ones()) * BIT {
            out.put(&[LENGTHS])?;
            push_all(simd, low, lowest, out)?;
            return low.write_stages(simd, fit.stages(), out);
        }
    }
    out.put(&[BYTE_PLANES])?;
    write_plane(simd, level, varying[0], low, out)?;
    if !is_scaled {
        write_plane(simd, level, varying[1], lowest, out)?;
    }
    Some(())
}

pub fn read<S: Simd>(
    simd: S,
    len: usize,
    is_scaled: bool,
    code: &mut Reader,
    [low, lowest]: [&mut Plane; 2],
) -> Option<()> {
    if is_scaled {
        lowest.read(simd, len, code)?;
    }
    match code.byte()? {
        LENGTHS => {
            let words = code.count()?;
            let stream = code.take(2 * words + LANES)?;
            low.read(simd, len, code)?;
            pop_all(simd, stream, low, (!is_scaled).then_some(lowest))
        }
        BYTE_PLANES => {
            low.read(simd, len, code)?;
            if is_scaled { Some(()) } else { lowest.read(simd, len, code) }
        }
        _ => None,
    }
}

fn write_plane<S: Simd>(
    simd: S,
    level: Level,
    varying: u8,
    plane: &mut Plane,
    out: &mut Writer,
) -> Option<()> {
    if varying.count_ones() > 1 {
        let fit = fit::of_plane(simd, plane, level);
        if fit.cost < varying.count_ones() * BIT {
            return plane.write_stages(simd, fit.stages(), out);
        }
    }
    plane.write_bits(simd, varying, out)
}

/// Returns the lengths' code, and the whole cost of a low half.
fn fit_lengths<S: Simd>(simd: S, low: &mut Plane, lowest: &mut Plane) -> (Fit, u32) {
    simd.enabled(
        #[inline(always)]
        move || {
            let len = low.len;
            let (low, lowest) = (low.vectors(0), lowest.vectors(0));
            let histogram = Histogram::sample(
                simd,
                len,
                #[inline(always)]
                |index| lengths(simd, simd.load(&low[index]), simd.load(&lowest[index])),
            );
            let fit = Fit::new(&histogram, len, Level::Tight);
            let cost = fit.cost + histogram.mean(|length| length.saturating_sub(1) * BIT);
            (fit, cost)
        },
    )
}

#[inline(always)]
fn lengths<S: Simd>(simd: S, low: S::V, lowest: S::V) -> S::V {
    /// For a nibble that has `before` bits before it.
    const fn table(before: u8) -> [u8; 16] {
        let (mut table, mut nibble) = ([0; 16], 1_usize);
        while nibble < 16 {
            table[nibble] = before + 4 - nibble.trailing_zeros() as u8;
            nibble += 1;
        }
        table
    }
    let first = simd.lookup(&const { table(0) }, simd.mask(simd.shr_words(low, 4), 15));
    let second = simd.lookup(&const { table(4) }, simd.mask(low, 15));
    let third = simd.lookup(&const { table(8) }, simd.mask(simd.shr_words(lowest, 4), 15));
    let fourth = simd.lookup(&const { table(12) }, simd.mask(lowest, 15));
    simd.max(simd.max(first, second), simd.max(third, fourth))
}

/// Writes the stream, and leaves the lengths in `low`.
fn push_all<S: Simd>(simd: S, low: &mut Plane, lowest: &mut Plane, out: &mut Writer) -> Option<()> {
    let (count, stream) = out.rest().split_first_chunk_mut::<2>()?;
    let len = simd.enabled(
        #[inline(always)]
        move || {
            // Each stack's top, in the low bits of a word, and how many those are.
            let (mut tops, mut heights, mut len) = (simd.splat(0), simd.splat(0), 0);
            for (vector, lowest) in low.vectors(0).iter_mut().zip(lowest.vectors(0)) {
                let (low, lowest) = (simd.load(vector), simd.load(lowest));
                let lengths = lengths(simd, low, lowest);
                simd.store(vector, lengths);
                let widths = simd.sub(lengths, simd.min(lengths, simd.splat(1)));
                let (halves, widths) = (simd.zip(lowest, low), simd.zip(widths, widths));
                for side in 0..2 {
                    let [_, bits] = simd.shl_words_wide(halves[side], widths[side]);
                    let [fitting, spilled] = simd.shl_words_wide(bits, heights);
                    let words = simd.or(tops, fitting);
                    let excess = simd.add(heights, simd.sub(widths[side], simd.splat(16)));
                    let full = !simd.negative_words(excess);
                    simd.compress_words(words, full, stream.get_mut(len..)?.first_chunk_mut()?);
                    len += 2 * full.count_ones() as usize;
                    tops = simd.or(spilled, simd.and(words, simd.fill_with_sign(excess)));
                    heights = simd.mask(excess, 15);
                }
            }
            // A set bit above each top gives its height.
            let [marks, _] = simd.shl_words_wide(simd.shr_words(simd.splat(1), 8), heights);
            simd.store(stream.get_mut(len..)?.first_chunk_mut()?, simd.or(tops, marks));
            Some(len)
        },
    )?;
    *count = ((len / 2) as u16).to_le_bytes();
    out.len += count.len() + len + LANES;
    Some(())
}

/// Replaces the lengths in `low`.
fn pop_all<S: Simd>(
    simd: S,
    stream: &[u8],
    low: &mut Plane,
    lowest: Option<&mut Plane>,
) -> Option<()> {
    let marked: &Bytes = stream.last_chunk()?;
    simd.enabled(
        #[inline(always)]
        move || {
            let mut lowest = lowest;
            let mut heights = [0; LANES];
            for (height, &word) in heights.as_chunks_mut().0.iter_mut().zip(marked.as_chunks().0) {
                *height = [(u16::from_le_bytes(word) | 1).ilog2() as u8; 2];
            }
            let (mut heights, mut len) = (simd.load(&heights), stream.len() - LANES);
            // Here a top is in the high bits of its word.
            let [tops, _] =
                simd.shl_words_wide(simd.load(marked), simd.sub(simd.splat(15), heights));
            let mut tops = simd.shl_words(tops, 1);
            for (index, vector) in low.vectors(0).iter_mut().enumerate().rev() {
                let lengths = simd.min(simd.load(vector), simd.splat(16));
                let last_bits = simd.min(lengths, simd.splat(1));
                let widths = simd.sub(lengths, last_bits);
                let (mut halves, widths) =
                    (simd.zip(last_bits, simd.splat(0)), simd.zip(widths, widths));
                for side in [1, 0] {
                    let left = simd.sub(heights, widths[side]);
                    let short = simd.negative_words(left);
                    len = len.checked_sub(2 * short.count_ones() as usize)?;
                    let words = simd.expand_words(short, stream.get(len..)?.first_chunk()?);
                    let missing = simd.mask(simd.sub(widths[side], heights), 15);
                    let [old_top, old_bits] = simd.shl_words_wide(tops, widths[side]);
                    let [new_top, new_bits] = simd.shl_words_wide(words, missing);
                    (tops, heights) = (simd.or(old_top, new_top), simd.mask(left, 15));
                    let bits =
                        simd.or(simd.shl_words(simd.or(old_bits, new_bits), 1), halves[side]);
                    halves[side] =
                        simd.shl_words_wide(bits, simd.xor(widths[side], simd.splat(15)))[0];
                }
                let bytes = simd.unzip(halves[0], halves[1]);
                simd.store(vector, bytes[1]);
                if let Some(lowest) = &mut lowest {
                    simd.store(lowest.window(index * LANES), bytes[0]);
                }
            }
            (len == 0).then_some(())
        },
    )
}
