//! The tables for people, which the terminal, the Markdown file and the page share.

use sumcast_console::count;
use sumcast_units::format_size;

use super::{Results, Row, Status, distinct, grouped};
use crate::output::{figure, figure_or_dash};

const NOTHING: &str = "-";
const MOST_WRONG_TOLD: usize = 5;

pub struct Table {
    pub columns: Vec<Column>,
}

pub struct Column {
    pub heading: String,
    pub is_numeric: bool,
    pub cells: Vec<String>,
}

/// A heading, which ends in `>` if the column is set to the right, and what fills a cell.
type Recipe<'a, T> = (&'a str, &'a dyn Fn(&T) -> String);

impl Table {
    /// Columns that would be empty are left out.
    fn of<T>(items: &[T], recipes: &[Recipe<T>]) -> Self {
        let column = |(heading, fill): &Recipe<T>| Column {
            heading: heading.trim_end_matches('>').into(),
            is_numeric: heading.ends_with('>'),
            cells: items
                .iter()
                .map(fill)
                .map(|it| if it.is_empty() { NOTHING.into() } else { it })
                .collect(),
        };
        let columns = recipes.iter().map(column);
        Self { columns: columns.filter(|it| it.cells.iter().any(|cell| cell != NOTHING)).collect() }
    }

    pub fn without(mut self, heading: &str) -> Self {
        self.columns.retain(|column| column.heading != heading);
        self
    }

    /// The headings, and then each row.
    pub fn lines(&self) -> impl Iterator<Item = impl Iterator<Item = (&Column, &str)>> {
        let count = self.columns.first().map_or(0, |column| column.cells.len() + 1);
        (0..count).map(move |line| {
            self.columns.iter().map(move |column| {
                (column, line.checked_sub(1).map_or(&*column.heading, |row| &*column.cells[row]))
            })
        })
    }

    pub fn to_text(&self) -> String {
        let heading =
            |it: &Column| format!("{}{}", it.heading, if it.is_numeric { ">" } else { "" });
        let headings: Vec<_> = self.columns.iter().map(heading).collect();
        let rows = self.lines().skip(1).map(|cells| cells.map(|(_, cell)| cell.into()).collect());
        sumcast_console::table(&Vec::from_iter(headings.iter().map(String::as_str)), rows)
    }
}

pub fn figures(rows: &[Row]) -> Table {
    let shown = |value: Option<usize>| value.map(|it| it.to_string()).unwrap_or_default();
    let has_batches = rows.iter().any(|row| row.batch_size > 1);
    let has_both_ways = rows.iter().any(|row| row.direction == "both-ways");
    let run = run_cell(rows);
    Table::of(
        rows,
        &[
            ("Backend", &Row::backend_label),
            ("Run>", &run),
            ("From>", &|row| shown(row.from_rank)),
            ("To>", &|row| shown(row.to_rank)),
            ("Op", &|row| row.operation.clone()),
            ("Memory", &|row| row.memory.clone()),
            ("Direction", &|row| if has_both_ways { row.direction.clone() } else { String::new() }),
            ("Size>", &|row| format_size(row.size_bytes)),
            ("Batch>", &|row| shown(has_batches.then_some(row.batch_size as usize))),
            ("GB/s>", &|row| figure(row.gb_s)),
            ("Spread>", &|row| {
                row.bandwidth_spread_percent.map(|it| format!("{it:.1}%")).unwrap_or_default()
            }),
            ("Bus GB/s>", &|row| figure_or_dash(row.bus_gb_s)),
            ("Latency at>", &|row| row.latency_size_bytes.map(format_size).unwrap_or_default()),
            ("p50 µs>", &|row| figure_or_dash(row.latency_us.filter(|_| !row.is_imported()))),
            ("p99 µs>", &|row| figure_or_dash(row.latency_p99_us)),
            ("Max µs>", &|row| figure_or_dash(row.latency_max_us)),
            ("Logged µs>", &|row| figure_or_dash(row.latency_us.filter(|_| row.is_imported()))),
            ("CPU %>", &|row| {
                let shares = row.initiator_cpu_percent.zip(row.target_cpu_percent);
                shares
                    .map(|(initiator, target)| format!("{initiator:.0}/{target:.0}"))
                    .unwrap_or_default()
            }),
            ("Carrier", &|row| row.carrier.clone()),
            ("Data", &|row| row.wrong_data().unwrap_or_default()),
        ],
    )
}

/// Empty unless a log has several runs.
fn run_cell(rows: &[Row]) -> impl Fn(&Row) -> String + use<> {
    let has_runs = rows.iter().any(|row| row.run > Some(1));
    move |row| row.run.filter(|_| has_runs).map(|run| run.to_string()).unwrap_or_default()
}

