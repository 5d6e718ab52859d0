//! The frames that a path's channels share its streams with.

use super::cache::Table;
use crate::{HEADER_LEN, Header};

/// Messages are cut into pieces of this size, which stay in cache from decryption to their copy.
pub const PIECE_LEN: usize = 256 << 10;
/// Whole pages that hold a piece and its table.
pub const PAYLOAD_ROOM: usize = (PIECE_LEN + Table::MAX_LEN).next_multiple_of(4096);
/// Stands in the frames that concern the whole path.
pub const NO_CHANNEL: u64 = 0;

/// All but pieces take the path's first stream, and so keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    Open {
        listener: u64,
        has_rdma: bool,
    },
    Opened {
        has_rdma: bool,
    },
    Piece(Piece, Encoding),
    /// The receiver has room for this many more pieces.
    Credit(u32),
    /// Its payload is a step of the upgrade to RDMA.
    Signal,
    /// With the messages that its sender has wholly sent, or over RDMA received.
    Close {
        messages: u64,
    },
    /// With a size of the cache, in segments.
    Resize(Resize, u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resize {
    /// The sender wants this size. No piece that is in flight or follows uses slots beyond it.
    Request,
    /// The receiver now has this size, which is at most what was asked.
    Answer,
    /// The receiver wants a request for this size.
    Reclaim,
}

/// How a piece's payload differs from its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub is_compressed: bool,
    pub has_table: bool,
}

impl Encoding {
    pub const PLAIN: Self = Self { is_compressed: false, has_table: false };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The message's number in its channel, and its whole length.
    pub message: u64,
    pub message_len: usize,
    pub index: u32,
}

/// An empty message is one empty piece.
pub fn pieces_in(message_len: usize) -> usize {
    message_len.div_ceil(PIECE_LEN).max(1)
}

impl Piece {
    pub fn offset(self) -> usize {
        self.index as usize * PIECE_LEN
    }

    pub fn len(self) -> usize {
        self.message_len.saturating_sub(self.offset()).min(PIECE_LEN)
    }
}

impl Frame {
    pub fn encode(self, channel: u64) -> Header {
        let (kind, small, number, len): (u32, u32, u64, usize) = match self {
            Self::Open { listener, has_rdma } => (1, has_rdma.into(), listener, 0),
            Self::Opened { has_rdma } => (2, has_rdma.into(), 0, 0),
            Self::Piece(Piece { message, message_len, index }, encoding) => {
                let flags = u32::from(encoding.is_compressed) | u32::from(encoding.has_table) << 1;
                (3 | flags << 8, index, message, message_len)
            }
            Self::Credit(pieces) => (4, pieces, 0, 0),
            Self::Signal => (5, 0, 0, 0),
            Self::Close { messages } => (6, 0, messages, 0),
            Self::Resize(Resize::Request, segments) => (7, segments, 0, 0),
            Self::Resize(Resize::Answer, segments) => (8, segments, 0, 0),
            Self::Resize(Resize::Reclaim, segments) => (9, segments, 0, 0),
        };
        let words = [u64::from(kind) | u64::from(small) << 32, channel, number, len as u64];
        let mut header = [0; HEADER_LEN];
        header.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        header
    }

    /// Gives the channel too, or `None` for a frame that no peer of our version sends.
    pub fn decode(header: &Header, payload_len: usize) -> Option<(u64, Self)> {
        let (&[first, channel, number, len], []) = header.as_chunks() else { return None };
        let [first, channel, number, len] = [first, channel, number, len].map(u64::from_le_bytes);
        let (small, message_len) = ((first >> 32) as u32, usize::try_from(len).ok()?);
        let frame = match first as u32 {
            1 => Self::Open { listener: number, has_rdma: small == 1 },
            2 => Self::Opened { has_rdma: small == 1 },
            kind if kind & !0x300 == 3 => Self::Piece(
                Piece { message: number, message_len, index: small },
                Encoding { is_compressed: kind & 0x100 != 0, has_table: kind & 0x200 != 0 },
            ),
            4 => Self::Credit(small),
            5 => Self::Signal,
            6 => Self::Close { messages: number },
            7 => Self::Resize(Resize::Request, small),
            8 => Self::Resize(Resize::Answer, small),
            9 => Self::Resize(Resize::Reclaim, small),
            _ => return None,
        };
        let is_sound = match frame {
            Self::Piece(..) if small as usize >= pieces_in(message_len) => false,
            Self::Piece(piece, Encoding::PLAIN) => payload_len == piece.len(),
            Self::Piece(..) => payload_len <= PAYLOAD_ROOM,
            Self::Signal => payload_len <= PIECE_LEN,
            _ => payload_len == 0,
        };
        is_sound.then_some((channel, frame))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pieces_bytes_are_fixed_and_its_payload_must_fit_its_message() {
        let last = Piece { message: 7, message_len: PIECE_LEN + 5, index: 1 };
        let piece = Frame::Piece(last, Encoding::PLAIN);
        let header = piece.encode(9);
        let words = [[3, 0, 0, 0, 1, 0, 0, 0], [9, 0, 0, 0, 0, 0, 0, 0], [7, 0, 0, 0, 0, 0, 0, 0]];
        assert_eq!(header[..], [words.as_flattened(), &[5, 0, 4, 0, 0, 0, 0, 0]].concat());
        assert_eq!([5, 6].map(|len| Frame::decode(&header, len)), [Some((9, piece)), None]);
        let beyond = Frame::Piece(Piece { message_len: PIECE_LEN, ..last }, Encoding::PLAIN);
        assert_eq!(Frame::decode(&beyond.encode(9), 0), None);

        for (flags, is_compressed, has_table) in [(1, true, false), (2, false, true)] {
            let coded = Frame::Piece(last, Encoding { is_compressed, has_table });
            assert_eq!(coded.encode(9)[..], [&[3, flags], &header[2..]].concat());
            let decoded = [6, PAYLOAD_ROOM + 1].map(|len| Frame::decode(&coded.encode(9), len));
            assert_eq!(decoded, [Some((9, coded)), None]);
        }
    }
}
