//! The engine's faults and quirks. A test that breaks one starts its own.

use std::sync::Arc;

use ceteris_tests::provider::{Answer, MODEL, Provider};
use ceteris_tests::{Finished, PrivateEngine, Study, assert_fields, require_root, wait_until};
use serde_json::json;

use super::{attempts, calls_paid_for};

/// An agent in bash alone, with `ask` and `report`.
fn study(engine: &PrivateEngine, provider: &Provider, tasks: usize, script: &str) -> Study {
    let kit = format!(
        r#"post() {{
            exec 3<>/dev/tcp/127.0.0.1/7000
            printf 'POST %s HTTP/1.0\r\ncontent-length: %s\r\n\r\n%s' $1 ${{#2}} "$2" >&3
            read -rd '' -u 3; [[ $REPLY == 'HTTP/1.0 200'* ]]
        }}
        ask() {{ post /v1/messages '{{"model": "{MODEL}", "max_tokens": 100, "messages": []}}'; }}
        report() {{ post /tools/finalReport '{{"breaks": []}}'; }}"#
    );
    let cell = format!(
        "[cells.a]\nmodel = \"m\"\nimage = \"tiny\"\ncommand = [\"/bin/bash\", \"-c\", '''{kit}\n{script}''']"
    );
    let mut study = Study::new(tasks, &provider.sonnet(), &cell);
    study.env.push(("DOCKER_HOST", engine.host()));
    study
}

#[test]
fn a_study_outlasts_an_engine_that_is_restarted_and_one_that_crashes() {
    require_root!();
    let engine = PrivateEngine::start();
    // The agent waits for ever if its second call is turned down: in the second run, then in the third.
    let provider = Provider::after_probe(|seen| match seen.number {
        4 | 6 => Answer::error(400, "invalid_request_error", "wait"),
        _ => Answer::message(MODEL),
    });
    let study = study(&engine, &provider, 3, "ask; ask || /bin/sleep 999; report");
    let running = study.spawn(Study::RUN);
    for (attempt, signal) in [(2, "TERM"), (3, "KILL")] {
        wait_until("the agent waits", || {
            study.events(attempt, "response").len() == 2 || !study.events(0, "stopped").is_empty()
        });
        engine.order(signal);
        wait_until("the loss is seen", || !study.events(attempt, "outcome").is_empty());
        engine.order("start");
    }
    Finished::from(running.wait_with_output().unwrap()).exits(0, &["3 of 3 runs"]);
    assert_eq!(engine.docker("ps --all --quiet"), "");
    study.score().exits(0, &[]);
    for row in study.rows() {
        assert_fields(&row, json!({"outcome": "completed", "cost_usd": 0.009}));
    }
    assert_eq!(attempts(&study), [1, 2, 2]);
    assert_eq!(calls_paid_for(&study), [8.0, 8.0]);
}

#[test]
fn a_disk_that_someone_else_filled_is_no_fault_of_the_agent() {
    require_root!();
    let engine = Arc::new(PrivateEngine::start());
    let neighbour = Arc::downgrade(&engine);
    let provider = Provider::after_probe(move |seen| {
        match seen.number {
            1 => neighbour.upgrade().unwrap().order("fill"),
            2 => neighbour.upgrade().unwrap().order("free"),
            _ => {}
        }
        Answer::message(MODEL)
    });
    let script =
        "ask; printf %99999s > /notes; saved=$?; /bin/sleep 0.5; ask; ((saved == 0)) && report";
    let study = study(&engine, &provider, 1, script);
    study.run().exits(0, &["infra (the disk that holds the sandboxes is full"]);
    assert_eq!(engine.docker("ps --all --quiet"), "");
    study.score().exits(0, &[]);
    assert_fields(&study.row("a"), json!({"outcome": "completed", "attempts": 2}));
    assert_eq!(calls_paid_for(&study), [4.0, 4.0]);
}

#[tokio::test]
async fn the_end_of_a_container_with_a_longer_name_is_not_taken_for_this_ones() {
    use ceteris_sandbox::docker::Engine;
    use ceteris_sandbox::{Choice, Spec};

    ceteris_tests::require_engine!();
    let engine = Engine::connect().await.unwrap();
    let image = engine.base_image(&|_| ()).await.unwrap();
    let spec = Spec::for_task(image.clone(), 64 << 20, std::time::Duration::from_secs(300));
    let booted = Choice::default().connect(&engine).await.unwrap().boot(&spec).await.unwrap();
    let study = Study::new(1, ceteris_tests::SIMULATED, "");
    for name in ceteris_tests::containers_of(std::process::id()) {
        study.shell(&format!("docker run --rm --network none --name {name}-other {image} true"));
    }
    assert_eq!(booted.machine.explain_loss().await, None);
    booted.machine.destroy().await.unwrap();
}
