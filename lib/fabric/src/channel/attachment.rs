//! A channel's place on its path.

use std::sync::{Arc, Weak};

use super::Direction;
use super::endpoint::{Outgoing, Running};
use super::frame::Frame;
use super::path::Path;
use super::state::ChannelState;
use super::stream::SMALL;
use crate::Region;

/// Dropping it closes the channel.
#[derive(Debug)]
pub struct Attachment {
    pub state: Arc<ChannelState>,
    pub path: Arc<Path>,
    owner: Owner,
}

/// What keeps the path's threads running.
#[derive(Debug)]
pub(super) enum Owner {
    Sender(Arc<Outgoing>),
    Receiver { _endpoint: Arc<Running> },
}

impl Attachment {
    pub(super) fn new(path: Arc<Path>, state: Arc<ChannelState>, owner: Owner) -> Self {
        Self { state, path, owner }
    }

    /// Starts the channel's next message over TCP.
    pub fn start(&self, request: usize, region: Region) {
        let Self { state, path, owner } = self;
        state.start(request);
        if path.direction == Direction::Receive {
            return path.post_receive(state, region);
        }
        if let Owner::Sender(outgoing) = owner
            && region.len() <= SMALL
            && let Some(stream) = outgoing.route.first_stream.get().and_then(Weak::upgrade)
        {
            path.lock().scheduler.push(state.id, region);
            stream.try_send_small();
            path.update(|_| ());
        } else {
            path.update(|path| path.scheduler.push(state.id, region));
        }
    }

    pub fn send(&self, frame: Frame) {
        self.path.send(self.state.id, frame, Vec::new());
    }

    /// Tells the peer how many messages were finished. The state must have been cancelled.
    pub fn close(&self, messages: u64) {
        self.path.close_channel(&self.state, messages);
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.state.cancel();
        self.close(0);
    }
}
