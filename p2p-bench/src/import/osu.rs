//! The tables of the OSU micro-benchmarks, in which a bandwidth or a latency follows each size.

use super::{comment_start, number, positive, row, timed_row};
use crate::results::Row;
use crate::transfer::Direction;

pub const PROGRAM: &str = "OSU";

pub fn heading_start(line: &str) -> Option<usize> {
    comment_start(line, "Size")
}

#[derive(Clone, Copy)]
enum Figure {
    /// Decimal, in MB/s.
    Bandwidth,
    Latency,
}

pub fn parse(lines: &[&str]) -> Vec<Row> {
    let (mut rows, mut figure, mut test) = (Vec::new(), None, String::new());
    for line in lines {
        // `# OSU MPI Bi-Directional Bandwidth Test v7.3`
        if let Some((name, _)) = line.split_once("# OSU ").and_then(|it| it.1.split_once(" Test")) {
            test = name.to_lowercase();
        } else if super::heading_start(line).is_some() {
            figure = first_figure(line);
        }
        rows.extend(figure.and_then(|figure| read(line, figure, &test)));
    }
    rows
}

fn first_figure(line: &str) -> Option<Figure> {
    let headings = line[heading_start(line)?..].split_once("Size")?.1.replace([' ', '\t'], "");
    let is_any = |names: [&str; 2]| names.iter().any(|name| headings.starts_with(name));
    let bandwidth = is_any(["Bandwidth(MB/s)", "MB/s"]).then_some(Figure::Bandwidth);
    bandwidth.or(is_any(["Latency(us)", "AvgLatency(us)"]).then_some(Figure::Latency))
}

fn read(line: &str, figure: Figure, test: &str) -> Option<Row> {
    let cells: Vec<_> = line.split_whitespace().collect();
    let [size, value, ref others @ ..] = cells[..] else { return None };
    let is_cell = |cell: &&str| number(cell).is_some() || ["Pass", "Fail"].contains(cell);
    // Its figures always have decimals, unlike those of a line that was cut short.
    let is_row = value.contains('.') && others.iter().all(is_cell);
    let (size, value) = (positive(size).filter(|_| is_row)?, number(value)?);
    let found = match figure {
        Figure::Bandwidth => row(PROGRAM, line, size, 1, value / 1e3),
        Figure::Latency => timed_row(PROGRAM, line, size, value)?,
    };
    let direction = test.contains("bi-directional ").then(|| Direction::BothWays.to_string());
    Some(Row {
        operation: test.replace("bi-directional ", ""),
        direction: direction.unwrap_or_default(),
        failed_check: others.contains(&"Fail"),
        ..found
    })
}
