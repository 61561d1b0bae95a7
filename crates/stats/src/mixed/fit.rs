//! Maximises the mixed model's likelihood.

use std::collections::BTreeMap;

use nalgebra::{DMatrix, DVector};

use super::laplace::{Count, log_likelihood};

const MAX_STEPS: usize = 100;
const NUDGE: f64 = 1e-5;

/// Each distinct set of counts, with the number of tasks that have it.
pub type Patterns = BTreeMap<Vec<Count>, usize>;

pub struct Fit {
    /// Each group's log-odds, then the two standard deviations.
    pub parameters: DVector<f64>,
    pub covariance: DMatrix<f64>,
    /// The sandwich estimate over tasks, which holds even where the model's form is wrong.
    pub robust_covariance: DMatrix<f64>,
}

/// Without `repeated` runs the task × cell effect cannot be told from chance, and is held at 0.
pub fn fit(patterns: &Patterns, groups: usize, repeated: bool) -> Option<Fit> {
    let size = groups + 2;
    let evaluate = |parameters: &DVector<f64>| {
        let add = |(sum, slope), (counts, tasks): (&Vec<Count>, &usize)| {
            let (value, gradient) = log_likelihood(counts, parameters);
            (sum + value * *tasks as f64, slope + gradient * *tasks as f64)
        };
        patterns.iter().fold((0.0, DVector::zeros(size)), add)
    };
    let information = |parameters: &DVector<f64>, gradient: &DVector<f64>| {
        let mut columns = DMatrix::identity(size, size);
        for at in 0..size - usize::from(!repeated) {
            let mut nudged = parameters.clone();
            nudged[at] += NUDGE;
            columns.set_column(at, &((gradient - evaluate(&nudged).1) / NUDGE));
        }
        columns.symmetric_part()
    };

    let mut parameters = DVector::zeros(size);
    (parameters[groups], parameters[groups + 1]) = (1.0, f64::from(repeated));
    let (mut value, mut gradient) = evaluate(&parameters);
    for _ in 0..MAX_STEPS {
        let information = information(&parameters, &gradient);
        if let Some(solver) = information.clone().cholesky()
            && solver.solve(&gradient).amax() < 1e-5
        {
            let covariance = solver.inverse();
            let robust_covariance = &covariance * scatter(patterns, &parameters) * &covariance;
            return Some(Fit { parameters, covariance, robust_covariance });
        }
        // Newton's step, damped after Levenberg until it climbs.
        let dampings = std::iter::once(0.0).chain((-3..16).map(|power| 4.0_f64.powi(power)));
        let mut tried = dampings.filter_map(|damping| {
            let damped = &information + DMatrix::identity(size, size) * damping;
            let step = damped.cholesky()?.solve(&gradient);
            let next = &parameters + &step / step.amax().max(1.0);
            Some((evaluate(&next), next))
        });
        let floor = value - value.abs() * 1e-12;
        ((value, gradient), parameters) = tried.find(|((next, _), _)| *next >= floor)?;
    }
    None
}

/// How the tasks' own gradients vary.
fn scatter(patterns: &Patterns, parameters: &DVector<f64>) -> DMatrix<f64> {
    let mut scatter = DMatrix::zeros(parameters.len(), parameters.len());
    for (counts, tasks) in patterns {
        let gradient = log_likelihood(counts, parameters).1;
        scatter.ger(*tasks as f64, &gradient, &gradient, 1.0);
    }
    let tasks = patterns.values().sum::<usize>() as f64;
    scatter * (tasks / (tasks - 1.0))
}
