//! Reads the registry of training cutoffs, and refuses tasks that a model may have seen.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use ceteris_base::input::{self, DayOrMonth};
use ceteris_base::terminal;
use ceteris_record::{Contamination, Cutoff, Model};
use ceteris_suite::Suite;
use indexmap::IndexMap;
use jiff::ToSpan;
use serde::Deserialize;

use super::file::PlanFile;
use super::source::{Source, Spanned};

const DEFAULT_MARGIN_DAYS: u16 = 30;
const TASKS_SHOWN: usize = 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RegistryFile {
    models: IndexMap<String, Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    cutoff: Option<DayOrMonth>,
    source: Option<String>,
    #[serde(default)]
    look_alikes: Vec<String>,
}

/// `None` for a plan that has neither a `[contamination]` table nor a cutoff.
pub fn resolve(
    source: &Source,
    file: &PlanFile,
    models: &IndexMap<String, Model>,
    suite: &Suite,
) -> Result<Option<Contamination>> {
    let table = file.contamination.as_ref();
    if table.is_none() && file.models.values().all(|model| model.get_ref().cutoff.is_none()) {
        return Ok(None);
    }
    let registry = table.and_then(|table| table.registry.as_ref()).map(|path| {
        read_registry(&Source::read(&source.path(path)).map_err(|error| source.error(path, error))?)
    });
    let is_private = |task: &&ceteris_suite::Task| {
        file.suite.private || task.coding().is_some_and(|coding| coding.about.private)
    };
    let mut control = Contamination {
        registry: registry.transpose()?.unwrap_or_default(),
        margin_days: source
            .within(table.and_then(|table| table.margin_days.as_ref()), 0..=3650)?
            .unwrap_or(DEFAULT_MARGIN_DAYS),
        eligible_after: None,
        unknown: Vec::new(),
        private_tasks: suite.tasks.iter().filter(is_private).map(|task| task.id.clone()).collect(),
        probe: table.is_some_and(|table| table.probe),
    };
    for (name, model) in models {
        add_own_cutoff(source, &file.models[name], model, &mut control)?;
    }
    // An alias is another name for the model, so it counts only where the registry knows more of it.
    let has_cutoff = |id: &&String| control.entry(id).is_some_and(|entry| entry.cutoff.is_some());
    let ids = models.values().flat_map(|model| {
        std::iter::once(&model.id)
            .chain(&model.allow_models)
            .chain(model.aliases.iter().filter(has_cutoff))
    });
    for id in ids.collect::<Vec<_>>() {
        match control.entry(id).and_then(|entry| entry.cutoff) {
            Some(cutoff) => {
                control.eligible_after = control
                    .eligible_after
                    .max(Some(cutoff.checked_add(i64::from(control.margin_days).days())?))
            }
            None if control.unknown.contains(id) => {}
            None => control.unknown.push(id.clone()),
        }
    }
    check_tasks(&control, suite).with_context(|| source.name.clone())?;
    Ok(Some(control))
}

fn read_registry(source: &Source) -> Result<BTreeMap<String, Cutoff>> {
    let file: RegistryFile = input::toml(&source.name, &source.text)?;
    let mut registry = BTreeMap::new();
    for (id, written) in &file.models {
        let entry = written.get_ref();
        let origin = entry.source.as_deref().map(str::trim).filter(|text| !text.is_empty());
        source.ensure(
            entry.cutoff.is_none() || origin.is_some(),
            written,
            format!("the cutoff of {id} has no `source`; say where it is stated"),
        )?;
        let cutoff = Cutoff {
            cutoff: entry.cutoff.map(|day| day.0),
            source: origin.map(String::from),
            look_alikes: entry.look_alikes.clone(),
        };
        source.ensure(
            registry.insert(id.trim().to_lowercase(), cutoff).is_none(),
            written,
            format!("{id} is there twice; remove one"),
        )?;
    }
    Ok(registry)
}

fn add_own_cutoff(
    source: &Source,
    written: &Spanned<super::file::ModelTable>,
    model: &Model,
    control: &mut Contamination,
) -> Result<()> {
    if let Some(warning) =
        model.aliases.iter().find_map(|alias| control.look_alike(&model.id, alias))
    {
        return Err(source.error(written, format!("{warning}; take it out of `aliases`")));
    }
    let table = written.get_ref();
    let Some(given) = &table.cutoff else { return Ok(()) };
    let (mut entry, day) =
        (control.entry(&model.id).cloned().unwrap_or_default(), given.get_ref().0);
    match entry.cutoff {
        Some(known) => source.ensure(
            known == day,
            given,
            format!("the cutoff of {} is already given as {known}; keep one", model.id),
        ),
        None => {
            entry.source = table.cutoff_source.clone().filter(|text| !text.trim().is_empty());
            source.ensure(
                entry.source.is_some(),
                given,
                "this cutoff has no `cutoff_source`; say where it is stated",
            )?;
            entry.cutoff = Some(day);
            control.registry.insert(model.id.clone(), entry);
            Ok(())
        }
    }
}

fn check_tasks(control: &Contamination, suite: &Suite) -> Result<()> {
    let private: std::collections::HashSet<_> = control.private_tasks.iter().collect();
    let (mut ineligible, mut unmarked) = (Vec::new(), Vec::new());
    for task in &suite.tasks {
        let about = task.coding().map(|coding| &coding.about);
        match (about.and_then(|about| about.published), control.eligible_after) {
            _ if private.contains(&task.id) => unmarked
                .extend(about.filter(|about| about.canary.is_none()).map(|_| task.id.clone())),
            (Some(published), Some(after)) if published <= after => {
                ineligible.push(format!("{} ({published})", task.id))
            }
            (None, Some(_)) => ineligible.push(format!("{} (no date)", task.id)),
            _ => {}
        }
    }
    let shown = |tasks: Vec<String>| terminal::first_few(tasks.into_iter(), TASKS_SHOWN).join(", ");
    ensure!(
        ineligible.is_empty(),
        "a public task must be published after {}, and these are not: {}\nmove them out of the suite, give them a `published` date, \
         or set `private = true` for those that were never public",
        control.eligible_after.unwrap_or_default(),
        shown(ineligible)
    );
    ensure!(
        unmarked.is_empty(),
        "these private tasks have no canary: {}\nadd them with `orchestrator tasks canary SUITE`",
        shown(unmarked)
    );
    Ok(())
}
