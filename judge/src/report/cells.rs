//! The measures of one cell.

use std::collections::BTreeMap;

use ceteris_record::Outcome;
use ceteris_scoring::{Score, Verdict};
use ceteris_wire::Usage;
use serde::Serialize;

use super::fairness::Fairness;
use super::{Bounds, bounds};
use crate::evidence::latency::Latency;
use crate::evidence::self_report::{Convention, Gap};
use crate::outline::CellOutline;
use crate::runs::Run;
use ceteris_stats::{mean, median, variance};

/// A figure of one run, where it has one.
pub type Measure = fn(&Run) -> Option<f64>;

pub const PASS: Measure = |run| Some(run.passed()?.into());
pub const RECALL: Measure = |run| Some(run.score?.recall);
pub const PRECISION: Measure = |run| Some(run.score?.precision);

/// A measure's values for each task.
pub fn by_task<'a>(runs: &[&'a Run], measure: Measure) -> BTreeMap<&'a str, Vec<f64>> {
    let mut tasks: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (run, value) in runs.iter().filter_map(|run| Some((run, measure(run)?))) {
        tasks.entry(run.key.task.as_str()).or_default().push(value);
    }
    tasks
}

/// The mean over tasks of a statistic of each task's repeats.
fn over_tasks(
    runs: &[&Run],
    measure: Measure,
    statistic: fn(&[f64]) -> Option<f64>,
) -> Option<f64> {
    mean(
        &by_task(runs, measure).values().filter_map(|values| statistic(values)).collect::<Vec<_>>(),
    )
}

#[derive(Serialize)]
pub struct CellSummary {
    pub cell: String,
    pub framework: String,
    /// A control has none.
    pub model: Option<String>,
    pub simulated: bool,
    pub scored_runs: usize,
    pub outcomes: BTreeMap<Outcome, usize>,
    /// Attempts that were lost to infra or drift and then run again.
    pub repeated_attempts: usize,
    pub pass_rate: Option<f64>,
    #[serde(flatten)]
    pub coding: Option<CodingSummary>,
    pub recall: Option<f64>,
    pub precision: Option<f64>,
    pub expected: usize,
    pub reported: usize,
    pub correct: usize,
    pub wrong_cause: usize,
    pub hallucinations: usize,
    /// Variance across the repeats of one task, averaged over tasks.
    pub pass_variance: Option<f64>,
    pub recall_variance: Option<f64>,
    pub median_steps: Option<f64>,
    pub median_tokens: Option<Bounds>,
    pub median_cost_usd: Option<Bounds>,
    pub median_uncached_cost_usd: Option<Bounds>,
    pub median_latency_s: Option<Latency>,
    pub median_peak_memory_bytes: Option<f64>,
    /// Summed over scored runs; a lower bound if some have unknown usage.
    pub usage: Usage,
    pub reasoning_tokens: Option<u64>,
    pub runs_with_unknown_usage: usize,
    pub sdk: Option<SdkSummary>,
    /// Counts by reason, over every attempt.
    pub refusals: BTreeMap<String, u32>,
    pub audit: Fairness,
}

#[derive(Default, Serialize)]
pub struct CodingSummary {
    pub verdicts: BTreeMap<Verdict, usize>,
    pub pass_rate_by_stratum: BTreeMap<String, Option<f64>>,
    /// Runs that passed although they did not end by themselves.
    pub passed_unfinished: usize,
    /// Runs that changed a protected path, which the judge restored.
    pub runs_restored: usize,
    /// Runs with files past the limits of a patch.
    pub runs_cut: usize,
}

impl CodingSummary {
    fn new(runs: &[&Run]) -> Option<Self> {
        let (mut summary, mut strata) = (Self::default(), BTreeMap::<_, Vec<_>>::new());
        for run in runs {
            strata.entry(run.stratum.clone()?).or_default().push(*run);
            let Some(verdict) = run.verdict else { continue };
            *summary.verdicts.entry(verdict).or_default() += 1;
            summary.passed_unfinished +=
                usize::from(verdict == Verdict::Pass && run.ending.outcome != Outcome::Completed);
            summary.runs_restored += usize::from(run.was_restored);
            summary.runs_cut += usize::from(run.was_cut);
        }
        summary.pass_rate_by_stratum = strata
            .into_iter()
            .map(|(stratum, runs)| (stratum, over_tasks(&runs, PASS, mean)))
            .collect();
        (!runs.is_empty()).then_some(summary)
    }
}

