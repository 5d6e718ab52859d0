//! What this process has sent through its channels, and what that took on the wire.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

static PLAIN: AtomicU64 = AtomicU64::new(0);
static WIRE: AtomicU64 = AtomicU64::new(0);
static SAVED_BY_COMPRESSION: AtomicU64 = AtomicU64::new(0);
static SAVED_BY_CACHE: AtomicU64 = AtomicU64::new(0);

/// In bytes, over TCP and RDMA. Frames' envelopes and what is sent again are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The messages as their senders gave them.
    pub plain: u64,
    /// That less both savings, and with the references to cached blocks.
    pub wire: u64,
    pub saved_by_compression: u64,
    pub saved_by_cache: u64,
}

/// Since the process began. The counters are read one by one, so they may differ by a piece.
pub fn traffic() -> Traffic {
    Traffic {
        plain: PLAIN.load(Relaxed),
        wire: WIRE.load(Relaxed),
        saved_by_compression: SAVED_BY_COMPRESSION.load(Relaxed),
        saved_by_cache: SAVED_BY_CACHE.load(Relaxed),
    }
}

impl Traffic {
    /// Of bytes that are sent as they are.
    pub(super) fn unchanged(len: usize) -> Self {
        Self { plain: len as u64, wire: len as u64, ..Self::default() }
    }

    pub(super) fn count(self) {
        PLAIN.fetch_add(self.plain, Relaxed);
        WIRE.fetch_add(self.wire, Relaxed);
        SAVED_BY_COMPRESSION.fetch_add(self.saved_by_compression, Relaxed);
        SAVED_BY_CACHE.fetch_add(self.saved_by_cache, Relaxed);
    }
}
