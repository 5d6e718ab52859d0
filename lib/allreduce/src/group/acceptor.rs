//! Answers a rank's listener between `listen` and `connect`, so that its peers can tell a late rank
//! from a dead or frozen one.

use std::io;
use std::sync::mpsc::{Receiver, channel};

use mio::Waker;

use super::role::RankEventLoop;
use crate::dial::{ConnectionId, Event, Listener};
use sumcast_fabric::sync::{Thread, wake};

#[derive(Debug)]
pub struct Acceptor {
    /// Joined before the waker closes, which would take back the event that stops it.
    _thread: Thread,
    waker: Option<Waker>,
    pending: Receiver<io::Result<PendingConnections>>,
}

/// The connections so far, and what was said on them.
#[derive(Debug)]
pub struct PendingConnections {
    pub event_loop: RankEventLoop,
    pub messages: Vec<(ConnectionId, Vec<u8>)>,
}

impl Acceptor {
    pub fn start(listener: Listener) -> io::Result<Self> {
        let (event_loop, waker) = RankEventLoop::new(Some(listener))?;
        let (sender, pending) = channel();
        let thread =
            Thread::spawn("sumcast-accept", move || drop(sender.send(attend(event_loop))))?;
        Ok(Self { _thread: thread, waker: Some(waker), pending })
    }

    /// Returns the waker of the pending connections's event loop too.
    pub fn relieve(mut self) -> io::Result<(PendingConnections, Waker)> {
        let waker = self.waker.take().ok_or(io::ErrorKind::BrokenPipe)?;
        wake(&waker);
        Ok((self.pending.recv().map_err(io::Error::other)??, waker))
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.waker.iter().for_each(wake);
    }
}

fn attend(mut event_loop: RankEventLoop) -> io::Result<PendingConnections> {
    let mut messages = Vec::new();
    loop {
        match event_loop.next(None)? {
            Event::Message(line, _, message) => {
                event_loop.keep_alive(line);
                messages.push((line, message));
            }
            Event::Disconnect(gone, ..) => messages.retain(|&(line, _)| line != gone),
            Event::Idle => return Ok(PendingConnections { event_loop, messages }),
        }
    }
}
