//! The forest plot: each headline's interval, with its strata beneath.

use ceteris_stats::{Analysis, Paired};

use super::axis::Axis;
use super::markup::{escape, figure};
use crate::findings::label;
use crate::findings::numbers::{confidence, counted, paired_points};

pub fn plot(analysis: &Analysis) -> Option<String> {
    let mut rows = Vec::new();
    for contrast in &analysis.contrasts {
        let class = if contrast.better.is_some() { "headline found" } else { "headline" };
        rows.push((class, label(contrast), &contrast.solve_rate));
        rows.extend(contrast.strata.iter().filter(|_| contrast.strata.len() > 1).map(|each| {
            let name = format!("{}, {}", each.stratum, counted(each.solve_rate.tasks, "task"));
            ("stratum", name, &each.solve_rate)
        }));
    }
    let intervals = rows.iter().filter_map(|(_, _, paired)| paired.interval());
    let reach = intervals.map(|found| found.high.max(-found.low) * 100.0).reduce(f64::max)?;
    let axis = Axis::covering(-reach.max(1.0), reach.max(1.0));
    let drawn: String =
        rows.iter().map(|(class, name, rate)| row(&axis, class, name, rate)).collect();
    let ticks = axis.labels(|tick, text| if tick > 0.0 { format!("+{text}") } else { text });
    let drawing = format!(
        "<div class=\"forest\">{drawn}{ticks}\
         <div class=\"sides\"><span>← second is better</span><span>first is better →</span></div></div>"
    );
    let mut note = format!(
        "Each contrast with its {} interval. A filled mark is a detected difference.",
        confidence(analysis.confidence)
    );
    if rows.len() > analysis.contrasts.len() {
        note += " Strata have 95% intervals that are not corrected, and name no better cell.";
    }
    Some(figure("Difference in pass rate, in points", &drawing, &note))
}

fn row(axis: &Axis, class: &str, name: &str, rate: &Paired) -> String {
    let marks = rate.difference.zip(rate.interval()).map(|(difference, found)| {
        let [x, low, high] = [difference, found.low, found.high].map(|end| axis.at(end * 100.0));
        let radius = if class == "stratum" { 3 } else { 6 };
        format!(
            r#"<line class="interval" x1="{low}" x2="{high}" y1="50%" y2="50%"/><circle cx="{x}" cy="50%" r="{radius}"/>"#
        )
    });
    format!(
        "<div class=\"row {class}\"><span>{}</span><span>{}</span>\
         <svg height=\"18\" aria-hidden=\"true\">{}{}</svg></div>\n",
        escape(name),
        paired_points(rate).unwrap_or_else(|| "not compared".into()),
        axis.rules(),
        marks.unwrap_or_default()
    )
}
