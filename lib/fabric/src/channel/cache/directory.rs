//! What each of the receiver's slots holds, and which blocks go there. It does no I/O.
//!
//! For each piece call [`Directory::probe`] with one of its blocks, and if that gives an intent,
//! [`Directory::plan`] with all. Hand the ticket back once the peer has acknowledged the piece.
//!
//! Pieces overtake one another on different streams. So a slot is read only behind its store on the
//! same stream or after that is acknowledged, and written only when no piece in flight uses it.

use std::collections::{HashMap, VecDeque};

use super::history::{History, Sighting};
use super::reuse::Reuse;
use super::sizing::Sizing;
use super::table::{Block, Place, Table};
use super::{BLOCKS_PER_PIECE, Digest, Malformed, SLOTS_PER_SEGMENT};

/// The slots that one piece looks at in vain, before it takes a new one or does without.
const SWEEP: usize = 8 * BLOCKS_PER_PIECE;

/// Numbers the pieces that use slots, from 1.
pub type Ticket = u64;

#[derive(Debug)]
pub struct Directory {
    slots: Vec<Slot>,
    by_digest: HashMap<Digest, u32>,
    /// Where the search for a slot to reuse goes on.
    hand: usize,
    /// Counts the pieces that were probed.
    now: u32,
    last_ticket: Ticket,
    /// In order, each with its stream.
    in_flight: VecDeque<(Ticket, usize)>,
    reuse: Reuse,
    sizing: Sizing,
    /// When the size last changed or was refused, and the last piece that may use slots beyond it.
    resized_at: u32,
    shrunk_after: Ticket,
}

#[derive(Debug)]
struct Slot {
    digest: Digest,
    stored_by: Ticket,
    last_used_by: Ticket,
    seen: Sighting,
}

/// The piece is worth hashing.
#[derive(Clone, Copy, Debug)]
pub struct Intent {
    seen: Sighting,
    stores: bool,
}

impl Directory {
    pub fn new() -> Self {
        Self {
            slots: Vec::new(),
            by_digest: HashMap::new(),
            hand: 0,
            now: 0,
            last_ticket: 0,
            in_flight: VecDeque::new(),
            reuse: Reuse::new(),
            sizing: Sizing::default(),
            resized_at: 0,
            shrunk_after: 0,
        }
    }

    /// One block speaks for its piece, so that data which does not repeat, or finds no room, costs
    /// next to no hashing. A class is stored if one in `odds` of its pieces repeats.
    pub fn probe(
        &mut self,
        history: &History,
        digest: Digest,
        class: usize,
        odds: u64,
    ) -> Option<Intent> {
        self.now = self.now.wrapping_add(1);
        let resident = self.by_digest.get(&digest).map(|&slot| self.slots[slot as usize].seen);
        let before = history.recall(digest).or(resident);
        let seen = before.map_or(Sighting { time: self.now, repeats: 0 }, |it| it.again(self.now));
        history.note(digest, seen);
        self.reuse.observe(class, before, seen);
        if self.reuse.is_idle() {
            self.shrink(0);
            self.sizing.forget_refusal();
            return None;
        }
        if self.now.wrapping_sub(self.resized_at) >= self.reuse.window_len() {
            self.sizing.forget_refusal();
        }

        let stores = self.reuse.pays(class, odds) && self.reuse.is_due(seen, self.now);
        if stores {
            self.sizing.need(self.slots.len().div_ceil(SLOTS_PER_SEGMENT) as u32);
        }
        let lot = u16::from_le_bytes([digest[14], digest[15]]);
        let is_worth_it = resident.is_some() || (stores && self.reuse.admits(lot) && self.admit());
        is_worth_it.then_some(Intent { seen, stores })
    }

