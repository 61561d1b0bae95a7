use ceteris_tests::{assert_contains, assert_fields, framework, repository, require_engine};
use serde_json::json;

use super::*;

const RESPONSES: &str =
    "\n[models.gpt]\nprovider = \"simulated\"\nid = \"gpt-5.5\"\nprotocol = \"openai-responses\"\n";

fn on(model: &str, cell: &str, name: &str) -> String {
    framework(cell, name).replace("\"m\"", &format!("{model:?}"))
}

fn harnesses() -> String {
    [
        RESPONSES.into(),
        framework("claude", "claude-agent-sdk"),
        framework("deep", "deepagents"),
        on("gpt", "codex", "codex"),
    ]
    .concat()
}

#[test]
fn the_oracle_passes_every_shipped_task_and_nop_none() {
    require_engine!();
    let study = plan(&(control("oracle") + &control("nop")));
    std::os::unix::fs::symlink(repository().join("fixtures/coding"), study.path("suite")).unwrap();
    study.complete();
    assert_fields(
        &study.summary("oracle"),
        json!({"verdicts": {"pass": 20}, "pass_rate_by_stratum": {"contest": 1, "repository": 1}}),
    );
    assert_fields(&study.summary("nop"), json!({"verdicts": {"fail": 20}}));
}

#[test]
fn the_controls_work_on_tool_tasks_too() {
    require_engine!();
    let study = Study::new(2, SIMULATED, &(control("oracle") + &control("nop")));
    study.complete();
    assert_eq!(
        [&study.summary("oracle")["pass_rate"], &study.summary("nop")["pass_rate"]],
        [1.0, 0.0]
    );
}

#[test]
fn three_harnesses_pass_and_fail_as_planted_through_their_own_shells() {
    require_engine!();
    let study = plan(&(harnesses() + "[simulation]\nsolve = { repository = 1, contest = 0 }"));
    let shipped = repository().join("fixtures/coding");
    study.shell(&format!("mkdir suite; cp -r {shipped:?}/{{_codebases,_environments,gatehouse-scopes,contest-ferry}} suite"));
    study.complete();
    let rows = study.rows();
    assert_eq!(rows.len(), 6);
    for row in rows {
        let verdict = if row["stratum"] == "repository" { "pass" } else { "fail" };
        assert_fields(
            &row,
            json!({"outcome": "completed", "verdict": verdict, "simulated": true, "steps": 3, "refusals": 0}),
        );
        assert!(verdict == "pass" || row["work"]["files"] == 1, "{row}");
    }
    for (cell, shell) in
        [("claude", "\"Bash\""), ("deep", "\"execute\""), ("codex", "\"exec_command\"")]
    {
        let audit = &study.summary(cell)["audit"];
        assert_contains(&audit["added_tools"].to_string(), &[shell]);
        assert_eq!(audit["calls"], 6);
    }
}

#[test]
fn a_harness_that_hits_its_ceiling_after_the_fix_still_passes() {
    require_engine!();
    let rest = "[simulation]\noverrun = 1\n[limits]\nsteps = 3\n";
    let study = study(&(harnesses() + rest));
    study.shell(
        "cd suite/add; cp -r repo fixed; cd fixed; git init -q; git add -A; sed -i 's/a - b/a + b/' calc.py; chmod +x calc.py; \
         ln -s calc.py \"it's\"; git add -N .; git diff > ../solution.patch; cd ..; rm -rf fixed",
    );
    study.write("plan.toml", &(study.read("plan.toml") + &control("oracle")));
    study.complete();
    for cell in ["claude", "deep", "codex"] {
        assert_fields(&study.row(cell), json!({"outcome": "ceiling_steps", "verdict": "pass"}));
        assert_eq!(patch(&study, cell), patch(&study, "oracle"));
    }
}

#[test]
fn deepagents_types_a_long_reference_on_the_other_protocols() {
    require_engine!();
    let protocols = ["openai-chat", "openai-responses", "gemini"];
    let cells = protocols.map(|name| format!("[models.{name}]\nprovider = \"simulated\"\nid = \"lab/model-1\"\nprotocol = \"{name}\"{}", on(name, name, "deepagents")));
    let study = study(&(cells.concat() + &control("oracle")));
    let long = "--- /dev/null\n+++ b/data/long\n@@ -0,0 +1,4000 @@\n".to_owned()
        + &"+0123456789\n".repeat(4000);
    study.write("suite/add/solution.patch", &(study.read("suite/add/solution.patch") + &long));
    study.complete();
    for cell in protocols {
        assert_fields(
            &study.row(cell),
            json!({"outcome": "completed", "verdict": "pass", "steps": 5}),
        );
        assert_eq!(patch(&study, cell), patch(&study, "oracle"));
    }
}

#[test]
fn the_providers_own_web_tools_are_refused() {
    require_engine!();
    let code = "say(*(ask(tools=[{'type': name + '_20250910', 'name': name}]) for name in ('web_search', 'web_fetch')), task['kind'], task['limits'])";
    let study = study(&ceteris_tests::agent("a", code));
    study.complete();
    assert_eq!(
        study.said("a"),
        json!([[400, 400, "coding", {"steps": null, "wallclock_s": 1200.0}]])
    );
    assert_fields(&study.row("a"), json!({"refusals": 2, "model_calls": 0}));
}

#[test]
fn a_plan_that_cannot_work_on_coding_tasks_is_refused() {
    let cases = [
        (framework("a", "vercel-ai-sdk"), "vercel-ai-sdk has no tools for coding tasks"),
        (control("oracel"), "did you mean `oracle`?"),
        (control("codex"), "needs a `model`"),
        (script("a", FIX) + "simulation.solve = { repositry = 0.5 }", "did you mean `repository`?"),
        (script("a", FIX) + "simulation.solve = 50", "use a chance from 0 to 1"),
    ];
    for (cells, words) in cases {
        study(&cells).run().exits(2, &["plan.toml:", words]);
    }
    let study = study(&script("a", FIX));
    study
        .execute("orchestrator run --plan plan.toml --out suite/events")
        .exits(2, &["inside the suite"]);
}
