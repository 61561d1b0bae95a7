//! Tables of each cell by itself.

use ceteris_stats::{Analysis, Cell};

use super::Section;
use super::numbers::rate;
use crate::report::figures::percent;

pub fn rates(analysis: &Analysis) -> Option<Section> {
    let row = |cell: &Cell| {
        [
            Some(cell.cell.clone()),
            Some(cell.tasks.to_string()),
            Some(cell.scored_runs.to_string()),
            Some(cell.lost_runs.to_string()),
            cell.solve_rate.map(rate),
            cell.reweighted.map(rate),
            cell.completion_rate.map(rate),
            cell.seconds.map(|seconds| format!("{:.2}", seconds.median)),
            cell.seconds.map(|seconds| format!("{:.2}", seconds.p90)),
        ]
    };
    Section::new(
        "Cells",
        [
            "cell",
            "tasks",
            "runs",
            "lost",
            "pass rate",
            "reweighted",
            "finished by itself",
            "median s",
            "p90 s",
        ],
        analysis.cells.iter().map(row),
        "These 95% intervals are not paired, so they may overlap where a contrast finds a difference.",
    )
}

pub fn pass_at_k(analysis: &Analysis) -> Option<Section> {
    let repeated = analysis.cells.iter().filter(|cell| cell.pass_at_k.len() > 1);
    let rows = repeated.flat_map(|cell| {
        cell.pass_at_k.iter().map(|at| {
            let (k, tasks) = (at.k.to_string(), at.tasks.to_string());
            [cell.cell.clone(), k, tasks, percent(Some(at.any)), percent(Some(at.all))].map(Some)
        })
    });
    Section::new("Several tries", ["cell", "k", "tasks", "pass@k", "all of k"], rows, "")
}

pub fn endings(analysis: &Analysis) -> Option<Section> {
    let rows = analysis.cells.iter().flat_map(|cell| {
        cell.endings.iter().map(|ending| {
            let runs = Some(ending.runs.to_string());
            [Some(cell.cell.clone()), ending.outcome.clone(), ending.verdict.clone(), runs]
        })
    });
    Section::new("Outcome and verdict", ["cell", "outcome", "verdict", "runs"], rows, "")
}