/// A sentence on each of the first rows whose data was wrong.
pub fn wrong_data(rows: &[Row]) -> Vec<String> {
    let wrong: Vec<_> = rows.iter().filter(|row| row.wrong_data().is_some()).collect();
    let sentence = |row: &&Row| {
        let elements = row.wrong_elements.filter(|&elements| elements > 0);
        let amount = elements.map(|it| format!(" ({})", count(it as usize, "element")));
        format!("Wrong data{}: {}.", amount.unwrap_or_default(), row.name())
    };
    let untold = wrong.len().saturating_sub(MOST_WRONG_TOLD);
    let rest = (untold > 0).then(|| format!("Wrong data at {}.", count(untold, "more point")));
    wrong.iter().take(MOST_WRONG_TOLD).map(sentence).chain(rest).collect()
}

/// The best of the rows that differ only in size and batch.
pub struct Best<'a> {
    pub bandwidth: &'a Row,
    pub latency: Option<&'a Row>,
    pub points: usize,
    pub wrong_points: usize,
}

pub fn bests(rows: &[Row]) -> Vec<Best<'_>> {
    let groups =
        grouped(rows, |row| (row.backend_label(), row.operation.clone(), row.setting(), row.run));
    let bests = groups.into_iter().filter_map(|(_, rows)| {
        let timed = rows.iter().filter_map(|&row| Some((row.latency_us?, row)));
        Some(Best {
            bandwidth: rows.iter().max_by(|a, b| a.gb_s.total_cmp(&b.gb_s))?,
            latency: timed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, row)| row),
            points: rows.len(),
            wrong_points: rows.iter().filter(|row| row.wrong_data().is_some()).count(),
        })
    });
    bests.collect()
}

pub fn summary(rows: &[Row]) -> Table {
    let latency_size =
        |row: &Row| format_size(row.latency_size_bytes.unwrap_or(row.message_bytes()));
    let run = run_cell(rows);
    Table::of(
        &bests(rows),
        &[
            ("Backend", &|best| best.bandwidth.backend_label()),
            ("Run>", &|best| run(best.bandwidth)),
            ("Op", &|best| best.bandwidth.operation.clone()),
            ("Memory", &|best| best.bandwidth.memory.clone()),
            ("Direction", &|best| best.bandwidth.direction.clone()),
            ("Best GB/s>", &|best| figure(best.bandwidth.gb_s)),
            ("Gbit/s>", &|best| figure(best.bandwidth.gbps)),
            ("at>", &|best| format_size(best.bandwidth.message_bytes())),
            ("Best µs>", &|best| figure_or_dash(best.latency.and_then(|row| row.latency_us))),
            ("at>", &|best| best.latency.map(latency_size).unwrap_or_default()),
            ("Carrier", &|best| best.bandwidth.carrier.clone()),
            ("Data", &|best| if best.wrong_points > 0 { "WRONG" } else { "" }.into()),
        ],
    )
}

pub fn backends(results: &Results) -> Table {
    Table::of(
        &results.backends,
        &[
            ("Backend", &|it| it.name.clone()),
            ("Status", &|it| match it.status {
                Status::Pending => "unfinished".into(),
                status => format!("{status:?}").to_lowercase(),
            }),
            ("Version", &|it| it.version.clone()),
            ("Path", &|it| {
                let own = results
                    .rows
                    .iter()
                    .filter(|row| row.backend == it.name && row.from_rank.is_none());
                distinct(own.map(|row| row.path.as_str()).filter(|path| !path.is_empty()))
                    .join("; ")
            }),
            ("Notes", &|it| it.notes.join("; ")),
        ],
    )
}

pub fn machines(results: &Results) -> Table {
    Table::of(
        &results.machines,
        &[
            ("Rank>", &|it| it.rank.to_string()),
            ("Host", &|it| it.host.clone()),
            ("Processor", &|it| it.processor.clone()),
            ("CPUs allowed>", &|it| it.cpus.to_string()),
            ("Memory>", &|it| format_size(it.memory_bytes)),
            ("GPUs", &|it| {
                let count = |model| it.gpus.iter().filter(|gpu| *gpu == model).count();
                let models = distinct(&it.gpus)
                    .into_iter()
                    .map(|model| format!("{} x {model}", count(model)));
                models.collect::<Vec<_>>().join(", ")
            }),
            ("RDMA ports", &|it| it.rdma_ports.join(", ")),
            ("System", &|it| it.system.clone()),
            ("Kernel", &|it| it.kernel.clone()),
            ("MPI", &|it| it.mpi.clone()),
        ],
    )
}
