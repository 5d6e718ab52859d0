//! Cuts large messages into pieces and deals them to the lanes, alike at both ends.

use std::io;
use std::sync::Arc;

use mio::net::TcpStream;

use super::data_stream::{DataStream, Progress};
use super::helpers::ThreadPool;
use super::{Direction, Helpers};
use crate::Region;

/// Up to here, copying a message takes no longer than waking a helper for it.
pub(super) const MAX_INLINE: usize = 64 << 10;

/// Smaller pieces would cost more in system calls than they gain. Messages that are too short for
/// every lane still use them all, in turn.
const MIN_PIECE: usize = 128 << 10;

#[derive(Debug)]
pub(super) struct Stripes {
    lanes: Vec<Arc<DataStream>>,
    next_lane: usize,
    progress: Arc<Progress>,
    pool: Option<Arc<ThreadPool>>,
}

impl Stripes {
    pub fn new(
        streams: Vec<TcpStream>,
        direction: Direction,
        helpers: &Helpers,
    ) -> io::Result<Self> {
        let mut stripes =
            Self { lanes: Vec::new(), next_lane: 0, progress: Arc::default(), pool: None };
        for stream in streams {
            let pool = stripes.pool.insert(helpers.pool()?);
            stripes.lanes.push(pool.adopt(stream, direction, Arc::clone(&stripes.progress))?);
        }
        Ok(stripes)
    }

    /// Takes on a message if it is large, and returns what is left for the main stream.
    pub fn take(&mut self, request: usize, message: Region) -> Region {
        if self.lanes.is_empty() || message.len() <= MAX_INLINE {
            return message;
        }
        let pieces = (message.len() / MIN_PIECE).clamp(1, self.lanes.len());
        let piece_len = message.len().div_ceil(pieces);
        self.progress.expect_pieces(request, pieces);
        for index in 0..pieces {
            self.lanes[self.next_lane].push(request, message.slice(index * piece_len, piece_len));
            self.next_lane = (self.next_lane + 1) % self.lanes.len();
        }
        Region::EMPTY
    }

    pub fn is_done(&self, request: usize) -> bool {
        self.progress.is_done(request)
    }

    pub fn failure(&self) -> Option<Arc<io::Error>> {
        self.progress.failure()
    }

    /// Returns once no helper touches a region of this channel.
    pub fn close(&mut self) {
        self.lanes.drain(..).for_each(|lane| lane.close());
    }
}

impl Drop for Stripes {
    fn drop(&mut self) {
        self.close();
    }
}
