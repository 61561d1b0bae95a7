//! `report.html`: one page that needs no network, and a script only for its transcripts.

mod axis;
mod bars;
mod clip;
mod cost_plot;
mod excerpt;
mod forest;
mod grid;
mod limits;
mod markup;
mod viewer;

use std::io::Write;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use ceteris_base::Digest;
use ceteris_record::{Folder, History};

use self::grid::Grid;
use self::markup::{blocks, escape, fold, folds};
use super::render::Block;
use super::{PhaseReport, Report, details, summary};
use crate::findings;
use crate::runs::Run;

const STYLE: &str =
    concat!(include_str!("page.css"), include_str!("charts.css"), include_str!("viewer.css"));

/// Without a `record` the page has no script, and nothing that an agent wrote.
pub fn html(
    out: &mut dyn Write,
    report: &Report,
    runs: &[Run],
    record: Option<(&Folder, &History)>,
) -> Result<()> {
    let has_viewer = record.is_some();
    write!(
        out,
        include_str!("head.html"),
        scripts = if has_viewer { allowed(viewer::SCRIPT) } else { "'none'".into() },
        styles = allowed(STYLE),
        title = escape(&report.study),
        style = STYLE,
    )?;
    writeln!(out, "{}", blocks(&summary::opening(report)))?;

    let (leading, other) = report.leading_and_other_phases();
    let grids: Vec<_> = leading.iter().chain(&other).map(|phase| Grid::new(phase, runs)).collect();
    let (leading_grids, other_grids) = grids.split_at(leading.len());
    let (warnings, closing): (Vec<_>, Vec<_>) =
        summary::closing(report).into_iter().partition(|block| matches!(block, Block::Notice(_)));
    for grid in leading_grids {
        leading_phase(out, grid, &warnings, has_viewer)?;
    }
    if leading.is_empty() {
        writeln!(out, "{}", blocks(&warnings))?;
    }
    writeln!(out, "{}", blocks(&limits::limits(report)))?;

    writeln!(out, "<h2>The evidence</h2>\n{}", blocks(&closing))?;
    for phase in leading {
        writeln!(out, "{}", folds(&details::phase_details(report, phase)))?;
    }
    for grid in other_grids {
        let mut table = Vec::new();
        grid.write(&mut table, has_viewer)?;
        writeln!(out, "{}", fold(&summary::phase_summary(grid.phase), str::from_utf8(&table)?))?;
    }
    writeln!(out, "{}\n</main>", folds(&details::study_details(report)))?;
    if let Some((folder, history)) = record {
        viewer::write(out, &grids, folder, history)?;
    }
    Ok(writeln!(out, "</body>\n</html>")?)
}

fn leading_phase(
    out: &mut dyn Write,
    grid: &Grid,
    warnings: &[Block],
    has_viewer: bool,
) -> Result<()> {
    let PhaseReport { analysis, cells, .. } = grid.phase;
    let found = blocks(&summary::phase_findings(grid.phase));
    writeln!(out, "<section class=\"findings\">{found}\n{}</section>", blocks(warnings))?;
    let (tables, sentences): (Vec<_>, Vec<_>) =
        findings::cost(analysis).into_iter().partition(|block| matches!(block, Block::Table(_)));
    writeln!(out, "<section class=\"cost\">{}</section>", blocks(&sentences))?;
    for pair in [
        [forest::plot(analysis), cost_plot::plot(grid.phase)],
        [bars::tokens(cells), bars::latency(cells)],
    ] {
        let figures: String = pair.into_iter().flatten().collect();
        writeln!(out, "<div class=\"figures\">{figures}</div>")?;
    }
    writeln!(out, "<h2>Task by task</h2>")?;
    grid.write(out, has_viewer)?;
    writeln!(out, "<h2>Scorecard</h2>\n{}", blocks(&[summary::scorecard(cells)]))?;
    if !tables.is_empty() {
        writeln!(out, "<h3>Cost per solved task</h3>\n{}", blocks(&tables))?;
    }
    Ok(())
}

/// The content security policy's name for exactly this text.
fn allowed(text: &str) -> String {
    format!("'sha256-{}'", BASE64_STANDARD.encode(Digest::of(text).bytes()))
}

#[cfg(test)]
mod tests;
