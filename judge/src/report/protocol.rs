//! How the study was kept: its registration, amendments, pool and contamination control.

use std::collections::{BTreeMap, BTreeSet};

use ceteris_base::Digest;
use ceteris_record::{Contamination, Cutoff, History, PhaseKind, Screened};
use serde::Serialize;

use super::figures::{ABSENT, optional};
use super::render::Block::{self, Heading, List, Notice, Text};
use super::tables::{listed, table};
use crate::runs::Run;

#[derive(Serialize)]
pub struct Protocol {
    registration: Option<Registered>,
    pub(super) amendments: Vec<Amendment>,
    pool: Option<PoolSummary>,
    contamination: Option<Contamination>,
    /// Runs were scored under other cutoffs, or none.
    cutoffs_were_amended: bool,
    /// The runs whose traffic held a task's canary, by task.
    pub(super) canaries_seen: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize)]
struct Registered {
    digest: Digest,
    time: String,
    hypotheses: Vec<String>,
    strata: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Amendment {
    number: usize,
    reason: String,
    time: String,
    changes: Vec<String>,
    /// The runs that were made under it and before the next, by phase and cell.
    runs: BTreeMap<String, usize>,
}

#[derive(Serialize)]
struct PoolSummary {
    sha256: Digest,
    tasks: usize,
    /// In the pool, and among all that were screened.
    groups: BTreeMap<Screened, (usize, usize)>,
}

impl Protocol {
    pub fn new(history: &History, runs: &[Run]) -> Self {
        let mut amendments: Vec<Amendment> = Vec::new();
        for revision in &history.revisions {
            for reason in revision.study.amendments.iter().skip(amendments.len()) {
                let changes = revision
                    .changes
                    .iter()
                    .filter(|change| !change.starts_with("amendments."))
                    .cloned()
                    .collect();
                amendments.push(Amendment {
                    number: amendments.len() + 1,
                    reason: reason.clone(),
                    time: format!("{:.0}", revision.time),
                    changes,
                    runs: BTreeMap::new(),
                });
            }
        }
        let mut canaries_seen: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for run in runs {
            if let Some(amendment) =
                run.amendment.checked_sub(1).and_then(|index| amendments.get_mut(index))
            {
                *amendment
                    .runs
                    .entry(format!("{}/{}", run.key.phase, run.key.cell))
                    .or_default() += 1;
            }
            for task in run.attempts().flat_map(|attempt| &attempt.canaries) {
                canaries_seen.entry(task.clone()).or_default().push(run.key.to_string());
            }
        }
        for (probe, _) in history
            .probes
            .iter()
            .filter(|(probe, _)| probe.failure.is_some() && probe.call().is_step())
        {
            probe.canary_of.iter().for_each(|task| {
                canaries_seen
                    .entry(task.clone())
                    .or_default()
                    .push(format!("the probe of {}", probe.model))
            });
        }
        let registration = history.registration.map(|registration| {
            let study = &history.revisions[registration.revision].study;
            Registered {
                digest: registration.digest,
                time: format!("{:.0}", registration.time),
                hypotheses: study.hypotheses.clone(),
                strata: study.strata.clone(),
            }
        });
        let groups =
            [Screened::Disagree, Screened::BothPass, Screened::BothFail, Screened::Missing];
        let pool = history.pools.last().map(|pool| PoolSummary {
            sha256: pool.digest(),
            tasks: pool.tasks.len(),
            groups: groups.map(|group| (group, pool.count(group))).into(),
        });
        Self {
            registration,
            amendments,
            pool,
            contamination: history.study.contamination.clone(),
            cutoffs_were_amended: were_cutoffs_amended(history),
            canaries_seen,
        }
    }

    pub fn claim(&self) -> Option<String> {
        let control = self.contamination.as_ref().filter(|_| self.canaries_seen.is_empty())?;
        Some(match self.cutoffs_were_amended {
            true => "This study makes no contamination claim: its cutoffs were not all fixed before its runs.".into(),
            false => control.claim(),
        })
    }

