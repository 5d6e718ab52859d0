//! What both tables offer to NCCL as devices: the RDMA ports if any is usable, and else the
//! interfaces.

mod endpoint;
mod rdma;

use std::ffi::{CString, OsStr, c_int};
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::OnceLock;

use sumcast_allreduce::settings::SettingsError;
use sumcast_allreduce::{Runtime, Transport};
use sumcast_fabric::channel::{Endpoint, Rdma};
use sumcast_fabric::verbs::Rail;
use sumcast_hardware::{InterfaceAddress, Sysfs, interface_addresses};
use sumcast_nccl_abi::tables::PTR_HOST;
use sumcast_nccl_abi::tables::properties::Common;
use sumcast_nccl_settings::{Environment, Lookup, usable_interfaces};
use sumcast_units::format_rate;

use self::endpoint::endpoint;
use self::rdma::Adapter;
use crate::error::Error;

pub const GIGABIT: u64 = 1_000_000_000;

/// NCCL keeps the indices and names for the life of the process, so they are found once.
static DEVICES: OnceLock<Vec<Device>> = OnceLock::new();

pub struct Device {
    /// Where its TCP connections are made. RDMA ones begin as such.
    pub address: InterfaceAddress,
    /// Of that interface, as the kernel reports it.
    pub link_rate: Option<u64>,
    /// Its groups share threads.
    pub runtime: Runtime,
    endpoint: Result<Endpoint, SettingsError>,
    /// Or why there is none.
    adapter: Result<Adapter, String>,
    needs_rdma: bool,
    name: CString,
    pci_path: Option<CString>,
}

pub fn discover() -> Result<(), Error> {
    if DEVICES.get().is_some() {
        return Ok(());
    }
    let environment = Environment::load();
    let lookup = |name: &str| environment.get(name);
    let addresses = interface_addresses().map_err(Error::Interfaces)?;
    let interfaces = usable_interfaces(&addresses, &lookup)?;
    DEVICES.get_or_init(|| {
        // A failover opens new connections, and must not be the first to find the limit.
        if let Err(cause) = sumcast_fabric::socket::raise_descriptor_limit() {
            tracing::info!("cannot raise the limit on open files: {cause}");
        }
        let devices = choose(interfaces, &lookup);
        crate::collnet::warn_if_disabled(&environment);
        devices
    });
    Ok(())
}

fn choose(interfaces: Vec<InterfaceAddress>, lookup: Lookup<'_>) -> Vec<Device> {
    // A bad value is reported when a group forms, where all ranks hear of it.
    let transport = Transport::from_lookup(lookup).ok().flatten().unwrap_or(Transport::Auto);
    let device = |address, adapter| Device::new(address, adapter, transport, lookup);
    let (path, devices): (_, Vec<_>) = match rdma::discover(transport, lookup) {
        Ok(adapters) => {
            let first = interfaces.first().into_iter().cycle().cloned();
            ("RDMA", first.zip(adapters).map(|(address, own)| device(address, Ok(own))).collect())
        }
        Err(cause) => (
            "TCP",
            interfaces.into_iter().map(|address| device(address, Err(cause.clone()))).collect(),
        ),
    };
    let list: Vec<_> = devices.iter().map(Device::to_string).collect();
    let note = match transport {
        Transport::Tcp => "; SUMCAST_TRANSPORT=tcp gives up RDMA and GPUDirect",
        _ => "",
    };
    tracing::info!("version {}, {path} on {}{note}", env!("CARGO_PKG_VERSION"), list.join("; "));
    devices
}

pub fn count() -> c_int {
    DEVICES.get().map_or(0, |devices| devices.len() as c_int)
}

/// Of all the RDMA ports together, if the devices are such.
pub fn rdma_rate() -> Option<u64> {
    let adapters = DEVICES.get()?.iter().filter_map(|device| device.adapter.as_ref().ok());
    adapters.map(|it| it.rail.port.hardware.rate.unwrap_or(0)).reduce(u64::saturating_add)
}

