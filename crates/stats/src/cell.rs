//! Each cell by itself, over all the tasks that it has a scored run of.

use std::collections::BTreeMap;

use serde::Serialize;
use statrs::statistics::{Data, OrderStatistics};

use crate::cost::Cost;
use crate::differences::rate;
use crate::grid::{Grid, TaskRuns};
use crate::numeric::{Estimate, mean, median};
use crate::screening::reweighted;

/// Larger k are left out, except the largest.
const MAX_LISTED_K: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cell {
    pub cell: String,
    pub tasks: usize,
    pub scored_runs: usize,
    pub lost_runs: usize,
    pub solve_rate: Option<Estimate>,
    /// The solve rate in the screened suite.
    pub reweighted: Option<Estimate>,
    /// How often the agent ended its run by itself.
    pub completion_rate: Option<Estimate>,
    /// The sample variance across one task's repeats, averaged over tasks.
    pub repeat_variance: Option<f64>,
    pub pass_at_k: Vec<PassAtK>,
    pub endings: Vec<Ending>,
    pub seconds: Option<Seconds>,
    pub cost_per_solved: Vec<Cost>,
}

/// Unbiased estimates, over the tasks with at least `k` scored runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct PassAtK {
    pub k: usize,
    pub tasks: usize,
    /// The chance that one of `k` runs solves a task.
    pub any: f64,
    pub all: f64,
}

/// One entry of the outcome × verdict table. Lost runs are in it too.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ending {
    pub outcome: Option<String>,
    pub verdict: Option<String>,
    pub runs: usize,
}

/// Over scored runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Seconds {
    pub mean: f64,
    pub median: f64,
    pub p90: f64,
}

impl Cell {
    pub(crate) fn new(name: &str, grid: &Grid) -> Self {
        let attempted = &grid.cells[name];
        let tasks: Vec<_> = attempted.iter().filter(|task| task.scored > 0).collect();
        let runs = || attempted.iter().flat_map(|task| &task.runs);
        let mut endings: BTreeMap<_, usize> = BTreeMap::new();
        for run in runs().filter(|run| run.outcome.is_some() || run.verdict.is_some()) {
            *endings.entry((&run.outcome, &run.verdict)).or_default() += 1;
        }
        let ending = |((outcome, verdict), runs): ((&Option<_>, &Option<_>), _)| Ending {
            outcome: outcome.clone(),
            verdict: verdict.clone(),
            runs,
        };
        let variances: Vec<_> = tasks.iter().filter_map(|task| task.repeat_variance()).collect();
        let grouped = tasks.iter().map(|task| (task.screening_group, task.rate()));
        let most = tasks.iter().map(|task| task.scored).max().unwrap_or(0);
        let listed = (1..=most).filter(|k| *k <= MAX_LISTED_K || *k == most);
        let bases = grid.bases.iter().enumerate();
        Self {
            cell: name.into(),
            tasks: tasks.len(),
            scored_runs: tasks.iter().map(|task| task.scored).sum(),
            lost_runs: runs().filter(|run| run.solved.is_none()).count(),
            solve_rate: rate(tasks.iter().map(|task| task.rate())),
            reweighted: reweighted(&grid.screened, grouped, rate),
            completion_rate: rate(tasks.iter().filter_map(|task| task.finished)),
            repeat_variance: mean(&variances),
            pass_at_k: listed.filter_map(|k| PassAtK::new(&tasks, k)).collect(),
            endings: endings.into_iter().map(ending).collect(),
            seconds: Seconds::new(runs().filter_map(|run| run.solved.and(run.seconds)).collect()),
            cost_per_solved: bases.map(|(at, name)| Cost::per_solved(&tasks, at, name)).collect(),
        }
    }
}

impl PassAtK {
    fn new(tasks: &[&TaskRuns], k: usize) -> Option<Self> {
        let all_among = |some: usize, runs: usize| -> f64 {
            (0..k).map(|drawn| some.saturating_sub(drawn) as f64 / (runs - drawn) as f64).product()
        };
        let chances = tasks.iter().filter(|task| task.scored >= k).map(|task| {
            let failed = task.scored - task.solved;
            (1.0 - all_among(failed, task.scored), all_among(task.solved, task.scored))
        });
        let (any, all): (Vec<_>, Vec<_>) = chances.unzip();
        Some(Self { k, tasks: any.len(), any: mean(&any)?, all: mean(&all)? })
    }
}

impl Seconds {
    fn new(seconds: Vec<f64>) -> Option<Self> {
        Some(Self {
            mean: mean(&seconds)?,
            median: median(seconds.iter().copied())?,
            p90: Data::new(seconds).quantile(0.9),
        })
    }
}
