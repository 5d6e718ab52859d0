//! What is known of a node, each part read once and only when asked for.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use sumcast_catalogue::Version;
use sumcast_console::text;
use sumcast_hardware::{Distance, Gid, LinkLayer, PciDevice, RdmaPort};

use crate::gpu::{self, Driver, Unavailable};
use crate::packages::{self, Installed};
use crate::root::Root;
use crate::spec::Spec;

pub struct Node {
    pub root: Root,
    nvidia_gpus: OnceLock<Vec<PciDevice>>,
    amd_gpus: OnceLock<Vec<PciDevice>>,
    ports: OnceLock<Vec<Port>>,
    driver: OnceLock<Result<Driver, Unavailable>>,
    packages: OnceLock<Installed>,
}

pub struct Port {
    pub rdma: RdmaPort,
    pub pci: Option<PciDevice>,
    gids: OnceLock<Option<Vec<Gid>>>,
}

/// A GPU with the port that it should send through.
pub struct Pair<'a> {
    pub gpu: &'a PciDevice,
    pub port: &'a Port,
    pub distance: Distance,
}

impl Node {
    pub fn new(root: Root, gpu_report: Option<&Path>) -> Result<Self> {
        let driver = OnceLock::new();
        if let Some(path) = gpu_report {
            let saved = text::read(path, 16 << 20).map_err(anyhow::Error::from).and_then(|text| {
                let saved = gpu::smi::parse(&text);
                ensure!(!saved.version.is_empty(), "it is not the output of `nvidia-smi -q`");
                Ok(saved)
            });
            let saved = saved.with_context(|| format!("--gpu-report {}", path.display()))?;
            driver.get_or_init(|| Ok(saved));
        }
        let (nvidia_gpus, amd_gpus, ports, packages) = Default::default();
        Ok(Self { root, nvidia_gpus, amd_gpus, ports, driver, packages })
    }

    pub fn hostname(&self) -> Option<String> {
        self.root.value("/proc/sys/kernel/hostname").or_else(|| self.root.value("/etc/hostname"))
    }

    pub fn kernel(&self) -> Option<String> {
        self.root.value("/proc/sys/kernel/osrelease")
    }

    pub fn packages(&self) -> &Installed {
        self.packages.get_or_init(|| packages::installed(&self.root))
    }

    /// The GPUs on the PCI bus, whatever the driver makes of them.
    pub fn gpus(&self) -> Vec<&PciDevice> {
        self.nvidia_gpus().iter().chain(self.amd_gpus()).collect()
    }

    pub fn nvidia_gpus(&self) -> &[PciDevice] {
        self.nvidia_gpus.get_or_init(|| self.on_own_bus(self.root.sysfs().gpus()))
    }

    pub fn amd_gpus(&self) -> &[PciDevice] {
        self.amd_gpus.get_or_init(|| self.on_own_bus(self.root.sysfs().amd_gpus()))
    }

    pub fn other_accelerators(&self) -> Vec<PciDevice> {
        self.on_own_bus(self.root.sysfs().other_accelerators())
    }

