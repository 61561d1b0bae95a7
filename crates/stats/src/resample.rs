//! The checks beside the headline: the task bootstrap, the permutation test and McNemar's.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::{Binomial as Sampler, Distribution};
use statrs::distribution::{Binomial, Discrete, DiscreteCDF};

use crate::differences::Differences;
use crate::grid::{Grid, Pair};
use crate::input::Design;
use crate::numeric::{Interval, ROUNDING};

/// A permutation test with at most this many distinct outcomes is enumerated.
const MAX_ENUMERATED: usize = 20_000;
/// Beyond this many contrasts nothing is resampled.
const MAX_CONTRASTS: usize = 500;

#[derive(Clone, Copy)]
pub struct Resampling {
    seed: u64,
    pub draws: usize,
}

impl Resampling {
    /// Large studies get fewer draws, so that the time stays bounded.
    pub fn new(design: &Design, grid: &Grid) -> Self {
        let runs = |cell: &str| grid.cells[cell].iter().map(|task| task.scored).sum::<usize>();
        let draws = match design.contrasts.iter().map(|(a, _)| runs(a).max(100)).sum::<usize>() {
            _ if design.contrasts.len() > MAX_CONTRASTS => 0,
            0..=3_000 => 9_999,
            3_001..=15_000 => 1_999,
            _ => 999,
        };
        Self { seed: design.seed, draws: design.resamples.unwrap_or(draws) }
    }

    /// Every use starts afresh, so that no result depends on which came before.
    pub fn generator(self) -> Option<Xoshiro256PlusPlus> {
        (self.draws > 0).then(|| Xoshiro256PlusPlus::seed_from_u64(self.seed))
    }

    /// The data counts as one of the draws, which keeps the p valid and above 0.
    pub fn p(self, mut is_as_extreme: impl FnMut() -> bool) -> f64 {
        let extreme = (0..self.draws).filter(|_| is_as_extreme()).count();
        (extreme + 1) as f64 / (self.draws + 1) as f64
    }

    /// The 95% percentile interval. `None` where it would have no width.
    pub fn bootstrap(self, differences: &Differences) -> Option<Interval> {
        let mut generator = self.generator()?;
        let resample = |_| {
            let (mut sum, mut undrawn, mut pool) =
                (0.0, differences.tasks as u64, differences.tasks);
            for (value, count) in &differences.tally {
                let drawn = sampler(undrawn, *count as f64 / pool as f64).sample(&mut generator);
                (sum, undrawn, pool) = (sum + value * drawn as f64, undrawn - drawn, pool - count);
            }
            sum / differences.tasks as f64
        };
        let mut means: Vec<f64> = (0..self.draws).map(resample).collect();
        means.sort_unstable_by(f64::total_cmp);
        let tail = ((self.draws + 1) / 40).max(1);
        let (low, high) = (means[tail - 1], means[self.draws - tail]);
        (high - low > ROUNDING).then_some(Interval { low, high })
    }

    /// Swaps the two cells within tasks, which flips the signs of their differences.
    pub fn permutation_p(self, differences: &Differences) -> Option<f64> {
        let mut generator = self.generator()?;
        let mut sizes: Vec<_> =
            differences.tally.iter().map(|(value, count)| (value.abs(), *count)).collect();
        sizes.retain(|(size, _)| *size > ROUNDING);
        sizes.sort_by(|a, b| a.0.total_cmp(&b.0));
        let groups = sizes.chunk_by(|a, b| b.0 - a.0 < ROUNDING);
        let groups: Vec<(f64, usize)> =
            groups.map(|same| (same[0].0, same.iter().map(|(_, count)| count).sum())).collect();
        let observed = (differences.mean.abs() - ROUNDING) * differences.tasks as f64;
        let part = |size: f64, count: usize, kept: u64| size * (2.0 * kept as f64 - count as f64);

        let outcomes = groups.iter().fold(1_usize, |all, (_, count)| all.saturating_mul(count + 1));
        if outcomes > MAX_ENUMERATED {
            let coins: Vec<_> =
                groups.iter().map(|(_, count)| sampler(*count as u64, 0.5)).collect();
            return Some(self.p(|| {
                let flipped = groups.iter().zip(&coins);
                let parts = flipped.map(|((size, count), coins)| {
                    part(*size, *count, coins.sample(&mut generator))
                });
                parts.sum::<f64>().abs() >= observed
            }));
        }
        let mut sums = vec![(0.0, 1.0)];
        for (size, count) in groups {
            let (before, coins) = (std::mem::take(&mut sums), fair_coins(count));
            for kept in 0..=count as u64 {
                let (part, chance) = (part(size, count, kept), coins.pmf(kept));
                sums.extend(before.iter().map(|(sum, so_far)| (sum + part, so_far * chance)));
            }
        }
        let extreme = sums.iter().filter(|(sum, _)| sum.abs() >= observed);
        Some(extreme.map(|(_, chance)| chance).sum::<f64>().min(1.0))
    }
}

/// Exact, on each task's first scored run. Repeats are not independent, so they must not all count.
pub fn mcnemar_p(pairs: &[Pair]) -> f64 {
    let firsts =
        pairs.iter().map(|(a, b)| [a, b].map(|cell| cell.runs.iter().find_map(|run| run.solved)));
    let winners: Vec<_> = firsts.filter(|[a, b]| a != b).map(|[a, _]| a).collect();
    let wins = winners.iter().filter(|a| **a == Some(true)).count();
    (2.0 * fair_coins(winners.len()).cdf(wins.min(winners.len() - wins) as u64)).min(1.0)
}

fn fair_coins(count: usize) -> Binomial {
    Binomial::new(0.5, count as u64).expect("a half is a probability")
}

fn sampler(trials: u64, chance: f64) -> Sampler {
    Sampler::new(trials, chance).expect("a share of the tasks is a probability")
}
