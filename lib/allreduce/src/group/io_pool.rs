//! The I/O threads of all groups on one NIC. A thread lasts while any group has a driver on it.

use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Weak};

use mio::event::Event;
use mio::{Events, Poll, Token, Waker};
use sumcast_fabric::sync::lock;

use super::io_thread::{IoConfig, IoDriver, ShardLink};
use super::replay::ReplayBuffer;
use super::shared::{IoWaker, Shared, Signal};
use crate::polling_thread::{PollingThread, ThreadShared, WAKER};

/// The pool grows past this only for a group that needs more by itself.
const SHARED_THREADS: usize = 8;
/// More than any driver has links.
const TOKENS_PER_DRIVER: usize = 1 << 24;
/// Events, and drivers with work, that a round has room for from the start.
const ROUND: usize = 1024;

#[derive(Debug, Default)]
pub struct IoPool(Mutex<Vec<Weak<PollingThread<ThreadState>>>>);

/// One plan's work on the I/O threads. Once dropped, nothing touches the caller's memory.
#[derive(Debug)]
pub struct IoThreads {
    shared: Arc<Shared>,
    threads: Vec<Assignment>,
}

/// A driver's place on a thread. Once it is dropped, the driver and its links are gone.
#[derive(Debug)]
pub struct Assignment {
    thread: Arc<PollingThread<ThreadState>>,
    driver: Option<usize>,
}

#[derive(Debug)]
struct ThreadState {
    drivers: BTreeMap<usize, IoDriver>,
    added: usize,
    /// The drivers that get a turn at the end of this round.
    active: Vec<usize>,
}

impl IoPool {
    /// Places on `count` different threads, those with the fewest drivers. `most` are worth having.
    pub fn assign(&self, count: usize, most: usize) -> io::Result<Vec<Assignment>> {
        let mut pool = lock(&self.0);
        pool.retain(|thread| thread.upgrade().is_some_and(|thread| !thread.is_finished()));
        let mut threads = Vec::from_iter(pool.iter().filter_map(Weak::upgrade));
        let wanted = (threads.len() + count).min(most.min(SHARED_THREADS)).max(count);
        while threads.len() < wanted {
            let state = ThreadState {
                drivers: BTreeMap::new(),
                added: 0,
                active: Vec::with_capacity(ROUND),
            };
            let thread = Arc::new(PollingThread::start("sumcast-io", state, run)?);
            pool.push(Arc::downgrade(&thread));
            threads.push(thread);
        }
        threads.sort_by_cached_key(Arc::strong_count);
        Ok(threads
            .into_iter()
            .take(count)
            .map(|thread| Assignment { thread, driver: None })
            .collect())
    }
}

impl IoThreads {
    pub fn start(
        shared: &Arc<Shared>,
        replay: &Arc<ReplayBuffer>,
        links: Vec<ShardLink>,
        threads: Vec<Assignment>,
        config: IoConfig,
    ) -> io::Result<Self> {
        let wakers = Vec::from_iter(threads.iter().map(|thread| IoWaker::new(thread.waker())));
        let drivers = IoDriver::for_plan(shared, replay, links, &wakers, config)?;
        shared.lock().io_threads = wakers.clone();
        let mut started = Self { shared: Arc::clone(shared), threads };
        for ((thread, driver), waker) in started.threads.iter_mut().zip(drivers).zip(wakers) {
            thread.start(driver)?;
            waker.wake();
        }
        Ok(started)
    }
}

impl Drop for IoThreads {
    fn drop(&mut self) {
        // This cuts short the turns that are under way.
        self.shared.lock().io_threads.clear();
        self.threads.clear();
        self.shared.lock().signals.retain(|signal| !matches!(signal, Signal::ShardEnded(..)));
    }
}

impl Assignment {
    fn waker(&self) -> Arc<Waker> {
        Arc::clone(&self.thread.shared.waker)
    }

    fn start(&mut self, mut driver: IoDriver) -> io::Result<()> {
        // Registering raises events, which must find the driver in place: hence under the lock.
        let mut state = self.thread.shared.lock_fairly();
        state.added += 1;
        let number = state.added;
        driver.register(&self.thread.shared.registry, Token(number * TOKENS_PER_DRIVER))?;
        state.drivers.insert(number, driver);
        self.driver = Some(number);
        Ok(())
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        // The thread runs a driver only while it holds this lock.
        let take = |number| self.thread.shared.lock_fairly().drivers.remove(&number);
        drop(self.driver.and_then(take));
    }
}

fn run(shared: &ThreadShared<ThreadState>, mut poll: Poll) {
    if let Err(cause) = work(shared, &mut poll) {
        shared.lock_fairly().drivers.values().for_each(|driver| driver.crash(&cause));
    }
}

fn work(shared: &ThreadShared<ThreadState>, poll: &mut Poll) -> io::Result<()> {
    let (mut events, mut is_busy) = (Events::with_capacity(ROUND), false);
    while shared.wait(poll, &mut events, is_busy)? {
        events.iter().for_each(|event| shared.lock_fairly().handle(event));
        is_busy = shared.lock_fairly().end_round();
    }
    Ok(())
}

impl ThreadState {
    fn handle(&mut self, event: &Event) {
        let Self { drivers, active, .. } = self;
        let mut activate = |number| {
            if !active.contains(&number) {
                active.push(number);
            }
        };
        let Token(token) = event.token();
        if event.token() == WAKER {
            let woken = drivers.iter().filter(|(_, driver)| driver.take_wake_up());
            return woken.for_each(|(&number, _)| activate(number));
        }
        let (number, link) = (token / TOKENS_PER_DRIVER, token % TOKENS_PER_DRIVER);
        activate(number);
        step(drivers, number, |driver| {
            driver.handle(link, event);
            Ok(())
        });
    }

    /// Returns whether any driver wants another turn at once.
    fn end_round(&mut self) -> bool {
        self.active.retain(|&number| step(&mut self.drivers, number, IoDriver::turn) == Some(true));
        !self.active.is_empty()
    }
}

/// A driver that fails ends its own group, and no other.
fn step<T>(
    drivers: &mut BTreeMap<usize, IoDriver>,
    number: usize,
    work: impl FnOnce(&mut IoDriver) -> io::Result<T>,
) -> Option<T> {
    let driver = drivers.get_mut(&number)?;
    let outcome = catch_unwind(AssertUnwindSafe(|| work(driver)));
    let outcome = outcome.unwrap_or_else(|_| Err(io::Error::other("its thread panicked")));
    outcome.inspect_err(|cause| drivers.remove(&number).iter().for_each(|it| it.crash(cause))).ok()
}
