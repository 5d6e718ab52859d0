//! RDMA WRITE, READ and SEND on one reliable queue pair for each port. A request completes when the other
//! NIC has acknowledged it, or for a READ when the data is here.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sumcast_fabric::Region;
use sumcast_fabric::verbs::{
    self, Action, Completion, CompletionQueue, Domain, Port, QueuePair, Registration,
    RemoteAddress, Work,
};
use sumcast_hardware::Sysfs;
use sumcast_nccl_abi::rails::open_rails;
use sumcast_nccl_settings::Environment;

use super::memory::{Buffers, memory_in_buffers};
use super::{Endpoint, Memory, Setup};
use crate::gpu::cuda;
use crate::pair::Watch;
use crate::transfer::{Job, Layout, Mover, Operation, Point, Progress, Striped, drive};

/// Of the send queue, and of the receive queue. A deeper window waits its turn outside them.
const DEPTH: u64 = 1024;
/// A request leaves the send queue only with a completion, so long transfers ask for some on the way.
const SIGNAL_EVERY: u64 = DEPTH / 4;
/// The id of every receive. A send's is its number in the job, from 1.
const RECEIVE: u64 = 0;

pub struct Verbs {
    /// First, so that the NICs have let go of the memory before it is freed.
    rails: Vec<Rail>,
    buffers: Buffers,
    side: usize,
    path: String,
}

/// One port, connected to its partner.
struct Rail {
    pair: QueuePair,
    completions: CompletionQueue,
    _registration: Registration,
    memory: Region,
    peers: RemoteAddress,
    max_message: usize,
    side: usize,
    /// Receives posted for the coming or current job.
    awaited: u64,
    port: String,
}

/// The ports, and their GIDs and options, are those that NCCL would use.
fn ports() -> Result<Vec<Arc<Port>>> {
    let environment = Environment::load();
    let rails = open_rails(&|name| environment.get(name));
    ensure!(!rails.ports().is_empty(), "{}; it needs an RDMA NIC and rdma-core", rails.absence());
    Ok(rails.ports().to_vec())
}

pub fn probe() -> Result<Vec<Memory>> {
    let reaches_gpus =
        ports()?.iter().all(|port| port.dma_buf) || Sysfs::default().has_peer_memory();
    let gpu = (reaches_gpus && cuda::count().is_ok()).then_some(Memory::Nvidia);
    Ok([Memory::Host].into_iter().chain(gpu).collect())
}

/// A host's ranks take its ports in turn, as they do its GPUs: one each, or all of those that were listed.
fn own_ports(setup: &Setup) -> Result<Vec<Arc<Port>>> {
    let (ports, world) = (ports()?, setup.pair.world);
    let (first, most) = (
        world.local_rank() % ports.len(),
        if setup.network.uses_every_port { ports.len() } else { 1 },
    );
    Ok(ports.into_iter().skip(first).step_by(world.ranks_on_host().count()).take(most).collect())
}

pub fn connect(setup: &Setup) -> Result<Verbs> {
    let ranks = setup.pair;
    let mut own = ranks.step("opening an RDMA port", |_| {
        let buffers = Buffers::new(setup)?;
        let open = |port: &Arc<Port>| Rail::open(port, &buffers, ranks.side);
        let rails = own_ports(setup)?.iter().map(open).collect::<Result<_>>()?;
        Ok(Verbs { rails, buffers, side: ranks.side, path: String::new() })
    })?;
    let offer = |rail: &Rail| {
        (rail.pair.endpoint(), rail.memory.remote_address(), rail.max_message, rail.port.clone())
    };
    let offers = ranks.swap(Vec::from_iter(own.rails.iter().map(offer)))?;
    let paths =
        offers[0].iter().zip(&offers[1]).map(|(from, to)| format!("{} to {}", from.3, to.3));
    own.path = Vec::from_iter(paths).join(" and ");
    let peers = &offers[ranks.other_side()];
    own.rails.truncate(peers.len());
    ranks.step("connecting", |_| {
        own.rails.iter_mut().zip(peers).try_for_each(|(rail, (endpoint, place, max_message, _))| {
            rail.peers = place.context("the other rank registered no memory")?;
            rail.max_message = rail.max_message.min(*max_message);
            Ok(rail.pair.connect(endpoint)?)
        })
    })?;
    Ok(own)
}

impl Rail {
    fn open(port: &Arc<Port>, buffers: &Buffers, side: usize) -> Result<Self> {
        let domain = Domain::new(port)?;
        let (registration, memory) = register(&domain, buffers)?;
        let completions = CompletionQueue::new(&domain, 2 * DEPTH as usize)?;
        let depths = (DEPTH as usize, DEPTH as usize);
        Ok(Self {
            pair: QueuePair::new(&domain, &completions, depths, true, port.options.class(None))?,
            completions,
            _registration: registration,
            memory,
            peers: RemoteAddress::default(),
            max_message: port.max_message.max(1),
            side,
            awaited: 0,
            port: port.describe(),
        })
    }
}

impl Verbs {
    fn requests(&mut self, point: Point, job: Job) -> impl Iterator<Item = Requests<'_>> {
        let stripes = point.layout().stripes(self.rails.len());
        let rails = self.rails.iter_mut().zip(stripes);
        rails.map(move |(rail, layout)| Requests::new(rail, layout, point, job))
    }
}

