//! The receiver's side of a path's cache: the slots, and the memory behind them.

use std::sync::{Mutex, PoisonError, RwLock};

use super::budget::{CacheBudget, Claim};
use super::ledger::{Ledger, SHARED_FILES};
use super::table::{Block, Table};
use super::{BLOCK_LEN, Malformed, SEGMENT_LEN, SLOTS_PER_SEGMENT};
use crate::Buffer;
use crate::sync::lock;

#[derive(Debug, Default)]
pub struct Store {
    segments: RwLock<Vec<Mutex<Segment>>>,
    /// The size that the sender has asked for, until it is answered.
    pub request: Mutex<Option<u32>>,
    /// None while it holds nothing.
    memory: Mutex<Option<Holding>>,
}

#[derive(Debug)]
struct Segment {
    bytes: Buffer,
    /// By slot: the stamp and length of its block.
    blocks: [(u32, u16); SLOTS_PER_SEGMENT],
}

#[derive(Debug)]
struct Holding {
    claim: Claim,
    /// The sizes that it has grown from. Each step is one mapping, which can only be freed whole.
    steps: Vec<u32>,
}

impl Store {
    /// `piece` starts with the blocks that were sent. This moves them to their places, stores those
    /// that are to be kept, and fills in the others.
    pub fn apply(&self, table: &Table, piece: &mut [u8]) -> Result<(), Malformed> {
        table.make_room_for_cached(piece);
        let segments = self.segments.read().unwrap_or_else(PoisonError::into_inner);
        for (&block, bytes) in table.0.iter().zip(piece.chunks_mut(BLOCK_LEN)) {
            let (Block::Stored(place) | Block::Cached(place)) = block else { continue };
            let (slot, label) = (place.slot as usize, (place.stamp, bytes.len() as u16));
            let segment = &mut *lock(segments.get(slot / SLOTS_PER_SEGMENT).ok_or(Malformed)?);
            let slot = slot % SLOTS_PER_SEGMENT;
            let kept = &mut segment.bytes[slot * BLOCK_LEN..][..bytes.len()];
            if !block.is_cached() {
                kept.copy_from_slice(bytes);
                segment.blocks[slot] = label;
            } else if segment.blocks[slot] == label {
                bytes.copy_from_slice(kept);
            } else {
                return Err(Malformed);
            }
        }
        Ok(())
    }

    /// In segments.
    pub fn size(&self) -> u32 {
        self.segments.read().unwrap_or_else(PoisonError::into_inner).len() as u32
    }

    /// Returns the new size. It grows only as far as memory can be had, of which `unused` is left.
    pub fn resize(&self, wanted: u32, budget: &CacheBudget, unused: u64) -> u32 {
        let (mut memory, before) = (lock(&self.memory), self.size());
        let holding = memory.get_or_insert_with(|| Holding {
            claim: Claim::new(budget.clone(), Ledger::open(SHARED_FILES)),
            steps: Vec::new(),
        });
        let segments = || self.segments.write().unwrap_or_else(PoisonError::into_inner);
        if wanted <= before {
            // Unmapping takes long, so the lock is let go first.
            let freed = segments().split_off(wanted as usize);
            drop(freed);
        } else if let more @ 1.. = holding.claim.grow(wanted, unused) - before
            && let Ok(buffers) = Buffer::pool(more as usize, SEGMENT_LEN)
            && segments().try_reserve(buffers.len()).is_ok()
        {
            let empty = |bytes| Mutex::new(Segment { bytes, blocks: [(0, 0); _] });
            segments().extend(buffers.into_iter().map(empty));
            holding.steps.push(before);
        }
        let size = self.size();
        holding.claim.shrink(size);
        holding.steps.retain(|&step| step < size);
        memory.take_if(|_| size == 0);
        size
    }

    /// The size to shrink to, if the job has come to need the memory.
    pub fn excess(&self, unused: u64) -> Option<u32> {
        let memory = lock(&self.memory);
        let Holding { claim, steps } = memory.as_ref()?;
        let most = claim.excess(unused)?;
        steps.iter().copied().rfind(|&step| step <= most)
    }
}
