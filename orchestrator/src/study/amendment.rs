//! Which changes to a plan a record takes. Nothing here does I/O.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use ceteris_base::json::{Difference, differences, short};
use ceteris_base::{Digest, terminal};
use ceteris_record::{Attempt, History, Model, Phase, PhaseKind, Study};
use ceteris_suite::Suite;
use serde_json::{Map, Value, json};

const CHANGES_SHOWN: usize = 12;

/// A plan, with the suite that it read.
pub type Version<'a> = (&'a Study, &'a Suite);

/// What differs, in words. An amendment is itself a change.
pub fn changes(old: Version, new: Version) -> Result<Vec<String>> {
    let words = |Difference { path, old, new }| match (old, new) {
        (Value::Null, Value::Object(_)) => format!("{path} is new"),
        (Value::Null, _) => format!("{path} is new: {}", short(new)),
        (_, Value::Null) => format!("{path} is gone"),
        _ => format!("{path} was {}, and is now {}", short(old), short(new)),
    };
    Ok(differences(&comparable(old)?, &comparable(new)?).into_iter().map(words).collect())
}

/// Of the tasks that the plan selects.
fn task_digests((study, suite): Version) -> impl Iterator<Item = (String, Digest)> {
    let selected: HashSet<_> = study.suite.tasks.iter().collect();
    suite
        .tasks
        .iter()
        .filter(move |task| selected.contains(&task.id))
        .map(|task| (task.id.clone(), task.digest()))
}

/// Lists become tables, so that a difference names the one phase, task or contrast.
fn comparable((study, suite): Version) -> Result<Value> {
    let mut value = serde_json::to_value(study)?;
    // A task's digest says whether it changed; its files also differ by how they were saved.
    value["suite"]["tasks"] =
        task_digests((study, suite)).map(|(id, digest)| (id, digest.short())).collect();
    for files in ["files", "folders"] {
        value["suite"][files].take();
    }
    value["suite"]["digests"]["cases"].take();
    value["phases"] = study
        .phases
        .iter()
        .map(|phase| (phase.name.clone(), json!(phase)))
        .collect::<Map<_, _>>()
        .into();
    value["order of phases"] = study.phases.iter().map(|phase| phase.name.clone()).collect();
    value["contrasts"] = study
        .contrasts
        .iter()
        .map(|contrast| (format!("{} vs {}", contrast.a, contrast.b), true))
        .collect();
    value["amendments"] = study
        .amendments
        .iter()
        .zip(1..)
        .map(|(reason, number): (_, u32)| (number.to_string(), reason.clone()))
        .collect();
    Ok(value)
}

/// Refuses `changes` unless the study is not registered yet, or they come with an amendment that may make them.
pub fn check(
    history: &History,
    old: Version,
    new: Version,
    changes: &[String],
    out: &str,
) -> Result<()> {
    let listed = terminal::first_few(changes.iter().cloned(), CHANGES_SHOWN);
    let heading = format!(
        "{out} holds a study with a different plan:{}",
        listed.iter().map(|change| format!("\n  {change}")).collect::<String>()
    );
    if let Err(fixed) = check_what_is_fixed(history, old, new) {
        bail!("{heading}\n{fixed}; restore that, or pass another --out");
    }
    ensure!(
        history.registration.is_none() || new.0.amendments.len() > old.0.amendments.len(),
        "{heading}\nthe study is registered, so restore that plan, pass another --out, or add to the plan:\n  [[amendments]]\n  reason = \"why it changed\""
    );
    Ok(())
}

