#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ceteris_base::Tree;
use ceteris_scoring::{Break, Cause, Key};
use ceteris_suite::reconciliation::{
    Books, CLASSIFY, FETCH_LEDGER, FINAL_REPORT, Settings, generate,
};
use ceteris_suite::{Suite, Task, World};
use serde_json::json;

fn frozen() -> Tree {
    Tree::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/reconciliation"))
        .unwrap()
}

fn parts(task: &Task) -> (&Books, &BTreeSet<Break>) {
    let (World::Books(books), Some(Key::Breaks(key))) = (&task.world, &task.key) else { panic!() };
    (books, key)
}

/// The breaks by the system prompt's rules, worked out apart from the generator.
fn by_the_rules(books: &Books) -> BTreeSet<Break> {
    let mut payments: BTreeMap<_, [Vec<_>; 2]> = BTreeMap::new();
    for (side, rows) in [&books.ledger, &books.statement].into_iter().enumerate() {
        rows.iter()
            .for_each(|row| payments.entry(row.reference_number()).or_default()[side].push(row));
    }
    let found = payments.values().filter_map(|[ours, theirs]| {
        let (rows, cause) = match (&ours[..], &theirs[..]) {
            ([only], []) | ([], [only]) => (vec![only], Cause::Missing),
            ([a, b], [_]) | ([_], [a, b]) => (vec![a, b], Cause::Duplicate),
            ([a], [b]) if a.amount != b.amount => (vec![a, b], Cause::AmountDifference),
            ([a], [b]) if a.date != b.date => (vec![a, b], Cause::TimingDifference),
            ([_], [_]) => return None,
            _ => panic!("the rules do not cover {ours:?} and {theirs:?}"),
        };
        Some(Break { transactions: rows.iter().map(|row| row.id.clone()).collect(), cause })
    });
    found.collect()
}

#[test]
fn the_frozen_cases_are_what_the_generator_makes() {
    assert_eq!(
        generate(Settings { seed: 1, cases: 20, size: 16, difficulty: 3 }).unwrap().digest(),
        frozen().digest()
    );
}

#[test]
fn the_frozen_cases_have_every_cause_clean_cases_and_decoys() {
    let suite = read("suite", frozen()).unwrap();
    let cases: Vec<_> = suite.tasks.iter().map(parts).collect();
    let causes: BTreeSet<_> =
        cases.iter().flat_map(|(_, key)| key.iter().map(|planted| planted.cause)).collect();
    assert_eq!((cases.len(), causes.len()), (20, 4));
    let clean: Vec<_> = cases.iter().filter(|(_, key)| key.is_empty()).collect();
    assert_eq!(clean.len(), 4);
    for (books, _) in clean {
        let distinct: BTreeSet<_> = books.ledger.iter().map(|row| (row.date, row.amount)).collect();
        assert!(distinct.len() < books.ledger.len(), "twins that look like a duplicate");
    }
}

#[test]
fn at_every_setting_the_key_follows_from_the_rules_and_the_tools_agree() {
    for (seed, size, difficulty) in
        (1..=5).flat_map(|difficulty| [(7, 1, difficulty), (8, 50, difficulty)])
    {
        // Reading also checks that every tool result is under 10 KB.
        let suite =
            read("suite", generate(Settings { seed, cases: 30, size, difficulty }).unwrap())
                .unwrap();
        for (books, key) in suite.tasks.iter().map(parts) {
            assert_eq!(by_the_rules(books), *key);
            for planted in key {
                let mut ids = planted.transactions.iter();
                let answer = books.call(
                    CLASSIFY,
                    &json!({"txPair": {"first": ids.next(), "second": ids.next()}}),
                );
                assert_eq!(answer.unwrap(), json!(planted));
            }
        }
    }
}

#[test]
fn tools_explain_bad_arguments() {
    let suite = read("suite", frozen()).unwrap();
    let error = |tool, arguments| parts(&suite.tasks[0]).0.call(tool, &arguments).unwrap_err();
    assert!(error(FETCH_LEDGER, json!({"period": "1999-01"})).contains("2026-01"));
    assert!(error(CLASSIFY, json!({"txPair": {"first": "X9"}})).contains("X9"));
    assert!(
        error(
            FINAL_REPORT,
            json!({"breaks": [{"transactions": ["L001"], "cause": "theft", "confidence": 1}]})
        )
        .contains("theft")
    );
}

#[test]
fn files_as_people_save_them_give_the_same_digests() {
    let mut saved = Tree::default();
    for (path, bytes) in frozen().files() {
        saved.add(
            path,
            format!(
                "\u{feff}{}\r\n",
                String::from_utf8_lossy(bytes)
                    .replace('\n', "\r\n")
                    .replace("2026-01-05", "5 Jan 2026")
                    .replace("2026-01-06", "2026/01/06")
            ),
        );
    }
    assert_eq!(read("a", saved).unwrap().digests(), read("b", frozen()).unwrap().digests());
}

#[test]
fn one_malformed_case_is_an_error_that_names_it() {
    let good = String::from_utf8(frozen().file("cases/case-01.json").unwrap().to_vec()).unwrap();
    for (path, text, cause) in [
        ("cases/extra.json", good.replace("\"breaks\"", "\"braeks\""), "did you mean `breaks`"),
        (
            "cases/extra.json",
            good.replacen("\"amount\":", "\"amount\":1.5,\"x\":", 1),
            "expected i64",
        ),
        (
            "cases/extra.json",
            good.replace("\"L002\",\"date", "\"L001\",\"date"),
            "two transactions",
        ),
        (
            "cases/extra.json",
            good.replace("\"transactions\":[\"", "\"transactions\":[\"X"),
            "does not name transactions",
        ),
        ("cases/extra.json", good.replace("\"missing\"", "\"duplicate\""), "that have that cause"),
        ("cases/extra.json", good.replace("2026-01-0", "01/0"), "not a date like"),
        ("cases/extra.yaml", good.clone(), "not a .json task file"),
    ] {
        let mut files = frozen();
        files.add(path, text);
        let error = format!("{:#}", read("suite", files).err().unwrap());
        assert!(error.contains(path) && error.contains(cause), "{error}");
    }
}

fn read(origin: &str, files: ceteris_base::Tree) -> anyhow::Result<Suite> {
    Suite::read(origin, files, Default::default(), &Default::default())
}
