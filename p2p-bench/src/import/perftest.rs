//! The tables of perftest: `ib_write_bw`, `ib_read_lat` and their like.

use super::{number, positive, row, timed_row};
use crate::results::Row;
use crate::transfer::Direction;

pub const PROGRAM: &str = "perftest";

/// Headings with a bandwidth, and the bytes per second of their unit. Its "MB" has always meant MiB.
const BANDWIDTHS: [(&str, f64); 3] = [
    ("average[Gb/sec]", 125e6),
    ("average[MiB/sec]", 1_048_576.0),
    ("average[MB/sec]", 1_048_576.0),
];
/// The median, or in a run for a duration the mean.
const LATENCIES: [&str; 2] = ["t_typical[usec]", "t_avg[usec]"];

pub fn heading_start(line: &str) -> Option<usize> {
    line.find("#bytes").filter(|_| line.contains("#iterations"))
}

/// The column that is read, and its unit if it holds a bandwidth.
type Figure = (usize, Option<f64>);

pub fn parse(lines: &[&str]) -> Vec<Row> {
    let (mut rows, mut figure, mut title) = (Vec::new(), None, "");
    for line in lines {
        if line.ends_with(" Test") && (line.contains(" BW ") || line.contains(" Latency ")) {
            title = line;
        } else if super::heading_start(line).is_some() {
            figure = heading_start(line).and_then(|start| find_figure(&line[start..]));
        }
        rows.extend(figure.and_then(|figure| read(line, figure, title)));
    }
    rows
}

fn find_figure(headings: &str) -> Option<Figure> {
    let find =
        |name| headings.split_whitespace().filter(|&it| it != "BW").position(|it| it == name);
    let bandwidth = BANDWIDTHS.iter().find_map(|&(name, unit)| Some((find(name)?, Some(unit))));
    bandwidth.or_else(|| Some((LATENCIES.into_iter().find_map(find)?, None)))
}

/// `title` is such as `RDMA_Write Bidirectional BW Test`.
fn read(line: &str, (column, unit): Figure, title: &str) -> Option<Row> {
    let cells: Vec<_> = line.split_whitespace().collect();
    // Another figure always follows, so a line that ends here was cut short.
    let figures: Vec<_> =
        cells.get(..column + 2)?.iter().map(|it| number(it)).collect::<Option<_>>()?;
    let (size, figure) = (positive(cells[0])?, figures[column]);
    let verb =
        title.split_whitespace().next().unwrap_or_default().to_lowercase().replace("rdma_", "");
    let found = match unit {
        Some(unit) => Row { operation: verb, ..row(PROGRAM, line, size, 1, figure * unit / 1e9) },
        None => Row {
            operation: format!("{verb} latency").trim().into(),
            ..timed_row(PROGRAM, line, size, figure)?
        },
    };
    let direction = title.contains("Bidirectional").then(|| Direction::BothWays.to_string());
    Some(Row { direction: direction.unwrap_or_default(), ..found })
}
