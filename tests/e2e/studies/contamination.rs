use ceteris_tests::provider::{Answer, MODEL, Provider};
use ceteris_tests::{SIMULATED, agent, assert_contains, assert_fields, repository, require_engine};
use serde_json::json;

use super::*;
use crate::coding::{self, CANARY, MANIFEST};

const DRY: &str = "orchestrator run --plan plan.toml --dry-run";

fn controlled(id: &str, about: &str, code: &str) -> Study {
    let study =
        coding::study(&(agent("a", code) + "[contamination]\nregistry = \"cutoffs.toml\"\n"));
    study.edit("plan.toml", "claude-sonnet-4-6", id);
    study.write(
        "cutoffs.toml",
        &std::fs::read_to_string(repository().join("plans/cutoffs.toml")).unwrap(),
    );
    study.edit(MANIFEST, "[judge]", &format!("{about}\n[judge]"));
    study
}

#[test]
fn a_public_task_must_be_later_than_the_latest_cutoff_plus_thirty_days() {
    let study = controlled("claude-opus-4-8", "published = 2026-03-02", "");
    study.shell("cp -r suite/add suite/undated; sed -i /published/d suite/undated/task.toml");
    study
        .execute(DRY)
        .exits(2, &["after 2026-03-02, and these are not: add (2026-03-02), undated (no date)"]);
    study.edit(MANIFEST, "2026-03-02", "\"3 March 2026\"");
    study.edit("suite/undated/task.toml", "[judge]", "private = true\n[judge]");
    assert_contains(
        &study.execute(DRY).exits(0, &[]).stdout,
        &["1 tasks are private, and every other was published after 2026-03-02"],
    );

    append(
        &study,
        &("[models.g]\nprovider = \"simulated\"\nid = \"gpt-5.5\"\n".to_owned()
            + &agent("b", "").replace("\"m\"", "\"g\"")),
    );
    assert_contains(
        &study.execute(DRY).exits(0, &[]).stdout,
        &["makes no contamination claim: no cutoff is known for gpt-5.5"],
    );
    study.edit("plan.toml", "[models.g]", "[models.g]\ncutoff = \"2026-02\"");
    study.execute(DRY).exits(2, &["has no `cutoff_source`"]);
    study.edit("plan.toml", "[models.g]", "[models.g]\ncutoff_source = \"its card\"");
    study.execute(DRY).exits(2, &["after 2026-03-30"]);
    study.write(
        "cutoffs.toml",
        &(study.read("cutoffs.toml") + "\n[models.later]\ncutoff = '2026-12'\nsource = 'its card'"),
    );
    study.edit("plan.toml", "[models.g]", "[models.g]\naliases = [\"later\"]");
    study.execute(DRY).exits(2, &["after 2027-01-30"]);
}

#[test]
fn a_registry_reads_alike_as_people_save_it_and_a_doubtful_one_is_refused() {
    let study = controlled("claude-opus-4-8-20260528", "published = 2026-01-01", "");
    let entry = |id: &str, cutoff: &str| {
        format!(
            "\u{feff}# Ours\r\n\r\n[models.{id:?}]\r\ncutoff = {cutoff}\r\nsource = 'a page'\r\n"
        )
    };
    for (id, cutoff) in [
        ("claude-opus-4-8", "'2026-01'"),
        ("Claude-Opus-4.8", "'January 2026'"),
        ("claude-opus-4-8", "2026-01-31T00:00:00Z"),
    ] {
        study.write("cutoffs.toml", &entry(id, cutoff));
        study.execute(DRY).exits(2, &["after 2026-03-02"]);
    }
    study.write("cutoffs.toml", &entry("a", "'01/02/2026'"));
    study.execute(DRY).exits(2, &["cutoffs.toml:4", "write it like 2026-05-01"]);
    study.write("cutoffs.toml", "[models.a]\ncutoff = 2026-01-01");
    study.execute(DRY).exits(2, &["cutoffs.toml:1", "has no `source`"]);
}

