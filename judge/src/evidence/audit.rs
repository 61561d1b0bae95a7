//! The fairness audit's findings: whether what a cell was given is what reached the model.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use ceteris_base::Digest;
use ceteris_base::terminal::excerpt;
use serde::Serialize;

use super::diff::diff;

/// Bounds on what one agent can make the audit hold.
const MAX_NAMES: usize = 100;
const MAX_VALUES: usize = 6;
const MAX_EXAMPLE_CHARS: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    SystemPrompt,
    TaskPrompt,
    ToolSchemas,
    ToolResults,
    LaterMessages,
    History,
}

impl Subject {
    pub const ALL: [Self; 6] = [
        Self::SystemPrompt,
        Self::TaskPrompt,
        Self::ToolSchemas,
        Self::ToolResults,
        Self::LaterMessages,
        Self::History,
    ];

    pub fn words(self) -> &'static str {
        match self {
            Self::SystemPrompt => "system prompt",
            Self::TaskPrompt => "task prompt",
            Self::ToolSchemas => "tool schemas",
            Self::ToolResults => "tool results",
            Self::LaterMessages => "later messages",
            Self::History => "history",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Change {
    pub calls: u32,
    /// The first case: what was given, and what was sent.
    example: Arc<(String, String)>,
}

impl Change {
    /// Tells apart two changes whose shortened diffs look alike.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.example.1)
    }

    pub fn diff(&self) -> String {
        diff(&self.example.0, &self.example.1)
    }
}

/// For each parameter: the calls that sent it, and its values.
type Parameters = BTreeMap<String, (u32, BTreeSet<String>)>;

/// One copy of what attempts have in common, which within a cell is nearly all.
#[derive(Default)]
pub struct Shared {
    examples: HashSet<Arc<(String, String)>>,
    parameters: HashSet<Arc<Parameters>>,
}

impl Shared {
    pub fn share(&mut self, audit: &mut Audit) {
        fn intern<T: Eq + Hash>(known: &mut HashSet<Arc<T>>, value: &mut Arc<T>) {
            match known.get(value) {
                Some(first) => *value = first.clone(),
                None => drop(known.insert(value.clone())),
            }
        }
        intern(&mut self.parameters, &mut audit.parameters);
        audit
            .changes
            .values_mut()
            .for_each(|change| intern(&mut self.examples, &mut change.example));
    }
}

/// Of one attempt, or merged over a cell.
#[derive(Clone, Debug, Default)]
pub struct Audit {
    /// Turns of the task's conversation. The other figures are about these.
    pub calls: u32,
    pub side_calls: u32,
    pub changes: BTreeMap<Subject, Change>,
    pub added_tools: BTreeSet<String>,
    pub parameters: Arc<Parameters>,
    /// For each pinned setting: the calls, side calls too, that sent something else.
    pub broken_pins: BTreeMap<&'static str, u32>,
    /// Bytes of instructions and tool definitions beyond the task's own, summed.
    pub scaffolding_bytes: i64,
}

impl Audit {
    pub fn merge(&mut self, other: &Self) {
        self.calls += other.calls;
        self.side_calls += other.side_calls;
        self.scaffolding_bytes += other.scaffolding_bytes;
        for (subject, change) in &other.changes {
            self.changes.entry(*subject).or_insert(Change { calls: 0, ..change.clone() }).calls +=
                change.calls;
        }
        other.added_tools.iter().for_each(|name| self.add_tool(name));
        for (name, (calls, values)) in other.parameters.iter() {
            self.parameter(name, *calls, values.iter().cloned());
        }
        for (name, calls) in &other.broken_pins {
            *self.broken_pins.entry(name).or_default() += calls;
        }
    }

    pub(super) fn add_tool(&mut self, name: &str) {
        self.added_tools.extend((self.added_tools.len() < MAX_NAMES).then(|| excerpt(name, 80)));
    }

    pub(super) fn parameter(
        &mut self,
        name: &str,
        calls: u32,
        values: impl IntoIterator<Item = String>,
    ) {
        if self.parameters.len() < MAX_NAMES || self.parameters.contains_key(name) {
            let (total, known) =
                Arc::make_mut(&mut self.parameters).entry(name.into()).or_default();
            *total += calls;
            values
                .into_iter()
                .for_each(|value| known.extend((known.len() < MAX_VALUES).then_some(value)));
        }
    }

    pub(super) fn changed(&mut self, subject: Subject, example: impl FnOnce() -> (String, String)) {
        let first = || {
            let clip = |text: String| text.chars().take(MAX_EXAMPLE_CHARS).collect();
            let (given, sent) = example();
            Change { calls: 0, example: Arc::new((clip(given), clip(sent))) }
        };
        self.changes.entry(subject).or_insert_with(first).calls += 1;
    }
}
