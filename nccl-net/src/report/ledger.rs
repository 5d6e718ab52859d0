//! This process's counts, over all groups that it has had. They are added up only when asked for.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use sumcast_allreduce::Group;
use sumcast_fabric::channel;
use sumcast_fabric::sync::lock;

use super::summary;
use crate::fallback;

static LEDGER: Mutex<Ledger> =
    Mutex::new(Ledger { open: Vec::new(), closed: AllReduce::NONE, first_rank: None });

struct Ledger {
    open: Vec<Entry>,
    closed: AllReduce,
    /// In the first group.
    first_rank: Option<usize>,
}

struct Entry {
    group: Arc<Group>,
    ranks: usize,
    /// The highest estimate so far, since a counter must never fall.
    on_link: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub all_reduce: AllReduce,
    pub net: channel::Traffic,
    pub fallbacks: u64,
}

/// Bytes, but for the last two.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AllReduce {
    /// From NCCL, with its padding.
    pub input: u64,
    pub through_servers: u64,
    /// To shards, this rank's own included, before and after compression.
    pub plain: u64,
    pub wire: u64,
    /// Estimates of what left this rank's host, and of what would have in a ring.
    pub on_link: u64,
    pub in_ring: u64,
    pub failovers: u64,
    pub groups: u64,
}

/// A group that is in the ledger for as long as it lives.
pub struct Counted(Arc<Group>);

pub fn totals() -> Totals {
    let mut ledger = lock(&LEDGER);
    let closed = ledger.closed;
    let all_reduce = ledger.open.iter_mut().map(Entry::count).fold(closed, AllReduce::plus);
    Totals { all_reduce, net: channel::traffic(), fallbacks: fallback::count() }
}

pub fn open_groups() -> usize {
    lock(&LEDGER).open.len()
}

pub fn first_rank() -> Option<usize> {
    lock(&LEDGER).first_rank
}

impl Counted {
    pub fn new(group: Group, rank: usize, ranks: usize) -> Self {
        let (group, mut ledger) = (Arc::new(group), lock(&LEDGER));
        ledger.first_rank.get_or_insert(rank);
        ledger.open.push(Entry { group: Arc::clone(&group), ranks, on_link: 0 });
        Self(group)
    }
}

impl Deref for Counted {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.0
    }
}

/// The group itself ends after this, and so outside the lock.
impl Drop for Counted {
    fn drop(&mut self) {
        let mut ledger = lock(&LEDGER);
        let mut own = ledger.open.extract_if(.., |entry| Arc::ptr_eq(&entry.group, &self.0)).next();
        ledger.closed = own.iter_mut().map(Entry::count).fold(ledger.closed, AllReduce::plus);
        let was_last = ledger.open.is_empty();
        drop(ledger);
        if was_last {
            summary::print_if_changed();
        }
    }
}

impl Entry {
    fn count(&mut self) -> AllReduce {
        let (traffic, ranks) = (self.group.traffic(), self.ranks as f64);
        // Its own shard's part stays on the host, and that shard sends its results to the others.
        let on_workers = traffic.input.saturating_sub(traffic.through_servers) as f64;
        let own = on_workers / traffic.input.max(1) as f64 / ranks;
        let on_link =
            traffic.sent as f64 * (1.0 - own) + traffic.received as f64 * own * (ranks - 1.0);
        self.on_link = self.on_link.max(on_link as u64);
        AllReduce {
            input: traffic.input,
            through_servers: traffic.through_servers,
            plain: traffic.plain_sent,
            wire: traffic.sent,
            on_link: self.on_link,
            in_ring: (traffic.input as f64 * 2.0 * (ranks - 1.0) / ranks) as u64,
            failovers: traffic.failovers,
            groups: 1,
        }
    }
}

impl AllReduce {
    const NONE: Self = Self {
        input: 0,
        through_servers: 0,
        plain: 0,
        wire: 0,
        on_link: 0,
        in_ring: 0,
        failovers: 0,
        groups: 0,
    };

    fn plus(self, other: Self) -> Self {
        Self {
            input: self.input + other.input,
            through_servers: self.through_servers + other.through_servers,
            plain: self.plain + other.plain,
            wire: self.wire + other.wire,
            on_link: self.on_link + other.on_link,
            in_ring: self.in_ring + other.in_ring,
            failovers: self.failovers + other.failovers,
            groups: self.groups + other.groups,
        }
    }
}

impl Totals {
    /// NCCL would send the net table's messages as they are.
    pub fn without_sumcast(&self) -> u64 {
        self.all_reduce.in_ring + self.net.plain
    }

    pub fn on_link(&self) -> u64 {
        self.all_reduce.on_link + self.net.wire
    }
}
