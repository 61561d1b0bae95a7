//! Figures that others have published.

use std::path::Path;

use ceteris_stats::analyse;

use crate::studies::{a_minus_b, assert_near, design, from_csv, tasks};

/// Arjmandi, "Harness or Model?", gives totals only. These tasks are made up to have them.
#[test]
fn tasks_with_the_papers_totals_give_its_differences() {
    let repository =
        [(2, "00", "11"), (13, "01", "11"), (6, "10", "00"), (13, "11", "11"), (27, "00", "00")];
    let contest = [
        (4, "11", "00"),
        (3, "11", "01"),
        (2, "01", "11"),
        (8, "11", "11"),
        (1, "01", "01"),
        (1, "00", "00"),
    ];
    let mut runs = tasks(&[repository.as_slice(), &contest].concat());
    for (at, run) in runs.iter_mut().enumerate() {
        run.stratum = Some(if at < 61 * 4 { "repository" } else { "contest" }.into());
    }
    let found = a_minus_b(&runs);
    assert_near(found.rate_a.unwrap(), 0.4875, 1e-9);
    assert_near(found.rate_b.unwrap(), 0.5, 1e-9);
    assert_near(found.solve_rate.difference.unwrap(), -0.0125, 1e-9);
    assert_eq!(found.better, None);
    // A bootstrap's limits move in steps of one run in 160.
    assert_near(found.bootstrap.unwrap().low, -0.1, 0.0063);
    assert_near(found.bootstrap.unwrap().high, 0.075, 0.0063);
    for (stratum, (tasks, points)) in found.strata.iter().zip([(19, 23.7), (61, -9.0)]) {
        assert_eq!(stratum.solve_rate.tasks, tasks);
        assert_near(stratum.solve_rate.difference.unwrap() * 100.0, points, 0.05);
    }
    let interaction = found.interaction.unwrap();
    assert!(interaction.post_hoc && interaction.p < 0.05, "{interaction:?}");
}

/// Outcomes on SWE-bench Verified, which are not ours to ship.
#[test]
fn paired_results_of_real_agents_give_their_known_figures() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/paired");
    if !folder.is_dir() {
        return eprintln!("skipped: there is no {}", folder.display());
    }
    for (model, [b, a], points, mcnemar_p, is_found) in [
        ("gpt-4o", ["swe-agent", "agentless"], 15.6, 7.473e-13, true),
        ("claude-sonnet-4", ["swe-agent", "openhands"], 3.8, 0.03442, true),
        ("claude-sonnet-4", ["openhands", "moatless"], 0.4, 0.9036, false),
    ] {
        let table =
            std::fs::read_to_string(folder.join(format!("{model}_{b}_vs_{a}.csv"))).unwrap();
        let found = analyse(&from_csv(&table), &design(&[a, b])).contrasts.remove(0);
        assert_eq!((found.solve_rate.tasks, found.better.as_deref()), (500, is_found.then_some(a)));
        assert_near(found.solve_rate.difference.unwrap() * 100.0, points, 1e-9);
        assert_near(found.mcnemar_p.unwrap() / mcnemar_p, 1.0, 2e-4);
        assert_near(found.permutation_p.unwrap() / mcnemar_p, 1.0, 2e-4);
    }
}
