//! Where the variance of a run's result comes from.

use serde::Serialize;

use crate::grid::{Pair, difference};
use crate::numeric::{mean, variance};

/// Components of variance by the method of moments, none below 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Variation {
    pub frameworks: f64,
    pub tasks: f64,
    /// One framework suiting some tasks, and the other suiting others.
    pub task_by_framework: f64,
    pub repeats: f64,
    /// The solve rates differ by no more than the standard deviation between repeats.
    pub within_repeat_variation: bool,
}

impl Variation {
    /// `None` without two tasks, and repeats in both cells.
    pub(crate) fn new(pairs: &[Pair]) -> Option<Self> {
        let each = |measure: &dyn Fn(&Pair) -> Option<f64>| -> Vec<f64> {
            pairs.iter().filter_map(measure).collect()
        };
        let in_a = mean(&each(&|(a, _)| a.repeat_variance()))?;
        let in_b = mean(&each(&|(_, b)| b.repeat_variance()))?;
        let noise = mean(&each(&|(a, b)| Some(in_a / a.scored as f64 + in_b / b.scored as f64)))?;
        let differences = each(&|pair| Some(difference(pair)));
        let (gap, spread) = (mean(&differences)?, variance(&differences)?);
        let spread_of_sums = variance(&each(&|(a, b)| Some(a.rate() + b.rate())))?;
        let repeats = in_a.midpoint(in_b);
        Some(Self {
            frameworks: ((gap * gap - spread / pairs.len() as f64) / 2.0).max(0.0),
            tasks: ((spread_of_sums - spread) / 4.0).max(0.0),
            task_by_framework: ((spread - noise) / 2.0).max(0.0),
            repeats,
            within_repeat_variation: gap.abs() <= repeats.sqrt(),
        })
    }
}
