//! As much of one run as the viewer has room for.

use std::io::{BufReader, Read};

use anyhow::{Context, Result};
use ceteris_base::terminal::{excerpt, plain};
use ceteris_record::{Folder, History, Work};
use ceteris_suite::coding::Form;
use serde::Serialize;
use tar::EntryType;

use super::clip::{Part, fit};
use crate::findings::numbers::counted;
use crate::report::bounds;
use crate::report::figures::{money, percent};
use crate::runs::Run;
use crate::transcript::{ModelCall, Said, Source, Transcript, What};

#[derive(Serialize)]
pub struct Excerpt<'a> {
    cell: &'a str,
    repeat: u32,
    attempt: u32,
    passed: Option<bool>,
    verdict: String,
    reason: String,
    facts: String,
    work: Option<Shown>,
    transcript: Vec<Part>,
    is_cut: bool,
}

/// What the agent handed in.
#[derive(Serialize)]
struct Shown {
    title: &'static str,
    text: String,
    is_patch: bool,
    is_cut: bool,
}

impl<'a> Excerpt<'a> {
    pub fn read(run: &'a Run, folder: &Folder, history: &History, bytes: usize) -> Result<Self> {
        let attempt = history.attempts.binary_search_by_key(&run.attempt, |found| found.number);
        let attempt = attempt.ok().with_context(|| format!("the record lacks {}", run.key))?;
        let work = run.counted.work.as_ref().map(|work| Shown::read(run, work, folder, bytes / 3));
        let work = work.transpose()?;
        let entries = Transcript::read(folder, history, &history.attempts[attempt])?.entries;
        let mut transcript = Vec::from_iter(entries.iter().flat_map(|entry| parts(&entry.what)));
        let room = bytes.saturating_sub(work.as_ref().map_or(0, |work| work.text.len()));
        let seconds = run.counted.latency.map(|latency| format!(", {:.1} s", latency.run));
        let facts = format!(
            "{}; {}, cost {}{}",
            run.ending,
            counted(run.counted.steps as usize, "step"),
            money(Some(bounds(run.counted.bill.cost))),
            seconds.unwrap_or_default()
        );
        Ok(Self {
            cell: &run.key.cell,
            repeat: run.key.repeat,
            attempt: run.attempt,
            passed: run.passed(),
            verdict: run.verdict.map_or("not scored".into(), |verdict| verdict.to_string()),
            reason: excerpt(&plain(&reason(run).unwrap_or_default()), 600),
            facts: excerpt(&plain(&facts), 600),
            is_cut: fit(&mut transcript, room),
            work,
            transcript,
        })
    }
}

fn reason(run: &Run) -> Option<String> {
    let Some(score) = run.score else { return run.grade.as_ref()?.reason.clone() };
    Some(format!(
        "{} of {} correct, {} with a wrong cause, {}; precision {}",
        score.correct,
        score.expected,
        score.wrong_cause,
        counted(score.hallucinations, "hallucination"),
        percent(Some(score.precision))
    ))
}

impl Shown {
    fn read(run: &Run, work: &Work, folder: &Folder, bytes: usize) -> Result<Self> {
        let file = fs_err::File::open(folder.object(&work.object, "an agent's work")?)?;
        let is_patch =
            !run.coding.as_ref().is_some_and(|task| matches!(task.form, Form::Harbor(_)));
        let mut start = Vec::new();
        if is_patch {
            file.take(bytes as u64 + 1).read_to_end(&mut start)?;
        } else {
            // A damaged archive has its verdict already, and must not cost the study its report.
            for entry in tar::Archive::new(BufReader::new(file)).entries()?.map_while(Result::ok) {
                start.extend(listed(&entry.path_bytes(), entry.header().entry_type()).bytes());
                if start.len() > bytes {
                    break;
                }
            }
        }
        let mut text = plain(&String::from_utf8_lossy(&start)).into_owned();
        let is_cut = text.len() > bytes;
        text.truncate((0..=bytes).rev().find(|at| text.is_char_boundary(*at)).unwrap_or(0));
        Ok(Self { title: if is_patch { "Patch" } else { "Changed paths" }, text, is_patch, is_cut })
    }
}

/// On one line, so that a name cannot pass for two.
fn listed(path: &[u8], kind: EntryType) -> String {
    let ending = match kind {
        EntryType::Regular => "",
        EntryType::Directory => "/",
        EntryType::Symlink => " (a link)",
        _ => " (removed)",
    };
    format!("{}{ending}\n", String::from_utf8_lossy(path).replace('\n', "\\n"))
}

fn parts(what: &What) -> Vec<Part> {
    let event = |label: &str| Part::new("event", label, "");
    vec![match what {
        What::Call(call) => return exchange(call),
        What::AgentStarted | What::SelfReport { .. } | What::Work { .. } => return Vec::new(),
        What::Tool { name, arguments, result, ok, .. } => {
            let (kind, verb) = if *ok { ("result", "gives") } else { ("trouble", "fails") };
            Part::new(kind, &format!("tool {name} {verb}"), &format!("{arguments}\n→ {result}"))
        }
        What::Refused { method, path, reason } => {
            Part::new("trouble", &format!("refused {method} {path}"), reason)
        }
        What::FinalReport => event("the final report is accepted"),
        What::Output { stream, text } => Part::new("result", stream, text),
        What::OutputDropped { stream, bytes } => {
            event(&format!("{bytes} bytes of {stream} were dropped"))
        }
        What::AgentEnded { status, .. } => event(&format!("the agent ends with status {status}")),
        What::Outcome(ending) => event(&format!("outcome: {ending}")),
    }]
}

fn exchange(call: &ModelCall) -> Vec<Part> {
    let new = call.given.iter().filter(|given| !given.is_repeat);
    let mut parts = Vec::from_iter(new.map(|given| match &given.source {
        Source::System => Part::new("system", "system", &given.text),
        Source::User => Part::new("user", "user", &given.text),
        Source::ToolResult { tool, .. } => {
            let label = format!("result of {}", tool.as_deref().unwrap_or("a tool"));
            Part::new("result", &label, &given.text)
        }
    }));
    let usage =
        call.usage.map_or("unknown usage".into(), |usage| format!("{} tokens", usage.total()));
    let heading = format!("call {}: {usage}, {:.2} s", call.number, call.seconds);
    parts.push(Part::new("event", &heading, ""));
    parts.extend(call.reply.iter().map(|said| match said {
        Said::Text { text } => Part::new("model", "model", text),
        Said::Thinking { text } => Part::new("model", "thinking", text),
        Said::ToolCall { name, arguments, .. } => {
            Part::new("model", &format!("asks for {name}"), arguments)
        }
    }));
    parts.extend(call.failure.iter().map(|failure| Part::new("trouble", "failed", failure)));
    parts
}
