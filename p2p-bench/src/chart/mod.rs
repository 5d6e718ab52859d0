//! The charts, as SVG for the page and as one PNG. The program carries their font, which compute nodes lack.

mod canvas;
mod heat_map;
mod lines;

use anyhow::{Result, anyhow};
use plotters::prelude::*;

use self::canvas::{Backend, Canvas, FONT, WIDTH};
use self::heat_map::HeatMaps;
use self::lines::Lines;
use crate::import;
use crate::results::{Benchmark, Results, Row, grouped};

/// Pixels of the PNG for each of the page's. plotters smooths no wide line, and small pixels hide that.
const PNG_SCALE: i32 = 2;
const BLANK_HEIGHT: i32 = 80;
/// Far more than our own settings make. The rest of a file's rows are in the tables only.
const MOST_CHARTS: usize = 16;

pub struct Drawing {
    pub title: String,
    pub svg: String,
}

enum Chart<'a> {
    Lines(Lines<'a>),
    HeatMaps(HeatMaps<'a>),
    Blank,
}

/// Each chart for the page, and a PNG of them all.
pub fn draw(results: &Results) -> Result<(Vec<Drawing>, Vec<u8>)> {
    plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
        .map_err(|_| anyhow!("the built-in font is damaged"))?;
    let charts = charts(results);
    Ok((charts.iter().map(svg).collect::<Result<_>>()?, png(&charts)?))
}

fn charts(results: &Results) -> Vec<Chart<'_>> {
    match results.rows.first() {
        None => vec![Chart::Blank],
        Some(first) if results.benchmark == Benchmark::Matrix => {
            vec![Chart::HeatMaps(HeatMaps { results, first })]
        }
        Some(_) => (grouped(&results.rows, title).into_iter().take(MOST_CHARTS))
            .map(|(title, rows)| Chart::Lines(Lines::new(title, &rows)))
            .collect(),
    }
}

/// Rows share a chart if they have the same.
fn title(row: &Row) -> String {
    let log = row.is_imported().then(|| format!("from the logs of {}", import::family(row)));
    let parts: Vec<_> =
        log.into_iter().chain([row.setting()]).filter(|it| !it.is_empty()).collect();
    let title = parts.join(", ");
    let mut letters = title.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

fn svg(chart: &Chart) -> Result<Drawing> {
    let mut svg = String::new();
    let size = (WIDTH as u32, chart.height() as u32);
    let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    chart.draw(&Canvas { area, scale: 1 })?;
    Ok(Drawing { title: chart.title(), svg })
}

fn png(charts: &[Chart]) -> Result<Vec<u8>> {
    let height: i32 = charts.iter().map(Chart::height).sum();
    let [width, height] = [WIDTH, height].map(|length| (length * PNG_SCALE) as u32);
    let mut pixels = vec![u8::MAX; 3 * width as usize * height as usize];
    let mut rest = BitMapBackend::with_buffer(&mut pixels, (width, height)).into_drawing_area();
    for chart in charts {
        let area;
        (area, rest) = rest.split_vertically(chart.height() * PNG_SCALE);
        chart.draw(&Canvas { area, scale: PNG_SCALE })?;
    }
    drop(rest);

    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fastest);
    encoder.write_header()?.write_image_data(&pixels)?;
    Ok(file)
}

impl Chart<'_> {
    fn title(&self) -> String {
        match self {
            Self::Lines(lines) => lines.title.clone(),
            Self::HeatMaps(maps) => maps.title(),
            Self::Blank => "Nothing was measured".into(),
        }
    }

    fn height(&self) -> i32 {
        match self {
            Self::Lines(lines) => lines.height(),
            Self::HeatMaps(_) => heat_map::HEIGHT,
            Self::Blank => BLANK_HEIGHT,
        }
    }

    fn draw(&self, canvas: &Canvas<impl Backend>) -> Result<()> {
        canvas.text((16, 22), &self.title(), &canvas.font(20))?;
        match self {
            Self::Lines(lines) => lines.draw(canvas),
            Self::HeatMaps(maps) => maps.draw(canvas),
            Self::Blank => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_logs_rows_never_join_a_chart_of_ours() {
        let own = Row {
            memory: "host".into(),
            direction: "one-way".into(),
            ..Row::measured("tcp", 8, 1, 1.0)
        };
        let logged = |program: &str| Row {
            program: program.into(),
            source: "log".into(),
            ..Row::measured("x", 8, 1, 1.0)
        };
        let rows = vec![own, logged("nccl-tests"), logged("nixlbench"), logged("UCCL")];
        let results = Results { rows, ..Results::default() };
        assert_eq!(
            Vec::from_iter(charts(&results).iter().map(Chart::title)),
            [
                "Host memory, one way",
                "From the logs of nccl-tests",
                "From the logs of transfer engines"
            ]
        );
    }

    #[test]
    fn any_stored_figures_can_be_drawn() {
        plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular()).ok();
        let mut random = fastrand::Rng::with_seed(3);
        let figures = [0.0, -1.0, 1e-300, 1e-3, 1.0, 977.0, 1e15, f64::MAX];
        for case in 0..200 {
            let row = |_| Row {
                latency_us: random.choice(figures).filter(|_| random.bool()),
                gbps: random.choice(figures).unwrap(),
                from_rank: random.choice([0, 1, usize::MAX]),
                to_rank: random.choice([0, 1, 7]),
                ..Row::measured(
                    "a",
                    random.u64(..) >> random.u32(..64),
                    random.u64(..3),
                    random.choice(figures).unwrap(),
                )
            };
            let rows = (0..case % 4).map(row).collect();
            let benchmark = [Benchmark::Run, Benchmark::Matrix][case / 4 % 2];
            let machines = vec![Default::default(); case % 3];
            let results = Results { benchmark, rows, machines, ..Results::default() };
            let drawing = svg(&charts(&results)[0]).unwrap();
            assert!(drawing.svg.ends_with("</svg>\n") && drawing.svg.len() < 100_000);
        }
    }
}
