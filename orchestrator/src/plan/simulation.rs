//! How the simulated model behaves in a cell.

use std::collections::BTreeMap;

use anyhow::Result;
use ceteris_base::input;
use ceteris_record::Simulation;
use ceteris_suite::Suite;

use super::file::{CellTable, Chance, PlanFile};
use super::source::{Source, Spanned, either};

pub fn resolve(
    source: &Source,
    file: &PlanFile,
    cell: &CellTable,
    suite: &Suite,
) -> Result<Simulation> {
    let (own, shared) = (&cell.simulation, &file.simulation);
    let count =
        |own, shared| anyhow::Ok(source.within(either(own, shared), 0.0..=100.0)?.unwrap_or(0.0));
    let strata =
        suite.tasks.iter().filter_map(|task| Some((task.coding()?.about.stratum.clone(), 1.0)));
    let mut solve: BTreeMap<_, _> = strata.collect();
    for chance in [&shared.solve, &own.solve].into_iter().flatten() {
        set_chances(source, chance, &mut solve, file.suite.limit.is_some())?;
    }
    Ok(Simulation {
        missed: count(&own.missed, &shared.missed)?,
        wrong_cause: count(&own.wrong_cause, &shared.wrong_cause)?,
        invented: count(&own.invented, &shared.invented)?,
        latency_s: source.seconds(either(&own.latency, &shared.latency), 0.0)?.unwrap_or(0.0),
        error_rate: source
            .within(either(&own.error_rate, &shared.error_rate), 0.0..=1.0)?
            .unwrap_or(0.0),
        error_status: source
            .within(either(&own.error_status, &shared.error_status), 400..=599)?
            .unwrap_or(529),
        usage: own.usage.or(shared.usage),
        solve,
        overrun: source.within(either(&own.overrun, &shared.overrun), 0.0..=1.0)?,
    })
}

/// Of a suite that is read in part, an unknown stratum may be in the rest.
fn set_chances(
    source: &Source,
    chance: &Spanned<Chance>,
    solve: &mut BTreeMap<String, f64>,
    is_partial: bool,
) -> Result<()> {
    source.ensure(
        !solve.is_empty(),
        chance,
        "`solve` is for coding tasks; use `missed` on this suite",
    )?;
    let given: Vec<_> = match chance.get_ref() {
        Chance::Everywhere(chance) => {
            solve.keys().map(|stratum| (stratum.clone(), *chance)).collect()
        }
        Chance::ByStratum(chances) => {
            chances.iter().map(|(stratum, chance)| (stratum.to_lowercase(), *chance)).collect()
        }
    };
    for (stratum, value) in given {
        source.ensure(
            (0.0..=1.0).contains(&value),
            chance,
            format!("{value} is out of range; use a chance from 0 to 1"),
        )?;
        match solve.get_mut(&stratum) {
            Some(slot) => *slot = value,
            None => source.ensure(
                is_partial,
                chance,
                input::unknown("stratum", &stratum, solve.keys().map(String::as_str)),
            )?,
        }
    }
    Ok(())
}
