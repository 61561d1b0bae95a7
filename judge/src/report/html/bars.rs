//! Where each cell's tokens and time went, as stacked bars.

use ceteris_stats::Bounds;

use super::markup::{element, escape, figure};
use crate::report::cells::CellSummary;
use crate::report::figures::bounded;

struct Bar<'a, const N: usize> {
    cell: &'a str,
    parts: [f64; N],
    total: String,
}

pub fn tokens(cells: &[CellSummary]) -> Option<String> {
    let whole = |count: f64| format!("{count:.0}");
    let cells = cells.iter().filter(|cell| cell.model.is_some() && cell.scored_runs > 0);
    let bars = cells.map(|cell| {
        let usage = cell.usage;
        let parts = [usage.input, usage.cache_read, usage.cache_write, usage.output]
            .map(|count| count as f64 / cell.scored_runs as f64);
        let low = parts.iter().sum();
        let total = Bounds { low, high: (cell.runs_with_unknown_usage == 0).then_some(low) };
        Bar { cell: &cell.cell, parts, total: bounded(total, whole) }
    });
    let names = ["input", "cache read", "cache write", "output"];
    let drawing = stacked(names, &Vec::from_iter(bars), whole)?;
    Some(figure("Tokens per run", &drawing, "Means over scored runs, as counted on the wire."))
}

pub fn latency(cells: &[CellSummary]) -> Option<String> {
    let seconds = |seconds: f64| format!("{seconds:.2} s");
    let bars = cells.iter().filter(|cell| cell.model.is_some()).filter_map(|cell| {
        let time = cell.median_latency_s?;
        let parts = [time.framework_start, time.model_wait, time.tools, time.framework_overhead];
        Some(Bar { cell: &cell.cell, parts, total: seconds(time.run) })
    });
    let names = ["framework start", "model wait", "the task's tools", "framework and its tools"];
    let drawing = stacked(names, &Vec::from_iter(bars), seconds)?;
    let note = "Each part is its own median, so the parts need not add up to the median run.";
    Some(figure("Seconds per run", &drawing, note))
}

fn stacked<const N: usize>(
    names: [&str; N],
    bars: &[Bar<N>],
    show: impl Fn(f64) -> String,
) -> Option<String> {
    let longest = bars.iter().map(|bar| bar.parts.iter().sum()).reduce(f64::max)?;
    let key = |(index, name)| format!("<span class=\"c{index}\">{name}</span>");
    let keys: String = names.iter().enumerate().map(key).collect();
    let mut drawing = format!("<div class=\"keys\">{keys}</div>\n");
    for Bar { cell, parts, total } in bars {
        let (mut x, mut segments, mut words) = (0.0, String::new(), Vec::new());
        for (index, part) in parts.iter().enumerate().filter(|(_, part)| **part > 0.0) {
            let (width, said) =
                (part / longest * 100.0, format!("{} {}", names[index], show(*part)));
            segments += &format!(
                r#"<rect class="c{index}" x="{x:.2}%" width="{width:.2}%" height="100%">{}</rect>"#,
                element("title", &said)
            );
            words.push(said);
            x += width;
        }
        drawing += &format!(
            "<div class=\"row bar\"><span>{}</span><span>{total}</span>\
             <svg height=\"14\" role=\"img\" aria-label=\"{}\">{segments}</svg></div>\n",
            escape(cell),
            words.join(", ")
        );
    }
    Some(drawing)
}
