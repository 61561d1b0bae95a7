//! A live bar on a terminal, and one plain line per run elsewhere.

use std::time::Duration;

use ceteris_base::terminal;
use ceteris_record::{Ending, History, Outcome, RunKey};
use ceteris_wire::Usd;
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use super::queue::Queue;

pub struct Progress {
    /// Counts only this process's runs, so that a resume does not skew the ETA.
    bar: ProgressBar,
    done_before: u64,
    planned: usize,
    mark: &'static str,
    is_priced: bool,
}

impl Progress {
    pub fn new(phase: &str, queue: &Queue, jobs: usize, history: &History) -> Self {
        let (left, planned) = (queue.len(), queue.planned);
        terminal::note(&format!("phase {phase}: {left} of {planned} runs to do, {jobs} at a time"));
        let style = ProgressStyle::with_template("{spinner} {wide_bar} {msg}")
            .expect("the template is fixed");
        let bar =
            ProgressBar::new(left as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        let mark = if history.study.is_simulated() { " (simulated)" } else { "" };
        let progress = Self {
            bar,
            done_before: (planned - left) as u64,
            planned,
            mark,
            is_priced: history
                .study
                .models
                .values()
                .all(|model| model.prices.contains_key(&model.id)),
        };
        if !progress.bar.is_hidden() {
            progress.bar.set_message(progress.status(history.spent()));
            progress.bar.enable_steady_tick(Duration::from_millis(200));
        }
        progress
    }

    pub fn say(&self, text: &str) {
        self.bar.suspend(|| terminal::note(text));
    }

    pub fn ended(&self, key: &RunKey, ending: &Ending, again: bool, spent: Usd) {
        self.bar.inc((!again).into());
        let status = self.status(spent);
        if self.bar.is_hidden() || ending.outcome != Outcome::Completed {
            let retry = if again { ", to be run again" } else { "" };
            self.say(&format!("[{status}] {key}: {ending}{retry}"));
        }
        self.bar.set_message(status);
    }

    fn status(&self, spent: Usd) -> String {
        let (done, left) =
            (self.bar.position(), self.bar.length().unwrap_or(0) - self.bar.position());
        let eta = match done {
            0 => "unknown".into(),
            _ => format!(
                "{:#}",
                HumanDuration(self.bar.elapsed().mul_f64(left as f64 / done as f64))
            ),
        };
        let spent = if self.is_priced {
            format!("${:.2}", spent.round_dp(2))
        } else {
            "spend unknown".into()
        };
        format!("{}/{}, {spent}{}, ETA {eta}", self.done_before + done, self.planned, self.mark)
    }
}
