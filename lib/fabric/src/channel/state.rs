//! What a channel shares with the threads that move its path.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError, RwLock};

use super::frame::{Piece, pieces_in};
use super::inbox::{CREDIT, Inbox, Misfit};
use super::{Direction, MAX_REQUESTS, request_of};
use crate::sync::lock;
use crate::{Buffer, Disconnect};

/// No upgrade has more steps than this.
const MAX_SIGNALS: usize = 8;

#[derive(Debug)]
pub struct ChannelState {
    pub id: u64,
    /// Whether the peer has an RDMA port, once the channel is open.
    pub peer_has_rdma: OnceLock<bool>,
    pub inbox: Mutex<Inbox<Buffer>>,
    /// By request: its message's length, and the pieces that have been copied. Polling takes no lock.
    progress: [(AtomicUsize, AtomicUsize); MAX_REQUESTS],
    /// Held for reading during each copy from or to a region.
    is_cancelled: RwLock<bool>,
    /// How many messages the peer had finished when it closed.
    closed_after: OnceLock<u64>,
    failure: OnceLock<Failure>,
    signals: Mutex<VecDeque<Vec<u8>>>,
    changed: Condvar,
}

/// Why no further piece will move.
#[derive(Clone, Debug)]
pub enum Failure {
    Lost(Disconnect),
    TooLong { len: usize, capacity: usize },
}

impl ChannelState {
    pub fn new(id: u64, direction: Direction) -> Self {
        let capacity = if direction == Direction::Receive { CREDIT as usize + 1 } else { 0 };
        let (peer_has_rdma, progress, is_cancelled, closed_after, failure, signals, changed) =
            Default::default();
        let inbox = Mutex::new(Inbox::new(capacity));
        Self {
            id,
            peer_has_rdma,
            inbox,
            progress,
            is_cancelled,
            closed_after,
            failure,
            signals,
            changed,
        }
    }

    pub fn start(&self, request: usize) {
        self.progress[request].1.store(0, Ordering::Relaxed);
    }

    /// Runs `copy` and counts the piece, unless the channel has been cancelled.
    pub fn copy<T>(
        &self,
        piece: Piece,
        copy: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let is_cancelled = self.is_cancelled.read().unwrap_or_else(PoisonError::into_inner);
        if *is_cancelled {
            return Ok(None);
        }
        let outcome = copy()?;
        let (len, pieces) = &self.progress[request_of(piece.message)];
        len.store(piece.message_len, Ordering::Relaxed);
        pieces.fetch_add(1, Ordering::Release);
        Ok(Some(outcome))
    }

    /// The length of the request's message, once all of it has been copied.
    pub fn finished(&self, request: usize) -> Option<usize> {
        let (len, pieces) = &self.progress[request];
        let (pieces, len) = (pieces.load(Ordering::Acquire), len.load(Ordering::Relaxed));
        (pieces == pieces_in(len)).then_some(len)
    }

    /// Returns once no thread touches a region of this channel.
    pub fn cancel(&self) {
        *self.is_cancelled.write().unwrap_or_else(PoisonError::into_inner) = true;
    }

    pub fn peer_closed(&self, messages: u64) {
        self.closed_after.get_or_init(|| messages);
        self.notify();
    }

    pub fn closed_after(&self) -> Option<u64> {
        self.closed_after.get().copied()
    }

    pub fn fail(&self, failure: Failure) {
        self.failure.get_or_init(|| failure);
        self.notify();
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.get()
    }

    /// Why the peer is gone, if it is.
    pub fn disconnect(&self) -> Option<Disconnect> {
        match self.failure() {
            Some(Failure::Lost(cause)) => Some(cause.clone()),
            _ => self.closed_after().map(|_| Disconnect::Closed),
        }
    }

    pub fn push_signal(&self, signal: Vec<u8>) {
        let mut signals = lock(&self.signals);
        if signals.len() < MAX_SIGNALS {
            signals.push_back(signal);
        }
        self.changed.notify_all();
    }

    pub fn wait_for_signal(&self) -> Result<Vec<u8>, Disconnect> {
        let is_pending =
            |signals: &mut VecDeque<_>| signals.is_empty() && self.disconnect().is_none();
        let signals = self.changed.wait_while(lock(&self.signals), is_pending);
        let signal = signals.unwrap_or_else(PoisonError::into_inner).pop_front();
        signal.ok_or_else(|| self.disconnect().unwrap_or(Disconnect::Closed))
    }

    fn notify(&self) {
        let _signals = lock(&self.signals);
        self.changed.notify_all();
    }
}

impl From<Misfit> for Failure {
    fn from(misfit: Misfit) -> Self {
        match misfit {
            Misfit::TooLong { len, capacity } => Self::TooLong { len, capacity },
            Misfit::Invalid => Self::Lost(Disconnect::protocol("a piece that fits no message")),
        }
    }
}
