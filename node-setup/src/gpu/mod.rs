//! The state of the GPUs, from the driver or from a saved report. `None` is "not reported".

pub mod copy;
pub mod nvml;
pub mod smi;

#[derive(Default)]
pub struct Driver {
    pub version: String,
    pub gpus: Vec<Gpu>,
    /// GPUs that the driver counts but cannot reach, with its reason.
    pub lost: Vec<String>,
}

pub enum Unavailable {
    /// There is nothing to ask.
    Absent(&'static str),
    /// The driver is installed and does not work.
    Broken(String),
}

#[derive(Default)]
pub struct Gpu {
    /// As sysfs writes it.
    pub address: String,
    pub name: Option<String>,
    pub vbios: Option<String>,
    /// Such as `sm_90`.
    pub architecture: Option<String>,
    pub ecc_enabled: Option<bool>,
    /// Since the driver was loaded.
    pub uncorrected_errors: Option<u64>,
    /// A row waits to be remapped or, before Ampere, a page to be retired.
    pub remap_pending: Option<bool>,
    pub remap_failed: Option<bool>,
    /// Uncorrected SRAM errors have passed the count at which NVIDIA replaces a GPU.
    pub sram_threshold_exceeded: bool,
    /// What the driver asks for before the GPU is used again, such as `Reset`. Empty for nothing.
    pub recovery: Option<Vec<String>>,
    pub slowdowns: Option<Vec<Slowdown>>,
    /// Whether each NVLink is up.
    pub nvlinks: Option<Vec<bool>>,
    /// Whether the fabric manager has set this GPU up.
    pub fabric_ready: Option<bool>,
}

/// Why clocks are held down. Idling and the power cap are normal, and so are not among these.
#[derive(Clone, Copy, PartialEq)]
pub enum Slowdown {
    Hardware,
    HardwareThermal,
    PowerBrake,
    SoftwareThermal,
}

impl Slowdown {
    pub const ALL: [Self; 4] =
        [Self::Hardware, Self::HardwareThermal, Self::PowerBrake, Self::SoftwareThermal];

    /// As nvidia-smi names it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hardware => "HW Slowdown",
            Self::HardwareThermal => "HW Thermal Slowdown",
            Self::PowerBrake => "HW Power Brake Slowdown",
            Self::SoftwareThermal => "SW Thermal Slowdown",
        }
    }
}

/// NVML pads the PCI domain to eight digits, and sysfs to four.
fn sysfs_address(bus_id: &str) -> String {
    let (domain, rest) = bus_id.split_once(':').unwrap_or(("", bus_id));
    format!("{:0>4}:{rest}", domain.trim_start_matches('0')).to_lowercase()
}
