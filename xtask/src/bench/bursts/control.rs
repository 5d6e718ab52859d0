//! Keeps a benchmark's processes in step over a Unix socket, without touching their links.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::{ClockId, clock_gettime};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Rank 0 logs it once the others may start.
pub const READY: &str = "waiting for the peers";

pub struct Control {
    rank: usize,
    /// To rank 0, or from all others.
    streams: Vec<BufReader<UnixStream>>,
}

impl Control {
    pub fn open(path: &Path, rank: usize, ranks: usize) -> Result<Self> {
        let streams = if rank == 0 {
            let listener = UnixListener::bind(path)?;
            eprintln!("{READY}");
            listener.incoming().take(ranks - 1).collect::<Result<_, _>>()?
        } else {
            vec![UnixStream::connect(path)?]
        };
        Ok(Self { rank, streams: streams.into_iter().map(BufReader::new).collect() })
    }

    /// Gives every rank's value, in their order.
    pub fn gather<T: Serialize + DeserializeOwned>(&mut self, ours: T) -> Result<Vec<T>> {
        if self.rank > 0 {
            write(&mut self.streams[0], &(self.rank, ours))?;
            return read(&mut self.streams[0]);
        }
        let mut all = self.streams.iter_mut().map(read).collect::<Result<Vec<(usize, T)>>>()?;
        all.sort_by_key(|&(rank, _)| rank);
        let all = Vec::from_iter([ours].into_iter().chain(all.into_iter().map(|(_, value)| value)));
        self.streams.iter_mut().try_for_each(|stream| write(stream, &all))?;
        Ok(all)
    }

    /// Gives the next rank's value for ours.
    pub fn exchange<T: Serialize + DeserializeOwned>(&mut self, ours: T) -> Result<T> {
        let mut all = self.gather(ours)?;
        Ok(all.swap_remove((self.rank + 1) % all.len()))
    }
}

/// Unlike an `Instant`, it can be sent to another process.
pub fn now() -> Result<Duration> {
    Ok(clock_gettime(ClockId::CLOCK_MONOTONIC)?.into())
}

fn write(stream: &mut BufReader<UnixStream>, value: &impl Serialize) -> Result<()> {
    Ok(stream.get_mut().write_all((serde_json::to_string(value)? + "\n").as_bytes())?)
}

fn read<T: DeserializeOwned>(stream: &mut BufReader<UnixStream>) -> Result<T> {
    let mut line = String::new();
    stream.read_line(&mut line)?;
    serde_json::from_str(&line).context("a peer has ended")
}
