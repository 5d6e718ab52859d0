//! `cargo xtask chart`: the gains of whole training steps, from the results of `gpu`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde_json::Value;

use super::{GRID, INK, MEASURED, PREDICTED, canvas, text};

const WITH_SERVERS: RGBColor = RGBColor(191, 87, 0);
/// Each finding's name, its label, and whether the job had servers.
const ROWS: [(&str, &str, bool); 8] = [
    ("steps-4-0-exact", "DDP, 4 nodes", false),
    ("steps-4-4-exact", "DDP, 4 nodes", true),
    ("nodes-4x2+4-2.30.7 HSDP step", "HSDP, 4 nodes of 2", true),
    ("fsdp, 2 nodes, 1 Gbit/s", "FSDP2, 2 nodes", false),
    ("fsdp, 4 nodes, 1 Gbit/s", "FSDP2, 4 nodes", false),
    ("lora, 2 nodes, 1 Gbit/s", "LoRA, 2 nodes", false),
    ("zero2, 2 nodes, 1 Gbit/s", "ZeRO-2, 2 nodes", false),
    ("fsdp, 2 nodes, 10 Gbit/s", "FSDP2, 2 nodes, 10G", false),
];

#[derive(clap::Args)]
pub struct Options {
    /// Files from `cargo xtask gpu steps fsdp nodes`
    #[arg(required = true, value_name = "RESULTS.JSON")]
    results: Vec<PathBuf>,

    /// Where to write it
    #[arg(short, long, value_name = "FILE", default_value = "docs/steps.svg")]
    output: PathBuf,
}

struct Bar {
    label: &'static str,
    has_servers: bool,
    gain: f64,
}

pub fn run(options: &Options) -> Result<()> {
    let mut findings = Vec::new();
    for path in &options.results {
        let read = || anyhow::Ok(serde_json::from_slice::<Value>(&fs::read(path)?)?);
        let results = read().with_context(|| format!("cannot read {}", path.display()))?;
        findings.extend(results["findings"].as_array().into_iter().flatten().cloned());
    }
    let bar = |(name, label, has_servers)| {
        let finding = findings.iter().rfind(|finding| finding["name"] == name)?;
        Some(Bar { label, has_servers, gain: finding["figures"]["ratio"].as_f64()? })
    };
    let bars = Vec::from_iter(ROWS.into_iter().filter_map(bar));
    ensure!(!bars.is_empty(), "these results have no training step beside NCCL alone");
    draw(&options.output, &bars)
}

fn draw(path: &Path, bars: &[Bar]) -> Result<()> {
    let (rows, most) = (bars.len() as f64, bars.iter().map(|bar| bar.gain).fold(1.0, f64::max));
    let canvas = canvas(path, 110 + 30 * bars.len() as u32)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption("Training steps on 1 Gbit/s links, unless marked", text(20))
        .margin(16)
        .margin_left(170)
        .x_label_area_size(48)
        .build_cartesian_2d(0.0..most + 0.8, 0.0..rows)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(PREDICTED)
        .x_label_formatter(&|gain| format!("{gain} x"))
        .x_desc("Speed as a multiple of NCCL alone")
        .label_style(text(16))
        .axis_desc_style(text(17))
        .draw()?;

    let middles = || bars.iter().enumerate().map(|(row, bar)| (rows - row as f64 - 0.5, bar));
    for (has_servers, name, colour) in
        [(false, "no servers", MEASURED), (true, "4 servers", WITH_SERVERS)]
    {
        let own = middles().filter(|(_, bar)| bar.has_servers == has_servers);
        let block = |(y, bar): (f64, &Bar)| {
            Rectangle::new([(0.0, y - 0.35), (bar.gain, y + 0.35)], colour.filled())
        };
        chart
            .draw_series(own.map(block))?
            .label(name)
            .legend(move |(x, y)| Rectangle::new([(x, y - 6), (x + 18, y + 6)], colour.filled()));
    }
    chart.draw_series(LineSeries::new([(1.0, 0.0), (1.0, rows)], INK))?;
    for (y, bar) in middles() {
        let gain = format!("{:.1} x", bar.gain);
        for (words, x, gap, side) in
            [(bar.label, 0.0, -8, HPos::Right), (&gain, bar.gain, 6, HPos::Left)]
        {
            let (x, y) = chart.backend_coord(&(x, y));
            canvas.draw_text(words, &text(16).pos(Pos::new(side, VPos::Center)), (x + gap, y))?;
        }
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperRight).background_style(WHITE);
    legend.label_font(text(17)).draw()?;
    canvas.present().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_draws_the_steps_that_were_measured_and_refuses_results_with_none() {
        let folder = tempfile::tempdir().unwrap();
        let [results, output] = ["results.json", "steps.svg"].map(|it| folder.path().join(it));
        let chart = |name: &str| {
            let findings = serde_json::json!([{ "name": name, "figures": { "ratio": 2.71 } }]);
            fs::write(&results, serde_json::json!({ "findings": findings }).to_string()).unwrap();
            run(&Options { results: vec![results.clone()], output: output.clone() })
        };
        assert!(chart("speed-4").is_err());
        chart("lora, 2 nodes, 1 Gbit/s").unwrap();
        let svg = fs::read_to_string(&output).unwrap();
        assert!(svg.contains("LoRA, 2 nodes") && svg.contains("2.7 x") && !svg.contains("DDP"));
    }
}
