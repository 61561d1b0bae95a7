//! Every run of a phase as a mark, by task and cell.

use std::collections::{BTreeMap, HashSet};
use std::io::{Result, Write};

use ceteris_scoring::Verdict;

use super::markup::{element, escape};
use crate::report::PhaseReport;
use crate::runs::Run;

const MAX_UNSCROLLED_ROWS: usize = 40;
/// Past this only runs get a mark, so that a number in a record cannot set the size of the page.
const MAX_UNTRIED_REPEAT: u32 = 100;

/// A class, a sign that reads without its colour, and what both mean.
type Mark = (&'static str, char, &'static str);
const PASS: Mark = ("pass", '✓', "passed");
const FAIL: Mark = ("fail", '✗', "failed");
const TIMEOUT: Mark = ("fail", 'T', "its tests timed out");
const UNAPPLIED: Mark = ("fail", 'A', "its patch did not apply");
const LOST: Mark = ("lost", '?', "lost, and not scored");
const UNTRIED: Mark = ("untried", '·', "not attempted");

pub struct Grid<'a> {
    pub phase: &'a PhaseReport,
    pub rows: Vec<Row<'a>>,
}

pub struct Row<'a> {
    pub task: &'a str,
    stratum: Option<&'a str>,
    /// In the plan's order of cells, and then by repeat. Never empty.
    pub runs: Vec<&'a Run>,
}

impl Row<'_> {
    /// Unique in the study, and names the row's transcripts.
    pub fn id(&self) -> u32 {
        self.runs[0].attempt
    }

    pub fn passes(&self, cell: &str) -> usize {
        self.runs.iter().filter(|run| run.key.cell == cell && run.passed() == Some(true)).count()
    }
}

impl<'a> Grid<'a> {
    pub fn new(phase: &'a PhaseReport, runs: &'a [Run]) -> Self {
        let mut tasks: BTreeMap<&str, Vec<&Run>> = BTreeMap::new();
        for run in runs.iter().filter(|run| run.key.phase == phase.name) {
            tasks.entry(&run.key.task).or_default().push(run);
        }
        let mut rows = Vec::from_iter(tasks.into_iter().map(|(task, runs)| Row {
            task,
            stratum: runs.iter().find_map(|run| run.stratum.as_deref()),
            runs,
        }));
        rows.sort_by_key(|row| row.stratum);
        Self { phase, rows }
    }

    /// The first contrast whose cells fared differently on a task.
    pub fn disagreement(&self, row: &Row) -> Option<[&'a str; 2]> {
        self.pairs().find(|[a, b]| row.passes(a) != row.passes(b))
    }

    pub fn pairs(&self) -> impl Iterator<Item = [&'a str; 2]> {
        self.phase.contrasts.iter().map(|contrast| [contrast.a.as_str(), &contrast.b])
    }

    pub fn write(&self, out: &mut dyn Write, has_viewer: bool) -> Result<()> {
        let cells = &self.phase.cells;
        let head: String = cells.iter().map(|cell| element("th", &cell.cell)).collect();
        if has_viewer {
            writeln!(
                out,
                "<p class=\"hint\">Choose a task to see two cells' runs side by side.\
                 <noscript> That needs JavaScript.</noscript></p>"
            )?;
        }
        let long = if self.rows.len() > MAX_UNSCROLLED_ROWS { " long" } else { "" };
        writeln!(
            out,
            "<div class=\"table grid{long}\"><table><thead><tr><th>task</th>{head}</tr></thead>"
        )?;
        let mut used = HashSet::from([PASS, FAIL]);
        let mut stratum = None;
        for row in &self.rows {
            if std::mem::replace(&mut stratum, row.stratum) != row.stratum {
                let (span, name) = (cells.len() + 1, escape(row.stratum.unwrap_or_default()));
                writeln!(out, "<tr><th class=\"group\" colspan=\"{span}\">{name}</th></tr>")?;
            }
            let name = match has_viewer {
                true => format!("<button data-task=\"{}\">{}</button>", row.id(), escape(row.task)),
                false => escape(row.task),
            };
            write!(out, "<tr><th scope=\"row\">{name}</th>")?;
            for cell in cells {
                let own = row.runs.iter().filter(|run| run.key.cell == cell.cell);
                let own: BTreeMap<_, _> = own.map(|run| (run.key.repeat, *run)).collect();
                write!(out, "<td>")?;
                let last = own.keys().copied().fold(self.phase.repeats, u32::max);
                let later = own.keys().copied().filter(|repeat| *repeat > MAX_UNTRIED_REPEAT);
                for repeat in (1..=last.min(MAX_UNTRIED_REPEAT)).chain(later) {
                    let run = own.get(&repeat).copied();
                    let found @ (class, sign, meaning) = mark(run);
                    used.insert(found);
                    let ending = run.map(|run| format!("; {}", run.ending.outcome));
                    let attempt = run.filter(|_| has_viewer).map(|run| run.attempt);
                    write!(
                        out,
                        "<i class=\"{class}\" title=\"repeat {repeat}: {meaning}{}\"{}>{sign}</i>",
                        ending.unwrap_or_default(),
                        attempt.map(|at| format!(" data-attempt=\"{at}\"")).unwrap_or_default()
                    )?;
                }
                write!(out, "</td>")?;
            }
            writeln!(out, "</tr>")?;
        }
        write!(out, "</table></div>\n<p class=\"legend\"><span>One mark for each repeat:</span>")?;
        let marks = [PASS, FAIL, TIMEOUT, UNAPPLIED, LOST, UNTRIED].into_iter();
        for (class, sign, meaning) in marks.filter(|mark| used.contains(mark)) {
            write!(out, " <span><i class=\"{class}\">{sign}</i> {meaning}</span>")?;
        }
        writeln!(out, "</p>")
    }
}

fn mark(run: Option<&Run>) -> Mark {
    run.map_or(UNTRIED, |run| match run.verdict {
        Some(Verdict::Pass) => PASS,
        Some(Verdict::Fail) => FAIL,
        Some(Verdict::Timeout) => TIMEOUT,
        Some(Verdict::ApplyError) => UNAPPLIED,
        None => LOST,
    })
}
