//! What becomes of each block of a piece, as it stands at the end of the piece's payload.

use std::ops::Range;

use super::{BLOCK_LEN, BLOCKS_PER_PIECE, Malformed};

/// Of a place, and of the two masks.
const ENTRY_LEN: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Table(pub [Block; BLOCKS_PER_PIECE]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Block {
    #[default]
    Sent,
    /// Sent, and kept by the receiver.
    Stored(Place),
    /// Not sent: the receiver has it.
    Cached(Place),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub slot: u32,
    /// Names the piece that stored the block, so that a wrong reference is an error and not wrong data.
    pub stamp: u32,
}

impl Table {
    pub const MAX_LEN: usize = ENTRY_LEN * (BLOCKS_PER_PIECE + 1);

    /// The bytes of a piece that its payload has to carry.
    pub fn sent_len(&self, piece_len: usize) -> usize {
        self.sent_blocks(piece_len).map(|block| block.len()).sum()
    }

    /// Moves those bytes to the piece's start, and returns their length.
    pub fn remove_cached(&self, piece: &mut [u8]) -> usize {
        let mut sent_len = 0;
        for block in self.sent_blocks(piece.len()) {
            if block.start > sent_len {
                piece.copy_within(block.clone(), sent_len);
            }
            sent_len += block.len();
        }
        sent_len
    }

    /// Moves them back, which leaves gaps for the cached blocks.
    pub fn make_room_for_cached(&self, piece: &mut [u8]) {
        let mut end = self.sent_len(piece.len());
        for block in self.sent_blocks(piece.len()).rev() {
            if end < block.end {
                piece.copy_within(end - block.len()..end, block.start);
            }
            end -= block.len();
        }
    }

    fn sent_blocks(&self, piece_len: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
        let blocks = self.0.iter().zip((0..piece_len).step_by(BLOCK_LEN));
        let sent = blocks.filter(|(block, _)| !block.is_cached());
        sent.map(move |(_, start)| start..piece_len.min(start + BLOCK_LEN))
    }

    /// Returns its length.
    pub fn encode(&self, out: &mut [u8]) -> usize {
        let mask = |has: fn(&Block) -> bool| {
            self.0.iter().rev().fold(0, |mask, block| mask << 1 | u32::from(has(block)))
        };
        let masks = [mask(|block| matches!(block, Block::Stored(_))), mask(Block::is_cached)];
        let places = self.0.iter().filter_map(|block| match *block {
            Block::Sent => None,
            Block::Stored(place) | Block::Cached(place) => Some([place.slot, place.stamp]),
        });
        let mut len = 0;
        for (entry, words) in out.chunks_exact_mut(ENTRY_LEN).zip(places.chain([masks])) {
            entry.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
            len += ENTRY_LEN;
        }
        len
    }

    /// Also gives the length of what precedes it.
    pub fn decode(mut payload: &[u8], piece_len: usize) -> Result<(Self, usize), Malformed> {
        let mut last_entry = || {
            let (rest, entry) = payload.split_last_chunk::<ENTRY_LEN>().ok_or(Malformed)?;
            payload = rest;
            let words = u64::from_le_bytes(*entry);
            Ok([words as u32, (words >> 32) as u32])
        };
        let [stored, cached] = last_entry()?;
        let mut table = Self::default();
        for (index, block) in table.0.iter_mut().enumerate().rev() {
            let kind = match [stored, cached].map(|mask| mask >> index & 1 == 1) {
                [false, false] => continue,
                [true, false] if index * BLOCK_LEN < piece_len => Block::Stored,
                [false, true] if index * BLOCK_LEN < piece_len => Block::Cached,
                _ => return Err(Malformed),
            };
            let [slot, stamp] = last_entry()?;
            *block = kind(Place { slot, stamp });
        }
        Ok((table, payload.len()))
    }
}

impl Block {
    pub fn is_cached(&self) -> bool {
        matches!(self, Self::Cached(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_bytes_are_fixed_and_it_names_only_blocks_of_its_piece() {
        let mut table = Table::default();
        table.0[0] = Block::Cached(Place { slot: 1, stamp: 2 });
        table.0[2] = Block::Stored(Place { slot: 3, stamp: 4 });
        let mut payload = [9; 29];
        assert_eq!(table.encode(&mut payload[5..]), 24);
        assert_eq!(payload[5..], *[1, 2, 3, 4, 0b100, 0b1].map(u32::to_le_bytes).as_flattened());
        assert_eq!(Table::decode(&payload, 2 * BLOCK_LEN + 1), Ok((table, 5)));
        assert_eq!(table.sent_len(2 * BLOCK_LEN + 1), BLOCK_LEN + 1);
        assert_eq!(Table::decode(&payload, 2 * BLOCK_LEN), Err(Malformed));
        assert_eq!(Table::decode(&payload[6..], 3 * BLOCK_LEN), Err(Malformed));
    }
}
