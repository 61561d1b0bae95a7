use std::time::Duration;

use ceteris_tests::provider::{Answer, MODEL, Provider, Step, halves};
use ceteris_tests::{Study, agent, assert_fields, require_engine};
use serde_json::json;

use super::calls_paid_for;

/// The first call meets the fault, and the retry a healthy provider.
fn survives(fault: impl Fn() -> Answer + Send + Sync + 'static, limits: &str, said: &str) {
    let provider = Provider::after_probe(move |seen| match seen.number {
        1 => fault(),
        _ => Answer::message(MODEL),
    });
    let cell = agent("a", "sys.exit(1) if ask() != 200 else report()") + limits;
    let study = Study::new(1, &provider.sonnet(), &cell);
    study.run().exits(0, &["the provider was failing", said]);
    study.score().exits(0, &[]);
    assert_fields(
        &study.row("a"),
        json!({"outcome": "completed", "attempts": 2, "cost_usd": 0.0045}),
    );
    // The lost call may have been billed in full.
    let [low, high] = calls_paid_for(&study);
    assert!((1.0..2.0).contains(&low) && high >= 2.0, "{low} {high}");
}

#[test]
fn a_provider_that_stalls_drops_or_babbles_before_its_reply_begins_is_infra() {
    require_engine!();
    let short = "limits = { wallclock = \"4s\", drain = \"200ms\" }";
    std::thread::scope(|scope| {
        for (step, limits, said) in [
            (Step::Sleep(Duration::from_secs(60)), short, "stalled"),
            (Step::Drop, "", "connection closed"),
            (Step::Send("\0 not HTTP".into()), "", "invalid HTTP"),
        ] {
            scope.spawn(move || survives(move || Answer::headless(step.clone()), limits, said));
        }
    });
}

#[test]
fn a_reply_without_end_is_cut_at_the_limit() {
    require_engine!();
    let flood = || {
        let [start, _] = halves(MODEL, &json!({"type": "text", "text": ""}));
        Answer::stream(vec![start, Step::Flood(format!(": {}\n\n", "x".repeat(1 << 20)))])
    };
    survives(flood, "", "over the limit of 64 MiB");
}
