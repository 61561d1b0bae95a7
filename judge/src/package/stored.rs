//! The verdicts that a package brings, for a check with no engine.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ceteris_base::{Exit, OrExit};
use ceteris_coding::{Grade, TestReport};
use ceteris_record::History;
use ceteris_record::chain::{Head, Reader};
use ceteris_scoring::Verdict;
use serde::Deserialize;

use crate::artifacts::{log_file, report_file};
use crate::report::Judge;

pub struct Stored {
    results: PathBuf,
    pub judge: Judge,
    by_attempt: HashMap<u32, (Verdict, StoredGrade)>,
}

#[derive(Deserialize)]
struct Opening {
    judge: Judge,
}

#[derive(Deserialize)]
struct Line {
    attempt: u32,
    verdict: Verdict,
    grade: Option<StoredGrade>,
}

#[derive(Deserialize)]
struct StoredGrade {
    reason: Option<String>,
    restored: Vec<String>,
    reward: Option<f64>,
    exit_status: Option<i32>,
}

impl Stored {
    pub fn read(results: &Path, history: &History) -> Result<Self> {
        let mut reader =
            Reader::open(&results.join("verdicts.jsonl"), Head::after(history.head.hash))
                .or_exit(Exit::Unverified)?;
        if !reader.advance().unwrap_or(false) {
            return Err(reader.fault("it does not begin where the record ends, so one of them was changed, or the record was cut off"));
        }
        let (Opening { judge }, mut by_attempt) = (reader.parse()?, HashMap::new());
        while reader.advance()? {
            let Line { attempt, verdict, grade } = reader.parse()?;
            by_attempt.extend(grade.map(|grade| (attempt, (verdict, grade))));
        }
        Ok(Self { results: results.into(), judge, by_attempt })
    }

    pub fn grade(&self, attempt: u32) -> Option<Grade> {
        let (verdict, stored) = self.by_attempt.get(&attempt)?;
        let read = |name: String| std::fs::read_to_string(self.results.join(name)).ok();
        let mut grade = Grade::new(*verdict, stored.reason.clone());
        (grade.restored, grade.reward) = (stored.restored.clone(), stored.reward);
        grade.log = read(log_file(attempt))
            .and_then(|log| Some(log.split_once('\n')?.1.into()))
            .unwrap_or_default();
        grade.report = stored.exit_status.map(|exit_status| {
            Box::new(TestReport {
                exit_status,
                xml: read(report_file(attempt)).unwrap_or_default(),
            })
        });
        Some(grade)
    }
}
