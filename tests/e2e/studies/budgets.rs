use ceteris_tests::provider::{Answer, MODEL, Provider};
use ceteris_tests::{SIMULATED, agent, assert_contains, require_engine};

use super::*;

/// Each call costs 3 cents.
const USAGE: &str = "[simulation]\nusage = { input = 10000, output = 0 }\n";

fn spent(study: &Study) -> f64 {
    study.report()["spending"]["total_usd"]["low"].as_f64().unwrap()
}

#[test]
fn many_jobs_stay_within_the_stated_overshoot_leave_tasks_complete_and_resume_under_the_same_limit()
{
    require_engine!();
    let cells =
        ["a", "b", "c"].map(|cell| agent(cell, "while True: ask(max_tokens=900_000)")).concat();
    let study = Study::new(
        20,
        SIMULATED,
        &format!("{cells}{USAGE}[limits]\nsteps = \"none\"\nrun_usd = 0.1\nstop_loss_usd = 1.5"),
    );
    let line = "orchestrator run --plan plan.toml --jobs 24";
    study
        .execute(line)
        .exits(5, &["of its stop-loss of $1.5", "raise `stop_loss_usd` with an amendment"]);
    study.score().exits(1, &["partial"]);
    // No run is cut for its large token limit: each ends on the four calls that it really made.
    assert_counts(&study, &["outcome", "steps"], &[("ceiling_budget/4", study.rows().len())]);
    assert!(count_by(&study, &["task"]).values().all(|runs| *runs == 3));
    // Three caps for the last block, and for each run that can be under way, one call past its cap.
    let bound = 1.5 + 3.0 * 0.1 + 0.03 * (1.5 / 0.1 + 3.0);
    assert!((1.5..=bound).contains(&spent(&study)), "{}", spent(&study));

    let before = study.events(0, "attempt_started").len() + study.events(0, "probe").len();
    study.execute(line).exits(5, &[]);
    assert_eq!(study.events(0, "attempt_started").len() + study.events(0, "probe").len(), before);
    study.edit("plan.toml", "stop_loss_usd = 1.5", "stop_loss_usd = 2.5");
    amend(&study, "More money.");
    study.execute(line).exits(5, &["$2.5"]);
    study.score().exits(1, &[]);
    assert!((2.5..=2.5 + 0.3 + 0.03 * 3.0).contains(&spent(&study)), "{}", spent(&study));
}

#[test]
fn a_phases_stop_loss_counts_that_phase_and_the_dry_run_learns_from_it() {
    require_engine!();
    let phases = "[[phases]]\nname = \"rehearsal\"\ntasks = 2\n[[phases]]\nname = \"main\"\nstop_loss_usd = 0.1\n";
    let study = Study::new(10, SIMULATED, &(agent("a", "ask(); ask()") + USAGE + phases));
    let dry = || study.execute("orchestrator run --plan plan.toml --dry-run").exits(0, &[]).stdout;
    assert_contains(
        &dry(),
        &["10 left; worst case: $80.00; it stops at $0.10", "unknown until a has a run"],
    );
    study.run().exits(5, &["the phase main has spent $0.1203 (simulated) of its stop-loss of $0.1, with 8 runs of main left"]);
    let record = study.read("events/study.jsonl");
    assert_contains(&dry(), &["8 left", "expected: $0.48 and ", "from the mean of 4 earlier runs"]);
    assert_eq!(study.read("events/study.jsonl"), record);
}

#[test]
fn replies_without_usage_count_towards_a_stop_loss() {
    require_engine!();
    let provider = Provider::after_probe(|_| {
        Answer::json(
            200,
            &serde_json::json!({"type": "message", "role": "assistant", "model": MODEL, "content": [], "stop_reason": "end_turn"}),
        )
    });
    let study = Study::new(
        5,
        &provider.sonnet(),
        &(agent("a", "ask(system='x' * 400_000)") + "[limits]\nstop_loss_usd = 0.5"),
    );
    study.run().exits(5, &["3 runs of main left"]);
}

#[test]
fn a_stop_loss_needs_a_cap_on_every_run() {
    let study = Study::new(
        1,
        SIMULATED,
        &(agent("a", "") + "limits.run_usd = \"none\"\n[limits]\nstop_loss_usd = 5"),
    );
    study.run().exits(2, &["give every cell a `run_usd`"]);
    study.edit("plan.toml", "run_usd = \"none\"", "stop_loss_usd = 1");
    study.run().exits(2, &["belongs to the study or a phase"]);
}

#[test]
fn a_restart_past_the_stop_loss_finishes_the_task_that_had_begun_and_no_other() {
    require_engine!();
    let cells =
        ["a", "b", "c"].map(|cell| agent(cell, "ask(); __import__('time').sleep(1)")).concat();
    let study = Study::new(2, SIMULATED, &format!("{cells}{USAGE}[limits]\nstop_loss_usd = 0.05"));
    let line = "orchestrator run --plan plan.toml --jobs 1";
    let mut running = study.spawn(line);
    ceteris_tests::wait_until("the second run", || study.path("events/runs/000002.jsonl").exists());
    running.kill().unwrap();
    running.wait().unwrap();
    study.execute(line).exits(5, &[]);
    study.score().exits(1, &["partial"]);
    assert_counts(&study, &["task"], &[("case-01", 3)]);
}
