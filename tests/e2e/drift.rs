use std::sync::{Arc, Mutex};

use ceteris_tests::provider::{Answer, MODEL, Provider, halves};
use ceteris_tests::{Study, agent, assert_fields, require_engine};
use serde_json::json;

const SNAPSHOT: &str = "claude-sonnet-4-6-20260217";

#[test]
fn the_probe_accepts_snapshots_and_aliases_and_nothing_else() {
    for (served, code, said) in [
        (SNAPSHOT, 0, ""),
        ("house-name", 0, ""),
        ("claude-sonnet-4-6-lite", 3, "pinned claude-sonnet-4-6, served claude-sonnet-4-6-lite"),
        ("", 3, "a reply that names no model"),
    ] {
        let provider = Provider::start(move |_| Answer::message(served));
        let study =
            Study::new(1, &(provider.sonnet() + "aliases = [\"house-name\"]"), &agent("a", ""));
        study.execute("orchestrator preflight --plan plan.toml").exits(code, &[said]);
    }
}

#[test]
fn another_back_end_than_the_pinned_route_is_drift() {
    let provider = Provider::start(|_| {
        Answer::json(
            200,
            &json!({"model": "anthropic/claude-4.6-sonnet-20260217", "provider": "Amazon Bedrock"}),
        )
    });
    for (route, code) in [("amazon-bedrock", 0), ("anthropic", 3)] {
        let model = provider.model("openrouter", "anthropic/claude-sonnet-4.6")
            + &format!("route = \"{route}\"");
        Study::new(1, &model, &agent("a", ""))
            .execute("orchestrator preflight --plan plan.toml")
            .exits(code, &[]);
    }
}

#[test]
fn a_swap_before_a_phase_stops_it_and_the_first_snapshot_binds_across_resumes() {
    require_engine!();
    let provider = Provider::start(|seen| {
        Answer::message(if seen.number < 2 { SNAPSHOT } else { "claude-sonnet-4-6-20260901" })
    });
    let study = Study::new(
        1,
        &provider.sonnet(),
        &(agent("a", "ask()") + "[[phases]]\nname = \"one\"\n[[phases]]\nname = \"two\""),
    );
    for _ in 0..2 {
        study.run().exits(3, &["served claude-sonnet-4-6-20260901", SNAPSHOT]);
        assert_eq!(study.events(0, "attempt_started").len(), 1);
    }
}

#[test]
fn a_pin_and_its_declared_alias_may_take_turns() {
    require_engine!();
    let provider = Provider::after_probe(|_| Answer::message("house-name"));
    Study::new(1, &(provider.sonnet() + "aliases = [\"house-name\"]"), &agent("a", "ask()"))
        .run()
        .exits(0, &["1 of 1 runs"]);
}

#[test]
fn a_swap_during_a_phase_voids_the_run_which_a_resume_then_repeats() {
    require_engine!();
    for (swapped, streams) in [("claude-haiku-4-5", false), ("claude-haiku-4-5", true), ("", false)]
    {
        let swap_at = Arc::new(Mutex::new(2));
        let at = swap_at.clone();
        let provider = Provider::after_probe(move |seen| {
            let model = if seen.number >= *at.lock().unwrap() { swapped } else { MODEL };
            if streams {
                Answer::stream(halves(model, &json!({"type": "text", "text": ""})).into())
            } else {
                Answer::message(model)
            }
        });
        let study = Study::new(3, &provider.sonnet(), &agent("a", "ask(); report()"));
        study.run().exits(3, &["pinned claude-sonnet-4-6", swapped]);
        study.score().exits(1, &["1 planned runs were not attempted"]);
        assert_fields(&study.rows()[0], json!({"outcome": "completed", "verdict": "fail"}));
        assert_fields(&study.rows()[1], json!({"outcome": "void", "verdict": null}));

        *swap_at.lock().unwrap() = usize::MAX;
        study.complete();
        let attempts: Vec<_> = study.rows().iter().map(|row| row["attempts"].clone()).collect();
        assert_eq!(attempts, [1, 2, 1]);
    }
}
