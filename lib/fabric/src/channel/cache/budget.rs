//! How much memory the caches may take.

use std::sync::{Arc, Mutex};

use super::ledger::Ledger;
use super::{MAX_SEGMENTS, SEGMENT_LEN};
use crate::sync::lock;

/// With the directory, of which a node has about as much for its peers' caches as they for its own.
const SEGMENT_COST: u64 = (SEGMENT_LEN + SEGMENT_LEN / 64) as u64;

/// `SUMCAST_CACHE`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CacheSize {
    /// All caches of the node together take at most an eighth of its available memory.
    #[default]
    Auto,
    /// For this process, while the node's caches together take at most half.
    Bytes(u64),
    /// It neither keeps blocks nor asks its peers to.
    Off,
}

/// One for each process. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct CacheBudget {
    size: CacheSize,
    /// The segments of all its claims.
    held: Arc<Mutex<u64>>,
}

/// One cache's part of the budget. `unused` is the memory that the process could still have now.
#[derive(Debug)]
pub(super) struct Claim {
    budget: CacheBudget,
    ledger: Option<Ledger>,
    segments: u32,
}

impl CacheBudget {
    pub fn new(size: CacheSize) -> Self {
        Self { size, held: Arc::default() }
    }

    pub fn size(&self) -> CacheSize {
        self.size
    }
}

impl Claim {
    pub fn new(budget: CacheBudget, ledger: Option<Ledger>) -> Self {
        Self { budget, ledger, segments: 0 }
    }

    /// Returns the new size, which is as near to `wanted` as the limits allow.
    pub fn grow(&mut self, wanted: u32, unused: u64) -> u32 {
        let before = self.segments;
        let on_node =
            |claim: &Self| (unused / SEGMENT_COST / claim.divisor()).saturating_sub(claim.others());
        let in_process = match self.budget.size {
            CacheSize::Auto => MAX_SEGMENTS.into(),
            CacheSize::Bytes(bytes) => bytes / SEGMENT_LEN as u64,
            CacheSize::Off => 0,
        };
        let most = on_node(self).min(wanted.min(MAX_SEGMENTS).into());
        let mut held = lock(&self.budget.held);
        let left = in_process.saturating_sub(*held);
        self.segments = most.clamp(before.into(), u64::from(before) + left) as u32;
        *held += u64::from(self.segments - before);
        drop(held);
        // Of two that grow at once, at least one sees the other's entry now.
        let is_entered = self.ledger.as_ref().is_none_or(|it| it.set(self.segments).is_ok());
        let allowed = if is_entered { on_node(self) } else { 0 };
        self.shrink(allowed.clamp(before.into(), self.segments.into()) as u32);
        self.segments
    }

    pub fn shrink(&mut self, segments: u32) {
        let freed = self.segments.saturating_sub(segments);
        self.segments -= freed;
        *lock(&self.budget.held) -= u64::from(freed);
        // An entry that stays too large costs the others only speed.
        let _ = self.ledger.as_ref().map(|ledger| ledger.set(self.segments));
    }

    /// The size to shrink to, if memory has become so scarce that the caches exceed their share.
    /// Each gives up the same fraction.
    pub fn excess(&self, unused: u64) -> Option<u32> {
        let (own, unused) = (u64::from(self.segments), unused / SEGMENT_COST);
        let total = self.others().saturating_add(own);
        // What the caches have filled is no longer unused.
        let is_over = total > unused / (self.divisor() - 1);
        is_over.then(|| (own.saturating_mul(unused / self.divisor()) / total) as u32)
    }

    fn divisor(&self) -> u64 {
        if self.budget.size == CacheSize::Auto { 8 } else { 2 }
    }

    /// With no way to know, only a size that the user gave is granted.
    fn others(&self) -> u64 {
        let unknown = if self.budget.size == CacheSize::Auto { u64::MAX } else { 0 };
        self.ledger.as_ref().and_then(|ledger| ledger.others().ok()).unwrap_or(unknown)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.shrink(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNUSED: u64 = 800 * SEGMENT_COST;

    fn claim(budget: &CacheBudget, node: &tempfile::TempDir) -> Claim {
        Claim::new(budget.clone(), Ledger::open(&[node.path().to_str().unwrap()]))
    }

    #[test]
    fn the_ranks_of_a_node_share_an_eighth_and_give_it_back_when_memory_runs_short() {
        let node = tempfile::tempdir().unwrap();
        let [mut first, mut second, mut third] =
            [(); 3].map(|()| claim(&CacheBudget::default(), &node));
        assert_eq!([first.grow(60, UNUSED), second.grow(60, UNUSED)], [60, 40]);
        assert_eq!([third.grow(1, UNUSED), first.grow(99, UNUSED)], [0, 60]);
        assert_eq!(first.excess(UNUSED - 100 * SEGMENT_COST), None);
        assert_eq!([first.excess(UNUSED / 2), second.excess(UNUSED / 2)], [Some(30), Some(20)]);
        first.shrink(30);
        drop(second);
        assert_eq!(third.grow(99, UNUSED), 70);
        assert_eq!([third.grow(99, 0), third.excess(0).unwrap()], [70, 0]);
    }

    #[test]
    fn ranks_that_grow_at_once_stay_within_the_limit() {
        let node = tempfile::tempdir().unwrap();
        let grow = || {
            let mut own = claim(&CacheBudget::default(), &node);
            (1..=100).for_each(|wanted| _ = own.grow(wanted, UNUSED));
            own
        };
        let claims = std::thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(grow)).map(|thread| thread.join().unwrap())
        });
        assert!((50..=100).contains(&claims.iter().map(|claim| claim.segments).sum::<u32>()));
    }

    #[test]
    fn a_size_is_shared_by_the_paths_of_its_process_and_bounded_by_the_memory() {
        let node = tempfile::tempdir().unwrap();
        let budget = CacheBudget::new(CacheSize::Bytes(500 << 20));
        let [mut first, mut second] = [(); 2].map(|()| claim(&budget, &node));
        assert_eq!([first.grow(999, UNUSED), second.grow(999, 9 * UNUSED)], [400, 100]);
        drop(first);
        assert_eq!(second.grow(999, 9 * UNUSED), 500);
    }

    #[test]
    fn with_no_ledger_only_a_given_size_is_granted() {
        let sizes = [CacheSize::Auto, CacheSize::Bytes(5 << 20), CacheSize::Off];
        let grow = |size| Claim::new(CacheBudget::new(size), None).grow(9, UNUSED);
        assert_eq!(sizes.map(grow), [0, 5, 0]);
    }
}