    /// What belongs beside the headline.
    pub fn notices(&self) -> Vec<Block> {
        let leak = |(task, places): (&String, &Vec<String>)| {
            Notice(format!(
                "LEAK: the canary of {task} was in {} exchanges with a model, first in {}. Its results cannot be trusted.",
                places.len(),
                places[0]
            ))
        };
        let mut blocks: Vec<_> = self.canaries_seen.iter().map(leak).collect();
        blocks.extend(self.claim().map(Text));
        let count = self.amendments.len();
        blocks.extend((count > 0).then(|| {
            Text(format!(
                "The plan has {count} amendments; the full report says which runs fell under each."
            ))
        }));
        blocks
    }

    pub fn details(&self) -> Vec<Block> {
        let mut blocks = vec![Heading(2, "Registration".into())];
        match &self.registration {
            None => {
                blocks.push(Text("The study is not registered: it has only been rehearsed.".into()))
            }
            Some(Registered { digest, time, hypotheses, strata }) => {
                let strata = listed(strata.iter().cloned(), "none");
                blocks.push(Text(format!("Registered at {time}, by its own clock, as {digest}. Registered strata: {strata}.")));
                blocks.extend((!hypotheses.is_empty()).then(|| List(hypotheses.clone())));
            }
        }
        if !self.amendments.is_empty() {
            let rows = self.amendments.iter().map(|amendment| {
                let runs = listed(
                    amendment.runs.iter().map(|(place, count)| format!("{count} of {place}")),
                    "none",
                );
                [
                    amendment.number.to_string(),
                    amendment.time.clone(),
                    amendment.reason.clone(),
                    amendment.changes.join("; "),
                    runs,
                ]
            });
            blocks.extend([
                Heading(2, "Amendments".into()),
                table(["", "recorded", "reason", "changes", "runs under it"], rows),
            ]);
        }
        if let Some(pool) = &self.pool {
            let words = ["the cells disagreed", "both passed", "both failed", "lost to infra"];
            let rows = words.iter().zip(pool.groups.values()).map(|(words, (chosen, all))| {
                [words.to_string(), all.to_string(), chosen.to_string()]
            });
            blocks.push(Heading(2, "Pool".into()));
            blocks.extend([
                Text(format!("{} tasks, locked as {}.", pool.tasks, pool.sha256)),
                table(["in screening", "tasks", "in the pool"], rows),
            ]);
        }
        blocks.push(Heading(2, "Contamination".into()));
        let Some(control) = &self.contamination else {
            blocks.push(Text("The plan has no contamination control, so this study makes no contamination claim.".into()));
            return blocks;
        };
        let rows = control.registry.iter().map(|(id, entry)| {
            [
                id.clone(),
                optional(entry.cutoff, |day| day.to_string()),
                optional(entry.source.clone(), String::from),
                listed(entry.look_alikes.clone(), ABSENT),
            ]
        });
        blocks.push(table(["model", "cutoff", "source", "look-alikes"], rows));
        blocks
    }
}

fn were_cutoffs_amended(history: &History) -> bool {
    let Some(now) = &history.study.contamination else { return false };
    let still_holds = |then: &Contamination| {
        let is_kept = |(id, entry): (&String, &Cutoff)| {
            entry.cutoff.is_none() || now.entry(id).is_some_and(|kept| kept.cutoff == entry.cutoff)
        };
        then.unknown.iter().all(|id| now.unknown.contains(id))
            && then.margin_days == now.margin_days
            && then.registry.iter().all(is_kept)
    };
    let ran: BTreeSet<_> = history
        .attempts
        .iter()
        .filter(|attempt| {
            history
                .study
                .phase(&attempt.key.phase)
                .is_some_and(|phase| phase.kind() != PhaseKind::Rehearsal)
        })
        .map(|attempt| attempt.revision)
        .collect();
    !ran.into_iter().all(|revision| {
        history.revisions[revision].study.contamination.as_ref().is_some_and(still_holds)
    })
}
