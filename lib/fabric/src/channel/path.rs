//! All the channels from one endpoint to another, and the streams that they share.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::cache::{Index, Store};
use super::frame::{Frame, Piece};
use super::inbox::CREDIT;
use super::pacer::{Load, Pacer};
use super::resources::Resources;
use super::scheduler::Scheduler;
use super::state::{ChannelState, Failure};
use super::{CacheSize, Direction};
use crate::connection::LinkHandle;
use crate::sync::{lock, wake};
use crate::{Disconnect, Header, PathEstimate, Region};

/// Closing gives up on a peer that takes nothing for this long, so that an abort does not hang.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Path {
    pub peer: SocketAddr,
    pub direction: Direction,
    pub clock: Instant,
    pub resources: Arc<Resources>,
    /// The two sides of its cache. Only a sender has the first, and only a receiver fills the second.
    pub index: Option<Index>,
    pub store: Store,
    /// Set once no stream is to send any more.
    pub is_closing: AtomicBool,
    /// Set once somebody waits for all pieces to be acknowledged.
    pub is_flushing: AtomicBool,
    failure: OnceLock<Disconnect>,
    state: Mutex<PathState>,
    changed: Condvar,
}

/// Never locked across a copy or a transfer.
#[derive(Debug)]
pub struct PathState {
    pub scheduler: Scheduler<Arc<ChannelState>>,
    pub pacer: Pacer,
    /// Frames other than pieces, for the first stream.
    pub outbox: VecDeque<(Header, Vec<u8>)>,
    /// A channel for each piece that came before its receive, and is to be copied now.
    pub deliveries: VecDeque<Arc<ChannelState>>,
    /// How many streams have been dialed.
    dialed: usize,
    channels: HashMap<u64, Arc<ChannelState>>,
    last_channel: u64,
    /// By number. Each with whether it waits for work.
    streams: Vec<Option<(LinkHandle, bool)>>,
}

