use ceteris_tests::{assert_contains, assert_fields, require_engine};
use serde_json::{Value, json};

use super::*;

/// The commit that adds `twice_over`, as SWE-bench would list it.
fn instance(study: &Study) -> Value {
    study.shell(mining::HISTORY);
    let git = |arguments: &str| study.shell(&format!("git -C project {arguments}"));
    json!({
        "instance_id": "lab__project-7", "repo": "lab/project", "base_commit": git("rev-parse HEAD~2").trim(),
        "patch": git("diff HEAD~2 HEAD~1 -- calc.py"), "test_patch": git("diff HEAD~2 HEAD~1 -- tests"),
        "problem_statement": "Add twice_over.\r\n", "hints_text": "a + a", "created_at": "2026-03-04T10:00:00Z",
        "FAIL_TO_PASS": "[\"tests/test_twice.py::test_twice\"]",
        "PASS_TO_PASS": ["tests/unit/test_old.py::test_nothing", "tests/unit/test_old.py::test_cut[a"],
    })
}

#[track_caller]
fn assert_runs(study: &Study) {
    study.execute("orchestrator tasks validate suite").exits(0, &[]);
    study.complete();
    assert_fields(
        &study.row("oracle"),
        json!({"task": "lab__project-7", "verdict": "pass", "labels": ["cut-test-ids-dropped"]}),
    );
}

#[test]
fn instances_come_from_json_lines_and_a_clone_and_go_back_as_predictions() {
    require_engine!();
    let study = plan(&control("oracle"));
    let good = instance(&study);
    let mut other = good.clone();
    (other["instance_id"], other["FAIL_TO_PASS"]) =
        (json!("unittest"), json!(["test_a (calc.Tests)"]));
    study.write("instances.jsonl", &format!("\u{feff}{good}\r\n\r\n{other}\r\n"));
    let said = study
        .execute("orchestrator tasks import instances.jsonl --out suite --repo .")
        .exits(1, &["1 of the 2 instances"])
        .stdout;
    assert_contains(
        &said,
        &[
            "imported  lab__project-7",
            "REFUSED   unittest: \"calc.Tests::test_a\" is not a pytest id",
        ],
    );
    assert_contains(&study.read("suite/lab__project-7/task.toml"), &["published = 2026-03-04"]);
    assert_runs(&study);
    let prediction: Value =
        serde_json::from_str(&study.read("results/predictions/main/oracle/1.jsonl")).unwrap();
    assert_eq!(
        prediction,
        json!({"instance_id": "lab__project-7", "model_name_or_path": "oracle", "model_patch": good["patch"]})
    );

    study.write("bad.json", &json!([good, {"instance_id": "x"}]).to_string());
    study
        .execute("orchestrator tasks import bad.json --out other")
        .exits(2, &["bad.json, instance 2: missing field `base_commit`"]);
}

#[test]
fn an_instances_image_gives_the_tree_and_its_history_is_hidden() {
    require_engine!();
    let study = plan(
        &(control("oracle")
            + &script("look", "pwd; git log --all --oneline | wc -l; command -v python3")),
    );
    let mut instance = instance(&study);
    let base = study.shell("docker images -q ceteris/coding | head -1");
    let python = "mkdir -p /opt/miniconda3/envs/testbed/bin && ln -s /usr/bin/python3 /opt/miniconda3/envs/testbed/bin";
    study.shell("git -C project checkout -q HEAD~2");
    study.write("Dockerfile", &format!("FROM {base}COPY project /testbed\nRUN {python}"));
    instance["image"] =
        study.shell("DOCKER_BUILDKIT=0 docker build -q --network host .").trim().into();
    study.write("instances.json", &format!("{:#}", json!([instance])));
    study.execute("orchestrator tasks import instances.json --out suite").exits(0, &[]);
    assert_runs(&study);
    assert_eq!(printed(&study, "look"), "/testbed\n1\n/opt/miniconda3/envs/testbed/bin/python3\n");
}
