//! The cache of repeated blocks: a path's receiver keeps them, and its sender refers to them.
//!
//! The sender decides everything. Its [`Index`] knows what each of the receiver's slots holds, and
//! gives each piece a [`Table`] of the blocks to store and to fetch. The receiver's [`Store`] obeys,
//! within the memory that its [`CacheBudget`] grants. Links deliver each frame once even across a new
//! socket, so the two never need to compare notes.

mod budget;
mod directory;
mod history;
mod index;
mod ledger;
mod reuse;
mod sizing;
mod store;
mod table;
#[cfg(test)]
mod tests;

pub use budget::{CacheBudget, CacheSize};
pub use directory::{Directory, Ticket};
pub use history::History;
pub use index::Index;
pub use store::Store;
pub use table::Table;
#[cfg(test)]
pub use table::{Block, Place};

use super::frame::PIECE_LEN;

/// Blocks start at multiples of this in their message, since NCCL cuts a buffer of a given size at
/// the same places every time. A message's last block may be shorter.
pub const BLOCK_LEN: usize = 8 << 10;
const BLOCKS_PER_PIECE: usize = PIECE_LEN / BLOCK_LEN;
/// Memory is asked for and granted in segments.
pub const SEGMENT_LEN: usize = 1 << 20;
const SLOTS_PER_SEGMENT: usize = SEGMENT_LEN / BLOCK_LEN;
/// So that a slot's number has 32 bits.
const MAX_SEGMENTS: u32 = u32::MAX / SLOTS_PER_SEGMENT as u32;

/// A block's keyed hash.
type Digest = [u8; 16];

/// A table or a size that no sound peer sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;