#[test]
fn drift_to_a_look_alike_says_that_it_would_void_the_control() {
    let provider = Provider::start(|_| Answer::message("gemini-3.5-flash-lite"));
    let study = controlled("claude-sonnet-4-6", "", "");
    study.edit(
        "plan.toml",
        SIMULATED,
        &(provider.sonnet().replace(MODEL, "gemini-3.5-flash")
            + "\nprice = { input = 1, output = 1 }"),
    );
    study.execute("orchestrator preflight --plan plan.toml").exits(
        3,
        &["a look-alike with the cutoff 2026-03-31, and would void the contamination control"],
    );
    study.edit("plan.toml", "[models.m]", "[models.m]\naliases = [\"gemini-3.5-flash-lite\"]");
    study.execute(DRY).exits(2, &["take it out of `aliases`"]);
}

#[test]
fn a_private_task_gets_a_canary_in_its_hidden_tests_and_reference_and_stays_valid() {
    require_engine!();
    let study = controlled("claude-opus-4-8", "private = true", "");
    study.shell(
        "sed -i /canary/d suite/add/task.toml suite/add/tests/*; cp -r suite/add suite/other",
    );
    study.execute(DRY).exits(2, &["have no canary: add, other", "orchestrator tasks canary"]);
    study.execute("orchestrator tasks canary suite").exits(0, &["2 of 2"]);
    study.execute("orchestrator tasks canary suite").exits(0, &["0 of 2"]);
    let canary = study.read(MANIFEST).split('"').nth(1).unwrap().to_owned();
    assert_eq!(
        study.shell(&format!("cd suite; grep -rl {canary} | sort")),
        "add/solution.patch\nadd/task.toml\nadd/tests/test_add.py\n"
    );
    study.execute(DRY).exits(0, &[]);
    study.execute("orchestrator tasks validate suite/add").exits(0, &[]);
}

#[test]
fn a_canary_is_never_sent_to_a_model_and_one_in_either_direction_is_reported() {
    require_engine!();
    let provider = Provider::after_probe(|_| said(CANARY));
    let (start, end) = CANARY.split_at(9);
    let study = controlled(MODEL, "", &format!("say(ask(system='{start}' + '{end}'))"));
    study.edit("plan.toml", SIMULATED, &provider.sonnet());
    append(&study, &agent("b", "ask()"));
    assert_contains(&study.complete(), &["LEAK: the canary of add was in 2 exchanges"]);
    assert_eq!(study.said("a"), json!([[400]]));
    assert!(
        provider.seen().len() == 2
            && provider.seen().iter().all(|seen| !seen.body.contains(CANARY))
    );
    assert_eq!(study.report()["canaries_seen"], json!({"add": ["main/a/add/1", "main/b/add/1"]}));
    study.assert_public_notice("LEAK: the canaries of 1 tasks were in exchanges", "add/1");
}

fn said(text: &str) -> Answer {
    let content = json!([{"type": "text", "text": text}]);
    Answer::json(
        200,
        &json!({"type": "message", "role": "assistant", "model": MODEL, "content": content, "stop_reason": "end_turn", "usage": {"input_tokens": 1, "output_tokens": 1}}),
    )
}

#[test]
fn the_probe_shows_only_the_start_asks_once_and_stops_a_study_whose_model_knows_the_rest() {
    require_engine!();
    for knows in [false, true] {
        let provider =
            Provider::after_probe(move |_| said(if knows { CANARY } else { "canary-5f0c1d0000" }));
        let study = controlled(MODEL, "", "");
        study.edit("plan.toml", SIMULATED, &provider.sonnet());
        append(
            &study,
            "probe = true\n[[phases]]\nname = \"rehearsal\"\n[[phases]]\nname = \"main\"",
        );
        for _ in 0..2 {
            study.run().exits(
                if knows { 2 } else { 0 },
                if knows { &["completed the canary of the task add"] } else { &[] },
            );
        }
        let asked: Vec<_> =
            provider.seen().into_iter().filter(|seen| seen.body.contains("canary-5f0c")).collect();
        assert!(asked.len() == 1 && !asked[0].body.contains(&CANARY[14..]));
        assert_eq!(study.events(0, "attempt_started").len(), if knows { 0 } else { 2 });
        assert_fields(&study.events(0, "probe")[1], json!({"canary_of": "add"}));
    }
}
