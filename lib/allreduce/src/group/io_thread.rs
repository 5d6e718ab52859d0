//! The threads that move a rank's data. Each owns some of the links, for the length of one plan.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use mio::event::Event;
use mio::{Events, Poll, Token, Waker};
use sumcast_fabric::sync::{self, Spin, Thread};
use sumcast_fabric::verbs::Carrier;
use sumcast_fabric::{Arrival, Buffer, Copier, HEADER_LEN, Header, Link, Region, Sink};
use sumcast_kernels::widen_from_bf16;

use super::replay::ReplayBuffer;
use super::shared::{IoWaker, Shared, Signal};
use crate::Error;
use crate::machine::{Destination, Dispatch, Route};
use crate::wire::{Frame, Notice, Slice, printable};

const WAKER: Token = Token(usize::MAX);

/// The I/O threads of one plan. Once dropped, nothing touches the caller's memory.
#[derive(Debug)]
pub struct IoThreads {
    shared: Arc<Shared>,
    threads: Vec<Thread>,
}

struct IoThread {
    index: usize,
    io_threads: usize,
    shared: Arc<Shared>,
    replay: Arc<ReplayBuffer>,
    copier: Copier,
    spin: Spin,
    /// The link to shard s is at s / I/O threads.
    links: Vec<LinkState>,
}

struct LinkState {
    link: Option<Link>,
    /// For results that are not received straight into an output.
    scratch: Vec<Buffer>,
    incoming: VecDeque<Incoming>,
    /// Whether the link wants its next turn without an event.
    busy: bool,
}

/// What a payload that is being received is.
#[derive(Clone, Copy)]
enum Incoming {
    /// With the output that it is still to be copied or widened into.
    Result {
        slice: Slice,
        output: Option<Region>,
    },
    Notice {
        fatal: bool,
    },
}

impl IoThreads {
    /// Starts `count` I/O threads over the links to all shards. The pipeline must have as many.
    pub fn start(
        shared: &Arc<Shared>,
        replay: &Arc<ReplayBuffer>,
        links: Vec<(Carrier, Route)>,
        count: usize,
    ) -> io::Result<Self> {
        let depth = |route: &Route| route.slots.min(replay.geometry.window) as usize;
        let ahead = |(carrier, route): &(Carrier, Route)| carrier.lookahead().min(depth(route));
        let mut spare = replay.buffers(links.iter().map(ahead).sum())?.into_iter();
        let polls = (0..count).map(|_| Poll::new()).collect::<io::Result<Vec<_>>>()?;
        let mut states: Vec<_> = (0..count).map(|_| Vec::new()).collect();
        for (shard, link) in links.into_iter().enumerate() {
            let (ahead, (carrier, route)) = (ahead(&link), link);
            let (registry, token) = (polls[shard % count].registry(), Token(shard / count));
            states[shard % count].push(LinkState {
                link: Some(Link::new(carrier, depth(&route), registry, token)?),
                scratch: spare.by_ref().take(ahead).collect(),
                incoming: VecDeque::with_capacity(ahead + 1),
                busy: false,
            });
        }
        let sleeper =
            |poll: &Poll| Ok(IoWaker { waker: Waker::new(poll.registry(), WAKER)?, asleep: false });
        shared.lock().io_threads = polls.iter().map(sleeper).collect::<io::Result<_>>()?;

        let mut io_threads = Self { shared: Arc::clone(shared), threads: Vec::new() };
        for (index, (poll, links)) in polls.into_iter().zip(states).enumerate() {
            let io_thread = IoThread {
                index,
                io_threads: count,
                shared: Arc::clone(shared),
                replay: Arc::clone(replay),
                copier: Copier::new(replay.domain.clone()),
                spin: Spin::default(),
                links,
            };
            io_threads.threads.push(Thread::spawn("sumcast-io", move || io_thread.run(poll))?);
        }
        Ok(io_threads)
    }
}

impl Drop for IoThreads {
    fn drop(&mut self) {
        // A waker must outlive the wait that it ends, or its event is lost.
        let sleepers = std::mem::take(&mut self.shared.lock().io_threads);
        sleepers.iter().for_each(|sleeper| sync::wake(&sleeper.waker));
        self.threads.clear();
        self.shared.lock().signals.retain(|signal| !matches!(signal, Signal::ShardEnded(..)));
    }
}

