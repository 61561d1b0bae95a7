use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use ceteris_base::Tree;
use ceteris_tests::{SIMULATED, agent, assert_contains};

use super::*;

#[tokio::test]
async fn a_registry_with_a_password_needs_docker_login_and_a_pull_secret() {
    let Some(namespace) = Namespace::new("locked") else { return };
    let mut files = Tree::default();
    files.add("program", ceteris_payloads::SCORER);
    let image = Engine::connect().await.unwrap().image_of_files("locked", &files).await.unwrap();
    let cell = format!("[cells.a]\nmodel = 'm'\nimage = '{image}'\ncommand = ['/program']");
    let mut study = namespace.host(Study::new(1, SIMULATED, &cell), "cpus = 0.5\nwait = '1s'");
    let locked = namespace.cluster.locked_registry();
    let open = format!("{}/ceteris", namespace.cluster.registry());
    study.edit("plan.toml", &open, &format!("{locked}/{}", namespace.name));
    study.env.push(("DOCKER_CONFIG", study.path("docker").display().to_string()));
    study.run().exits(1, &["401", &format!("docker login {locked}")]);

    log_in(&study, &locked);
    study.run().exits(1, &["the node cannot start the pod", "pull_secret"]);
    let log = study.read("events/study.jsonl");
    assert!(log.contains("<registry>") && !log.contains(&locked), "{log}");

    let file = study.path("docker/config.json");
    namespace
        .kubectl(&format!("create secret docker-registry pull --from-file {}", file.display()));
    study.edit("plan.toml", "wait = '1s'", "pull_secret = 'pull'");
    study.execute("orchestrator run --plan plan.toml --retry-infra").exits(0, &["1 of 1 runs"]);
}

#[test]
fn a_registry_is_required_and_must_name_a_repository() {
    ceteris_tests::require_engine!();
    let mut study =
        Study::new(1, SIMULATED, &(agent("a", "") + "[sandbox]\nbackend = 'kubernetes'\n"));
    study.env.push(("KUBECONFIG", "/dev/null".into()));
    study.run().exits(2, &["needs a registry"]);
    study.write("plan.toml", &(study.read("plan.toml") + "registry = 'https://localhost/a'"));
    study.run().exits(2, &["plan.toml", "no scheme or tag"]);
}

/// The user `test` with the password `test`.
const PASSWORD: &str = "dGVzdDp0ZXN0";

fn log_in(study: &Study, host: &str) {
    let login = serde_json::json!({"auths": {host: {"auth": PASSWORD}}});
    study.write("docker/config.json", &login.to_string());
}

/// A scripted server that signs in as hosted registries do. Gives its address.
fn registry_with_tokens() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let challenge = format!("www-authenticate: Bearer realm=\"http://{host}/token\",service=\"s\"");
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let mut reader = BufReader::new(&socket);
            if !reader.fill_buf().unwrap().first().is_some_and(u8::is_ascii_uppercase) {
                continue;
            }
            let head: String =
                reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let asks_for_token =
                head.contains("/token?scope=repository%3Aa%3Apull%2Cpush&service=s");
            let (status, header, body) = if asks_for_token && head.contains(PASSWORD) {
                (200, "server: test", r#"{"token": "granted"}"#)
            } else if head.contains("Bearer granted") {
                (202, "location: /v2/a/blobs/uploads/1", "")
            } else {
                (401, challenge.as_str(), "")
            };
            write!(socket, "HTTP/1.1 {status} \r\nconnection: close\r\n{header}\r\n\r\n{body}")
                .unwrap();
        }
    });
    host
}

#[test]
fn a_password_is_exchanged_for_a_token_where_a_registry_asks_for_one() {
    let host = registry_with_tokens();
    let table = format!("[sandbox]\nbackend = 'kubernetes'\nregistry = '{host}/a'");
    let mut study = Study::new(1, SIMULATED, &(agent("a", "") + &table));
    study.env.push(("KUBECONFIG", "/dev/null".into()));
    study.env.push(("DOCKER_CONFIG", study.path("docker").display().to_string()));
    assert_contains(&study.execute("orchestrator doctor").stdout, &["FIX   registry", "401"]);
    log_in(&study, &host);
    assert_contains(&study.execute("orchestrator doctor").stdout, &["ok    registry"]);
}
