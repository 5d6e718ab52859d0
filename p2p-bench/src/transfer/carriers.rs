//! Which devices really carried the data, by the kernel's byte counters. No backend can misreport that.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sumcast_hardware::Sysfs;

/// Less than this could be anybody's traffic.
const LEAST_TELLING_BYTES: u64 = 4 << 20;
const NONE: &str = "no NIC";
/// Some drivers update their counters only this often.
const LONGEST_LAG: Duration = Duration::from_millis(2500);

/// Bytes sent and received, by device.
pub struct Counters(BTreeMap<String, [u64; 2]>);

impl Counters {
    pub fn read() -> Self {
        // Unlike sysfs, this file always belongs to our network namespace.
        let mut counters = Self::parse(&fs::read_to_string("/proc/net/dev").unwrap_or_default());
        for port in Sysfs::default().rdma_ports() {
            // These count words of four bytes.
            let words = ["port_xmit_data", "port_rcv_data"].map(|name| port.counter(name));
            counters.0.insert(port.name(), words.map(|words| words.unwrap_or(0).saturating_mul(4)));
        }
        counters
    }

    fn parse(table: &str) -> Self {
        let entry = |line: &str| {
            let (name, fields) = line.rsplit_once(':')?;
            let field = |index| fields.split_whitespace().nth(index)?.parse().ok();
            Some((name.trim().to_owned(), [field(8)?, field(0)?]))
        };
        Self(table.lines().filter_map(entry).collect())
    }

    /// The devices that have together carried `bytes` since `before`. Empty if that is too little to tell.
    pub fn carriers(&self, before: &Self, bytes: u64) -> String {
        if bytes < LEAST_TELLING_BYTES {
            return String::new();
        }
        let growth = self.growth(before).map(|(name, [sent, received])| (name, sent.max(received)));
        let (names, amounts): (Vec<_>, Vec<_>) = growth.filter(|it| it.1 >= bytes / 20).unzip();
        if amounts.iter().sum::<u64>() >= bytes / 10 * 9 { names.join("+") } else { NONE.into() }
    }

    /// Fails if the `bytes` that were sent and received since these counters were read went past `nics`.
    pub fn check_route(&self, nics: &[String], bytes: u64) -> Result<()> {
        let start = Instant::now();
        while let Some(others) = Self::read().detour(self, nics, bytes) {
            ensure!(
                start.elapsed() < LONGEST_LAG,
                "the bytes went over {others}, and not over {}: check this host's routes, and on a \
                 shared subnet arp_ignore",
                nics.join(", ")
            );
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// The devices that have carried what `nics` have not.
    fn detour(&self, before: &Self, nics: &[String], bytes: u64) -> Option<String> {
        let growth = self.growth(before).map(|(name, [sent, received])| (name, sent + received));
        let (named, others): (Vec<_>, Vec<_>) =
            growth.partition(|(name, _)| nics.iter().any(|nic| nic == name));
        let missing = bytes.saturating_sub(named.iter().map(|it| it.1).sum());
        let others: Vec<_> = others.iter().filter(|it| it.1 > missing / 2).map(|it| it.0).collect();
        (!named.is_empty() && missing > bytes / 4 && !others.is_empty()).then(|| others.join(", "))
    }

    fn growth(&self, before: &Self) -> impl Iterator<Item = (&str, [u64; 2])> {
        self.0.iter().filter_map(|(name, now)| {
            let then = before.0.get(name)?;
            Some((name.as_str(), [0, 1].map(|way| now[way].saturating_sub(then[way]))))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counters(mebibytes: [[u64; 2]; 3]) -> Counters {
        let lines = ["lo", "eth0", "eth1"].iter().zip(mebibytes).map(|(name, [sent, received])| {
            format!("{name:>6}: {} 1 0 0 0 0 0 0 {} 1 0 0 0 0 0 0\n", received << 20, sent << 20)
        });
        Counters::parse(&format!("Inter-| Receive\n face |bytes\n{}", lines.collect::<String>()))
    }

    #[test]
    fn the_devices_that_account_for_the_bytes_are_named() {
        let carriers = |after, mebibytes: u64| {
            counters(after).carriers(&counters([[10, 10]; 3]), mebibytes << 20)
        };
        assert_eq!(carriers([[11, 11], [10, 112], [10, 10]], 100), "eth0");
        assert_eq!(carriers([[10, 10], [60, 10], [60, 10]], 100), "eth0+eth1");
        assert_eq!(carriers([[30, 30], [10, 10], [0, 0]], 100), NONE);
        assert_eq!(carriers([[30, 30], [10, 10], [10, 10]], 1), "");
    }

    #[test]
    fn bytes_that_pass_the_named_nic_by_in_either_direction_are_found() {
        let detour = |after, mebibytes: u64| {
            counters(after).detour(&counters([[0, 0]; 3]), &["eth1".into()], mebibytes << 20)
        };
        assert_eq!(detour([[0, 0], [500, 500], [104, 2]], 100), None);
        assert_eq!(detour([[1, 1], [104, 2], [0, 0]], 100).unwrap(), "eth0");
        assert_eq!(detour([[0, 0], [2, 104], [104, 2]], 200).unwrap(), "eth0");
        // Counters that lag behind say nothing.
        assert_eq!(detour([[0, 0], [1, 1], [0, 0]], 100), None);
    }
}
