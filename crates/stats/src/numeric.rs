//! Small pieces that the analyses share.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// Sums of rates that are equal on paper differ by less than this.
pub const ROUNDING: f64 = 1e-11;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

/// A figure with its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// The sample variance, which needs two values.
pub fn variance(values: &[f64]) -> Option<f64> {
    let mean = mean(values).filter(|_| values.len() > 1)?;
    Some(values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len() - 1) as f64)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len().checked_sub(1)? / 2)?.midpoint(values[values.len() / 2]))
}

fn student(freedom: usize) -> StudentsT {
    StudentsT::new(0.0, 1.0, freedom.max(1) as f64).expect("the degrees of freedom are positive")
}

/// The t beyond which a two-sided test rejects at `alpha`.
pub fn critical_t(alpha: f64, freedom: usize) -> f64 {
    -student(freedom).inverse_cdf(alpha / 2.0)
}

pub fn two_sided_p(t: f64, freedom: usize) -> f64 {
    (2.0 * student(freedom).sf(t.abs())).min(1.0)
}
