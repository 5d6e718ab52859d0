//! `ncclSend` and `ncclRecv`. A transfer is one group, which both ways holds a rank's sends and its
//! receives: apart, they would wait for each other on the stream.

#![allow(unsafe_code)]

use anyhow::{Context, Result, ensure};
use sumcast_nccl_settings::Environment;

use super::memory::{Buffers, memory_in_buffers};
use super::receipts::Receipts;
use super::{Endpoint, Setup};
use crate::gpu::cuda::{Gpu, Queue};
use crate::gpu::nccl::{Communicator, Nccl};
use crate::network::Transport;
use crate::pair::{Pair, Watch};
use crate::transfer::{Job, Mover, Point, Progress, drive};

pub struct NcclPair {
    /// First, so that its kernels have ended before the buffers are freed.
    communicator: Communicator,
    queue: Queue,
    buffers: Buffers,
    receipts: Receipts,
    side: usize,
    path: String,
}

pub fn check(pair: &Pair) -> Result<()> {
    let [first, second] = pair.share("starting CUDA", |_| {
        let host = Environment::load().get("NCCL_HOSTID");
        let host = host.unwrap_or_else(|| pair.world.hosts()[pair.world.rank()].clone());
        Ok((Gpu::of(pair.world)?.0.uuid()?.bytes, host))
    })?;
    ensure!(first != second, "the ranks share a GPU, which needs another NCCL_HOSTID in each");
    Ok(())
}

pub fn connect(setup: &Setup) -> Result<NcclPair> {
    let pair = setup.pair;
    let (nccl, buffers) = pair.step("allocating", |_| Ok((Nccl::load()?, Buffers::new(setup)?)))?;
    let gpu = &buffers.gpu.as_ref().context("NCCL needs GPU memory")?.gpu;
    let [(id, from), (_, to)] = pair.share("starting NCCL", |_| {
        Ok((if pair.side == 0 { nccl.unique_id()? } else { Vec::new() }, gpu.describe()))
    })?;
    let (queue, communicator) = pair.step("connecting through NCCL", |_| {
        Ok((Queue::new(gpu, setup.window())?, nccl.join(&id, 2, pair.side)?))
    })?;
    let transport = setup.network.transport.map_or("as NCCL chooses", Transport::name);
    let (receipts, path) = (Receipts::connect(pair)?, format!("{transport}, {from} to {to}"));
    Ok(NcclPair { communicator, queue, buffers, receipts, side: pair.side, path })
}

impl Endpoint for NcclPair {
    fn path(&self) -> String {
        self.path.clone()
    }

    memory_in_buffers!();

    fn run(&mut self, point: Point, job: Job, watch: &Watch) -> Result<Vec<f64>> {
        ensure!(point.layout().bytes() <= self.buffers.host.len(), "the buffers are too short");
        let [own, to_serve] = job.shares(point, self.side);
        self.queue.reset();
        self.receipts.expect(own);
        let lanes = job.lanes() as u64;
        let mut groups = Groups { rank: self, point, lanes, own, to_serve, served: 0 };
        let laps = drive(&mut groups, point, job, own, watch)?;
        self.communicator.is_idle = true;
        Ok(laps)
    }
}

struct Groups<'a> {
    rank: &'a mut NcclPair,
    point: Point,
    lanes: u64,
    own: u64,
    to_serve: u64,
    served: u64,
}

impl Mover for Groups<'_> {
    fn post(&mut self, lane: usize) -> Result<()> {
        let NcclPair { communicator, queue, buffers, side, .. } = &mut *self.rank;
        let (layout, start) = (self.point.layout(), buffers.address());
        let blocks = self.point.flows().flat_map(|flow| {
            let is_send = flow == *side;
            layout.blocks(flow, lane).map(move |offset| (is_send, (start + offset) as u64))
        });
        // SAFETY: the layout fits the buffer, which outlives the communicator.
        unsafe { communicator.start_exchange(blocks, layout.size, 1 - *side, queue.stream()) }?;
        queue.mark()
    }

    fn poll(&mut self) -> Result<Progress> {
        let passed = self.rank.queue.passed()?;
        if self.to_serve > 0 && passed > self.served {
            self.served = passed;
            self.rank.receipts.send(passed);
        }
        while self.own == 0 && self.rank.queue.marked() < self.to_serve.min(passed + self.lanes) {
            self.post((self.rank.queue.marked() % self.lanes) as usize)?;
        }
        let arrived = self.rank.receipts.poll()?.min(passed);
        Ok(Progress { arrived, is_serving: self.served < self.to_serve, activity: passed })
    }

    fn rest(&mut self) -> Result<()> {
        std::thread::yield_now();
        self.rank.communicator.check_health()
    }
}
