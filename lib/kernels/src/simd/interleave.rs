//! How many interleaved streams a core should use on memory that is not in cache.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interleave {
    One,
    Several,
}

impl Interleave {
    /// A Xeon draws more from memory with several. An EPYC then reduces a quarter slower, and copies
    /// at a third of its rate if the streams are whole pages apart.
    pub(super) fn fastest() -> Self {
        // Asked once, because a hypervisor traps CPUID.
        static IS_INTEL: LazyLock<bool> = LazyLock::new(is_intel);
        if *IS_INTEL { Self::Several } else { Self::One }
    }
}

#[cfg(target_arch = "x86_64")]
fn is_intel() -> bool {
    let vendor = std::arch::x86_64::__cpuid(0);
    [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes).as_flattened() == b"GenuineIntel"
}

#[cfg(not(target_arch = "x86_64"))]
fn is_intel() -> bool {
    false
}
