use ceteris_tests::{SIMULATED, Study, agent, assert_fields, require_engine};
use serde_json::json;

use crate::coding::{self, FIX, assert_verdict, script, with_dockerfile};

const LIMIT: &str = "\n[sandbox]\ndisk = \"16MiB\"\n";

#[test]
fn an_agent_that_writes_past_the_limit_is_stopped_wherever_it_hides_the_bytes() {
    require_engine!();
    let fill = "file = open('f', 'wb'); os.posix_fallocate(file.fileno(), 0, 2**26)";
    let hogs = [
        ("writes", "open('f', 'wb').write(bytes(2**25))".to_owned()),
        // So much that no neighbour frees the same at that moment.
        ("exits", fill.replace("2**26", "400 << 20") + "; sys.exit()"),
        ("deletes", fill.replace("; ", "; os.remove('f'); ")),
        ("locks", format!("os.mkdir('d'); os.chdir('d'); {fill}; os.chmod('.', 0)")),
        ("nests", format!("for _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)\n{fill}")),
        ("litters", "for name in range(6000): open(str(name), 'w').close()".to_owned()),
    ];
    // Each moves far more than the limit, and never holds it.
    let modest = [
        ("churns", "for _ in range(5): open('f', 'wb').write(bytes(2**23)); time.sleep(0.1)"),
        ("sparse", "open('f', 'wb').truncate(2**32); time.sleep(0.3)"),
        ("links", "open('f', 'wb').write(bytes(2**23))\nfor name in 'abcd': os.link('f', name)"),
    ];
    let cells: String =
        (hogs.iter().map(|(name, code)| agent(name, &format!("{code}\ntime.sleep(999)"))))
            .chain(modest.map(|(name, code)| agent(name, code)))
            .collect();
    let study = Study::new(1, SIMULATED, &(agent("neighbour", "time.sleep(2)") + &cells + LIMIT));
    study.execute("orchestrator run --plan plan.toml --jobs 10").exits(0, &[]);
    study.score().exits(0, &[]);
    for row in study.rows() {
        let is_hog = hogs.iter().any(|(name, _)| row["cell"] == *name);
        let outcome = if is_hog { "ceiling_disk" } else { "completed" };
        assert_fields(&row, json!({"outcome": outcome, "verdict": "fail", "attempts": 1}));
    }
}

#[test]
fn work_is_graded_after_the_limit_and_a_patch_that_passes_it_in_the_judge_fails() {
    require_engine!();
    let hog = "import os; os.posix_fallocate(os.open('/tmp/f', os.O_CREAT | os.O_RDWR), 0, 2**29)";
    let as_another_user = "setpriv --reuid 1000 --regid 1000 --clear-groups \
                           bash -c 'exec 3>/tmp/f; rm /tmp/f; head -c 64M /dev/zero >&3; sleep 999'";
    let cells = [
        script("volume", &format!("{FIX}; fallocate -l 64M /data/f; sleep 999")),
        script("user", &format!("{FIX}; {as_another_user}")),
        script("patch", &format!("{FIX}; echo \"{hog}\" >> calc.py")),
    ];
    let study = coding::study(&(cells.concat() + LIMIT));
    with_dockerfile(&study, "VOLUME /data");
    study.complete();
    for cell in ["volume", "user"] {
        assert_fields(
            &study.row(cell),
            json!({"outcome": "ceiling_disk", "verdict": "pass", "attempts": 1}),
        );
    }
    assert_eq!(study.row("patch")["outcome"], "completed");
    assert_verdict(&study, "patch", "fail", "it wrote more than the disk limit");
}
