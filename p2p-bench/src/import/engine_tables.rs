//! The tables of nixlbench, Mooncake's tebench and MORI's benchmark.

use super::{number, operation, positive, row};
use crate::results::Row;

/// Each program, and the heading of its sizes, which is the first of its table.
const PROGRAMS: [(&str, &str); 3] =
    [("nixlbench", "Block Size (B)"), ("tebench", "BlkSize (B)"), ("MORI", "MsgSize (B)")];
/// Headings in lower case, without spaces and dots.
const BATCH: [&str; 2] = ["batchsize", "batch"];
const BANDWIDTH: [&str; 4] = ["b/w(gb/sec)", "bw(gb/s)", "avgbw(gb/s)", "totalbw(gb/s)"];
const LATENCY: [&str; 1] = ["avglat(us)"];

pub fn heading_start(line: &str) -> Option<usize> {
    let (program, start) = first_heading(line)?;
    // MORI's table has a frame.
    let before = line[..start].trim_end();
    Some(before.strip_suffix('|').filter(|_| program == "MORI").unwrap_or(before).len())
}

fn first_heading(line: &str) -> Option<(&'static str, usize)> {
    PROGRAMS.iter().find_map(|&(program, heading)| Some((program, line.find(heading)?)))
}

struct Columns {
    program: &'static str,
    count: usize,
    batch: Option<usize>,
    bandwidth: usize,
    latency: Option<usize>,
}

pub fn parse(lines: &[&str]) -> Vec<Row> {
    let (mut rows, mut columns, mut named) = (Vec::new(), None, String::new());
    for line in lines {
        named = operation(line).unwrap_or(named);
        if super::heading_start(line).is_some() {
            columns = Columns::from_headings(line);
        }
        let found = columns.as_ref().and_then(|columns| columns.read(line));
        rows.extend(found.map(|row| Row { operation: named.clone(), ..row }));
    }
    rows
}

impl Columns {
    fn from_headings(line: &str) -> Option<Self> {
        let (program, _) = first_heading(line)?;
        // A heading that fills its column touches the next, but then it ends in a unit.
        let parted = line.to_lowercase().replace(')', ")|").replace("  ", "|").replace('\t', "|");
        let headings = parted.split('|').map(|heading| heading.replace([' ', '.'], ""));
        let headings: Vec<_> = headings.filter(|heading| !heading.is_empty()).collect();
        let find = |names: &[&str]| headings.iter().position(|heading| names.contains(&&**heading));
        Some(Self {
            program,
            count: headings.len(),
            batch: find(&BATCH),
            bandwidth: find(&BANDWIDTH)?,
            latency: find(&LATENCY),
        })
    }

    fn read(&self, line: &str) -> Option<Row> {
        let cells: Vec<_> = line.split([' ', '\t', '|']).filter(|cell| !cell.is_empty()).collect();
        let cells = cells.get(..self.count)?;
        let batch = self.batch.map_or(Some(1), |index| positive(cells[index]))?;
        let rate = number(cells[self.bandwidth])?;
        Some(Row {
            latency_us: self.latency.and_then(|index| number(cells[index])),
            ..row(self.program, line, positive(cells[0])?, batch, rate)
        })
    }
}
