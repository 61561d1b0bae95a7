use ceteris_tests::provider::Provider;
use ceteris_tests::{KEY, assert_contains, require_engine};

use super::*;

const VALIDATE: &str = "orchestrator tasks validate suite";

#[test]
fn each_kind_of_flaw_is_named_and_a_pass_is_cached_by_content() {
    require_engine!();
    let study = study("");
    study.shell(&format!(
        r#"cd suite; copy() {{ cp -r add $1; cd $1; }}
        (copy weak; sed -i 's/test_add"/test_add_zero"/' task.toml)
        (copy wrong; sed -i 's/== 3/== 4/' tests/*)
        (copy mute; sed -i 's/ --junitxml=$CETERIS_JUNIT//' task.toml)
        (copy stale; sed -i 's/a - b/a * b/' repo/calc.py)
        (copy shown; echo '{CANARY}' > repo/notes)
        (copy windows; for f in task.toml instruction.md solution.patch; do sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' $f; done)"#
    ));
    let expected = [
        "valid    add",
        "valid    windows",
        "INVALID  weak: it passes with no change",
        "INVALID  wrong: the reference does not pass offline: 1 of 2 tests",
        "INVALID  mute: the reference does not pass offline: the runner wrote no JUnit report",
        "INVALID  stale: its solution.patch does not apply",
        "INVALID  shown: the canary is in the starting tree, at notes",
    ];
    assert_contains(
        &study.execute(VALIDATE).exits(1, &["5 of 7 tasks are not valid"]).stdout,
        &expected,
    );
    assert_eq!(study.shell("ls cache/ceteris/validations | wc -l"), "2\n");
    study.edit(HIDDEN_TEST, "== 3", "== 5");
    assert_contains(
        &study.execute("orchestrator tasks validate suite/add").exits(1, &[]).stdout,
        &["INVALID  add"],
    );
}

#[test]
fn a_verdict_that_does_not_repeat_is_found() {
    require_engine!();
    let study = study("");
    study.edit(
        HIDDEN_TEST,
        "assert calc.add(1, 2) == 3",
        "assert calc.add(1, 2) == 3 and __import__('os').urandom(1)[0] < 128",
    );
    // Each try shows it with a chance of one in four.
    let found = (0..60).any(|_| {
        study
            .execute("orchestrator tasks validate suite --force")
            .stdout
            .contains("does not repeat")
    });
    assert!(found);
}

#[test]
fn answers_are_found_in_any_layer_of_the_image() {
    require_engine!();
    let study = study("");
    let commit = "git init -q && git add -A && git -c user.name=a -c user.email=a@b commit -qm x && rm calc.py";
    with_dockerfile(
        &study,
        &format!("COPY . /src/\nRUN cd /src && rm -f Dockerfile hidden.py\nRUN echo {CANARY}"),
    );
    study.shell(&format!(
        r#"cd suite; copy() {{ cp -r add $1; cd $1; sed -i "/canary =/d" task.toml; }}
        (copy removed; cp tests/test_add.py environment/hidden.py)
        (copy packed; echo "RUN mkdir /g && cd /g && printf 'def add(a, b):\\n    return a + b\\n\\n\\ndef neg(a):\\n    return -a\\n' > calc.py && {commit} && git gc -q" >> environment/Dockerfile)"#
    ));
    let expected = [
        "INVALID  add: the canary is in ",
        "INVALID  removed: the hidden tests/test_add.py is in a layer of the image, at /src/hidden.py",
        "INVALID  packed: the fixed calc.py is in a layer of the image, at /g/.git/objects/pack/",
    ];
    assert_contains(&study.execute(VALIDATE).exits(1, &[]).stdout, &expected);
}

#[test]
fn nothing_is_spent_on_an_invalid_task() {
    require_engine!();
    let provider = Provider::after_probe(|_| unreachable!());
    let study = study(&script("a", FIX));
    study.edit("plan.toml", SIMULATED, &provider.sonnet());
    study.edit(HIDDEN_TEST, "== 3", "== 4");
    study.run().exits(2, &["add: the reference does not pass"]);
    assert!(provider.seen().is_empty() && !study.path("events").exists());
    study.edit(HIDDEN_TEST, "== 4", "== 3");
    study.complete();
    assert_verdict(&study, "a", "pass", "");

    study.write("suite/add/repo/.env", KEY);
    study.run().exits(2, &["add/repo/.env", "holds the key"]);
}

#[test]
fn a_malformed_task_is_named() {
    let cases = [
        (
            "sed -i s/fail_to_pass/fail_to_pas/ add/task.toml",
            "add/task.toml:4: unknown key `fail_to_pas`; did you mean `fail_to_pass`?",
        ),
        (
            "sed -i '1i published = \"01/05/2026\"' add/task.toml",
            "is not a date with the year first",
        ),
        ("sed -i 's/^fail_to_pass.*/fail_to_pass = []/' add/task.toml", "doing nothing would pass"),
        ("rm add/solution.patch", "add/solution.patch is missing"),
        (": > add/instruction.md", "add/instruction.md is empty"),
        ("mkdir other", "other has no task.toml"),
        (
            "mkdir ../private; rm -r add/repo; ln -s ../../private add/repo",
            "add/repo is not inside its task",
        ),
        (
            "mkdir ../private; sed -i '1i environment = \"../../private\"' add/task.toml",
            "is not inside its task",
        ),
        (
            "echo x > ../private; ln -sf ../../private add/instruction.md",
            "instruction.md is not inside its task",
        ),
        (
            "cd add; printf '[contest]\\nrun = \"x\"' > task.toml; mkdir cases; echo > cases/1.in",
            "needs both 1.in and 1.out",
        ),
    ];
    for (damage, words) in cases {
        let study = study("");
        study.shell(&format!("cd suite; {damage}"));
        study.execute(VALIDATE).exits(2, &[words]);
    }
}
