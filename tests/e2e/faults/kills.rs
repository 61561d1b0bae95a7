use std::process::Child;

use ceteris_tests::{Study, assert_fields, containers_of, require_engine, wait_until};
use serde_json::json;

use super::{assert_no_drafts, attempts};
use crate::coding::{self, FIX, script};

fn kill_and_see_its_sandboxes_end(mut running: Child) {
    running.kill().unwrap();
    running.wait().unwrap();
    wait_until("its sandboxes have ended", || containers_of(running.id()).is_empty());
}

fn is_testing(study: &Study, judge: &Child) -> bool {
    let listing = |name| study.shell(&format!("docker top {name} 2>&1 || true"));
    containers_of(judge.id()).iter().any(|name| listing(name).contains("pytest"))
}

#[test]
fn either_binary_can_be_killed_in_the_middle_of_a_coding_task() {
    require_engine!();
    let slow_to_test = "echo 'import time; time.sleep(2)' >> calc.py";
    let mut study = coding::study(&script("a", &format!("{FIX}; {slow_to_test}; sleep 1.5")));
    study.shell("mkdir scratch");
    study.env.push(("TMPDIR", study.path("scratch").display().to_string()));

    let orchestrator = study.spawn(Study::RUN);
    wait_until("the agent runs", || !study.events(1, "agent_started").is_empty());
    kill_and_see_its_sandboxes_end(orchestrator);
    // As if it had died a little later, while it took the work out.
    let (_, draft) =
        ceteris_record::Folder::new(study.path("events")).draft().unwrap().keep().unwrap();
    study.run().exits(0, &[]);
    assert!(!draft.exists());

    let judge = study.spawn("judge score events");
    wait_until("the tests run", || is_testing(&study, &judge));
    kill_and_see_its_sandboxes_end(judge);
    study.score().exits(0, &[]);
    assert_fields(&study.row("a"), json!({"outcome": "completed", "verdict": "pass"}));
    assert_eq!(attempts(&study), [2]);
    assert_no_drafts(&study);
    assert_eq!(study.shell("ls -A scratch"), "");
}

/// Only a container that has started ends by itself.
#[test]
fn a_container_that_a_dead_process_never_started_is_reaped_and_no_one_elses() {
    require_engine!();
    let study =
        Study::new(1, ceteris_tests::SIMULATED, &ceteris_tests::agent("a", "time.sleep(999)"));
    let mut orchestrator = study.spawn(Study::RUN);
    wait_until("the agent runs", || !study.events(1, "agent_started").is_empty());
    let (pid, running) = (orchestrator.id(), containers_of(orchestrator.id()).remove(0));
    let twin = r#"--label ceteris.owner={{index .Config.Labels "ceteris.owner"}} {{.Image}} true"#;
    study.shell(&format!("docker create $(docker inspect --format '{twin}' {running})"));
    let foreign = study
        .shell(&format!("docker create $(docker inspect --format {{{{.Image}}}} {running}) true"));
    orchestrator.kill().unwrap();
    orchestrator.wait().unwrap();
    study.score().exits(1, &[]);
    assert_eq!(study.shell(&format!("docker rm {foreign}")), foreign);
    assert_eq!(containers_of(pid), [""; 0]);
}
