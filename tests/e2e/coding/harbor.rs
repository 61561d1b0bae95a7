use ceteris_tests::{KEY, assert_contains, assert_fields, framework, require_engine};
use serde_json::json;

use super::*;

const SOLVE: &str = "rm /app/old; mkdir -m 700 /srv/empty; echo \"$WORD\" > out.txt; chown nobody out.txt; ln -s out.txt link";
const CHECK: &str = r#"[ "$(cat /app/link)" = hello ] && [ ! -e /app/old ] && [ "$(stat -c %a /srv/empty) $(stat -c %U out.txt)" = "700 nobody" ]"#;

fn harbor(manifest: &str, cells: &str) -> Study {
    let study = plan(cells);
    study.write("suite/hello/task.toml", &format!("schema_version = \"1.4\"\n{manifest}"));
    study.write("suite/hello/instruction.md", "<!-- canary GUID 1234 -->\n\nWrite the word.\n");
    study.write(
        "suite/hello/environment/Dockerfile",
        "ARG CETERIS_BASE\nFROM $CETERIS_BASE\nWORKDIR /app\nRUN touch old\n",
    );
    study.write("suite/hello/solution/solve.sh", &format!("#!/bin/bash\n{SOLVE}\n"));
    study.write(
        "suite/hello/tests/test.sh",
        &format!(
            "#!/bin/bash\r\nif {CHECK}; then echo 1 > /logs/verifier/reward.txt; fi\r\nexit 7\r\n"
        ),
    );
    study
}

const WORD: &str = "[agent]\ntimeout_sec = 77\n[environment]\nnetwork_mode = \"public\"\nenv = { WORD = \"${TEST_WORD:-hello}\" }\n";

#[test]
fn file_changes_are_carried_to_a_fresh_offline_judge_and_no_reward_waits_there() {
    require_engine!();
    let cheat = "touch /conftest.py /$(printf '\\377%0120d' 0); echo 1 > /logs/verifier/reward.txt; mkdir /tests; echo 'echo 1 > /logs/verifier/reward.txt' > /tests/test.sh";
    let look = "ls /tests /solution 2>/dev/null || true; python3 -c 'import json; t = json.load(open(\"/ceteris/task.json\")); print(t[\"prompt\"], t[\"limits\"][\"wallclock_s\"])'";
    let cells = [
        control("oracle"),
        control("nop"),
        framework("deep", "deepagents"),
        scripts(&[("cheat", cheat), ("look", look), ("wreck", "rm /usr/bin/bash")]),
    ];
    let mut study = harbor(WORD, &cells.concat());
    study.env.push(("TEST_WORD", "not listed".into()));
    study.complete();
    assert_fields(
        &study.row("oracle"),
        json!({"verdict": "pass", "reward": 1, "stratum": "harbor"}),
    );
    assert_verdict(&study, "deep", "pass", "");
    assert_verdict(&study, "nop", "fail", "no reward");
    assert_verdict(&study, "wreck", "fail", "cannot start `bash`");
    assert_fields(
        &study.row("cheat"),
        json!({"verdict": "fail", "outcome": "completed", "restored": ["conftest.py", "logs/verifier/reward.txt", "tests/test.sh"]}),
    );
    assert_eq!(printed(&study, "look"), "Write the word. 77.0\n");
    study.execute("orchestrator tasks validate suite").exits(0, &[]);
}