impl Path {
    pub fn new(
        peer: SocketAddr,
        direction: Direction,
        resources: &Arc<Resources>,
        streams: RangeInclusive<usize>,
    ) -> Self {
        let state = PathState {
            scheduler: Scheduler::new(),
            pacer: Pacer::new(streams),
            outbox: VecDeque::with_capacity(super::MAX_REQUESTS),
            deliveries: VecDeque::new(),
            dialed: 0,
            channels: HashMap::new(),
            last_channel: 0,
            streams: Vec::new(),
        };
        let caches = direction == Direction::Send && resources.cache.size() != CacheSize::Off;
        Self {
            peer,
            direction,
            clock: Instant::now(),
            resources: Arc::clone(resources),
            index: caches.then(Index::new).and_then(Result::ok),
            store: Store::default(),
            is_closing: AtomicBool::new(false),
            is_flushing: AtomicBool::new(false),
            failure: OnceLock::new(),
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, PathState> {
        lock(&self.state)
    }

    /// The sender numbers channels, so only the receiver gives an `id`.
    pub fn open_channel(&self, id: Option<u64>) -> Arc<ChannelState> {
        let mut state = self.lock();
        state.last_channel += 1;
        let channel = Arc::new(ChannelState::new(id.unwrap_or(state.last_channel), self.direction));
        state.channels.insert(channel.id, Arc::clone(&channel));
        let channels = state.channels.len();
        match self.direction {
            Direction::Send => state.scheduler.open(channel.id, Arc::clone(&channel)),
            Direction::Receive => state.deliveries.reserve(channels * CREDIT as usize),
        }
        self.failure.get().inspect(|&cause| channel.fail(Failure::Lost(cause.clone())));
        channel
    }

    pub fn channel(&self, id: u64) -> Option<Arc<ChannelState>> {
        self.lock().channels.get(&id).cloned()
    }

    /// The channel must have been cancelled.
    pub fn close_channel(&self, channel: &ChannelState, messages: u64) {
        let mut state = self.lock();
        state.scheduler.close(channel.id);
        if state.channels.remove(&channel.id).is_some() {
            drop(state);
            self.send(channel.id, Frame::Close { messages }, Vec::new());
        }
        lock(&channel.inbox).drain().for_each(|buffer| self.resources.receiving.give(buffer));
    }

    /// Queues a frame for the first stream.
    pub fn send(&self, channel: u64, frame: Frame, payload: Vec<u8>) {
        let mut state = self.lock();
        state.outbox.push_back((frame.encode(channel), payload));
        let first = state.streams.first().cloned().flatten();
        drop(state);
        first.inspect(|(stream, _)| stream.wake());
    }

    /// Changes the state, and wakes a stream if that gives it a piece to send or to copy.
    pub fn update<T>(&self, change: impl FnOnce(&mut PathState) -> T) -> T {
        let mut state = self.lock();
        let outcome = change(&mut state);
        let idle = state.take_idle_stream();
        drop(state);
        idle.inspect(LinkHandle::wake);
        outcome
    }

    /// The number of a stream that is to be dialed.
    pub fn take_needed_stream(&self) -> Option<usize> {
        let mut state = self.lock();
        let number = Some(state.dialed).filter(|&dialed| dialed < state.pacer.streams())?;
        state.dialed += 1;
        Some(number)
    }

    /// Returns false if the path has no use for the stream.
    pub fn add_stream(&self, number: usize, stream: LinkHandle) -> bool {
        let mut state = self.lock();
        let len = state.streams.len().max(number + 1);
        state.streams.resize(len, None);
        let is_wanted = state.streams[number].is_none() && !self.is_closing.load(Ordering::Acquire);
        is_wanted.then(|| state.streams[number] = Some((stream, false))).is_some()
    }

    /// A receiver's other streams may still hold the last pieces, so its channels fail after them.
    pub fn remove_stream(&self, number: usize, cause: Disconnect) {
        let mut state = self.lock();
        state.streams.get_mut(number).map(Option::take);
        let is_last = !state.has_streams();
        drop(state);
        if is_last || self.direction == Direction::Send {
            self.fail(cause);
        }
        self.changed.notify_all();
    }

    pub fn fail(&self, cause: Disconnect) {
        let cause = self.failure.get_or_init(|| cause);
        self.is_closing.store(true, Ordering::Release);
        let state = self.lock();
        state.channels.values().for_each(|channel| channel.fail(Failure::Lost(cause.clone())));
        state.streams.iter().flatten().for_each(|(stream, _)| stream.abort());
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Returns once the peer has every piece that was sent, is gone, or has taken none for a while.
    pub fn close(&self) {
        self.is_closing.store(true, Ordering::Release);
        if !self.wait(Instant::now(), PathState::has_streams) {
            self.fail(Disconnect::Closed);
        }
    }

    /// The same, but the path stays open. The peer has had its time `since` then.
    pub fn flush(&self, since: Instant) {
        self.wait(since, |state| state.pacer.in_flight() > 0 && state.has_streams());
    }

    /// Returns false if it gives up.
    fn wait(&self, mut since: Instant, is_pending: impl Fn(&PathState) -> bool) -> bool {
        self.is_flushing.store(true, Ordering::Release);
        let mut state = self.lock();
        state.streams.iter().flatten().for_each(|(stream, _)| stream.wake());
        while is_pending(&state) {
            let (before, left) = (state.pacer.in_flight(), LINGER.saturating_sub(since.elapsed()));
            if left.is_zero() {
                return false;
            }
            let woken = self.changed.wait_timeout(state, left);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
            if state.pacer.in_flight() < before {
                since = Instant::now();
            }
        }
        true
    }

    /// A stream has had all its pieces acknowledged, and ends as [`Self::close`] asked.
    pub fn retire_stream(&self, number: usize) {
        self.lock().streams.get_mut(number).map(Option::take);
        self.changed.notify_all();
    }

    /// `is_done` if that leaves a busy stream nothing to wait for.
    pub fn acknowledged(&self, load: Load, is_done: bool) {
        let mut state = self.lock();
        if state.pacer.acknowledged(load, is_done, self.clock.elapsed()) {
            let round_trip = state.round_trip().unwrap_or_default();
            state.pacer.adapt(round_trip);
            if state.dialed < state.pacer.streams() {
                wake(&self.resources.waker);
            }
        }
        if self.is_flushing.load(Ordering::Acquire) {
            self.changed.notify_all();
        }
    }

    pub fn estimate(&self) -> PathEstimate {
        let state = self.lock();
        PathEstimate { rate: state.pacer.rate(), round_trip: state.round_trip() }
    }
}

impl PathState {
    fn has_streams(&self) -> bool {
        self.streams.iter().any(Option::is_some)
    }

    fn round_trip(&self) -> Option<Duration> {
        self.streams.iter().flatten().filter_map(|(stream, _)| stream.estimate().round_trip).min()
    }

    /// The next piece for a stream, in its thread's turn. With none, it is woken once there is one.
    /// With no room it waits for its socket instead, and the others are woken in its place.
    pub fn next_piece(
        &mut self,
        stream: usize,
        has_room: bool,
    ) -> Option<(Arc<ChannelState>, Piece, Region)> {
        let next = has_room.then(|| self.take_piece(stream, usize::MAX)).flatten();
        self.set_idle(stream, has_room && next.is_none());
        next
    }

    /// The same outside a turn. The stream stays idle, or nothing would wake it for the next piece.
    pub fn take_piece(
        &mut self,
        stream: usize,
        max_len: usize,
    ) -> Option<(Arc<ChannelState>, Piece, Region)> {
        let may_send = stream < self.pacer.streams() && self.pacer.has_room();
        let next = may_send.then(|| self.scheduler.next(max_len)).flatten();
        next.inspect(|(_, piece, _)| self.pacer.sent(piece.len()))
    }

    /// Likewise for a receiver: a channel that has a piece to be copied.
    pub fn next_delivery(&mut self, stream: usize) -> Option<Arc<ChannelState>> {
        self.set_idle(stream, self.deliveries.is_empty());
        self.deliveries.pop_front()
    }

    fn set_idle(&mut self, stream: usize, to: bool) {
        if let Some(Some((_, is_idle))) = self.streams.get_mut(stream) {
            *is_idle = to;
        }
    }

    fn take_idle_stream(&mut self) -> Option<LinkHandle> {
        let may_send = self.scheduler.has_work() && self.pacer.has_room();
        let is_idle = |stream: &&mut (_, bool)| stream.1;
        let (stream, is_idle) = if may_send {
            self.streams.iter_mut().take(self.pacer.streams()).flatten().find(is_idle)?
        } else {
            // The sender fills the streams from the first on.
            self.deliveries
                .front()
                .and_then(|_| self.streams.iter_mut().flatten().rfind(is_idle))?
        };
        *is_idle = false;
        Some(stream.clone())
    }
}
