//! Bandwidth and latency against size, side by side, over one legend.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use sumcast_units::format_size;

use super::canvas::{Backend, Canvas, GRID, MUTED, WIDTH, shorten};
use crate::output::figure;
use crate::results::{Row, distinct, grouped};

/// Okabe and Ito's colours, which stay apart for the colour-blind, and three more.
const COLOURS: [RGBColor; 10] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(40, 40, 40),
    RGBColor(117, 72, 178),
    RGBColor(140, 86, 75),
    RGBColor(140, 140, 140),
];
/// The length of a dash and of a gap, or none for a solid line.
const DASHES: [Option<(i32, i32)>; 4] = [None, Some((8, 4)), Some((2, 3)), Some((14, 9))];
const MOST_SERIES: usize = COLOURS.len() * DASHES.len();
const PANEL_TOP: i32 = 72;
const PANEL_SIZE: (i32, i32) = (570, 376);
const LEFT_LABELS: i32 = 70;
const LEGEND_TOP: i32 = 468;
const LEGEND_LINE: i32 = 22;
const LONGEST_NAME: usize = 72;
/// Nothing is measured outside these, and a stored file's other figures would leave no usable axis.
const FIGURES: Range<f64> = 1e-12..1e15;

pub struct Lines<'a> {
    pub title: String,
    series: Vec<Series<'a>>,
}

struct Series<'a> {
    name: String,
    rows: Vec<&'a Row>,
    colour: RGBColor,
    dashes: Option<(i32, i32)>,
}

type Figure = fn(&Row) -> Option<f64>;

impl<'a> Lines<'a> {
    pub fn new(mut title: String, rows: &[&'a Row]) -> Self {
        let mut groups = grouped(rows.iter().copied(), Row::series);
        if groups.len() > MOST_SERIES {
            title += &format!(": the first {MOST_SERIES} of {} series", groups.len());
            groups.truncate(MOST_SERIES);
        }
        Self { title, series: style(groups) }
    }

    pub fn height(&self) -> i32 {
        LEGEND_TOP + LEGEND_LINE * self.series.len().div_ceil(self.legend_columns().0) as i32
    }

    pub fn draw(&self, canvas: &Canvas<impl Backend>) -> Result<()> {
        let bandwidth: Figure =
            |row| Some(row.gb_s).filter(|rate| (0.0..FIGURES.end).contains(rate));
        let most = self.rows().filter_map(bandwidth).fold(1e-6, f64::max);
        self.panel(canvas, 0, "Bandwidth, GB/s", 0.0..1.08 * most, bandwidth)?;

        let latency: Figure = |row| row.latency_us.filter(|time| FIGURES.contains(time));
        let powers = || self.rows().filter_map(latency).map(f64::log10);
        if let Some((least, most)) = powers().reduce(f64::min).zip(powers().reduce(f64::max)) {
            let decades = 10f64.powf(least.floor())..10f64.powf(most.floor() + 1.001);
            let is_ours = !self.rows().any(Row::is_imported);
            let name = if is_ours { "Median latency, µs" } else { "Latency, µs" };
            self.panel(canvas, WIDTH / 2, name, decades.log_scale(), latency)?;
        }
        self.legend(canvas)
    }

    fn rows(&self) -> impl Iterator<Item = &Row> {
        self.series.iter().flat_map(|series| series.rows.iter().copied())
    }

    fn panel<Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>>(
        &self,
        canvas: &Canvas<impl Backend>,
        left: i32,
        name: &str,
        range: Y,
        value: Figure,
    ) -> Result<()> {
        let size = |row: &Row| row.message_bytes().max(1) as f64;
        let least = self.rows().map(size).fold(f64::MAX, f64::min);
        let most = self.rows().map(size).fold(least, f64::max);
        let sizes = ((least / 1.5).max(0.6)..most * 1.5).log_scale().base(2.0);

        canvas.text((left + LEFT_LABELS, PANEL_TOP - 16), name, &canvas.font(17))?;
        let area = canvas.part((left, PANEL_TOP), PANEL_SIZE);
        let mut chart = ChartBuilder::on(&area)
            .x_label_area_size(canvas.length(48))
            .y_label_area_size(canvas.length(LEFT_LABELS))
            .build_cartesian_2d(sizes, range)?;
        let labels = canvas.font(15).color(&MUTED);
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(canvas.stroke(GRID, 1))
            .axis_style(canvas.stroke(MUTED, 1))
            .set_all_tick_mark_size(canvas.length(5))
            .x_labels(7)
            .x_label_formatter(&|&bytes| format_size(bytes.round() as u64))
            .x_desc("Message size")
            .y_labels(8)
            .y_label_formatter(&|&tick| without_trailing_zeros(tick))
            .label_style(labels.clone())
            .axis_desc_style(labels)
            .draw()?;

        for series in &self.series {
            let point = |row: &&Row| Some((size(row), value(row)?));
            let points: Vec<_> = series.rows.iter().filter_map(point).collect();
            let dot = |&at| Circle::new(at, canvas.length(3), series.colour.filled());
            chart.plotting_area().draw(&series.line(canvas, points.clone()))?;
            chart.draw_series(points.iter().map(dot))?;
        }
        Ok(())
    }

    /// plotters puts its own inside a panel, where many series would hide their lines.
    fn legend(&self, canvas: &Canvas<impl Backend>) -> Result<()> {
        let (columns, width) = self.legend_columns();
        for (index, series) in self.series.iter().enumerate() {
            let x = LEFT_LABELS + (index % columns) as i32 * width;
            let y = LEGEND_TOP + (index / columns) as i32 * LEGEND_LINE;
            let ends = [(x, y), (x + 37, y)].map(|end| canvas.point(end));
            canvas.area.draw(&series.line(canvas, ends.into()))?;
            canvas.text((x + 44, y), &series.name, &canvas.font(15))?;
        }
        Ok(())
    }

    /// How many there are, and how wide.
    fn legend_columns(&self) -> (usize, i32) {
        let longest = self.series.iter().map(|it| it.name.chars().count()).max().unwrap_or(0);
        let width = 64 + 7 * longest as i32;
        (((WIDTH - LEFT_LABELS) / width) as usize, width)
    }
}

impl Series<'_> {
    fn line<B: Backend, Point: Clone + 'static>(
        &self,
        canvas: &Canvas<B>,
        points: Vec<Point>,
    ) -> DynElement<'static, B, Point> {
        let stroke = canvas.stroke(self.colour, 2);
        match self.dashes.map(|lengths| canvas.point(lengths)) {
            Some((dash, gap)) => DashedPathElement::new(points, dash, gap, stroke).into_dyn(),
            None => PathElement::new(points, stroke).into_dyn(),
        }
    }
}

