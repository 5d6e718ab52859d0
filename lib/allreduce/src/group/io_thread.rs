//! Moves a rank's data. Each of its I/O threads drives some of the links, for the length of one plan.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mio::event::Event;
use mio::{Registry, Token};
use sumcast_fabric::link::ENVELOPE_LEN;
use sumcast_fabric::message::decode;
use sumcast_fabric::sync::Spin;
use sumcast_fabric::{Arrival, Buffer, Disconnect, Header, Link, Region, Sink, Source};

use super::replay::ReplayBuffer;
use super::shared::{IoWaker, Shared, Signal};
use super::stager::Stager;
use crate::machine::{Destination, Dispatch, Route};
use crate::wire::{Frame, Notice, Payload, Slice};
use crate::{Compression, Error};

/// Credit bounds results, but not confirmations, and other groups share the thread.
const ARRIVALS_PER_TURN: usize = 1024;

/// The link to one shard of a plan.
#[derive(Debug)]
pub struct ShardLink {
    pub link: Link,
    pub route: Route,
    pub is_to_server: bool,
}

/// How a plan's I/O threads work.
#[derive(Clone, Copy, Debug)]
pub struct IoConfig {
    /// The pipeline must have as many.
    pub threads: usize,
    pub compress: Compression,
    /// Bits per second of the rank's RDMA port. A port delivers its rate, and a thread that the
    /// codec slowed would measure less.
    pub port_rate: Option<u64>,
}

/// A group's work on one I/O thread.
#[derive(Debug)]
pub struct IoDriver {
    index: usize,
    config: IoConfig,
    shared: Arc<Shared>,
    replay: Arc<ReplayBuffer>,
    stager: Stager,
    spin: Spin,
    /// The link to shard s is at s / io_threads.
    links: Vec<LinkState>,
    /// The links that want their next turn without an event.
    busy: Vec<usize>,
    is_woken: Arc<AtomicBool>,
}

#[derive(Debug)]
struct LinkState {
    link: Option<Link>,
    /// The most slices in flight.
    depth: usize,
    is_to_server: bool,
    /// For results that are not received straight into an output.
    scratch: Vec<Buffer>,
    incoming: VecDeque<Incoming>,
    /// Whether the link wants its next turn without an event.
    busy: bool,
}

/// What a payload that is being received is.
#[derive(Clone, Copy, Debug)]
enum Incoming {
    /// With the output that it is still to be stored in.
    Result {
        slice: Slice,
        payload: Payload,
        output: Option<Region>,
    },
    Notice,
    /// Empty, and taken with its header.
    Confirmation,
}

impl Drop for IoDriver {
    /// Whatever is unsent belongs to a plan that is over, and would only delay the next.
    fn drop(&mut self) {
        self.links.iter_mut().filter_map(|state| state.link.take()).for_each(Link::abandon);
    }
}

impl IoDriver {
    /// Spreads the links to all shards over the threads that `wakers` wake.
    pub fn for_plan(
        shared: &Arc<Shared>,
        replay: &Arc<ReplayBuffer>,
        links: Vec<ShardLink>,
        wakers: &[IoWaker],
        config: IoConfig,
    ) -> io::Result<Vec<Self>> {
        let depth = |route: &Route| route.slots.min(replay.geometry.window) as usize;
        let ahead = |ShardLink { link, route, .. }: &ShardLink| link.lookahead().min(depth(route));
        let mut spare = replay.buffers(links.iter().map(ahead).sum())?.into_iter();
        let stager = replay.stager(config.compress);
        let mut states: Vec<_> = (0..config.threads).map(|_| Vec::new()).collect();
        for (shard, link) in links.into_iter().enumerate() {
            let (ahead, ShardLink { mut link, route, is_to_server }) = (ahead(&link), link);
            stager.sealer.iter().for_each(|sealer| link.use_sealer(sealer));
            states[shard % config.threads].push(LinkState {
                link: Some(link),
                depth: depth(&route),
                is_to_server,
                scratch: spare.by_ref().take(ahead).collect(),
                incoming: VecDeque::with_capacity(ahead + 1),
                busy: false,
            });
        }
        let driver = |(index, (waker, links)): (usize, (&IoWaker, Vec<_>))| Self {
            index,
            config,
            shared: Arc::clone(shared),
            replay: Arc::clone(replay),
            stager: replay.stager(config.compress),
            spin: Spin::default(),
            busy: Vec::with_capacity(links.len()),
            links,
            is_woken: Arc::clone(&waker.is_woken),
        };
        Ok(wakers.iter().zip(states).enumerate().map(driver).collect())
    }

