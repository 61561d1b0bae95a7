//! Tells what an SDK changed in a tool's output from what the command itself prints anew each time.

use std::collections::HashMap;

const CALENDAR: &str =
    "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec Mon Tue Wed Thu Fri Sat Sun";
/// From this length, a hexadecimal word is a hash or an id even if it has no digit.
const HASH_CHARS: usize = 6;

/// What one of the harness's own tools printed, in the record and in a replay.
pub struct Printed {
    /// The first call that carried it.
    pub call: u32,
    pub tool: String,
    pub recorded: String,
    pub replayed: String,
}

/// The text without its numbers, hashes and dates, which two replays may well share by chance.
pub fn masked(text: &str) -> String {
    let mask = |piece: &str| {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        let varies = word.contains(|c: char| c.is_ascii_digit())
            || (word.len() >= HASH_CHARS && word.chars().all(|c| c.is_ascii_hexdigit()))
            || CALENDAR.split(' ').any(|name| name == word);
        if varies { format!("#{}", &piece[word.len()..]) } else { piece.into() }
    };
    let text: String = text.split_inclusive(|c: char| !c.is_alphanumeric()).map(mask).collect();
    // Columns are padded to their numbers.
    let unpadded = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    unpadded.replace("#.#", "#")
}

impl Printed {
    pub fn differs_in_words(&self) -> bool {
        masked(&self.recorded) != masked(&self.replayed)
    }

    /// Whether a second replay agrees with the first on something that the record has otherwise.
    pub fn is_confirmed_by(&self, again: &str) -> bool {
        let [recorded, first, second] = [&self.recorded, &self.replayed, again].map(masked);
        if first == second {
            return first != recorded;
        }
        let mut counts: HashMap<&str, [usize; 3]> = HashMap::new();
        for (index, text) in [&recorded, &first, &second].into_iter().enumerate() {
            text.split_whitespace().for_each(|word| counts.entry(word).or_default()[index] += 1);
        }
        let total =
            |count: fn([usize; 3]) -> usize| counts.values().copied().map(count).sum::<usize>();
        let added = total(|[old, a, b]| if old == 0 { a.min(b) } else { 0 });
        let lost = total(|[old, a, b]| old.saturating_sub(a.max(b)));
        let varying = total(|[_, a, b]| a.saturating_sub(b));
        let has_steady_length = total(|[_, a, _]| a) == total(|[_, _, b]| b);
        // A masked word is a value too, and a random one may or may not hold a digit.
        let values = counts.iter().filter(|(word, _)| word.contains('#'));
        let new_values: usize =
            values.filter(|(_, [old, ..])| *old == 0).map(|(_, [_, a, b])| *a.min(b)).sum();
        added > new_values || (has_steady_length && lost > varying + new_values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_both_replays_agree_on_is_a_change() {
        let cases = [
            (["ok in 0.31s, Jan  2", "ok in 1s, Nov 15", "ok in 1s, Nov 15"], false),
            (["made /tmp/qwe", "made /tmp/asd", "made /tmp/zxc"], false),
            (["a b c", "c a b", "b a c"], false),
            (["Exit: 0", "Status: 0", "Status: 0"], true),
            (["/tmp/qwe", "Output: /tmp/asd", "Output: /tmp/zxc"], true),
            (["Output: /tmp/qwe", "/tmp/asd", "/tmp/zxc"], true),
        ];
        for ([recorded, replayed, again], expected) in cases {
            let (recorded, replayed) = (recorded.into(), replayed.into());
            let printed = Printed { call: 1, tool: String::new(), recorded, replayed };
            assert_eq!(printed.is_confirmed_by(again), expected, "{}", printed.recorded);
        }
    }
}
