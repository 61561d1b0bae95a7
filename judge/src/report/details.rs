//! The full report: the summary, then the evidence behind it.

use std::collections::BTreeSet;

use ceteris_wire::Usage;

use super::cells::CellSummary;
use super::contrasts::ContrastSummary;
use super::fairness::NOT_SENT;
use super::figures::{ABSENT, fixed, interval, optional, points};
use super::render::Block::{self, Code, Heading, Text};
use super::summary::{phase_summary, summary};
use super::tables::{Line, by_cell, listed, table};
use super::{PhaseReport, Report};
use crate::evidence::audit::Subject;
use crate::evidence::latency::Latency;
use crate::findings;

pub fn everything(report: &Report) -> Vec<Block> {
    let (leading, other) = report.leading_and_other_phases();
    let mut blocks = summary(report);
    blocks.extend(leading.into_iter().flat_map(|phase| phase_details(report, phase)));
    blocks.extend(other.into_iter().flat_map(phase_summary));
    blocks.extend(study_details(report));
    blocks
}

pub fn phase_details(report: &Report, phase: &PhaseReport) -> Vec<Block> {
    let heading = |topic: &str| Heading(2, format!("{topic}, phase {}", phase.name));
    let mut blocks = vec![heading("Statistics")];
    blocks.extend(findings::details(&phase.analysis, 3));
    if !phase.contrasts.is_empty() {
        blocks.push(heading("Paired differences"));
        blocks.extend(paired(&phase.contrasts));
    }
    blocks.extend([
        heading("Tokens"),
        tokens(&phase.cells),
        heading("Median seconds per run"),
        latency(&phase.cells),
    ]);
    if report.provenance.is_some() {
        blocks.push(heading("Fairness audit"));
        blocks.extend(audit(&phase.cells));
        blocks.extend(also_differed(&phase.contrasts));
    }
    blocks
}

pub fn study_details(report: &Report) -> Vec<Block> {
    let Some(provenance) = &report.provenance else { return Vec::new() };
    provenance.protocol.details().into_iter().chain(provenance.details()).collect()
}

fn paired(contrasts: &[ContrastSummary]) -> Vec<Block> {
    let name = |contrast: &ContrastSummary| format!("{} − {}", contrast.a, contrast.b);
    let quality = contrasts.iter().map(|c| {
        let strict = points(&c.pass_rate_without_retries);
        [
            name(c),
            c.pass_rate.tasks.to_string(),
            points(&c.pass_rate),
            strict,
            points(&c.recall),
            points(&c.precision),
            interval(&c.hallucinations, 1.0, 2),
        ]
    });
    let costs = contrasts.iter().map(|c| {
        [
            name(c),
            c.cost_usd.tasks.to_string(),
            interval(&c.tokens, 1.0, 0),
            interval(&c.cost_usd, 1.0, 4),
            interval(&c.latency_s, 1.0, 2),
        ]
    });
    vec![
        Text("Means over tasks, with 95% intervals that are not corrected for the number of contrasts. Rates are in points, the rest per run.".into()),
        table(["contrast", "tasks", "pass rate", "pass rate, provider failures as failed", "recall", "precision", "hallucinations"], quality),
        table(["contrast", "tasks with known cost", "tokens", "dollars", "seconds"], costs),
    ]
}

fn also_differed(contrasts: &[ContrastSummary]) -> Vec<Block> {
    let mut blocks = Vec::new();
    for ContrastSummary { a, b, also_differed, .. } in contrasts {
        blocks.push(Heading(3, format!("What else differed between {a} and {b}")));
        let rows = also_differed
            .iter()
            .map(|found| [found.what.clone(), found.a.clone(), found.b.clone()]);
        blocks.push(if also_differed.is_empty() {
            Text("Nothing that the record shows.".into())
        } else {
            table(["", a, b], rows)
        });
    }
    blocks
}

fn tokens(cells: &[CellSummary]) -> Block {
    let buckets = |usage: Usage| {
        format!("{} / {} / {} / {}", usage.input, usage.cache_read, usage.cache_write, usage.output)
    };
    let gaps = |cell: &CellSummary| {
        let gaps = cell.sdk.iter().flat_map(|sdk| &sdk.gaps);
        listed(
            gaps.map(|(gap, runs)| format!("{} in {runs} runs", gap.words())),
            "reported nothing that can be read",
        )
    };
    by_cell(
        cells,
        &[
            ("wire: input / cache read / cache write / output", &|cell| buckets(cell.usage)),
            ("reasoning, within output", &|cell| {
                optional(cell.reasoning_tokens, |tokens| tokens.to_string())
            }),
            ("the SDK's own count", &|cell| {
                optional(cell.sdk.as_ref(), |sdk| buckets(sdk.reported))
            }),
            ("the wire, in the runs that it counted", &|cell| {
                optional(cell.sdk.as_ref(), |sdk| buckets(sdk.wire))
            }),
            ("the SDK's count", &gaps),
        ],
    )
}

fn latency(cells: &[CellSummary]) -> Block {
    let part = |part: fn(Latency) -> f64| {
        move |cell: &CellSummary| fixed(cell.median_latency_s.map(part), 3)
    };
    by_cell(
        cells,
        &[
            ("sandbox start", &part(|latency| latency.sandbox_start)),
            ("framework start", &part(|latency| latency.framework_start)),
            ("model wait", &part(|latency| latency.model_wait)),
            ("the task's tools", &part(|latency| latency.tools)),
            ("framework and its tools", &part(|latency| latency.framework_overhead)),
        ],
    )
}

fn audit(cells: &[CellSummary]) -> Vec<Block> {
    let subjects = Subject::ALL.map(|subject| {
        move |cell: &CellSummary| match cell.audit.changed.get(&subject) {
            Some(finding) => format!("changed in {} calls", finding.calls),
            None => if cell.audit.calls == 0 { ABSENT } else { "as given" }.into(),
        }
    });
    let names: BTreeSet<&String> =
        cells.iter().flat_map(|cell| cell.audit.parameters.keys()).collect();
    let value = |name: &String, cell: &CellSummary| {
        cell.audit.parameters.get(name).map_or(NOT_SENT, String::as_str).to_owned()
    };
    let parameters: Vec<_> =
        names.iter().map(|name| (name, move |cell: &CellSummary| value(name, cell))).collect();
    let fixed_lines: [Line; 4] = [
        ("calls audited", &|cell| cell.audit.calls.to_string()),
        ("side calls", &|cell| cell.audit.side_calls.to_string()),
        ("added tools", &|cell| listed(cell.audit.added_tools.iter().cloned(), "none")),
        ("scaffolding, bytes per call", &|cell| fixed(cell.audit.scaffolding_bytes_per_call, 0)),
    ];
    let mut lines = Vec::from(fixed_lines);
    lines.extend(
        Subject::ALL
            .iter()
            .zip(&subjects)
            .map(|(subject, show)| -> Line { (subject.words(), show) }),
    );
    lines.extend(parameters.iter().map(|(name, show)| -> Line { (name, show) }));
    let mut blocks = vec![by_cell(cells, &lines)];
    for cell in cells {
        for (subject, finding) in &cell.audit.changed {
            blocks.extend([
                Heading(3, format!("{}: {}", cell.cell, subject.words())),
                Code(finding.diff.clone()),
            ]);
        }
        if !cell.refusals.is_empty() {
            let rows =
                cell.refusals.iter().map(|(reason, count)| [reason.clone(), count.to_string()]);
            blocks.extend([
                Heading(3, format!("{}: refused requests", cell.cell)),
                table(["reason", "requests"], rows),
            ]);
        }
    }
    blocks
}
