//! What a design can detect, before or after it runs.

use statrs::distribution::{ContinuousCDF, Normal};

use crate::numeric::critical_t;
use crate::{ALPHA, POWER};

const MAX_TASKS: usize = 1 << 20;

/// What must be guessed before there is data. The default is a cautious guess.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Assumptions {
    pub solve_rate: f64,
    /// The share of a run's variance that lies between tasks: 0 if all tasks are equally hard, 1 if
    /// repeats always agree.
    pub between_tasks: f64,
    /// The standard deviation over tasks of the true difference, which repeats do not reduce.
    pub effect_spread: f64,
}

impl Default for Assumptions {
    fn default() -> Self {
        Self { solve_rate: 0.5, between_tasks: 0.5, effect_spread: 0.2 }
    }
}

impl Assumptions {
    fn noise(&self, repeats: u32) -> Noise {
        let grain = 1.0 / f64::from(repeats.max(1));
        let of_a_run = self.solve_rate * (1.0 - self.solve_rate) * (1.0 - self.between_tasks);
        Noise { variance: self.effect_spread.powi(2) + 2.0 * of_a_run * grain, grain }
    }
}

/// The least true difference in solve rate that the headline finds with [`POWER`], when it is the
/// only one among `contrasts`. `None` if not even a difference of 1 would do.
pub fn detectable_effect(
    tasks: usize,
    repeats: u32,
    contrasts: usize,
    assumptions: &Assumptions,
) -> Option<f64> {
    assumptions.noise(repeats).detectable(tasks, contrasts)
}

/// The fewest tasks that detect `effect`. `None` if a million would not.
pub fn tasks_needed(
    effect: f64,
    repeats: u32,
    contrasts: usize,
    assumptions: &Assumptions,
) -> Option<usize> {
    assumptions.noise(repeats).tasks_needed(effect, contrasts)
}

/// How one task's difference varies.
#[derive(Clone, Copy)]
pub struct Noise {
    pub variance: f64,
    /// The step in which differences come. An effect smaller than it brings variance of its own.
    pub grain: f64,
}

impl Noise {
    pub fn detectable(self, tasks: usize, contrasts: usize) -> Option<f64> {
        let detects = self.detector(tasks, contrasts);
        let (mut missed, mut found) = (0.0_f64, 1.0);
        while found - missed > 1e-9 {
            let middle = missed.midpoint(found);
            *(if detects(middle) { &mut found } else { &mut missed }) = middle;
        }
        detects(found).then_some(found)
    }

    pub fn tasks_needed(self, effect: f64, contrasts: usize) -> Option<usize> {
        let suffice = |tasks| self.detector(tasks, contrasts)(effect.abs().min(1.0));
        let mut doublings = (0..=MAX_TASKS.ilog2()).map(|power| 1 << power);
        let mut enough: usize = doublings.find(|tasks| suffice(*tasks))?;
        let mut too_few = enough / 2;
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            *(if suffice(middle) { &mut enough } else { &mut too_few }) = middle;
        }
        Some(enough)
    }

    /// Whether the test passes on the mean that [`POWER`] of all studies exceed.
    fn detector(self, tasks: usize, contrasts: usize) -> impl Fn(f64) -> bool {
        let critical = critical_t(ALPHA / contrasts.max(1) as f64, tasks).powi(2);
        let (tasks, margin) = (tasks as f64, Normal::standard().inverse_cdf(POWER));
        move |effect| {
            let variance =
                self.variance.max(effect * (self.grain - effect)).min(1.0 - effect * effect);
            let seen = effect - margin * (variance / tasks).sqrt();
            seen > 0.0 && tasks * seen * seen > critical * (variance + seen * seen)
        }
    }
}
