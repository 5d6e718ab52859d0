//! What NVIDIA's monthly images on NGC hold.

use crate::Version;

/// The distribution and the CUDA of PyTorch's image of a month, such as `25.10`.
pub fn pytorch(month: &Version) -> Option<(&'static str, &'static str)> {
    let cuda = match month.series() {
        (24, 3..=5) => "12.4",
        (24, 6..=7) => "12.5",
        (24, 8..=12) => "12.6",
        (25, 1..=3) => "12.8",
        (25, 4..=6) => "12.9",
        (25, 8..=11) => "13.0",
        (25, 12) | (26, 1..=2) => "13.1",
        (26, 3..=5) => "13.2",
        (26, 6..=7) => "13.3",
        _ => return None,
    };
    Some((if month.series() < (24, 11) { "ubuntu22.04" } else { "ubuntu24.04" }, cuda))
}
