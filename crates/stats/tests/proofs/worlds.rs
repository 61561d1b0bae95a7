//! Populations of tasks with a known truth, and the table that a simulation prints.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub type Rng = Xoshiro256PlusPlus;

/// Tasks and repeats.
pub const SIZES: [(usize, u32); 9] =
    [(20, 1), (20, 2), (20, 5), (80, 1), (80, 2), (80, 5), (500, 1), (500, 2), (500, 5)];

/// A solve chance with a mean of a half. Most tasks are nearly always or nearly never solved.
pub fn ease(rng: &mut Rng) -> f64 {
    let even: f64 = rng.random();
    even.powi(2) / (even.powi(2) + (1.0 - even).powi(2))
}

#[derive(Clone, Copy, Debug)]
pub enum World {
    /// Cell a solves the same share of what b fails on every task.
    Steady(f64),
    /// The same, but a task's ease in one cell says nothing about the other.
    Varying(f64),
    /// Every task is as hard as every other.
    Coin(f64),
    /// No mean effect: a wins this share of the tasks outright, and is a little worse on the rest.
    Lopsided(f64),
    /// No mean effect: a wins this share outright, and on the rest slips where b never does.
    Deceptive(f64),
    /// Repeats always agree, and the cells differ only on tasks that a wins.
    NeverLoses(f64),
    /// Cell a solves everything, and b slips now and then.
    Flawless(f64),
    /// Four tasks in five are solved always or never, by both cells.
    MostlyTied(f64),
}

impl World {
    /// The mean of a minus b.
    pub fn effect(self) -> f64 {
        match self {
            Self::Lopsided(_) | Self::Deceptive(_) => 0.0,
            Self::Steady(effect)
            | Self::Varying(effect)
            | Self::Coin(effect)
            | Self::NeverLoses(effect)
            | Self::Flawless(effect)
            | Self::MostlyTied(effect) => effect,
        }
    }

    /// One task's solve chance in a and in b.
    pub fn task(self, rng: &mut Rng) -> [f64; 2] {
        let lifted = |ease: f64, effect: f64| ease + 2.0 * effect * (1.0 - ease);
        let (ease_in_b, kind) = (ease(rng), rng.random::<f64>());
        match self {
            Self::Steady(effect) => [lifted(ease_in_b, effect), ease_in_b],
            Self::Varying(effect) => [lifted(ease(rng), effect), ease_in_b],
            Self::Coin(effect) => [0.5 + effect, 0.5],
            Self::Lopsided(share) | Self::Deceptive(share) | Self::NeverLoses(share)
                if kind < share =>
            {
                [1.0, 0.0]
            }
            Self::Lopsided(share) => [ease_in_b * (1.0 - 2.0 * share / (1.0 - share)), ease_in_b],
            Self::Deceptive(share) => [1.0 - share / (1.0 - share), 1.0],
            Self::Flawless(effect) => [1.0, 1.0 - effect],
            Self::MostlyTied(effect) if kind < 0.2 => [lifted(ease_in_b, 5.0 * effect), ease_in_b],
            Self::NeverLoses(_) | Self::MostlyTied(_) => [ease_in_b.round(); 2],
        }
    }

    pub fn differences(self, (tasks, repeats): (usize, u32), rng: &mut Rng) -> Vec<f64> {
        let difference = |_| {
            let [a, b] = self.task(rng);
            rate(a, repeats, rng) - rate(b, repeats, rng)
        };
        (0..tasks).map(difference).collect()
    }
}

pub fn solves(chance: f64, rng: &mut Rng) -> bool {
    rng.random::<f64>() < chance
}

pub fn rate(chance: f64, repeats: u32, rng: &mut Rng) -> f64 {
    (0..repeats).filter(|_| solves(chance, rng)).count() as f64 / f64::from(repeats)
}

/// The mean of `study` over that many studies, in percent, at each size. Prints them as a row.
pub fn percentages(
    label: &str,
    sizes: &[(usize, u32)],
    studies: usize,
    mut study: impl FnMut((usize, u32), &mut Rng) -> f64,
) -> Vec<f64> {
    let mut rng = Rng::seed_from_u64(1);
    let at = |size: &(usize, u32)| {
        100.0 * (0..studies).map(|_| study(*size, &mut rng)).sum::<f64>() / studies as f64
    };
    let found: Vec<f64> = sizes.iter().map(at).collect();
    let shown = sizes.iter().zip(&found);
    let shown = shown.map(|((tasks, repeats), found)| format!("{tasks}×{repeats} {found:.1}"));
    println!("{label}: {}", shown.collect::<Vec<_>>().join(", "));
    found
}

#[track_caller]
pub fn assert_all(found: &[f64], allowed: impl std::ops::RangeBounds<f64>) {
    let outside: Vec<_> = found.iter().filter(|found| !allowed.contains(found)).collect();
    assert!(outside.is_empty(), "{outside:?} missed the bar");
}
