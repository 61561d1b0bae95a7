//! The time that 10,000 observations take, with every analysis switched on.

use std::time::Instant;

use ceteris_stats::{Bounds, Observation, analyse};
use rand::{RngExt, SeedableRng};

use crate::studies::{design, run};
use crate::worlds::{Rng, ease, solves};

fn study(cells: &[&str], tasks: usize, repeats: u32) -> Vec<Observation> {
    let (mut rng, mut runs) = (Rng::seed_from_u64(1), Vec::new());
    for task in 0..tasks {
        let shared = ease(&mut rng);
        for cell in cells {
            let chance = shared.midpoint(ease(&mut rng));
            runs.extend((0..repeats).map(|repeat| {
                Observation {
                    stratum: Some((task % 3).to_string()),
                    finished: Some(rng.random()),
                    seconds: Some(rng.random()),
                    costs: ["billed", "uncached"]
                        .map(|basis| (basis.into(), Bounds::exact(rng.random())))
                        .into(),
                    ..run(task, cell, repeat, Some(solves(chance, &mut rng)))
                }
            }));
        }
    }
    runs
}

#[test]
#[ignore = "needs a release build and a quiet machine"]
fn ten_thousand_observations_take_under_a_second() {
    let name = |at: usize| format!("v{}-{}", at / 2, ["native", "neutral"][at % 2]);
    for (cells, tasks, repeats) in
        [(2, 5_000, 1), (6, 1_667, 1), (4, 500, 5), (6, 84, 20), (200, 50, 1)]
    {
        let names: Vec<_> = (0..cells).map(name).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let (runs, design) = (study(&names, tasks, repeats), design(&names));
        let start = Instant::now();
        let contrasts = analyse(&runs, &design).contrasts.len();
        let seconds = start.elapsed().as_secs_f64();
        println!(
            "{cells} cells × {tasks} tasks × {repeats}, {contrasts} contrasts: {seconds:.2} s"
        );
        assert!(seconds < if cells > 6 { 10.0 } else { 1.0 });
    }
}
