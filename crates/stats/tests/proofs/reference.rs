//! Agreement with SciPy, statsmodels and lme4. `reference/make.py` wrote both files.

use ceteris_stats::{Assumptions, MixedModel, Observation, analyse, tasks_needed};
use serde_json::{Value, json};

use crate::studies::{VENDOR_CELLS, assert_near, design, from_csv};

fn expected() -> Value {
    serde_json::from_str(include_str!("../reference/expected.json")).unwrap()
}

fn found(keep: fn(&Observation) -> bool, resamples: usize) -> Value {
    let mut runs = from_csv(include_str!("../reference/study.csv"));
    runs.retain(keep);
    let mut design = design(&VENDOR_CELLS);
    design.resamples = Some(resamples);
    json!(analyse(&runs, &design))
}

/// Every number in `expected`, against the one in the same place.
fn assert_agrees(found: &Value, expected: &Value, tolerance: f64, place: &str) {
    match expected {
        Value::Object(fields) => fields.iter().for_each(|(name, expected)| {
            assert_agrees(&found[name], expected, tolerance, &format!("{place}.{name}"));
        }),
        Value::Array(items) => items.iter().enumerate().for_each(|(at, expected)| {
            assert_agrees(&found[at], expected, tolerance, &format!("{place}[{at}]"));
        }),
        _ => {
            let number = expected.as_f64().unwrap_or_else(|| panic!("{place} has no reference"));
            let gap = found.as_f64().map(|found| (found - number).abs() / number.abs().max(1.0));
            assert!(gap.is_some_and(|gap| gap <= tolerance), "{place}: {found} is not {expected}");
        }
    }
}

fn assert_each_agrees(found: &Value, list: &str, part: &str, tolerance: f64) {
    let parts =
        expected()[list].as_array().unwrap().iter().map(|each| each[part].clone()).collect();
    assert_agrees(&found[list], &Value::Array(parts), tolerance, list);
}

#[test]
fn computed_figures_agree_to_seven_places() {
    let found = found(|_| true, 1);
    assert_each_agrees(&found, "contrasts", "computed", 1e-7);
    assert_each_agrees(&found, "cells", "computed", 1e-7);
}

#[test]
fn one_repeat_gives_mcnemars_statistic_and_wilsons_interval() {
    let found = found(|run| run.repeat == 1, 0);
    assert_each_agrees(&found, "contrasts", "first_repeat", 1e-7);
    assert_each_agrees(&found, "cells", "first_repeat", 1e-7);
}

#[test]
fn a_small_permutation_test_is_exact() {
    assert_each_agrees(&found(|run| *run.task < *"t14", 1), "contrasts", "first_14_tasks", 1e-7);
}

#[test]
fn resampled_figures_agree_within_their_noise() {
    assert_each_agrees(&found(|_| true, 99_999), "contrasts", "resampled", 0.01);
}

#[test]
fn the_mixed_model_agrees_with_lme4() {
    let fits =
        [("computed", found(|_| true, 0)), ("first_repeat", found(|run| run.repeat == 1, 0))];
    for (part, found) in fits {
        let (found, expected) = (&found["mixed_model"], &expected()["lme4"][part]);
        assert_agrees(found, &expected["fit"], 1e-4, part);
        assert_agrees(&found["model_interaction_p"], &expected["interaction_p"], 1e-5, part);
    }
}

#[test]
fn a_vendor_that_solves_nothing_gets_no_odds() {
    let mut runs = from_csv(include_str!("../reference/study.csv"));
    runs.iter_mut().filter(|run| run.cell == "y-native").for_each(|run| run.solved = Some(false));
    assert_eq!(analyse(&runs, &design(&VENDOR_CELLS)).mixed_model, Some(MixedModel::Separated));
    assert_eq!(analyse(&runs, &design(&["x-native", "y-neutral"])).mixed_model, None);
}

#[test]
fn the_tasks_needed_are_within_2_percent_of_the_t_tests() {
    for (at, contrasts) in [1, 6].into_iter().enumerate() {
        let needed = tasks_needed(0.1, 1, contrasts, &Assumptions::default()).unwrap() as f64;
        let by_t_test = expected()["t_test_tasks_for_10_points"][at].as_f64().unwrap();
        assert_near(needed / by_t_test, 1.0, 0.02);
    }
}
