//! Contamination control, as it is frozen into a study.

use std::collections::BTreeMap;

use ceteris_wire::identity;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contamination {
    /// The registry file and the plan's own cutoffs, by model id.
    pub registry: BTreeMap<String, Cutoff>,
    pub margin_days: u16,
    /// The latest known cutoff of the study's models plus the margin. A public task must be later.
    pub eligible_after: Option<Date>,
    /// The study's model ids that have no cutoff. While there is one, the study makes no claim.
    pub unknown: Vec<String>,
    pub private_tasks: Vec<String>,
    /// Each model is asked to complete some canaries.
    pub probe: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cutoff {
    pub cutoff: Option<Date>,
    pub source: Option<String>,
    pub look_alikes: Vec<String>,
}

impl Contamination {
    /// The entry for an id, or else for the model that it is a dated snapshot of.
    pub fn entry(&self, id: &str) -> Option<&Cutoff> {
        self.registry.get(id).or_else(|| {
            self.registry
                .iter()
                .find(|(known, _)| identity::matches(known, &[], id))
                .map(|(_, entry)| entry)
        })
    }

    /// What it would mean if `served` answered for `pinned`, where the registry lists it as a look-alike.
    pub fn look_alike(&self, pinned: &str, served: &str) -> Option<String> {
        self.entry(pinned)?
            .look_alikes
            .iter()
            .find(|other| identity::matches(other, &[], served))?;
        let cutoff = self
            .entry(served)
            .and_then(|entry| entry.cutoff)
            .map_or("an unknown cutoff".into(), |day| format!("the cutoff {day}"));
        Some(format!(
            "{served} is a look-alike with {cutoff}, and would void the contamination control"
        ))
    }

    pub fn claim(&self) -> String {
        match (&self.unknown[..], self.eligible_after) {
            ([], Some(day)) => format!(
                "Contamination control: {} tasks are private, and every other was published after {day}, {} days past the latest cutoff.",
                self.private_tasks.len(),
                self.margin_days
            ),
            ([], None) => "This study makes no contamination claim, since it has no model.".into(),
            (unknown, _) => format!(
                "This study makes no contamination claim: no cutoff is known for {}.",
                unknown.join(", ")
            ),
        }
    }
}
