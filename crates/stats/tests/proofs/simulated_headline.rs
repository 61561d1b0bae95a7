//! The headline's error rates. With 10,000 studies, a rate of 5% has a standard error of 0.2 points.

use ceteris_stats::{
    ALPHA, Assumptions, Differences, benjamini_hochberg, detectable_effect, mean, variance,
};
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::worlds::World::{
    self, Coin, Deceptive, Flawless, Lopsided, MostlyTied, NeverLoses, Steady, Varying,
};
use crate::worlds::{SIZES, assert_all, ease, percentages, rate};

const STUDIES: usize = 10_000;

fn is_found(differences: &[f64]) -> bool {
    Differences::new(differences.iter().copied()).unwrap().p() < ALPHA
}

fn is_found_by_t_test(differences: &[f64]) -> bool {
    let tasks = differences.len() as f64;
    let t = mean(differences).unwrap() / (variance(differences).unwrap() / tasks).sqrt();
    !t.is_nan() && 2.0 * StudentsT::new(0.0, 1.0, tasks - 1.0).unwrap().sf(t.abs()) < ALPHA
}

#[test]
fn at_most_6_percent_find_an_effect_that_is_not_there() {
    let worlds =
        [Steady(0.0), Varying(0.0), Coin(0.0), MostlyTied(0.0), Lopsided(0.1), Lopsided(0.03)];
    let found = worlds.map(|world| {
        percentages(&format!("false findings, {world:?}"), &SIZES, STUDIES, |size, rng| {
            is_found(&world.differences(size, rng)).into()
        })
    });
    assert_all(&found.concat(), ..=6.0);
}

#[test]
fn at_most_6_percent_find_any_effect_among_four_identical_cells() {
    let found =
        percentages("false findings, four cells", &SIZES, STUDIES, |(tasks, repeats), rng| {
            let task = |_| [ease(rng); 4].map(|chance| rate(chance, repeats, rng));
            let rates: Vec<_> = (0..tasks).map(task).collect();
            let p = [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)].map(|(a, b)| {
                Differences::new(rates.iter().map(|task| task[a] - task[b])).unwrap().p()
            });
            benjamini_hochberg(&p).q.iter().any(|q| *q < ALPHA).into()
        });
    assert_all(&found, ..=6.0);
}

#[test]
fn intervals_cover_at_least_94_percent() {
    let worlds = [Steady(0.1), Varying(0.1), NeverLoses(0.1), Flawless(0.1), Steady(0.3)];
    let covered = worlds.map(|world| {
        percentages(&format!("coverage, {world:?}"), &SIZES, STUDIES, |size, rng| {
            let found = Differences::new(world.differences(size, rng)).unwrap().interval(ALPHA);
            (found.low..=found.high).contains(&world.effect()).into()
        })
    });
    assert_all(&covered.concat(), 94.0..);
}

/// In points, on the same studies.
fn power_lost(world: World, sizes: &[(usize, u32)]) -> Vec<f64> {
    percentages(&format!("power lost, {world:?}"), sizes, STUDIES / 2, |size, rng| {
        let differences = world.differences(size, rng);
        f64::from(is_found_by_t_test(&differences)) - f64::from(is_found(&differences))
    })
}

#[test]
fn from_80_tasks_power_is_within_5_points_of_the_t_test() {
    let kinds = [Steady, Varying, Coin, NeverLoses, Flawless, MostlyTied];
    let worlds = kinds.iter().flat_map(|kind| [0.025, 0.05, 0.1].map(kind));
    assert_all(
        &worlds.flat_map(|world| power_lost(world, &SIZES[3..])).collect::<Vec<_>>(),
        ..=5.0,
    );
}

#[test]
fn at_20_tasks_power_is_within_10_points_of_the_t_test() {
    let lost = [Steady(0.2), Varying(0.2)].map(|world| power_lost(world, &SIZES[..3]));
    assert_all(&lost.concat(), ..=10.0);
}

/// A study that draws none of the rare tasks is a study of [`Flawless`], where the t-test finds the
/// effect. No test can keep that power and hold its level here.
#[test]
fn where_rare_tasks_cancel_a_steady_lead_it_errs_but_no_more_than_the_t_test() {
    for world in [Deceptive(0.02), Deceptive(0.06)] {
        let found = [("", is_found as fn(&[f64]) -> bool), (" by the t-test", is_found_by_t_test)];
        let [ours, theirs] = found.map(|(by, test)| {
            percentages(
                &format!("false findings{by}, {world:?}"),
                &SIZES,
                STUDIES / 5,
                |size, rng| test(&world.differences(size, rng)).into(),
            )
        });
        assert!(
            ours.iter().zip(&theirs).all(|(ours, theirs)| ours <= theirs),
            "{ours:?} {theirs:?}"
        );
    }
}

#[test]
fn the_detectable_effect_is_found_about_four_times_in_five() {
    let alike = Assumptions { solve_rate: 0.5, between_tasks: 0.0, effect_spread: 0.0 };
    let found = [1, 6].map(|contrasts| {
        let effects =
            SIZES.map(|(tasks, repeats)| detectable_effect(tasks, repeats, contrasts, &alike));
        percentages(&format!("power, {contrasts} contrasts"), &SIZES, STUDIES / 5, |size, rng| {
            let effect = effects[SIZES.iter().position(|each| *each == size).unwrap()].unwrap();
            let difference =
                |_| rate(0.5 + effect / 2.0, size.1, rng) - rate(0.5 - effect / 2.0, size.1, rng);
            let p = Differences::new((0..size.0).map(difference)).unwrap().p();
            (p * (contrasts as f64) < ALPHA).into()
        })
    });
    assert_all(&found.concat(), 77.0..);
    assert_all(&found.map(|sizes| sizes[3..].to_vec()).concat(), ..=85.0);
}

#[test]
fn unequal_repeats_give_no_more_false_findings_and_the_interval_agrees() {
    let found = [(0.5, 2), (0.9, 5), (0.95, 10), (0.98, 5)].map(|(chance, many)| {
        let label = format!("false findings, 1 run against {many} at {chance}");
        percentages(&label, &[(20, 1), (80, 1), (500, 1)], STUDIES, |(tasks, few), rng| {
            let task = |_| [few, many].map(|runs| (rate(chance, runs, rng), runs as usize));
            let found = Differences::of_runs(&Vec::from_iter((0..tasks).map(task))).unwrap();
            let interval = found.interval(ALPHA);
            assert_eq!(found.p() < ALPHA, interval.low > 0.0 || interval.high < 0.0);
            (found.p() < ALPHA).into()
        })
    });
    assert_all(&found.concat(), ..=6.0);
}
