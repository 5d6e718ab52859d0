//! Fuzz targets for what a peer sends on a path: its greeting, frames, and coded payloads.
#![allow(unsafe_code)]

use super::cache::{BLOCK_LEN, Block, Place, Store, Table};
use super::coder::Coder;
use super::control::Greeting;
use super::frame::{Encoding, Frame, PAYLOAD_ROOM, PIECE_LEN, Piece, Resize, pieces_in};
use super::inbox::{CREDIT, Inbox, SHARED_CREDIT};
use super::{CacheBudget, CacheSize, Compression, MAX_STREAMS};
use crate::fuzz::check_seeds;
use crate::message::{decode, encode};
use crate::{Buffer, HEADER_LEN, Region};

/// Receives have room for this many bytes less their number, which tells them apart.
const ROOM: usize = 3 * PIECE_LEN;

/// Each header follows the length of its payload, and a byte that is odd if a receive is posted first.
#[test]
fn pieces() {
    let record = |(posts, frame): (u8, Frame)| {
        let len = if let Frame::Piece(piece, _) = frame { piece.len() as u32 } else { 0 };
        [&len.to_le_bytes()[..], &[posts], &frame.encode(1)].concat()
    };
    let piece = |message, message_len, index| {
        Frame::Piece(Piece { message, message_len, index }, Encoding::PLAIN)
    };
    let coded = Encoding { is_compressed: true, has_table: true };
    let life = [
        (0, Frame::Open { listener: 1, has_rdma: true }),
        (0, Frame::Opened { has_rdma: false }),
        (0, Frame::Signal),
        (0, piece(1, PIECE_LEN + 5, 1)),
        (1, piece(0, 0, 0)),
        (1, piece(1, PIECE_LEN + 5, 0)),
        (1, Frame::Piece(Piece { message: 2, message_len: 9, index: 0 }, coded)),
        (0, Frame::Credit(8)),
        (0, Frame::Resize(Resize::Request, 32)),
        (0, Frame::Resize(Resize::Answer, 8)),
        (0, Frame::Resize(Resize::Reclaim, 0)),
        (0, Frame::Close { messages: 3 }),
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
                drop(inbox.post(memory.slice(claimed.len(), ROOM)));
                claimed.push(0);
            }
            let len = u32::from_le_bytes([a, b, c, d]) as usize;
            let Some((channel, frame)) = Frame::decode(header, len) else { return false };
            assert!(len <= PAYLOAD_ROOM);
            assert_eq!(Frame::decode(&frame.encode(channel), len), Some((channel, frame)));
            if let Frame::Piece(piece, _) = frame {
                waiting += 1;
                assert_eq!(
                    inbox.push(piece, piece.len()).is_ok(),
                    waiting <= CREDIT + SHARED_CREDIT
                );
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

/// Each payload follows its encoding's two bits, and its own length and its piece's in 16 bits.
#[test]
fn payloads() {
    let mut coder = Coder::new(Compression::On).unwrap();
    let mut record = |(piece, blocks): (&[u8], &[Block])| {
        let mut table = Table::default();
        table.0[..blocks.len()].copy_from_slice(blocks);
        let payload = coder.encode_blocks(piece, None, |_| (!blocks.is_empty()).then_some(table));
        let Encoding { is_compressed, has_table } = payload.encoding;
        let flags = u8::from(is_compressed) | u8::from(has_table) << 1;
        let lens = [payload.bytes.len(), piece.len()].map(|len| (len as u16).to_le_bytes());
        [&[flags], lens.as_flattened(), payload.bytes].concat()
    };
    let floats = [0, 0, 0x80, 0x3f].repeat(BLOCK_LEN / 2 + 1);
    let [first, last] = [0, 127].map(|slot| Place { slot, stamp: 1 });
    let life: [(&[u8], &[Block]); _] = [
        (&floats[..4096], &[]),
        (&floats[..4], &[Block::Stored(last)]),
        (&floats, &[Block::Stored(first), Block::Cached(first), Block::Cached(last)]),
        (&floats[..BLOCK_LEN + 9], &[Block::Cached(first)]),
    ];
    let seeds = [life.map(&mut record).concat()];
    let pieces = |mut input: &[u8], stale: u8| {
        let (store, budget) = (Store::default(), CacheBudget::new(CacheSize::Bytes(1 << 20)));
        assert_eq!(store.resize(1, &budget, u64::MAX), 1);
        let (mut coder, mut pieces) = (Coder::new(Compression::Off).unwrap(), Vec::new());
        let mut buffer = Buffer::pool(1, PAYLOAD_ROOM).unwrap().remove(0);
        while let Some((&[flags, a, b, c, d], rest)) = input.split_first_chunk() {
            let lens = [[a, b], [c, d]].map(|len| usize::from(u16::from_le_bytes(len)));
            let payload;
            (payload, input) = rest.split_at_checked(lens[0])?;
            buffer[..lens[1]].fill(stale);
            buffer[..payload.len()].copy_from_slice(payload);
            let encoding = Encoding { is_compressed: flags & 1 != 0, has_table: flags & 2 != 0 };
            coder.decode(encoding, &mut buffer, lens, &store).ok()?;
            pieces.push(buffer[..lens[1]].to_vec());
        }
        Some(pieces)
    };
    assert!(pieces(&seeds[0], 0).unwrap() == life.map(|(piece, _)| piece));
    let takes = |input: &[u8]| {
        let [first, second] = [0x55, 0xaa].map(|stale| pieces(input, stale));
        assert!(first == second, "what the buffer held before shows through");
        first.is_some()
    };
    check_seeds(&seeds, takes);
    bolero::check!(name = "payloads").with_iterations(0).for_each(|input| _ = takes(input));
}

#[test]
fn greetings() {
    let seeds = [0, MAX_STREAMS - 1].map(|stream| encode(&Greeting { path: u64::MAX, stream }));
    let takes = |input: &[u8]| {
        let Ok(greeting) = decode::<Greeting>(input) else { return false };
        assert_eq!(decode(&encode(&greeting)).ok().as_ref(), Some(&greeting));
        let [opens, joins] = [false, true].map(|knows_path| greeting.is_sound(knows_path));
        assert_eq!(
            [opens, joins],
            [greeting.stream == 0, (1..MAX_STREAMS).contains(&greeting.stream)]
        );
        opens || joins
    };
    check_seeds(&seeds, takes);
    bolero::check!(name = "greetings").with_iterations(0).for_each(|input| _ = takes(input));
}