impl IoThread {
    fn run(mut self, mut poll: Poll) {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.work(&mut poll)));
        if let Err(cause) = outcome.unwrap_or_else(|_| Err(io::Error::other("its thread panicked")))
        {
            self.shared.signal(Signal::Crashed(Error::system("move data", &cause)));
        }
        // Whatever is unsent belongs to a plan that is over, and would only delay the next.
        self.links.into_iter().filter_map(|link_index| link_index.link).for_each(Link::abandon);
    }

    fn work(&mut self, poll: &mut Poll) -> io::Result<()> {
        let mut events = Events::with_capacity(self.links.len() + 1);
        let mut busy = Vec::with_capacity(self.links.len());
        while self.send_scheduled()? {
            sync::wait_or_look(poll, &mut events, !busy.is_empty() || self.spin.is_on())?;
            busy.retain(|&link_index| self.serve(link_index, None));
            for event in events.iter().filter(|event| event.token() != WAKER) {
                let Token(link_index) = event.token();
                if !self.links[link_index].busy {
                    busy.extend(self.serve(link_index, Some(event)).then_some(link_index));
                } else if let Some(link) = &mut self.links[link_index].link {
                    link.notify(event);
                }
            }
        }
        Ok(())
    }

    /// Gives a link its turn. Returns whether it wants another at once.
    fn serve(&mut self, link_index: usize, event: Option<&Event>) -> bool {
        if let Some(link) = &mut self.links[link_index].link {
            event.inspect(|event| link.notify(event));
            link.flush();
        }
        if let Err(notice) = self.receive(link_index) {
            self.links[link_index].link.take().into_iter().for_each(Link::abandon);
            self.shared
                .signal(Signal::ShardEnded(link_index * self.io_threads + self.index, notice));
        }
        let LinkState { link, busy, .. } = &mut self.links[link_index];
        *busy = link.as_mut().is_some_and(Link::wants_turn);
        *busy
    }

    /// Sends until nothing is queued for the I/O thread. Returns false when the I/O thread is to stop.
    fn send_scheduled(&mut self) -> io::Result<bool> {
        loop {
            let mut guard = self.shared.lock();
            let state = &mut *guard;
            let Some(sleeper) = state.io_threads.get_mut(self.index) else { return Ok(false) };
            let dispatch = state.pipeline.dispatch(self.index);
            sleeper.asleep = dispatch.is_none();
            let Some(Dispatch { shard, slice, place, input_offset }) = dispatch else {
                return Ok(true);
            };
            let input = input_offset
                .map(|offset| state.regions(slice.operation).0.slice(offset, slice.memory_len()));
            state.traffic.sent += HEADER_LEN as u64 + u64::from(slice.len);
            drop(guard);
            if slice.is_urgent() {
                self.spin.start();
            }
            // The input is replay even if the link is gone, since the replay will count on it.
            let link = &mut self.links[shard / self.io_threads].link;
            let payload =
                self.replay.source(&slice, place, input, link.as_ref(), &mut self.copier)?;
            if let Some(link) = link {
                link.send(Frame::Contribution(slice).encode(), payload);
                link.flush();
            }
        }
    }

    /// Takes all that the link has. Credit bounds that, as nothing is sent meanwhile.
    fn receive(&mut self, link_index: usize) -> Result<(), Notice> {
        while let Some(link) = &mut self.links[link_index].link
            && let Some(arrival) = link.receive().map_err(|cause| broken(&cause))?
        {
            match arrival {
                Arrival::Header(header) => self.place(link_index, &header)?,
                Arrival::Payload(sink) => self.land(link_index, sink)?,
            }
        }
        Ok(())
    }

    fn place(&mut self, index: usize, header: &Header) -> Result<(), Notice> {
        let unowed = || broken(&"it sent a frame that it does not owe");
        let link_index = &mut self.links[index];
        let link = link_index.link.as_mut().ok_or_else(unowed)?;
        let (incoming, sink) = match Frame::decode(header) {
            Some(Frame::Result(slice)) => {
                let mut state = self.shared.lock();
                let landing = state.pipeline.expect(index * self.io_threads + self.index, &slice);
                let output = match landing.ok_or_else(unowed)? {
                    Destination::Output(offset) => {
                        Some(state.regions(slice.operation).1.slice(offset, slice.memory_len()))
                    }
                    Destination::Discard => None,
                };
                match output.filter(|&output| !slice.narrowed && link.reaches(output)) {
                    Some(output) => {
                        (Incoming::Result { slice, output: None }, Sink::Region(output))
                    }
                    None => {
                        let scratch = link_index.scratch.pop().ok_or_else(unowed)?;
                        (
                            Incoming::Result { slice, output },
                            Sink::Buffer(scratch, slice.len as usize),
                        )
                    }
                }
            }
            Some(Frame::Notice { fatal, len }) => {
                (Incoming::Notice { fatal }, Sink::Bytes(vec![0; len as usize]))
            }
            _ => return Err(unowed()),
        };
        link_index.incoming.push_back(incoming);
        link.place(sink);
        Ok(())
    }

    fn land(&mut self, link_index: usize, sink: Sink) -> Result<(), Notice> {
        let link_index = &mut self.links[link_index];
        let (slice, output) = match (link_index.incoming.pop_front(), &sink) {
            (Some(Incoming::Result { slice, output }), _) => (slice, output),
            (Some(Incoming::Notice { fatal }), Sink::Bytes(text)) => {
                return Err(Notice { fatal, text: printable(&String::from_utf8_lossy(text)) });
            }
            _ => return Err(broken(&"its notice went astray")),
        };
        if let Sink::Buffer(scratch, len) = sink {
            let delivered = match output {
                Some(output) if slice.narrowed => output
                    .write(|output| widen_from_bf16(&scratch[..len], output))
                    .and_then(|widened| widened.map_err(io::Error::other)),
                Some(output) => self.copier.deliver(&scratch, output),
                None => Ok(()),
            };
            // No other shard could do better.
            delivered.map_err(|cause| Notice {
                fatal: true,
                text: format!("cannot store a result: {cause}"),
            })?;
            link_index.scratch.push(scratch);
        }
        if slice.is_urgent() {
            self.spin.start();
        }
        let mut state = self.shared.lock();
        // This I/O thread looks for work before it sleeps again, so it needs no waking.
        if let Some(sleeper) = state.io_threads.get_mut(self.index) {
            sleeper.asleep = false;
        }
        state.traffic.received += HEADER_LEN as u64 + u64::from(slice.len);
        state.pipeline.received(slice.index);
        self.shared.announce(&mut state);
        Ok(())
    }
}

fn broken(cause: &dyn std::fmt::Display) -> Notice {
    Notice { fatal: false, text: cause.to_string() }
}
