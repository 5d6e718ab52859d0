//! An endpoint's control thread: it dials and accepts streams, and keeps them alive.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use mio::Waker;
use serde::{Deserialize, Serialize};

use super::backlog::Backlogs;
use super::path::{Buffers, Path};
use super::stream::Stream;
use super::workers::Workers;
use super::{Direction, MAX_STREAMS};
use crate::Disconnect;
use crate::connection::{ConnectionId, Dial, Event, EventLoop};
use crate::message::{decode, encode};
use crate::sync::{lock, wake};

/// What an endpoint's callers and workers share with its control thread.
#[derive(Debug)]
pub struct Shared {
    pub backlogs: Arc<Backlogs>,
    pub buffers: Arc<Buffers>,
    pub is_stopping: AtomicBool,
    pub waker: Waker,
    pub new_paths: Mutex<Vec<Arc<Route>>>,
}

/// A path, with what its sender needs in order to add streams.
#[derive(Debug)]
pub struct Route {
    pub path: Arc<Path>,
    /// Random. It tells the receiver which streams belong together.
    pub id: u64,
    pub dial: Dial,
    pub first_stream: OnceLock<Weak<Stream>>,
}

/// The first message on a stream. The receiver answers with the same.
#[derive(Debug, Serialize, Deserialize)]
struct Greeting {
    path: u64,
    stream: usize,
}

pub struct Control {
    /// First, so that the streams say goodbye before the event loop resets them.
    workers: Workers,
    event_loop: EventLoop<()>,
    shared: Arc<Shared>,
    outgoing: Vec<Weak<Route>>,
    incoming: HashMap<u64, Weak<Path>>,
    /// The streams that have been dialed and not answered.
    dialing: HashMap<ConnectionId, (Weak<Route>, usize)>,
}

impl Control {
    pub fn new(event_loop: EventLoop<()>, shared: Arc<Shared>, threads: usize) -> Self {
        let own = Arc::clone(&shared);
        let after_turn = move |stream: &Stream| {
            if stream.path.direction == Direction::Send && stream.path.needs_stream() {
                wake(&own.waker);
            }
        };
        let (outgoing, incoming, dialing) = Default::default();
        let workers = Workers::new(threads, Arc::new(after_turn));
        Self { workers, event_loop, shared, outgoing, incoming, dialing }
    }

    pub fn run(mut self) {
        if let Err(cause) = self.serve() {
            tracing::error!("the net table cannot wait for its peers: {cause}");
            let routes = self.outgoing.iter().filter_map(Weak::upgrade);
            routes.for_each(|route| route.path.fail(Disconnect::local(&cause)));
        }
    }

    fn serve(&mut self) -> io::Result<()> {
        while !self.shared.is_stopping.load(Ordering::Acquire) {
            match self.event_loop.next(None)? {
                Event::Message(id, (), message) => {
                    match (self.dialing.remove(&id), decode(&message)) {
                        (Some((route, number)), _) => self.connected(id, &route, number),
                        (None, Ok(greeting)) => self.accept(id, &greeting),
                        (None, Err(_)) => self.event_loop.close(id),
                    }
                }
                Event::Disconnected(id, (), cause) => {
                    // A path does without a further stream that it cannot have.
                    if let Some((route, 0)) = self.dialing.remove(&id) {
                        route.upgrade().inspect(|route| route.path.fail(cause));
                    }
                }
                Event::Refused(peer, cause) => tracing::debug!("net caller {peer}: {cause}"),
                Event::Idle => self.dial_streams(),
            }
        }
        Ok(())
    }

    fn dial_streams(&mut self) {
        self.outgoing.retain(|route| route.strong_count() > 0);
        self.outgoing
            .extend(lock(&self.shared.new_paths).drain(..).map(|route| Arc::downgrade(&route)));
        for route in self.outgoing.iter().filter_map(Weak::upgrade) {
            while let Some(stream) = route.path.take_needed_stream() {
                let dial = &route.dial;
                tracing::debug!("dialing stream {stream} to {}", dial.address);
                let id =
                    self.event_loop.dial(dial.clone(), (), &Greeting { path: route.id, stream });
                self.event_loop.keep_alive(id);
                self.dialing.insert(id, (Arc::downgrade(&route), stream));
            }
        }
    }

    fn connected(&mut self, id: ConnectionId, route: &Weak<Route>, number: usize) {
        let Some(route) = route.upgrade() else { return self.event_loop.close(id) };
        if let Some(stream) =
            self.start_stream(id, &route.path, number, None).filter(|_| number == 0)
        {
            route.first_stream.get_or_init(|| Arc::downgrade(&stream));
        }
    }

    fn accept(&mut self, id: ConnectionId, greeting: &Greeting) {
        self.incoming.retain(|_, path| path.strong_count() > 0);
        let known = self.incoming.get(&greeting.path).and_then(Weak::upgrade);
        let path = match (known, greeting.stream, self.event_loop.peer(id)) {
            (Some(path), 1..MAX_STREAMS, _) => path,
            (None, 0, Some((peer, _))) => {
                Arc::new(Path::new(peer, Direction::Receive, &self.shared.buffers, 1..=1))
            }
            _ => return self.event_loop.close(id),
        };
        self.incoming.insert(greeting.path, Arc::downgrade(&path));
        self.start_stream(id, &path, greeting.stream, Some(greeting));
    }

    fn start_stream(
        &mut self,
        id: ConnectionId,
        path: &Arc<Path>,
        number: usize,
        answer: Option<&Greeting>,
    ) -> Option<Arc<Stream>> {
        let mut link = self.event_loop.detach(id).ok()?.into_tcp()?;
        path.add_stream(number, link.handle()).then_some(())?;
        // Only now, or the path could end without waiting for this stream's pieces.
        answer.into_iter().for_each(|greeting| link.send_message(encode(greeting)));
        let backlogs = Arc::clone(&self.shared.backlogs);
        let stream = Arc::new(Stream::new(Arc::clone(path), number, link, backlogs));
        self.workers.adopt(&stream).map_err(|cause| stream.fail(Disconnect::local(cause))).ok()?;
        Some(stream)
    }
}
