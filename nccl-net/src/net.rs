//! The net table's core: NCCL's listeners and comms over the fabric's channels.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use sumcast_fabric::channel::{self, Channel, Dialer, Direction};
use sumcast_fabric::sync::lock;
use sumcast_fabric::{Handle as Peer, Region};
use sumcast_nccl_abi::tables::{HANDLE_LEN, Handle, Opaque, net};

use crate::devices::Device;
use crate::error::Error;
use crate::fallback;
use crate::memory::Registry;
use crate::objects::{self, Context};

const _: () = assert!(channel::MAX_REQUESTS >= net::MAX_REQUESTS);
const _: () = assert!(Peer::LEN == HANDLE_LEN);

/// The address of the [`NetDialer`] under way to each listener. It is not noted in the handle,
/// because a caller may retry with a fresh copy. Callers that dial one listener at once take turns:
/// whoever finishes a connection gets it, and the next call starts another.
static DIALERS: Mutex<BTreeMap<Peer, usize>> = Mutex::new(BTreeMap::new());

pub struct NetListener {
    device: &'static Device,
    listener: Mutex<channel::Listener>,
}

struct NetDialer {
    peer: Peer,
    dialer: Mutex<Dialer>,
}

/// NCCL registers memory on one thread while it polls on another, hence the lock.
#[repr(align(64))]
pub struct NetComm {
    channel: Mutex<Channel>,
    registry: Registry,
}

pub fn listen(context: Context, device: &'static Device) -> Result<(Handle, Opaque), Error> {
    let listener = channel::Listener::bind(device.endpoint()?, device.rdma(None)?)?;
    let handle = listener.handle().encode();
    Ok((handle, context.publish(NetListener { device, listener: Mutex::new(listener) })))
}

/// Gives the comm once it is connected.
pub fn connect(
    context: Context,
    device: &Device,
    handle: &Handle,
    traffic_class: Option<u8>,
) -> Result<Option<Opaque>, Error> {
    let mut peer = Peer::decode(handle).map_err(Error::ForeignHandle)?;
    if let SocketAddr::V6(address) = &mut peer.address {
        address.set_scope_id(device.address.scope_id);
    }
    let start = || Ok(Dialer::new(device.endpoint()?, &peer, device.rdma(traffic_class)?)?);
    let dialer = NetDialer::find_or_start(context, peer, start)?;
    let Some(outcome) = lock(&dialer.dialer).connect().transpose() else {
        return Ok(None);
    };
    // After a failure, another caller may have closed it already.
    let _ = objects::close::<NetDialer>(Arc::as_ptr(&dialer).cast_mut().cast());
    Ok(Some(context.publish(NetComm::new(outcome?, device)?)))
}

/// Gives the comm once it is connected.
pub fn accept(listener: Opaque) -> Result<Option<Opaque>, Error> {
    let (context, found) = objects::find::<NetListener>(listener)?;
    let channel = lock(&found.listener).accept()?;
    channel.map(|channel| Ok(context.publish(NetComm::new(channel, found.device)?))).transpose()
}

impl NetDialer {
    fn find_or_start(
        context: Context,
        peer: Peer,
        start: impl FnOnce() -> Result<Dialer, Error>,
    ) -> Result<Arc<Self>, Error> {
        let find = |address| {
            objects::find::<Self>(std::ptr::without_provenance_mut(address)).map(|found| found.1)
        };
        let mut dialers = lock(&DIALERS);
        if let Some(Ok(dialer)) = dialers.get(&peer).copied().map(find) {
            return Ok(dialer);
        }
        let address = context.publish(Self { peer, dialer: Mutex::new(start()?) }).addr();
        dialers.insert(peer, address);
        find(address)
    }
}

impl Drop for NetDialer {
    fn drop(&mut self) {
        let mut dialers = lock(&DIALERS);
        if dialers.get(&self.peer) == Some(&std::ptr::from_mut(self).addr()) {
            dialers.remove(&self.peer);
        }
    }
}

impl NetComm {
    fn new(channel: Channel, device: &Device) -> Result<Self, Error> {
        /// NCCL makes dozens of connections to each peer.
        static WARNED: Mutex<BTreeSet<IpAddr>> = Mutex::new(BTreeSet::new());
        let peer = channel.peer().ip();
        if let Some(cause) = channel.fallback_reason().filter(|_| lock(&WARNED).insert(peer)) {
            tracing::warn!("using TCP in place of RDMA with {peer}: {cause}");
            fallback::note(&format_args!("TCP in place of RDMA with {peer}: {cause}"));
        }
        let registry = Registry::new(device.rdma(None)?.map(|rdma| rdma.domain));
        Ok(Self { channel: Mutex::new(channel), registry })
    }

    /// Gives the request's number, or `None` while all are taken.
    pub fn start(&self, direction: Direction, region: Region) -> Result<Option<usize>, Error> {
        fallback::check()?;
        let mut channel = lock(&self.channel);
        if channel.direction() != direction {
            return Err(Error::Argument("the comm carries data the other way".into()));
        }
        Ok(channel.start(region)?)
    }
}

impl crate::abi::Comm for NetComm {
    const MAX_REQUESTS: usize = channel::MAX_REQUESTS;

    fn poll(&self, request: usize) -> Result<Option<usize>, Error> {
        Ok(lock(&self.channel).poll(request)?)
    }

    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn release(&self, region: Region) {
        lock(&self.channel).release(region);
    }
}