fn register(domain: &Domain, buffers: &Buffers) -> Result<(Registration, Region)> {
    let (start, len) = (buffers.address() as *mut u8, buffers.host.len());
    let file = buffers.gpu.as_ref().filter(|_| domain.port().dma_buf).and_then(|gpu| gpu.dma_buf());
    let kind = match (&buffers.gpu, &file) {
        (None, _) => verbs::Memory::Host,
        (_, Some(file)) => verbs::Memory::DmaBuf { file: file.as_raw_fd(), offset: 0 },
        (_, None) => verbs::Memory::Gpu,
    };
    // SAFETY: the buffers outlive the registration, and the CPU touches them only between jobs.
    let (registration, range) =
        unsafe { (domain.register(start, len, kind)?, Region::host(start, len)) };
    let memory = registration.region(range).context("the registration is too short")?;
    Ok((registration, memory))
}

impl Endpoint for Verbs {
    fn path(&self) -> String {
        self.path.clone()
    }

    memory_in_buffers!();

    /// A SEND that finds no receive is tried again only after a long pause.
    fn get_ready(&mut self, point: Point, job: Job) -> Result<()> {
        self.rails.iter_mut().for_each(|rail| rail.awaited = 0);
        self.requests(point, job).try_for_each(|mut requests| requests.replenish())
    }

    fn run(&mut self, point: Point, job: Job, watch: &Watch) -> Result<Vec<f64>> {
        let own = job.shares(point, self.side)[0];
        drive(&mut Striped(self.requests(point, job).collect()), point, job, own, watch)
    }
}

/// Numbers a job's requests. A block takes several if it is longer than the NICs allow.
#[derive(Clone, Copy)]
struct Pieces {
    memory: Region,
    layout: Layout,
    lanes: u64,
    len: usize,
    per_block: u64,
}

impl Pieces {
    fn per_transfer(self) -> u64 {
        self.per_block * self.layout.batch as u64
    }

    /// A request's offset and memory.
    fn get(self, flow: usize, number: u64) -> (usize, Region) {
        let (transfer, piece) = (number / self.per_transfer(), number % self.per_transfer());
        let block = self.layout.block(
            flow,
            (transfer % self.lanes) as usize,
            (piece / self.per_block) as usize,
        );
        let within = (piece % self.per_block) as usize * self.len;
        (block + within, self.memory.slice(block + within, self.len.min(self.layout.size - within)))
    }
}

/// All counts are of requests.
struct Requests<'a> {
    rail: &'a mut Rail,
    operation: Operation,
    pieces: Pieces,
    due: u64,
    posted: u64,
    retired: u64,
    to_receive: u64,
    received: u64,
    work: Vec<Work>,
    room: [Completion; 32],
}

impl<'a> Requests<'a> {
    fn new(rail: &'a mut Rail, layout: Layout, point: Point, job: Job) -> Self {
        let (memory, len, operation) = (rail.memory, rail.max_message, point.operation);
        let per_block = layout.size.div_ceil(len) as u64;
        let pieces = Pieces { memory, layout, lanes: job.lanes() as u64, len, per_block };
        let incoming =
            if operation == Operation::Send { job.shares(point, rail.side)[1] } else { 0 };
        Self {
            rail,
            operation,
            pieces,
            due: 0,
            posted: 0,
            retired: 0,
            to_receive: incoming * pieces.per_transfer(),
            received: 0,
            work: Vec::with_capacity(DEPTH as usize),
            room: Default::default(),
        }
    }

    fn replenish(&mut self) -> Result<()> {
        let (pieces, flow) = (self.pieces, 1 - self.rail.side);
        let numbers = self.rail.awaited..self.to_receive.min(self.received + DEPTH);
        if !numbers.is_empty() {
            self.rail.awaited = numbers.end;
            self.rail.pair.expect(numbers.map(|number| (RECEIVE, pieces.get(flow, number).1)))?;
        }
        Ok(())
    }

    /// All that is due and has room goes to the NIC in one call.
    fn submit(&mut self) -> Result<()> {
        let numbers = self.posted..self.due.min(self.retired + DEPTH);
        if numbers.is_empty() {
            return Ok(());
        }
        self.posted = numbers.end;
        self.work.clear();
        self.work.extend(numbers.map(|number| {
            let ((offset, local), id) = (self.pieces.get(self.rail.side, number), number + 1);
            let action = match self.operation {
                Operation::Write => Action::Write(self.rail.peers.at(offset)),
                Operation::Read => Action::Read(self.rail.peers.at(offset)),
                Operation::Send => Action::Send,
            };
            let signalled = id % self.pieces.per_transfer() == 0 || id % SIGNAL_EVERY == 0;
            Work { id, action, local, signalled }
        }));
        Ok(self.rail.pair.post(&self.work)?)
    }
}

impl Mover for Requests<'_> {
    const ROUNDS_PER_LOOK: usize = 64;

    fn post(&mut self, _: usize) -> Result<()> {
        self.due += self.pieces.per_transfer();
        Ok(())
    }

    fn poll(&mut self) -> Result<Progress> {
        self.submit()?;
        for completion in self.rail.completions.poll(&mut self.room)? {
            self.rail.pair.check(completion)?;
            match completion.id {
                RECEIVE => self.received += 1,
                id => self.retired = id,
            }
        }
        self.replenish()?;
        Ok(Progress {
            arrived: self.retired / self.pieces.per_transfer(),
            is_serving: self.received < self.to_receive,
            activity: self.retired + self.received,
        })
    }
}