    /// `None` if no block is stored or cached. The piece must leave on `stream` before its next one.
    pub fn plan(
        &mut self,
        intent: Intent,
        digests: &[Digest],
        stream: usize,
    ) -> Option<(Table, Ticket)> {
        self.last_ticket += 1;
        let (ticket, mut table, mut sweep) = (self.last_ticket, Table::default(), SWEEP);
        self.in_flight.push_back((ticket, stream));
        // Without the memory for it, the directory does without new slots.
        let can_add = self.by_digest.try_reserve(BLOCKS_PER_PIECE).is_ok()
            && self.slots.try_reserve(BLOCKS_PER_PIECE).is_ok();
        for (block, &digest) in table.0.iter_mut().zip(digests) {
            if let Some(&slot) = self.by_digest.get(&digest) {
                *block = self.fetch(slot, stream).map_or(Block::Sent, Block::Cached);
            } else if intent.stores && can_add {
                let new =
                    Slot { digest, stored_by: ticket, last_used_by: ticket, seen: intent.seen };
                *block = self.store(new, &mut sweep).map_or(Block::Sent, Block::Stored);
            }
        }
        if table == Table::default() {
            self.in_flight.pop_back();
            return None;
        }
        Some((table, ticket))
    }

    pub fn acknowledged(&mut self, ticket: Ticket) {
        self.position(ticket).and_then(|position| self.in_flight.remove(position));
    }

    /// The size to ask the receiver for. Call it after each of the other methods.
    pub fn next_request(&mut self) -> Option<u32> {
        self.sizing.next_request(self.is_settled(self.shrunk_after))
    }

    pub fn resized(&mut self, segments: u32) -> Result<(), Malformed> {
        self.resized_at = self.now;
        self.sizing.answered(segments)
    }

    /// Gives up the slots beyond so many segments.
    pub fn shrink(&mut self, segments: u32) {
        if segments >= self.sizing.usable() {
            return;
        }
        self.sizing.shrink(segments);
        (self.resized_at, self.shrunk_after) = (self.now, self.last_ticket);
        let kept = self.capacity().min(self.slots.len());
        self.slots.drain(kept..).for_each(|slot| _ = self.by_digest.remove(&slot.digest));
        if kept == 0 {
            (self.slots, self.by_digest) = Default::default();
        }
    }

    fn admit(&mut self) -> bool {
        let has_room = self.slots.len() < self.capacity() || self.sweep(&mut { SWEEP }).is_some();
        self.reuse.note_admission(!has_room && self.sizing.is_refused());
        has_room
    }

    fn fetch(&mut self, slot: u32, stream: usize) -> Option<Place> {
        let storing = self.position(self.slots[slot as usize].stored_by);
        let has_arrived = storing.is_none_or(|position| self.in_flight[position].1 == stream);
        let found = &mut self.slots[slot as usize];
        (found.seen, found.last_used_by) = (found.seen.again(self.now), self.last_ticket);
        has_arrived.then_some(Place { slot, stamp: found.stored_by as u32 })
    }

    /// Takes new memory only when no slot is found to reuse.
    fn store(&mut self, new: Slot, sweep: &mut usize) -> Option<Place> {
        let (digest, stamp) = (new.digest, new.stored_by as u32);
        let slot = if let Some(slot) = self.sweep(sweep) {
            self.by_digest.remove(&std::mem::replace(&mut self.slots[slot], new).digest);
            self.hand += 1;
            slot
        } else if self.slots.len() < self.capacity() {
            self.slots.push(new);
            self.slots.len() - 1
        } else {
            return None;
        } as u32;
        self.by_digest.insert(digest, slot);
        Some(Place { slot, stamp })
    }

    /// Moves the hand to a slot that can be reused, past at most `steps` others.
    fn sweep(&mut self, steps: &mut usize) -> Option<usize> {
        while *steps > 0 {
            if self.hand >= self.slots.len() {
                self.hand = 0;
            }
            let slot = self.slots.get(self.hand)?;
            if !self.reuse.is_due(slot.seen, self.now) && self.is_settled(slot.last_used_by) {
                return Some(self.hand);
            }
            (self.hand, *steps) = (self.hand + 1, *steps - 1);
        }
        None
    }

    fn capacity(&self) -> usize {
        self.sizing.usable() as usize * SLOTS_PER_SEGMENT
    }

    /// Whether that piece and all before it have been acknowledged.
    fn is_settled(&self, ticket: Ticket) -> bool {
        self.in_flight.front().is_none_or(|&(oldest, _)| ticket < oldest)
    }

    fn position(&self, ticket: Ticket) -> Option<usize> {
        self.in_flight.binary_search_by_key(&ticket, |&(ticket, _)| ticket).ok()
    }
}
