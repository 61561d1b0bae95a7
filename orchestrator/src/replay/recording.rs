//! What a recorded attempt asked and was answered.

use std::collections::BTreeMap;

use anyhow::Result;
use ceteris_record::{Attempt, Call, Folder, Happening, Outcome, RunEvent, ToolUse, read_attempt};
use ceteris_wire::{Health, Item};
use jiff::Timestamp;

use super::compare::{Change, compare};
use super::request::{Known, Steady};
use super::text::Days;

const MAX_ID_BYTES: usize = 200;

pub struct Recording {
    /// In the order in which they were sent.
    pub calls: Vec<Call>,
    /// For each call: a retry took its place, so a replay need not make it.
    pub was_retried: Vec<bool>,
    pub tools: Vec<ToolUse>,
    pub refusals: Refusals,
    /// It was stopped by something that a replay does not repeat, so it may have had more to ask.
    pub was_cut_short: bool,
    pub known: Known,
    days: Days,
}

/// The reason for each method and path that the gateway refused.
pub type Refusals = BTreeMap<String, String>;

impl Recording {
    pub fn read(folder: &Folder, attempt: &Attempt) -> Result<Self> {
        let (mut calls, mut tools) = (Vec::new(), Vec::new());
        let (mut refusals, mut known) = (Refusals::new(), Known::default());
        read_attempt(folder, attempt, |_, happening| match happening {
            Happening::Call(call) => calls.push(*call),
            Happening::Event(RunEvent::Brief { tools, .. }) => known.task_tools = tools,
            Happening::Event(RunEvent::Tool(used)) => tools.push(used),
            Happening::Event(RunEvent::Refused { method, path, reason, .. }) => {
                refusals.entry(format!("{method} {path}")).or_insert(reason);
            }
            Happening::Event(_) => {}
        })?;
        calls.sort_by_key(|call| call.number);
        for reply in calls.iter().map(|call| call.response.body.text()) {
            let strings = reply.split('"').filter(|text| text.len() <= MAX_ID_BYTES);
            known.issued.extend(strings.map(str::to_owned));
        }
        let was_cut_short = attempt.sealed.as_ref().is_none_or(|(ending, _)| {
            !ending.outcome.is_scored()
                || matches!(
                    ending.outcome,
                    Outcome::CeilingWallclock | Outcome::CeilingMemory | Outcome::CeilingDisk
                )
        });
        let days = Days::new(attempt.started, Timestamp::now());
        let mut recording =
            Self { calls, was_retried: Vec::new(), tools, refusals, was_cut_short, known, days };
        let own_days = Days::new(attempt.started, attempt.started);
        recording.was_retried =
            (0..recording.calls.len()).map(|index| recording.has_retry(index, &own_days)).collect();
        Ok(recording)
    }

    pub fn steady(&self, index: usize) -> Steady {
        self.known.steady(&self.calls[index].request, &self.calls[index].body)
    }

    pub fn changes(&self, recorded: &Steady, sent: &Steady) -> Vec<Change> {
        compare(&self.days, &recorded.value, &sent.value)
    }

    /// Whether the call came to nothing, and the same request was answered later.
    fn has_retry(&self, index: usize, days: &Days) -> bool {
        let (call, later) = (&self.calls[index], &self.calls[index + 1..]);
        // An agent that timed out on a good reply never answers its tool calls.
        let is_ignored = |item: &Item| matches!(item, Item::ToolCall { id, .. } if later.iter().all(|next| memchr::memmem::find(&next.body, id.as_bytes()).is_none()));
        if call.health() != Health::Failing && !call.reply.items.iter().any(is_ignored) {
            return false;
        }
        let request = self.steady(index);
        (index + 1..self.calls.len()).any(|next| {
            self.calls[next].health() != Health::Failing
                && compare(days, &request.value, &self.steady(next).value).is_empty()
        })
    }
}
