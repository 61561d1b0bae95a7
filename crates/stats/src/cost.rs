//! Cost per solved task, and its ratio between two cells.

use serde::Serialize;

use crate::ALPHA;
use crate::grid::{Pair, TaskRuns};
use crate::input::Bounds;
use crate::numeric::{critical_t, variance};

/// Added to the variance as tasks that went the other way, since few tasks often show none.
const UNSEEN_TASKS: f64 = 2.0;

/// Dollars per solved task for a cell, and `a` ÷ `b` of those for a contrast.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cost {
    pub basis: String,
    /// Wide where usage is unknown. `None` where a cell solved nothing, or `b` cost nothing.
    pub estimate: Option<Bounds>,
    /// 95%, around both ends of the estimate.
    pub interval: Option<Bounds>,
}

impl Cost {
    pub(crate) fn per_solved(tasks: &[&TaskRuns], basis: usize, name: &str) -> Self {
        let end = |end: End| {
            let found = PerSolved::new(tasks.iter().copied(), basis, end)?;
            let reach = reach(&found.influence, found.unseen(UNSEEN_TASKS));
            Some(end.widen(found.dollars, reach.filter(|_| end == End::Low || found.is_bounded)))
        };
        Self::between(name, end(End::Low), end(End::High))
    }

    pub(crate) fn ratio(pairs: &[Pair], basis: usize, name: &str) -> Self {
        let of_a = |end| PerSolved::new(pairs.iter().map(|pair| pair.0), basis, end);
        let of_b = |end| PerSolved::new(pairs.iter().map(|pair| pair.1), basis, end);
        let end = |end: End, a: &PerSolved, b: &PerSolved| {
            let influence: Vec<_> =
                a.influence.iter().zip(&b.influence).map(|(a, b)| a - b).collect();
            let reach =
                reach(&influence, a.unseen(UNSEEN_TASKS / 2.0) + b.unseen(UNSEEN_TASKS / 2.0));
            let is_bounded = if end == End::Low { b.is_bounded } else { a.is_bounded };
            (b.dollars > 0.0)
                .then(|| end.widen(a.dollars / b.dollars, reach.filter(|_| is_bounded)))
        };
        let low = of_a(End::Low).zip(of_b(End::Low)).and_then(|(a, _)| match of_b(End::High) {
            Some(b) => end(End::Low, &a, &b),
            None => Some((0.0, Some(0.0))),
        });
        let high = of_a(End::High).zip(of_b(End::Low)).and_then(|(a, b)| end(End::High, &a, &b));
        Self::between(name, low, high)
    }

    fn between(basis: &str, low: Option<Reached>, high: Option<Reached>) -> Self {
        let interval = low.map(|(_, limit)| Bounds {
            low: limit.unwrap_or(0.0),
            high: high.and_then(|(_, limit)| limit),
        });
        Self {
            basis: basis.into(),
            estimate: low.map(|(low, _)| Bounds { low, high: high.map(|(high, _)| high) }),
            interval: interval.filter(|interval| interval.high != Some(interval.low)),
        }
    }
}

/// One end of an estimate, and the interval's limit beyond it, if there is one.
type Reached = (f64, Option<f64>);

#[derive(Clone, Copy, PartialEq)]
enum End {
    Low,
    High,
}

impl End {
    fn widen(self, value: f64, reach: Option<f64>) -> Reached {
        let limit =
            reach.map(|reach| if self == Self::Low { value / reach } else { value * reach });
        (value, limit.filter(|limit| limit.is_finite()))
    }
}

/// The mean cost of a run ÷ the solve rate, with every unknown cost at one end of its bounds.
struct PerSolved {
    dollars: f64,
    solved: f64,
    /// How far each task moves the logarithm of `dollars`.
    influence: Vec<f64>,
    /// Fieller's condition: the solve rate can be told from 0.
    is_bounded: bool,
}

impl PerSolved {
    fn new<'a>(
        tasks: impl Iterator<Item = &'a TaskRuns<'a>> + Clone,
        basis: usize,
        end: End,
    ) -> Option<Self> {
        let cost = |task: &TaskRuns| match end {
            End::Low => Some(task.costs[basis].low),
            End::High => task.costs[basis].high,
        };
        let costs: Vec<f64> = tasks.clone().map(cost).collect::<Option<_>>()?;
        let rates: Vec<f64> = tasks.map(TaskRuns::rate).collect();
        let spent: f64 = costs.iter().sum();
        let solved = Some(rates.iter().sum::<f64>()).filter(|solved| *solved > 0.0)?;
        let share = |cost: f64| if spent > 0.0 { cost / spent } else { 0.0 };
        let doubt = variance(&rates).map(|variance| (variance * rates.len() as f64).sqrt());
        Some(Self {
            dollars: spent / solved,
            solved,
            influence: costs
                .iter()
                .zip(&rates)
                .map(|(cost, rate)| share(*cost) - rate / solved)
                .collect(),
            is_bounded: doubt
                .is_some_and(|doubt| solved > critical_t(ALPHA, rates.len() - 1) * doubt),
        })
    }

    fn unseen(&self, tasks: f64) -> f64 {
        tasks / self.solved.powi(2)
    }
}

/// The factor by which the interval reaches out: the delta method, on the logarithm.
fn reach(influence: &[f64], unseen: f64) -> Option<f64> {
    let error = (variance(influence)? * influence.len() as f64 + unseen).sqrt();
    Some((critical_t(ALPHA, influence.len() - 1) * error).exp())
}
