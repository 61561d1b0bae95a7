//! A short, readable difference between what was given and what reached the model.

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

/// Bounds the time of a comparison, without the time-out that would make it vary.
const MAX_INPUT_LINES: usize = 2000;
const MAX_LINES: usize = 40;
const MAX_LINE_CHARS: usize = 200;

pub fn diff(given: &str, sent: &str) -> String {
    let (given, sent) = (lines(given), lines(sent));
    let (given, sent): (Vec<_>, Vec<_>) =
        (given.iter().map(String::as_str).collect(), sent.iter().map(String::as_str).collect());
    let comparison = TextDiff::from_slices(&given, &sent);
    let mut shown = Vec::new();
    for operation in comparison.grouped_ops(1).iter().flatten() {
        for change in comparison.iter_changes(operation) {
            let sign = match change.tag() {
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
                ChangeTag::Equal => ' ',
            };
            shown.push(format!("{sign} {}", change.value()));
        }
    }
    let more = shown.len().saturating_sub(MAX_LINES);
    shown.truncate(MAX_LINES);
    shown.extend((more > 0).then(|| format!("… and {more} more lines")));
    if shown.is_empty() { format!("… after line {MAX_INPUT_LINES}") } else { shown.join("\n") }
}

/// Long lines, such as compact JSON, are broken after each object and then by length.
fn lines(text: &str) -> Vec<String> {
    let pieces = text.split('\n').filter(|_| !text.is_empty()).flat_map(|line| {
        match line.len() > MAX_LINE_CHARS {
            true => line.split_inclusive("},").collect(),
            false => vec![line],
        }
    });
    let by_length = |piece: &str| {
        let characters: Vec<char> = piece.chars().collect();
        let parts: Vec<String> = characters.chunks(MAX_LINE_CHARS).map(String::from_iter).collect();
        if parts.is_empty() { vec![String::new()] } else { parts }
    };
    pieces.flat_map(by_length).take(MAX_INPUT_LINES).collect()
}

/// JSON with its keys in order and one to a line, so that only real changes show.
pub fn sorted(value: &Value) -> String {
    let ordered: Value =
        serde_json::from_str(&ceteris_scoring::canonical(value)).unwrap_or_default();
    format!("{ordered:#}")
}
