//! The logistic model `solved ~ native * vendor + (1 | task) + (1 | task:cell)`.
//!
//! Without the last term, a framework that merely suits some tasks looks like a better one.

mod fit;
mod laplace;

use std::collections::{BTreeMap, BTreeSet};

use nalgebra::{DMatrix, DVector};
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, FisherSnedecor};

use self::fit::{Fit, Patterns, fit};
use self::laplace::Count;
use crate::ALPHA;
use crate::grid::Grid;
use crate::input::Design;
use crate::numeric::{Estimate, critical_t, two_sided_p};

const MIN_TASKS: usize = 10;
/// The time of a fit grows with the square of this.
const MAX_VENDORS: usize = 12;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum MixedModel {
    Fitted(MixedFit),
    TooFewTasks,
    TooManyVendors,
    /// A vendor's native or neutral cells solved everything or nothing, so their odds are infinite.
    Separated,
    NotConverged,
}

/// On the scale of log-odds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MixedFit {
    pub tasks: usize,
    pub task_sd: f64,
    /// `None` without repeats.
    pub task_by_cell_sd: Option<f64>,
    pub vendors: Vec<VendorEffect>,
    /// Of the test that being native matters equally for every vendor. It needs two.
    pub interaction_p: Option<f64>,
    /// The same from the model's own covariance. `interaction_p` is the robust one if that is larger.
    pub model_interaction_p: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct VendorEffect {
    pub vendor: String,
    pub neutral_log_odds: f64,
    /// Native minus neutral. The interval and `p` use the larger of the two standard errors.
    pub native: Estimate,
    pub p: f64,
    pub model_error: f64,
    pub robust_error: f64,
}

impl MixedModel {
    pub(crate) fn new(grid: &Grid, design: &Design) -> Option<Self> {
        let cells = || {
            let observed = design.traits.iter();
            observed.filter_map(|(cell, traits)| Some((traits, grid.cells.get(cell.as_str())?)))
        };
        let vendors_with = |native: bool| -> BTreeSet<&str> {
            let scored = cells().filter(|(_, tasks)| tasks.iter().any(|task| task.scored > 0));
            scored.filter(|(of, _)| of.native == native).map(|(of, _)| of.vendor.as_str()).collect()
        };
        let vendors: Vec<&str> = (&vendors_with(true) & &vendors_with(false)).into_iter().collect();
        if vendors.is_empty() {
            return None;
        }

        let mut by_task: BTreeMap<usize, Vec<Count>> = BTreeMap::new();
        for (traits, tasks) in cells() {
            let Ok(vendor) = vendors.binary_search(&traits.vendor.as_str()) else { continue };
            let group = 2 * vendor + usize::from(traits.native);
            for task in tasks.iter().filter(|task| task.scored > 0) {
                let count = Count { group, scored: task.scored, solved: task.solved };
                by_task.entry(task.task).or_default().push(count);
            }
        }
        let (tasks, mut patterns) = (by_task.len(), Patterns::new());
        for counts in by_task.into_values() {
            *patterns.entry(counts).or_default() += 1;
        }
        let counts = || patterns.keys().flatten();
        let is_separated = |group| {
            let mut own = counts().filter(|count| count.group == group);
            own.clone().all(|count| count.solved == 0)
                || own.all(|count| count.solved == count.scored)
        };
        let repeated = counts().any(|count| count.scored > 1);
        Some(if tasks < MIN_TASKS {
            Self::TooFewTasks
        } else if vendors.len() > MAX_VENDORS {
            Self::TooManyVendors
        } else if (0..2 * vendors.len()).any(is_separated) {
            Self::Separated
        } else {
            fit(&patterns, 2 * vendors.len(), repeated).map_or(Self::NotConverged, |fit| {
                Self::Fitted(MixedFit::new(&fit, &vendors, tasks, repeated))
            })
        })
    }
}

impl MixedFit {
    fn new(fit: &Fit, vendors: &[&str], tasks: usize, repeated: bool) -> Self {
        let size = fit.parameters.len();
        let nativeness = |vendor: usize| {
            DVector::from_fn(size, |at, _| {
                f64::from(at == 2 * vendor + 1) - f64::from(at == 2 * vendor)
            })
        };
        let effect = |(at, vendor): (usize, &&str)| {
            let weights = nativeness(at);
            let error =
                |covariance: &DMatrix<f64>| weights.dot(&(covariance * &weights)).max(0.0).sqrt();
            let (model_error, robust_error) =
                (error(&fit.covariance), error(&fit.robust_covariance));
            let (value, error) = (weights.dot(&fit.parameters), model_error.max(robust_error));
            let reach = critical_t(ALPHA, tasks - 1) * error;
            VendorEffect {
                vendor: vendor.to_string(),
                neutral_log_odds: fit.parameters[2 * at],
                native: Estimate { value, low: value - reach, high: value + reach },
                p: two_sided_p(value / error, tasks - 1),
                model_error,
                robust_error,
            }
        };
        let gaps: Vec<_> = (1..vendors.len()).map(|at| nativeness(at) - nativeness(0)).collect();
        let wald_p = |covariance: &DMatrix<f64>| {
            let reference = FisherSnedecor::new(gaps.len() as f64, (tasks - 1) as f64).ok()?;
            let weights = DMatrix::from_columns(&gaps);
            let found = weights.tr_mul(&fit.parameters);
            let solved = (weights.tr_mul(covariance) * &weights).cholesky()?.solve(&found);
            Some(reference.sf(found.dot(&solved) / gaps.len() as f64))
        };
        let model_p = wald_p(&fit.covariance);
        Self {
            tasks,
            task_sd: fit.parameters[size - 2].abs(),
            task_by_cell_sd: repeated.then(|| fit.parameters[size - 1].abs()),
            vendors: vendors.iter().enumerate().map(effect).collect(),
            interaction_p: model_p.map(|p| p.max(wald_p(&fit.robust_covariance).unwrap_or(p))),
            model_interaction_p: model_p,
        }
    }
}