fn without_trailing_zeros(tick: f64) -> String {
    let label = figure(tick);
    if label.contains('.') {
        label.trim_end_matches('0').trim_end_matches('.').into()
    } else {
        label
    }
}

/// A colour for each backend, and a kind of line for each of its series. With one backend, or where
/// that would draw two series alike, colours for the series.
fn style(groups: Vec<(String, Vec<&Row>)>) -> Vec<Series<'_>> {
    let labels: Vec<_> = groups.iter().map(|(_, rows)| rows[0].backend_label()).collect();
    let backends = distinct(&labels);
    let by_backend = |index: usize| {
        let colour = backends.iter().position(|it| **it == labels[index])?;
        let earlier = labels[..index].iter().filter(|it| **it == labels[index]).count();
        Some((*COLOURS.get(colour)?, *DASHES.get(earlier)?))
    };
    let by_series = |index: usize| (COLOURS[index % COLOURS.len()], DASHES[index / COLOURS.len()]);
    let styles: Option<Vec<_>> = (0..groups.len()).map(by_backend).collect();
    let styles = styles.filter(|_| backends.len() > 1);
    let series = groups.into_iter().enumerate().map(|(index, (name, mut rows))| {
        rows.sort_by_key(|row| row.message_bytes());
        let (colour, dashes) = styles.as_ref().map_or(by_series(index), |styles| styles[index]);
        let mark =
            if rows.iter().any(|row| row.wrong_data().is_some()) { ", WRONG DATA" } else { "" };
        Series { name: shorten(&(name + mark), LONGEST_NAME), rows, colour, dashes }
    });
    series.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_series_look_alike() {
        for (backends, batches) in [(1, 40), (3, 4), (3, 6), (11, 1), (2, 50)] {
            let row = |index: u64| Row::measured(&(index / batches).to_string(), 8, 1 + index, 1.0);
            let rows: Vec<_> = (0..backends * batches).map(row).collect();
            let Lines { title, series } = Lines::new(String::new(), &Vec::from_iter(&rows));
            let looks = distinct(series.iter().map(|it| (it.colour, it.dashes)));
            assert_eq!(looks.len(), rows.len().min(MOST_SERIES));
            assert_eq!(title == ": the first 40 of 100 series", rows.len() > MOST_SERIES);
        }
    }
}
