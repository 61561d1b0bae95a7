//! Records and packages, through the real judge. Anyone can chain a changed record again, so a change
//! is hidden from the hashes, and reaches all that reads and sums the record.

use std::collections::HashMap;
use std::io::{Read, Write};

use ceteris_record::chain::Head;
use ceteris_record::{Folder, read_attempt};
use ceteris_tests::{Finished, Study, repository};
use serde_json::{Value, json};

use crate::{Mutator, cap_resources, fuzz};

const LOG: &str = "events/study.jsonl";
const VERDICTS: &str = "results/verdicts.jsonl";

/// The released packages, unpacked as `full` and `public`, and the record of a tool study dressed as `tools`.
fn packages() -> Study {
    let study = Study::with_plan("");
    study.shell(&format!(
        "records={:?}
        for name in full public; do tar xzf $records/format-2/$name.tar.gz; mv ceteris-package $name; done
        cp -r full tools; rm -r tools/events; cp -r $records/format-1/reconciliation tools/events",
        repository().join("tests/records")
    ));
    study
}

/// The exit code, which must be one that the judge chose.
fn judge(study: &Study, arguments: &str, change: &str) -> (i32, String) {
    let Finished { code, stderr, .. } =
        study.spawn(&format!("judge {arguments}")).wait_with_output().unwrap().into();
    assert!(
        [0, 1, 2, 4].contains(&code) && !stderr.contains("panicked"),
        "{code} after {change}\n{stderr}"
    );
    (code, stderr)
}

fn describe(old: &Value, new: &Value) -> String {
    let changes = ceteris_base::json::differences(old, new);
    let short = ceteris_base::json::short;
    changes
        .iter()
        .take(8)
        .map(|change| format!("{} = {}; ", change.path, short(change.new)))
        .collect()
}

/// The lines of each chained file of a package, without their numbers and hashes.
fn unchained(study: &Study, package: &str) -> Value {
    let line = |line: &str| {
        let mut line: Value = serde_json::from_str(line).unwrap();
        line.as_object_mut().unwrap().retain(|key, _| key != "seq" && key != "hash");
        line
    };
    let names = study.shell(&format!("cd {package}; ls {LOG} {VERDICTS} events/runs/*"));
    let lines =
        |name| study.read(&format!("{package}/{name}")).lines().map(line).collect::<Value>();
    names.lines().map(|name| (name, lines(name))).collect()
}

fn write_chained(study: &Study, package: &str, files: &Value) {
    let write = |name: &str, mut head: Head, before: &mut dyn FnMut(&mut Value, Head)| {
        let mut bytes = Vec::new();
        for mut line in files[name].as_array().cloned().unwrap_or_default() {
            if line.as_object().is_some_and(|fields| !fields.is_empty()) {
                before(&mut line, head);
                bytes.extend(head.seal(&line));
            }
        }
        std::fs::write(study.path(&format!("{package}/{name}")), bytes).unwrap();
        head
    };
    let mut heads = HashMap::new();
    let end = write(LOG, Head::default(), &mut |line, mut head| {
        let name =
            format!("events/runs/{:06}.jsonl", line["event"]["attempt"].as_u64().unwrap_or(0));
        if line["event"]["type"] == "attempt_started" && files.get(&name).is_some() {
            head.seal(line);
            heads.insert(name.clone(), write(&name, Head::after(head.hash), &mut |_, _| {}));
        } else if let Some(sealed) = line.pointer_mut("/event/head") {
            *sealed = json!(heads.get(&name));
        }
    });
    write(VERDICTS, Head::after(end.hash), &mut |_, _| {});
}

fn is_readable(folder: &Folder) -> bool {
    folder.history().is_ok_and(|history| {
        history.attempts.iter().all(|attempt| read_attempt(folder, attempt, |_, _| {}).is_ok())
    })
}

