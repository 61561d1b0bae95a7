//! The error rates of the other analyses, through `analyse`.

use ceteris_stats::{
    ALPHA, Analysis, Bounds, Design, MixedModel, Observation, ScreeningGroup, analyse,
};
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::studies::{VENDOR_CELLS, design, run};
use crate::worlds::World::{self, Coin, Flawless, NeverLoses, Steady, Varying};
use crate::worlds::{Rng, SIZES, assert_all, ease, percentages, solves};

const STUDIES: usize = 2_000;

/// Keeps its observations from one study to the next, since making them is the slow part.
struct Bench<const CELLS: usize> {
    cells: [&'static str; CELLS],
    design: Design,
    runs: Vec<Observation>,
}

impl<const CELLS: usize> Bench<CELLS> {
    fn new(cells: [&'static str; CELLS], resamples: usize) -> Self {
        Self {
            cells,
            design: Design { resamples: Some(resamples), ..design(&cells) },
            runs: vec![],
        }
    }

    /// `task` gives a task's solve chance in each cell, and may fill in more of its runs.
    fn study(
        &mut self,
        (tasks, repeats): (usize, u32),
        rng: &mut Rng,
        task: impl Fn(usize, &mut [Observation], &mut Rng) -> [f64; CELLS],
    ) -> Analysis {
        let per_cell = repeats as usize;
        if self.runs.len() != tasks * CELLS * per_cell {
            let keys = (0..tasks).flat_map(|task| self.cells.map(|cell| (task, cell)));
            let runs = |(task, cell)| (0..repeats).map(move |repeat| run(task, cell, repeat, None));
            self.runs = keys.flat_map(runs).collect();
        }
        for (index, runs) in self.runs.chunks_mut(CELLS * per_cell).enumerate() {
            let chances = task(index, runs, rng);
            for (at, run) in runs.iter_mut().enumerate() {
                run.solved = Some(solves(chances[at / per_cell], rng));
            }
        }
        self.design.seed = rng.random();
        analyse(&self.runs, &self.design)
    }
}

/// A quarter of the tasks are in the small stratum.
fn interactions(small: World, large: World, sizes: &[(usize, u32)], studies: usize) -> Vec<f64> {
    let mut bench = Bench::new(["a", "b"], 100);
    percentages(&format!("interaction, {small:?} and {large:?}"), sizes, studies, |size, rng| {
        let analysis = bench.study(size, rng, |task, runs, rng| {
            let (stratum, world) = if task % 4 == 0 { ("small", small) } else { ("large", large) };
            runs[0].stratum.get_or_insert_with(|| stratum.into());
            world.task(rng)
        });
        (analysis.contrasts[0].interaction.unwrap().q < ALPHA).into()
    })
}

#[test]
fn at_most_6_percent_find_an_interaction_that_is_not_there() {
    let strata = [(Varying(0.0), Steady(0.0)), (Varying(0.1), Steady(0.1))];
    let found = strata.map(|(small, large)| {
        let (few, many) = SIZES.split_at(3);
        [interactions(small, large, few, 5 * STUDIES), interactions(small, large, many, STUDIES)]
            .concat()
    });
    assert_all(&found.concat(), ..=6.0);
}

#[test]
fn a_planted_interaction_is_found() {
    assert_all(&interactions(Steady(0.4), Steady(0.0), &[(80, 2)], 200), 70.0..);
}

#[test]
fn cost_intervals_cover_at_least_94_percent() {
    let mut bench = Bench::new(["a", "b"], 0);
    let worlds = [(Steady(0.1), 0.6, 0.5), (Flawless(0.1), 1.0, 0.9)];
    let covered = worlds.map(|(world, rate_a, rate_b)| {
        percentages(
            &format!("cost ratio coverage, {world:?}"),
            &SIZES[..6],
            STUDIES,
            |size, rng| {
                let analysis = bench.study(size, rng, |_, runs, rng| {
                    let skewed = |rng: &mut Rng| (rng.sample::<f64, _>(StandardNormal) / 2.0).exp();
                    let length = skewed(rng);
                    for run in runs {
                        let cost = length * skewed(rng) * if run.cell == "a" { 2.0 } else { 1.0 };
                        run.costs.insert("list".into(), Bounds::exact(cost));
                    }
                    world.task(rng)
                });
                let found = analysis.contrasts[0].cost_ratio[0].interval.unwrap_or(Bounds::UNKNOWN);
                let truth = 2.0 * rate_b / rate_a;
                (found.low <= truth && found.high.is_none_or(|high| truth <= high)).into()
            },
        )
    });
    assert_all(&covered.concat(), 94.0..);
}

#[test]
fn reweighted_intervals_cover_at_least_94_percent() {
    let groups = [(Coin(0.3), 24), (NeverLoses(0.05), 132), (Steady(0.0), 100)];
    let truth: f64 = groups.iter().map(|(world, size)| world.effect() * *size as f64 / 256.0).sum();
    let mut bench = Bench::new(["a", "b"], 0);
    let group = |at: usize| ScreeningGroup {
        tasks: (at..80).step_by(3).map(|task| run(task, "a", 0, None).task).collect(),
        screened: groups[at].1,
    };
    bench.design.screening = (0..3).map(group).collect();
    let covered = percentages("reweighted coverage", &SIZES[..6], STUDIES, |size, rng| {
        let analysis = bench.study(size, rng, |task, _, rng| groups[task % 3].0.task(rng));
        let found = analysis.contrasts[0].reweighted.unwrap();
        (found.low..=found.high).contains(&truth).into()
    });
    assert_all(&covered, 94.0..);
}

/// Each framework suits its own tasks, which a model with only a task effect takes for a finding.
fn mixed_model_findings(sizes: &[(usize, u32)], studies: usize) -> Vec<f64> {
    let mut bench = Bench::new(VENDOR_CELLS, 0);
    bench.design.contrasts.clear();
    percentages("mixed model", sizes, studies, |size, rng| {
        let analysis = bench.study(size, rng, |_, _, rng| {
            let shared = ease(rng);
            [(); 4].map(|()| if rng.random() { shared } else { ease(rng) })
        });
        // A model that gives no answer counts against the bar too.
        let Some(MixedModel::Fitted(fit)) = analysis.mixed_model else { return 1.0 };
        let tests = [fit.vendors[0].p, fit.vendors[1].p, fit.interaction_p.unwrap()];
        tests.iter().filter(|p| **p < ALPHA).count() as f64 / 3.0
    })
}

#[test]
fn at_most_6_percent_of_the_mixed_models_tests_find_what_is_not_there() {
    assert_all(&mixed_model_findings(&SIZES[..6], STUDIES / 4), ..=6.0);
}

#[test]
#[ignore = "takes minutes"]
fn the_mixed_model_holds_its_level_at_every_size() {
    assert_all(&mixed_model_findings(&SIZES, STUDIES), ..=6.0);
}
