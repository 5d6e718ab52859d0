//! The totals of iperf3, as text or from `--json`.
//!
//! The receiver's rate counts where there is one, since the sender's includes bytes that never arrived.

use serde_json::Value;

use super::{DEFAULT_SIZE_NOTE, number, positive, row};
use crate::results::Row;

pub const PROGRAM: &str = "iperf3";
/// Over TCP. Only `--verbose` and `--json` print the size.
const DEFAULT_BLOCK: u64 = 128 << 10;

pub fn heading_start(line: &str) -> Option<usize> {
    line.find("[ ID]")
}

/// `[SUM][TX-C]   0.00-10.00  sec  27.4 GBytes  23.5 Gbits/sec    0             sender`
struct Total<'a> {
    line: &'a str,
    bytes_per_second: f64,
    role: &'a str,
    is_sum: bool,
    streams: u64,
    block: Option<u64>,
}

pub fn parse(lines: &[&str]) -> Vec<Row> {
    let (mut totals, mut block) = (Vec::<Total>::new(), None);
    // Where the totals of the latest test start.
    let mut start = 0;
    for line in lines {
        if let Some((before, _)) = line.split_once(" byte blocks") {
            block = before.rsplit(' ').next().and_then(positive);
        } else if line.contains("iperf Done") {
            block = None;
        } else if heading_start(line).is_some() {
            start = totals.len();
        }
        let Some(mut total) = Total::read(line, block) else { continue };
        let is_its_sender = |last: &mut Total| {
            (last.role, total.role, last.is_sum) == ("sender", "receiver", total.is_sum)
        };
        let has_earlier = totals.len() > start;
        if let Some(sender) = totals.pop_if(|last| has_earlier && is_its_sender(last)) {
            total.streams = sender.streams;
        } else if total.is_sum {
            let streams = totals[start..].iter().rev().take_while(|it| !it.is_sum).count();
            totals.truncate(totals.len() - streams);
            total.streams = streams as u64;
        }
        totals.push(total);
    }
    totals.iter().map(Total::to_row).chain(from_json(lines)).collect()
}

impl<'a> Total<'a> {
    fn read(line: &'a str, block: Option<u64>) -> Option<Self> {
        let role = ["sender", "receiver"].into_iter().find(|role| line.ends_with(role))?;
        let words: Vec<_> = line.split_whitespace().collect();
        let [rate, unit] = words.array_windows().find(|[_, unit]| unit.ends_with("s/sec"))?;
        let power =
            unit.chars().next().and_then(|prefix| "KMGT".find(prefix)).map_or(0, |at| at + 1);
        let unit = match unit.trim_start_matches(['K', 'M', 'G', 'T']) {
            "bits/sec" => 1000f64.powi(power as i32) / 8.0,
            "Bytes/sec" => 1024f64.powi(power as i32),
            _ => return None,
        };
        let (bytes_per_second, is_sum) = (number(rate)? * unit, line.contains("[SUM]"));
        Some(Self { line, bytes_per_second, role, is_sum, streams: 1, block })
    }

    fn to_row(&self) -> Row {
        // Only UDP's totals have a jitter.
        let protocol = if self.line.contains(" ms ") { "udp" } else { "tcp" };
        let ways = [("[TX-", " out"), ("[RX-", " in")];
        let way = ways.iter().find(|it| self.line.contains(it.0)).map_or("", |it| it.1);
        let size = self.block.unwrap_or(DEFAULT_BLOCK);
        Row {
            operation: operation(protocol, way, self.streams),
            role: self.role.into(),
            path: if self.block.is_none() { DEFAULT_SIZE_NOTE } else { "" }.into(),
            ..row(PROGRAM, self.line, size, 1, self.bytes_per_second / 1e9)
        }
    }
}

/// `way` tells the two totals of `--bidir` apart.
fn operation(protocol: &str, way: &str, streams: u64) -> String {
    let streams = if streams > 1 { format!(" on {streams} streams") } else { String::new() };
    format!("{protocol}{way}{streams}")
}

/// Each test is an object, whose braces stand on lines of their own.
fn from_json(lines: &[&str]) -> Vec<Row> {
    let first = lines.iter().position(|line| line.starts_with('{')).unwrap_or(lines.len());
    let text = lines[first..].join("\n");
    let tests =
        serde_json::Deserializer::from_str(&text).into_iter::<Value>().map_while(Result::ok);
    let mut rows = Vec::new();
    for test in tests {
        let (settings, end) = (&test["start"]["test_start"], &test["end"]);
        let totals = match end.get("sum_received_bidir_reverse") {
            Some(reverse) => vec![(" out", &end["sum_received"]), (" in", reverse)],
            None => vec![("", &end["sum_received"])],
        };
        rows.extend(totals.into_iter().filter_map(|(way, total)| {
            // A server that sends is not told what arrived, and writes zeros.
            let is_unknown =
                total["bytes"] == 0 && test["start"]["accepted_connection"].is_object();
            let bits = total["bits_per_second"].as_f64().filter(|&it| it >= 0.0 && !is_unknown)?;
            let size = settings["blksize"].as_u64().filter(|&size| size > 0)?;
            let protocol = settings["protocol"].as_str()?.to_lowercase();
            Some(Row {
                operation: operation(&protocol, way, settings["num_streams"].as_u64()?),
                role: "receiver".into(),
                ..row(PROGRAM, &total.to_string(), size, 1, bits / 8e9)
            })
        }));
    }
    rows
}
