//! Reads what other benchmarks print. Columns are found by their headings, which differ between versions.

mod engine_tables;
mod iperf3;
mod launcher;
mod nccl_tests;
mod osu;
mod perftest;
mod sentences;

use crate::results::Row;

pub const KNOWN: &str = "nixlbench, Mooncake's tebench and transfer_engine_bench, UCCL's and MORI's \
                         benchmarks, nccl-tests, perftest, iperf3 or the OSU benchmarks";

/// The programs whose rows get a chart each. The transfer engines share one, as in BenchP2P.
const CHARTED_APART: [&str; 4] =
    [nccl_tests::PROGRAM, perftest::PROGRAM, iperf3::PROGRAM, osu::PROGRAM];

/// The path of a row whose log does not say how large its blocks were.
const DEFAULT_SIZE_NOTE: &str = "the log names no size, so this is the default";

/// The rows of any known format in a log.
pub fn parse(backend: &str, source: &str, log: &str) -> Vec<Row> {
    let lines: Vec<_> = log.lines().map(clean).collect();
    let parsers = [
        engine_tables::parse,
        sentences::parse,
        nccl_tests::parse,
        perftest::parse,
        iperf3::parse,
        osu::parse,
    ];
    let mut rows = Vec::new();
    for output in launcher::outputs(&lines) {
        let lines: Vec<_> = output.iter().map(|line| &**line).collect();
        rows.extend(parsers.iter().flat_map(|parse| parse(&lines)));
    }
    for row in &mut rows {
        (row.backend, row.source) = (backend.into(), source.into());
    }
    rows
}

/// Equal for the imported rows that are fair to draw in one chart.
pub fn family(row: &Row) -> &str {
    match &*row.program {
        // Stored rows may lack a program, and only nccl-tests prints this figure.
        _ if row.bus_gb_s.is_some() => nccl_tests::PROGRAM,
        program if CHARTED_APART.contains(&program) => program,
        _ => "transfer engines",
    }
}

/// Where the headings of any program's table start in a line. They also end the table before.
fn heading_start(line: &str) -> Option<usize> {
    let finders = [
        engine_tables::heading_start,
        nccl_tests::heading_start,
        perftest::heading_start,
        iperf3::heading_start,
        osu::heading_start,
    ];
    finders.iter().find_map(|find| find(line))
}

/// Where a comment starts whose first word is `word`.
fn comment_start(line: &str, word: &str) -> Option<usize> {
    let is_it = |&start: &usize| {
        let after = line[start + 1..].trim_start().strip_prefix(word);
        after.is_some_and(|after| after.starts_with(char::is_whitespace))
    };
    line.match_indices('#').map(|(start, _)| start).find(is_it)
}

/// A row without its backend and source.
fn row(program: &str, line: &str, size: u64, batch: u64, gb_s: f64) -> Row {
    let (program, raw_line) = (program.into(), line.trim().into());
    Row { program, raw_line, ..Row::measured("", size, batch, gb_s) }
}

/// For a test that prints only a time, the bandwidth is size over time.
fn timed_row(program: &str, line: &str, size: u64, microseconds: f64) -> Option<Row> {
    let rate = Some(size as f64 / microseconds / 1e3).filter(|rate| rate.is_finite())?;
    Some(Row { latency_us: Some(microseconds), ..row(program, line, size, 1, rate) })
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| (0.0..1e15).contains(number))
}

fn positive(text: &str) -> Option<u64> {
    text.parse().ok().filter(|&count| count > 0)
}

/// The word after `name`, as in `--op_type=read`, `op_type: read` or `Op type (--op_type=[..]) : READ`.
fn setting<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let rest = line.split_once(name)?.1;
    let rest =
        rest.split_once(") ").filter(|_| rest.starts_with("=[")).map_or(rest, |(_, rest)| rest);
    rest.strip_prefix([' ', '=', ':'])?.trim_start_matches([' ', ':']).split([' ', ',']).next()
}

/// Logs state their operation, if at all, among their flags.
fn operation(line: &str) -> Option<String> {
    let mut named =
        ["op_type", "op-type", "operation"].into_iter().filter_map(|it| setting(line, it));
    named.find_map(|word| {
        Some(word.to_lowercase()).filter(|word| ["read", "write"].contains(&&**word))
    })
}

/// Without colours.
fn clean(line: &str) -> String {
    let mut parts = line.split('\x1b');
    let first = parts.next().unwrap_or_default().to_owned();
    let plain = parts.fold(first, |text, part| {
        text + part.split_once(char::is_alphabetic).map_or("", |it| it.1)
    });
    // Text that was copied from a page has these for its runs of spaces.
    plain.replace('\u{a0}', " ").trim().into()
}

#[cfg(test)]
mod tests;
