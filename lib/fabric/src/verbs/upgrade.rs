//! Turns a TCP connection between trusted peers into an RDMA one, if both ends can.
//!
//! The ends make queue pairs, connect them and try them, and swap the outcome of each step, so they
//! always agree. Those calls pin memory and wait for ARP, hence a thread of its own.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::pipe::{Ends, Pipe};
use super::{Class, Connection, Domain, Options};

/// Leaves room for two retries at NCCL's default timeout.
const TRIAL: Duration = Duration::from_secs(10);
const STACK: usize = 512 << 10;

#[derive(Clone, Copy, Debug)]
pub enum Side {
    /// Chooses the class and the number of queue pairs.
    Dialling(Class),
    Accepting,
}

#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub side: Side,
    /// The connection fails when the peer's NIC is silent for this long.
    pub patience: Duration,
    /// Whether its owner waits for events, or only ever polls.
    pub sleeps: bool,
}

/// A connection that is ready for data.
#[derive(Debug)]
pub enum Carrier {
    /// With the reason, if RDMA was tried.
    Tcp(TcpStream, Option<String>),
    Verbs(Established),
}

#[derive(Debug)]
pub struct Established(pub(crate) Box<Connection>);

/// An upgrade under way. Dropping it breaks it off, and joins its thread.
#[derive(Debug)]
pub struct Upgrade {
    stream: Weak<TcpStream>,
    thread: Option<JoinHandle<()>>,
}

/// A step's failure on either side, which leaves the stream fit for data.
type Agreed<T> = Result<T, String>;

impl Carrier {
    pub fn is_verbs(&self) -> bool {
        matches!(self, Self::Verbs(_))
    }

    /// The most headers that a link over it gives out before their payloads.
    pub fn lookahead(&self) -> usize {
        if self.is_verbs() { super::WINDOW } else { 1 }
    }

    /// Why an upgrade left the connection on TCP.
    pub fn fallback_reason(&self) -> Option<&str> {
        match self {
            Self::Tcp(_, cause) => cause.as_deref(),
            Self::Verbs(_) => None,
        }
    }
}

