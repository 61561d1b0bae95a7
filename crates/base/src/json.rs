//! Where two JSON values differ.

use serde_json::Value;

pub struct Difference<'a> {
    /// Keys and indices, joined by dots.
    pub path: String,
    /// Null where it is absent.
    pub old: &'a Value,
    pub new: &'a Value,
}

pub fn differences<'a>(old: &'a Value, new: &'a Value) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    descend("", old, new, &mut found);
    found
}

fn descend<'a>(path: &str, old: &'a Value, new: &'a Value, found: &mut Vec<Difference<'a>>) {
    let below = |step: &dyn std::fmt::Display| {
        if path.is_empty() { step.to_string() } else { format!("{path}.{step}") }
    };
    match (old, new) {
        _ if old == new => {}
        (Value::Object(a), Value::Object(b)) => {
            for key in a.keys().chain(b.keys().filter(|key| !a.contains_key(*key))) {
                descend(&below(key), &old[key], &new[key], found);
            }
        }
        (Value::Array(a), Value::Array(b))
            if a.len() == b.len() && a.iter().all(Value::is_object) =>
        {
            a.iter()
                .zip(b)
                .enumerate()
                .for_each(|(index, (old, new))| descend(&below(&index), old, new, found));
        }
        _ => found.push(Difference { path: path.into(), old, new }),
    }
}

/// A value on one short line.
pub fn short(value: &Value) -> String {
    crate::terminal::excerpt(&value.to_string(), 100)
}
