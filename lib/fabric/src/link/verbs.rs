//! A link over RDMA. Headers go ahead as control messages, and each payload is written to its sink.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Instant;

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::tcp::TcpLink;
use super::{Arrival, HEADER_LEN, Header};
use crate::message::{Text, decode, encode};
use crate::sync::Spin;
use crate::verbs::{Connection, ControlMessage, WINDOW};
use crate::{Buffer, Disconnect, Region, Sink, Source};

#[derive(Debug)]
pub struct VerbsLink {
    /// First, so that the NIC lets go before sources and sinks are dropped.
    connection: Box<Connection>,
    /// Carries heartbeats, and the count of payloads with which each side ends.
    pub control: TcpLink,
    /// Why that has ended, which is then the cause.
    peer_ended: Option<Disconnect>,
    is_end_sent: bool,
    outgoing: VecDeque<(Header, Source)>,
    /// How many of those the pipe has been given.
    announced: usize,
    /// VerbsLink that `flush` has reported.
    reported: u64,
    /// With a registered staging buffer for each that is plain bytes.
    sinks: VecDeque<(Sink, Option<Buffer>)>,
    armed: bool,
    /// The pipe's count of completions when the last spin began.
    activity: u64,
    spin: Spin,
    /// Wakes the owner when a look at the requests in flight is due.
    timer: TimerFd,
    next_check: Option<Instant>,
}

