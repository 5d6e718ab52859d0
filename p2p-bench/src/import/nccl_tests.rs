//! The table of nccl-tests, whose columns before the times depend on the version and the collective.
//!
//! It prints a row in pieces, so a line of NCCL's log can cut one in two, with no space before it.

use super::{comment_start, number, positive, row};
use crate::results::Row;

pub const PROGRAM: &str = "nccl-tests";
/// A time and two rates, which no stray line is likely to start with.
const SHORTEST_PIECE: usize = 3;

pub fn heading_start(line: &str) -> Option<usize> {
    comment_start(line, "size").filter(|_| line.contains("algbw"))
}

struct Column<'a> {
    name: &'a str,
    /// With the spaces before its cells, which are set to the right.
    width: usize,
}

#[derive(Default)]
struct Table<'a> {
    test: &'a str,
    columns: Vec<Column<'a>>,
    /// Of the row that is being read.
    cells: Vec<&'a str>,
    pieces: Vec<&'a str>,
    rows: Vec<Row>,
}

pub fn parse(lines: &[&str]) -> Vec<Row> {
    let (mut rows, mut table, mut test) = (Vec::new(), Table::default(), "");
    for line in lines {
        if let Some((_, name)) = line.split_once("# Collective test starting:") {
            test = name.trim().trim_end_matches("_perf");
        } else if super::heading_start(line).is_some() {
            rows.extend(table.finish());
            table = Table { test, columns: columns(line), ..Table::default() };
        } else if let Some((_, verdict)) = line.split_once("# Out of bounds values") {
            table.take_verdict(verdict);
        } else {
            table.read(line);
        }
    }
    rows.extend(table.finish());
    rows
}

/// Those up to the last figure that is read. None, if the headings are another program's.
fn columns(line: &str) -> Vec<Column<'_>> {
    let headings = heading_start(line).map_or("", |start| &line[start + 1..]);
    let mut columns: Vec<_> =
        words(headings).map(|(gap, name)| Column { name, width: gap + name.len() }).collect();
    let last = columns.iter().rposition(|it| ["busbw", "#wrong", "error"].contains(&it.name));
    columns.truncate(last.map_or(0, |last| last + 1));
    columns
}

/// Each word, after the number of spaces before it.
fn words(mut text: &str) -> impl Iterator<Item = (usize, &str)> {
    std::iter::from_fn(move || {
        let word = text.split_whitespace().next()?;
        let gap = text.len() - text.trim_start().len();
        text = &text[gap + word.len()..];
        Some((gap, word))
    })
}

impl<'a> Column<'a> {
    fn holds(&self, cell: &str) -> bool {
        match self.name {
            "size" | "count" => cell.parse::<u64>().is_ok(),
            "type" | "redop" => {
                cell.starts_with(char::is_alphabetic) && cell.chars().all(char::is_alphanumeric)
            }
            _ => cell == "N/A" || cell.parse::<f64>().is_ok(),
        }
    }

    /// The cell at the start of a word that a message has run into. A host's name may start with a digit,
    /// so only the column's width tells where the cell ends.
    fn cut(&self, gap: usize, word: &'a str) -> Option<&'a str> {
        let by_width = word.get(..self.width.saturating_sub(gap)).filter(|cell| self.holds(cell));
        let by_digits = word.split(|c: char| !c.is_ascii_digit() && !"-.".contains(c)).next();
        by_width.or(by_digits.filter(|cell| self.holds(cell)))
    }
}

impl<'a> Table<'a> {
    fn read(&mut self, line: &'a str) {
        let (first, more) = (self.cells_from(0, line), self.cells_from(self.cells.len(), line));
        if first.len() >= SHORTEST_PIECE {
            self.end_row();
            (self.cells, self.pieces) = (first, vec![line.trim()]);
        } else if more.len() >= SHORTEST_PIECE {
            self.cells.extend(more);
            self.pieces.push(line.trim());
        }
    }

    /// The cells with which a line starts, if the first is that of `column`.
    fn cells_from(&self, column: usize, line: &'a str) -> Vec<&'a str> {
        let mut cells = Vec::new();
        for (column, (gap, word)) in self.columns[column..].iter().zip(words(line)) {
            if !column.holds(word) {
                cells.extend(column.cut(gap, word));
                break;
            }
            cells.push(word);
        }
        cells
    }

    /// A crash can leave a row with only its first half.
    fn end_row(&mut self) {
        let rates = self.columns.iter().enumerate().filter(|(_, column)| column.name == "algbw");
        let halves = rates.zip(["out-of-place", "in-place"]);
        let rows = Vec::from_iter(halves.filter_map(|((index, _), name)| self.half(index, name)));
        self.rows.extend(rows);
        self.cells.clear();
    }

    /// `index` is that of its `algbw`.
    fn half(&self, index: usize, placement: &str) -> Option<Row> {
        let figure = |index: usize| number(self.cells.get(index)?);
        let is_named =
            |index: usize, name| self.columns.get(index).is_some_and(|it| it.name == name);
        let size = positive(self.cells.first()?)?;
        let (printed, bus_gb_s) = (figure(index)?, figure(index + 1)?);
        // With `-C 1` the column has the CPU's time instead.
        let time = figure(index - 1).filter(|_| is_named(index - 1, "time"));
        let wrong = match is_named(index + 2, "#wrong") {
            true => number(self.cells.get(index + 2)?),
            false => None,
        };
        // The printed rate has two decimals, which leaves nothing of a small size's.
        let finer = time.filter(|&time| printed < 1.0 && time > 1e-3);
        let rate = finer.map_or(printed, |time| size as f64 / time / 1e3);

        let named =
            |name| (0..index).find(|&at| is_named(at, name)).map_or("", |at| self.cells[at]);
        let mut words = vec![self.test, named("type"), named("redop"), placement];
        words.retain(|word| !["", "none"].contains(word));
        Some(Row {
            operation: words.join(" "),
            latency_us: time,
            bus_gb_s: Some(bus_gb_s),
            wrong_elements: wrong.map(|count| count as u64),
            failed_check: wrong.is_some_and(|count| count > 0.0),
            ..row(PROGRAM, &self.pieces.join(" "), size, 1, rate)
        })
    }

    /// Older versions print a row's largest error, and say only at the end whether any was too large.
    fn take_verdict(&mut self, verdict: &str) {
        self.end_row();
        let has_failed = verdict.split_whitespace().any(|word| positive(word).is_some());
        if has_failed && !self.rows.iter().any(|row| row.failed_check) {
            self.rows.iter_mut().for_each(|row| row.failed_check = true);
        }
    }

    fn finish(mut self) -> Vec<Row> {
        self.end_row();
        self.rows
    }
}
