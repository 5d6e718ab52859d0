//! A drawing area that is measured in the page's pixels, whatever its own are.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

pub const WIDTH: i32 = 1200;
pub const FONT: &str = "sans-serif";
pub const INK: RGBColor = RGBColor(31, 35, 40);
pub const MUTED: RGBColor = RGBColor(87, 96, 106);
pub const GRID: RGBColor = RGBColor(225, 228, 232);

pub trait Backend: DrawingBackend<ErrorType: 'static> {}

impl<B: DrawingBackend<ErrorType: 'static>> Backend for B {}

pub struct Canvas<B: Backend> {
    pub area: DrawingArea<B, Shift>,
    pub scale: i32,
}

impl<B: Backend> Canvas<B> {
    pub fn length(&self, length: i32) -> i32 {
        length * self.scale
    }

    pub fn point(&self, (x, y): (i32, i32)) -> (i32, i32) {
        (self.length(x), self.length(y))
    }

    pub fn part(&self, corner: (i32, i32), size: (i32, i32)) -> DrawingArea<B, Shift> {
        self.area.clone().shrink(self.point(corner), self.point(size))
    }

    pub fn font(&self, size: i32) -> TextStyle<'static> {
        (FONT, self.length(size)).into_font().color(&INK)
    }

    pub fn stroke(&self, colour: RGBColor, width: i32) -> ShapeStyle {
        colour.stroke_width(self.length(width) as u32)
    }

    /// `at` is the middle of the text's left end.
    pub fn text(&self, at: (i32, i32), text: &str, style: &TextStyle) -> Result<()> {
        let style = style.pos(Pos::new(HPos::Left, VPos::Center));
        Ok(self.area.draw_text(&text.replace(char::is_control, " "), &style, self.point(at))?)
    }
}

/// At most `most` characters. The end is kept, since that is where host names differ.
pub fn shorten(text: &str, most: usize) -> String {
    let text = text.replace(char::is_control, " ");
    match text.chars().count().checked_sub(most) {
        Some(excess @ 1..) => format!("…{}", text.chars().skip(excess + 1).collect::<String>()),
        _ => text,
    }
}
