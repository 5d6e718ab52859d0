//! TCP, in the frames that Sumcast's links use, but with no encryption or checksum.
//!
//! Each flow has a connection of its own, so that its receipts never queue behind the other's data. TCP
//! needs the target for everything, so a write and a send are the same here.

#![allow(unsafe_code)]

mod connect;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use sumcast_fabric::framing::{FrameStream, Received};
use sumcast_fabric::{HEADER_LEN, Header, Region, Sink, Source};

use super::{Endpoint, Setup};
use crate::buffer::HostBuffer;
use crate::pair::Watch;
use crate::transfer::{Job, Layout, Mover, Operation, Point, Progress, Striped, drive};

/// A header's first word holds its kind in the top byte, and a number below.
const BLOCK: u64 = 1;
const REQUEST: u64 = 2;
const RECEIPT: u64 = 3;
const KIND_SHIFT: u32 = 56;
/// A block this small travels in the rest of its header, which saves the receiver a system call.
const INLINE: usize = HEADER_LEN - 8;
/// A transfer this small comes in one piece, so it is sooner had by trying to receive than by asking for
/// events first. With larger ones, each try would keep the kernel from the socket while it delivers.
const SMALL: usize = 4096;
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

pub struct Tcp {
    /// First, so that they are closed before the buffer goes.
    rails: Vec<Rail>,
    buffer: HostBuffer,
    side: usize,
    path: String,
}

/// The connections between one NIC and its partner.
struct Rail {
    /// By flow.
    links: [FrameStream<HEADER_LEN>; 2],
    poll: Poll,
    events: Events,
}

pub fn connect(setup: &Setup) -> Result<Tcp> {
    let (streams, path) = connect::streams(setup)?;
    setup.pair.step("allocating", |_| {
        let rails = streams.into_iter().map(|streams| Rail::new(streams, setup.window()));
        let (rails, buffer) = (rails.collect::<Result<_>>()?, HostBuffer::new(setup.capacity())?);
        Ok(Tcp { rails, buffer, side: setup.pair.side, path })
    })
}

impl Rail {
    fn new(mut streams: [TcpStream; 2], depth: usize) -> Result<Self> {
        let poll = Poll::new()?;
        for (flow, stream) in streams.iter_mut().enumerate() {
            poll.registry().register(
                stream,
                Token(flow),
                Interest::READABLE | Interest::WRITABLE,
            )?;
        }
        let links = streams.map(|stream| FrameStream::new(Arc::new(stream), depth));
        Ok(Self { links, poll, events: Events::with_capacity(4) })
    }
}

impl Endpoint for Tcp {
    fn path(&self) -> String {
        self.path.clone()
    }

    fn host_buffer(&mut self, _: usize) -> &mut [u8] {
        self.buffer.bytes()
    }

    fn run(&mut self, point: Point, job: Job, watch: &Watch) -> Result<Vec<f64>> {
        let [own, to_serve] = job.shares(point, self.side);
        // SAFETY: a job ends with all frames delivered, or else the links are dropped before the buffer.
        let memory = unsafe { Region::host(self.buffer.start(), self.buffer.len()) };
        let stripes = point.layout().stripes(self.rails.len());
        let streams = self.rails.iter_mut().zip(stripes).map(|(rail, layout)| Streams {
            rail,
            side: self.side,
            memory,
            layout,
            is_read: point.operation == Operation::Read,
            is_small: point.message_bytes() <= SMALL,
            lanes: job.lanes() as u64,
            blocks: [0; 2],
            arrived: 0,
            served: 0,
            own,
            to_serve,
            unsent: 0,
            activity: 0,
        });
        drive(&mut Striped(streams.collect()), point, job, own, watch)
    }
}

struct Streams<'a> {
    rail: &'a mut Rail,
    side: usize,
    memory: Region,
    layout: Layout,
    is_read: bool,
    is_small: bool,
    lanes: u64,
    /// Received whole, by flow.
    blocks: [u64; 2],
    arrived: u64,
    served: u64,
    own: u64,
    to_serve: u64,
    /// Frames, on both links.
    unsent: usize,
    activity: u64,
}

