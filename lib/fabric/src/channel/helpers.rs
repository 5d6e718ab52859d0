//! The threads that move lanes. They sleep in `epoll`, and exist only while some channel has lanes.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};

use mio::net::TcpStream;
use mio::{Events, Poll, Registry, Token, Waker};

use super::Direction;
use super::data_stream::{DataStream, Progress};
use crate::sync::lock;

const STOP: Token = Token(usize::MAX);

/// Threads that all channels of one interface share, however many peers there are.
#[derive(Debug)]
pub struct Helpers {
    threads: usize,
    pool: Mutex<Weak<ThreadPool>>,
}

impl Helpers {
    /// Starts nothing yet. The peer may choose lanes, so there is always at least one thread.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), pool: Mutex::default() }
    }

    pub(super) fn pool(&self) -> io::Result<Arc<ThreadPool>> {
        let mut shared = lock(&self.pool);
        if let Some(pool) = shared.upgrade() {
            return Ok(pool);
        }
        let helpers = (0..self.threads).map(|_| Helper::start()).collect::<io::Result<_>>()?;
        let pool = Arc::new(ThreadPool { helpers, adopted: Default::default() });
        *shared = Arc::downgrade(&pool);
        Ok(pool)
    }
}

/// Dropping it joins the threads.
#[derive(Debug)]
pub(super) struct ThreadPool {
    helpers: Vec<Helper>,
    /// Lanes so far, by direction.
    adopted: [AtomicUsize; 2],
}

impl ThreadPool {
    pub fn adopt(
        &self,
        stream: TcpStream,
        direction: Direction,
        progress: Arc<Progress>,
    ) -> io::Result<Arc<DataStream>> {
        // The directions are dealt from opposite halves: a ring is busy in both at once.
        let (side, count) = (direction as usize, self.helpers.len());
        let serial = self.adopted[side].fetch_add(1, Ordering::Relaxed);
        let table = &self.helpers[(serial + side * count / 2) % count].table;
        let token = Token(2 * serial + side);
        let lane =
            Arc::new(DataStream::new(stream, direction, token, Arc::clone(table), progress)?);
        lock(&table.lanes).insert(token, Arc::clone(&lane));
        Ok(lane)
    }
}

/// The lanes of one helper.
#[derive(Debug)]
pub(super) struct StreamTable {
    pub registry: Registry,
    lanes: Mutex<HashMap<Token, Arc<DataStream>>>,
}

impl StreamTable {
    pub fn remove(&self, token: Token) {
        lock(&self.lanes).remove(&token);
    }
}

#[derive(Debug)]
struct Helper {
    table: Arc<StreamTable>,
    stop: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Helper {
    fn start() -> io::Result<Self> {
        let poll = Poll::new()?;
        let stop = Waker::new(poll.registry(), STOP)?;
        let registry = poll.registry().try_clone()?;
        let table = Arc::new(StreamTable { registry, lanes: Mutex::default() });
        let served = Arc::clone(&table);
        let thread = thread::Builder::new().name("sumcast-net".into());
        Ok(Self { table, stop, thread: Some(thread.spawn(move || serve(poll, &served))?) })
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if let (Ok(()), Some(thread)) = (self.stop.wake(), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

fn serve(mut poll: Poll, table: &StreamTable) {
    let mut events = Events::with_capacity(64);
    loop {
        match poll.poll(&mut events, None) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => {
                let failure = || io::Error::other(format!("a helper thread failed: {error}"));
                return lock(&table.lanes).values().for_each(|lane| lane.report(Err(failure())));
            }
        }
        for event in &events {
            if event.token() == STOP {
                return;
            }
            let lane = lock(&table.lanes).get(&event.token()).cloned();
            if let Some(lane) = lane {
                lane.take_turn();
            }
        }
    }
}
