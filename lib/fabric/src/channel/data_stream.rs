//! A stream of pieces that a channel queues and a helper moves.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Interest, Token};

use super::helpers::StreamTable;
use super::{Direction, MAX_REQUESTS, closed_by_peer};
use crate::sync::lock;
use crate::{Region, socket};

/// Bytes that a lane may move before the helper's other lanes get their turn.
const TURN: usize = 1 << 20;

/// What a channel's lanes report to it, readable without a lock.
#[derive(Debug, Default)]
pub(super) struct Progress {
    pieces_left: [AtomicUsize; MAX_REQUESTS],
    failure: OnceLock<Arc<io::Error>>,
}

impl Progress {
    pub fn expect_pieces(&self, request: usize, pieces: usize) {
        self.pieces_left[request].store(pieces, Ordering::Relaxed);
    }

    pub fn is_done(&self, request: usize) -> bool {
        self.pieces_left[request].load(Ordering::Acquire) == 0
    }

    pub fn failure(&self) -> Option<Arc<io::Error>> {
        self.failure.get().cloned()
    }
}

#[derive(Debug)]
pub(super) struct DataStream {
    stream: TcpStream,
    direction: Direction,
    token: Token,
    table: Arc<StreamTable>,
    progress: Arc<Progress>,
    /// Each piece with its request. Never held across a system call.
    queue: Mutex<VecDeque<(usize, Region)>>,
    /// Held for as long as the helper may touch a region.
    turn: Mutex<()>,
}

impl DataStream {
    pub fn new(
        stream: TcpStream,
        direction: Direction,
        token: Token,
        table: Arc<StreamTable>,
        progress: Arc<Progress>,
    ) -> io::Result<Self> {
        let queue = Mutex::new(VecDeque::with_capacity(MAX_REQUESTS));
        let lane = Self { stream, direction, token, table, progress, queue, turn: Mutex::new(()) };
        let source = &mut SourceFd(&lane.stream.as_raw_fd());
        lane.table.registry.register(source, token, lane.interest())?;
        Ok(lane)
    }

    pub fn push(&self, request: usize, piece: Region) {
        let mut queue = lock(&self.queue);
        let was_idle = queue.is_empty();
        queue.push_back((request, piece));
        drop(queue);
        if was_idle {
            self.report(self.ask_for_turn());
        }
    }

    /// The helper's answer to an event.
    pub fn take_turn(&self) {
        let _turn = lock(&self.turn);
        self.report(self.move_pieces());
    }

    /// Returns once the helper touches none of this lane's regions.
    pub fn close(&self) {
        // This fails only on a connection that has ended already.
        let _ = self.stream.shutdown(Shutdown::Both);
        let _turn = lock(&self.turn);
        lock(&self.queue).clear();
        // Closing would not be enough: a forked child keeps the socket, and so the registration.
        let _ = self.table.registry.deregister(&mut SourceFd(&self.stream.as_raw_fd()));
        self.table.remove(self.token);
    }

    fn move_pieces(&self) -> io::Result<()> {
        let mut budget = TURN;
        let mut next = lock(&self.queue).front().copied();
        while let Some((request, piece)) = next {
            if budget == 0 {
                return self.ask_for_turn();
            }
            let part = [piece.slice(0, budget).iovec()];
            // SAFETY: the piece is lent to this lane until it leaves the queue, which `close` only
            // empties between turns.
            let moved = unsafe {
                match self.direction {
                    Direction::Send => socket::send_parts(&self.stream, &part),
                    Direction::Receive => socket::receive_parts(&self.stream, &part),
                }
            };
            let moved = match moved {
                Ok(0) => return Err(closed_by_peer()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                other => other?,
            };
            budget -= moved;
            let mut queue = lock(&self.queue);
            if moved < piece.len() {
                queue[0].1 = piece.slice(moved, usize::MAX);
            } else {
                queue.pop_front();
                self.progress.pieces_left[request].fetch_sub(1, Ordering::Release);
            }
            next = queue.front().copied();
        }
        Ok(())
    }

    /// Re-arms the edge-triggered event, so the helper wakes only once the socket is ready.
    fn ask_for_turn(&self) -> io::Result<()> {
        let source = &mut SourceFd(&self.stream.as_raw_fd());
        self.table.registry.reregister(source, self.token, self.interest())
    }

    fn interest(&self) -> Interest {
        match self.direction {
            Direction::Send => Interest::WRITABLE,
            Direction::Receive => Interest::READABLE,
        }
    }

    pub fn report(&self, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            self.progress.failure.get_or_init(|| Arc::new(error));
        }
    }
}