impl Streams<'_> {
    fn send(&mut self, flow: usize, header: Header, payload: Region) {
        self.rail.links[flow].send(header, Source::Region(payload));
        self.unsent += 1;
    }

    fn send_blocks(&mut self, flow: usize, lane: usize) -> Result<()> {
        for offset in self.layout.blocks(flow, lane) {
            let mut header = header(BLOCK, offset as u64);
            let mut block = self.memory.slice(offset, self.layout.size);
            if block.len() <= INLINE {
                block.read(|bytes| header[8..][..bytes.len()].copy_from_slice(bytes))?;
                block = Region::EMPTY;
            }
            self.send(flow, header, block);
        }
        Ok(())
    }

    /// Takes one header or payload, and says whether there was any.
    fn receive(&mut self, flow: usize) -> Result<bool> {
        let link = &mut self.rail.links[flow];
        let header = match link.receive().context("the connection failed")? {
            None => return Ok(false),
            Some(Received::Payload(Sink::Region(region))) if region.is_empty() => return Ok(true),
            Some(Received::Payload(_)) => {
                self.blocks[flow] += 1;
                return Ok(true);
            }
            Some(Received::Header(header)) => header,
        };
        let [a, b, c, d, e, f, g, h, inline @ ..] = header;
        let word = u64::from_le_bytes([a, b, c, d, e, f, g, h]);
        let number = word & ((1 << KIND_SHIFT) - 1);
        let mut place = Region::EMPTY;
        match word >> KIND_SHIFT {
            BLOCK => {
                let block = self.memory.slice(number as usize, self.layout.size);
                ensure!(block.len() == self.layout.size, "a block lies outside the buffer");
                if block.len() <= INLINE {
                    block.write(|bytes| bytes.copy_from_slice(&inline[..bytes.len()]))?;
                    self.blocks[flow] += 1;
                } else {
                    place = block;
                }
            }
            REQUEST => {
                self.send_blocks(flow, number as usize)?;
                self.served += 1;
            }
            RECEIPT => self.arrived = number,
            kind => bail!("a frame is of the unknown kind {kind}"),
        }
        self.rail.links[flow].place(Sink::Region(place));
        Ok(true)
    }

    fn advance_own(&mut self, flow: usize) -> Result<()> {
        let before = self.arrived;
        // The clock must not wait for the call that only finds the socket empty.
        let enough = self.own.min(before + self.lanes.div_ceil(2));
        while self.arrived < enough && self.receive(flow)? {
            if self.is_read {
                self.arrived = self.blocks[flow] / self.layout.batch as u64;
            }
        }
        Ok(())
    }

    fn serve(&mut self, flow: usize) -> Result<()> {
        let before = self.served;
        // One answer does for the transfers that came together, up to half of the window.
        let enough = self.to_serve.min(before + self.lanes.div_ceil(2));
        while self.served < enough && self.receive(flow)? {
            if !self.is_read {
                self.served = self.blocks[flow] / self.layout.batch as u64;
            }
        }
        if !self.is_read && self.served > before {
            self.send(flow, header(RECEIPT, self.served), Region::EMPTY);
        }
        self.rail.links[flow].flush(|_| self.unsent -= 1);
        Ok(())
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        let Rail { poll, events, links } = &mut *self.rail;
        match poll.poll(events, Some(timeout)) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for event in &*events {
            links[event.token().0].notify(event);
            self.activity += 1;
        }
        Ok(())
    }
}

impl Mover for Streams<'_> {
    fn post(&mut self, lane: usize) -> Result<()> {
        let flow = self.side;
        if !self.is_read {
            return self.send_blocks(flow, lane);
        }
        self.send(flow, header(REQUEST, lane as u64), Region::EMPTY);
        Ok(())
    }

    fn poll(&mut self) -> Result<Progress> {
        let (own, other) = (self.side, 1 - self.side);
        self.rail.links[own].flush(|_| self.unsent -= 1);
        if self.is_small && self.unsent == 0 {
            self.rail.links.iter_mut().for_each(FrameStream::expect_data);
        } else {
            self.wait(Duration::ZERO)?;
        }
        if self.to_serve > 0 {
            self.serve(other)?;
        }
        if self.arrived < self.own {
            self.advance_own(own)?;
        }
        let is_serving = self.served < self.to_serve || self.unsent > 0;
        Ok(Progress { arrived: self.arrived, is_serving, activity: self.activity + self.served })
    }

    fn rest(&mut self) -> Result<()> {
        self.wait(LONGEST_SLEEP)
    }
}

fn header(kind: u64, number: u64) -> Header {
    let mut header = [0; HEADER_LEN];
    header[..8].copy_from_slice(&(kind << KIND_SHIFT | number).to_le_bytes());
    header
}
