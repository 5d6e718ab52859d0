//! The results as text, in the columns of nccl-tests. Every line that is not a row starts with `#`.

use super::args::Data;
use super::report::{Report, Row, Section, Skipped, Timing};

pub fn preamble(report: &Report) -> String {
    let Report { version, ranks, warmup_iterations, iterations, .. } = report;
    let data = match report.data {
        Data::Random => "random bits",
        Data::Gradients => "made-up gradients",
    };
    let mut text = format!(
        "# p2p-bench {version} allreduce: {ranks} ranks, warmup iters: {warmup_iterations}, iters: {iterations}, data: {data}\n"
    );
    for (rank, host) in report.hosts.iter().enumerate() {
        text += &format!("#  Rank {rank:>2} on {}\n", one_line(host));
    }
    text
}

pub fn heading(section: &Section) -> String {
    let names = ["time", "algbw", "busbw", "#wrong"];
    let units = ["(us)", "(GB/s)", "(GB/s)", ""];
    [
        format!("#\n# {}: {}\n", section.name, one_line(&section.detail)),
        format!("#{:51}{:^38}{:>23}\n", "", "out-of-place", "in-place"),
        line('#', ["size", "count", "type", "redop", "root"], [names; 2]),
        line('#', ["(B)", "(elements)", "", "", ""], [units; 2]),
    ]
    .concat()
}

pub fn row(row: &Row) -> String {
    let cells = |timing: Option<Timing>| match timing {
        Some(Timing { time_us, algbw_gb_per_s, busbw_gb_per_s, wrong, .. }) => [
            format!("{time_us:.*}", if time_us < 1e4 { 2 } else { 0 }),
            format!("{algbw_gb_per_s:.4}"),
            format!("{busbw_gb_per_s:.4}"),
            wrong.to_string(),
        ],
        None => ["N/A"; 4].map(String::from),
    };
    let (size, count) = (row.size_bytes.to_string(), row.count.to_string());
    line(' ', [&size, &count, row.data_type, &row.op, "-1"], row.timings().map(cells))
}

pub fn summary(section: &Section) -> String {
    let timings: Vec<_> = section.rows.iter().flat_map(Row::timings).flatten().collect();
    if timings.is_empty() {
        return String::new();
    }
    let wrong: u64 = timings.iter().map(|timing| timing.wrong).sum();
    let verdict = if section.error.is_none() { "OK" } else { "FAILED" };
    let busbw =
        timings.iter().map(|timing| timing.busbw_gb_per_s).sum::<f64>() / timings.len() as f64;
    format!("# Out of bounds values : {wrong} {verdict}\n# Avg bus bandwidth    : {busbw:.4}\n")
}

pub fn skipped(skipped: &[Skipped]) -> String {
    let line = |skip: &Skipped| format!("# Skipped {}: {}\n", skip.name, one_line(&skip.reason));
    ["#\n".to_owned()].into_iter().chain(skipped.iter().map(line)).collect()
}

fn line(mark: char, left: [&str; 5], halves: [[impl AsRef<str>; 4]; 2]) -> String {
    let [size, count, data_type, op, root] = left;
    let mut line = format!("{mark}{size:>11} {count:>13} {data_type:>9} {op:>7} {root:>7}");
    for half in &halves {
        let [time, algbw, busbw, wrong] = half.each_ref().map(AsRef::as_ref);
        line += &format!(" {time:>10} {algbw:>9} {busbw:>9} {wrong:>6}");
    }
    format!("{}\n", line.trim_end())
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
