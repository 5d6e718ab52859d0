//! One of the two processes that exchange bursts. One thread polls, as NCCL's proxy does.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use sumcast_nccl_abi::loader::Plugin;

use super::carrier::{Carrier, MESSAGE_BYTES, NetTable, PlainTcp, Progress};
use super::control::{Control, now};
use super::ring;

const PAUSE: Duration = Duration::from_millis(4);
/// A message is cut from random bytes at one of this many offsets, so that none needs filling in,
/// and yet a stale or misrouted one shows.
const OFFSETS: usize = 1 << 16;

#[derive(Deserialize, Serialize)]
pub struct Peer {
    /// 0 or 1.
    pub side: usize,
    pub address: Ipv4Addr,
    pub control: PathBuf,
    /// With none, all messages share one TCP stream each way.
    pub plugin: Option<PathBuf>,
    pub connections: usize,
    /// What a plain stream must turn out to use.
    pub congestion: String,
    pub duration: Duration,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Timings {
    /// From the first side's start to the last side's end.
    pub burst_seconds: Vec<f64>,
    /// Before each burst. It is longer than planned where verifying takes longer.
    pub pause_seconds: Vec<f64>,
}

impl Peer {
    pub fn run(&self) -> Result<Timings> {
        let mut control = Control::open(&self.control, self.side, 2)?;
        let Some(path) = &self.plugin else {
            let listener = TcpListener::bind((self.address, 0))?;
            let peer: SocketAddr = control.exchange(listener.local_addr()?)?;
            let source = source(self.side);
            let tcp = PlainTcp::connect(&listener, peer, self.connections, source)?;
            let congestion = tcp.congestion_control()?;
            ensure!(
                congestion == self.congestion,
                "TCP uses {congestion}, not {}",
                self.congestion
            );
            return self.time(tcp, &mut control);
        };
        let net = Plugin::open(path, None)?.net()?;
        let pairs = ring::connect(&net, &mut control, self.connections)?;
        self.time(NetTable::new(pairs, &source(self.side))?, &mut control)
    }

    fn time(&self, mut carrier: impl Carrier, control: &mut Control) -> Result<Timings> {
        let expected = source(1 - self.side);
        let mut timings = Timings::default();
        let (mut last_end, mut first_end) = (now()?, None);
        for burst in 0.. {
            let offset = |connection| (burst * self.connections + connection) % OFFSETS;
            let offsets: Vec<_> = (0..self.connections).map(offset).collect();
            let ready = now()?;
            let start = (last_end + PAUSE).max(ready).max(control.exchange(ready)?);
            thread::sleep(start.saturating_sub(now()?));

            let own_start = now()?;
            carrier.begin(&offsets);
            loop {
                match carrier.poll()? {
                    Progress::Done => break,
                    Progress::Moved => {}
                    Progress::Idle => thread::yield_now(),
                }
            }
            let own_end = now()?;

            let (peer_start, peer_end) = control.exchange((own_start, own_end))?;
            let (start, end) = (own_start.min(peer_start), own_end.max(peer_end));
            for (connection, &offset) in offsets.iter().enumerate() {
                ensure!(
                    carrier.received(connection)? == &expected[offset..][..MESSAGE_BYTES],
                    "connection {connection} delivered wrong bytes in burst {burst}"
                );
            }
            // The first burst has slow start and page faults in it.
            if burst > 0 {
                timings.burst_seconds.push((end - start).as_secs_f64());
                timings.pause_seconds.push((start - last_end).as_secs_f64());
            }
            last_end = end;
            if end - *first_end.get_or_insert(end) >= self.duration {
                break;
            }
        }
        Ok(timings)
    }
}

/// What a side cuts its messages from.
fn source(side: usize) -> Vec<u8> {
    let mut bytes = vec![0; MESSAGE_BYTES + OFFSETS];
    fastrand::Rng::with_seed(side as u64).fill(&mut bytes);
    bytes
}
