//! Callers that misbehave, with the server's token. The example `rogue` runs them for a benchmark.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Events, Poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sumcast_allreduce::wire::session::{Join, Ports, Reply, Request, Shape};
use sumcast_allreduce::wire::{Frame, Slice};
use sumcast_fabric::connection::{ConnectionId, Dial, Event, EventLoop, PREAMBLE};
use sumcast_fabric::message::{Text, decode};
use sumcast_fabric::{Access, Arrival, Link, Source, Token};
use sumcast_kernels::{DataType, ReduceOp};

pub const SILENT_CALLERS: usize = 1000;
/// So long that the server keeps a rank that sends no heartbeat and takes no data.
const PEER_TIMEOUT: Duration = Duration::from_hours(1);
/// Only a hang takes this long.
const HANG_TIMEOUT: Duration = Duration::from_secs(120);
const TERABYTE: u64 = 1 << 40;

pub struct Rogue {
    server: SocketAddr,
    access: Access,
}

/// The only rank of a group.
pub struct LoneRank {
    links: Vec<Link>,
    poll: Poll,
    _connections: EventLoop<()>,
    slots: u32,
}

impl Rogue {
    pub fn new(server: SocketAddr, token: &str) -> io::Result<Self> {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        Ok(Self {
            server,
            access: Access { token: Some(Token::new(token.as_bytes())), encrypt: true },
        })
    }

    /// Dials anew for each caller that the server has hung up on.
    pub fn keep_silent(&self, callers: &mut Vec<TcpStream>) -> io::Result<()> {
        callers.retain_mut(|caller| {
            let end = caller.read_to_end(&mut Vec::new());
            end.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        });
        while callers.len() < SILENT_CALLERS {
            let caller = self.dial()?;
            caller.set_nonblocking(true)?;
            callers.push(caller);
        }
        Ok(())
    }

    /// Asks for all the slots there are, fills those that it gets, and reads no result.
    pub fn never_read(&self, slice_bytes: u32) -> io::Result<LoneRank> {
        let shape = Shape { ranks: 1, shards: 4, slots: 1 << 16, slice_bytes, worker: None };
        let mut rank = self.join(shape)?;
        for link in &mut rank.links {
            for index in 0..rank.slots {
                link.send(header(index, slice_bytes), Source::Bytes(vec![1; slice_bytes as usize]));
            }
        }
        let mut unsent = rank.links.len() * rank.slots as usize;
        while unsent > 0 {
            rank.wait()?;
            unsent -= rank.links.iter_mut().map(Link::flush).sum::<usize>();
        }
        Ok(rank)
    }

    /// Claims all that each kind of header can, and returns once the server has refused each.
    pub fn claim_a_terabyte(&self) -> io::Result<()> {
        let mut stranger = self.dial()?;
        stranger.write_all(&[&PREAMBLE[..], &[0xff; 1024]].concat())?;
        // It ends with a reset or an end of file, and only a timeout is no refusal.
        let end = stranger.read_to_end(&mut Vec::new());
        end.map(drop)
            .or_else(|it| if it.kind() == io::ErrorKind::WouldBlock { Err(it) } else { Ok(()) })?;

        let huge = Shape { ranks: 1024, shards: 16, slots: 16, slice_bytes: 4 << 20, worker: None };
        match self.join(huge) {
            Err(refusal) if refusal.to_string().contains("--max-memory") => {}
            other => return other.and(Err(io::Error::other("a terabyte was granted"))),
        }

        let mut rank = self.join(Shape { ranks: 1, shards: 1, slice_bytes: 4096, ..huge })?;
        rank.links[0].send(header(0, u32::MAX - 3), Source::Bytes(vec![0; 4]));
        loop {
            rank.wait()?;
            rank.links[0].flush();
            match rank.links[0].receive() {
                Ok(None) => {}
                Ok(Some(Arrival::Header(header, len)))
                    if Frame::decode(&header, len) == Some(Frame::Notice) =>
                {
                    return Ok(());
                }
                Ok(Some(other)) => return Err(unexpected(&other)),
                Err(_) => return Ok(()),
            }
        }
    }

    fn join(&self, shape: Shape) -> io::Result<LoneRank> {
        let (mut connections, poll) = (EventLoop::new(None)?.0, Poll::new()?);
        let (group, host_name) = (fastrand::u128(..).to_le_bytes(), Text::of("rogue"));
        let join = Join {
            job: Default::default(),
            group,
            epoch: 0,
            rank: 0,
            host_name,
            shape,
            ports: Ports::default(),
        };
        let (_, reply) = self.ask(&mut connections, &Request::Join(join))?;
        let Reply::Joined { slots, .. } = reply else { return Err(unexpected(&reply)) };
        let slots = slots.map_err(|refusal| io::Error::other(refusal.to_string()))?;
        let registry = Arc::new(poll.registry().try_clone()?);
        let attach = |shard| {
            let request = Request::Attach { group, epoch: 0, rank: 0, shard };
            let (id, reply) = self.ask(&mut connections, &request)?;
            let Reply::Attached(_) = reply else { return Err(unexpected(&reply)) };
            let mut link = connections.detach(id).map_err(io::Error::other)?;
            link.register(&registry, mio::Token(shard as usize), 0).map(|()| link)
        };
        let links = (0..shape.shards).map(attach).collect::<io::Result<_>>()?;
        Ok(LoneRank { links, poll, _connections: connections, slots })
    }

    fn ask(
        &self,
        connections: &mut EventLoop<()>,
        request: &Request,
    ) -> io::Result<(ConnectionId, Reply)> {
        let dial = Dial {
            address: self.server,
            credentials: self.access.for_server(),
            timeout: HANG_TIMEOUT,
            peer_timeout: PEER_TIMEOUT,
            refusal_grace: Duration::ZERO,
        };
        let id = connections.dial(dial, (), request);
        connections.keep_alive(id);
        match connections.next(Some(Instant::now() + HANG_TIMEOUT))? {
            Event::Message(_, (), reply) => Ok((id, decode(&reply).map_err(io::Error::other)?)),
            other => Err(unexpected(&other)),
        }
    }

    fn dial(&self) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(self.server)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(HANG_TIMEOUT))?;
        stream.set_write_timeout(Some(HANG_TIMEOUT))?;
        Ok(stream)
    }
}

impl LoneRank {
    fn wait(&mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(self.links.len());
        self.poll.poll(&mut events, Some(HANG_TIMEOUT))?;
        events.iter().for_each(|event| self.links[event.token().0].notify(event));
        if events.is_empty() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }
}

/// Of a slice of an operation of a terabyte.
fn header(index: u32, len: u32) -> sumcast_fabric::Header {
    let (index, count, data_type, op) = (index.into(), TERABYTE / 4, DataType::F32, ReduceOp::Sum);
    let slice =
        Slice { index, operation: 0, count, elements: len / 4, data_type, op, narrowed: None };
    Frame::Contribution(slice, slice.plain()).encode()
}

fn unexpected(answer: &impl std::fmt::Debug) -> io::Error {
    io::Error::other(format!("the server answered {answer:?}"))
}