pub fn get(index: c_int) -> Result<&'static Device, Error> {
    let device = usize::try_from(index).ok().and_then(|index| DEVICES.get()?.get(index));
    device.ok_or_else(|| Error::Argument(format!("no device {index}: there are {}", count())))
}

impl Device {
    fn new(
        address: InterfaceAddress,
        adapter: Result<Adapter, String>,
        transport: Transport,
        lookup: Lookup<'_>,
    ) -> Self {
        let nic = Sysfs::default().nic(&address.name);
        let (name, pci_path) = match &adapter {
            Ok(adapter) => (&adapter.rail.port.hardware.device, adapter.pci_path()),
            Err(_) => (&address.name, nic.pci_path),
        };
        Self {
            name: CString::new(name.as_str()).unwrap_or_default(),
            pci_path: pci_path.and_then(|path| CString::new(path.into_os_string().into_vec()).ok()),
            link_rate: nic.link_rate,
            runtime: Runtime::default(),
            endpoint: endpoint(address.socket_address(0), lookup),
            adapter,
            needs_rdma: transport == Transport::Verbs,
            address,
        }
    }

    /// Its failure waits until here, because NCCL answers one in `init` by using its own sockets,
    /// which nothing encrypts.
    pub fn endpoint(&self) -> Result<&Endpoint, Error> {
        self.endpoint.as_ref().map_err(|cause| Error::Settings(cause.clone()))
    }

    /// Its RDMA port, or why it has none.
    pub fn rail(&self) -> Result<Rail, String> {
        self.adapter.as_ref().map(|adapter| adapter.rail.clone()).map_err(String::clone)
    }

    /// What a connection of the net table brings to its upgrade.
    pub fn rdma(&self, traffic_class: Option<u8>) -> Result<Option<Rdma>, Error> {
        match &self.adapter {
            Ok(Adapter { domain, .. }) => {
                Ok(Some(Rdma { domain: domain.clone(), required: self.needs_rdma, traffic_class }))
            }
            Err(cause) if self.needs_rdma => Err(Error::NoRdma(cause.clone())),
            Err(_) => Ok(None),
        }
    }

    pub fn pci_path(&self) -> Option<PathBuf> {
        self.pci_path.as_ref().map(|path| OsStr::from_bytes(path.as_bytes()).into())
    }

    pub fn properties(&self, index: c_int) -> Common {
        let adapter = self.adapter.as_ref().ok();
        let rate = adapter.map_or(self.link_rate, |adapter| adapter.rail.port.hardware.rate);
        // NCCL assumes 10 Gbit/s of an unknown link, and finds no CollNet path over one below 1.
        let rate = rate.unwrap_or(10 * GIGABIT).max(GIGABIT);
        Common {
            name: self.name.as_ptr(),
            pci_path: self.pci_path.as_ref().map_or(std::ptr::null(), |path| path.as_ptr()),
            guid: index.unsigned_abs().into(),
            ptr_support: PTR_HOST | adapter.map_or(0, |adapter| adapter.gpu_pointers),
            speed: c_int::try_from(rate / 1_000_000).unwrap_or(c_int::MAX),
            max_comms: 65_536,
            max_recvs: 1,
            // `test` reports sizes as `int`.
            max_p2p_bytes: 1 << 30,
            max_coll_bytes: 1 << 30,
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = self.link_rate.map_or("rate unknown".into(), |rate| format_rate(rate as f64));
        let InterfaceAddress { name, ip, .. } = &self.address;
        match &self.adapter {
            Ok(adapter) => write!(f, "{adapter}, set up through {name} {ip}"),
            Err(_) => {
                let is_clear = self.endpoint.as_ref().is_ok_and(|it| !it.config().access.encrypt);
                write!(f, "{name} {ip} ({rate}, {}encrypted)", if is_clear { "not " } else { "" })
            }
        }
    }
}
