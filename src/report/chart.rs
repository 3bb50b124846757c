//! Line charts, as SVG. Plotters escapes every text that it is given.

use anyhow::Result;
use maud::{Markup, PreEscaped, html};
use plotters::prelude::{
    ChartBuilder, Circle, Color, IntoDrawingArea, IntoFont, PathElement, Polygon, RGBColor, Rectangle, SVGBackend,
};

use super::axis::{Axis, Scale};

/// Four times the size at which it is shown, because plotters rounds to whole units.
const SIZE: (u32, u32) = (1440, 960);
/// About the width of a label's character.
const CHARACTER: u32 = 29;
/// The most points in a line that still gets dots and error bars; a longer one gets a band.
const FEW: usize = 12;
/// The most points that are drawn of a line.
const MANY: usize = 256;

const TEXT: RGBColor = RGBColor(0x55, 0x5D, 0x68);
const GRID: RGBColor = RGBColor(0xE8, 0xEA, 0xED);
const RULE: RGBColor = RGBColor(0xA9, 0xAF, 0xB8);

#[derive(Clone, Copy)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    pub interval: Option<(f64, f64)>,
}

impl From<(f64, f64)> for Point {
    fn from((x, y): (f64, f64)) -> Point {
        Point { x, y, interval: None }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Line,
    Faint,
    Dots,
}

pub struct Series {
    mark: Mark,
    colour: RGBColor,
    points: Vec<Point>,
}

impl Series {
    pub fn new(mark: Mark, colour: RGBColor, points: impl IntoIterator<Item = impl Into<Point>>) -> Series {
        let mut points: Vec<Point> = points.into_iter().map(Into::into).collect();
        points.sort_by(|a, b| a.x.total_cmp(&b.x));
        Series { mark, colour, points }
    }

    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.points.iter().map(|point| point.y)
    }

    /// Positions on the axes. A value that cannot be drawn is a gap, which the line does not bridge.
    fn placed(&self, x: Scale, y: Scale) -> Vec<Option<Point>> {
        let place = |point: &Point| {
            // On a log axis an interval that reaches zero runs off the bottom.
            let interval = |(low, high)| Some((y.position(low).unwrap_or(f64::NEG_INFINITY), y.position(high)?));
            Some(Point {
                x: x.position(point.x)?,
                y: y.position(point.y)?,
                interval: point.interval.and_then(interval),
            })
        };
        let mut placed: Vec<_> = self.points.iter().map(place).collect();
        if placed.len() > MANY {
            // Thinned evenly along the axis, so a log axis keeps all of its first points.
            let span = Axis::around(x, placed.iter().flatten().map(|at| at.x)).map_or(1.0, |axis| axis.high - axis.low);
            placed.dedup_by_key(|point| point.map(|point| (point.x / span * MANY as f64).floor()));
        }
        placed
    }
}

pub struct Chart<'a> {
    pub x: (&'a str, Scale),
    pub y: (&'a str, Scale),
    /// A level to mark, such as a ratio of one.
    pub rule: Option<f64>,
    pub series: Vec<Series>,
}

impl Chart<'_> {
    /// The chart under a caption; nothing if no point can be drawn.
    pub fn figure(&self, caption: Markup) -> Result<Option<Markup>> {
        let placed: Vec<_> = self.series.iter().map(|series| series.placed(self.x.1, self.y.1)).collect();
        let points = || placed.iter().flatten().flatten();
        let rule = self.rule.and_then(|level| self.y.1.position(level));
        let ends = points().filter_map(|point| point.interval).flat_map(|(low, high)| [low, high]);
        let heights = points().map(|point| point.y).chain(ends.filter(|end| end.is_finite())).chain(rule);
        let (Some(x), Some(y)) = (Axis::around(self.x.1, points().map(|at| at.x)), Axis::around(self.y.1, heights))
        else {
            return Ok(None);
        };
        let mut svg = String::new();
        self.draw(&mut svg, &x, &y, rule, &placed)?;
        Ok(Some(html! { figure.chart { figcaption { (caption) } (PreEscaped(svg)) } }))
    }

    fn draw(
        &self,
        svg: &mut String,
        x: &Axis,
        y: &Axis,
        rule: Option<f64>,
        placed: &[Vec<Option<Point>>],
    ) -> Result<()> {
        let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(30)
            .margin_right(50)
            .x_label_area_size(150)
            .y_label_area_size(CHARACTER * y.widest_label().max(5) as u32 + if self.y.0.is_empty() { 40 } else { 100 })
            .build_cartesian_2d(x.clone(), y.clone())?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .bold_line_style(GRID.stroke_width(3))
            .axis_style(RULE.stroke_width(3))
            .set_all_tick_mark_size(12)
            .label_style(("sans-serif", 56).into_font().color(&TEXT))
            .x_label_formatter(&|&position| x.label(position))
            .y_label_formatter(&|&position| y.label(position))
            .x_desc(self.x.0)
            .y_desc(self.y.0)
            .draw()?;
        chart.draw_series(rule.map(|at| PathElement::new([(x.low, at), (x.high, at)], TEXT.stroke_width(4))))?;

        let width = x.high - x.low;
        let barred = placed.iter().flatten().flatten().any(|point| point.interval.is_some());
        for (index, (series, placed)) in self.series.iter().zip(placed).enumerate() {
            let (colour, few) = (series.colour, placed.len() <= FEW);
            // Error bars stand a little apart, so that none hides another.
            let shift =
                if barred && few { (index as f64 - (self.series.len() - 1) as f64 / 2.0) * width / 110.0 } else { 0.0 };
            for run in placed.split(Option::is_none).filter(|run| !run.is_empty()) {
                let run = || run.iter().flatten();
                let line: Vec<_> = run().map(|point| (point.x + shift, point.y)).collect();
                let bars: Vec<_> = run()
                    .filter_map(|point| point.interval.map(|(low, high)| (point.x + shift, low.max(y.low), high)))
                    .collect();
                if few {
                    let half = width / 450.0;
                    let bar = |&(at, low, high): &(f64, f64, f64)| [(at - half, high), (at + half, low)];
                    chart.draw_series(bars.iter().map(|ends| Rectangle::new(bar(ends), colour.mix(0.7).filled())))?;
                } else if !bars.is_empty() {
                    let outline =
                        bars.iter().map(|bar| (bar.0, bar.1)).chain(bars.iter().rev().map(|bar| (bar.0, bar.2)));
                    chart.draw_series([Polygon::new(outline.collect::<Vec<_>>(), colour.mix(0.14))])?;
                }
                if series.mark == Mark::Dots || (few && series.mark == Mark::Line) || line.len() == 1 {
                    chart.draw_series(line.iter().map(|&at| Circle::new(at, 11, colour.filled())))?;
                }
                let stroke = match series.mark {
                    Mark::Line => colour.stroke_width(7),
                    Mark::Faint => colour.mix(0.7).stroke_width(5),
                    Mark::Dots => continue,
                };
                chart.draw_series([PathElement::new(line, stroke)])?;
            }
        }
        Ok(area.present()?)
    }
}
