//! Phases, and which runs each one has.

use ceteris_wire::Usd;
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use crate::{Pool, RunKey, Study};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Phase {
    pub name: String,
    /// The most that any cell has.
    pub repeats: u32,
    /// Only where the name does not say it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<PhaseKind>,
    /// Its cells with their repeats, unless it has every cell alike.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cells: Option<IndexMap<String, u32>>,
    /// `None` is the pool after a pool freeze, and else every task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tasks: Option<Vec<String>>,
    /// The size of the pool that it freezes. Such a phase has no runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_loss_usd: Option<Usd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PhaseKind {
    /// Tries the set-up out, before the study is registered.
    Rehearsal,
    Screening,
    PoolFreeze,
    Main,
}

impl PhaseKind {
    pub fn named(name: &str) -> Self {
        match name.to_lowercase().as_str() {
            "rehearsal" => Self::Rehearsal,
            "screening" => Self::Screening,
            _ => Self::Main,
        }
    }
}

impl Phase {
    pub fn kind(&self) -> PhaseKind {
        self.pool
            .map(|_| PhaseKind::PoolFreeze)
            .or(self.kind)
            .unwrap_or(PhaseKind::named(&self.name))
    }
}

/// The runs of a phase: each task, by each cell, as often as that cell repeats.
pub struct Roster<'a> {
    /// Empty while they depend on a pool that is not frozen.
    pub tasks: IndexSet<&'a str>,
    /// How many there are, or will be at most.
    pub task_count: usize,
    pub cells: IndexMap<&'a str, u32>,
}

impl Roster<'_> {
    pub fn runs(&self) -> usize {
        self.task_count * self.cells.values().map(|repeats| *repeats as usize).sum::<usize>()
    }

    pub fn has(&self, key: &RunKey) -> bool {
        self.tasks.contains(key.task.as_str())
            && self.cells.get(key.cell.as_str()).is_some_and(|repeats| key.repeat <= *repeats)
    }
}

impl Study {
    pub fn phase(&self, name: &str) -> Option<&Phase> {
        self.phases.iter().find(|phase| phase.name == name)
    }

    fn before(&self, phase: &Phase) -> std::slice::Iter<'_, Phase> {
        self.phases[..self.phases.iter().take_while(|other| other.name != phase.name).count()]
            .iter()
    }

    /// The phase that a pool freeze draws on.
    pub fn screening_of(&self, freeze: &Phase) -> Option<&Phase> {
        self.before(freeze).rfind(|phase| phase.kind() == PhaseKind::Screening)
    }

    /// The pool freeze that gives a phase its tasks.
    pub fn freeze_of(&self, phase: &Phase) -> Option<&Phase> {
        self.before(phase).find(|earlier| earlier.pool.is_some() && phase.tasks.is_none())
    }

    pub fn roster<'a>(&'a self, phase: &'a Phase, pool: Option<&'a Pool>) -> Roster<'a> {
        let cells = match &phase.cells {
            _ if phase.pool.is_some() => IndexMap::new(),
            Some(cells) => cells.iter().map(|(cell, repeats)| (cell.as_str(), *repeats)).collect(),
            None => self.cells.keys().map(|cell| (cell.as_str(), phase.repeats)).collect(),
        };
        let listed =
            |tasks: &'a [String]| (tasks.iter().map(String::as_str).collect(), tasks.len());
        let (tasks, task_count) = match (self.freeze_of(phase), pool) {
            (None, _) => listed(phase.tasks.as_ref().unwrap_or(&self.suite.tasks)),
            (Some(freeze), Some(pool)) if freeze.pool == Some(pool.size) => listed(&pool.tasks),
            (Some(freeze), _) => {
                let screened = self
                    .screening_of(freeze)
                    .map(|screening| self.roster(screening, None).task_count);
                (IndexSet::new(), screened.min(freeze.pool).unwrap_or(0))
            }
        };
        Roster { tasks, task_count, cells }
    }
}
