//! The rate with each number of servers, beside what `reduce-server plan` predicts.

use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;
use sumcast_units::{format_rate, format_size};

use super::{RANKS, Session};
use crate::chart::servers::{self, Point};
use crate::command::CommandExt;
use crate::report::Verdict;

const TARGET: f64 = 0.92;

#[derive(Deserialize)]
struct Plan {
    ring_bits_per_second: f64,
    rows: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    servers: u8,
    gain: f64,
    bits_per_second: f64,
}

pub fn run(session: &Session) -> Result<()> {
    let mut command = Command::new(session.rig.artefacts.server());
    command.args(["plan", "--format", "json", "--workers", &RANKS.to_string()]);
    let plan = command.args(["--link", &session.link.to_string()]).read()?;
    let plan: Plan = serde_json::from_str(&plan).context("cannot read `reduce-server plan`")?;

    let mut points = Vec::new();
    for &Row { servers, gain: predicted, bits_per_second: formula } in &plan.rows {
        let name = format!("scaling-{servers}");
        let cluster = session.cluster(&name, RANKS, servers)?;
        let ours = session.measure(&cluster, "plugin", session.plugin_job())?.bits_per_second;
        let (ratio, measured) = (ours / formula, ours / plan.ring_bits_per_second);
        session.report.add(
            &name,
            Verdict::target(ratio >= TARGET),
            format!(
                "{}, formula {}: {:.1}%, target {:.0}%",
                format_rate(ours),
                format_rate(formula),
                100.0 * ratio,
                100.0 * TARGET
            ),
            json!({
                "servers": servers, "bits_per_second": ours, "formula_bits_per_second": formula,
                "ratio": ratio, "target": TARGET, "gain": measured, "predicted_gain": predicted,
            }),
        );
        points.push(Point { servers, measured, predicted });
    }

    let (size, link) = (format_size(session.size), format_rate(session.link as f64));
    let caption = format!("{RANKS} ranks all-reduce {size} over {link} links");
    servers::draw(&session.rig.out.join("gain.svg"), &caption, &points)
}
