//! The channels that have been opened to an endpoint's listeners, and not accepted yet.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::frame::Frame;
use super::path::Path;
use super::state::ChannelState;
use crate::sync::lock;

/// Far more than NCCL opens to one listener.
const MAX_WAITING: usize = 1024;

type Waiting = (Arc<Path>, Arc<ChannelState>);

#[derive(Debug, Default)]
pub struct Backlogs {
    /// By listener. Each with whether it has an RDMA port.
    listeners: Mutex<HashMap<u64, (bool, VecDeque<Waiting>)>>,
    last_listener: AtomicU64,
}

impl Backlogs {
    /// Returns the new listener's number.
    pub fn open(&self, has_rdma: bool) -> u64 {
        let listener = self.last_listener.fetch_add(1, Ordering::Relaxed) + 1;
        lock(&self.listeners).insert(listener, (has_rdma, VecDeque::new()));
        listener
    }

    pub fn close(&self, listener: u64) {
        let waiting =
            lock(&self.listeners).remove(&listener).into_iter().flat_map(|(_, waiting)| waiting);
        waiting.for_each(|(path, state)| path.close_channel(&state, 0));
    }

    /// Answers a dialer.
    pub fn admit(&self, path: &Arc<Path>, channel: u64, listener: u64, peer_has_rdma: bool) {
        let mut listeners = lock(&self.listeners);
        let backlog =
            listeners.get_mut(&listener).filter(|(_, waiting)| waiting.len() < MAX_WAITING);
        let answer = backlog.map_or(Frame::Close { messages: 0 }, |(has_rdma, waiting)| {
            let state = path.open_channel(Some(channel));
            state.peer_has_rdma.get_or_init(|| peer_has_rdma);
            waiting.push_back((Arc::clone(path), state));
            Frame::Opened { has_rdma: *has_rdma }
        });
        path.send(channel, answer, Vec::new());
    }

    pub fn next(&self, listener: u64) -> Option<Waiting> {
        lock(&self.listeners).get_mut(&listener)?.1.pop_front()
    }
}
