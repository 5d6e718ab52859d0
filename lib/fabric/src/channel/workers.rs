//! The threads that serve an endpoint's streams. They start as streams come, and sleep in `epoll`.

use std::collections::HashMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use mio::{Events, Poll, Registry, Token, Waker};

use super::coder::Coder;
use super::stream::{Stream, Turn};
use super::{Compression, Direction};
use crate::Disconnect;
use crate::sync::{self, Thread, lock};

const STOP: Token = Token(0);

/// Dropping it joins the threads, and closes the streams.
pub struct Workers {
    most: usize,
    workers: Vec<Worker>,
    last_token: usize,
    compression: Compression,
}

struct Worker {
    shared: Arc<Shared>,
    /// Joined before the waker closes, which would take back the event that stops it.
    _thread: Thread,
    stop: Waker,
}

struct Shared {
    registry: Arc<Registry>,
    streams: Mutex<HashMap<Token, Arc<Stream>>>,
}

impl Workers {
    pub fn new(most: usize, compression: Compression) -> Self {
        Self { most, workers: Vec::new(), last_token: STOP.0, compression }
    }

    /// Gives the stream to the thread with the fewest, or to a new one.
    pub fn adopt(&mut self, stream: &Arc<Stream>) -> io::Result<()> {
        let load = |worker: &Worker| lock(&worker.shared.streams).len();
        if self.workers.len() < self.most && self.workers.iter().all(|worker| load(worker) > 0) {
            match Worker::start(self.compression) {
                Ok(worker) => self.workers.push(worker),
                Err(cause) if self.workers.is_empty() => return Err(cause),
                Err(cause) => {
                    tracing::debug!("the net table does without a further thread: {cause}")
                }
            }
        }
        // A ring is busy in both directions at once, so they fill the threads from opposite ends.
        let idlest = match stream.path.direction {
            Direction::Send => self.workers.iter().min_by_key(|worker| load(worker)),
            Direction::Receive => self.workers.iter().rev().min_by_key(|worker| load(worker)),
        };
        let Shared { registry, streams } = &*idlest.ok_or(io::ErrorKind::NotFound)?.shared;
        self.last_token += 1;
        let token = Token(self.last_token);
        // Registering raises an event, which must find the stream in place.
        lock(streams).insert(token, Arc::clone(stream));
        let registered =
            stream.with_link(|link| link.register(registry, token, super::MAX_REQUESTS));
        registered.transpose().map(drop).inspect_err(|_| drop(lock(streams).remove(&token)))
    }
}

impl Worker {
    fn start(compression: Compression) -> io::Result<Self> {
        let (poll, coder) = (Poll::new()?, Coder::new(compression)?);
        let (registry, stop) = (poll.registry().try_clone()?, Waker::new(poll.registry(), STOP)?);
        let shared = Arc::new(Shared { registry: Arc::new(registry), streams: Mutex::default() });
        let own = Arc::clone(&shared);
        let thread = Thread::spawn("sumcast-net", move || {
            let cause = match catch_unwind(AssertUnwindSafe(|| own.work(poll, coder))) {
                Ok(Ok(())) => Disconnect::Closed,
                Ok(Err(cause)) => {
                    Disconnect::local(format_args!("a worker thread failed: {cause}"))
                }
                Err(_) => Disconnect::local("a worker thread panicked"),
            };
            let streams = std::mem::take(&mut *lock(&own.streams));
            streams.values().for_each(|stream| stream.fail(cause.clone()));
        })?;
        Ok(Self { shared, _thread: thread, stop })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        sync::wake(&self.stop);
    }
}

impl Shared {
    fn work(&self, mut poll: Poll, mut coder: Coder) -> io::Result<()> {
        let (mut events, mut busy) = (Events::with_capacity(64), Vec::with_capacity(64));
        let mut serve = |token: Token, event: Option<&mio::event::Event>| {
            let Some(stream) = lock(&self.streams).get(&token).cloned() else { return false };
            let turn = stream.serve(event, &mut coder);
            if turn == Turn::Ended {
                lock(&self.streams).remove(&token);
            }
            turn == Turn::Again
        };
        loop {
            sync::wait_or_look(&mut poll, &mut events, !busy.is_empty())?;
            let has_event = |token| events.iter().any(|event| event.token() == token);
            busy.retain(|&token| !has_event(token) && serve(token, None));
            for event in &events {
                if event.token() == STOP {
                    return Ok(());
                }
                busy.extend(serve(event.token(), Some(event)).then_some(event.token()));
            }
        }
    }
}