    /// The links get the tokens from `first` on.
    pub fn register(&mut self, registry: &Arc<Registry>, Token(first): Token) -> io::Result<()> {
        for (token, LinkState { link, depth, .. }) in (first..).zip(&mut self.links) {
            link.iter_mut().try_for_each(|link| link.register(registry, Token(token), *depth))?;
        }
        Ok(())
    }

    /// Whether its waker has fired since the last call.
    pub fn take_wake_up(&self) -> bool {
        self.is_woken.swap(false, Ordering::AcqRel)
    }

    /// Takes a link's event. A [turn](Self::turn) must follow before the thread sleeps.
    pub fn handle(&mut self, index: usize, event: &Event) {
        if self.links[index].busy {
            self.links[index].link.iter_mut().for_each(|link| link.notify(event));
        } else if self.serve(index, Some(event)) {
            self.busy.push(index);
        }
    }

    /// Returns whether it wants another at once.
    pub fn turn(&mut self) -> io::Result<bool> {
        let mut busy = std::mem::take(&mut self.busy);
        busy.retain(|&index| self.serve(index, None));
        self.busy = busy;
        Ok(self.send_scheduled()? && (!self.busy.is_empty() || self.spin.is_on()))
    }

    pub fn crash(&self, cause: &io::Error) {
        self.shared.signal(Signal::Crashed(Error::system("move data", cause)));
    }

    /// Gives a link its turn. Returns whether it wants another at once.
    fn serve(&mut self, index: usize, event: Option<&Event>) -> bool {
        if let Some(link) = &mut self.links[index].link {
            event.inspect(|event| link.notify(event));
            link.flush();
        }
        let is_unfinished = self.receive(index).unwrap_or_else(|notice| {
            self.links[index].link.take().into_iter().for_each(Link::abandon);
            self.shared
                .signal(Signal::ShardEnded(index * self.config.threads + self.index, notice));
            false
        });
        let LinkState { link, busy, .. } = &mut self.links[index];
        *busy = link.as_mut().is_some_and(Link::wants_turn) || is_unfinished;
        *busy
    }

    /// Sends until nothing is queued for this thread. Returns false when it is to stop.
    fn send_scheduled(&mut self) -> io::Result<bool> {
        // Counted when the lock is next held.
        let mut sent: Option<(Slice, Payload)> = None;
        loop {
            let mut guard = self.shared.lock();
            let state = &mut *guard;
            if let Some((slice, payload)) = sent.take() {
                state.gauge.staged(&slice, payload.len);
                state.traffic.sent += (ENVELOPE_LEN + payload.len) as u64;
                state.traffic.plain_sent += (ENVELOPE_LEN + slice.plain_len()) as u64;
            }
            let Some(waker) = state.io_threads.get_mut(self.index) else { return Ok(false) };
            if let Some((shard, upto)) = state.pipeline.next_receipt(self.index) {
                state.traffic.sent += ENVELOPE_LEN as u64;
                state.traffic.plain_sent += ENVELOPE_LEN as u64;
                drop(guard);
                self.send(shard, Frame::Receipt(upto), Source::EMPTY);
                continue;
            }
            let dispatch = state.pipeline.dispatch(self.index);
            waker.asleep = dispatch.is_none();
            let Some(dispatch @ Dispatch { shard, slice, input_offset, .. }) = dispatch else {
                return Ok(true);
            };
            let regions = input_offset.map(|offset| {
                let (input, output) = state.regions(slice.operation);
                (input.slice(offset, slice.memory_len()), output)
            });
            state.gauge.sent(&slice, self.shared.now());
            let rate = self.config.port_rate.map(|rate| rate as f64).or(state.gauge.rate());
            self.stager.rate = rate.map(|rate| rate / self.config.threads as f64);
            drop(guard);
            if slice.is_urgent() {
                self.spin.start();
            }
            // The input is stored even if the link is gone, since the replay will count on it.
            let link = self.links[shard / self.config.threads].link.as_ref();
            let (payload, source) =
                self.replay.source(&dispatch, regions, link, &mut self.stager)?;
            sent = Some((slice, payload));
            self.send(shard, Frame::Contribution(slice, payload), source);
        }
    }

    fn send(&mut self, shard: usize, frame: Frame, payload: Source) {
        if let Some(link) = &mut self.links[shard / self.config.threads].link {
            link.send(frame.encode(), payload);
            link.flush();
        }
    }

