//! Any NCCL plugin's CollNet table, driven as NCCL's proxy thread drives it: a window of chunks.

use anyhow::{Context, Result, ensure};
use sumcast_kernels::Mantissa;
use sumcast_nccl_abi::loader::{CollComm, CollNet, Device, Plugin, Span, set_log_sink};
use sumcast_nccl_abi::tables::Handle;
use sumcast_nccl_settings::Environment;
use sumcast_units::format_size;

use super::{Backend, Buffer, Connect};
use crate::allreduce::args::PluginArgs;
use crate::allreduce::sweep::{Placement, Point};
use crate::backoff::Backoff;
use crate::world::World;

/// Tables before v9 count elements in an `int`, and do not state a limit.
const LARGEST_CHUNK: usize = 1 << 30;

pub fn load<'a>(world: &'a World, args: &'a PluginArgs) -> Result<Connect<'a>> {
    let environment = Environment::load();
    let name = args.plugin.clone().or_else(|| environment.get("NCCL_NET_PLUGIN"));
    let name = name.context("no plugin is named: give --plugin or set NCCL_NET_PLUGIN")?;
    if !world.is_root() && environment.get("NCCL_DEBUG").is_none() {
        // All ranks would give the same warnings. The one behind a failure comes with its error.
        set_log_sink(|_, _| {});
    }
    let collnet = Plugin::open(name, args.abi)?.collnet()?;
    let (devices, index) = (collnet.devices()?, args.net_device);
    let device = devices.get(index).cloned().with_context(|| {
        format!(
            "there is no --net-device {index}: the plugin has {}, numbered from 0",
            devices.len()
        )
    })?;
    Ok(Box::new(move |capacity| Ok(Box::new(connect(world, args, collnet, device, capacity)?))))
}

fn connect(
    world: &World,
    args: &PluginArgs,
    collnet: CollNet,
    device: Device,
    capacity: usize,
) -> Result<CollNetRank> {
    let limits = world.gather(&device.max_coll_bytes)?.into_iter().filter(|&limit| limit > 0);
    let chunk = limits.fold(LARGEST_CHUNK.min(args.chunk as usize), usize::min);
    let listener = world.step("listening", || Ok(collnet.listen(args.net_device)?))?;
    let handles = world.gather(&listener.handle().to_vec())?;
    let (comm, buffers) = world.step("connecting through the plugin", || {
        let handles = handles.iter().map(|handle| Handle::try_from(&handle[..]));
        let mut comm = listener.connect(&handles.collect::<Result<Vec<_>, _>>()?, world.rank())?;
        let buffers = [comm.register(capacity)?, comm.register(capacity)?];
        Ok((comm, buffers))
    })?;
    Ok(CollNetRank { comm, buffers, collnet, device, chunk, window: args.window as usize })
}

struct CollNetRank {
    comm: CollComm,
    buffers: [Span; 2],
    collnet: CollNet,
    device: Device,
    chunk: usize,
    window: usize,
}

impl Backend for CollNetRank {
    fn detail(&self) -> String {
        let Self { collnet, device, chunk, window, .. } = self;
        let (name, version, chunk) =
            (collnet.name(), collnet.version(), format_size(*chunk as u64));
        format!(
            "{name} CollNet v{version} on {}, up to {window} calls of {chunk} in flight",
            device.name
        )
    }

    fn check(&self, Point { data_type, op, .. }: Point, _: Placement) -> Result<()> {
        let is_supported = self.collnet.supports(data_type.code(), op.code())?;
        ensure!(is_supported, "the plugin has no {op} of {}", data_type.nccl_tests_name());
        Ok(())
    }

    fn write(&mut self, buffer: Buffer, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        fill(self.comm.bytes_mut(self.buffers[buffer as usize].slice(0, len))?);
        Ok(())
    }

    fn read(&mut self, buffer: Buffer, len: usize) -> Result<&[u8]> {
        Ok(self.comm.bytes(self.buffers[buffer as usize].slice(0, len))?)
    }

    fn all_reduce(&mut self, point: Point, placement: Placement) -> Result<()> {
        let (len, element) = (point.bytes(), point.data_type.size());
        let chunk = (self.chunk / element).max(1) * element;
        let spans = [Buffer::Input, Buffer::result(placement)];
        let spans = spans.map(|buffer| self.buffers[buffer as usize].slice(0, len));
        let (mut started, mut backoff) = (0, Backoff::start());
        while started < len || self.comm.in_flight() > 0 {
            // A narrow wire would leave a short last call exact, so the one before makes room.
            let tail = len.saturating_sub(started + chunk);
            let is_short =
                (1..Mantissa::EXACT_BELOW).contains(&tail) && chunk >= 2 * Mantissa::EXACT_BELOW;
            let call = if is_short { chunk - Mantissa::EXACT_BELOW } else { chunk };
            let [input, output] = spans.map(|span| span.slice(started, call));
            if started < len
                && self.comm.in_flight() < self.window
                && self.comm.all_reduce(input, output, point.data_type, point.op)?
            {
                started += input.len();
            } else if self.comm.in_flight() > 0 && self.comm.poll()?.is_some() {
                backoff.note_progress();
            } else {
                backoff.pause();
            }
        }
        Ok(())
    }
}
