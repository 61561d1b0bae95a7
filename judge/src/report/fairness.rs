//! The audit of a cell, and what differed between two cells besides the framework's name.

use std::collections::{BTreeMap, BTreeSet};

use ceteris_base::Digest;
use ceteris_base::terminal::excerpt;
use ceteris_record::{Agent, History};
use ceteris_wire::Settings;
use serde::Serialize;
use serde_json::Value;

use super::cells::CellSummary;
use crate::evidence::audit::{Audit, Subject};

pub const NOT_SENT: &str = "not sent";

#[derive(Serialize)]
pub struct Fairness {
    pub calls: u32,
    pub side_calls: u32,
    /// A subject that is absent arrived unchanged in every call.
    pub changed: BTreeMap<Subject, Finding>,
    pub added_tools: BTreeSet<String>,
    /// Every value that each parameter had.
    pub parameters: BTreeMap<String, String>,
    pub broken_pins: Vec<String>,
    /// By setting.
    #[serde(skip)]
    unpinned_calls: BTreeMap<&'static str, u32>,
    pub scaffolding_bytes_per_call: Option<f64>,
}

#[derive(Serialize)]
pub struct Finding {
    pub calls: u32,
    /// Of the first such call: `-` was given, `+` was sent.
    pub diff: String,
    #[serde(skip)]
    sent: Digest,
}

impl Fairness {
    pub fn new<'a>(attempts: impl Iterator<Item = &'a Audit>) -> Self {
        let mut audit = Audit::default();
        attempts.for_each(|attempt| audit.merge(attempt));
        let values = |calls: u32, values: &BTreeSet<String>| {
            let absent = (calls < audit.calls).then_some(NOT_SENT);
            values.iter().map(String::as_str).chain(absent).collect::<Vec<_>>().join(" or ")
        };
        Self {
            calls: audit.calls,
            side_calls: audit.side_calls,
            changed: audit
                .changes
                .iter()
                .map(|(subject, change)| {
                    (
                        *subject,
                        Finding { calls: change.calls, diff: change.diff(), sent: change.digest() },
                    )
                })
                .collect(),
            parameters: audit
                .parameters
                .iter()
                .map(|(name, (calls, seen))| (name.clone(), values(*calls, seen)))
                .collect(),
            broken_pins: Vec::new(),
            unpinned_calls: audit.broken_pins,
            scaffolding_bytes_per_call: (audit.calls > 0)
                .then(|| audit.scaffolding_bytes as f64 / f64::from(audit.calls)),
            added_tools: audit.added_tools,
        }
    }

    pub fn name_broken_pins(&mut self, pinned: &Settings) {
        let listed = pinned.listed();
        let broken = |(name, calls): (&&str, &u32)| {
            let value = listed
                .iter()
                .find(|(pin, _)| pin == name)
                .map_or(String::new(), |(_, value)| format!(" to {value}"));
            format!(
                "{name} is pinned{value}, but {calls} of {} calls did not send that",
                self.calls + self.side_calls
            )
        };
        self.broken_pins = self.unpinned_calls.iter().map(broken).collect();
    }
}

#[derive(Serialize)]
pub struct Difference {
    pub what: String,
    pub a: String,
    pub b: String,
}

pub fn differences(history: &History, a: &CellSummary, b: &CellSummary) -> Vec<Difference> {
    let mut found = Vec::new();
    let mut compare = |a: &BTreeMap<String, String>, b: &BTreeMap<String, String>, absent: &str| {
        for name in a
            .keys()
            .chain(b.keys())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter(|name| a.get(*name) != b.get(*name))
        {
            let [a, b] = [a, b].map(|side| side.get(name).map_or(absent, String::as_str));
            // Long values are shown from just before the point where they part.
            let shared = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
            let shown = |text: &str| match shared {
                0..=60 => excerpt(text, 160),
                _ => excerpt(
                    &std::iter::once('…').chain(text.chars().skip(shared - 20)).collect::<String>(),
                    160,
                ),
            };
            found.push(Difference { what: name.clone(), a: shown(a), b: shown(b) });
        }
    };
    // Between two frameworks every package differs; between two releases of one, that is the point.
    let same_framework = a.framework == b.framework;
    compare(
        &planned(history, &a.cell, same_framework),
        &planned(history, &b.cell, same_framework),
        "none",
    );
    if a.audit.calls > 0 && b.audit.calls > 0 {
        compare(&contents(&a.audit, &b.audit), &contents(&b.audit, &a.audit), "as given");
        compare(&a.audit.parameters, &b.audit.parameters, NOT_SENT);
    }
    found
}

/// What the plan set for a cell.
fn planned(history: &History, name: &str, same_framework: bool) -> BTreeMap<String, String> {
    let cell = &history.study.cells[name];
    let mut facts =
        BTreeMap::from_iter(cell.model.clone().map(|model| ("model".to_owned(), model)));
    facts.extend(cell.image.clone().map(|image| ("image".into(), image)));
    if let Agent::Command { argv, files } = &cell.agent {
        facts.extend(same_framework.then(|| ("command".into(), argv.join(" "))));
        facts.extend(
            files.filter(|_| same_framework).map(|digest| ("files".into(), digest.short())),
        );
    }
    let tables = [
        ("options", serde_json::json!(cell.options)),
        ("limits", serde_json::json!(cell.limits)),
        ("simulation", serde_json::json!(cell.simulation)),
    ];
    for (table, fields) in &tables {
        let fields = fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        facts.extend(fields.map(|(key, value)| (format!("{table}.{key}"), text(value))));
    }
    let packages = history
        .environments
        .last()
        .and_then(|environment| environment.libraries.get(name))
        .filter(|_| same_framework);
    facts.extend(
        packages
            .into_iter()
            .flatten()
            .map(|(package, version)| (format!("package {package}"), version.clone())),
    );
    facts
}

/// What a cell changed or added on the wire, leaving out changes that `other` made too.
fn contents(own: &Fairness, other: &Fairness) -> BTreeMap<String, String> {
    let mut facts = BTreeMap::new();
    for (subject, finding) in &own.changed {
        let theirs = other.changed.get(subject);
        let lines: Vec<_> = finding.diff.lines().filter(|line| !line.starts_with(' ')).collect();
        let words = match theirs {
            Some(theirs) if theirs.sent == finding.sent => continue,
            Some(theirs) if theirs.diff == finding.diff => {
                format!("changed, to a text with the digest {}", finding.sent.short())
            }
            _ => format!("changed: {}", lines.join(" ")),
        };
        facts.insert(subject.words().into(), words);
    }
    let added = Vec::from_iter(own.added_tools.iter().cloned());
    facts.insert(
        "added tools".into(),
        if added.is_empty() { "none".into() } else { added.join(", ") },
    );
    facts.insert("side calls".into(), if own.side_calls > 0 { "yes" } else { "no" }.into());
    facts
}
