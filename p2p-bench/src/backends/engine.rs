//! Any engine as a backend: the rank's half of python/worker.py.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sumcast_hardware::{RdmaPort, Sysfs};

use super::{Endpoint, Memory, Setup};
use crate::buffer::HostBuffer;
use crate::engines::{Child, Engine};
use crate::machine::allowed_cpus;
use crate::network::Transport;
use crate::pair::{Pair, Watch};
use crate::transfer::{Device, Direction, Job, Operation, Point};

/// At the end of the buffer, for an engine's own use.
const SPARE: usize = 4096;
const LONGEST_CLOSE: Duration = Duration::from_secs(3);

pub struct EngineRank {
    child: Child,
    buffer: HostBuffer,
    is_on_gpu: bool,
    async_api: bool,
    path: String,
}

/// Fails with the reason if the engine has no way between these ranks.
pub fn check(engine: Engine, setup: &Setup) -> Result<()> {
    let needs_ip = transport(engine, setup)? == Some("tcp") || engine != Engine::Nixl;
    setup.pair.step("choosing an interface", |_| {
        ensure!(setup.network.tcp_nics().len() <= 1, "it takes only one --interface");
        let interface = setup.network.interface(setup.pair.is_one_host)?;
        ensure!(
            interface.ip.is_ipv4() || !needs_ip,
            "it needs an IPv4 address on {}",
            interface.name
        );
        Ok(())
    })
}

/// The transport by the worker's name for it, or why there is none. `None` leaves it to the engine.
fn transport(engine: Engine, setup: &Setup) -> Result<Option<&'static str>> {
    let has_rdma = setup.abilities.iter().all(|rank| rank.has_rdma);
    let is_on_gpu = setup.device == Device::Gpu;
    let chosen = match (engine, setup.network.transport) {
        (_, Some(Transport::Tcp)) => "tcp",
        (_, Some(Transport::Rdma)) => "rdma",
        (Engine::Nixl, None) => return Ok(None),
        (Engine::Mori, None) if setup.pair.is_one_host && is_on_gpu => "xgmi",
        (_, None) if has_rdma => "rdma",
        (_, None) => "tcp",
    };
    ensure!(engine != Engine::Mori || chosen != "tcp", "between hosts it needs RDMA");
    ensure!(engine != Engine::Uccl || chosen != "tcp" || is_on_gpu, "over TCP it needs GPU memory");
    Ok(Some(chosen))
}

pub fn connect(engine: Engine, setup: &Setup) -> Result<EngineRank> {
    let pair = setup.pair;
    let mut rank = pair.step("starting Python", |watch| {
        Ok(EngineRank {
            child: Child::start(engine, setup.engines, setup.log, &|| watch.check())?,
            buffer: HostBuffer::new(setup.capacity() + SPARE)?,
            is_on_gpu: setup.device == Device::Gpu,
            async_api: setup.async_api,
            path: String::new(),
        })
    })?;
    // In turn, since two that start at once on one host can race for a port or a shared-memory name.
    let mut offer = Value::Null;
    for side in 0..2 {
        let mut offers = pair.share("starting the engine", |watch| match side == pair.side {
            true => rank.call("start", start_request(engine, setup, &rank.buffer)?, watch),
            false => Ok(Value::Null),
        })?;
        if side != pair.side {
            offer = offers[side].take();
        }
    }
    pair.step("connecting", |watch| rank.call::<()>("connect", json!({ "offer": offer }), watch))?;
    Ok(rank)
}

