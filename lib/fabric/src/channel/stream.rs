//! One of a path's links, with the turn that a worker gives it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use mio::event::Event;

use super::Direction;
use super::backlog::Backlogs;
use super::coder::Coder;
use super::frame::{Encoding, Frame, PIECE_LEN};
use super::pacer::STREAM_WINDOW;
use super::path::Path;
use super::sending::Sending;
use crate::link::TcpLink;
use crate::sync::{Spin, lock};
use crate::{Arrival, Disconnect, Sink, Source};

/// Pieces that a stream may move before its worker's other streams get their turn.
const TURN: usize = 4;
/// A piece that waits in one socket is overtaken by later ones in the others. If many waited, a
/// burst's messages would all be completed at its end.
const UNSENT_LIMIT: usize = PIECE_LEN;
/// Holds what a sender has in flight, so that TCP's window stays open while a worker is held up. If
/// the update that reopens a window is lost or reordered, the sender waits 200 ms.
const RECEIVE_ROOM: usize = 2 * STREAM_WINDOW;
/// Up to here, sending a message takes no longer than waking a worker for it.
pub const SMALL: usize = 16 << 10;

#[derive(Debug)]
pub struct Stream {
    pub path: Arc<Path>,
    number: usize,
    backlogs: Arc<Backlogs>,
    /// None once it has ended.
    state: Mutex<Option<StreamState>>,
}

#[derive(Debug)]
struct StreamState {
    link: TcpLink,
    sending: Sending,
    /// The channel and frame whose payload is coming.
    incoming: Option<(u64, Frame)>,
    /// After a small message the next tends to follow at once.
    spin: Spin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// An event will call for the next.
    Idle,
    Again,
    Ended,
}

impl Stream {
    pub fn new(path: Arc<Path>, number: usize, mut link: TcpLink, backlogs: Arc<Backlogs>) -> Self {
        match path.direction {
            Direction::Send => link.limit_unsent(UNSENT_LIMIT),
            Direction::Receive => link.make_room(RECEIVE_ROOM),
        }
        let state = StreamState {
            sending: Sending::new(number, &link),
            link,
            incoming: None,
            spin: Spin::default(),
        };
        Self { path, number, backlogs, state: Mutex::new(Some(state)) }
    }

    pub fn with_link<T>(&self, call: impl FnOnce(&mut TcpLink) -> T) -> Option<T> {
        lock(&self.state).as_mut().map(|state| call(&mut state.link))
    }

    pub fn serve(&self, event: Option<&Event>, coder: &mut Coder) -> Turn {
        let mut guard = lock(&self.state);
        let Some(state) = &mut *guard else { return Turn::Ended };
        event.inspect(|event| state.link.notify(event));
        match self.take_turn(state, coder) {
            Ok(Turn::Ended) => self.end(&mut guard, None),
            Ok(turn) => return turn,
            Err(cause) => self.end(&mut guard, Some(cause)),
        }
        Turn::Ended
    }

    /// Sends the next piece from the caller's thread, if it is small and the worker is not busy.
    pub fn try_send_small(&self) {
        if let Ok(mut guard) = self.state.try_lock()
            && let Some(StreamState { link, sending, .. }) = &mut *guard
            && let Err(cause) = sending.send_next(&self.path, link, None)
        {
            self.path.fail(Disconnect::local(cause));
        }
    }

    pub fn fail(&self, cause: Disconnect) {
        // A channel that has just closed may still owe the peer its count.
        self.with_link(|link| self.send_control_frames(link));
        self.end(&mut lock(&self.state), Some(cause));
    }

    fn take_turn(&self, state: &mut StreamState, coder: &mut Coder) -> Result<Turn, Disconnect> {
        let mut is_unfinished = self.path.direction == Direction::Receive && self.deliver();
        is_unfinished |= self.receive(state, coder)?;
        let StreamState { link, sending, spin, .. } = state;
        sending.collect(&self.path);
        self.send_control_frames(link);
        let is_closing = self.path.is_closing.load(Ordering::Acquire);
        if is_closing && sending.is_empty() {
            return Ok(Turn::Ended);
        }
        if self.path.direction == Direction::Send {
            let send = || sending.send_next(&self.path, link, Some(&mut *coder));
            let stop =
                std::iter::repeat_with(send).take(TURN).find(|sent| !matches!(sent, Ok(true)));
            is_unfinished |= stop.transpose().map_err(Disconnect::local)?.is_none();
        }
        if is_closing || self.path.is_flushing.load(Ordering::Acquire) {
            sending.ask_for_acknowledgement(link);
            link.flush();
        }
        Ok(if is_unfinished || spin.is_on() { Turn::Again } else { Turn::Idle })
    }

