//! Accepts a rank's connections between `listen` and `connect`, so that its peers can tell a late
//! rank from a dead or frozen one.

use std::io;
use std::sync::mpsc::{Receiver, channel};

use mio::Waker;
use sumcast_fabric::connection::{Event, Listener};
use sumcast_fabric::sync::{Thread, wake};

use super::role::{RankEventLoop, Role};

#[derive(Debug)]
pub struct Acceptor {
    /// Joined before the waker closes, which would take back the event that stops it.
    _thread: Thread,
    waker: Option<Waker>,
    pending: Receiver<io::Result<PendingConnections>>,
}

/// The connections so far, with their messages, and the latest caller that was refused.
#[derive(Debug)]
pub struct PendingConnections {
    pub event_loop: RankEventLoop,
    pub events: Vec<Event<Role>>,
}

impl Acceptor {
    pub fn start(listener: Listener) -> io::Result<Self> {
        let (event_loop, waker) = RankEventLoop::new(Some(listener))?;
        let (sender, pending) = channel();
        let thread =
            Thread::spawn("sumcast-accept", move || drop(sender.send(accept(event_loop))))?;
        Ok(Self { _thread: thread, waker: Some(waker), pending })
    }

    /// Returns the waker of the event loop too.
    pub fn stop(mut self) -> io::Result<(PendingConnections, Waker)> {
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

fn accept(mut event_loop: RankEventLoop) -> io::Result<PendingConnections> {
    let mut events = Vec::new();
    loop {
        match event_loop.next(None)? {
            event @ Event::Message(id, ..) => {
                event_loop.keep_alive(id);
                events.push(event);
            }
            Event::Disconnected(gone, ..) => {
                events.retain(|event| !matches!(event, Event::Message(id, ..) if *id == gone));
            }
            event @ Event::Refused(..) => {
                events.retain(|event| !matches!(event, Event::Refused(..)));
                events.push(event);
            }
            Event::Idle => return Ok(PendingConnections { event_loop, events }),
        }
    }
}
