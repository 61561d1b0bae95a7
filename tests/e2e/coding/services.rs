use ceteris_tests::{assert_fields, repository, require_engine};
use serde_json::json;

use super::*;

#[test]
fn an_agent_reaches_postgres_and_the_oidc_mock_on_loopback_and_neither_has_a_way_out() {
    require_engine!();
    let look = r#"python3 - <<'END'
import json, psycopg, urllib.request
many = [psycopg.connect("postgresql://app@localhost/app") for _ in range(20)]
print(many[-1].execute("select length(repeat('x', 9)), length(%s)", ["y" * 3_000_000]).fetchone())
print(len(many[0].execute("select repeat('x', 3000000)").fetchone()[0]))
print("jwks_uri" in json.load(urllib.request.urlopen("http://127.0.0.1:9400/a/.well-known/openid-configuration")))
print(urllib.request.urlopen("http://127.0.0.1:8000/up").read().decode().strip())
END
pgrep -c postgres || true"#;
    let study = study(&script("a", look));
    study.shell(&format!("cp -r {:?} suite", repository().join("fixtures/coding/_environments")));
    study.edit(MANIFEST, "[judge]", "environment = \"../_environments/python\"\n[judge]");
    let services = r#"
[[services]]
name = "db"
environment = "../_environments/postgres"
ports = [5432]
ready = "pg_isready -h 127.0.0.1"
[[services]]
name = "login"
environment = "../_environments/oidc"
ports = [9400]
[[services]]
name = "slow"
user = "nobody"
command = "cd /tmp; (sleep 1; echo $(whoami) $(grep -Lx down /sys/class/net/*/operstate) > up) & python3 -m http.server"
ports = [8000]
ready = "test -s /tmp/up"
"#;
    study.write(MANIFEST, &(study.read(MANIFEST) + services));
    study.complete();
    assert_eq!(
        printed(&study, "a"),
        "(9, 3000000)\n3000000\nTrue\nnobody /sys/class/net/lo/operstate\n0\n"
    );
}

#[test]
fn a_service_that_does_not_start_is_infra_and_is_named() {
    require_engine!();
    let study = study(&script("a", FIX));
    study.write(
        MANIFEST,
        &(study.read(MANIFEST)
            + "[[services]]\nname = \"db\"\ncommand = \"echo no disk; exit 9\"\nports = [5432]"),
    );
    study.run().exits(1, &["the service db did not start: it exited with 9", "no disk"]);
    study.score().exits(1, &["no run could be scored"]);
    assert_fields(&study.row("a"), json!({"outcome": "infra", "verdict": null}));
}

#[test]
fn a_failure_under_a_service_that_has_ended_says_so_and_is_not_cached() {
    require_engine!();
    let study = study(&script("a", FIX));
    let once =
        "python3 -c \"import socket; s = socket.create_server(('', 81)); s.accept(); s.accept()\"";
    study.write(
        MANIFEST,
        &format!(
            "{}[[services]]\nname = 'db'\ncommand = '''{once}'''\nports = [81]",
            study.read(MANIFEST)
        ),
    );
    study.edit(
        MANIFEST,
        "python3 -m pytest",
        "curl -s localhost:81; sleep 0.5; exit; python3 -m pytest",
    );
    study.complete();
    assert_verdict(&study, "a", "fail", "the service db had ended");
    assert_eq!(study.shell("ls cache/ceteris/verdicts"), "");
}