/// Starting the judge is slow, so changes pile up for as long as the record can be read.
#[test]
fn a_record_that_was_changed_and_chained_again_is_read_or_refused() {
    let study = packages();
    let originals = ["full", "tools"].map(|package| (package, unchained(&study, package)));
    fuzz(12, |mutator| {
        let (package, original) = mutator.pick(&originals);
        let (mut files, attempt) = (original.clone(), 1 + mutator.below(5));
        let run = format!("events/runs/{attempt:06}.jsonl");
        for _ in 0..8 {
            let mut changed = files.clone();
            let name = *mutator.pick(&[LOG, LOG, LOG, &run, &run, &run, VERDICTS]);
            mutator.json(&mut changed[name]);
            write_chained(&study, package, &changed);
            if is_readable(&Folder::new(study.path(package).join("events"))) {
                files = changed;
            }
        }
        write_chained(&study, package, &files);
        let change = describe(original, &files);
        judge(&study, &format!("show {package}/events {attempt}"), &change);
        let (code, said) = judge(&study, &format!("verify {package}"), &change);
        // Only a report that was computed can differ from the package's.
        code == 0 || said.contains("results/report")
    });
}

#[test]
fn the_number_of_a_repeat_does_not_set_the_size_of_the_page() {
    let study = packages();
    let mut files = unchained(&study, "tools");
    files[LOG][0]["event"]["study"]["phases"][0]["repeats"] = json!(u32::MAX - 1);
    files[LOG][11]["event"]["key"]["repeat"] = json!(u32::MAX);
    write_chained(&study, "tools", &files);
    cap_resources();
    assert!(judge(&study, "verify tools", "a large repeat").1.contains("results/report"));
}

#[test]
fn a_price_that_no_plan_may_have_does_not_verify() {
    let study = packages();
    let mut files = unchained(&study, "tools");
    files[LOG][0]["event"]["study"]["models"]["m"]["prices"]["claude-sonnet-4-6"]["long_context"] =
        json!({"above": 1, "input": "1", "output": "79228162514264337593543950335"});
    write_chained(&study, "tools", &files);
    let (code, said) = judge(&study, "verify tools", "a large price");
    assert!(code == 4 && said.contains("a price that is out of range"), "{said}");
}

#[test]
fn the_figures_of_a_public_package_are_summed_or_refused() {
    let study = packages();
    let original: Value = serde_json::from_str(&study.read("public/figures.json")).unwrap();
    fuzz(24, |mutator| {
        let mut figures = original.clone();
        mutator.json(&mut figures);
        study.write("public/figures.json", &figures.to_string());
        let (code, said) = judge(&study, "verify public", &describe(&original, &figures));
        assert_ne!(code, 0);
        !said.contains("figures.json cannot be read")
    });
}

/// Mends the checksum of each block that was a header, which would otherwise turn every change away.
fn damaged_tar(mutator: &mut Mutator, whole: &[u8]) -> Vec<u8> {
    if mutator.below(3) == 0 {
        return mutator.bytes(whole);
    }
    let headers: Vec<_> = (0..whole.len())
        .step_by(512)
        .filter(|at| whole[*at..].starts_with(b"ceteris-package"))
        .collect();
    let mut bytes = whole.to_vec();
    let header = &mut bytes[*mutator.pick(&headers)..][..512];
    let (at, field) = *mutator.pick::<(_, &[u8])>(&[
        (16, b"../../escaped\0"),
        (124, b"77777777777"),
        (124, &[0xff; 12]),
        (156, b"L"),
        (156, b"x"),
        (156, b"2"),
        (156, b"S"),
        (100, b"0004777"),
    ]);
    header[at..][..field.len()].copy_from_slice(field);
    header[mutator.below(512)] ^= 1 << mutator.below(8);
    header[148..156].fill(b' ');
    let sum: u32 = header.iter().copied().map(u32::from).sum();
    header[148..156].copy_from_slice(format!("{sum:06o}\0 ").as_bytes());
    bytes
}

#[test]
fn a_damaged_archive_leaves_nothing_outside_its_scratch_folder() {
    let (mut study, mut whole) = (Study::with_plan(""), Vec::new());
    let packed = std::fs::read(repository().join("tests/records/format-2/public.tar.gz")).unwrap();
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut whole).unwrap();
    study.shell("mkdir -p scratch/inner");
    study.env.push(("TMPDIR", study.path("scratch/inner").display().to_string()));
    fuzz(24, |mutator| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        encoder.write_all(&damaged_tar(mutator, &whole)).unwrap();
        std::fs::write(study.path("p.tar.gz"), encoder.finish().unwrap()).unwrap();
        let (code, _) = judge(&study, "verify p.tar.gz", "a change to the archive");
        assert_eq!(study.shell("find scratch -mindepth 1"), "scratch/inner\n");
        code == 0
    });
}
