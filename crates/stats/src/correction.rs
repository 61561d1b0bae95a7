//! The correction for asking several questions of one study.

use crate::ALPHA;

#[derive(Clone, Debug, PartialEq)]
pub struct Correction {
    /// Adjusted p-values, in the order given.
    pub q: Vec<f64>,
    /// A p is below this exactly when its q is below [`ALPHA`]. Intervals at this level therefore
    /// agree with the q beside them, and they hold the false coverage rate.
    pub alpha: f64,
}

pub fn benjamini_hochberg(p: &[f64]) -> Correction {
    let mut order: Vec<usize> = (0..p.len()).collect();
    order.sort_by(|a, b| p[*a].total_cmp(&p[*b]));
    let (mut q, mut least) = (vec![1.0; p.len()], 1.0_f64);
    for (rank, index) in order.into_iter().enumerate().rev() {
        least = least.min(p[index] * (p.len() as f64 / (rank + 1) as f64));
        q[index] = least;
    }
    let findings = q.iter().filter(|q| **q < ALPHA).count();
    Correction { alpha: ALPHA * (findings.max(1) as f64 / p.len().max(1) as f64), q }
}
