//! The Markdown file and the HTML page, which tell the same. The page needs no other file or script.

use super::tables::{self, Table};
use super::{Benchmark, Results};
use crate::chart::Drawing;

/// A browser would choke on the rows of a large matrix. The CSV file has them all.
const MOST_ROWS: usize = 5000;

pub fn markdown(results: &Results) -> String {
    let mut text = format!("# {}\n\n", title(results));
    for paragraph in introduction(results).iter().chain(&alerts(results)) {
        text += &format!("{}\n\n", plain_markdown(paragraph));
    }
    for (heading, table) in sections(results) {
        text += &format!("## {heading}\n\n");
        for (number, cells) in table.lines().enumerate() {
            text.extend(cells.map(|(_, cell)| format!("| {} ", plain_markdown(cell))));
            if number == 0 {
                text += "|\n";
                text.extend(
                    table.columns.iter().map(|it| if it.is_numeric { "|---:" } else { "|---" }),
                );
            }
            text += "|\n";
        }
        text += "\n";
    }
    text.trim_end().to_owned() + "\n"
}

pub fn html(results: &Results, drawings: &[Drawing]) -> String {
    let (title, style) = (title(results), include_str!("page.css"));
    let mut page = format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <link rel=\"icon\" href=\"data:,\">\n<title>{title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1>\n"
    );
    page.extend(introduction(results).iter().map(|it| format!("<p>{}</p>\n", escape(it))));
    page.extend(
        alerts(results).iter().map(|it| format!("<p class=\"finding\">{}</p>\n", escape(it))),
    );
    page.extend(drawings.iter().map(|Drawing { title, svg }| {
        format!("<figure role=\"img\" aria-label=\"{}\">\n{svg}</figure>\n", escape(title))
    }));
    for (heading, table) in sections(results) {
        page += &format!("<h2>{heading}</h2>\n<div><table>\n");
        for (number, cells) in table.lines().enumerate() {
            let tag = if number == 0 { "th" } else { "td" };
            page += "<tr>";
            page.extend(cells.map(|(column, cell)| {
                let class = if column.is_numeric { " class=\"number\"" } else { "" };
                format!("<{tag}{class}>{}</{tag}>", escape(cell))
            }));
            page += "</tr>\n";
        }
        page += "</table></div>\n";
    }
    page + "</html>\n"
}

fn title(results: &Results) -> &'static str {
    match results.benchmark {
        Benchmark::Run => "Transfers between two ranks",
        Benchmark::Matrix => "Links between all ranks",
        Benchmark::Allreduce => "All-reduce",
    }
}

fn introduction(results: &Results) -> Vec<String> {
    let Results { version, started, command, rows, .. } = results;
    let mut paragraphs = vec![format!("p2p-bench {version}, {started}: {}", command.join(" "))];
    if rows.iter().any(|row| !row.is_imported()) {
        paragraphs.push(results.legend().replace('\n', " "));
    }
    if rows.iter().any(|row| row.is_imported()) {
        paragraphs.push(
            "Rows marked (own log) are what another program printed, by its own method. They are not \
             verified, and do not compare with other rows."
                .into(),
        );
    }
    let is_judged = results.benchmark == Benchmark::Matrix && results.is_complete;
    if is_judged && !rows.is_empty() && results.findings.is_empty() {
        paragraphs.push("No node or link is slow.".into());
    }
    paragraphs
}

fn alerts(results: &Results) -> Vec<String> {
    let failed = results.backends.iter().filter(|backend| backend.status == super::Status::Failed);
    let mut alerts: Vec<_> = failed.map(|backend| format!("Failed {}", backend.reason())).collect();
    alerts.extend(tables::wrong_data(&results.rows));
    alerts.extend(results.findings.iter().map(|finding| finding.text.clone()));
    alerts.extend((!results.is_complete).then(|| "The run had not finished.".into()));
    alerts
}

fn sections(results: &Results) -> Vec<(&'static str, Table)> {
    let mut sections = vec![
        ("Summary", tables::summary(&results.rows)),
        ("Backends", tables::backends(results)),
        ("Machines", tables::machines(results)),
    ];
    if results.rows.len() <= MOST_ROWS {
        sections.push(("Every point", tables::figures(&results.rows)));
    }
    sections.retain(|(_, table)| !table.columns.is_empty());
    sections
}

/// For HTML's text and its quoted attributes.
fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('"', "&quot;").replace(char::is_control, " ")
}

fn plain_markdown(text: &str) -> String {
    let mut plain = String::new();
    for c in text.chars() {
        plain.extend("\\`*_[]<>|&#!~$".contains(c).then_some('\\'));
        plain.push(if c.is_control() { ' ' } else { c });
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Row;

    #[test]
    fn a_matrix_in_which_every_link_failed_is_not_called_healthy() {
        let mut results = Results { is_complete: true, ..Results::new(Benchmark::Matrix) };
        assert!(!markdown(&results).contains("No node or link is slow"));
        results.rows.push(Row::measured("tcp", 8, 1, 1.0));
        assert!(markdown(&results).contains("No node or link is slow"));
    }
}
