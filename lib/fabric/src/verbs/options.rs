//! The settings of a port's connections. Their defaults are NCCL's.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub traffic_class: Option<u8>,
    pub service_level: Option<u8>,
    pub partition_key_index: u16,
    /// A packet is sent again after 4.096 µs times 2 to this power. Zero means never.
    pub timeout: u8,
    pub retry_count: u8,
    pub relaxed_ordering: bool,
    /// Of one connection. Messages take turns on them, and so on the paths of the network.
    pub queue_pairs: u8,
    /// By default on InfiniBand only.
    pub adaptive_routing: Option<bool>,
    /// Longer messages may be routed adaptively.
    pub adaptive_threshold: usize,
    /// Whether a flush of GPU memory does anything.
    pub flush: bool,
}

/// How the network treats a connection's packets. The dialling side chooses for both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Class {
    pub traffic_class: u8,
    pub service_level: u8,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            traffic_class: None,
            service_level: None,
            partition_key_index: 0,
            timeout: 20,
            retry_count: 7,
            relaxed_ordering: true,
            queue_pairs: 1,
            adaptive_routing: None,
            adaptive_threshold: 8192,
            flush: true,
        }
    }
}

impl Options {
    pub const MAX_QUEUE_PAIRS: u8 = 128;

    /// `wanted` is a communicator's own traffic class, which fills in for either setting.
    pub fn class(&self, wanted: Option<u8>) -> Class {
        Class {
            traffic_class: self.traffic_class.or(wanted).unwrap_or(0),
            service_level: self.service_level.or(wanted).unwrap_or(0) & 0xf,
        }
    }

    /// When to give up on a device that retries for ever, as Soft-RoCE does with a count of 7:
    /// well after real hardware would have.
    pub fn stall_timeout(&self) -> Duration {
        let power = if self.timeout == 0 { 31 } else { self.timeout.min(31) };
        let tries = u64::from(self.retry_count) + 1;
        Duration::from_nanos((2 * 4096 * tries) << power).max(Duration::from_secs(60))
    }
}