impl VerbsLink {
    pub fn new(connection: Box<Connection>, control: TcpLink) -> io::Result<Self> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        Ok(Self {
            connection,
            control,
            peer_ended: None,
            is_end_sent: false,
            outgoing: VecDeque::new(),
            announced: 0,
            reported: 0,
            sinks: VecDeque::with_capacity(WINDOW),
            armed: false,
            activity: 0,
            spin: Spin::default(),
            timer,
            next_check: None,
        })
    }

    pub fn register(
        &mut self,
        registry: &Arc<Registry>,
        token: Token,
        depth: usize,
    ) -> io::Result<()> {
        self.outgoing.reserve(depth);
        let completions = self.connection.pipe.completions.descriptor();
        for descriptor in completions.into_iter().chain([self.timer.as_fd().as_raw_fd()]) {
            registry.register(&mut SourceFd(&descriptor), token, Interest::READABLE)?;
        }
        self.control.register(registry, token, 0)
    }

    pub fn notify(&mut self, event: &Event) {
        self.armed &= !self.connection.pipe.completions.take_event();
        self.control.notify(event);
        self.serve_control();
        let now = Instant::now();
        if self.next_check.take_if(|due| *due <= now).is_some() {
            self.connection.check_progress(now);
        }
    }

    pub fn send(&mut self, header: Header, mut payload: Source) {
        if let Source::Bytes(bytes) = &payload
            && let Some(mut copy) = self.staging(bytes.len())
        {
            copy.copy_from_slice(bytes);
            payload = Source::Buffer(Arc::new(copy), bytes.len());
        }
        self.outgoing.push_back((header, payload));
    }

    pub fn flush(&mut self) -> usize {
        self.connection.step(|pipe| pipe.collect());
        let finished = (self.connection.pipe.written - self.reported) as usize;
        self.outgoing.drain(..finished);
        self.announced -= finished;
        self.reported += finished as u64;
        for (header, payload) in self.outgoing.iter().take(WINDOW).skip(self.announced) {
            let payload = match payload {
                Source::Buffer(buffer, len) => self.region(buffer, *len),
                Source::Region(region) => *region,
                // Their staging buffer could not be made, which ended the connection.
                Source::Bytes(_) => break,
            };
            let (pipe, mut message): (_, ControlMessage) = (&mut self.connection.pipe, [0; _]);
            message[..HEADER_LEN].copy_from_slice(header);
            let counts = [payload.len() as u64, pipe.taken].map(u64::to_le_bytes);
            message[HEADER_LEN..].copy_from_slice(counts.as_flattened());
            pipe.send_control_message(&message);
            pipe.write(payload);
            self.announced += 1;
        }
        self.post();
        finished
    }

    pub fn receive(&mut self) -> Result<Option<Arrival>, Disconnect> {
        if let Some(len) = self.connection.pipe.take_landed()
            && let Some((mut sink, staging)) = self.sinks.pop_front()
        {
            if len != sink.len() {
                return Err(Disconnect::protocol(
                    "a payload that is not as long as its header says",
                ));
            }
            if let (Sink::Bytes(bytes), Some(staging)) = (&mut sink, staging) {
                bytes.copy_from_slice(&staging);
            }
            return Ok(Some(Arrival::Payload(sink)));
        }
        if let Some(cause) = self.connection.failure() {
            return Err(self
                .peer_ended
                .clone()
                .unwrap_or_else(|| Disconnect::Rdma(Text::of(cause))));
        }
        // The peer may hold a frame whose acknowledgement is still on its way to us.
        let is_due = |message: &mut ControlMessage| {
            let held = message.last_chunk().map_or(0, |&count| u64::from_le_bytes(count));
            held <= self.reported && self.sinks.len() < WINDOW
        };
        let message = self.connection.pipe.control_messages.pop_front_if(is_due);
        let header = message.and_then(|message| {
            let (&header, counts) = message.split_first_chunk()?;
            Some(Arrival::Header(header, u64::from_le_bytes(*counts.first_chunk()?) as usize))
        });
        if header.is_none() {
            self.post();
        }
        Ok(header)
    }

    pub fn place(&mut self, sink: Sink) {
        let staging = matches!(sink, Sink::Bytes(_)).then(|| self.staging(sink.len())).flatten();
        let region = match (&sink, &staging) {
            (Sink::Region(region), _) => *region,
            (Sink::Buffer(buffer, _), _) | (_, Some(buffer)) => self.region(buffer, sink.len()),
            (Sink::Bytes(_), None) => Region::EMPTY,
        };
        self.connection.pipe.offer(region);
        self.sinks.push_back((sink, staging));
    }

    pub fn wants_turn(&mut self) -> bool {
        let activity = self.connection.pipe.activity;
        if std::mem::replace(&mut self.activity, activity) != activity {
            self.spin.start();
        }
        if self.connection.failure().is_some() {
            self.send_end();
            return false;
        }
        if self.spin.is_on() {
            return true;
        }
        if !std::mem::replace(&mut self.armed, true) {
            // A completion from before the arming raises no event.
            self.connection.step(|pipe| pipe.completions.arm().and_then(|()| pipe.collect()));
        }
        self.connection.pipe.activity != activity
    }

    fn serve_control(&mut self) {
        let (received, cause) = match self.control.receive_message(size_of::<u128>()) {
            Ok(None) => {
                self.control.flush();
                return;
            }
            Ok(Some(count)) => (decode(&count).unwrap_or(0), Disconnect::Closed),
            Err(cause) => (0, cause),
        };
        if self.connection.failure().is_none() {
            self.connection.peer_ended(received, io::Error::other(cause.clone()));
            self.peer_ended = Some(cause);
        }
    }

    /// Tells the peer, and raises an event so that the owner receives the failure.
    fn send_end(&mut self) {
        if !std::mem::replace(&mut self.is_end_sent, true) {
            self.control.send_message(encode(&self.connection.pipe.landed()));
            self.control.handle().wake();
        }
    }

    fn post(&mut self) {
        self.connection.step(|pipe| pipe.post());
        if self.connection.failure().is_some() {
            return self.send_end();
        }
        if self.next_check.is_none() && self.connection.pipe.awaiting().is_some() {
            let interval = self.connection.check_interval();
            self.next_check = Some(Instant::now() + interval);
            let alarm = Expiration::OneShot(interval.into());
            self.connection.step(|_| Ok(self.timer.set(alarm, TimerSetTimeFlags::empty())?));
        }
    }

    fn region(&self, buffer: &Buffer, len: usize) -> Region {
        // SAFETY: the link keeps the buffer until its transfer or the connection has ended. One
        // that is shared is a source, which nobody writes.
        unsafe { buffer.region(Some(&self.connection.domain)) }.slice(0, len)
    }

    /// Ends the connection if it cannot be had.
    fn staging(&mut self, len: usize) -> Option<Buffer> {
        let made = Buffer::registered(len, &self.connection.domain);
        made.map_err(|cause| self.connection.end(cause)).ok()
    }
}

impl Drop for VerbsLink {
    fn drop(&mut self) {
        self.connection.end(io::ErrorKind::NotConnected.into());
        self.send_end();
    }
}