    /// The numbers N of /dev/nvidiaN.
    pub fn gpu_device_files(&self) -> Vec<usize> {
        let names = self.root.list("/dev");
        let mut numbers: Vec<_> =
            names.iter().filter_map(|name| name.strip_prefix("nvidia")?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    pub fn has_nvswitches(&self) -> bool {
        !self.on_own_bus(self.root.sysfs().nvswitches()).is_empty()
    }

    fn on_own_bus(&self, mut devices: Vec<PciDevice>) -> Vec<PciDevice> {
        devices.retain(|device| {
            self.root.holds(&format!("/sys/bus/pci/devices/{}", device.address()))
        });
        devices
    }

    pub fn driver(&self) -> Result<&Driver, &Unavailable> {
        let query = || match self.root.is_live() {
            true => gpu::nvml::query(),
            false => Err(Unavailable::Absent("NVML is not asked under --root; give --gpu-report")),
        };
        self.driver.get_or_init(query).as_ref()
    }

    pub fn driver_version(&self) -> Option<Version> {
        let from_kernel = || {
            let banner = self.root.read("/proc/driver/nvidia/version")?;
            banner.split_whitespace().filter(|word| word.contains('.')).find_map(Version::parse)
        };
        self.driver().ok().and_then(|driver| Version::parse(&driver.version)).or_else(from_kernel)
    }

    /// The toolkit at /usr/local/cuda.
    pub fn cuda(&self) -> Option<Version> {
        let described = || {
            let text = self.root.read("/usr/local/cuda/version.json")?;
            let json: serde_json::Value = serde_json::from_str(&text).ok()?;
            Version::parse(json["cuda"]["version"].as_str()?)
        };
        let named = || {
            let folder = self.root.canonical("/usr/local/cuda").filter(|f| self.root.exists(f))?;
            Version::parse(folder.file_name()?.to_str()?.strip_prefix("cuda-")?)
        };
        described().or_else(named)
    }

    pub fn ports(&self) -> &[Port] {
        let port = |rdma: RdmaPort| {
            let holds =
                |name| self.root.holds(&format!("/sys/class/infiniband/{}/{name}", rdma.device));
            let pci = rdma.pci_path.clone().filter(|_| holds("device")).map(PciDevice::at);
            holds("ports").then(|| Port { rdma, pci, gids: OnceLock::new() })
        };
        self.ports
            .get_or_init(|| self.root.sysfs().rdma_ports().into_iter().filter_map(port).collect())
    }

    /// The ports that the spec names, or all if it names none.
    pub fn ports_in_use(&self, spec: &Spec) -> Vec<&Port> {
        let named = &spec.rdma.devices;
        let is_used = |port: &&Port| named.is_empty() || named.iter().any(|n| port.is_named(n));
        self.ports().iter().filter(is_used).collect()
    }

    pub fn active_ports(&self, spec: &Spec) -> Vec<&Port> {
        self.ports_in_use(spec).into_iter().filter(|port| port.rdma.is_active()).collect()
    }

    pub fn roce_ports(&self, spec: &Spec) -> Vec<&Port> {
        let is_roce = |port: &&Port| port.rdma.link_layer == LinkLayer::Ethernet;
        self.active_ports(spec).into_iter().filter(is_roce).collect()
    }

    /// Each GPU's nearest active port. Among equals the fastest wins, then the least shared.
    pub fn pairs(&self, spec: &Spec) -> Vec<Pair<'_>> {
        let (ports, mut pairs) = (self.active_ports(spec), Vec::<Pair>::new());
        for gpu in self.gpus() {
            let candidates = ports.iter().filter_map(|&port| {
                Some(Pair { gpu, port, distance: gpu.distance(port.pci.as_ref()?) })
            });
            let nearest = candidates.min_by_key(|pair| {
                let sharers = pairs.iter().filter(|other| std::ptr::eq(other.port, pair.port));
                (pair.distance, Reverse(pair.port.rdma.rate), sharers.count())
            });
            pairs.extend(nearest);
        }
        pairs
    }

    /// The lowest index at which every RoCE port has a routable GID, IPv4 before IPv6.
    pub fn common_gid_index(&self, spec: &Spec) -> Option<u32> {
        let tables: Vec<_> =
            self.roce_ports(spec).iter().map(|p| p.gids()).collect::<Option<_>>()?;
        let is_everywhere = |gid: &&Gid| {
            let is_alike = |other: &Gid| {
                other.index == gid.index
                    && other.is_routable()
                    && other.ip().is_ipv4() == gid.ip().is_ipv4()
            };
            tables.iter().all(|table| table.iter().any(is_alike))
        };
        let best =
            tables.first()?.iter().filter(is_everywhere).min_by_key(|gid| gid.ip().is_ipv6());
        best.map(|gid| gid.index)
    }
}

impl Port {
    pub fn name(&self) -> String {
        self.rdma.name()
    }

    /// By `mlx5_0` or `mlx5_0:1`.
    pub fn is_named(&self, name: &str) -> bool {
        name == self.rdma.device || name == self.name()
    }

    /// AWS's EFA, for one, has no reliable connections, which UCX's `rc` and perftest need.
    pub fn has_connections(&self) -> bool {
        self.rdma.link_layer != LinkLayer::Other
    }

    /// Whether both are cards of one kind on one kind of fabric. A bond is a kind of its own.
    pub fn is_like(&self, other: &Self) -> bool {
        let kind = |port: &RdmaPort| {
            (port.model.clone(), port.board.clone(), port.link_layer, port.device.contains("bond"))
        };
        kind(&self.rdma) == kind(&other.rdma)
    }

    pub fn gids(&self) -> Option<&[Gid]> {
        self.gids.get_or_init(|| self.rdma.gids()).as_deref()
    }
}

/// The path of a file in a device's sysfs folder.
pub fn device_file(device: &PciDevice, name: &str) -> String {
    format!("/sys/bus/pci/devices/{}/{name}", device.address())
}
