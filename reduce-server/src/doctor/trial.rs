//! A group of one rank on one server, whose results must equal its inputs.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sumcast_allreduce::{Group, Rendezvous, ServerName, Settings, WorkerShards};
use sumcast_fabric::verbs::Rail;
use sumcast_kernels::{DataType, ReduceOp};

/// Several packets of any MTU.
const FULL_SIZE: usize = 128 << 10;
/// More than a frame's and a packet's headers together.
const HEADERS: usize = 256;
/// TCP's least time before it sends a lost packet again.
const RETRANSMISSION: Duration = Duration::from_millis(200);
const MAX_SIZE: usize = 32 << 20;

pub struct Trial(Group);

impl Trial {
    pub fn connect(
        server: SocketAddr,
        source: IpAddr,
        mut settings: Settings,
        rail: Result<Rail, String>,
    ) -> Result<Self> {
        settings.servers = vec![ServerName::Address(server)];
        settings.worker_shards = WorkerShards::Off;
        let rendezvous = Rendezvous::listen(source, None, &settings.access)?.with_rail(rail);
        let handles = [rendezvous.handle()];
        Ok(Self(Group::connect(rendezvous, &handles, 0, Ok(settings))?))
    }

    pub fn round_trip(&self) -> Result<Duration> {
        (0..3).try_fold(Duration::MAX, |least, _| Ok(least.min(self.echo(8)?)))
    }

    /// Whether one packet of nearly the MTU gets through. A virtual switch passes a train of them as
    /// one, whatever its ports' MTU, so there only a packet on its own shows a wrong one.
    pub fn passes_a_packet(&self, mtu: u32, round_trip: Duration) -> Result<bool> {
        let size = (mtu as usize).clamp(2 * HEADERS, FULL_SIZE) - HEADERS;
        for _ in 0..3 {
            if self.echo(size)? < RETRANSMISSION + round_trip {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// In bits per second, each way at once. Operations double in size until the next would end after
    /// `time`, and only the last counts: smaller ones measure a shaper's burst or the round trip.
    pub fn rate(&self, time: Duration) -> Result<f64> {
        let (start, mut size) = (Instant::now(), FULL_SIZE);
        loop {
            let round = Instant::now();
            let taken = self.echo(size)?;
            if size >= MAX_SIZE || start.elapsed() + 2 * round.elapsed() > time {
                return Ok(8.0 * size as f64 / taken.as_secs_f64());
            }
            size *= 2;
        }
    }

    fn echo(&self, size: usize) -> Result<Duration> {
        // Random, so that compression saves nothing.
        let mut block = vec![0; size.min(FULL_SIZE)];
        fastrand::fill(&mut block);
        let (input, mut output) = (block.repeat(size / block.len()), vec![1; size]);
        let start = Instant::now();
        self.0.all_reduce(&input, &mut output, DataType::U8, ReduceOp::Max)?;
        let taken = start.elapsed();
        ensure!(input == output, "it returned wrong bytes");
        Ok(taken)
    }
}
