//! Which piece of which channel leaves next. It does no I/O, and touches no region.

use std::collections::{HashMap, VecDeque};

use super::MAX_REQUESTS;
use super::frame::{Piece, pieces_in};
use super::inbox::{CREDIT, SHARED_CREDIT};
use crate::Region;

/// A channel's turn ends after so many messages or pieces. NCCL's ring passes on chunks of two
/// messages, of up to four pieces each.
const MESSAGES_PER_TURN: u32 = 2;
const PIECES_PER_TURN: u32 = 8;

/// Channels with credit take turns. Whole messages go first, because NCCL passes on only those.
/// `C` is what the driver knows a channel by.
#[derive(Debug)]
pub struct Scheduler<C> {
    queues: HashMap<u64, Queue<C>>,
    ready: VecDeque<u64>,
    /// The pieces by which all channels have overdrawn their own credit.
    overdrawn: u32,
}

#[derive(Debug)]
struct Queue<C> {
    channel: C,
    messages: VecDeque<Region>,
    /// The number of the first message, and of its next piece.
    message: u64,
    index: u32,
    /// The pieces whose credit has not come back.
    outstanding: u32,
    /// The messages and pieces that it has sent in its turn.
    turn: (u32, u32),
    is_ready: bool,
}

impl<C: Clone> Scheduler<C> {
    pub fn new() -> Self {
        Self { queues: HashMap::new(), ready: VecDeque::new(), overdrawn: 0 }
    }

    pub fn open(&mut self, id: u64, channel: C) {
        let messages = VecDeque::with_capacity(MAX_REQUESTS);
        let (message, index, outstanding, turn, is_ready) = Default::default();
        let queue = Queue { channel, messages, message, index, outstanding, turn, is_ready };
        self.queues.insert(id, queue);
        self.ready.reserve(self.queues.len());
    }

    pub fn close(&mut self, id: u64) {
        self.add_credit(id, u32::MAX);
        self.queues.remove(&id);
        self.ready.retain(|&ready| ready != id);
    }

    pub fn push(&mut self, id: u64, message: Region) {
        self.update(id, |queue| queue.messages.push_back(message));
    }

    pub fn add_credit(&mut self, id: u64, pieces: u32) {
        let was_spent = self.overdrawn == SHARED_CREDIT;
        self.update(id, |queue| queue.outstanding = queue.outstanding.saturating_sub(pieces));
        if was_spent && self.overdrawn < SHARED_CREDIT {
            let waiting = self.queues.iter_mut().filter_map(|(id, it)| it.wake(true).then_some(id));
            self.ready.extend(waiting);
        }
    }

    pub fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The next piece and its bytes, unless its message is longer than `max_len`.
    pub fn next(&mut self, max_len: usize) -> Option<(C, Piece, Region)> {
        let id = *self.ready.front()?;
        let queue = self.queues.get_mut(&id)?;
        let region = *queue.messages.front()?;
        let piece = Piece { message: queue.message, message_len: region.len(), index: queue.index };
        if piece.message_len > max_len {
            return None;
        }
        let channel = queue.channel.clone();
        self.overdrawn += u32::from(queue.outstanding >= CREDIT);
        (queue.index, queue.outstanding) = (queue.index + 1, queue.outstanding + 1);
        if queue.index as usize == pieces_in(region.len()) {
            queue.messages.pop_front();
            (queue.message, queue.index) = (queue.message + 1, 0);
        }
        queue.turn = (queue.turn.0 + u32::from(queue.index == 0), queue.turn.1 + 1);
        let (messages, pieces) = queue.turn;
        if messages == MESSAGES_PER_TURN || pieces == PIECES_PER_TURN || queue.messages.is_empty() {
            queue.turn = (0, 0);
            self.ready.pop_front();
            self.update(id, |queue| queue.is_ready = false);
        }
        if self.overdrawn == SHARED_CREDIT {
            let Self { queues, ready, .. } = self;
            ready.retain(|id| {
                queues.get_mut(id).is_some_and(|queue| {
                    queue.is_ready = false;
                    queue.wake(false)
                })
            });
        }
        Some((channel, piece, region.slice(piece.offset(), piece.len())))
    }

    fn update(&mut self, id: u64, change: impl FnOnce(&mut Queue<C>)) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        self.overdrawn -= queue.outstanding.saturating_sub(CREDIT);
        change(queue);
        self.overdrawn += queue.outstanding.saturating_sub(CREDIT);
        self.ready.extend(queue.wake(self.overdrawn < SHARED_CREDIT).then_some(id));
    }
}

impl<C> Queue<C> {
    /// Returns whether it has become ready.
    fn wake(&mut self, may_overdraw: bool) -> bool {
        let can_send = !self.messages.is_empty() && (may_overdraw || self.outstanding < CREDIT);
        can_send && !std::mem::replace(&mut self.is_ready, true)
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
            (0..200).for_each(|_| scheduler.push(id, Region::EMPTY));
        }
        let sent = |scheduler: &mut Scheduler<u64>| {
            Vec::from_iter(
                std::iter::from_fn(|| scheduler.next(0)).map(|(id, piece, _)| (id, piece.message)),
            )
        };
        let each = u64::from(CREDIT + SHARED_CREDIT / 2);
        let turns =
            (0..each).step_by(2).flat_map(|at| [(1, at), (1, at + 1), (2, at), (2, at + 1)]);
        assert_eq!(sent(&mut scheduler), Vec::from_iter(turns));
        scheduler.add_credit(2, 2);
        assert_eq!(sent(&mut scheduler), [(2, each), (2, each + 1)]);
        scheduler.open(3, 3);
        (0..40).for_each(|_| scheduler.push(3, Region::EMPTY));
        assert_eq!(sent(&mut scheduler).len(), CREDIT as usize);
        // What a closed channel has overdrawn goes to the others.
        scheduler.close(1);
        assert_eq!(sent(&mut scheduler).len() as u64, 200 - (each + 2) + 8);
        assert!(!scheduler.has_work());
    }

    #[test]
    #[allow(unsafe_code)]
    fn a_turn_is_two_whole_messages_unless_they_are_long() {
        let mut bytes = vec![0u8; 6 * PIECE_LEN];
        // SAFETY: the scheduler touches no region.
        let memory = unsafe { Region::host(bytes.as_mut_ptr(), bytes.len()) };
        let mut scheduler = Scheduler::new();
        for (id, pieces) in [(1, 6), (2, 2)] {
            scheduler.open(id, id);
            (0..3).for_each(|_| scheduler.push(id, memory.slice(0, pieces * PIECE_LEN)));
        }
        let order = std::iter::from_fn(|| scheduler.next(usize::MAX)).map(|(id, ..)| id);
        let turns = [(1, 8), (2, 4), (1, 8), (2, 2), (1, 2)];
        let expected = turns.into_iter().flat_map(|(id, pieces)| std::iter::repeat_n(id, pieces));
        assert_eq!(Vec::from_iter(order), Vec::from_iter(expected));
    }
}
