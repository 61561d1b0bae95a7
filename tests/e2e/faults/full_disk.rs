use ceteris_tests::provider::{Answer, MODEL, Provider};
use ceteris_tests::{SmallDisk, Study, agent, assert_contains, require_root};

use super::{assert_no_drafts, calls_paid_for};

/// The disk grows by a page after each failure, so that it runs out at every kind of write.
#[test]
fn a_full_disk_under_the_record_or_the_results_loses_nothing_that_was_finished() {
    require_root!();
    let provider = Provider::after_probe(|_| Answer::message(MODEL));
    let study = Study::new(2, &provider.sonnet(), &agent("a", "ask(); ask(); report()"));
    study.shell("cp -r $(sed -n 's/^path = //p' plan.toml | tr -d '\"') suite; rm suite/cases/case-{0[3-9],[12]?}.json");
    study.shell("sed -i 's/^path = .*/path = \"suite\"/' plan.toml");
    let mut kib = 16;
    let record = SmallDisk::at(study.path("events"), kib);
    loop {
        let finished = study.run();
        if finished.code == 0 {
            break;
        }
        finished.exits(1, &["events", "No space left on device", "make room"]);
        // An attempt that was cut short stays in the record, so the last ones need more.
        kib += if study.events(0, "attempt_started").len() < 4 { 4 } else { 1024 };
        record.resize(kib);
    }
    let endings = study.events(0, "attempt_ended");
    let count = |is_interrupted: bool| {
        endings
            .iter()
            .filter(|ended| (ended["ending"]["interrupted"] == true) == is_interrupted)
            .count()
    };
    assert!(count(true) > 0 && count(false) == 2, "{endings:?}");

    let results = SmallDisk::at(study.path("results"), 1024);
    study.score().exits(0, &[]);
    let served = provider.seen().iter().filter(|seen| !seen.is_probe()).count() as f64;
    let [low, high] = calls_paid_for(&study);
    assert!((4.0..=served).contains(&low) && served <= high, "{low} {served} {high}");
    assert!(study.rows().iter().all(|row| row["cost_usd"] == 0.009));

    let whole = study.stored_text();
    results.resize(study.shell("du -sk results | cut -f1").trim().parse::<u64>().unwrap() + 8);
    for line in ["judge score events", "judge package events --out results/study.tar.gz"] {
        assert_contains(&study.execute(line).exits(1, &["results/"]).stderr, &["make room"]);
        assert_no_drafts(&study);
    }
    assert_eq!(study.stored_text(), whole);
}
