//! The manual's charts.

pub mod servers;
pub mod steps;

use std::path::Path;

use anyhow::{Result, anyhow};
use plotters::coord::Shift;
use plotters::prelude::*;

const WIDTH: u32 = 640;
const INK: RGBColor = RGBColor(31, 35, 40);
const GRID: RGBColor = RGBColor(225, 228, 232);
const PREDICTED: RGBColor = RGBColor(110, 119, 129);
const MEASURED: RGBColor = RGBColor(9, 105, 218);

fn canvas(path: &Path, height: u32) -> Result<DrawingArea<SVGBackend<'_>, Shift>> {
    // Only to measure the text: the browser draws it.
    plotters::style::register_font("sans-serif", FontStyle::Normal, dejavu::sans::regular())
        .map_err(|_| anyhow!("the built-in font is damaged"))?;
    let canvas = SVGBackend::new(path, (WIDTH, height)).into_drawing_area();
    // A background of its own keeps it readable on dark pages.
    canvas.fill(&WHITE)?;
    Ok(canvas)
}

fn text(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}
