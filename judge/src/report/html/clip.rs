//! Fits a transcript into a number of bytes, and marks every cut.

use ceteris_base::terminal::{excerpt, plain};
use serde::Serialize;

/// With less than this a text is no longer worth reading, so whole parts go instead.
const LEAST_TEXT: usize = 240;
/// A part's field names and kind, and the mark of a cut.
const FRAME: usize = 80;

#[derive(Serialize)]
pub struct Part {
    /// A class of the style sheet.
    kind: &'static str,
    label: String,
    text: String,
}

impl Part {
    pub fn new(kind: &'static str, label: &str, text: &str) -> Self {
        Self { kind, label: excerpt(&plain(label), 200), text: plain(text.trim_end()).into() }
    }

    fn size(&self, max_text: usize) -> usize {
        FRAME + self.label.len() + self.text.len().min(max_text)
    }
}

/// Cuts the longest texts first, and then parts from the middle. Tells whether it cut anything.
pub fn fit(parts: &mut Vec<Part>, bytes: usize) -> bool {
    let size = |parts: &[Part], max| parts.iter().map(|part| part.size(max)).sum::<usize>();
    if size(parts, usize::MAX) <= bytes {
        return false;
    }
    if size(parts, LEAST_TEXT) > bytes {
        let fitting = |parts: &mut dyn Iterator<Item = &Part>| {
            let mut used = FRAME;
            let fits = |part: &&Part| {
                used += part.size(LEAST_TEXT);
                used <= bytes / 2
            };
            parts.take_while(fits).count()
        };
        let middle = fitting(&mut parts.iter())..parts.len() - fitting(&mut parts.iter().rev());
        let gap = Part::new("cut", &format!("{} entries are cut here", middle.len()), "");
        parts.splice(middle, [gap]);
    }
    let mut max = bytes;
    while max > LEAST_TEXT && size(parts, max) > bytes {
        max = LEAST_TEXT.max(max - max / 8);
    }
    parts.iter_mut().for_each(|part| shorten(&mut part.text, max));
    true
}

/// Keeps the start and the end, where a command and its error tend to be.
fn shorten(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        let is_boundary = |at: &usize| text.is_char_boundary(*at);
        let from = (0..=bytes * 2 / 3).rev().find(is_boundary).unwrap_or(0);
        let to = (text.len() - bytes / 3..).find(is_boundary).unwrap_or(text.len());
        text.replace_range(from..to, &format!("\n[… {} bytes are cut here …]\n", to - from));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_texts_are_cut_before_short_ones() {
        let long = format!("start{}end", "é".repeat(50_000));
        let mut parts =
            vec![Part::new("user", "", &long), Part::new("model", "", &"s".repeat(900))];
        assert!(!fit(&mut parts, 200_000));
        assert!(fit(&mut parts, 4000));
        let text = &parts[0].text;
        assert!(text.starts_with("starté") && text.ends_with("éend") && text.contains("are cut"));
        assert_eq!(parts[1].text.len(), 900);
        assert!(serde_json::to_string(&parts).unwrap().len() <= 4000);
    }

    #[test]
    fn an_endless_run_keeps_its_start_and_its_end() {
        let part = |number: u32| Part::new("model", &number.to_string(), &"x".repeat(500));
        let mut parts: Vec<_> = (1..=1000).map(part).collect();
        assert!(fit(&mut parts, 4000));
        let labels: Vec<_> = parts.iter().map(|part| part.label.as_str()).collect();
        assert_eq!(
            labels[4..],
            ["5", "990 entries are cut here", "996", "997", "998", "999", "1000"]
        );
        assert!(serde_json::to_string(&parts).unwrap().len() <= 4000);
    }
}
