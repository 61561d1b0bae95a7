//! `report.html` in a real browser.

use ceteris_tests::{Browser, agent, assert_contains, require_engine};
use serde_json::json;

const HOSTILE: &str = "</script><!--<img src=x onerror=ran=1><script>ran=1</script>";
const IS_OPEN: &str = "document.querySelector('dialog').open";
const LEFT: &str = ".side:first-child";
const RIGHT: &str = ".side:last-child";

#[test]
fn a_task_opens_two_runs_side_by_side_and_what_agents_wrote_stays_text() {
    require_engine!();
    let Some(chromium) = Browser::find() else {
        return eprintln!("skipped: Chromium is not on the PATH");
    };
    let fixer = "ask(system='Fix it.'); subprocess.run(['sed', '-i', 's/a - b/a + b/', 'calc.py'])";
    let vandal = format!(
        "text = {HOSTILE:?} + chr(0x202e) + chr(27) + 'w' * 300\n\
         ask(system=text); open('notes.txt', 'w').write(text)\n\
         ask(system='long ' * 100000)"
    );
    let cells = agent("fixer", fixer) + &agent("vandal", &vandal);
    let study = crate::coding::study(&(cells + "[[phases]]\nname = \"main\"\nrepeats = 2\n"));
    study.complete();
    let page = study.read("results/report.html");
    study.score().exits(0, &[]);
    assert!(page == study.read("results/report.html"), "scoring again changed the page");

    let mut browser = Browser::open(&chromium, &study.path("results/report.html"));
    browser.resize(1200);
    let opening = browser.text("main");
    let places = ["SIMULATED", "fixer vs vandal: ", "Cost (as billed)", "Task by task", "Limits"]
        .map(|words| opening.find(words).unwrap_or_else(|| panic!("{words} in {opening}")));
    assert!(places.is_sorted(), "{opening}");
    assert_contains(&opening, &["✓✓\t✗✗", "vandal (solved nothing)"]);

    browser.click(".grid button");
    browser.wait_for(IS_OPEN);
    assert_contains(&browser.text(LEFT), &["+    return a + b", "Make add add.", "call 1"]);
    let escaped = format!("+{HOSTILE}\\u{{202e}}\\u{{1b}}");
    let command = format!("judge show events {}", study.row("vandal")["attempt"]);
    assert_contains(&browser.text(RIGHT), &[&escaped, "test_add", "is cut to fit", &command]);
    let corners = "[...document.querySelectorAll('.side')].map(it => it.getBoundingClientRect())";
    let are_abreast =
        format!("{{ const [a, b] = {corners}; a.top == b.top && a.right <= b.left }}");
    assert_eq!(browser.value(&are_abreast), true);

    for (chooser, choice) in [("cell", "vandal"), ("repeat", "2")] {
        browser.value(&format!(
            "{{ const it = document.querySelector('{LEFT} .{chooser}');
                it.value = '{choice}'; it.dispatchEvent(new Event('change')) }}"
        ));
    }
    let second = study.rows().into_iter().find(|row| row["cell"] == "vandal" && row["repeat"] == 2);
    let command = format!("judge show events {}", second.unwrap()["attempt"]);
    assert_contains(&browser.text(LEFT), &[&escaped, &command]);

    browser.click("#close");
    browser.wait_for(&format!("!{IS_OPEN}"));
    assert!(!browser.text("main").contains(HOSTILE));
    browser.call("Emulation.setEmulatedMedia", json!({"media": "print"}));
    assert_contains(&browser.text("main"), &[HOSTILE, "Registered at"]);
    browser.call("Emulation.setEmulatedMedia", json!({"media": "screen"}));

    browser.resize(390);
    browser.press_enter();
    browser.wait_for(IS_OPEN);
    browser.value("document.querySelectorAll('details').forEach(it => it.open = true)");
    let too_wide = "[...document.querySelectorAll('html, figure, dialog, .run, pre')]
        .filter(it => it.scrollWidth > it.clientWidth).map(it => it.outerHTML.slice(0, 80))";
    assert_eq!(browser.value(too_wide), json!([]));

    assert_eq!(browser.value("[typeof ran, document.images.length]"), json!(["undefined", 0]));
    assert_eq!(json!(browser.complaints), json!([]));
    let injected = "{ const it = document.createElement('script'); it.text = 'ran = 1';
        document.body.append(it); typeof ran }";
    assert_eq!(browser.value(injected), "undefined");
}
