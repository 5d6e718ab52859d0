//! The CollNet table's core: NCCL's listeners and comms over an all-reduce group.

use std::sync::{LazyLock, Mutex};

use sumcast_allreduce::{Group, Links, MAX_IN_FLIGHT, Operation, Rendezvous, Settings, Ticket};
use sumcast_fabric::Region;
use sumcast_fabric::channel::Endpoint;
use sumcast_fabric::sync::lock;
use sumcast_nccl_abi::tables::{HANDLE_LEN, Handle, Opaque};
use sumcast_nccl_settings::Environment;

use crate::devices::Device;
use crate::error::Error;
use crate::guards::Node;
use crate::memory::Registry;
use crate::objects::{self, Context};
use crate::report::Counted;
use crate::stand_aside::{self, Withheld};
use crate::unequal::{CARRIED_LEN, Layout};
use crate::{fallback, log};

/// The handle of a rank that cannot listen. Were its `listen` to fail, the others would wait for
/// its handle for ever; with this one they all fail in `connect`.
const NOT_LISTENING: Handle = [0; HANDLE_LEN];

pub struct CollListener {
    device: &'static Device,
    /// Until `connect` takes it.
    rendezvous: Mutex<Option<Rendezvous>>,
}

#[repr(align(64))]
pub struct CollComm {
    group: Counted,
    registry: Registry,
    /// The ticket and bytes of each request that has not been tested to its end.
    requests: Mutex<[Option<(Ticket, usize)>; MAX_IN_FLIGHT]>,
}

pub fn is_enabled(environment: &Environment) -> bool {
    environment.integer("NCCL_COLLNET_ENABLE") == Some(1)
}

pub fn lists_servers(environment: &Environment) -> bool {
    let settings = Settings::from_lookup(&|name| environment.get(name));
    settings.is_ok_and(|settings| !settings.servers.is_empty())
}

/// NCCL would pass over the servers without a word. A value of 0 was somebody's choice.
pub fn warn_if_disabled(environment: &Environment) {
    if environment.integer("NCCL_COLLNET_ENABLE").is_none() && lists_servers(environment) {
        tracing::warn!(
            target: log::WHOLE_JOB,
            "servers are listed, but NCCL uses them only with NCCL_COLLNET_ENABLE=1 or \
             collnetEnable in a communicator's config"
        );
    }
}

/// Not where it may hang or cannot gain. It says so the first time.
pub fn is_offered() -> bool {
    static IS_OFFERED: LazyLock<bool> = LazyLock::new(|| {
        let environment = Environment::load();
        let reason = match stand_aside::withheld() {
            Withheld::Everything => return false,
            Withheld::CollNet => Some("the servers would gain too little on this node's RDMA"),
            Withheld::Nothing => Node::own(&|name| environment.get(name)).reason_to_withhold(),
        };
        let Some(reason) = reason else { return true };
        if is_enabled(&environment) && lists_servers(&environment) {
            tracing::warn!(target: log::WHOLE_JOB, "{reason}, so NCCL gets no CollNet");
        } else {
            tracing::info!("{reason}, so NCCL gets no CollNet");
        }
        false
    });
    *IS_OFFERED
}

pub fn listen(context: Context, device: &'static Device) -> (Handle, Opaque) {
    let listen = |endpoint: &Endpoint| {
        let (ports, access) = (endpoint.ports().clone(), &endpoint.config().access);
        Rendezvous::listen_within(device.address.ip, ports, device.link_rate, access)
    };
    let rendezvous = (device.endpoint().map_err(|error| error.to_string()))
        .and_then(|endpoint| listen(endpoint).map_err(|error| error.to_string()))
        .map(|rendezvous| rendezvous.with_rail(device.rail()).with_runtime(&device.runtime))
        .inspect_err(|error| tracing::warn!("cannot listen on {device}: {error}"))
        .ok();
    let environment = Environment::load();
    let lookup = |name: &str| environment.get(name);
    let layout = Node::own(&lookup).layout(|| Layout::around(device, &lookup));
    let handle = rendezvous.as_ref().map_or(NOT_LISTENING, |it| layout.mark(it.handle()));
    (handle, context.publish(CollListener { device, rendezvous: Mutex::new(rendezvous) }))
}

