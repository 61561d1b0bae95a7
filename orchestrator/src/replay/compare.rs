//! Where two requests differ.

use serde_json::{Map, Value};

use super::text::{Days, changed_lines, window};

pub struct Change {
    /// A path in the body, with a tool's name or a message's role beside each index.
    pub place: String,
    pub lines: Vec<String>,
}

pub fn compare(days: &Days, old: &Value, new: &Value) -> Vec<Change> {
    let mut comparison = Comparison { days, changes: Vec::new() };
    comparison.values("", old, new);
    comparison.changes
}

struct Comparison<'a> {
    days: &'a Days,
    changes: Vec<Change>,
}

impl Comparison<'_> {
    fn values(&mut self, place: &str, old: &Value, new: &Value) {
        match (old, new) {
            (Value::Object(old), Value::Object(new)) => self.objects(place, old, new),
            (Value::Array(old), Value::Array(new)) => self.lists(place, old, new),
            (Value::String(old), Value::String(new)) => {
                let is_same = |old: &str, new: &str| self.days.is_same(old, new);
                if !is_same(old, new) {
                    let lines = changed_lines(old, new, is_same);
                    self.changes.push(Change { place: place.into(), lines });
                }
            }
            _ if old == new => {}
            _ => self.replaced(place, Some(old), Some(new)),
        }
    }

    fn replaced(&mut self, place: &str, old: Option<&Value>, new: Option<&Value>) {
        let line = |sign, value: Option<&Value>| {
            Some(format!("{sign} {}", window(&value?.to_string(), "")))
        };
        let lines = line('-', old).into_iter().chain(line('+', new)).collect();
        self.changes.push(Change { place: place.into(), lines });
    }

    fn either(&mut self, place: &str, old: Option<&Value>, new: Option<&Value>) {
        match old.zip(new) {
            Some((old, new)) => self.values(place, old, new),
            None => self.replaced(place, old, new),
        }
    }

    fn objects(&mut self, place: &str, old: &Map<String, Value>, new: &Map<String, Value>) {
        for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
            let place = if place.is_empty() { key.clone() } else { format!("{place}.{key}") };
            self.either(&place, old.get(key), new.get(key));
        }
        // A model reads a schema's properties in their order.
        if place.ends_with(".properties") {
            let [old, new] =
                [old, new].map(|fields| fields.keys().map(String::as_str).collect::<Vec<_>>());
            self.order(place, &old, &new);
        }
    }

    fn order(&mut self, place: &str, old: &[&str], new: &[&str]) {
        let shared = |own: &[&str], other: &[&str]| {
            own.iter().filter(|name| other.contains(name)).copied().collect::<Vec<_>>().join(", ")
        };
        self.values(
            &format!("the order of {place}"),
            &shared(old, new).into(),
            &shared(new, old).into(),
        );
    }

    fn lists(&mut self, place: &str, old: &[Value], new: &[Value]) {
        if let Some((old_names, new_names)) = names(old).zip(names(new)) {
            let added = new_names.iter().filter(|name| !old_names.contains(name));
            for name in old_names.iter().chain(added) {
                let index = |names: &[&str]| names.iter().position(|known| known == name);
                let (old, new) =
                    (index(&old_names).map(|at| &old[at]), index(&new_names).map(|at| &new[at]));
                self.either(&format!("{place}[{name}]"), old, new);
            }
            return self.order(place, &old_names, &new_names);
        }
        // Lined up from both ends, so that one added message does not show as a change to all.
        let is_same = |(old, new): &(&Value, &Value)| compare(self.days, old, new).is_empty();
        let ends = old.iter().rev().zip(new.iter().rev());
        let tail = if old.len() == new.len() { 0 } else { ends.take_while(is_same).count() };
        let (old, new) = (&old[..old.len() - tail], &new[..new.len() - tail]);
        for index in 0..old.len().max(new.len()) {
            let (old, new) = (old.get(index), new.get(index));
            let role = old.or(new).and_then(|item| item["role"].as_str());
            let role = role.map(|role| format!(", {role}")).unwrap_or_default();
            self.either(&format!("{place}[{index}{role}]"), old, new);
        }
    }
}

/// If the list declares tools, each with a name of its own.
fn names(list: &[Value]) -> Option<Vec<&str>> {
    let mut names = Vec::new();
    for item in list {
        let declared = item.get("function").unwrap_or(item);
        let is_call = ["input", "arguments"].iter().any(|key| declared.get(key).is_some());
        let name = declared["name"].as_str().filter(|name| !is_call && !names.contains(name))?;
        names.push(name);
    }
    Some(names)
}
