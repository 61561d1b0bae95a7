//! `--dry-run`: what a plan would run, cost and be able to show. Nothing here does I/O.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;
use ceteris_record::{Contrast, History, Phase, PhaseKind, Roster, Study};
use ceteris_stats::{ALPHA, Assumptions, POWER, detectable_effect};
use ceteris_wire::Usd;
use indicatif::HumanDuration;

/// The runs of one cell that a phase still has to make.
struct Left<'a> {
    cell: &'a str,
    runs: usize,
}

pub struct Forecast<'a> {
    pub study: &'a Study,
    /// The record so far, if there is one.
    pub history: Option<&'a History>,
    pub jobs: Option<usize>,
}

fn dollars(amount: Usd) -> String {
    format!("${:.2}", amount.round_dp(2))
}

impl Forecast<'_> {
    pub fn describe(&self, phases: &[Phase]) -> Result<String> {
        let study = self.study;
        let mut text = format!(
            "{}: {}\n",
            study.name,
            ceteris_base::terminal::counted(study.suite.tasks.len(), "task")
        );
        if study.is_simulated() {
            writeln!(text, "The model is simulated, so no dollar below is billed.")?;
        }
        for (name, cell) in &study.cells {
            let model = study.model_of(name).map(|model| {
                format!(
                    " on {} ({}, {})",
                    model.id,
                    model.protocol,
                    model.base_url.as_deref().unwrap_or("simulated")
                )
            });
            writeln!(text, "cell {name}: {}{}", cell.agent.label(), model.unwrap_or_default())?;
        }
        study.contamination.iter().try_for_each(|control| writeln!(text, "{}", control.claim()))?;
        let mut worst = Some(Usd::ZERO);
        for phase in phases {
            if let Some(size) = phase.pool {
                writeln!(text, "\nphase {}: freezes a pool of at most {size} tasks", phase.name)?;
                continue;
            }
            let roster = study.roster(phase, self.history.and_then(|history| history.pools.last()));
            let matrix: Vec<_> =
                roster.cells.iter().map(|(cell, repeats)| format!("{cell} × {repeats}")).collect();
            writeln!(
                text,
                "\nphase {}: {} repeats, {} runs\n  {} tasks × {{{}}}",
                phase.name,
                phase.repeats,
                roster.runs(),
                roster.task_count,
                matrix.join(", ")
            )?;
            let left = self.left(phase, &roster);
            let most = self.most(&left);
            worst = worst.zip(most).map(|(sum, most)| sum.saturating_add(most));
            let stop_loss = phase
                .stop_loss_usd
                .map(|limit| format!("; it stops at {}", dollars(limit)))
                .unwrap_or_default();
            let runs: usize = left.iter().map(|left| left.runs).sum();
            writeln!(
                text,
                "  {runs} left; worst case: {}{stop_loss}",
                most.map_or("no cap".into(), dollars)
            )?;
            if runs > 0 {
                writeln!(text, "  expected: {}", self.expected(&left))?;
            }
            if phase.kind() == PhaseKind::Main {
                text += &self.power(&roster)?;
            }
        }
        match worst {
            Some(worst) => writeln!(
                text,
                "\nWorst case: {} if every run reaches its cap, and three times that if each is also retried twice.",
                dollars(worst)
            )?,
            None => writeln!(text, "\nWorst case: unbounded, since some runs have no cap.")?,
        }
        if let Some(limit) = study.stop_loss_usd {
            writeln!(
                text,
                "The study stops at {}, and has spent {}.",
                dollars(limit),
                dollars(self.history.map_or(Usd::ZERO, History::spent))
            )?;
        }
        Ok(text)
    }

    fn left<'a>(&self, phase: &Phase, roster: &Roster<'a>) -> Vec<Left<'a>> {
        let mut done: HashMap<&str, usize> = HashMap::new();
        for attempt in self.history.iter().flat_map(|history| &history.attempts) {
            let is_done =
                attempt.sealed.as_ref().is_some_and(|(ending, _)| ending.outcome.is_scored());
            *done.entry(&attempt.key.cell).or_default() +=
                usize::from(is_done && attempt.key.phase == phase.name && roster.has(&attempt.key));
        }
        let left = |(cell, repeats): (&&'a str, &u32)| Left {
            cell,
            runs: (roster.task_count * *repeats as usize)
                .saturating_sub(done.get(cell).copied().unwrap_or(0)),
        };
        roster.cells.iter().map(left).filter(|left| left.runs > 0).collect()
    }

    /// `None` if a cell with a model has no cap.
    fn most(&self, left: &[Left]) -> Option<Usd> {
        let cap = |cell: &ceteris_record::Cell| {
            cell.model.as_ref().map_or(Some(Usd::ZERO), |_| cell.limits.run_usd)
        };
        left.iter().try_fold(Usd::ZERO, |sum, left| {
            Some(sum.saturating_add(
                cap(&self.study.cells[left.cell])?.saturating_mul(left.runs.into()),
            ))
        })
    }

    /// From what each cell's runs have cost and taken so far, with their retries.
    fn expected(&self, left: &[Left]) -> String {
        let (mut spend, mut seconds, mut basis) = (Usd::ZERO, 0.0, 0);
        for Left { cell, runs } in left {
            let attempts = self
                .history
                .iter()
                .flat_map(|history| &history.attempts)
                .filter(|attempt| attempt.key.cell == *cell);
            let ended: Vec<_> = attempts
                .filter_map(|attempt| Some((attempt, &attempt.sealed.as_ref()?.0)))
                .filter(|(_, ending)| !ending.interrupted)
                .collect();
            let scored = ended.iter().filter(|(_, ending)| ending.outcome.is_scored()).count();
            if scored == 0 {
                return format!("unknown until {cell} has a run in the record");
            }
            // One that a resume sealed has the time between the two in its length.
            let limit = |attempt: &ceteris_record::Attempt| {
                self.study.cells[*cell].limits_on(&attempt.key.task).wallclock_s
            };
            spend += ended.iter().map(|(attempt, _)| attempt.spent).sum::<Usd>() * Usd::from(*runs)
                / Usd::from(scored);
            seconds += ended
                .iter()
                .map(|(attempt, _)| attempt.seconds.clamp(0.0, limit(attempt)))
                .sum::<f64>()
                * *runs as f64
                / scored as f64;
            basis += scored;
        }
        let jobs = self
            .jobs
            .or(self.history.and_then(|history| Some(history.environments.last()?.jobs)))
            .unwrap_or(1)
            .max(1);
        let is_priced = |left: &Left| {
            self.study.model_of(left.cell).is_none_or(|model| model.prices.contains_key(&model.id))
        };
        let spend =
            if left.iter().all(is_priced) { dollars(spend) } else { "an unknown cost".into() };
        format!(
            "{spend} and {} at {jobs} jobs, from the mean of {basis} earlier runs",
            HumanDuration(Duration::from_secs_f64(seconds / jobs as f64))
        )
    }

    /// The smallest difference in solve rate that each contrast of a main phase would detect.
    fn power(&self, roster: &Roster) -> Result<String> {
        let repeats = |contrast: &Contrast| {
            Some(
                *roster.cells.get(contrast.a.as_str())?.min(roster.cells.get(contrast.b.as_str())?),
            )
        };
        let contrasts: Vec<_> = self
            .study
            .contrasts
            .iter()
            .filter_map(|contrast| Some((contrast, repeats(contrast)?)))
            .collect();
        let (mut text, assumed) = (String::new(), Assumptions::default());
        let mut by_repeats = HashMap::new();
        for (Contrast { a, b }, repeats) in &contrasts {
            let effect = by_repeats.entry(*repeats).or_insert_with(|| {
                detectable_effect(roster.task_count, *repeats, contrasts.len(), &assumed)
            });
            let reach = effect.map_or("no difference, with so few tasks".into(), |effect| {
                format!("{:.0} points", (effect * 100.0).ceil())
            });
            writeln!(text, "  {a} vs {b}: could detect {reach}")?;
        }
        if !contrasts.is_empty() {
            writeln!(
                text,
                "  assuming {:.0}% power at {:.0}% over {} contrasts, a {:.0}% solve rate, {:.0}% of the variance between tasks, \
                 and an effect that varies by {:.0} points between them",
                POWER * 100.0,
                ALPHA * 100.0,
                contrasts.len(),
                assumed.solve_rate * 100.0,
                assumed.between_tasks * 100.0,
                assumed.effect_spread * 100.0
            )?;
        }
        Ok(text)
    }
}
