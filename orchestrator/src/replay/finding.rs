//! The first difference between a replay and its record, in words.

use ceteris_base::terminal::excerpt;
use ceteris_record::Ending;

use super::compare::Change;
use super::outputs::{Printed, masked};
use super::recording::{Recording, Refusals};
use super::tape::{Heard, Stray};
use super::text::changed_lines;

const MAX_CHANGES: usize = 8;

pub struct Pass {
    pub heard: Heard,
    pub refusals: Refusals,
    pub ending: Ending,
}

impl Pass {
    /// `output` is the first tool output that is known to have changed.
    pub fn difference(&self, recording: &Recording, output: Option<&Printed>) -> Option<String> {
        let only_in = |own: &'_ Refusals, other: &Refusals| {
            let (request, reason) =
                own.iter().find(|(request, _)| !other.contains_key(*request))?;
            Some(excerpt(&format!("{request}: {reason}"), 400))
        };
        let refused = || {
            let refusal = only_in(&self.refusals, &recording.refusals)?;
            Some(format!(
                "the gateway refused a request that the record does not hold\n    {refusal}"
            ))
        };
        let no_longer_refused = || {
            let refusal = only_in(&recording.refusals, &self.refusals)
                .filter(|_| !recording.was_cut_short)?;
            Some(format!(
                "a request that the gateway had refused did not come again\n    {refusal}"
            ))
        };
        output
            .map(changed_output)
            .or_else(|| self.stray(recording))
            .or_else(refused)
            .or_else(|| self.missing(recording))
            .or_else(no_longer_refused)
    }

    fn stray(&self, recording: &Recording) -> Option<String> {
        Some(match self.heard.stray.as_ref()? {
            Stray::Changed(call, changes) => changed(*call, changes),
            Stray::Extra { .. } if recording.was_cut_short => return None,
            Stray::Extra { path, last_words } => format!(
                "more requests than recorded: after the record's {} came another to {}, which ends with\n    + {}",
                recording.calls.len(),
                excerpt(path, 100),
                excerpt(last_words, 160)
            ),
        })
    }

    fn missing(&self, recording: &Recording) -> Option<String> {
        let is_missing = |index: &usize| !self.heard.made[*index] && !recording.was_retried[*index];
        let first = (0..recording.calls.len()).find(is_missing)?;
        Some(format!(
            "fewer requests than recorded: call {} of {} was not made\n    the replay ended as {}",
            recording.calls[first].number,
            recording.calls.len(),
            excerpt(&self.ending.to_string(), 400)
        ))
    }

    /// What a reader must know to trust "no difference".
    pub fn agreement(&self, recording: &Recording) -> String {
        let made = self.heard.made.iter().filter(|made| **made).count();
        let skipped = recording.calls.len() - made;
        let mut lines =
            vec![format!("no difference in {made} request{}", if made == 1 { "" } else { "s" })];
        lines.extend((skipped > 0).then(|| {
            format!("  failed calls that a retry replaced, and that were left out: {skipped}")
        }));
        lines.extend(recording.was_cut_short.then(|| {
            "  the recorded run was cut short, so the replay stopped after its last request".into()
        }));
        if let Some(first) = self.heard.printed.values().next() {
            lines.push(format!(
                "  tool outputs that vary from run to run: {}, the first from {} in call {}",
                self.heard.printed.len(),
                excerpt(&first.tool, 100),
                first.call
            ));
        }
        lines.join("\n")
    }
}

fn changed_output(printed: &Printed) -> String {
    let lines =
        changed_lines(&printed.recorded, &printed.replayed, |old, new| masked(old) == masked(new));
    let place = format!("the output of {}, in both of two replays", printed.tool);
    changed(printed.call, &[Change { place, lines }])
}

/// Indented, so that nothing an agent wrote can pass for the verdict.
fn changed(call: u32, changes: &[Change]) -> String {
    let mut lines = vec![format!("call {call} differs (- recorded, + replayed)")];
    for change in changes.iter().take(MAX_CHANGES) {
        lines.push(format!("  {}", excerpt(&change.place, 200)));
        lines.extend(change.lines.iter().map(|line| format!("    {line}")));
    }
    let more = changes.len().saturating_sub(MAX_CHANGES);
    lines.extend((more > 0).then(|| format!("  … and {more} more places")));
    lines.join("\n")
}
