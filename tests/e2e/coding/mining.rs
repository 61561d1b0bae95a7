use ceteris_tests::{assert_contains, assert_fields, require_engine};
use serde_json::json;

use super::*;

pub const HISTORY: &str = r#"
git init -q project; cd project; mkdir tests
commit() { git add -A; git -c user.name=A -c user.email=a@localhost commit -q --date="$1T12:00" -m "$2"; }
printf 'def add(a, b):\n    return a - b\n' > calc.py; echo one > requirements.txt
echo 'def test_nothing(): pass' > tests/test_old.py; commit 2026-01-01 'Start the project here'
echo 'More words.' > README.md; commit 2026-01-02 'Describe the project at last'
sed -i 's/a - b/a + b/' calc.py
printf 'import calc, os\ndef test_add(): assert calc.add(1, 2) == 3\ndef test_set_up(): assert os.path.exists("installed")\n' > tests/test_add.py
for n in {1..30}; do echo "def test_coin_$n(): assert os.urandom(1)[0] < 128"; done >> tests/test_add.py
commit 2026-02-03 $'Make adding give the sum (#7)\n\nSigned-off-by: A <a@localhost>'
git rm -q tests/test_add.py; commit 2026-02-04 'Drop the flaky tests again'
printf 'def twice_over(a):\n    return a + a  # as before\n' >> calc.py
printf 'from calc import twice_over\ndef test_twice(): assert twice_over(2) == 4\n' > tests/test_twice.py
mkdir tests/unit; git mv tests/test_old.py tests/unit
commit 2026-03-04 'Double numbers with return a + a  # as before'
echo '# tidy' >> calc.py; echo 'def test_more(): pass' >> tests/unit/test_old.py; commit 2026-03-05 'Tidy up a little'
"#;

const MINE: &str = "orchestrator tasks mine project --out suite --test-command python3~-m~pytest --setup-command cp~calc.py~installed";

#[test]
fn commits_become_valid_tasks_with_labels_and_the_rest_get_a_reason() {
    require_engine!();
    let study = plan(&(control("oracle") + &control("nop")));
    study.shell(HISTORY);
    study.shell("cd project; git log --format=%h --abbrev=10 > ../ids");
    let ids = study.read("ids");
    let ids: Vec<_> = ids.lines().collect();
    let said = study.execute(MINE).exits(0, &[]).stdout;
    let reasons =
        ["no test fails without the fix and passes with it", "it adds or changes no test file"];
    assert_contains(&said, &reasons);
    assert_contains(&study.read("suite/rejected.txt"), &reasons);

    let task = |file: &str| study.read(&format!("suite/{}/{file}", ids[1]));
    let expected = [
        "published = 2026-03-04",
        "tests-use-new-names: only the fix introduces twice_over",
        "possible-spoiler: it quotes a line of the fix",
        "\"tests/test_twice.py::test_twice\"",
        "remove = [\"tests/test_old.py\"]",
        "\"tests/unit/test_old.py::test_nothing\"",
    ];
    assert_contains(&task("task.toml"), &expected);
    let canary = task("solution.patch").lines().next().unwrap().to_owned();
    assert_contains(
        &(task("task.toml") + "\n" + &task("hidden/tests/test_twice.py")),
        &[&format!("\"{canary}\""), &format!("# {canary}")],
    );

    let first = |file: &str| study.read(&format!("suite/{}/{file}", ids[3]));
    assert_eq!(
        first("instruction.md"),
        "Make this change to the repository:\n\nMake adding give the sum\n"
    );
    assert_contains(
        &first("task.toml"),
        &["flaky-tests-dropped", "tests/test_add.py::test_set_up"],
    );
    assert!(!first("task.toml").split("[judge]").nth(1).unwrap().contains("coin"));
    // One image for both, made from a tree that has neither fix.
    assert_eq!(
        study.shell("cat suite/_environments/*/tree/calc.py"),
        "def add(a, b):\n    return a - b\n"
    );

    study.complete();
    assert_fields(&study.summary("oracle"), json!({"verdicts": {"pass": 2}}));
    assert_fields(&study.summary("nop"), json!({"verdicts": {"fail": 2}}));
    assert!(
        study
            .rows()
            .iter()
            .any(|row| row["labels"] == json!(["tests-use-new-names", "possible-spoiler"]))
    );
    study.execute(&format!("{MINE} --limit 2")).exits(0, &["suite has 2 valid tasks"]);
    assert_contains(&study.read("suite/rejected.txt"), &reasons);
    study.execute("orchestrator run --plan suite/plan.toml --out other --dry-run").exits(0, &[]);
}

#[test]
fn a_wrong_command_or_path_is_explained() {
    require_engine!();
    let study = plan("");
    study.execute(MINE).exits(2, &["cannot read the history of project"]);
    study.shell(HISTORY);
    let said = study
        .execute("orchestrator tasks mine project --out suite --test-command make~check")
        .exits(1, &["makes a task"])
        .stdout;
    assert_contains(
        &said,
        &[
            "the tests do not run with the fix: the runner wrote no JUnit report, and the exit status was 127",
        ],
    );
    study
        .execute("orchestrator tasks mine project --out project --test-command x")
        .exits(2, &["is not empty"]);
}
