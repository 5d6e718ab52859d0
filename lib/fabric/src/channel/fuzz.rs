//! Fuzz target: the net table's frames, through their decoder and into a channel's inbox.
#![allow(unsafe_code)]

use super::frame::{Frame, PIECE_LEN, Piece, pieces_in};
use super::inbox::{CREDIT, Inbox};
use crate::fuzz::check_seeds;
use crate::{HEADER_LEN, Region};

/// Receives have room for this many bytes less their number, which tells them apart.
const ROOM: usize = 3 * PIECE_LEN;

/// Each header follows the length of its payload, and a byte that is odd if a receive is posted first.
#[test]
fn pieces() {
    let record = |(posts, frame): (u8, Frame)| {
        let len = if let Frame::Piece(piece) = frame { piece.len() as u32 } else { 0 };
        [&len.to_le_bytes()[..], &[posts], &frame.encode(1)].concat()
    };
    let piece = |message, message_len, index| Frame::Piece(Piece { message, message_len, index });
    let life = [
        (0, Frame::Open { listener: 1, has_rdma: true }),
        (0, Frame::Opened { has_rdma: false }),
        (0, Frame::Signal),
        (0, piece(1, PIECE_LEN + 5, 1)),
        (1, piece(0, 0, 0)),
        (1, piece(1, PIECE_LEN + 5, 0)),
        (0, Frame::Credit(8)),
        (0, Frame::Close { messages: 2 }),
    ];
    let mut memory = vec![0; ROOM];
    // SAFETY: no transfer gets it.
    let memory = unsafe { Region::host(memory.as_mut_ptr(), ROOM) };
    let takes = |input: &[u8]| {
        let mut inbox = Inbox::new(0);
        // By receive, the pieces that it has been given.
        let (mut claimed, mut waiting) = (Vec::new(), 0);
        for &[a, b, c, d, posts, ref header @ ..] in input.as_chunks::<{ 5 + HEADER_LEN }>().0 {
            if posts % 2 == 1 {
                inbox.post(memory.slice(claimed.len(), ROOM));
                claimed.push(0);
            }
            let len = u32::from_le_bytes([a, b, c, d]) as usize;
            let Some((channel, frame)) = Frame::decode(header, len) else { return false };
            assert!(len <= PIECE_LEN);
            assert_eq!(Frame::decode(&frame.encode(channel), len), Some((channel, frame)));
            if let Frame::Piece(piece) = frame {
                waiting += 1;
                assert_eq!(inbox.push(piece, len).is_ok(), waiting <= CREDIT);
            }
            while let Some((piece, len, region)) = inbox.next() {
                waiting -= 1;
                let Ok(region) = region else { return false };
                let message = piece.message as usize;
                assert_eq!(region, memory.slice(message, ROOM));
                assert!(piece.offset() + len <= region.len());
                claimed[message] += 1;
                assert!(claimed[message] <= pieces_in(piece.message_len));
            }
        }
        waiting == 0
    };
    check_seeds(&[life.map(record).concat()], takes);
    bolero::check!(name = "pieces").with_iterations(0).for_each(|input| _ = takes(input));
}