fn check_what_is_fixed(
    history: &History,
    (old, old_suite): Version,
    (new, new_suite): Version,
) -> Result<()> {
    let is_as_real = |(name, model): (&String, &Model)| {
        new.models.get(name).is_none_or(|now| now.simulated == model.simulated)
    };
    ensure!(old.name == new.name, "another name is another study");
    ensure!(
        new.amendments.starts_with(&old.amendments),
        "an amendment that is recorded cannot be changed or removed"
    );
    ensure!(
        history.probes.is_empty()
            || (old.is_simulated() == new.is_simulated() && old.models.iter().all(is_as_real)),
        "simulated and real runs cannot share a record"
    );
    for Attempt { key, .. } in &history.attempts {
        ensure!(
            new.cells.contains_key(&key.cell),
            "the cell {} has runs, so it cannot be removed, only left out of a phase's `cells`",
            key.cell
        );
        ensure!(
            identity(old, &key.cell) == identity(new, &key.cell),
            "the cell {} has runs, so another framework or model needs a new cell",
            key.cell
        );
        let kinds = [old, new].map(|study| study.phase(&key.phase).map(|phase| phase.kind()));
        ensure!(
            kinds[0] == kinds[1],
            "the phase {} has runs, so it cannot be removed or change its kind",
            key.phase
        );
    }
    if history.registration.is_none() {
        return Ok(());
    }
    for (part, digest) in old.suite.digests.iter().filter(|(part, _)| *part != "cases") {
        ensure!(
            new.suite.digests.get(part) == Some(digest),
            "the suite's {part} cannot be amended"
        );
    }
    let is_pairing_kept = old.contrasts.iter().all(|contrast| new.contrasts.contains(contrast))
        && new.contrasts.iter().all(|contrast| {
            old.contrasts.contains(contrast)
                || [&contrast.a, &contrast.b].iter().any(|cell| !old.cells.contains_key(*cell))
        });
    ensure!(
        is_pairing_kept,
        "pairing cannot be amended: a contrast can only be added with a new cell"
    );

    let [before, after]: [HashMap<_, _>; 2] =
        [(old, old_suite), (new, new_suite)].map(|version| task_digests(version).collect());
    let is_scored = |attempt: &&Attempt| {
        old.phase(&attempt.key.phase).is_some_and(|phase| phase.kind() != PhaseKind::Rehearsal)
    };
    for Attempt { key, .. } in history.attempts.iter().filter(is_scored) {
        ensure!(
            before.get(&key.task) == after.get(&key.task),
            "the task {} has runs, and how it is posed and scored cannot be amended",
            key.task
        );
    }
    check_screening(history, old, new)
}

fn identity<'a>(study: &'a Study, cell: &str) -> impl PartialEq + 'a {
    let model = study.model_of(cell).map(|model| (&model.provider, &model.id, model.simulated));
    (study.cells[cell].agent.label(), model)
}

/// Whoever has seen screening's results must not be able to choose the pool.
fn check_screening(history: &History, old: &Study, new: &Study) -> Result<()> {
    let has_runs =
        |phase: &&Phase| history.attempts.iter().any(|attempt| attempt.key.phase == phase.name);
    for was in
        old.phases.iter().filter(|phase| phase.kind() == PhaseKind::Screening).filter(has_runs)
    {
        let (before, now) =
            (old.roster(was, None), new.roster(new.phase(&was.name).unwrap_or(was), None));
        let has_its_runs =
            before.cells.iter().all(|(cell, repeats)| now.cells.get(cell) >= Some(repeats));
        ensure!(
            has_its_runs && before.tasks.is_subset(&now.tasks),
            "the phase {} has runs, so it cannot lose cells, tasks or repeats",
            was.name
        );
    }
    let screening = |study: &Study| {
        let phase = study.screening_of(study.phases.iter().find(|phase| phase.pool.is_some())?)?;
        let roster = study.roster(phase, None);
        Some((phase.clone(), json!((roster.cells, roster.tasks))))
    };
    let (before, now) = (screening(old), screening(new));
    if let Some(((was, _), (is, _))) = before.as_ref().zip(now.as_ref()) {
        ensure!(
            was.name == is.name || !has_runs(&was),
            "the phase {} has runs, so the pool cannot come from another",
            was.name
        );
    }
    ensure!(
        history.pools.is_empty() || before.map(|(_, runs)| runs) == now.map(|(_, runs)| runs),
        "the pool is frozen, so the freeze must stay, and screening's cells and tasks cannot be amended"
    );
    Ok(())
}
