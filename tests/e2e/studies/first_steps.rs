use ceteris_tests::{assert_contains, repository, require_engine};
use serde_json::Value;

use super::*;

#[test]
fn init_writes_a_plan_that_runs_and_overwrites_nothing() {
    require_engine!();
    let study = Study::with_plan("mine");
    study.execute("orchestrator init").exits(2, &["plan.toml exists"]);
    study.shell("rm plan.toml; mkdir suite; touch suite/mine");
    study.execute("orchestrator init").exits(0, &["next: orchestrator run --plan plan.toml"]);
    assert_eq!(study.shell("ls suite"), "mine\n");
    study.edit("plan.toml", "# limit = 10", "limit = 1");
    study.complete();
    assert_counts(&study, &["verdict"], &[("pass", 2)]);
    assert_contains(
        &study.execute("orchestrator doctor").exits(0, &[]).stdout,
        &["ok    engine: Docker", "ok    images: all are there"],
    );

    study
        .execute(&format!(
            "orchestrator init --plan deep/er.toml --suite {}",
            repository().join("fixtures/coding").display()
        ))
        .exits(0, &[]);
    assert_contains(
        &study
            .execute("orchestrator run --plan deep/er.toml --out new --dry-run")
            .exits(0, &[])
            .stdout,
        &["20 tasks", "cell deepagents"],
    );
}

#[test]
fn every_shipped_plan_comes_out_of_the_binary_with_its_suite() {
    let (study, root) = (Study::with_plan(""), repository());
    let plans = study.shell(&format!("cd {root:?}/plans; grep -o 'fixtures/[a-z]*' *"));
    assert!(plans.lines().count() >= 6);
    for (name, suite) in plans.lines().map(|line| line.split_once(".toml:").unwrap()) {
        study
            .execute(&format!("orchestrator init --example {name} --plan {name}/p.toml"))
            .exits(0, &[]);
        study.shell(&format!("diff -r {name}/suite {root:?}/{suite}"));
        let dry_run = format!("orchestrator run --plan {name}/p.toml --simulate --dry-run");
        study.execute(&dry_run).exits(0, &[]);
    }
    study
        .execute("orchestrator init --example codin")
        .exits(2, &["similar value exists: 'coding'"]);
}

#[test]
fn doctor_names_each_problem_with_its_fix() {
    require_engine!();
    let model = "provider = \"anthropic\"\nid = \"claude-sonnet-4-6\"";
    let mut study = Study::new(
        1,
        model,
        "[cells.a]\nmodel = \"m\"\ncommand = [\"true\"]\nimage = \"ceteris/absent:1\"\nmemory = \"15TiB\"",
    );
    let expected = [
        "FIX   key of m: the model m needs a key in ANTHROPIC_API_KEY; export it",
        "FIX   memory",
        "builds or pulls ceteris/absent:1",
        "disk here",
    ];
    assert_contains(
        &study.execute("orchestrator doctor").exits(1, &["2 things"]).stdout,
        &expected,
    );
    study.env.push(("DOCKER_HOST", format!("unix://{}", study.path("no.sock").display())));
    study.edit("plan.toml", "image", "imag");
    assert_contains(
        &study.execute("orchestrator doctor").exits(1, &[]).stdout,
        &["FIX   engine", "start one", "FIX   plan", "did you mean `image`?"],
    );
}

#[test]
fn the_published_schema_is_current_and_takes_the_shipped_plans_alone() {
    let schema = Study::with_plan("").execute("orchestrator schema").exits(0, &[]).stdout;
    assert!(
        schema == std::fs::read_to_string(repository().join("docs/plan.schema.json")).unwrap(),
        "run `orchestrator schema > docs/plan.schema.json`"
    );
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:plan", serde_json::from_str(&schema).unwrap()).unwrap();
    let plan = compiler.compile("urn:plan", &mut schemas).unwrap();
    for file in
        std::fs::read_dir(repository().join("plans")).unwrap().map(|entry| entry.unwrap().path())
    {
        let text = std::fs::read_to_string(&file).unwrap();
        let fits = |text: &str| {
            schemas
                .validate(&toml::from_str::<Value>(text).unwrap(), plan)
                .map_err(|error| format!("{error:#}"))
        };
        assert_eq!(
            fits(&text).is_ok(),
            !file.ends_with("cutoffs.toml"),
            "{file:?}: {:?}",
            fits(&text)
        );
        assert!(fits(&text.replacen("framework =", "framwork =", 1)).is_err());
    }
}

#[test]
fn bash_completes_both_programs() {
    let study = Study::with_plan("");
    for (program, typed, completed) in
        [("orchestrator", "doc", "doctor\n"), ("judge", "sc", "score\n")]
    {
        study.write(
            "script",
            &study.execute(&format!("{program} completions bash")).exits(0, &[]).stdout,
        );
        let complete = format!(
            "source ./script; COMP_WORDS=({program} {typed}); COMP_CWORD=1; _{program} {program} {typed} {program}; echo $COMPREPLY"
        );
        assert_eq!(study.shell(&complete), completed);
    }
}
