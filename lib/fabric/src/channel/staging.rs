//! Over TCP, GPU memory passes through host buffers, which the NIC fills and empties.
#![allow(unsafe_code)]

use std::io;

use super::{Direction, MAX_REQUESTS};
use crate::verbs::Domain;
use crate::{Buffer, Copier, Region};

#[derive(Debug)]
pub struct Staging {
    domain: Domain,
    copier: Copier,
    /// Each request's, as long as its longest message so far.
    buffers: [Option<Buffer>; MAX_REQUESTS],
}

impl Staging {
    pub fn new(domain: Domain) -> Self {
        Self { copier: Copier::new(Some(domain.clone())), domain, buffers: Default::default() }
    }

    /// The host memory to transfer in place of `region`.
    pub fn start(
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

    pub fn finish_receive(&mut self, request: usize, message: Region) -> io::Result<()> {
        self.buffers[request].iter().try_for_each(|buffer| self.copier.deliver(buffer, message))
    }
}
