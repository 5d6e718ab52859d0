//! A channel's messages over RDMA: a receive offers its memory, and the send is written into it.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use super::state::ChannelState;
use super::{Direction, Error, MAX_REQUESTS, Traffic};
use crate::message::Text;
use crate::verbs::{Connection, WINDOW};
use crate::{Disconnect, Region};

const _: () = assert!(MAX_REQUESTS <= WINDOW);

#[derive(Debug)]
pub(super) struct Writes {
    peer: SocketAddr,
    direction: Direction,
    connection: Box<Connection>,
    /// The requests in flight, oldest first, each with the length of its region.
    order: VecDeque<(usize, usize)>,
    ended: u64,
    lens: [Option<usize>; MAX_REQUESTS],
    last_check: Instant,
}

impl Writes {
    pub fn new(peer: SocketAddr, direction: Direction, connection: Box<Connection>) -> Self {
        let (order, now) = (VecDeque::with_capacity(MAX_REQUESTS), Instant::now());
        let lens = [None; MAX_REQUESTS];
        Self { peer, direction, connection, order, ended: 0, lens, last_check: now }
    }

    pub fn start(&mut self, request: usize, region: Region) -> Result<(), Error> {
        if region.remote_address().is_none() && !region.is_empty() {
            return Err(io::Error::other("RDMA needs registered memory").into());
        }
        if self.direction == Direction::Send {
            Traffic::unchanged(region.len()).count();
        }
        self.lens[request] = None;
        self.order.push_back((request, region.len()));
        self.connection.step(|pipe| {
            match self.direction {
                Direction::Send => pipe.write(region),
                Direction::Receive => pipe.offer(region),
            }
            pipe.post()
        });
        Ok(())
    }

    pub fn poll(&mut self, request: usize, state: &ChannelState) -> Result<Option<usize>, Error> {
        let disconnect = state.disconnect();
        if self.lens[request].is_none() {
            if let Some(cause) = disconnect.clone().filter(|_| self.connection.failure().is_none())
            {
                self.connection
                    .peer_ended(state.closed_after().unwrap_or(0), io::Error::other(cause));
            }
            self.advance()?;
        }
        match (self.lens[request], self.connection.failure()) {
            (None, Some(cause)) => {
                let cause = disconnect.unwrap_or_else(|| Disconnect::Rdma(Text::of(cause)));
                Err(Error::Lost { peer: self.peer, cause })
            }
            (len, _) => Ok(len),
        }
    }

    pub fn is_done(&self, request: usize) -> bool {
        self.lens[request].is_some()
    }

    /// Returns how many messages have landed.
    pub fn close(&mut self) -> u64 {
        self.connection.end(io::ErrorKind::NotConnected.into());
        self.connection.pipe.landed()
    }

    fn advance(&mut self) -> Result<(), Error> {
        self.connection.step(|pipe| pipe.collect().and_then(|()| pipe.post()));
        let now = Instant::now();
        if now - self.last_check >= self.connection.check_interval() {
            self.last_check = now;
            self.connection.check_progress(now);
        }
        let pipe = &mut self.connection.pipe;
        while let Some(&(request, capacity)) = self.order.front() {
            let len = match self.direction {
                Direction::Send => (self.ended < pipe.written).then_some(capacity),
                Direction::Receive => pipe.take_landed(),
            };
            let Some(len) = len else { break };
            if len > capacity {
                return Err(Error::TooLong { peer: self.peer, len, capacity });
            }
            self.lens[request] = Some(len);
            self.order.pop_front();
            self.ended += 1;
        }
        Ok(())
    }
}
