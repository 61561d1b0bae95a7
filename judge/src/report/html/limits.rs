//! What the conclusions do not cover, and the ceilings that the runs had.

use crate::report::figures::usd;
use crate::report::provenance::CellLimits;
use crate::report::render::Block::{self, Heading, List, Text};
use crate::report::summary::SCOPE;
use crate::report::tables::table;
use crate::report::{Report, dollars};

pub fn limits(report: &Report) -> Vec<Block> {
    let simulated = "A simulated model's pass rates are set by the plan, so they say nothing of how well a framework does with a real one.";
    let always = [
        SCOPE,
        "Intervals treat the tasks as a sample of tasks like them. Other kinds of work may rank the cells differently.",
        "No detectable difference does not mean no difference: the interval says what is still possible.",
        "A contrast compares two cells as a whole, and does not say which of their differences had the effect.",
        "Cost is tokens at the recorded prices, and times depend on the machine and the provider's load.",
    ];
    let caveats = report.simulated.then_some(simulated).into_iter().chain(always);
    let mut blocks = vec![Heading(2, "Limits".into()), List(caveats.map(String::from).collect())];
    let Some(provenance) = &report.provenance else { return blocks };
    let row = |CellLimits { cell, limits, tasks_with_their_own }: &CellLimits| {
        [
            cell.clone(),
            limits.steps.map_or("no limit".into(), |steps| steps.to_string()),
            limits.wallclock_s.to_string(),
            limits.run_usd.map_or("no limit".into(), |amount| usd(dollars(amount))),
            (limits.memory_bytes >> 20).to_string(),
            limits.cpus.to_string(),
            limits.processes.to_string(),
            tasks_with_their_own.to_string(),
        ]
    };
    let header = [
        "cell",
        "steps",
        "seconds",
        "cost",
        "MiB",
        "CPUs",
        "processes",
        "tasks with their own limits",
    ];
    blocks.extend([
        Text(
            "The latest plan allows each run this much. More might have changed its result.".into(),
        ),
        table(header, provenance.limits.iter().map(row)),
    ]);
    blocks
}
