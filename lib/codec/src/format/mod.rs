//! The code: a header, chunks that each have their own tables, and the last few bytes as they are.
//! docs/codec.md describes it.

mod cursor;
mod exponents;
mod factor;
mod fit;
mod low_half;
mod plane;
mod split;
mod stages;

use std::cell::RefCell;

use self::cursor::{Reader, Writer};
use self::factor::Factor;
use self::split::Planes;
use crate::simd::{Bytes, LANES, Simd};
use crate::{Element, Error, Level};

/// In elements. A chunk's planes about fit the first-level cache.
const CHUNK: usize = 8192;
/// In the place of a chunk's factor: its plain bytes follow.
const STORED: u8 = 0;

thread_local! {
    /// It has no destructor, which would keep the plugin from being unloaded.
    static PLANES: RefCell<Planes> = const { RefCell::new(Planes::new()) };
}

/// `None` if the code does not fit `out`.
pub fn encode<S: Simd>(
    simd: S,
    level: Level,
    element: Element,
    plain: &[u8],
    out: &mut [u8],
) -> Option<usize> {
    let mut out = Writer::new(out);
    out.put(&[element as u8])?;
    out.put(&u32::try_from(plain.len()).ok()?.to_le_bytes())?;
    let (groups, tail) = plain.split_at(grouped_len(element, plain.len()));
    PLANES.with_borrow_mut(|planes| {
        groups.chunks(CHUNK * element.size()).try_for_each(|chunk| {
            let start = out.len;
            let written = write_chunk(simd, level, element, chunk.as_chunks().0, planes, &mut out);
            if written.is_none() || out.len - start > chunk.len() {
                out.len = start;
                out.put(&[STORED])?;
                out.put(chunk)?;
            }
            Some(())
        })
    })?;
    out.put(tail)?;
    Some(out.len)
}

pub fn decode<S: Simd>(simd: S, code: &[u8], plain: &mut [u8]) -> Result<(), Error> {
    let mut code = Reader(code);
    let element = *code
        .byte()
        .and_then(|number| Element::ALL.get(usize::from(number)))
        .ok_or(Error::Malformed)?;
    let declared = u32::from_le_bytes(code.array().ok_or(Error::Malformed)?) as usize;
    if declared != plain.len() {
        return Err(Error::Length { declared, expected: plain.len() });
    }
    let (groups, tail) = plain.split_at_mut(grouped_len(element, declared));
    let read = PLANES.with_borrow_mut(|planes| {
        let mut chunks = groups.chunks_mut(CHUNK * element.size());
        chunks.try_for_each(|chunk| {
            read_chunk(simd, element, &mut code, planes, chunk.as_chunks_mut().0)
        })
    });
    read.filter(|()| code.0.len() == tail.len()).ok_or(Error::Malformed)?;
    tail.copy_from_slice(code.0);
    Ok(())
}

fn grouped_len(element: Element, len: usize) -> usize {
    len - len % (LANES * element.size())
}

fn write_chunk<S: Simd>(
    simd: S,
    level: Level,
    element: Element,
    plain: &[Bytes],
    planes: &mut Planes,
    out: &mut Writer,
) -> Option<()> {
    let factor = if element == Element::F32 { Factor::find(simd, plain) } else { Factor::ONE };
    out.put(&[factor.byte()])?;
    planes.split(simd, element, factor, plain, out.rest());
    let mask_count = planes.mask_count();
    let Planes { kinds, masks, exponents, mantissas, low, lowest } = planes;
    let write_bits = |plane: &mut plane::Plane, out: &mut Writer| {
        let varying = plane.varying_bits(simd);
        plane.write_bits(simd, varying, out)
    };
    write_bits(kinds, out)?;
    out.put(masks[..mask_count].as_flattened())?;
    exponents::write(simd, level, exponents, out)?;
    write_bits(mantissas, out)?;
    match element {
        _ if low.len == 0 => Some(()),
        Element::F32 => low_half::write(simd, level, factor != Factor::ONE, [low, lowest], out),
        Element::Bf16 | Element::F16 => write_bits(low, out),
    }
}

fn read_chunk<S: Simd>(
    simd: S,
    element: Element,
    code: &mut Reader,
    planes: &mut Planes,
    plain: &mut [Bytes],
) -> Option<()> {
    let factor = match code.byte()? {
        STORED => {
            let plain = plain.as_flattened_mut();
            return code.take(plain.len()).map(|stored| plain.copy_from_slice(stored));
        }
        byte => Factor::new(byte)?,
    };
    planes.kinds.read(simd, plain.len() / element.size(), code)?;
    let masks = code.take(8 * planes.mask_count())?;
    planes.masks.as_flattened_mut()[..masks.len()].copy_from_slice(masks);
    let lengths = planes.lengths(element)?;
    exponents::read(simd, lengths.all, code, &mut planes.exponents)?;
    planes.mantissas.read(simd, lengths.all, code)?;
    let (low, lowest) = (&mut planes.low, &mut planes.lowest);
    match element {
        _ if lengths.low == 0 => {}
        Element::F32 => {
            low_half::read(simd, lengths.low, factor != Factor::ONE, code, [low, lowest])?
        }
        Element::Bf16 | Element::F16 => low.read(simd, lengths.low, code)?,
    }
    planes.join(simd, element, factor, plain, code.0);
    Some(())
}

#[cfg(test)]
pub fn fill_scratch(byte: u8) {
    PLANES.with_borrow_mut(|Planes { kinds, masks, exponents, mantissas, low, lowest }| {
        masks.fill([byte; 8]);
        for plane in [kinds, exponents, mantissas, low, lowest] {
            plane.bytes.fill(byte);
        }
    });
}