    fn send_control_frames(&self, link: &mut TcpLink) {
        if self.number == 0 {
            let mut state = self.path.lock();
            state
                .outbox
                .drain(..)
                .for_each(|(header, payload)| link.send(header, Source::Bytes(payload)));
        }
        link.flush();
    }

    /// Copies pieces that came early. Returns whether there may be more.
    fn deliver(&self) -> bool {
        let next = || self.path.update(|state| state.next_delivery(self.number));
        let copied = std::iter::from_fn(next).take(2 * TURN).map(|it| self.path.deliver(&it));
        copied.fold(0, |count, _| count + 1) == 2 * TURN
    }

    /// Returns whether the turn ended before the link ran dry.
    fn receive(&self, state: &mut StreamState, coder: &mut Coder) -> Result<bool, Disconnect> {
        for _ in 0..2 * TURN {
            match state.link.receive()? {
                None => return Ok(false),
                Some(Arrival::Header(header, len)) => {
                    let decoded = Frame::decode(&header, len).ok_or_else(Disconnect::unexpected)?;
                    state.link.place(match state.incoming.insert(decoded) {
                        (_, Frame::Piece(..)) => Sink::Buffer(
                            self.path.resources.receiving.take().map_err(Disconnect::local)?,
                            len,
                        ),
                        _ => Sink::Bytes(vec![0; len]),
                    });
                }
                Some(Arrival::Payload(mut payload)) => {
                    let (channel, frame) =
                        state.incoming.take().ok_or_else(Disconnect::unexpected)?;
                    if matches!(frame, Frame::Piece(piece, _) if piece.message_len <= SMALL) {
                        state.spin.start();
                    }
                    self.decode(frame, &mut payload, coder)?;
                    self.take_frame(channel, frame, payload)?;
                }
            }
        }
        Ok(true)
    }

    /// At once, whatever has become of the piece's channel: the sender takes the acknowledgement to
    /// mean that the cache has done its part. So NCCL's thread and buffers see only plain bytes.
    fn decode(
        &self,
        frame: Frame,
        payload: &mut Sink,
        coder: &mut Coder,
    ) -> Result<(), Disconnect> {
        match (frame, payload) {
            (Frame::Piece(piece, encoding), Sink::Buffer(buffer, len))
                if encoding != Encoding::PLAIN =>
            {
                let decoded = coder.decode(encoding, buffer, [*len, piece.len()], &self.path.store);
                decoded.map_err(|_| Disconnect::protocol("a piece that cannot be decoded"))
            }
            _ => Ok(()),
        }
    }

    fn take_frame(&self, id: u64, frame: Frame, payload: Sink) -> Result<(), Disconnect> {
        let path = &self.path;
        match (path.direction, frame, path.channel(id), payload) {
            (Direction::Receive, Frame::Open { listener, has_rdma }, None, _) => {
                self.backlogs.admit(path, id, listener, has_rdma);
            }
            (
                Direction::Receive,
                Frame::Piece(piece, _),
                Some(channel),
                Sink::Buffer(buffer, _),
            ) => {
                let pushed = lock(&channel.inbox).push(piece, buffer);
                pushed.map_err(|_| Disconnect::protocol("more than its credit"))?;
                path.deliver_all(&channel);
            }
            (Direction::Send, Frame::Opened { has_rdma }, Some(channel), _) => {
                channel.peer_has_rdma.get_or_init(|| has_rdma);
            }
            (Direction::Send, Frame::Credit(pieces), ..) => {
                path.lock().scheduler.add_credit(id, pieces)
            }
            (_, Frame::Signal, Some(channel), Sink::Bytes(signal)) => channel.push_signal(signal),
            (_, Frame::Close { messages }, Some(channel), _) => {
                path.lock().scheduler.close(id);
                channel.peer_closed(messages);
            }
            (_, Frame::Resize(step, segments), ..) => {
                path.take_resize(step, segments).map_err(|_| Disconnect::unexpected())?;
            }
            // This side has closed the channel meanwhile.
            (_, _, None, Sink::Buffer(buffer, _)) => path.resources.receiving.give(buffer),
            (_, _, None, _) => {}
            _ => return Err(Disconnect::unexpected()),
        }
        Ok(())
    }

    fn end(&self, state: &mut Option<StreamState>, cause: Option<Disconnect>) {
        let Some(StreamState { link, sending, .. }) = state.take() else { return };
        drop(link);
        sending.abandon(&self.path);
        match cause {
            Some(cause) => self.path.remove_stream(self.number, cause),
            None => self.path.retire_stream(self.number),
        }
    }
}