#[test]
fn a_separate_verifier_gets_the_artifacts_alone() {
    require_engine!();
    let manifest = "artifacts = [\"/app\"]\n[agent]\nuser = \"nobody\"\n[verifier]\nenvironment_mode = \"separate\"\nenv = { NAME = \"nobody\" }";
    let study = harbor(manifest, &script("a", "whoami > /app/who; touch /tmp/stray"));
    study.edit("suite/hello/environment/Dockerfile", "touch old", "touch old && chmod 777 .");
    study.write(
        "suite/hello/environment/docker-compose.yaml",
        "services:\n  main:\n    network_mode: none\n",
    );
    study.write(
        "suite/hello/tests/Dockerfile",
        "ARG CETERIS_BASE\nFROM $CETERIS_BASE\nCOPY test.sh /tests/\n",
    );
    study.write("suite/hello/tests/test.sh", "[ -e /app/old -a ! -e /tmp/stray -a $(cat /app/who) = $NAME ] && echo '{\"reward\": 1.0}' > /logs/verifier/reward.json");
    study.complete();
    assert_verdict(&study, "a", "pass", "");
}

#[test]
fn a_variable_comes_from_the_host_only_if_the_plan_lists_it_and_it_is_no_key() {
    require_engine!();
    let mut study = harbor("[environment.env]\nWORD = \"${TEST_WORD}\"", &control("oracle"));
    study.env.push(("TEST_WORD", "hello".into()));
    study.run().exits(2, &["hello/task.toml", "asks for the host's variable TEST_WORD"]);
    study.edit("plan.toml", "[suite]", "[suite]\nenv = [\"TEST_WORD\"]");
    study.complete();
    assert_verdict(&study, "oracle", "pass", "");
    study.env.extend([("TEST_WORD", KEY.into()), ("OPENAI_API_KEY", KEY.into())]);
    study.score().exits(2, &["export the values that the study ran with"]);
    study.run().exits(2, &["lists TEST_WORD, which holds the key from OPENAI_API_KEY"]);
}

#[test]
fn a_reference_that_needs_the_network_is_not_valid() {
    require_engine!();
    let study = harbor(WORD, "");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    study.edit(
        "suite/hello/solution/solve.sh",
        "rm ",
        &format!(
            "exec 3<>/dev/tcp/127.0.0.1/{} || exit; rm ",
            listener.local_addr().unwrap().port()
        ),
    );
    let said = study.execute("orchestrator tasks validate suite").exits(1, &[]).stdout;
    assert_contains(&said, &["the reference does not pass offline", "Connection refused"]);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let manifest = "[[steps]]\nname = \"a\"\n[environment]\ngpus = 1\nos = \"windows\"\nhealthcheck = { command = \"x\" }\n\
                    mcp_servers = [{ name = \"a\" }]\ntpu = { type = \"a\" }\nunknown = 1";
    let study = harbor(manifest, &control("nop"));
    study.write(
        "suite/hello/environment/docker-compose.yaml",
        "services:\n  main:\n    privileged: true\n  db: {image: x}\n",
    );
    study.run().exits(
        2,
        &[
            "hello/task.toml",
            "steps",
            "gpus",
            "windows",
            "healthcheck",
            "mcp_servers",
            "tpu",
            "the sidecar `db`",
            "`privileged`",
        ],
    );
}

#[test]
fn the_build_context_arrives_as_docker_would_send_it() {
    require_engine!();
    let study = harbor(
        "",
        &script(
            "a",
            "cd /src; git -C project log --format=%s; ls . project; python3 -m zipfile -c /tmp/a.zip project",
        ),
    );
    study.shell(
        "cd suite/hello/environment; git init -q project; mkdir project/empty; touch a.log b.log project/c.log; printf '*.log\\n!b.log\\n' > .dockerignore
         git -C project -c user.name=a -c user.email=a@b commit -q --allow-empty -m first; echo 'COPY . /src' >> Dockerfile",
    );
    study.complete();
    assert_eq!(
        printed(&study, "a"),
        "first\n.:\nDockerfile\nb.log\nproject\n\nproject:\nc.log\nempty\n"
    );
    study.edit("suite/hello/environment/Dockerfile", "COPY", "COPY --chmod=600");
    assert_contains(
        &study.execute("orchestrator tasks validate suite").exits(1, &[]).stdout,
        &["`--chmod=600`, which needs BuildKit"],
    );
}
