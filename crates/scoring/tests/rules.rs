#![allow(clippy::unwrap_used)]

use ceteris_scoring::{Cause, Key, Score, score};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

fn claim(ids: &[&str], cause: &str) -> Value {
    json!({"transactions": ids, "cause": cause, "confidence": 1})
}

fn scored(key: &[Value], report: &[Value]) -> Score {
    score(
        &Key::Breaks(serde_json::from_value(json!(key)).unwrap()),
        Some(&json!({"breaks": report})),
    )
}

#[test]
fn a_wrong_cause_is_counted_apart_from_an_invention() {
    let key = [
        claim(&["L1", "S1"], "timing_difference"),
        claim(&["L2"], "missing"),
        claim(&["L3"], "missing"),
        claim(&["L4"], "missing"),
    ];
    let report = [
        claim(&["S1", "L1"], "timing_difference"),
        claim(&["L2"], "duplicate"),
        claim(&["L3", "L4"], "missing"),
    ];
    let expected = Score {
        pass: false,
        recall: 0.25,
        precision: 1.0 / 3.0,
        expected: 4,
        reported: 3,
        correct: 1,
        wrong_cause: 1,
        hallucinations: 1,
    };
    assert_eq!(scored(&key, &report), expected);
}

#[test]
fn empty_keys_and_reports_have_defined_scores() {
    let figures = |score: Score| (score.pass, score.recall, score.precision);
    let one = [claim(&["L1"], "missing")];
    assert_eq!(figures(scored(&[], &[])), (true, 1.0, 1.0));
    assert_eq!(figures(scored(&[], &one)), (false, 1.0, 0.0));
    assert_eq!(figures(scored(&one, &[])), (false, 0.0, 0.0));
    assert_eq!(figures(score(&Key::Breaks([].into()), None)), (false, 0.0, 0.0));
}

#[test]
fn answers_match_as_json() {
    let passes = |key: &Key, answer: Value| score(key, Some(&json!({"answer": answer}))).pass;
    let exact = Key::Exact(json!({"a": 2, "b": [1, 2]}));
    assert!(passes(&exact, json!({"b": [1, 2], "a": 2.0})));
    assert!(
        !passes(&exact, json!({"a": 2, "b": [2, 1]}))
            && !passes(&exact, json!({"a": "2", "b": [1, 2]}))
    );
    let set = Key::Set(vec!["x".into(), "y".into()]);
    assert!(
        passes(&set, json!(["y", "x", "y"]))
            && !passes(&set, json!(["x"]))
            && !passes(&set, json!("x"))
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn repeating_and_reordering_gain_nothing(lists in prop::array::uniform2(prop::collection::vec(("[a-d]", 0..4usize), 0..6))) {
        let [key, report] = lists.map(|list| list.iter().map(|(id, cause)| json!({"transactions": [id], "cause": Cause::ALL[*cause]})).collect::<Vec<_>>());
        let padded: Vec<_> = report.iter().rev().chain(&report).cloned().collect();
        let once = scored(&key, &report);
        prop_assert_eq!(scored(&key, &padded), once);
        prop_assert_eq!(once.pass, once.recall == 1.0 && once.precision == 1.0);
    }
}
