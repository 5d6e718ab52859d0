//! Opens the RDMA ports that NCCL's settings choose, with the options of its `net_ib`.

use std::ops::RangeInclusive;

use sumcast_fabric::verbs::{Options, Port, Rails};
use sumcast_hardware::Sysfs;
use sumcast_nccl_settings::{Lookup, choose_ports, integer, is_rdma_disabled};

/// NCCL's `MAX_IB_DEVS`.
const MAX_PORTS: usize = 32;

/// Opens this host's ports.
pub fn open_rails(lookup: Lookup<'_>) -> Rails {
    let options = match options(lookup) {
        Ok(options) => options,
        Err(cause) => return Rails::new(Vec::new(), vec![cause]),
    };
    let (mut ports, mut problems) = (Vec::new(), Vec::new());
    for choice in choose_ports(Sysfs::default().rdma_ports(), lookup) {
        match choice
            .and_then(|(port, gid)| Port::open(port, gid, options).map_err(|e| e.to_string()))
        {
            Ok(port) => ports.push(port),
            Err(cause) => problems.push(cause),
        }
    }
    ports.truncate(MAX_PORTS);
    Rails::new(ports, problems)
}

/// Logs the ports that are passed over. If that is all of them and the caller `falls_back` to TCP,
/// it is a warning, unless the user asked for it.
pub fn log_unused_ports(rails: &Rails, falls_back: bool, lookup: Lookup<'_>) {
    if !rails.ports().is_empty() {
        rails.problems.iter().for_each(|problem| tracing::info!("not using {problem}"));
    } else if falls_back && !rails.problems.is_empty() && !is_rdma_disabled(lookup) {
        tracing::warn!("using TCP in place of RDMA: {}", rails.absence());
    }
}

fn options(lookup: Lookup<'_>) -> Result<Options, String> {
    let default = Options::default();
    // NCCL's own "unset" is negative.
    let within = |name: &str, range: RangeInclusive<u16>| {
        let check = |value| u16::try_from(value).ok().filter(|value| range.contains(value));
        let wrong = |value| {
            format!("{name}={value} is out of range: use {} to {}", range.start(), range.end())
        };
        let value = integer(lookup, name).filter(|&value| value >= 0);
        value.map(|value| check(value).ok_or_else(|| wrong(value))).transpose()
    };
    let small = |name, least: u8, most: u8| {
        within(name, least.into()..=most.into()).map(|value| value.map(|value| value as u8))
    };
    let threshold = integer(lookup, "NCCL_IB_AR_THRESHOLD").and_then(|value| value.try_into().ok());
    Ok(Options {
        traffic_class: small("NCCL_IB_TC", 0, 255)?,
        service_level: small("NCCL_IB_SL", 0, 15)?,
        partition_key_index: within("NCCL_IB_PKEY", 0..=u16::MAX)?.unwrap_or(0),
        // NCCL's manual says that 32 and more mean for ever, as 0 does.
        timeout: within("NCCL_IB_TIMEOUT", 0..=u16::MAX)?
            .map_or(default.timeout, |power| if power < 32 { power as u8 } else { 0 }),
        retry_count: within("NCCL_IB_RETRY_CNT", 0..=u16::MAX)?
            .map_or(default.retry_count, |count| count.min(7) as u8),
        relaxed_ordering: matches!(
            integer(lookup, "NCCL_IB_PCI_RELAXED_ORDERING"),
            None | Some(1 | 2)
        ),
        queue_pairs: small("NCCL_IB_QPS_PER_CONNECTION", 1, Options::MAX_QUEUE_PAIRS)?.unwrap_or(1),
        adaptive_routing: integer(lookup, "NCCL_IB_ADAPTIVE_ROUTING")
            .filter(|&v| v != -2)
            .map(|v| v != 0),
        adaptive_threshold: threshold.unwrap_or(default.adaptive_threshold),
        flush: integer(lookup, "NCCL_GDR_FLUSH_DISABLE").is_none_or(|value| value == 0),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options_of(variables: &[(&str, &str)]) -> Result<Options, String> {
        options(&|name| variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned()))
    }

    #[test]
    fn options_follow_nccls_variables() {
        assert_eq!(options_of(&[("NCCL_IB_TC", "-1")]), Ok(Options::default()));
        let variables = [
            ("NCCL_IB_TC", "106"),
            ("NCCL_IB_SL", "0x3"),
            ("NCCL_IB_PKEY", "2"),
            ("NCCL_IB_TIMEOUT", "32"),
            ("NCCL_IB_RETRY_CNT", "13"),
            ("NCCL_IB_PCI_RELAXED_ORDERING", "0"),
            ("NCCL_IB_QPS_PER_CONNECTION", "4"),
            ("NCCL_IB_ADAPTIVE_ROUTING", "1"),
            ("NCCL_IB_AR_THRESHOLD", "0"),
            ("NCCL_GDR_FLUSH_DISABLE", "1"),
        ];
        let expected = Options {
            traffic_class: Some(106),
            service_level: Some(3),
            partition_key_index: 2,
            timeout: 0,
            retry_count: 7,
            relaxed_ordering: false,
            queue_pairs: 4,
            adaptive_routing: Some(true),
            adaptive_threshold: 0,
            flush: false,
        };
        assert_eq!(options_of(&variables), Ok(expected));
        let refusal = options_of(&[("NCCL_IB_SL", "16")]).unwrap_err();
        assert_eq!(refusal, "NCCL_IB_SL=16 is out of range: use 0 to 15");
    }
}
