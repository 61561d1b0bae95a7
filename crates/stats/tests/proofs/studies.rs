//! Ways to write a study down.

use ceteris_stats::{Analysis, Bounds, CellTraits, Contrast, Design, Observation, analyse};

pub const VENDOR_CELLS: [&str; 4] = ["x-native", "x-neutral", "y-native", "y-neutral"];

pub fn run(task: usize, cell: &str, repeat: u32, solved: Option<bool>) -> Observation {
    let (task, cell) = (format!("t{task:05}"), cell.into());
    Observation { task, cell, repeat, solved, ..Observation::default() }
}

/// `(count, a, b)` is that many tasks with these runs in cells `a` and `b`: 1, 0, or ? for lost.
pub fn tasks(kinds: &[(usize, &str, &str)]) -> Vec<Observation> {
    let each = kinds.iter().flat_map(|(count, a, b)| vec![[("a", *a), ("b", *b)]; *count]);
    let mut runs = Vec::new();
    for (task, cells) in each.enumerate() {
        for (cell, results) in cells {
            let solved = results.chars().map(|result| (result != '?').then_some(result == '1'));
            runs.extend((1..).zip(solved).map(|(repeat, solved)| run(task, cell, repeat, solved)));
        }
    }
    runs
}

/// `task,cell,repeat,solved`, and optionally `stratum,seconds,cost_usd`.
pub fn from_csv(text: &str) -> Vec<Observation> {
    let observation = |line: &str| {
        let fields: Vec<_> = line.split(',').collect();
        let number = |at: usize| fields.get(at).map(|field| field.parse::<f64>().unwrap());
        Observation {
            task: fields[0].into(),
            stratum: fields.get(4).map(|stratum| stratum.to_string()),
            seconds: number(5),
            costs: number(6).map(|cost| ("list".into(), Bounds::exact(cost))).into_iter().collect(),
            ..run(0, fields[1], fields[2].parse().unwrap(), Some(fields[3] == "1"))
        }
    };
    text.lines().skip(1).map(observation).collect()
}

/// Every pair of cells is a contrast, and a name such as `x-native` gives a cell's traits.
pub fn design(cells: &[&str]) -> Design {
    let mut design = Design { seed: 1, ..Design::default() };
    for (at, a) in cells.iter().enumerate() {
        design.contrasts.extend(cells[at + 1..].iter().map(|b| (a.to_string(), b.to_string())));
        if let Some((vendor, kind)) = a.split_once('-') {
            let traits = CellTraits { native: kind == "native", vendor: vendor.into() };
            design.traits.insert(a.to_string(), traits);
        }
    }
    design
}

pub fn a_and_b(runs: &[Observation]) -> Analysis {
    analyse(runs, &design(&["a", "b"]))
}

pub fn a_minus_b(runs: &[Observation]) -> Contrast {
    a_and_b(runs).contrasts.remove(0)
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!(
        (found - expected).abs() <= tolerance,
        "{found} is not within {tolerance} of {expected}"
    );
}
