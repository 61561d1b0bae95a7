//! Where a run's time went.

use ceteris_record::{Happening, RunEvent};
use serde::{Deserialize, Serialize};

/// In seconds. `run` lasts from the agent's start to its final report or its end, and is the sum of
/// the last four.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub sandbox_start: f64,
    pub run: f64,
    /// Until its first model or tool call.
    pub framework_start: f64,
    pub model_wait: f64,
    pub tools: f64,
    pub framework_overhead: f64,
}

/// In microseconds since the attempt began.
#[derive(Default)]
pub struct Timeline {
    started: Option<u64>,
    ended: Option<u64>,
    last: u64,
    model: Vec<(u64, u64)>,
    tools: Vec<(u64, u64)>,
}

impl Timeline {
    pub fn note(&mut self, us: u64, happening: &Happening) {
        self.last = us;
        match happening {
            Happening::Call(call) => self.model.push((call.sent_us, us)),
            Happening::Event(RunEvent::Tool(used)) => self.tools.push((used.started_us, us)),
            Happening::Event(RunEvent::AgentStarted) => self.started = Some(us),
            Happening::Event(RunEvent::FinalReport { .. } | RunEvent::AgentEnded { .. }) => {
                self.ended = self.ended.or(Some(us))
            }
            Happening::Event(_) => {}
        }
    }

    pub fn split(self) -> Option<Latency> {
        let start = self.started?;
        let end = self.ended.unwrap_or(self.last).max(start);
        let both = [self.model.as_slice(), &self.tools].concat();
        let first = both.iter().map(|(from, _)| *from).min().unwrap_or(end).clamp(start, end);
        // Parallel calls count once, and time with both kinds running counts as model wait.
        let (model, busy) = (covered(self.model, first, end), covered(both, first, end));
        let seconds = |us: u64| us as f64 / 1e6;
        Some(Latency {
            sandbox_start: seconds(start),
            run: seconds(end - start),
            framework_start: seconds(first - start),
            model_wait: seconds(model),
            tools: seconds(busy - model),
            framework_overhead: seconds(end - first - busy),
        })
    }
}

/// How much of `start..end` the spans cover.
fn covered(mut spans: Vec<(u64, u64)>, start: u64, end: u64) -> u64 {
    spans.sort_unstable();
    let (mut total, mut reached) = (0, start);
    for (from, to) in spans {
        total += to.min(end).saturating_sub(from.max(reached));
        reached = reached.max(to);
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_calls_count_once_and_nothing_counts_past_the_end() {
        let at = |seconds: u64| seconds * 1_000_000;
        let timeline = Timeline {
            started: Some(at(1)),
            ended: Some(at(20)),
            last: at(30),
            model: vec![(at(3), at(8)), (at(4), at(6)), (at(18), at(30))],
            tools: vec![(at(7), at(10))],
        };
        let expected = Latency {
            sandbox_start: 1.0,
            run: 19.0,
            framework_start: 2.0,
            model_wait: 7.0,
            tools: 2.0,
            framework_overhead: 8.0,
        };
        assert_eq!(timeline.split(), Some(expected));
    }
}
