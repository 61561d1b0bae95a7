//! What a reader must know of how a study was kept, in a form that can be published without its record.

use serde::{Deserialize, Serialize};

use super::Report;
use super::render::Block::{self, Notice, Text};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conduct {
    amendments: usize,
    leaked_tasks: usize,
    cells_with_broken_pins: Vec<String>,
    /// It names dates, counts and models only.
    contamination_claim: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    emulated: bool,
}

pub fn emulation_notice() -> Block {
    Notice("The runs were in emulated microVMs, which are many times slower than the host. That lengthens times, and can decide who meets the time limit.".into())
}

impl Conduct {
    pub fn of(report: &Report) -> Self {
        let Some(provenance) = &report.provenance else { return Self::default() };
        let cells = report.phases.iter().flat_map(|phase| &phase.cells);
        let broken: std::collections::BTreeSet<_> = cells
            .filter(|cell| !cell.audit.broken_pins.is_empty())
            .map(|cell| cell.cell.clone())
            .collect();
        Self {
            amendments: provenance.protocol.amendments.len(),
            leaked_tasks: provenance.protocol.canaries_seen.len(),
            cells_with_broken_pins: broken.into_iter().collect(),
            contamination_claim: provenance.protocol.claim(),
            emulated: provenance.was_emulated(),
        }
    }

    pub fn notices(&self) -> Vec<Block> {
        let Self { amendments, leaked_tasks, .. } = self;
        let leak = (*leaked_tasks > 0).then(|| {
            Notice(format!("LEAK: the canaries of {leaked_tasks} tasks were in exchanges with a model. Their results cannot be trusted."))
        });
        let pins = self.cells_with_broken_pins.iter().map(|cell| {
            Notice(format!("{cell}: a pinned setting did not reach the model as pinned."))
        });
        let amended = (*amendments > 0).then(|| {
            Text(format!("The plan has {amendments} amendments; figures.json says which runs fell under each."))
        });
        leak.into_iter()
            .chain(pins)
            .chain(self.emulated.then(emulation_notice))
            .chain(self.contamination_claim.clone().map(Text))
            .chain(amended)
            .collect()
    }
}
