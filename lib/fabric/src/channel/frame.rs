//! The frames that a path's channels share its streams with.

use crate::{HEADER_LEN, Header};

/// Messages are cut into pieces of this size, which stay in cache from decryption to their copy.
pub const PIECE_LEN: usize = 256 << 10;

/// Each belongs to one channel. All but pieces take the path's first stream, and so keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    Open {
        listener: u64,
        has_rdma: bool,
    },
    Opened {
        has_rdma: bool,
    },
    Piece(Piece),
    /// The receiver has room for this many more pieces.
    Credit(u32),
    /// Its payload is a step of the upgrade to RDMA.
    Signal,
    /// With the messages that its sender has wholly sent, or over RDMA received.
    Close {
        messages: u64,
    },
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
            Self::Piece(Piece { message, message_len, index }) => (3, index, message, message_len),
            Self::Credit(pieces) => (4, pieces, 0, 0),
            Self::Signal => (5, 0, 0, 0),
            Self::Close { messages } => (6, 0, messages, 0),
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
            3 => Self::Piece(Piece { message: number, message_len, index: small }),
            4 => Self::Credit(small),
            5 => Self::Signal,
            6 => Self::Close { messages: number },
            _ => return None,
        };
        let is_sound = match frame {
            Self::Piece(piece) => {
                (small as usize) < pieces_in(message_len) && payload_len == piece.len()
            }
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
        let piece = Frame::Piece(Piece { message: 7, message_len: PIECE_LEN + 5, index: 1 });
        let header = piece.encode(9);
        let words = [[3, 0, 0, 0, 1, 0, 0, 0], [9, 0, 0, 0, 0, 0, 0, 0], [7, 0, 0, 0, 0, 0, 0, 0]];
        assert_eq!(header[..], [words.as_flattened(), &[5, 0, 4, 0, 0, 0, 0, 0]].concat());
        assert_eq!([5, 6].map(|len| Frame::decode(&header, len)), [Some((9, piece)), None]);
        let beyond = Frame::Piece(Piece { message: 7, message_len: PIECE_LEN, index: 1 });
        assert_eq!(Frame::decode(&beyond.encode(9), 0), None);
    }
}
