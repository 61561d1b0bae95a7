//! Names what differs between a package's files and the same files computed again.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use ceteris_base::json::{Difference, differences, short};
use serde_json::Value;

use super::archive::{MANIFEST, contents_of, digest_of};

const FIGURES_SHOWN_PER_FILE: usize = 10;
const STATISTICS_FILE: &str = "results/report.json";
/// `exp` and `ln` differ in their last bit between processors, and a fitted model adds that up.
const ROUNDING: f64 = 1e-6;

/// Every derived file that is not as it should be, with the figures in it that differ.
pub fn edits(
    package: &Path,
    computed: &Path,
    is_derived: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let (mut given, mut found) = (contents_of(package)?, Vec::new());
    given.retain(|name, _| name != MANIFEST && is_derived(name));
    for (name, right) in contents_of(computed)? {
        match given.remove(&name) {
            None => found.push(format!("{name} is missing")),
            Some(path) if digest_of(&path)? == digest_of(&right)? => {}
            Some(path)
                if name == STATISTICS_FILE
                    && differs_only_by_rounding(&read(&path)?, &read(&right)?) => {}
            Some(path) => {
                let figures = figures(&name, &path, &right, false)?;
                found.extend(
                    figures
                        .is_empty()
                        .then(|| format!("{name} was edited"))
                        .into_iter()
                        .chain(figures),
                );
            }
        }
    }
    Ok(found
        .into_iter()
        .chain(given.into_keys().map(|name| format!("{name} does not derive from the study")))
        .collect())
}

/// The figures that an older judge gave and this one corrects; then what no judge would give otherwise.
/// Wording, and fields that come or go, are neither.
pub fn corrections(package: &Path, computed: &Path) -> Result<(Vec<String>, Vec<String>)> {
    let (mut corrections, mut gaps) = (Vec::new(), Vec::new());
    for name in
        ["results/runs.jsonl", "results/report.json", "plan.json", "prices.json", "versions.json"]
    {
        let (given, right) = (package.join(name), computed.join(name));
        if !right.exists() {
            continue;
        }
        let list = if name.starts_with("results/") { &mut corrections } else { &mut gaps };
        list.extend(figures(name, &given, &right, true)?);
        let [given, right] = [read(&given)?, read(&right)?].map(|value| entries(name, &value));
        gaps.extend(
            right
                .difference(&given)
                .take(FIGURES_SHOWN_PER_FILE)
                .map(|entry| format!("{name}: {entry} is missing")),
        );
        gaps.extend(
            given
                .difference(&right)
                .take(FIGURES_SHOWN_PER_FILE)
                .map(|entry| format!("{name}: {entry} was added")),
        );
    }
    Ok((corrections, gaps))
}

/// The runs, phases, cells, models or environments that a file lists.
fn entries(name: &str, file: &Value) -> BTreeSet<String> {
    let list = match name {
        "results/report.json" => &file["phases"],
        "plan.json" => &file["cells"],
        _ => file,
    };
    match list {
        Value::Object(table) => table.keys().cloned().collect(),
        Value::Array(items) => (1..=items.len()).map(|number| format!("entry {number}")).collect(),
        _ => BTreeSet::new(),
    }
}

fn is_rounding(Difference { old, new, .. }: &Difference) -> bool {
    let both = old.as_f64().zip(new.as_f64()).filter(|_| old.is_f64() && new.is_f64());
    both.is_some_and(|(old, new)| (old - new).abs() <= ROUNDING * new.abs().max(ROUNDING))
}

fn differs_only_by_rounding(given: &Value, right: &Value) -> bool {
    let found = differences(given, right);
    !found.is_empty() && found.iter().all(is_rounding)
}

fn figures(name: &str, given: &Path, right: &Path, is_older: bool) -> Result<Vec<String>> {
    if !name.ends_with(".json") && !name.ends_with(".jsonl") {
        return Ok(Vec::new());
    }
    let (given, right) = (read(given)?, read(right)?);
    let is_both = |path: &str| {
        [&given, &right].iter().all(|value| {
            value.pointer(&format!("/{}", path.replace('/', "~1").replace('.', "/"))).is_some()
        })
    };
    let mut found = differences(&given, &right);
    // The chain's hashes change with any line before them.
    found.retain(|each| {
        !(each.path.ends_with(".hash") || (name == STATISTICS_FILE && is_rounding(each)))
            && (!is_older
                || ((is_both(&each.path) || !(each.old.is_null() || each.new.is_null()))
                    && each.path != "judge.version"))
    });
    let more = found.len().saturating_sub(FIGURES_SHOWN_PER_FILE);
    let words = found.iter().take(FIGURES_SHOWN_PER_FILE).map(|each| match (each.old, each.new) {
        (Value::Null, Value::Object(_)) => format!("{name}: {} is missing", each.path),
        (Value::Object(_), Value::Null) => format!("{name}: {} was added", each.path),
        (given, right) => {
            format!("{name}: {} says {}, and should be {}", each.path, short(given), short(right))
        }
    });
    Ok(words.chain((more > 0).then(|| format!("{name}: and {more} more figures"))).collect())
}

/// A file of one value as that value, and a file of lines as a table by run.
fn read(path: &Path) -> Result<Value> {
    let bytes = std::fs::read(path).unwrap_or_default();
    if path.extension().is_some_and(|ending| ending == "json") {
        return Ok(serde_json::from_slice(&bytes).unwrap_or_default());
    }
    let named = |(index, line): (usize, Value)| {
        let key = serde_json::from_value::<ceteris_record::RunKey>(
            line.get("key").unwrap_or(&line).clone(),
        );
        (key.map_or(format!("line {}", index + 1), |key| format!("run {key}")), line)
    };
    Ok(serde_json::Deserializer::from_slice(&bytes)
        .into_iter()
        .map_while(Result::ok)
        .enumerate()
        .map(named)
        .collect())
}
