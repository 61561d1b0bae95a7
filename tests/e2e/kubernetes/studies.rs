use ceteris_tests::{SIMULATED, agent, assert_contains};
use serde_json::Value;

use super::*;
use crate::coding::{self, FIX, MANIFEST, script};

/// What must not depend on the back end.
fn results(study: &Study) -> Vec<[Value; 7]> {
    let fields = ["cell", "task", "repeat", "outcome", "verdict", "steps", "served_models"];
    study.rows().iter().map(|row| fields.map(|field| row[field].clone())).collect()
}

fn results_on_docker(study: &Study) -> Vec<[Value; 7]> {
    study.shell("rm -rf events results cache");
    study.execute("orchestrator run --plan plan.toml --sandbox docker").exits(0, &[]);
    study.score().exits(0, &[]);
    results(study)
}

#[test]
fn a_coding_task_with_a_sidecar_is_run_and_judged_in_pods_as_on_docker() {
    let Some(namespace) = Namespace::new("coding") else { return };
    let study =
        namespace.host(coding::study(&script("a", &format!("curl -fs localhost:81; {FIX}"))), "");
    let service = "[[services]]\nname = 'web'\ncommand = 'python3 -m http.server 81'\nports = [81]";
    study.write(MANIFEST, &(study.read(MANIFEST) + service));
    study.edit(MANIFEST, "python3 -m pytest", "curl -fs localhost:81 && python3 -m pytest");

    let said = study.execute("orchestrator run --plan plan.toml").exits(0, &[]).stderr;
    let hint = said.split_once("next: ").unwrap().1.trim();
    assert_contains(hint, &["judge score events --sandbox kubernetes --registry"]);
    study.execute(hint).exits(0, &[]);
    let scheduled = namespace.kubectl("get events --field-selector reason=Scheduled -o name");
    assert_eq!(scheduled.lines().count(), 4, "a run and a verdict, each with its service");
    assert_eq!(namespace.pods(), [""; 0]);
    assert!(!study.stored_text().contains(&namespace.cluster.registry()));
    assert_contains(
        study.events(0, "environment")[0]["engine"].as_str().unwrap(),
        &["Kubernetes v1."],
    );
    assert_eq!(study.row("a")["verdict"], "pass");
    assert_eq!(results(&study), results_on_docker(&study));
}

#[test]
#[ignore = "it pushes four frameworks, and runs 64 runs on each back end"]
fn the_main_plan_gives_the_same_verdicts_as_on_docker() {
    let Some(namespace) = Namespace::alone("main") else { return };
    let plan = std::fs::read_to_string(repository().join("plans/main.toml")).unwrap();
    let plan = plan.replace("\"../", &format!("\"{}/", repository().display()));
    let study = namespace.host(Study::with_plan(&plan), "");
    study.execute("orchestrator run --plan plan.toml").exits(0, &["64 of 64 runs"]);
    study.score().exits(0, &[]);
    let on_kubernetes = results(&study);
    let passed = on_kubernetes.iter().filter(|row| row[4] == "pass").count();
    assert!((1..64).contains(&passed), "{passed} passed, so the verdicts show nothing");
    assert_eq!(on_kubernetes, results_on_docker(&study));
}

#[test]
fn doctor_checks_the_cluster_the_permissions_and_the_registry() {
    let Some(namespace) = Namespace::new("doctor") else { return };
    let study = namespace.host(Study::new(1, SIMULATED, &agent("a", "solve()")), "");
    let report = study.execute("orchestrator doctor").stdout;
    assert_contains(
        &report,
        &["ok    cluster: Kubernetes v1.", "ok    permissions", "ok    registry"],
    );

    study.edit("plan.toml", &namespace.name, "default");
    let report = study.execute("orchestrator doctor").exits(1, &[]).stdout;
    assert_contains(
        &report,
        &["FIX   permissions", "may not create pods", "deploy/kubernetes.yaml"],
    );
    study.edit("plan.toml", "namespace = 'default'", "context = 'elsewhere'");
    study.run().exits(1, &["cannot reach a Kubernetes cluster", "elsewhere"]);
}
