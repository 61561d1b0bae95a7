//! Whether two texts are the same but for when they were written, and how they differ if not.

use jiff::{SignedDuration, Timestamp};
use similar::{ChangeTag, TextDiff};

const DATE_FORMATS: [&str; 4] = ["%Y-%m-%d", "%Y/%m/%d", "%B %-d, %Y", "%B %Y"];
/// `h` is a hexadecimal digit.
const UUID: &str = "hhhhhhhh-hhhh-hhhh-hhhh-hhhhhhhhhhhh";
/// What follows one of these is new in each run: Codex's timing, and Claude's request checksum.
const MEASURED: [&str; 2] = ["Wall time: ", " cch="];
const MAX_LINES: usize = 12;
const MAX_LINE_CHARS: usize = 160;
const CONTEXT_CHARS: usize = 40;

/// The day of the recorded run and the day of the replay, in each spelling.
pub struct Days(Vec<(String, String)>);

impl Days {
    pub fn new(then: Timestamp, now: Timestamp) -> Self {
        // A run may pass midnight.
        let spelt = |start: Timestamp, format| {
            let later = start.checked_add(SignedDuration::from_hours(6)).unwrap_or(start);
            [start, later].map(|time| time.strftime(format).to_string())
        };
        let pairs = DATE_FORMATS.into_iter().flat_map(|format| {
            spelt(then, format)
                .into_iter()
                .flat_map(move |then| spelt(now, format).map(|now| (then.clone(), now)))
        });
        Self(pairs.collect())
    }

    pub fn is_same<'a>(&self, mut old: &'a str, mut new: &'a str) -> bool {
        if old == new {
            return true;
        }
        while let Some(first) = old.chars().next() {
            let next = || old.strip_prefix(first).zip(new.strip_prefix(first));
            let Some(rest) = self.past_volatile(old, new).or_else(next) else { return false };
            (old, new) = rest;
        }
        new.is_empty()
    }

    fn past_volatile<'a>(&self, old: &'a str, new: &'a str) -> Option<(&'a str, &'a str)> {
        let dated = self.0.iter().find_map(|(then, now)| {
            Some((past_clock(old.strip_prefix(then)?), past_clock(new.strip_prefix(now)?)))
        });
        let past_value = |text: &'a str, label| {
            Some(
                text.strip_prefix(label)?
                    .trim_start_matches(|c: char| c.is_ascii_hexdigit() || c == '.'),
            )
        };
        dated.or_else(|| past_uuid(old).zip(past_uuid(new))).or_else(|| {
            MEASURED.iter().find_map(|label| past_value(old, *label).zip(past_value(new, *label)))
        })
    }
}

fn past_clock(text: &str) -> &str {
    let clock = text.strip_prefix(['T', ' ']).filter(|rest| rest.get(2..3) == Some(":"));
    clock.map_or(text, |clock| {
        clock.trim_start_matches(|c: char| c.is_ascii_digit() || ":.".contains(c))
    })
}

fn past_uuid(text: &str) -> Option<&str> {
    let (start, rest) = text.split_at_checked(UUID.len())?;
    let fits = |(found, wanted): (u8, u8)| {
        found == wanted && found == b'-' || wanted == b'h' && found.is_ascii_hexdigit()
    };
    start.bytes().zip(UUID.bytes()).all(fits).then_some(rest)
}

/// The changed lines, as `-` and `+`. Of a long line, the part where the change begins.
pub fn changed_lines(old: &str, new: &str, is_same: impl Fn(&str, &str) -> bool) -> Vec<String> {
    let (old, new): (Vec<_>, Vec<_>) = (old.split('\n').collect(), new.split('\n').collect());
    let (comparison, mut lines) = (TextDiff::from_slices(&old, &new), Vec::new());
    for operation in comparison.ops() {
        let (gone, come) = (&old[operation.old_range()], &new[operation.new_range()]);
        if gone.len() == come.len() && gone.iter().zip(come).all(|(a, b)| is_same(a, b)) {
            continue;
        }
        for change in comparison.iter_changes(operation) {
            let (sign, other) = match change.tag() {
                ChangeTag::Delete => (
                    '-',
                    change.old_index().and_then(|at| come.get(at - operation.old_range().start)),
                ),
                _ => (
                    '+',
                    change.new_index().and_then(|at| gone.get(at - operation.new_range().start)),
                ),
            };
            lines.push(format!("{sign} {}", window(change.value(), other.unwrap_or(&""))));
        }
    }
    let more = lines.len().saturating_sub(MAX_LINES);
    lines.truncate(MAX_LINES);
    lines.extend((more > 0).then(|| format!("… and {more} more lines")));
    lines
}

/// `line`, cut to the place where it parts from `other`.
pub fn window(line: &str, other: &str) -> String {
    let length = line.chars().count();
    let shared = line.chars().zip(other.chars()).take_while(|(a, b)| a == b).count();
    let start = if length > MAX_LINE_CHARS { shared.saturating_sub(CONTEXT_CHARS) } else { 0 };
    let shown: String = line.chars().skip(start).take(MAX_LINE_CHARS).collect();
    let dots = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{shown}{}", dots(start > 0), dots(start + MAX_LINE_CHARS < length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_days_of_the_two_runs_are_alike() {
        let days = Days::new(
            "2026-03-31T23:59:00Z".parse().unwrap(),
            "2026-11-05T10:00:00Z".parse().unwrap(),
        );
        let alike = [
            ("It is 2026-03-31. Due 2026-03-31.", "It is 2026-11-05. Due 2026-03-31."),
            ("é 2026-04-01T00:00:07.25Z", "é 2026-11-05T10:00:01.5Z"),
            ("The month is March 2026", "The month is November 2026"),
            ("Wall time: 0.1 seconds", "Wall time: 12.0004 seconds"),
        ];
        let unlike = [
            ("Due 2026-01-31", "Due 2026-11-05"),
            ("Due 2026-03-31", "Due 2026-05-31"),
            ("Today is 2026-03-31", "Today is 2026-11-05."),
            ("Wall time: 0.1 seconds", "Wall time: 0.1 s"),
        ];
        alike.iter().for_each(|(old, new)| assert!(days.is_same(old, new), "{old}"));
        unlike.iter().for_each(|(old, new)| assert!(!days.is_same(old, new), "{old}"));
    }

    #[test]
    fn a_change_deep_in_a_long_line_is_in_view() {
        let line = |word| format!("same\n{} {word} {}", "é".repeat(900), "y".repeat(900));
        let lines = changed_lines(&line("before"), &line("after"), |a, b| a == b);
        assert_eq!(lines.len(), 2);
        assert!(lines[0].starts_with("- …") && lines[0].contains("before"), "{lines:?}");
        assert!(lines[1].contains("after") && lines[1].chars().count() < 170, "{lines:?}");
    }
}
