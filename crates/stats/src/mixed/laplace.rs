//! One task's share of the likelihood, by Laplace's approximation, as lme4 takes it by default.
//!
//! A cell's log-odds on a task are its group's, plus `task_sd`·u, plus `cell_sd`·v, with one
//! standard normal u for the task and one v for each of its cells. The covariance is then a
//! constant plus a diagonal, so every solve below is a sum over the cells.

use nalgebra::DVector;

const MAX_STEPS: usize = 100;

/// One cell's runs of one task.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Count {
    pub group: usize,
    pub scored: usize,
    pub solved: usize,
}

/// The parameters are each group's log-odds, then `task_sd`, then `cell_sd`.
/// Gives the log-likelihood, less a constant, and its gradient.
pub fn log_likelihood(counts: &[Count], parameters: &DVector<f64>) -> (f64, DVector<f64>) {
    let groups = parameters.len() - 2;
    let (task_sd, cell_sd) = (parameters[groups], parameters[groups + 1]);
    let model = Model { counts, parameters, shared: task_sd.powi(2), own: cell_sd.powi(2) };
    let Point { cells, joint } = model.mode();
    let sum = |term: &dyn Fn(&Cell) -> f64| cells.iter().map(term).sum::<f64>();

    let information = sum(&|cell| cell.weight * cell.damping);
    let pooling = model.shared / (1.0 + model.shared * information);
    let log_determinant = (model.shared * information).ln_1p() - sum(&|cell| cell.damping.ln());

    // The determinant moves with the mode, and the mode with the parameters.
    let skew = |cell: &Cell| {
        let variance = model.own * cell.damping + pooling * cell.damping.powi(2);
        -0.5 * variance * cell.weight * (1.0 - 2.0 * cell.chance)
    };
    let shared_skew = pooling * sum(&|cell| cell.damping * skew(cell));
    let indirect = |cell: &Cell| cell.damping * (skew(cell) - cell.weight * shared_skew);

    let mut gradient = DVector::zeros(parameters.len());
    for (cell, count) in cells.iter().zip(counts) {
        gradient[count.group] += cell.residual + indirect(cell);
    }
    let residual = sum(&|cell| cell.residual);
    let trace = information - pooling * sum(&|cell| (cell.weight * cell.damping).powi(2));
    gradient[groups] = task_sd
        * (residual * (residual + 2.0 * sum(&indirect))
            - information * (1.0 - pooling * information));
    gradient[groups + 1] =
        cell_sd * (sum(&|cell| cell.residual * (cell.residual + 2.0 * indirect(cell))) - trace);
    (joint - log_determinant / 2.0, gradient)
}

struct Model<'a> {
    counts: &'a [Count],
    parameters: &'a DVector<f64>,
    /// The variances of the task's effect, and of each cell's own.
    shared: f64,
    own: f64,
}

struct Point {
    cells: Vec<Cell>,
    /// The log-density of the data and the random effects together.
    joint: f64,
}

struct Cell {
    /// The random effects are the covariance times these. At the mode each equals its residual.
    pull: f64,
    chance: f64,
    residual: f64,
    weight: f64,
    damping: f64,
}

impl Model<'_> {
    fn at(&self, pulls: impl Iterator<Item = f64> + Clone) -> Point {
        let (total, mut joint) = (pulls.clone().sum::<f64>(), 0.0);
        let cell = |(count, pull): (&Count, f64)| {
            let effect = self.shared * total + self.own * pull;
            let log_odds = self.parameters[count.group] + effect;
            let (scored, solved) = (count.scored as f64, count.solved as f64);
            let odds = (-log_odds.abs()).exp();
            joint += solved * log_odds
                - scored * (log_odds.max(0.0) + odds.ln_1p())
                - pull * effect / 2.0;
            let chance = if log_odds > 0.0 { 1.0 } else { odds } / (1.0 + odds);
            let weight = scored * odds / (1.0 + odds).powi(2);
            let damping = 1.0 / (1.0 + self.own * weight);
            Cell { pull, chance, residual: solved - scored * chance, weight, damping }
        };
        let cells = self.counts.iter().zip(pulls).map(cell).collect();
        Point { cells, joint }
    }

    /// Newton's method, with a step halved until it is no worse.
    fn mode(&self) -> Point {
        let mut point = self.at(self.counts.iter().map(|_| 0.0));
        for _ in 0..MAX_STEPS {
            let cells = &point.cells;
            let gap = |cell: &Cell| cell.residual - cell.pull;
            if cells.iter().all(|cell| gap(cell).abs() < 1e-10) {
                break;
            }
            let information: f64 = cells.iter().map(|cell| cell.weight * cell.damping).sum();
            let pooled = cells.iter().map(|cell| cell.damping * gap(cell)).sum::<f64>()
                * self.shared
                / (1.0 + self.shared * information);
            let step = |cell: &Cell| cell.damping * (gap(cell) - cell.weight * pooled);
            let mut tried = (0..30).map(|halvings| {
                let length = 0.5_f64.powi(halvings);
                self.at(cells.iter().map(|cell| cell.pull + length * step(cell)))
            });
            match tried.find(|next| next.joint >= point.joint - 1e-12) {
                Some(next) => point = next,
                None => break,
            }
        }
        point
    }
}