/// What the framework said of itself, beside the wire, over the runs in which it said anything.
#[derive(Serialize)]
pub struct SdkSummary {
    pub convention: Convention,
    pub reported: Usage,
    pub wire: Usage,
    /// Runs by the reason for their gap.
    pub gaps: BTreeMap<Gap, usize>,
}

impl CellSummary {
    pub fn new(cell: &CellOutline, runs: &[&Run]) -> Self {
        let scored: Vec<&Run> = runs.iter().copied().filter(|run| run.verdict.is_some()).collect();
        let sum =
            |count: fn(Score) -> usize| scored.iter().filter_map(|run| run.score.map(count)).sum();
        let bills = || scored.iter().map(|run| &run.counted.bill);
        let tokens = bills().map(|bill| Bounds {
            low: bill.seen.total() as f64,
            high: bill.usage().map(|usage| usage.total() as f64),
        });
        let (mut outcomes, mut refusals, mut usage) =
            (BTreeMap::new(), BTreeMap::new(), Usage::default());
        runs.iter().for_each(|run| *outcomes.entry(run.ending.outcome).or_default() += 1);
        for (reason, count) in
            runs.iter().flat_map(|run| run.attempts()).flat_map(|attempt| &attempt.refusals)
        {
            *refusals.entry(reason.clone()).or_default() += count;
        }
        bills().for_each(|bill| usage += bill.seen);
        Self {
            cell: cell.name.clone(),
            framework: cell.framework.clone(),
            model: cell.model.clone(),
            simulated: cell.simulated,
            coding: CodingSummary::new(runs),
            scored_runs: scored.len(),
            outcomes,
            repeated_attempts: runs.iter().map(|run| run.attempt_count - 1).sum(),
            pass_rate: over_tasks(runs, PASS, mean),
            recall: over_tasks(runs, RECALL, mean),
            precision: over_tasks(runs, PRECISION, mean),
            expected: sum(|score| score.expected),
            reported: sum(|score| score.reported),
            correct: sum(|score| score.correct),
            wrong_cause: sum(|score| score.wrong_cause),
            hallucinations: sum(|score| score.hallucinations),
            pass_variance: over_tasks(runs, PASS, variance),
            recall_variance: over_tasks(runs, RECALL, variance),
            median_steps: median(scored.iter().map(|run| run.counted.steps.into())),
            median_tokens: median_bounds(tokens),
            median_cost_usd: median_bounds(bills().map(|bill| bounds(bill.cost))),
            median_uncached_cost_usd: median_bounds(bills().map(|bill| bounds(bill.uncached))),
            median_latency_s: median_latency(&scored),
            median_peak_memory_bytes: median(
                scored.iter().filter_map(|run| Some(run.counted.peak_memory_bytes? as f64)),
            ),
            usage,
            reasoning_tokens: bills().filter_map(|bill| bill.reasoning).reduce(|a, b| a + b),
            runs_with_unknown_usage: bills().filter(|bill| bill.usage().is_none()).count(),
            sdk: SdkSummary::new(&scored),
            refusals,
            audit: Fairness::new(scored.iter().map(|run| &run.counted.audit)),
        }
    }
}

/// The median lies between the median of the lower bounds and that of the upper ones.
fn median_bounds(all: impl Iterator<Item = Bounds> + Clone) -> Option<Bounds> {
    let high = median(all.clone().map(|bounds| bounds.high.unwrap_or(f64::INFINITY)));
    Some(Bounds {
        low: median(all.map(|bounds| bounds.low))?,
        high: high.filter(|high| high.is_finite()),
    })
}

fn median_latency(runs: &[&Run]) -> Option<Latency> {
    let of = |part: fn(Latency) -> f64| {
        median(runs.iter().filter_map(|run| run.counted.latency.map(part)))
    };
    Some(Latency {
        sandbox_start: of(|latency| latency.sandbox_start)?,
        run: of(|latency| latency.run)?,
        framework_start: of(|latency| latency.framework_start)?,
        model_wait: of(|latency| latency.model_wait)?,
        tools: of(|latency| latency.tools)?,
        framework_overhead: of(|latency| latency.framework_overhead)?,
    })
}

impl SdkSummary {
    fn new(runs: &[&Run]) -> Option<Self> {
        let mut summary = None;
        for (seen, report) in
            runs.iter().filter_map(|run| Some((&run.counted, run.counted.self_report?)))
        {
            let (reported, wire, gaps) = Default::default();
            let summary =
                summary.get_or_insert(Self { convention: report.convention, reported, wire, gaps });
            summary.reported += report.totals;
            summary.wire += seen.bill.seen;
            *summary.gaps.entry(report.gap(seen.bill.usage(), seen.side)).or_default() += 1;
        }
        summary
    }
}
