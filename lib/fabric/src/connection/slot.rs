//! What a link, on its owner's thread, shares with the event loop that keeps it alive.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::{Break, Secrets};
use crate::sync::lock;
use crate::{Disconnect, PathEstimate, socket};

const INTEREST: Interest = Interest::READABLE.add(Interest::WRITABLE);

#[derive(Debug)]
pub struct Slot {
    /// The event loop's, and nanoseconds on it.
    clock: Instant,
    heard: AtomicU64,
    /// Anything since the last sweep, and data since the last look for unsent packets.
    has_sent: AtomicBool,
    has_written: AtomicBool,
    /// Spares the link the lock.
    has_news: AtomicBool,
    alert: Arc<Alert>,
    state: Mutex<State>,
}

/// How links wake their event loop.
#[derive(Debug)]
pub(super) struct Alert {
    pub event: EventFd,
    /// Whether a socket has broken.
    pub has_report: AtomicBool,
    /// Whether it is looking for unsent packets already.
    pub is_looking: AtomicBool,
}

impl Alert {
    pub fn new() -> io::Result<Self> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self { event, has_report: false.into(), is_looking: false.into() })
    }

    fn raise(&self) {
        // It fails only if the event loop has 2^64 alerts waiting.
        let _ = self.event.write(1);
    }
}

#[derive(Debug, Default)]
struct State {
    /// The latest, even if it is broken: raising its event is how the owner is woken.
    socket: Option<Arc<TcpStream>>,
    owner: Option<(Arc<Registry>, Token)>,
    news: News,
    report: Option<Break>,
    is_closed: bool,
    estimate: PathEstimate,
}

/// For the link.
#[derive(Debug, Default)]
pub struct News {
    pub socket: Option<(Arc<TcpStream>, Secrets)>,
    pub ping: bool,
    pub end: Option<Disconnect>,
}

/// For the event loop.
pub(super) struct Observation {
    /// None while no thread serves the link, so that it cannot hear.
    pub heard: Option<Duration>,
    pub has_sent: bool,
    pub socket: Option<Arc<TcpStream>>,
    pub report: Option<Break>,
    pub is_closed: bool,
}

/// Reaches a link from any thread.
#[derive(Clone, Debug)]
pub struct LinkHandle(pub(crate) Arc<Slot>);

impl LinkHandle {
    /// Raises the link's event as soon as its socket has room or data.
    pub fn wake(&self) {
        lock(&self.0.state).wake();
    }

    /// Ends the link for its owner, and resets its socket.
    pub fn abort(&self) {
        self.0.end(Disconnect::Closed);
    }

    /// Of the link's own TCP stream, in the direction in which it sends.
    pub fn estimate(&self) -> PathEstimate {
        lock(&self.0.state).estimate
    }
}

/// The link's side.
impl Slot {
    pub fn set_owner(&self, owner: Option<(&Arc<Registry>, Token)>) -> io::Result<()> {
        let mut state = lock(&self.state);
        state.deregister();
        state.owner = owner.map(|(registry, token)| (Arc::clone(registry), token));
        self.note_heard();
        state.register()
    }

    pub fn take_news(&self) -> Option<News> {
        if !self.has_news.load(Ordering::Acquire) {
            return None;
        }
        let mut state = lock(&self.state);
        self.has_news.store(false, Ordering::Relaxed);
        Some(std::mem::take(&mut state.news))
    }

    pub fn note_heard(&self) {
        self.heard.store(self.clock.elapsed().as_nanos() as u64, Ordering::Relaxed);
    }

    pub fn note_sent(&self, is_data: bool) {
        self.has_sent.store(true, Ordering::Relaxed);
        if is_data
            && !self.has_written.swap(true, Ordering::SeqCst)
            && !self.alert.is_looking.swap(true, Ordering::SeqCst)
        {
            self.alert.raise();
        }
    }

    /// Asks for another socket, unless one has replaced this already.
    pub fn report(&self, broken: &TcpStream, cause: Break) {
        let mut state = lock(&self.state);
        if state.socket.as_deref().is_some_and(|socket| std::ptr::eq(socket, broken)) {
            socket::reset(broken);
            state.report = Some(cause);
            self.alert.has_report.store(true, Ordering::Release);
            self.alert.raise();
        }
    }

    pub fn close(&self) {
        let mut state = lock(&self.state);
        // Closing alone would do neither while a forked child holds the descriptor.
        state.deregister();
        let _ = state.socket.take().map(|socket| socket.shutdown(Shutdown::Both));
        (state.owner, state.news, state.is_closed) = (None, News::default(), true);
    }
}

/// The event loop's side.
impl Slot {
    pub(super) fn new(clock: Instant, alert: Arc<Alert>) -> Arc<Self> {
        let (heard, has_sent, has_written, has_news, state) = Default::default();
        Arc::new(Self { clock, heard, has_sent, has_written, has_news, alert, state })
    }

    pub(super) fn observe(&self) -> Observation {
        let mut state = lock(&self.state);
        let heard = Duration::from_nanos(self.heard.load(Ordering::Relaxed));
        Observation {
            heard: state.owner.is_some().then_some(heard),
            has_sent: self.has_sent.swap(false, Ordering::Relaxed),
            socket: state.socket.clone(),
            report: state.report.take(),
            is_closed: state.is_closed,
        }
    }

    pub(super) fn replace(&self, socket: TcpStream, secrets: Secrets) -> io::Result<()> {
        let mut state = lock(&self.state);
        if state.is_closed {
            return Ok(());
        }
        state.deregister();
        let socket = Arc::new(socket);
        state.socket.replace(Arc::clone(&socket)).inspect(|old| socket::reset(old));
        (state.news.socket, state.report) = (Some((socket, secrets)), None);
        self.has_news.store(true, Ordering::Release);
        state.register()
    }

    pub(super) fn reset(&self) {
        lock(&self.state).socket.as_deref().inspect(|socket| socket::reset(socket));
    }

    pub(super) fn take_written(&self) -> bool {
        self.has_written.swap(false, Ordering::SeqCst)
    }

    pub(super) fn socket(&self) -> Option<Arc<TcpStream>> {
        lock(&self.state).socket.clone()
    }

    pub(super) fn ping(&self) {
        self.tell(|news| news.ping = true);
    }

    pub(super) fn end(&self, cause: Disconnect) {
        // The news comes first, so that the link does not take the reset for a passing fault.
        self.tell(|news| _ = news.end.get_or_insert(cause));
        self.reset();
    }

    pub(super) fn set_estimate(&self, estimate: PathEstimate) {
        lock(&self.state).estimate = estimate;
    }

    fn tell(&self, write: impl FnOnce(&mut News)) {
        let mut state = lock(&self.state);
        write(&mut state.news);
        self.has_news.store(true, Ordering::Release);
        state.wake();
    }
}

impl State {
    fn register(&self) -> io::Result<()> {
        self.with_owner(|registry, source, token| registry.register(source, token, INTEREST))
    }

    /// It fails only if the socket was never registered.
    fn deregister(&self) {
        let _ = self.with_owner(|registry, source, _| registry.deregister(source));
    }

    /// Registering again re-arms an edge-triggered event.
    fn wake(&self) {
        let _ =
            self.with_owner(|registry, source, token| registry.reregister(source, token, INTEREST));
    }

    fn with_owner(
        &self,
        call: impl FnOnce(&Registry, &mut SourceFd, Token) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(((registry, token), socket)) = self.owner.as_ref().zip(self.socket.as_ref())
        else {
            return Ok(());
        };
        call(registry, &mut SourceFd(&socket.as_raw_fd()), *token)
    }
}
