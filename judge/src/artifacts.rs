//! What a coding study leaves beside its results: each run's test log and report, and its patch as a SWE-bench prediction.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use ceteris_base::terminal;
use ceteris_record::Folder;
use ceteris_suite::coding::Form;
use serde_json::json;

use crate::results::replace;
use crate::runs::Run;

pub fn write(out: &Path, folder: &Folder, runs: &[Run]) -> Result<()> {
    let has_patch = |run: &Run| {
        run.coding.as_ref().is_some_and(|coding| matches!(coding.form, Form::Repository(_)))
    };
    // SWE-bench takes one prediction for each instance, so each repeat has a file.
    let mut files: BTreeMap<_, Vec<&Run>> = BTreeMap::new();
    for run in runs.iter().filter(|run| run.verdict.is_some() && has_patch(run)) {
        files.entry((&run.key.phase, &run.key.cell, run.key.repeat)).or_default().push(run);
    }
    for ((phase, cell, repeat), runs) in files {
        let place = out.join("predictions").join(phase).join(cell);
        fs_err::create_dir_all(&place)?;
        replace(&place, &format!("{repeat}.jsonl"), |file| {
            for run in runs {
                let patch = run.counted.work.as_ref().map(|work| {
                    let bytes = fs_err::read(folder.object(&work.object, "a patch")?)?;
                    anyhow::Ok(String::from_utf8_lossy(&bytes).into_owned())
                });
                let name = if run.simulated { format!("{cell}-simulated") } else { cell.clone() };
                let line = json!({"instance_id": run.key.task, "model_name_or_path": name, "model_patch": patch.transpose()?.unwrap_or_default()});
                writeln!(file, "{line}")?;
            }
            Ok(())
        })?;
    }
    for (run, grade) in runs.iter().filter_map(|run| Some((run, run.grade.as_ref()?))) {
        let log = (
            log_file(run.attempt),
            format!("{}: {}\n{}", run.key, grade.verdict, terminal::plain(&grade.log)),
        );
        for (name, text) in [
            Some(log),
            grade.report.as_ref().map(|report| (report_file(run.attempt), report.xml.clone())),
        ]
        .into_iter()
        .flatten()
        {
            let (place, name) = name.split_once('/').unwrap_or_default();
            fs_err::create_dir_all(out.join(place))?;
            replace(&out.join(place), name, |file| Ok(file.write_all(text.as_bytes())?))?;
        }
    }
    Ok(())
}

pub fn log_file(attempt: u32) -> String {
    format!("logs/{attempt:06}.log")
}

/// Not `.xml`, which a browser would open and run the scripts of.
pub fn report_file(attempt: u32) -> String {
    format!("logs/{attempt:06}.junit.txt")
}
