//! When a stop-loss lets more work start. It never ends a run: only the run's own cap does that.

use ceteris_base::Exit;
use ceteris_record::{History, Phase, RunKey};
use ceteris_wire::Usd;

/// The stop-losses that bind a phase: the study's and its own.
pub struct Budget<'a> {
    history: &'a History,
    phase: &'a Phase,
}

impl<'a> Budget<'a> {
    pub fn new(history: &'a History, phase: &'a Phase) -> Self {
        Self { history, phase }
    }

    /// For each: whose it is, its limit and what has been spent against it.
    fn lines(&self) -> impl Iterator<Item = (String, Usd, Usd)> {
        let Self { history, phase } = self;
        let in_phase = history.spending.get(&phase.name).copied().unwrap_or_default();
        let own =
            phase.stop_loss_usd.map(|limit| (format!("the phase {}", phase.name), limit, in_phase));
        own.into_iter().chain(
            history.study.stop_loss_usd.map(|limit| ("the study".into(), limit, history.spent())),
        )
    }

    /// What can still be promised to new runs; `None` without a stop-loss.
    pub fn room(&self) -> Option<Usd> {
        self.lines().map(|(_, limit, spent)| limit - spent).min()
    }

    /// The reason to stop, once a limit is reached.
    pub fn exhausted(&self, runs_left: usize) -> Option<anyhow::Error> {
        let (whose, limit, spent) = self.lines().find(|(_, limit, spent)| spent >= limit)?;
        let mark = if self.history.study.is_simulated() { " (simulated)" } else { "" };
        Some(Exit::Budget.because(format!(
            "{whose} has spent ${}{mark} of its stop-loss of ${limit}, with {runs_left} runs of {} left; \
             to go on, raise `stop_loss_usd` with an amendment and run this again",
            spent.round_dp(4).normalize(),
            self.phase.name
        )))
    }

    /// What is set aside for a run until it ends: its cap, or the most that any run has cost.
    pub fn reservation(&self, key: &RunKey, dearest: Usd) -> Usd {
        self.history.study.cells[&key.cell].limits.run_usd.map_or(Usd::ZERO, |cap| cap.max(dearest))
    }
}
