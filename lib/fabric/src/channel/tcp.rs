//! A channel's messages over TCP. GPU memory passes through host buffers, which the NIC fills.
#![allow(unsafe_code)]

use std::io;
use std::net::SocketAddr;

use mio::net::TcpStream;

use super::main_stream::MainStream;
use super::stripes::Stripes;
use super::{Direction, Error, Helpers, MAX_REQUESTS};
use crate::verbs::Domain;
use crate::{Buffer, Copier, Region};

#[derive(Debug)]
pub(super) struct Streams {
    peer: SocketAddr,
    direction: Direction,
    main: MainStream,
    stripes: Stripes,
    /// Last, so that the streams let go of it first.
    staging: Option<Box<Staging>>,
}

#[derive(Debug)]
struct Staging {
    domain: Domain,
    copier: Copier,
    /// Each request's, as long as its longest message so far.
    buffers: [Option<Buffer>; MAX_REQUESTS],
}

impl Streams {
    pub fn new(
        peer: SocketAddr,
        direction: Direction,
        (main, lanes): (TcpStream, Vec<TcpStream>),
        helpers: &Helpers,
        domain: Option<Domain>,
    ) -> Result<Self, Error> {
        let staging = |domain: Domain| {
            let copier = Copier::new(Some(domain.clone()));
            Box::new(Staging { domain, copier, buffers: Default::default() })
        };
        Ok(Self {
            peer,
            direction,
            main: MainStream::new(main, direction, peer),
            stripes: Stripes::new(lanes, direction, helpers)?,
            staging: domain.map(staging),
        })
    }

    pub fn start(&mut self, request: usize, mut region: Region) -> Result<(), Error> {
        if region.is_on_gpu() {
            let staging =
                self.staging.as_mut().ok_or_else(|| io::Error::other("GPU memory needs RDMA"))?;
            region = staging.staging(request, region, self.direction)?;
        }
        self.main.start(request, region, &mut self.stripes);
        Ok(())
    }

    pub fn poll(&mut self, request: usize, region: Region) -> Result<Option<usize>, Error> {
        self.main.advance(&mut self.stripes);
        // A stream's failure counts only for requests that need it: the peer may close as soon as
        // it has sent its last message, while we already wait for another.
        let failure = match self.main.finished(request) {
            Some(len) if self.stripes.is_done(request) => {
                if self.is_staged_receive(region)
                    && let Some(Staging { copier, buffers, .. }) = self.staging.as_deref_mut()
                    && let Some(buffer) = &buffers[request]
                {
                    copier.deliver(buffer, region.slice(0, len))?;
                }
                return Ok(Some(len));
            }
            Some(_) => self.stripes.failure().map(|cause| Error::Lost { peer: self.peer, cause }),
            None => self.main.failure(),
        };
        failure.map_or(Ok(None), Err)
    }

    /// Whether the request will touch its region no more.
    pub fn is_done(&self, request: usize, region: Region) -> bool {
        self.main.finished(request).is_some()
            && self.stripes.is_done(request)
            && !self.is_staged_receive(region)
    }

    pub fn close(&mut self) {
        self.stripes.close();
        self.main.close();
    }

    fn is_staged_receive(&self, region: Region) -> bool {
        region.is_on_gpu() && self.direction == Direction::Receive
    }
}

impl Staging {
    fn staging(
        &mut self,
        request: usize,
        region: Region,
        direction: Direction,
    ) -> io::Result<Region> {
        let buffer = match self.buffers[request].take().filter(|b| b.len() >= region.len()) {
            Some(buffer) => buffer,
            None => Buffer::registered(region.len().next_power_of_two(), &self.domain)?,
        };
        let buffer = self.buffers[request].insert(buffer);
        if direction == Direction::Send {
            self.copier.fetch(region, buffer)?;
        }
        // SAFETY: the buffer is this request's alone, and stays until the request has ended.
        Ok(unsafe { buffer.region(None) }.slice(0, region.len()))
    }
}
