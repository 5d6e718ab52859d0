//! When blocks were last sent, whether or not they were stored. It may forget, and rarely be wrong.

use std::sync::Mutex;

use super::Digest;
use crate::sync::lock;

/// One for each piece, so about a third of them outlast 64 GiB.
const ENTRIES: usize = 1 << 18;

/// An endpoint's paths share it. Each has a key of its own, and so finds only its own entries.
pub struct History(Mutex<Vec<u64>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// In pieces of the path. It wraps.
    pub time: u32,
    /// How often the block had been sent before, up to [`Self::MAX_REPEATS`].
    pub repeats: u8,
}

impl Sighting {
    pub const MAX_REPEATS: u8 = 2;

    pub fn again(self, time: u32) -> Self {
        Self { time, repeats: (self.repeats + 1).min(Self::MAX_REPEATS) }
    }
}

impl History {
    pub fn new() -> Self {
        Self(Mutex::new(vec![0; ENTRIES]))
    }

    pub fn recall(&self, digest: Digest) -> Option<Sighting> {
        let (index, fingerprint) = locate(digest);
        let entry = lock(&self.0)[index];
        let sighting = Sighting { time: entry as u32, repeats: (entry >> 32) as u8 & 3 };
        (entry >> 34 == fingerprint).then_some(sighting)
    }

    pub fn note(&self, digest: Digest, Sighting { time, repeats }: Sighting) {
        let (index, fingerprint) = locate(digest);
        lock(&self.0)[index] = fingerprint << 34 | u64::from(repeats) << 32 | u64::from(time);
    }
}

impl std::fmt::Debug for History {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("History(..)")
    }
}

/// No fingerprint is that of an empty entry.
fn locate(digest: Digest) -> (usize, u64) {
    let bits = u128::from_le_bytes(digest) as u64;
    (bits as usize % ENTRIES, bits >> 34 | 1)
}
