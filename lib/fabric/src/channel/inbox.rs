//! Matches a channel's pieces with its receives. It does no I/O, and touches no region.

use std::collections::VecDeque;

use super::frame::{Piece, pieces_in};
use super::{MAX_REQUESTS, request_of};
use crate::Region;

/// The pieces of a channel that may be on their way or waiting for their receive. So a late receiver
/// never blocks the streams that other channels share, and a sender can run ahead as on a socket.
pub const CREDIT: u32 = 32;
/// A path's channels may overdraw their credit by this many together. Few are ever far ahead at
/// once, so this gives them a deep window for the memory of eight more channels.
pub const SHARED_CREDIT: u32 = 256;
/// Credit goes back in lots of this many.
const CREDIT_LOT: u32 = CREDIT / 4;

/// `B` holds a piece's bytes.
#[derive(Debug)]
pub struct Inbox<B> {
    /// By request.
    receives: [Receive; MAX_REQUESTS],
    posted: u64,
    early: VecDeque<(Piece, B)>,
    unreturned_credit: u32,
}

#[derive(Clone, Copy, Debug)]
struct Receive {
    region: Region,
    /// Known from the first piece on.
    message_len: Option<usize>,
    claimed: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    TooLong {
        len: usize,
        capacity: usize,
    },
    /// No sound peer sends such a piece.
    Invalid,
}

impl<B> Inbox<B> {
    pub fn new(capacity: usize) -> Self {
        let receives = [Receive::new(Region::EMPTY); MAX_REQUESTS];
        Self { receives, posted: 0, early: VecDeque::with_capacity(capacity), unreturned_credit: 0 }
    }

    /// Takes the receive of the next message, whose request must be free. Returns the pieces that
    /// have been waiting for it.
    pub fn post(&mut self, region: Region) -> impl Iterator<Item = Piece> {
        let message = self.posted;
        self.receives[request_of(message)] = Receive::new(region);
        self.posted += 1;
        self.early.iter().map(|&(piece, _)| piece).filter(move |piece| piece.message == message)
    }

    pub fn push(&mut self, piece: Piece, bytes: B) -> Result<(), Misfit> {
        self.early.push_back((piece, bytes));
        (self.early.len() <= (CREDIT + SHARED_CREDIT) as usize).then_some(()).ok_or(Misfit::Invalid)
    }

    /// A piece whose receive is posted, with the region of that receive.
    pub fn next(&mut self) -> Option<(Piece, B, Result<Region, Misfit>)> {
        let position = self.early.iter().position(|(piece, _)| piece.message < self.posted)?;
        let (piece, bytes) = self.early.remove(position)?;
        self.unreturned_credit += 1;
        Some((piece, bytes, self.claim(piece)))
    }

    /// The credit to give back, once there is enough of it.
    pub fn take_credit(&mut self) -> Option<u32> {
        (self.unreturned_credit >= CREDIT_LOT).then(|| std::mem::take(&mut self.unreturned_credit))
    }

    pub fn drain(&mut self) -> impl Iterator<Item = B> {
        self.early.drain(..).map(|(_, bytes)| bytes)
    }

    /// A receive gives out no more parts than its message has, so none is touched after its end.
    fn claim(&mut self, Piece { message, message_len: len, .. }: Piece) -> Result<Region, Misfit> {
        let receive = &mut self.receives[request_of(message)];
        let capacity = receive.region.len();
        if self.posted - message > MAX_REQUESTS as u64
            || *receive.message_len.get_or_insert(len) != len
            || receive.claimed == pieces_in(len)
        {
            return Err(Misfit::Invalid);
        }
        receive.claimed += 1;
        if len <= capacity { Ok(receive.region) } else { Err(Misfit::TooLong { len, capacity }) }
    }
}

impl Receive {
    fn new(region: Region) -> Self {
        Self { region, message_len: None, claimed: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty(message: u64) -> Piece {
        Piece { message, message_len: 0, index: 0 }
    }

    fn take(inbox: &mut Inbox<()>) -> Option<(u64, Result<Region, Misfit>)> {
        inbox.next().map(|(piece, (), region)| (piece.message, region))
    }

    #[test]
    fn early_pieces_wait_within_the_credit_which_comes_back_in_lots() {
        let mut inbox = Inbox::new(0);
        assert!((0..CREDIT).rev().all(|message| inbox.push(empty(message.into()), ()).is_ok()));
        for message in 0..CREDIT {
            assert_eq!(take(&mut inbox), None);
            assert!(inbox.post(Region::EMPTY).eq([empty(message.into())]));
            assert_eq!(take(&mut inbox), Some((message.into(), Ok(Region::EMPTY))));
            assert_eq!(inbox.take_credit(), (message % 8 == 7).then_some(8));
        }
        let pushed = (0..=CREDIT + SHARED_CREDIT).map(|_| inbox.push(empty(99), ()));
        assert_eq!(pushed.filter(Result::is_err).count(), 1);
    }

    #[test]
    fn a_repeated_stale_or_oversized_piece_gets_no_region() {
        let mut inbox = Inbox::new(0);
        (0..=MAX_REQUESTS).for_each(|_| assert_eq!(inbox.post(Region::EMPTY).count(), 0));
        let pieces = [empty(1), empty(1), empty(0), Piece { message_len: 5, ..empty(2) }];
        let outcomes = pieces.map(|piece| {
            inbox.push(piece, ()).unwrap();
            take(&mut inbox).unwrap().1.err()
        });
        let too_long = Misfit::TooLong { len: 5, capacity: 0 };
        assert_eq!(outcomes, [None, Some(Misfit::Invalid), Some(Misfit::Invalid), Some(too_long)]);
    }
}
