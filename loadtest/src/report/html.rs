//! The report as one page, with no script and nothing to fetch.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::style::RGBColor;

use super::{
    charts::{self, Series, Stroke},
    content::{self, Table},
};
use crate::{
    base::text::{self, printable},
    results::{Load, Percentiles, Results, Run, Slice},
};

/// Text is escaped, and this policy would keep it harmless even if it were not.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn html(all: &[Results]) -> String {
    let title = match all {
        [only] => printable(&only.label),
        _ => format!("{} load tests compared", all.len()),
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header { p.note { "jitney loadtest" } h1 { (title) } }
                (overview(all))
                @for (index, results) in all.iter().enumerate() { (section(results, charts::color(index))) }
            }
        }
    };
    page.into_string()
}

/// Every result's headline, beside one chart of them all.
fn overview(all: &[Results]) -> Markup {
    let series = all.iter().enumerate().flat_map(|(index, results)| {
        let points = results.runs.iter().map(|run| (run.goodput_per_second, run.latency_seconds));
        p99_and_p50(charts::color(index), points)
    });
    let mut targets = all.iter().filter_map(|results| Some(results.capacity?.latency_target_seconds));
    let target = targets.next().filter(|&first| targets.all(|other| other == first));
    let chart = charts::latency("goodput, requests per second", &series.collect::<Vec<_>>(), target);
    let legend = html! { (line_legend()) @if target.is_some() { span.alarm { "╌ latency target" } } };
    html! {
        section.pair {
            div {
                @for (index, results) in all.iter().enumerate() { (headline(results, charts::color(index))) }
            }
            (figure("Latency against throughput", legend, chart, "No request was answered."))
        }
    }
}

fn headline(results: &Results, color: RGBColor) -> Markup {
    let passed = results.verdict.as_ref().map(|verdict| verdict.passed);
    html! {
        div.headline {
            h3 { (swatch(color)) (printable(&results.label)) }
            @for line in content::verdict(results) {
                p.verdict.passed[passed == Some(true)].alarm[passed == Some(false)] { (line) }
            }
            @if let Some(run) = featured(results) {
                dl {
                    div { dt { "Goodput at " (run.load) } dd { (text::number(run.goodput_per_second)) "/s" } }
                    @if let Some(latency) = run.latency_seconds {
                        div { dt { "p50" } dd { (text::time(latency.p50)) } }
                        div { dt { "p99" } dd { (text::time(latency.p99)) } }
                    }
                    div { dt { "Errors" } dd.alarm[run.error_rate > 0.0] { (text::percent(run.error_rate)) } }
                }
            }
            @if let Some(capacity) = &results.capacity { p.note { (content::capacity(capacity)) } }
        }
    }
}

/// The level at capacity, or else the one with the most goodput.
fn featured(results: &Results) -> Option<&Run> {
    let capacity = results.capacity.and_then(|capacity| capacity.rate);
    (results.runs.iter().rfind(|run| matches!(run.load, Load::Open { rate, .. } if Some(rate) == capacity)))
        .or_else(|| results.runs.iter().max_by(|a, b| a.goodput_per_second.total_cmp(&b.goodput_per_second)))
}

fn section(results: &Results, color: RGBColor) -> Markup {
    let featured = featured(results);
    let others = results.runs.iter().filter(|&run| Some(run) != featured);
    html! {
        section {
            h2 { (swatch(color)) (printable(&results.label)) }
            p.note {
                (printable(&results.url)) " at " (printable(&results.started_at)) "; "
                (content::method(results))
            }
            @for warning in content::warnings(results) { p.warning { strong { "Warning: " } (warning) } }
            @if let Some(run) = featured { (level(run, color, true)) }
            @for content in content::tables(results) { (table(&content)) }
            @for run in others { (level(run, color, false)) }
        }
    }
}

fn level(run: &Run, color: RGBColor, is_open: bool) -> Markup {
    html! {
        details open[is_open] {
            summary { "At " (run.load) }
            div.pair { (timeline(run, color)) (batch_sizes(run, color)) }
        }
    }
}

fn table(table: &Table) -> Markup {
    html! {
        div.scrolls {
            table {
                caption { (table.title) }
                thead {
                    tr { @for column in &table.columns { th.number[column.is_number] { (column.heading) } } }
                }
                tbody {
                    @for row in &table.rows {
                        tr {
                            @for (cell, column) in row.iter().zip(&table.columns) {
                                td.number[column.is_number] { (cell) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn timeline(run: &Run, color: RGBColor) -> Markup {
    let points = run.timeline.iter().map(|slice| (slice.start_seconds, slice.latency_seconds));
    let mut series = Vec::from(p99_and_p50(color, points));
    // Errors have no latency, so they are marked in a row above the curves.
    let above = series[0].points.iter().map(|&(_, p99)| p99 * 1.5).reduce(f64::max);
    let mark = |slice: &Slice| Some((slice.start_seconds, above.filter(|_| slice.requests.errors() > 0)?));
    let points: Vec<_> = run.timeline.iter().filter_map(mark).collect();
    let legend = html! { (line_legend()) @if !points.is_empty() { span.alarm { "× errors" } } };
    series.push(Series { color: charts::ALARM, stroke: Stroke::Crosses, points });
    let chart = charts::latency("when the request was due, in seconds", &series, None);
    figure("Latency over time", legend, chart, "No request was answered.")
}

fn batch_sizes(run: &Run, color: RGBColor) -> Markup {
    let counts = run.batch_size.as_ref().map_or(&[][..], |sizes| &sizes.counts);
    let replies = counts.iter().map(|count| count.replies as f64).sum::<f64>().max(1.0);
    let shares: Vec<_> =
        counts.iter().map(|count| (count.rows as f64, count.replies as f64 / replies)).collect();
    let chart = charts::batch_sizes(color, &shares);
    figure(
        "Batch sizes",
        html! { span { "share of replies" } },
        chart,
        "No reply said what batch it rode in.",
    )
}

fn p99_and_p50(
    color: RGBColor,
    points: impl Iterator<Item = (f64, Option<Percentiles>)> + Clone,
) -> [Series; 2] {
    let series = |stroke, choose: fn(Percentiles) -> f64| {
        let points = points.clone().filter_map(|(x, latency)| Some((x, choose(latency?)))).collect();
        Series { color, stroke, points }
    };
    [series(Stroke::Solid, |latency| latency.p99), series(Stroke::Dashed, |latency| latency.p50)]
}

fn figure(title: &str, legend: Markup, svg: Option<String>, otherwise: &str) -> Markup {
    html! {
        figure {
            figcaption { strong { (title) } (legend) }
            @match svg {
                Some(svg) => div role="img" aria-label=(title) { (PreEscaped(svg)) },
                None => p.note { (otherwise) },
            }
        }
    }
}

fn line_legend() -> Markup {
    html! { span { "━ p99" } span { "╌ p50" } }
}

fn swatch(RGBColor(red, green, blue): RGBColor) -> Markup {
    html! { span.swatch style=(format!("background: rgb({red} {green} {blue})")) {} }
}
