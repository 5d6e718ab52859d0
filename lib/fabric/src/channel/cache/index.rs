//! The sender's side of a path's cache: it hashes blocks, and asks the directory about them.

use std::io;
use std::sync::{Mutex, MutexGuard};

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use super::directory::{Directory, Intent, Ticket};
use super::reuse::class_of;
use super::{BLOCK_LEN, BLOCKS_PER_PIECE, Digest, History, Table};
use crate::random;
use crate::sync::lock;

/// A thread that sends more bits per second than this may be short of CPU time and not of bandwidth.
const FAST: f64 = 8e9;
/// One in so many of a class's pieces must repeat. A repeat saves the CPU time of about three stores.
const ODDS_WHEN_FAST: u64 = 4;
const ODDS: u64 = 16;

#[derive(Debug)]
pub struct Index {
    key: LessSafeKey,
    directory: Mutex<Directory>,
}

impl Index {
    pub fn new() -> io::Result<Self> {
        let key = UnboundKey::new(&AES_128_GCM, &random::<16>()?).map_err(io::Error::other)?;
        Ok(Self { key: LessSafeKey::new(key), directory: Mutex::new(Directory::new()) })
    }

    pub fn directory(&self) -> MutexGuard<'_, Directory> {
        lock(&self.directory)
    }

    /// As [`Directory::probe`]. `rate` is what the calling thread has lately put on the wire.
    pub fn probe(&self, history: &History, piece: &[u8], rate: Option<f64>) -> Option<Intent> {
        let mut blocks = piece.chunks(BLOCK_LEN);
        let middle = blocks.nth(blocks.len() / 2)?;
        // Zeros repeat in any job, and compression leaves nothing of them.
        if *middle == [0; BLOCK_LEN][..middle.len()] {
            return None;
        }
        let (digest, class) = (self.digest(middle)?, class_of(piece));
        let odds = if rate > Some(FAST) { ODDS_WHEN_FAST } else { ODDS };
        self.directory().probe(history, digest, class, odds)
    }

    /// As [`Directory::plan`].
    pub fn plan(&self, intent: Intent, piece: &[u8], stream: usize) -> Option<(Table, Ticket)> {
        let mut digests = [Digest::default(); BLOCKS_PER_PIECE];
        for (digest, block) in digests.iter_mut().zip(piece.chunks(BLOCK_LEN)) {
            *digest = self.digest(block)?;
        }
        self.directory().plan(intent, &digests[..piece.len().div_ceil(BLOCK_LEN)], stream)
    }

    /// GMAC, under which two blocks collide with a chance below 2^-118 whatever their bytes. One nonce
    /// will do, because no digest leaves this process.
    fn digest(&self, block: &[u8]) -> Option<Digest> {
        let nonce = Nonce::assume_unique_for_key([0; 12]);
        let tag = self.key.seal_in_place_separate_tag(nonce, Aad::from(block), &mut []).ok()?;
        tag.as_ref().try_into().ok()
    }
}
