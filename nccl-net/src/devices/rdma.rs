//! The RDMA ports, and whether NCCL may hand them GPU memory.

use std::ffi::c_int;
use std::fmt;
use std::path::PathBuf;

use sumcast_allreduce::{Transport, Wire};
use sumcast_fabric::verbs::{Domain, Rail};
use sumcast_hardware::Sysfs;
use sumcast_nccl_abi::rails::{log_unused_ports, open_rails};
use sumcast_nccl_abi::tables::{PTR_CUDA, PTR_DMABUF};

use super::Lookup;

pub struct Adapter {
    pub rail: Rail,
    /// Of all the net table's connections, so that they share registrations.
    pub domain: Domain,
    /// The `NCCL_PTR_*` kinds of GPU memory that it takes.
    pub gpu_pointers: c_int,
    gpu_direct: &'static str,
}

/// Never none: the error says why there are none.
pub fn discover(transport: Transport, lookup: Lookup<'_>) -> Result<Vec<Adapter>, String> {
    if transport == Transport::Tcp {
        return Err("SUMCAST_TRANSPORT=tcp".to_owned());
    }
    let rails = open_rails(lookup);
    log_unused_ports(&rails, transport == Transport::Auto, lookup);
    if rails.ports().is_empty() {
        return Err(rails.absence());
    }
    let narrows = matches!(Wire::from_lookup(lookup), Ok(Some(Wire::Narrow(_))));
    let peer_memory = Sysfs::default().has_peer_memory();
    let adapter = |rail: Rail| {
        let (gpu_pointers, gpu_direct) = gpu_direct(narrows, rail.port.dma_buf, peer_memory);
        let domain = Domain::new(&rail.port).inspect_err(|cause| tracing::warn!("{cause}"));
        Ok(Adapter {
            rail,
            domain: domain.map_err(|cause| cause.to_string())?,
            gpu_pointers,
            gpu_direct,
        })
    };
    rails.iter().map(adapter).collect()
}

fn gpu_direct(narrows: bool, dma_buf: bool, peer_memory: bool) -> (c_int, &'static str) {
    match (dma_buf, peer_memory) {
        _ if narrows => (0, "no GPUDirect, because a narrow SUMCAST_WIRE converts on the CPU"),
        (true, true) => (PTR_DMABUF | PTR_CUDA, "GPUDirect through dma-buf or nvidia-peermem"),
        (true, false) => (PTR_DMABUF, "GPUDirect through dma-buf"),
        (false, true) => (PTR_CUDA, "GPUDirect through nvidia-peermem"),
        (false, false) => (0, "no GPUDirect, for want of dma-buf and nvidia-peermem"),
    }
}

impl Adapter {
    /// That of the card's first function, as in NCCL: its ports share one PCIe link.
    pub fn pci_path(&self) -> Option<PathBuf> {
        let own = self.rail.port.hardware.pci_path.as_ref()?;
        Some(Some(own.with_extension("0")).filter(|first| first.exists()).unwrap_or(own.clone()))
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.rail.port.describe(), self.gpu_direct)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_way_to_register_is_enough_unless_the_wire_narrows() {
        let pointers = |narrows| {
            [(false, false), (true, false), (false, true), (true, true)]
                .map(|(dma_buf, peer_memory)| gpu_direct(narrows, dma_buf, peer_memory).0)
        };
        assert_eq!(pointers(false), [0, PTR_DMABUF, PTR_CUDA, PTR_DMABUF | PTR_CUDA]);
        assert_eq!(pointers(true), [0; 4]);
    }
}