fn start_request(engine: Engine, setup: &Setup, buffer: &HostBuffer) -> Result<Value> {
    let pair = setup.pair;
    let interface = setup.network.interface(pair.is_one_host)?;
    let needs_gpu = setup.device == Device::Gpu || matches!(engine, Engine::Uccl | Engine::Mori);
    let vendor = setup.abilities[pair.side].memory(Device::Gpu).filter(|_| needs_gpu);
    Ok(json!({
        "buffer": buffer.path(),
        "vendor": vendor.map(Memory::name),
        "local_rank": pair.world.local_rank(),
        "cpus": room_for_threads(),
        "setup": {
            "side": pair.side,
            "transport": transport(engine, setup)?,
            "interface": interface.name,
            "ip": interface.ip,
            "ports": setup.network.ports.iter().map(RdmaPort::name).collect::<Vec<_>>(),
            "is_one_host": pair.is_one_host,
            "has_both_ways": setup.points.iter().any(|it| it.direction == Direction::BothWays),
            "is_on_gpu": setup.device == Device::Gpu,
        },
    }))
}

/// Open MPI confines each of two ranks to one core, where an engine's threads would starve one another.
/// Such an engine gets its NUMA node instead. Empty for a rank that has more than a core.
fn room_for_threads() -> Vec<usize> {
    let allowed = allowed_cpus();
    let nodes = Sysfs::default().numa_nodes();
    let mut nodes = nodes.iter().map(|node| Vec::from_iter(node.cpu_numbers()));
    let is_ours = |node: &Vec<usize>| allowed.iter().all(|cpu| node.contains(cpu));
    nodes.find(is_ours).filter(|_| allowed.len() <= 2).unwrap_or_default()
}

impl EngineRank {
    fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        arguments: Value,
        watch: &Watch,
    ) -> Result<T> {
        self.child.call(method, arguments, &|| watch.check())
    }

    fn copy(&mut self, method: &str, len: usize, watch: &Watch) -> Result<()> {
        if self.is_on_gpu { self.call(method, json!({ "length": len }), watch) } else { Ok(()) }
    }
}

impl Endpoint for EngineRank {
    fn path(&self) -> String {
        self.path.clone()
    }

    fn host_buffer(&mut self, _: usize) -> &mut [u8] {
        self.buffer.bytes()
    }

    fn upload(&mut self, _: usize, len: usize, watch: &Watch) -> Result<()> {
        self.copy("upload", len, watch)
    }

    fn download(&mut self, _: usize, len: usize, watch: &Watch) -> Result<()> {
        self.copy("download", len, watch)
    }

    fn prepare(&mut self, pair: &Pair, point: Point) -> Result<()> {
        let lanes = |flow| -> Vec<Vec<_>> {
            let count = if point.flows().contains(&flow) { point.window } else { 0 };
            (0..count).map(|lane| point.layout().blocks(flow, lane).collect()).collect()
        };
        let described = json!({ "point": {
            "is_read": point.operation == Operation::Read,
            "size": point.size,
            "own_lanes": lanes(pair.side),
            "peers_lanes": lanes(pair.other_side()),
        }});
        let exposed: [Value; 2] =
            pair.share("preparing", |watch| self.call("expose", described, watch))?;
        pair.step("preparing", |watch| {
            self.call::<()>("aim", json!({ "exposed": exposed[pair.other_side()] }), watch)?;
            self.path = self.call("path", json!({}), watch)?;
            Ok(())
        })
    }

    fn run(&mut self, _: Point, job: Job, watch: &Watch) -> Result<Vec<f64>> {
        let (Job { laps, per_lap, .. }, lanes) = (job, job.lanes());
        let blocks = lanes == 1 && !self.async_api;
        self.call(
            "run",
            json!({ "laps": laps, "per_lap": per_lap, "lanes": lanes, "blocks": blocks }),
            watch,
        )
    }

    fn disconnect(&mut self, _: &Watch) -> Result<()> {
        // The figures stand however an engine takes its leave.
        let start = Instant::now();
        let _ = self.child.call::<()>("close", json!({}), &|| {
            ensure!(start.elapsed() < LONGEST_CLOSE, "it is slow to close");
            Ok(())
        });
        Ok(())
    }

    fn child(&self) -> Option<u32> {
        Some(self.child.id())
    }
}