impl Upgrade {
    /// Both ends must start one. `prepare` gives the domain, with its memory registered, and
    /// `finish` gets the outcome.
    pub fn start(
        stream: TcpStream,
        terms: Terms,
        prepare: impl FnOnce() -> io::Result<Domain> + Send + 'static,
        finish: impl FnOnce(io::Result<Carrier>) + Send + 'static,
    ) -> io::Result<Self> {
        let shared = Arc::new(stream);
        let stream = Arc::downgrade(&shared);
        let work = move || {
            let agreed = negotiate(&shared, terms, prepare);
            // Only `drop` can hold the other reference.
            let Ok(stream) = Arc::try_unwrap(shared) else { return };
            finish(agreed.map(|agreed| match agreed {
                Ok((pipe, domain)) => {
                    let connection = Connection::new(pipe, stream, domain, terms.patience);
                    Carrier::Verbs(Established(Box::new(connection)))
                }
                Err(cause) => Carrier::Tcp(stream, Some(cause)),
            }));
        };
        let builder = thread::Builder::new().name("sumcast-upgrade".into()).stack_size(STACK);
        Ok(Self { stream, thread: Some(builder.spawn(work)?) })
    }

    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Upgrade {
    fn drop(&mut self) {
        // It fails only on a connection that has ended, and a panic has been printed already.
        let _ = self.stream.upgrade().map(|stream| stream.shutdown(Shutdown::Both));
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn negotiate(
    stream: &TcpStream,
    Terms { side, patience, sleeps }: Terms,
    prepare: impl FnOnce() -> io::Result<Domain>,
) -> io::Result<Agreed<(Pipe, Domain)>> {
    let make = |shape: Option<(usize, Class)>| {
        let domain = prepare()?;
        let own = usize::from(domain.port().options.queue_pairs);
        let (count, class) = match side {
            Side::Dialling(class) => (own, class),
            Side::Accepting => {
                shape.ok_or_else(|| io::Error::other("no queue pair was asked for"))?
            }
        };
        let count = count.clamp(1, Options::MAX_QUEUE_PAIRS.into());
        Ok((Pipe::new(&domain, count, class, sleeps)?, domain))
    };
    let endpoints = |made: &Agreed<(Pipe, Domain)>| {
        made.as_ref().map(|(pipe, _)| pipe.ends()).map_err(String::clone)
    };
    let (made, peers): (_, Agreed<Ends>) = match side {
        Side::Dialling(_) => {
            let made = text(make(None));
            send(stream, &endpoints(&made))?;
            (made, receive(stream)?)
        }
        Side::Accepting => {
            let peers: Agreed<Ends> = receive(stream)?;
            let made = peers.clone().and_then(|Ends { endpoints: peers, .. }| {
                text(make(peers.first().map(|first| (peers.len(), first.class))))
            });
            send(stream, &endpoints(&made))?;
            (made, peers)
        }
    };
    let (mut pipe, domain, peers) = match (made, peers) {
        (Ok((pipe, domain)), Ok(peers)) => (pipe, domain, peers),
        (Err(cause), _) | (_, Err(cause)) => return Ok(Err(cause)),
    };
    let mut agreed = agree(stream, pipe.connect(&peers))?;
    if agreed.is_ok() {
        agreed = agree(stream, try_out(&mut pipe, &peers, stream, patience.min(TRIAL)))?;
    }
    Ok(agreed.map(|()| (pipe, domain)))
}

/// Connecting proves nothing on InfiniBand, and only ARP on RoCE.
fn try_out(pipe: &mut Pipe, peer: &Ends, stream: &TcpStream, patience: Duration) -> io::Result<()> {
    pipe.start_trial(peer)?;
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        pipe.collect()?;
        if pipe.awaiting().is_none() {
            return Ok(());
        }
        // With no events asked for, only the end of the stream cuts the pause short.
        if waited >= patience || wait(stream, PollFlags::empty(), PollTimeout::from(1u8))? {
            return Err(pipe.unreachable(&format!("no answer for {patience:?}")));
        }
    }
}

fn agree(stream: &TcpStream, ours: io::Result<()>) -> io::Result<Agreed<()>> {
    let ours = text(ours);
    send(stream, &ours)?;
    Ok(ours.and(receive(stream)?))
}

fn text<T>(outcome: io::Result<T>) -> Agreed<T> {
    outcome.map_err(|cause| cause.to_string())
}

fn send(mut stream: &TcpStream, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let len = u16::try_from(body.len()).map_err(io::Error::other)?;
    let frame = [&len.to_le_bytes()[..], &body].concat();
    transfer(stream, frame.len(), PollFlags::POLLOUT, |done| stream.write(&frame[done..]))
}

fn receive<T: DeserializeOwned>(stream: &TcpStream) -> io::Result<Agreed<T>> {
    let fill = |bytes: &mut [u8]| {
        let mut reader = stream;
        transfer(stream, bytes.len(), PollFlags::POLLIN, |done| reader.read(&mut bytes[done..]))
    };
    let mut len = [0; 2];
    fill(&mut len)?;
    let mut body = vec![0; u16::from_le_bytes(len).into()];
    fill(&mut body)?;
    let message: Agreed<T> = postcard::from_bytes(&body).map_err(io::Error::other)?;
    Ok(message.map_err(|cause| format!("at the peer, {}", cause.replace(char::is_control, "?"))))
}

/// There is no deadline: a peer may be late, and whoever finds it dead drops the upgrade.
fn transfer(
    stream: &TcpStream,
    len: usize,
    ready: PollFlags,
    mut step: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<()> {
    use io::ErrorKind::{Interrupted, UnexpectedEof, WouldBlock};
    let mut done = 0;
    while done < len {
        match step(done) {
            Ok(0) => return Err(io::Error::new(UnexpectedEof, "connection closed")),
            Ok(count) => done += count,
            Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {
                wait(stream, ready, PollTimeout::NONE)?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Returns whether the stream had an event.
fn wait(stream: &TcpStream, events: PollFlags, timeout: PollTimeout) -> io::Result<bool> {
    match poll(&mut [PollFd::new(stream.as_fd(), events)], timeout) {
        Err(nix::errno::Errno::EINTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;
    use crate::socket::tests::stream_of;

    #[test]
    fn upgrades() {
        let refusal = postcard::to_stdvec(&Agreed::<()>::Err("no port".into())).unwrap();
        // One endpoint, whose every field is zero.
        let ends = [&[0, 1][..], &[0; 60]].concat();
        let seeds = [refusal, ends].map(|body| [&[body.len() as u8, 0][..], &body].concat());
        sumcast_fuzz::run(&seeds, 2_000, |input| {
            let message = receive::<Ends>(&stream_of(input));
            if let Ok(Err(cause)) = &message {
                assert!(!cause.contains(char::is_control));
            }
            message.is_ok()
        });
    }
}