    /// Returns whether the turn ended before the link ran dry.
    fn receive(&mut self, index: usize) -> Result<bool, Notice> {
        for _ in 0..ARRIVALS_PER_TURN {
            let Some(link) = &mut self.links[index].link else { return Ok(false) };
            match link.receive()? {
                None => return Ok(false),
                Some(Arrival::Header(header, len)) => self.place(index, &header, len)?,
                Some(Arrival::Payload(sink)) => self.store_result(index, sink)?,
            }
        }
        Ok(true)
    }

    fn place(&mut self, index: usize, header: &Header, len: usize) -> Result<(), Notice> {
        let unowed = || Notice::from(Disconnect::protocol("a frame that it does not owe"));
        let LinkState { link, scratch, incoming: queue, .. } = &mut self.links[index];
        let link = link.as_mut().ok_or_else(unowed)?;
        let (incoming, sink) = match Frame::decode(header, len) {
            Some(Frame::Result(slice, payload)) => {
                let mut state = self.shared.lock();
                let destination =
                    state.pipeline.expect(index * self.config.threads + self.index, &slice);
                let output = match destination.ok_or_else(unowed)? {
                    Destination::Output(offset) => {
                        Some(state.regions(slice.operation).1.slice(offset, slice.memory_len()))
                    }
                    Destination::Discard => None,
                };
                let is_verbatim = Stager::is_verbatim(&slice, payload);
                match output.filter(|&output| is_verbatim && link.reaches(output)) {
                    Some(output) => {
                        (Incoming::Result { slice, payload, output: None }, Sink::Region(output))
                    }
                    None => {
                        let scratch = scratch.pop().ok_or_else(unowed)?;
                        (
                            Incoming::Result { slice, payload, output },
                            Sink::Buffer(scratch, payload.len),
                        )
                    }
                }
            }
            Some(Frame::Confirmation(upto)) => {
                let mut state = self.shared.lock();
                state.pipeline.confirm(upto).then_some(()).ok_or_else(unowed)?;
                state.traffic.received += ENVELOPE_LEN as u64;
                state.traffic.plain_received += ENVELOPE_LEN as u64;
                self.shared.announce(&mut state);
                (Incoming::Confirmation, Sink::Region(Region::EMPTY))
            }
            Some(Frame::Notice) => (Incoming::Notice, Sink::Bytes(vec![0; len])),
            _ => return Err(unowed()),
        };
        queue.push_back(incoming);
        link.place(sink);
        Ok(())
    }

    fn store_result(&mut self, index: usize, sink: Sink) -> Result<(), Notice> {
        let state = &mut self.links[index];
        let is_from_server = state.is_to_server;
        let (slice, payload, output) = match (state.incoming.pop_front(), &sink) {
            (Some(Incoming::Result { slice, payload, output }), _) => (slice, payload, output),
            (Some(Incoming::Confirmation), _) => return Ok(()),
            (Some(Incoming::Notice), Sink::Bytes(notice)) => {
                return Err(decode(notice)?);
            }
            _ => return Err(Disconnect::unexpected().into()),
        };
        if let Sink::Buffer(scratch, _) = sink {
            let delivered = output
                .map_or(Ok(()), |output| self.stager.deliver(&slice, payload, &scratch, output));
            state.scratch.push(scratch);
            if let Err(cause) = delivered {
                // No other shard could do better.
                self.shared.signal(Signal::Crashed(Error::system("store a result", &cause)));
                return Ok(());
            }
        }
        if slice.is_urgent() {
            self.spin.start();
        }
        let mut state = self.shared.lock();
        // This I/O thread looks for work before it sleeps again, so it needs no waking.
        if let Some(waker) = state.io_threads.get_mut(self.index) {
            waker.asleep = false;
        }
        let (shard, from) =
            (index * self.config.threads + self.index, state.pipeline.weights_from());
        state.watched |= state.gauge.received(shard, &slice, payload.len, from, self.shared.now());
        let is_new = state.pipeline.received(slice.index, payload);
        let (traffic, input) = (&mut state.traffic, slice.memory_len() as u64 * u64::from(is_new));
        traffic.received += (ENVELOPE_LEN + payload.len) as u64;
        traffic.plain_received += (ENVELOPE_LEN + slice.plain_len()) as u64;
        traffic.input += input;
        traffic.through_servers += input * u64::from(is_from_server);
        self.shared.announce(&mut state);
        Ok(())
    }
}
