//! Which piece of which channel leaves next. It does no I/O, and touches no region.

use std::collections::{HashMap, VecDeque};

use super::MAX_REQUESTS;
use super::frame::{Piece, pieces_in};
use super::inbox::CREDIT;
use crate::Region;

/// A channel's turn ends with its message, or after this many pieces.
const PIECES_PER_TURN: u32 = 4;

/// Channels with credit take turns. Whole messages go first, because NCCL passes on only those.
/// `C` is what the driver knows a channel by.
#[derive(Debug)]
pub struct Scheduler<C> {
    queues: HashMap<u64, Queue<C>>,
    ready: VecDeque<u64>,
}

#[derive(Debug)]
struct Queue<C> {
    channel: C,
    messages: VecDeque<Region>,
    /// The number of the first message, and of its next piece.
    message: u64,
    index: u32,
    credit: u32,
    is_ready: bool,
}

impl<C: Clone> Scheduler<C> {
    pub fn new() -> Self {
        Self { queues: HashMap::new(), ready: VecDeque::new() }
    }

    pub fn open(&mut self, id: u64, channel: C) {
        let messages = VecDeque::with_capacity(MAX_REQUESTS);
        let queue =
            Queue { channel, messages, message: 0, index: 0, credit: CREDIT, is_ready: false };
        self.queues.insert(id, queue);
        self.ready.reserve(self.queues.len());
    }

    pub fn close(&mut self, id: u64) {
        self.queues.remove(&id);
        self.ready.retain(|&ready| ready != id);
    }

    pub fn push(&mut self, id: u64, message: Region) {
        self.update(id, |queue| queue.messages.push_back(message));
    }

    pub fn add_credit(&mut self, id: u64, pieces: u32) {
        self.update(id, |queue| queue.credit = queue.credit.saturating_add(pieces));
    }

    pub fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The next piece and its bytes, unless it is longer than `max_len`.
    pub fn next(&mut self, max_len: usize) -> Option<(C, Piece, Region)> {
        let id = *self.ready.front()?;
        let queue = self.queues.get_mut(&id)?;
        let region = *queue.messages.front()?;
        let piece = Piece { message: queue.message, message_len: region.len(), index: queue.index };
        if piece.len() > max_len {
            return None;
        }
        let channel = queue.channel.clone();
        (queue.index, queue.credit) = (queue.index + 1, queue.credit - 1);
        if queue.index as usize == pieces_in(region.len()) {
            queue.messages.pop_front();
            (queue.message, queue.index) = (queue.message + 1, 0);
        }
        if queue.index.is_multiple_of(PIECES_PER_TURN) || queue.credit == 0 {
            self.ready.pop_front();
            self.update(id, |queue| queue.is_ready = false);
        }
        Some((channel, piece, region.slice(piece.offset(), piece.len())))
    }

    fn update(&mut self, id: u64, change: impl FnOnce(&mut Queue<C>)) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        change(queue);
        if !queue.is_ready && queue.credit > 0 && !queue.messages.is_empty() {
            queue.is_ready = true;
            self.ready.push_back(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::channel::frame::PIECE_LEN;

    #[test]
    fn channels_take_turns_and_one_without_credit_holds_nobody_up() {
        let mut scheduler = Scheduler::new();
        for id in [1, 2] {
            scheduler.open(id, id);
            (0..40).for_each(|_| scheduler.push(id, Region::EMPTY));
        }
        let sent = |scheduler: &mut Scheduler<u64>| {
            Vec::from_iter(
                std::iter::from_fn(|| scheduler.next(0)).map(|(id, piece, _)| (id, piece.message)),
            )
        };
        let turns = (0..CREDIT.into()).flat_map(|message| [(1, message), (2, message)]);
        assert_eq!(sent(&mut scheduler), Vec::from_iter(turns));
        scheduler.add_credit(2, 2);
        assert_eq!(sent(&mut scheduler), [(2, 32), (2, 33)]);
        scheduler.add_credit(1, 1);
        scheduler.close(1);
        assert!(!scheduler.has_work());
    }

    #[test]
    #[allow(unsafe_code)]
    fn a_turn_is_a_whole_message_unless_that_is_long() {
        let mut bytes = vec![0u8; 6 * PIECE_LEN];
        // SAFETY: the scheduler touches no region.
        let memory = unsafe { Region::host(bytes.as_mut_ptr(), bytes.len()) };
        let mut scheduler = Scheduler::new();
        for (id, pieces) in [(1, 6), (2, 2)] {
            scheduler.open(id, id);
            (0..2).for_each(|_| scheduler.push(id, memory.slice(0, pieces * PIECE_LEN)));
        }
        let order = std::iter::from_fn(|| scheduler.next(PIECE_LEN)).map(|(id, ..)| id);
        assert_eq!(Vec::from_iter(order), [1, 1, 1, 1, 2, 2, 1, 1, 2, 2, 1, 1, 1, 1, 1, 1]);
    }
}
