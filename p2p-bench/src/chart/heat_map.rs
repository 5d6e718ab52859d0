//! A matrix's bandwidth and latency, side by side. In both, darker is worse.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::colors::colormaps::{ColorMap, DerivedColorMap};
use plotters::style::text_anchor::{HPos, Pos, VPos};
use sumcast_units::format_size;

use super::canvas::{Backend, Canvas, GRID, INK, MUTED, WIDTH, shorten};
use crate::matrix::USUAL_PERCENTILE;
use crate::output::figure;
use crate::results::{Results, Row};
use crate::statistics::percentile;

pub const HEIGHT: i32 = TOP + SIDE + 70;
const TOP: i32 = 100;
const SIDE: i32 = 430;
const HOST_LABELS: i32 = 150;
const RANK_LABELS: i32 = 22;
/// From the worst to the best.
const SHADES: [RGBColor; 4] =
    [RGBColor(103, 0, 13), RGBColor(222, 73, 48), RGBColor(253, 190, 120), RGBColor(240, 247, 232)];
const SCALE_STEPS: i32 = 40;
const MOST_WITH_FIGURES: usize = 10;
const MOST_LABELS: usize = 16;

pub struct HeatMaps<'a> {
    pub results: &'a Results,
    /// Any link tells what was measured.
    pub first: &'a Row,
}

/// From the usual figure down to nothing, so that an even fabric looks even.
struct Scale {
    usual: f64,
    is_time: bool,
}

impl HeatMaps<'_> {
    pub fn title(&self) -> String {
        let Row { backend, operation, memory, .. } = self.first;
        format!("All links: {backend} {operation}, {memory} memory")
    }

    pub fn draw(&self, canvas: &Canvas<impl Backend>) -> Result<()> {
        let name = format!("Bandwidth at {}, Gbit/s", format_size(self.first.size_bytes));
        self.panel(canvas, 0, &name, false, |row| Some(row.gbps))?;
        let size = format_size(self.first.latency_size_bytes.unwrap_or(0));
        let name = format!("Median round trip at {size}, µs");
        self.panel(canvas, WIDTH / 2, &name, true, |row| row.latency_us)
    }

    fn panel(
        &self,
        canvas: &Canvas<impl Backend>,
        left: i32,
        name: &str,
        is_time: bool,
        value: fn(&Row) -> Option<f64>,
    ) -> Result<()> {
        let Results { machines, rows, .. } = self.results;
        let ranks = machines.len().max(1);
        let link = |row: &Row| Some((row.from_rank?, row.to_rank?, value(row)?));
        let is_drawn =
            |&(from, to, value): &(usize, usize, f64)| from.max(to) < ranks && value > 0.0;
        let links: Vec<_> = rows.iter().filter_map(link).filter(is_drawn).collect();
        let scale = Scale::new(&Vec::from_iter(links.iter().map(|link| link.2)), is_time);

        canvas.text((left + HOST_LABELS, TOP - 44), name, &canvas.font(17))?;
        let corner = canvas.font(14).color(&MUTED);
        canvas.text((left + HOST_LABELS - 66, TOP - 12), "from, to", &corner)?;
        let area = canvas.part((left, TOP - RANK_LABELS), (HOST_LABELS + SIDE, RANK_LABELS + SIDE));
        // A rank is the middle of its row and column, and rank 0 is at the top.
        let end = ranks as f64 - 0.5;
        let mut chart = ChartBuilder::on(&area)
            .top_x_label_area_size(canvas.length(RANK_LABELS))
            .y_label_area_size(canvas.length(HOST_LABELS))
            .build_cartesian_2d(-0.5..end, end..-0.5)?;
        let host = |rank: f64| {
            let host = machines.get(rank.round() as usize).map_or("", |machine| &machine.host);
            format!("{} ({:.0})", shorten(host, 14), rank.abs())
        };
        chart
            .configure_mesh()
            .disable_mesh()
            .axis_style(TRANSPARENT)
            .set_all_tick_mark_size(canvas.length(3))
            .x_labels(ranks.min(MOST_LABELS))
            .x_label_formatter(&|rank| format!("{:.0}", rank.abs()))
            .y_labels(ranks.min(MOST_LABELS))
            .y_label_formatter(&|&rank| host(rank))
            .label_style(canvas.font(14))
            .draw()?;

        chart.draw_series([Rectangle::new([(-0.5, -0.5), (end, end)], GRID.filled())])?;
        let half = if ranks <= MOST_LABELS { 0.49 } else { 0.5 };
        chart.draw_series(links.iter().map(|&(from, to, value)| {
            let corners = [-half, half].map(|side| (to as f64 + side, from as f64 + side));
            Rectangle::new(corners, shade(scale.merit(value)).filled())
        }))?;
        let figures = links.iter().filter(|_| ranks <= MOST_WITH_FIGURES);
        chart.draw_series(figures.map(|&(from, to, value)| {
            let colour = if scale.merit(value) < 0.45 { &WHITE } else { &INK };
            let style = canvas.font(15).color(colour).pos(Pos::new(HPos::Center, VPos::Center));
            Text::new(figure(value), (to as f64, from as f64), style)
        }))?;
        scale.draw(canvas, left + HOST_LABELS)
    }
}

impl Scale {
    fn new(values: &[f64], is_time: bool) -> Self {
        let percent = if is_time { 100 - USUAL_PERCENTILE } else { USUAL_PERCENTILE };
        Self { usual: if values.is_empty() { 1.0 } else { percentile(values, percent) }, is_time }
    }

    fn merit(&self, value: f64) -> f64 {
        if self.is_time { self.usual / value } else { value / self.usual }
    }

    fn draw(&self, canvas: &Canvas<impl Backend>, left: i32) -> Result<()> {
        let area = canvas.part((left, TOP + SIDE + 16), (SIDE, 36));
        let mut bar = ChartBuilder::on(&area)
            .x_label_area_size(canvas.length(24))
            .build_cartesian_2d(0.0..1.0, 0.0..1.0)?;
        let label = |&merit: &f64| match self.is_time {
            true if merit < 0.01 => String::new(),
            true => figure(self.usual / merit),
            false => figure(self.usual * merit),
        };
        bar.configure_mesh()
            .disable_mesh()
            .axis_style(TRANSPARENT)
            .set_all_tick_mark_size(canvas.length(3))
            .x_labels(6)
            .x_label_formatter(&label)
            .label_style(canvas.font(14).color(&MUTED))
            .draw()?;
        let merit = |step: i32| f64::from(step) / f64::from(SCALE_STEPS);
        bar.draw_series((0..SCALE_STEPS).map(|step| {
            Rectangle::new(
                [(merit(step), 0.0), (merit(step + 1), 1.0)],
                shade(merit(step)).filled(),
            )
        }))?;
        Ok(())
    }
}

fn shade(merit: f64) -> RGBColor {
    DerivedColorMap::new(&SHADES).get_color(merit.clamp(0.0, 1.0))
}
