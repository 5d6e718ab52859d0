//! The receiving side of making a channel.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use mio::net::{TcpListener, TcpStream};

use super::invitation::{DialerId, Hello, UPGRADE, keep_alive};
use super::upgrade::{Upgrading, over_tcp};
use super::{Channel, Direction, Error, Helpers, Invitation, MAX_LANES, Rdma};
use crate::{random, socket};

/// Connections that may owe their hello at once. Past this the oldest is dropped.
const MAX_PENDING: usize = 64;

/// How long the kernel keeps a connection that has sent nothing away from the listener.
const DEFER_SECONDS: libc::c_int = 60;

/// Waits for the receiving ends of channels, one from each dialer.
pub struct Listener {
    socket: TcpListener,
    invitation: Invitation,
    pending: VecDeque<PendingConnection>,
    /// Each dialer's main stream, then its lanes. Only holders of the secret get here.
    dialers: BTreeMap<DialerId, Vec<Option<(TcpStream, SocketAddr)>>>,
    rdma: Option<Rdma>,
    upgrades: Vec<Upgrading>,
}

struct PendingConnection {
    stream: TcpStream,
    peer: SocketAddr,
    hello: Hello,
    filled: usize,
}

impl Listener {
    pub fn bind(address: SocketAddr, lanes: usize, rdma: Option<Rdma>) -> Result<Self, Error> {
        let (socket, lanes) = (socket::listen(address)?, lanes.min(MAX_LANES) as u8);
        defer_accept(&socket);
        let (address, secret) = (socket.local_addr()?, random()?);
        let invitation = Invitation { address, lanes, rdma: rdma.is_some(), secret };
        let (pending, dialers, upgrades) = Default::default();
        Ok(Self { socket, invitation, pending, dialers, rdma, upgrades })
    }

    pub fn invitation(&self) -> Invitation {
        self.invitation
    }

    /// Gives a channel once all its streams have come.
    pub fn accept(&mut self, helpers: &Helpers) -> Result<Option<Channel>, Error> {
        for _ in 0..self.pending.len() {
            if let Some(connection) = self.pending.pop_front() {
                self.hear(connection)?;
            }
        }
        // Bounded, so that a flood cannot keep the caller here.
        for _ in 0..MAX_PENDING {
            let Some((stream, peer)) = socket::accept(&self.socket)? else { break };
            self.hear(PendingConnection { stream, peer, hello: Hello::default(), filled: 0 })?;
        }
        let mut upgrades = self.upgrades.iter().enumerate();
        if let Some((index, outcome)) =
            upgrades.find_map(|(at, each)| Some((at, each.poll(helpers)?)))
        {
            self.upgrades.swap_remove(index);
            return outcome.map(Some);
        }
        let whole = self.dialers.extract_if(.., |_, all| all.iter().all(Option::is_some)).next();
        let mut streams = whole.into_iter().flat_map(|(_, streams)| streams).flatten();
        let Some((main, peer)) = streams.next() else { return Ok(None) };
        let lanes = streams.map(|(stream, _)| stream).collect();
        let rdma = self.rdma.as_ref().map(|rdma| (rdma, "the peer has no RDMA port"));
        over_tcp(peer, Direction::Receive, (main, lanes), helpers, rdma).map(Some)
    }

    /// Admits the connection, drops it, or keeps it to hear more.
    fn hear(&mut self, mut connection: PendingConnection) -> io::Result<()> {
        use io::ErrorKind::{Interrupted, WouldBlock};
        match connection.stream.read(&mut connection.hello[connection.filled..]) {
            Ok(count @ 1..) => connection.filled += count,
            Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {}
            Ok(0) | Err(_) => return Ok(()),
        }
        if connection.filled < connection.hello.len() {
            if self.pending.len() == MAX_PENDING {
                self.pending.pop_front();
            }
            self.pending.push_back(connection);
            return Ok(());
        }
        let [start @ .., number] = connection.hello;
        let Some((secret, &dialer)) = start.split_last_chunk() else { return Ok(()) };
        // In constant time, so that a guess learns nothing.
        let difference = secret.iter().zip(self.invitation.secret).fold(0, |d, (a, b)| d | (a ^ b));
        let lanes = self.invitation.lanes;
        if let Some(rdma) = self.rdma.clone().filter(|_| (difference, number) == (0, UPGRADE)) {
            keep_alive(&connection.stream);
            let upgrade =
                Upgrading::start(connection.peer, Direction::Receive, connection.stream, rdma);
            self.upgrades.push(upgrade?);
            return Ok(());
        }
        if difference != 0 || number > lanes {
            return Ok(());
        }
        let streams =
            self.dialers.entry(dialer).or_insert_with(|| (0..=lanes).map(|_| None).collect());
        if let Some(place @ None) = streams.get_mut(usize::from(number)) {
            keep_alive(&connection.stream);
            *place = Some((connection.stream, connection.peer));
        }
        Ok(())
    }
}

/// Keeps silent connections from costing descriptors, or a slow dialer its place among the
/// pending. Without it they are still bounded.
fn defer_accept(listener: &TcpListener) {
    let (value, len) = (std::ptr::from_ref(&DEFER_SECONDS).cast(), size_of::<libc::c_int>() as _);
    // SAFETY: the option takes one `int`.
    unsafe {
        libc::setsockopt(
            listener.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_DEFER_ACCEPT,
            value,
            len,
        )
    };
}
