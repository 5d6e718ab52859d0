//! Results that stand on a line of their own: UCCL's, and that of Mooncake's transfer_engine_bench.

use super::{DEFAULT_SIZE_NOTE, number, operation, positive, row, setting};
use crate::results::Row;

/// transfer_engine_bench prints no sizes, so they are its defaults unless the log has its command line.
const DEFAULT_BLOCK: u64 = 65_536;
const DEFAULT_BATCH: u64 = 128;

pub fn parse(lines: &[&str]) -> Vec<Row> {
    let (mut rows, mut size, mut batch, mut named) = (Vec::new(), None, None, String::new());
    for line in lines {
        let count = |name| positive(setting(line, name)?);
        (size, batch) = (count("-block_size").or(size), count("-batch_size").or(batch));
        named = operation(line).unwrap_or(named);
        let mooncake = mooncake_rate(line).map(|rate| Row {
            path: if size.is_none() { DEFAULT_SIZE_NOTE } else { "" }.into(),
            ..row(
                "transfer_engine_bench",
                line,
                size.unwrap_or(DEFAULT_BLOCK),
                batch.unwrap_or(DEFAULT_BATCH),
                rate,
            )
        });
        rows.extend(
            mooncake.or_else(|| uccl(line)).map(|row| Row { operation: named.clone(), ..row }),
        );
    }
    rows
}

/// `Test completed: duration 10.00, batch count 812, throughput 0.68 GB/s`
fn mooncake_rate(line: &str) -> Option<f64> {
    let (rate, unit) =
        line.split_once("Test completed:")?.1.split_once("throughput ")?.1.split_once(' ')?;
    let (prefix, unit) = unit.split_at_checked(1)?;
    let power = 1 + "KMG".find(prefix)? as i32;
    let bytes = match unit.strip_suffix("/s")? {
        "B" => 1000f64.powi(power),
        "iB" => 1024f64.powi(power),
        "b" => 1000f64.powi(power) / 8.0,
        _ => return None,
    };
    Some(number(rate)? * bytes / 1e9)
}

/// `[Client]   1.0 MB :  80.00 Gbps |  10.00 GB/s | 0.000105 s`
fn uccl(line: &str) -> Option<Row> {
    let (label, figures) = line.rsplit_once(':')?;
    let (role, size) = label.rsplit_once(']')?;
    let mut words = size.split_whitespace().rev();
    let (unit, amount) = (words.next()?, words.next()?);
    let size =
        sumcast_units::parse_size(&format!("{amount}{unit}")).ok().filter(|&size| size > 0)?;
    let figure =
        |unit: &str| figures.split('|').find_map(|it| number(it.trim().strip_suffix(unit)?.trim()));
    // Both rates have two decimals, so the one in bits is the finer.
    let found = row("UCCL", line, size, 1, figure(" Gbps")? / 8.0);
    let latency_us = figure(" s").map(|seconds| seconds * 1e6);
    Some(Row { role: role.rsplit('[').next()?.to_lowercase(), latency_us, ..found })
}
