//! Ranks as threads of one process, which load servers of either kind for a while.

use std::net::SocketAddr;
use std::thread;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sumcast_allreduce::{Group, Rendezvous, ServerName, Settings, WorkerShards};
use sumcast_kernels::pattern::{Data, Pattern};
use sumcast_kernels::{DataType, ReduceOp};

use super::clock::{Clock, Round};
use super::echo::{Client, Shape};

#[derive(Clone, Serialize, Deserialize)]
pub struct Load {
    /// Each with its process.
    pub servers: Vec<(SocketAddr, u32)>,
    pub ranks: usize,
    pub bytes: usize,
    pub bf16: bool,
    /// Operations that a rank has started at any time. The echo's connections each run on their own.
    pub in_flight: usize,
    /// What each rank's NIC would report. Loopback reports nothing.
    pub link_rate: u64,
    /// Given for echo servers.
    pub echo: Option<Shape>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Figures {
    pub seconds_per_operation: f64,
    /// Into all servers, from all ranks.
    pub bytes_per_second: f64,
    pub server_seconds_per_gb: f64,
    pub shape: Shape,
}

impl Load {
    pub fn run(&self) -> Result<Figures> {
        let threads = self.ranks * self.echo.map_or(self.in_flight, |shape| shape.threads);
        let clock = Clock::new(threads, self.servers.iter().map(|&(_, process)| process).collect());
        let (shape, operations_per_repeat) = match self.echo {
            Some(shape) => self.echo(&clock, shape).map(|()| (shape, 1))?,
            None => (self.all_reduce(&clock)?, self.in_flight),
        };
        let Round { repeats, time, server_time } = clock.last_round();
        let operations = f64::from(repeats) * operations_per_repeat as f64;
        let bytes = operations * (self.bytes * self.ranks) as f64;
        Ok(Figures {
            seconds_per_operation: time.as_secs_f64() / operations,
            bytes_per_second: bytes / time.as_secs_f64(),
            server_seconds_per_gb: server_time.as_secs_f64() * 1e9 / bytes,
            shape,
        })
    }

    fn all_reduce(&self, clock: &Clock) -> Result<Shape> {
        let servers =
            self.servers.iter().map(|&(address, _)| ServerName::Address(address)).collect();
        let given = Settings::from_lookup(&|name| std::env::var(name).ok())?;
        // The echo is given the same sizes, so they must not change on the way.
        let settings =
            Settings { servers, worker_shards: WorkerShards::Off, adapt: false, ..given };
        let listen =
            |_| Rendezvous::listen([127, 0, 0, 1].into(), Some(self.link_rate), &settings.access);
        let meetings = (0..self.ranks).map(listen).collect::<Result<Vec<_>, _>>()?;
        let handles: Vec<_> = meetings.iter().map(Rendezvous::handle).collect();
        let data_type = if self.bf16 { DataType::Bf16 } else { DataType::F32 };
        // The echo moves every byte, so these must not shrink.
        let pattern = Pattern::new(data_type, ReduceOp::Sum, self.ranks).data(Data::Random);
        let pattern = pattern.wire(settings.wire.mantissa());
        let shapes = on_threads(meetings, |rank, meeting| {
            let group = Group::connect(meeting, &handles, rank, Ok(settings.clone()))?;
            // With one input it does not matter which caller's operation meets which.
            let input = pattern.input(rank, 0, self.bytes / data_type.size());
            on_threads(vec![vec![0; self.bytes]; self.in_flight], |_, mut output| {
                let op = ReduceOp::Sum;
                clock.run(|| Ok(group.all_reduce(&input, &mut output, data_type, op)?))?;
                // All ranks have the same bits, and checking them takes longer than making them.
                if rank == 0 {
                    pattern.verify(0, &output)?;
                }
                Ok(())
            })?;
            let links = group.links();
            Ok(Shape {
                connections: links.tcp,
                threads: links.io_threads,
                slice_bytes: links.geometry.slice_bytes as usize,
                window_bytes: links.geometry.plain_window as usize
                    * links.geometry.slice_bytes as usize,
            })
        })?;
        shapes.first().copied().context("there is no rank")
    }

    fn echo(&self, clock: &Clock, shape: Shape) -> Result<()> {
        let servers: Vec<_> = self.servers.iter().map(|&(address, _)| address).collect();
        let ranks = (0..self.ranks).map(|_| Client::connect(&servers, shape));
        let clients = ranks.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        let len = self.bytes / shape.threads;
        on_threads(clients, |number, mut client| {
            let (input, mut output) = (vec![number as u8 | 1; len], vec![0; len]);
            clock.run(|| client.exchange(&input, &mut output))?;
            ensure!(input == output, "the echo differs");
            Ok(())
        })
        .map(drop)
    }
}

/// A failure ends the process, since the other threads would wait for ever.
fn on_threads<T: Send, U: Send>(
    items: Vec<T>,
    job: impl Fn(usize, T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let job = &|index, item| {
        job(index, item).unwrap_or_else(|error| {
            eprintln!("error: {error:#}");
            std::process::exit(1)
        })
    };
    thread::scope(|scope| {
        let spawn = |(index, item)| scope.spawn(move || job(index, item));
        let threads: Vec<_> = items.into_iter().enumerate().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().ok().context("a rank panicked")).collect()
    })
}
