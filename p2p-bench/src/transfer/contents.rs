//! Fresh contents for a run of transfers, and the check of every byte afterwards.
//!
//! The contents are a cipher's key stream, in which nothing repeats, so no compression can flatter a link.

use anyhow::{Result, ensure};
use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};

use super::Point;

/// What lies between the blocks, at the source and at the destination.
const GAPS: [u8; 2] = [0x55, 0xaa];
/// How much is made at a time, so that it stays in cache.
const CHUNK: usize = 64 << 10;

pub struct Contents {
    pub point: Point,
    /// How many lanes the transfers use.
    pub lanes: usize,
    pub seed: u64,
}

impl Contents {
    /// Gives this side's sources new data, and makes every byte of its destinations wrong.
    pub fn fill(&self, side: usize, buffer: &mut [u8]) -> Result<()> {
        let stream = KeyStream::new(self.seed)?;
        for (offset, is_source) in self.blocks(side) {
            let stride = self.point.layout().stride;
            let (block, gap) = buffer[offset..][..stride].split_at_mut(self.point.size);
            for (start, chunk) in (offset..).step_by(CHUNK).zip(block.chunks_mut(CHUNK)) {
                stream.write(start, if is_source { 0 } else { u8::MAX }, chunk)?;
            }
            gap.fill(GAPS[usize::from(!is_source)]);
        }
        Ok(())
    }

    pub fn verify(&self, side: usize, buffer: &[u8]) -> Result<()> {
        let (stream, size) = (KeyStream::new(self.seed)?, self.point.size);
        let mut room = vec![0; CHUNK.min(size)];
        for (offset, _) in self.blocks(side).filter(|(_, is_source)| !is_source) {
            let stride = self.point.layout().stride;
            let (block, gap) = buffer[offset..][..stride].split_at(size);
            let (number, mut wrong, mut first) = (offset / stride, 0, size);
            for (start, found) in (0..).step_by(CHUNK).zip(block.chunks(CHUNK)) {
                let expected = &mut room[..found.len()];
                stream.write(offset + start, 0, expected)?;
                if found != expected {
                    for index in (0..found.len()).filter(|&at| found[at] != expected[at]) {
                        (wrong, first) = (wrong + 1, first.min(start + index));
                    }
                }
            }
            ensure!(
                wrong == 0,
                "{wrong} of block {number}'s {size} bytes differ, from byte {first} on"
            );
            ensure!(gap.iter().all(|&byte| byte == GAPS[1]), "bytes past block {number} changed");
        }
        Ok(())
    }

    pub fn has_destination(&self, side: usize) -> bool {
        self.point.flows().any(|flow| self.point.source(flow) != side)
    }

    fn blocks(&self, side: usize) -> impl Iterator<Item = (usize, bool)> {
        let (point, layout) = (self.point, self.point.layout());
        let lanes = self.lanes.min(layout.slots);
        point.flows().flat_map(move |flow| {
            let offsets = (0..lanes).flat_map(move |lane| layout.blocks(flow, lane));
            offsets.map(move |offset| (offset, point.source(flow) == side))
        })
    }
}

/// Random bytes for each place in a buffer, as fast as memory takes them.
struct KeyStream(EncryptingKey);

impl KeyStream {
    fn new(seed: u64) -> Result<Self> {
        let key = UnboundCipherKey::new(&AES_128, &u128::from(seed).to_le_bytes())?;
        Ok(Self(EncryptingKey::ctr(key)?))
    }

    /// The bytes from `offset` on, with the bits of `flip` inverted. Blocks start on a cache line.
    fn write(&self, offset: usize, flip: u8, bytes: &mut [u8]) -> Result<()> {
        bytes.fill(flip);
        let counter = ((offset / AES_128.block_len()) as u128).to_be_bytes();
        self.0.less_safe_encrypt(bytes, EncryptionContext::Iv128(counter.into()))?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Direction, Operation};
    use super::*;

    /// The check of side 0 after a read whose blocks `copy` delivered.
    fn outcome(copy: impl Fn(usize, &[u8], &mut [u8])) -> String {
        let (operation, direction) = (Operation::Read, Direction::BothWays);
        let point = Point { operation, direction, size: 100, batch: 3, window: 4 };
        let (contents, layout) = (Contents { point, lanes: 2, seed: 9 }, point.layout());
        let [mut near, mut far] = [(); 2].map(|()| vec![0; layout.bytes()]);
        contents.fill(0, &mut near).unwrap();
        contents.fill(1, &mut far).unwrap();
        (0..2).flat_map(|lane| layout.blocks(0, lane)).for_each(|at| copy(at, &far, &mut near));
        contents.verify(0, &near).map_or_else(|error| error.to_string(), |()| "right".into())
    }

    #[test]
    fn nothing_in_the_data_repeats_or_is_rare() {
        let (operation, direction) = (Operation::Write, Direction::OneWay);
        let point = Point { operation, direction, size: 2 * CHUNK, batch: 2, window: 1 };
        let mut data = Vec::new();
        for seed in [1, 2] {
            let mut buffer = vec![0; point.layout().bytes()];
            Contents { point, lanes: 1, seed }.fill(0, &mut buffer).unwrap();
            point.layout().blocks(0, 0).for_each(|at| data.extend(&buffer[at..][..point.size]));
        }
        let words = std::collections::HashSet::<&[u8]>::from_iter(data.windows(8));
        assert_eq!(words.len(), data.len() - 7);
        let mut counts = [0; 256];
        data.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
        assert!(counts.iter().all(|count| (1800..2300).contains(count)), "{counts:?}");
    }

    #[test]
    fn only_an_exact_copy_passes() {
        let copying = |len: usize| {
            outcome(move |at, from, to| to[at..][..len].copy_from_slice(&from[at..][..len]))
        };
        assert_eq!(copying(100), "right");
        assert_eq!(copying(0), "100 of block 0's 100 bytes differ, from byte 0 on");
        assert_eq!(copying(99), "1 of block 0's 100 bytes differ, from byte 99 on");
        assert_eq!(copying(101), "bytes past block 0 changed");
        let first_for_all = outcome(|at, from, to| to[at..][..100].copy_from_slice(&from[..100]));
        assert!(first_for_all.contains("block 1's"), "{first_for_all}");
    }
}
