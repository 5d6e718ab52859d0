//! The ranks of one shard whose next slices are left in their sockets.
//!
//! A slice that is read just before its reduction is still in cache then. One that is read as it
//! arrives may wait a window long, and so crosses the memory bus twice more.

use std::collections::VecDeque;
use std::time::Duration;

/// How long slices stay unread while a rank is late. Heartbeats wait behind them.
const MAX_WAIT: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Backlog {
    queue: VecDeque<usize>,
    is_queued: Vec<bool>,
    /// A count of reduced slices, and when it was first seen.
    progress: Option<(u64, Duration)>,
}

impl Backlog {
    pub fn new(ranks: usize) -> Self {
        Self {
            queue: VecDeque::with_capacity(ranks),
            is_queued: vec![false; ranks],
            progress: None,
        }
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn push(&mut self, rank: usize) {
        if !std::mem::replace(&mut self.is_queued[rank], true) {
            self.queue.push_back(rank);
        }
    }

    pub fn pop(&mut self) -> Option<usize> {
        self.queue.pop_front().inspect(|&rank| self.is_queued[rank] = false)
    }

    /// Whether the shard has been stuck at `reduced` slices for so long that all should be read.
    pub fn is_stale(&mut self, reduced: u64, now: Duration) -> bool {
        self.progress.take_if(|(seen, _)| *seen != reduced);
        let (_, since) = *self.progress.get_or_insert((reduced, now));
        now.saturating_sub(since) >= MAX_WAIT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_queue_once_and_go_stale_only_without_progress() {
        let mut backlog = Backlog::new(3);
        [2, 0, 2].into_iter().for_each(|rank| backlog.push(rank));
        assert_eq!([backlog.pop(), backlog.pop(), backlog.pop()], [Some(2), Some(0), None]);
        let seen = [(0, 1), (1, 2), (1, 3), (2, 4)];
        let stale = seen.map(|(reduced, time)| backlog.is_stale(reduced, MAX_WAIT * time));
        assert_eq!(stale, [false, false, true, false]);
    }
}
