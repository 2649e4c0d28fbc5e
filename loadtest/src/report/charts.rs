//! Charts as SVG. They hold only numbers and our own words: names go in the page's legends, where they are escaped.

use std::{error::Error, ops::Range};

use plotters::{
    coord::{
        Shift,
        ranged1d::{DefaultFormatting, KeyPointHint, ValueFormatter},
        types::RangedCoordf64,
    },
    prelude::*,
};

use crate::base::text;

pub type Point = (f64, f64);
type Drawn = Result<(), Box<dyn Error>>;

const SIZE: (u32, u32) = (560, 340);
/// A line with more dots than this would be hard to read.
const MAX_DOTS: usize = 24;
const INK: RGBColor = RGBColor(0x52, 0x5b, 0x66);
const GRID: RGBColor = RGBColor(0xe6, 0xe9, 0xed);
pub const ALARM: RGBColor = RGBColor(0xc6, 0x28, 0x28);
/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
const PALETTE: [RGBColor; 6] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x33, 0x33, 0x33),
];
/// A file can hold any number, and an axis needs a range that it can count through.
const DRAWABLE: Range<f64> = 1e-6..1e12;

pub fn color(index: usize) -> RGBColor {
    PALETTE[index % PALETTE.len()]
}

pub struct Series {
    pub color: RGBColor,
    pub stroke: Stroke,
    pub points: Vec<Point>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stroke {
    Solid,
    Dashed,
    Crosses,
}

/// Points of anything against latency in seconds. `None` if there are none.
pub fn latency(x_title: &str, series: &[Series], target: Option<f64>) -> Option<String> {
    let points = || series.iter().flat_map(|series| &series.points).map(|&point| drawable(point));
    let latencies = || points().map(|(_, y)| y).chain(target.map(|target| drawable((0.0, target)).1));
    let right = points().map(|(x, _)| x).reduce(f64::max)? * 1.04;
    let axis = LatencyAxis(latencies().reduce(f64::min)? / 2.0..latencies().reduce(f64::max)? * 2.0);
    svg(|area| {
        let mut chart = frame(area).build_cartesian_2d(0.0..right, axis)?;
        draw_axes(&mut chart, x_title, &text::round_time)?;
        if let Some(target) = target {
            let line = [(0.0, target), (right, target)].map(drawable);
            chart.draw_series(DashedLineSeries::new(line, 5, 4, ALARM.into()))?;
        }
        for Series { color, stroke, points } in series {
            let points = || points.iter().map(|&point| drawable(point));
            match stroke {
                Stroke::Solid => chart.draw_series(LineSeries::new(points(), color.stroke_width(2)))?,
                Stroke::Dashed => chart.draw_series(DashedLineSeries::new(points(), 5, 4, color.into()))?,
                Stroke::Crosses => {
                    chart.draw_series(points().map(|it| Cross::new(it, 3, color.stroke_width(2))))?
                }
            };
            if *stroke != Stroke::Crosses && points().count() <= MAX_DOTS {
                let style = ShapeStyle { filled: *stroke == Stroke::Solid, ..color.into() };
                chart.draw_series(points().map(|point| Circle::new(point, 3, style)))?;
            }
        }
        Ok(())
    })
}

/// A bar for each batch size, as high as its share of the replies.
pub fn batch_sizes(color: RGBColor, shares: &[Point]) -> Option<String> {
    let shares = || shares.iter().map(|&point| drawable(point));
    let right = shares().map(|(rows, _)| rows).reduce(f64::max)?.max(8.0) + 1.0;
    let top = shares().map(|(_, share)| share).reduce(f64::max)? * 1.05;
    svg(|area| {
        let mut chart = frame(area).build_cartesian_2d(0.0..right, 0.0..top)?;
        draw_axes(&mut chart, "rows in the batch", &text::percent)?;
        let bar =
            |(rows, share): Point| Rectangle::new([(rows - 0.4, 0.0), (rows + 0.4, share)], color.filled());
        chart.draw_series(shares().map(bar))?;
        Ok(())
    })
}

/// Logarithmic, since a stall is a thousand times the usual. Plotters' own has only a tick for each decade.
struct LatencyAxis(Range<f64>);

impl Ranged for LatencyAxis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first, last): (i32, i32)) -> i32 {
        let share = (value / self.0.start).ln() / (self.0.end / self.0.start).ln();
        first + (share * f64::from(last - first)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let ticks = |steps: &[f64]| -> Vec<f64> {
            let all = (-6..12).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
            all.filter(|tick| self.0.contains(tick)).collect()
        };
        let finest_first = [ticks(&[1.0, 2.0, 5.0]), ticks(&[1.0, 3.0]), ticks(&[1.0])];
        finest_first.into_iter().find(|ticks| ticks.len() <= hint.max_num_points()).unwrap_or_default()
    }

    fn range(&self) -> Range<f64> {
        self.0.clone()
    }
}

fn drawable((x, y): Point) -> Point {
    (x.clamp(DRAWABLE.start, DRAWABLE.end), y.clamp(DRAWABLE.start, DRAWABLE.end))
}

fn svg(draw: impl FnOnce(&DrawingArea<SVGBackend<'_>, Shift>) -> Drawn) -> Option<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        draw(&area).ok()?;
        area.present().ok()?;
    }
    Some(svg)
}

fn frame<'a, 'b>(area: &'a DrawingArea<SVGBackend<'b>, Shift>) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    // There is room for the largest text that the style sheet gives it, on a phone.
    builder.margin_top(14).margin_right(40).x_label_area_size(58).y_label_area_size(100);
    builder
}

fn draw_axes<Y: Ranged<ValueType = f64> + ValueFormatter<f64>>(
    chart: &mut ChartContext<'_, SVGBackend<'_>, Cartesian2d<RangedCoordf64, Y>>,
    x_title: &str,
    y_label: &dyn Fn(f64) -> String,
) -> Drawn {
    chart
        .configure_mesh()
        .x_labels(5)
        .y_labels(8)
        .x_desc(x_title)
        .x_label_formatter(&|&x| text::round_number(x))
        .y_label_formatter(&|&y| y_label(y))
        .label_style(("sans-serif", 15, &INK))
        .axis_style(GRID)
        .bold_line_style(GRID)
        .max_light_lines(0)
        .draw()?;
    Ok(())
}
