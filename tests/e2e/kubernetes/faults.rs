use ceteris_tests::{Finished, SIMULATED, agent, assert_contains, assert_fields, signal};
use nix::sys::signal::Signal;
use serde_json::json;

use super::*;

const HELD: &str = "while not os.path.exists('/tmp/go'): time.sleep(0.05)\nsolve()";

fn release(namespace: &Namespace) {
    namespace.kubectl(&format!("exec {} -c sandbox -- touch /tmp/go", namespace.pods()[0]));
}

fn endings(study: &Study) -> Vec<String> {
    study.events(0, "attempt_ended").iter().map(|ended| ended["ending"].to_string()).collect()
}

#[test]
fn a_deleted_pod_an_eviction_and_a_restart_of_the_api_server_lose_no_result() {
    let Some(namespace) = Namespace::alone("faults") else { return };
    let study = namespace.host(Study::new(2, SIMULATED, &agent("a", HELD)), "");
    let running = study.spawn(Study::RUN);

    wait_for_agent(&study, 1);
    namespace.kubectl("delete pods --all --wait=false");
    wait_for_agent(&study, 2);
    let (name, pod) = (&namespace.name, &namespace.pods()[0]);
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let evict = format!("create --raw /api/v1/namespaces/{name}/pods/{pod}/eviction -f -");
    namespace.cluster.try_kubectl(&evict, &eviction.to_string()).exits(0, &[]);
    wait_for_agent(&study, 3);
    release(&namespace);
    wait_for_agent(&study, 4);
    namespace.cluster.order("restart-api");
    wait_for_agent(&study, 5);
    release(&namespace);

    Finished::from(running.wait_with_output().unwrap()).exits(0, &["2 of 2 runs"]);
    let endings = endings(&study);
    assert_contains(&endings[0], &["infra", "the pod was deleted"]);
    assert_contains(&endings[1], &["infra", "the pod was evicted"]);
    assert_contains(&endings[3], &["infra", "broke the pod's stream"]);
    study.score().exits(0, &[]);
    let verdicts: Vec<_> = study.rows().iter().map(|row| row["verdict"].clone()).collect();
    assert_eq!(verdicts, ["pass", "pass"]);
    assert_eq!(namespace.pods(), [""; 0]);
}

#[test]
#[ignore = "the cluster takes a minute to miss its node"]
fn a_lost_node_is_infra_and_is_retried() {
    let Some(namespace) = Namespace::alone("node") else { return };
    let study = namespace.host(Study::new(1, SIMULATED, &agent("a", HELD)), "");
    let running = study.spawn(Study::RUN);
    wait_for_agent(&study, 1);
    namespace.cluster.order("freeze-node");
    wait_until("the attempt ends", || !endings(&study).is_empty());
    namespace.cluster.order("thaw-node");
    wait_for_agent(&study, 2);
    release(&namespace);
    Finished::from(running.wait_with_output().unwrap()).exits(0, &[]);
    assert_contains(&endings(&study)[0], &["infra", "node was lost"]);
    study.score().exits(0, &[]);
    assert_fields(&study.row("a"), json!({"outcome": "completed", "verdict": "pass"}));
}

#[test]
fn a_killed_orchestrators_pod_ends_and_clean_removes_it_but_no_live_one() {
    let Some(namespace) = Namespace::new("killed") else { return };
    let study = namespace.host(Study::new(1, SIMULATED, &agent("a", HELD)), "cpus = 0.5");
    let mut running = study.spawn(Study::RUN);
    wait_for_agent(&study, 1);
    let clean = |line: &str| study.execute(line).exits(0, &[]).stdout;
    assert_contains(&clean("orchestrator clean --plan plan.toml"), &["removed 0 pods"]);

    signal(&running, Signal::SIGKILL);
    running.wait().unwrap();
    wait_until("the pod ends", || {
        namespace.kubectl("get pods -o jsonpath={.items[*].status.phase}") == "Succeeded"
    });
    assert!(!clean("orchestrator clean").contains("pods"));
    assert_contains(&clean("orchestrator clean --plan plan.toml"), &["removed 1 pods"]);
    assert_eq!(namespace.pods(), [""; 0]);
}

#[test]
fn a_sign_in_that_fails_gives_away_nothing_of_its_plug_in() {
    let Some(namespace) = Namespace::new("sign-in") else { return };
    let mut study = namespace.host(Study::new(1, SIMULATED, &agent("a", "")), "");
    let plug_in = "user: {exec: {apiVersion: client.authentication.k8s.io/v1, command: sh, \
                   args: [-c, 'echo hush; exit 1'], env: [{name: SECRET, value: hush}]}}}]";
    let given = std::fs::read_to_string(namespace.cluster.kubeconfig()).unwrap();
    study.write("kubeconfig", &format!("{}{plug_in}", given.split("user: {token").next().unwrap()));
    study.env.push(("KUBECONFIG", "kubeconfig".into()));
    // Loopback goes past it, as with kubectl.
    study.env.push(("HTTPS_PROXY", "http://127.0.0.1:1".into()));
    assert!(!study.run().exits(1, &["sign-in failed"]).stderr.contains("hush"));
    study.write("kubeconfig", &given);
    assert_contains(&study.execute("orchestrator doctor").stdout, &["ok    cluster"]);
}

#[test]
#[ignore = "it waits for two time limits"]
fn a_stream_that_falls_silent_is_infra() {
    let Some(namespace) = Namespace::alone("silent") else { return };
    let cell = agent("a", HELD) + "limits.wallclock = \"1s\"";
    let study = namespace.host(Study::new(1, SIMULATED, &cell), "");
    let running = study.spawn(Study::RUN);
    wait_for_agent(&study, 1);
    namespace.cluster.order("freeze-node");
    wait_until("the attempt has an outcome", || !study.events(1, "outcome").is_empty());
    namespace.cluster.order("thaw-node");
    Finished::from(running.wait_with_output().unwrap()).exits(0, &["has fallen silent"]);
}
