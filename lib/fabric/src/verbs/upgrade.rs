//! Sets up an RDMA connection between peers that share a TCP link, if both can.
//!
//! The ends make queue pairs, connect them and try them, and swap the outcome of each step, so they
//! always agree. Those calls pin memory and wait for ARP, so they need a thread of their own.

use std::io;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::pipe::{Ends, Pipe};
use super::{Class, Connection, Domain, Options};
use crate::Disconnect;
use crate::message::{Text, decode, encode};

/// Leaves room for two retries at NCCL's default timeout.
const TRIAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub enum Side {
    /// Chooses the class and the number of queue pairs.
    Dialing(Class),
    Accepting,
}

#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub side: Side,
    /// The connection fails when the peer's NIC is silent for this long.
    pub timeout: Duration,
    /// Whether its owner waits for events, or only ever polls.
    pub sleeps: bool,
}

/// Ordered messages to and from the peer.
pub trait Signaling {
    fn send(&mut self, message: Vec<u8>);
    /// There is no deadline: a peer may be late, and the link finds out if it is dead.
    fn receive(&mut self) -> Result<Vec<u8>, Disconnect>;
    /// Waits for at most a millisecond.
    fn pause(&mut self) -> Result<(), Disconnect>;
}

/// A step's failure on either side, after which both go on over TCP.
pub type Agreed<T> = Result<T, Text>;

/// Both ends must call it. `prepare` gives the domain, with its memory registered.
pub fn negotiate(
    peer: &mut impl Signaling,
    Terms { side, timeout, sleeps }: Terms,
    prepare: impl FnOnce() -> io::Result<Domain>,
) -> Result<Agreed<Box<Connection>>, Disconnect> {
    let make = |shape: Option<(usize, Class)>| {
        let domain = prepare()?;
        let own = usize::from(domain.port().options.queue_pairs);
        let (count, class) = match side {
            Side::Dialing(class) => (own, class),
            Side::Accepting => {
                shape.ok_or_else(|| io::Error::other("no queue pair was asked for"))?
            }
        };
        let count = count.clamp(1, Options::MAX_QUEUE_PAIRS.into());
        Ok((Pipe::new(&domain, count, class, sleeps)?, domain))
    };
    let endpoints = |made: &Agreed<(Pipe, Domain)>| {
        made.as_ref().map(|(pipe, _)| pipe.ends()).map_err(Text::clone)
    };
    let (made, peers): (_, Agreed<Ends>) = match side {
        Side::Dialing(_) => {
            let made = text(make(None));
            send(peer, &endpoints(&made));
            (made, receive(peer)?)
        }
        Side::Accepting => {
            let peers: Agreed<Ends> = receive(peer)?;
            let made = peers.clone().and_then(|Ends { endpoints: peers, .. }| {
                text(make(peers.first().map(|first| (peers.len(), first.class))))
            });
            send(peer, &endpoints(&made));
            (made, peers)
        }
    };
    let (mut pipe, domain, peers) = match (made, peers) {
        (Ok((pipe, domain)), Ok(peers)) => (pipe, domain, peers),
        (Err(cause), _) | (_, Err(cause)) => return Ok(Err(cause)),
    };
    let mut agreed = agree(peer, pipe.connect(&peers))?;
    if agreed.is_ok() {
        let trial = try_out(&mut pipe, &peers, peer, timeout.min(TRIAL));
        agreed = agree(peer, trial)?;
    }
    Ok(agreed.map(|()| Box::new(Connection::new(pipe, domain, timeout))))
}

/// Connecting proves nothing on InfiniBand, and only ARP on RoCE.
fn try_out(
    pipe: &mut Pipe,
    ends: &Ends,
    peer: &mut impl Signaling,
    timeout: Duration,
) -> io::Result<()> {
    pipe.start_trial(ends)?;
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        pipe.collect()?;
        if pipe.awaiting().is_none() {
            return Ok(());
        }
        if waited >= timeout {
            return Err(pipe.unreachable(&format!("no answer for {timeout:?}")));
        }
        peer.pause().map_err(io::Error::other)?;
    }
}

fn agree(peer: &mut impl Signaling, ours: io::Result<()>) -> Result<Agreed<()>, Disconnect> {
    let ours = text(ours);
    send(peer, &ours);
    Ok(ours.and(receive(peer)?))
}

fn text<T>(outcome: io::Result<T>) -> Agreed<T> {
    outcome.map_err(Text::of)
}

fn send(peer: &mut impl Signaling, message: &impl Serialize) {
    peer.send(encode(message));
}

fn receive<T: DeserializeOwned>(peer: &mut impl Signaling) -> Result<Agreed<T>, Disconnect> {
    let message: Agreed<T> = decode(&peer.receive()?)?;
    Ok(message.map_err(|cause| Text::of(format_args!("at the peer, {cause}"))))
}