/// A communicator that is aborted between `listen` and `connect` leaves its listener behind. While
/// that answers, the other ranks take this one for late, and wait.
pub fn stop_listening(context: Context) {
    for (_, listener) in objects::all::<CollListener>().iter().filter(|each| each.0 == context) {
        lock(&listener.rendezvous).take();
    }
}

/// Blocks until all ranks have the same verdict.
pub fn connect(listener: Opaque, handles: &[Handle], rank: usize) -> Result<Opaque, Error> {
    let (context, found) = objects::find::<CollListener>(listener)?;
    let group = join(&found, handles, rank).inspect_err(|error| fallback::note(error))?;
    let group = Counted::new(group, rank, handles.len());
    let (Links { rdma, tcp, .. }, interface) = (group.links(), &found.device.address.name);
    let path = match found.device.rail().map(|rail| rail.port.hardware.name()) {
        Ok(port) if tcp == 0 => format!("RDMA on {port}"),
        Ok(port) if rdma > 0 => format!("RDMA on {port} and TCP on {interface}"),
        _ => format!("TCP on {interface}"),
    };
    tracing::info!(
        "rank {rank} of {} all-reduces over {path}: {}",
        handles.len(),
        group.describe()
    );
    let (registry, requests) = (Registry::new(group.domain().cloned()), [None; MAX_IN_FLIGHT]);
    Ok(context.publish(CollComm { group, registry, requests: Mutex::new(requests) }))
}

fn join(listener: &CollListener, handles: &[Handle], rank: usize) -> Result<Group, Error> {
    // NCCL never closes the listener after a failure, so every way out must end the rendezvous.
    // The listener itself stays, because another caller may.
    let rendezvous = lock(&listener.rendezvous).take();
    if let Some(silent) =
        handles.iter().position(|it| it.starts_with(&NOT_LISTENING[..CARRIED_LEN]))
    {
        return Err(Error::NotListening(silent));
    }
    if let Some(rank) = Layout::odd_rank(handles) {
        return Err(Error::UnlikeNodes(rank));
    }
    let rendezvous = rendezvous.ok_or_else(|| Error::Argument("the listener is spent".into()))?;
    let environment = Environment::load();
    let settings = Settings::from_lookup(&|name| environment.get(name));
    let settings = settings.map_err(|error| error.to_string());
    Group::connect(rendezvous, handles, rank, settings).map_err(Error::NoGroup)
}

impl CollComm {
    /// Gives the request's number, or `None` while all are taken.
    pub fn start(&self, operation: Operation) -> Result<Option<usize>, Error> {
        let mut requests = lock(&self.requests);
        let Some(request) = requests.iter().position(Option::is_none) else { return Ok(None) };
        let Some(ticket) = self.group.start(operation)? else { return Ok(None) };
        requests[request] = Some((ticket, operation.output.len()));
        Ok(Some(request))
    }
}

impl crate::abi::Comm for CollComm {
    const MAX_REQUESTS: usize = MAX_IN_FLIGHT;

    fn poll(&self, request: usize) -> Result<Option<usize>, Error> {
        let slot = &mut lock(&self.requests)[request];
        let (ticket, bytes) =
            slot.ok_or_else(|| Error::Argument("the request has ended".into()))?;
        if !self.group.poll(ticket)? {
            return Ok(None);
        }
        *slot = None;
        Ok(Some(bytes))
    }

    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn release(&self, region: Region) {
        if region.is_on_gpu() {
            return self.group.release(region);
        }
        // In older NCCL a GPU that heads several NICs has a comm for each, all on one host buffer,
        // which it frees after the first `deregMr`.
        objects::all::<Self>().iter().for_each(|(_, comm)| comm.group.release(region));
    }
}
