//! Exponents, as distances from a base for each block. The scale of a gradient changes from row to row.

use super::cursor::{Reader, Writer};
use super::fit;
use super::plane::Plane;
use super::stages::Stage;
use crate::Level;
use crate::simd::{Bytes, LANES, Simd};

const VECTORS: usize = 4;
const BLOCK: usize = VECTORS * LANES;
const BLOCKS: usize = super::CHUNK / BLOCK;

/// The symbol of a block's commonest exponent. There are more below it than above.
const CENTRE: u8 = 10;
/// Suits values that are about normally distributed, and needs no sample.
const FAST: [Stage; 2] =
    [Stage::new(3, &[10, 9, 11, 8, 7, 12, 6]), Stage::new(3, &[5, 13, 4, 3, 14, 2, 1])];

pub fn write<S: Simd>(simd: S, level: Level, plane: &mut Plane, out: &mut Writer) -> Option<()> {
    let len = plane.len;
    let last = plane.as_slice().last().copied().unwrap_or(0);
    plane.bytes[len..len.next_multiple_of(BLOCK)].fill(last);
    let mut all_bases = [0; BLOCKS];
    let bases = &mut all_bases[..len.div_ceil(BLOCK)];
    let blocks = blocks(plane);
    simd.enabled(
        #[inline(always)]
        move || {
            const ONE: u32 = (BLOCK / 2) as u32;
            let mut centre = 0;
            for (base, block) in bases.iter_mut().zip(blocks) {
                let [a, b, c, d] = [
                    simd.load(&block[0]),
                    simd.load(&block[1]),
                    simd.load(&block[2]),
                    simd.load(&block[3]),
                ];
                // The larger of two is near the commonest exponent on average, and ignores stray zeros.
                let mean = simd.sum(simd.max(a, b)) + simd.sum(simd.max(c, d));
                // A base that flickered between two values would blur the histogram.
                let has_moved = mean.abs_diff(centre * ONE) > 3 * ONE / 4;
                centre = std::hint::select_unpredictable(has_moved, (mean + ONE / 2) / ONE, centre);
                *base = (centre as u8).wrapping_sub(CENTRE);
                for (vector, v) in block.iter_mut().zip([a, b, c, d]) {
                    simd.store(vector, simd.sub(v, simd.splat(*base)));
                }
            }
        },
    );
    write_bases(&all_bases[..len.div_ceil(BLOCK)], out)?;
    match level {
        Level::Fast => plane.write_stages(simd, &FAST, out),
        Level::Tight => {
            let fit = fit::of_plane(simd, plane, level);
            plane.write_stages(simd, fit.stages(), out)
        }
    }
}

pub fn read<S: Simd>(simd: S, len: usize, code: &mut Reader, plane: &mut Plane) -> Option<()> {
    let mut changes = u32::from_le_bytes(code.array()?);
    let bases = code.take(changes.count_ones() as usize)?;
    plane.read(simd, len, code)?;
    let blocks = &mut blocks(plane)[..len.div_ceil(BLOCK)];
    simd.enabled(
        #[inline(always)]
        move || {
            let mut taken = 0_usize;
            for block in blocks {
                (taken, changes) = (taken + (changes & 1) as usize, changes >> 1);
                let base = bases.get(taken.wrapping_sub(1)).copied().unwrap_or(0);
                for vector in block {
                    simd.store(vector, simd.add(simd.load(vector), simd.splat(base)));
                }
            }
        },
    );
    Some(())
}

/// A mask of the blocks whose base differs from the one before, and those bases.
fn write_bases(bases: &[u8], out: &mut Writer) -> Option<()> {
    let (mut changed, mut changes, mut count, mut last) = ([0; BLOCKS], 0_u32, 0, 0);
    for (block, &base) in bases.iter().enumerate() {
        changed[count] = base;
        changes |= u32::from(base != last) << block;
        (count, last) = (count + usize::from(base != last), base);
    }
    out.put(&changes.to_le_bytes())?;
    out.put(&changed[..count])
}

fn blocks(plane: &mut Plane) -> &mut [[Bytes; VECTORS]] {
    plane.bytes.as_chunks_mut().0.as_chunks_mut().0
}
