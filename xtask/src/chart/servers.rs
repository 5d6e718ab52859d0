//! The gain against the number of servers.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{GRID, MEASURED, PREDICTED, canvas, text};

/// Gains over a ring that fills its links.
pub struct Point {
    pub servers: u8,
    pub measured: f64,
    pub predicted: f64,
}

pub fn draw(path: &Path, caption: &str, points: &[Point]) -> Result<()> {
    let gains = || points.iter().flat_map(|point| [point.measured, point.predicted]);
    let low = gains().reduce(f64::min).context("there is nothing to draw")? - 0.1;
    let high = gains().fold(low, f64::max) + 0.05;
    let most_servers = f64::from(points.iter().map(|point| point.servers).max().unwrap_or(0));

    let canvas = canvas(path, 380)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(caption, text(20))
        .margin(16)
        .x_label_area_size(48)
        .y_label_area_size(64)
        .build_cartesian_2d(-0.3..most_servers + 0.3, low..high)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(PREDICTED)
        .x_labels(points.len())
        .x_label_formatter(&|servers| format!("{servers:.0}"))
        .y_labels(8)
        .y_label_formatter(&|gain| format!("{gain:.1} x"))
        .x_desc("Reduction servers")
        .y_desc("Gain over a ring at full link rate")
        .label_style(text(16))
        .axis_desc_style(text(17))
        .draw()?;

    let line = PREDICTED.stroke_width(2);
    let predicted = points.iter().map(|point| (point.servers.into(), point.predicted));
    chart
        .draw_series(LineSeries::new(predicted, line))?
        .label("predicted")
        .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], line));
    let below = text(16).color(&MEASURED).pos(Pos::new(HPos::Center, VPos::Top));
    let dot = |point: &Point| {
        EmptyElement::at((point.servers.into(), point.measured))
            + Circle::new((0, 0), 5, MEASURED.filled())
            + Text::new(format!("{:.2}", point.measured), (0, 12), below.clone())
    };
    chart
        .draw_series(points.iter().map(dot))?
        .label("measured")
        .legend(|(x, y)| Circle::new((x + 10, y), 5, MEASURED.filled()));
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).background_style(WHITE);
    legend.label_font(text(17)).draw()?;
    canvas.present().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chart_labels_each_measurement_and_keeps_text_as_text() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("gain.svg");
        let points = [(0, 0.97, 1.0), (1, 1.11, 1.125)]
            .map(|(servers, measured, predicted)| Point { servers, measured, predicted });
        draw(&path, "a < b", &points).unwrap();
        let svg = std::fs::read_to_string(&path).unwrap();
        assert!(["0.97", "1.11", "a &lt; b"].iter().all(|text| svg.contains(text)), "{svg}");
        assert!(draw(&path, "", &[]).is_err());
    }
}
