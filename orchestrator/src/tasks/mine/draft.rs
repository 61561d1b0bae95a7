//! One commit as a task's folder, with its test lists found by running the tests.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use ceteris_base::Files;
use ceteris_base::files::{Kind, os_path};
use ceteris_coding::git::Git;
use ceteris_coding::{Baseline, Edits, Grader, Stage, last_lines};
use ceteris_sandbox::docker::Engine;
use ceteris_scoring::junit::{Report, Status, pytest_node};
use ceteris_suite::Suite;

use super::commit::{Commit, added_lines, is_source};
use super::review;
use crate::tasks::writing::{JudgeTable, Manifest, with_pytest_options, write_hidden, write_tree};
use crate::tasks::{MineArgs, canary};

/// Stands in until the tests have been run.
const UNKNOWN_TEST: &str = "unknown";

const FIRST_LIMIT_S: f64 = 1800.0;
/// A task's time limit is this many times the run with its fix, since the bug may be a hang.
const SLOWDOWN: f64 = 10.0;
const ROUNDS: usize = 3;
/// Where one test is flaky others will be, so the rounds go on until this many find no more.
const QUIET_ROUNDS: usize = 5;
const MAX_ROUNDS: usize = 20;

pub struct Draft {
    pub folder: PathBuf,
    pub manifest: Manifest,
    /// For whoever reviews the task.
    pub notes: Vec<String>,
}

/// The tests ran nowhere, so the command or the image may be at fault rather than the commit.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DoesNotRun(pub String);

impl Draft {
    pub fn write(
        git: &Git,
        commit: &Commit,
        (fix, mut tests): (Edits, Edits),
        folder: PathBuf,
        arguments: &MineArgs,
    ) -> Result<Self> {
        let instruction = review::instruction(&commit.message)
            .context("its message says too little to be an instruction")?;
        let repo = folder.join("repo");
        write_tree(git, &commit.base, &repo)?;
        // As secret as the commit's id, and the same whenever it is mined.
        let canary = canary::from_secret(commit.id.as_bytes());
        let manifest = Manifest {
            published: Some(commit.day(git)?.to_string().parse()?),
            canary: Some(canary.clone()),
            judge: JudgeTable {
                command: with_pytest_options(&arguments.test_command),
                report: arguments.report.clone(),
                fail_to_pass: vec![UNKNOWN_TEST.into()],
                ..JudgeTable::default()
            },
            ..Manifest::default()
        };
        let mut draft =
            Self { folder, manifest, notes: vec![format!("Mined from {}.", commit.id)] };
        draft.review(git, commit, &instruction, &fix, &tests);
        let patch = Baseline::of(&Files::in_folder(&repo)?)?.diff(&fix)?;
        fs_err::write(
            draft.folder.join("solution.patch"),
            [canary.as_bytes(), b"\n", &patch].concat(),
        )?;
        fs_err::write(draft.folder.join("instruction.md"), instruction)?;
        plant(&canary, &mut tests);
        draft.manifest.judge.remove = write_hidden(&draft.folder, &tests)?;
        Ok(draft)
    }

    fn label(&mut self, label: &'static str, note: String) {
        self.manifest.labels.push(label);
        self.notes.push(format!("{label}: {note}."));
    }

    fn review(
        &mut self,
        git: &Git,
        commit: &Commit,
        instruction: &str,
        fix: &Edits,
        tests: &Edits,
    ) {
        let repo = self.folder.join("repo");
        let (mut code, checks) = (added_lines(fix, &repo), added_lines(tests, &repo));
        let sources: Vec<_> = fix.keys().filter(|path| is_source(path)).collect();
        code.retain(|(path, _)| sources.contains(&path));
        let lines = || code.iter().map(|(_, line)| line.as_str());
        let modules = sources
            .iter()
            .filter(|path| !repo.join(os_path(path)).exists())
            .filter_map(|path| os_path(path).file_stem()?.to_str());
        let mut new_names = review::defined(lines());
        new_names.extend(modules);
        let search = ["grep", "--no-color", "--no-line-number", "--no-column", "-IFwoh"]
            .into_iter()
            .chain(new_names.iter().flat_map(|name| ["-e", name]));
        // Finding none is a failure too.
        let old = git
            .text(&Vec::from_iter(search.chain([commit.base.as_str(), "--", ":/"])))
            .unwrap_or_default();
        let old: BTreeSet<_> = old.lines().collect();
        let used: BTreeSet<_> = checks.iter().flat_map(|(_, line)| review::words(line)).collect();
        let (needed, private): (Vec<&str>, Vec<&str>) =
            new_names.difference(&old).copied().partition(|name| used.contains(name));
        let files: Vec<_> = sources.iter().map(ToString::to_string).collect();
        if !needed.is_empty() {
            self.label(
                "tests-use-new-names",
                format!(
                    "only the fix introduces {}; check that instruction.md names them",
                    needed.join(", ")
                ),
            );
        }
        if let Some(how) = review::spoiler(instruction, lines(), &files, &private) {
            self.label("possible-spoiler", how);
        }
    }

    pub async fn stage(&self, engine: &Engine) -> Result<Arc<Stage>> {
        self.manifest.write(&self.folder, &self.notes)?;
        let suite = Suite::load(&self.folder, &Default::default(), usize::MAX)?;
        let task = suite
            .tasks
            .first()
            .and_then(|task| Some((&task.id, task.coding()?)))
            .context("the draft is not a task")?;
        Ok(Arc::new(Stage::prepare(engine, task.0, task.1, None).await?))
    }

    /// Runs the tests with the fix and without, in rounds. One that changes its mind is left out.
    pub async fn find_tests(&mut self, grader: &Grader, stage: &Arc<Stage>) -> Result<()> {
        let run = async |with_fix: bool, limit_s: f64| match grader
            .observe(stage, with_fix, limit_s)
            .await?
        {
            Ok(report) if with_fix && passed(&report).is_empty() => {
                Err(anyhow!(DoesNotRun("no test passes with the fix".into())))
            }
            Ok(report) => Ok(Some(passed(&report))),
            Err(grade) if with_fix => Err(anyhow!(DoesNotRun(format!(
                "the tests do not run with the fix: {}{}",
                grade.reason.unwrap_or_default(),
                last_lines(&grade.log)
            )))),
            Err(_) => Ok(None),
        };
        let started = Instant::now();
        let after = run(true, FIRST_LIMIT_S).await?.unwrap_or_default();
        let limit_s = (started.elapsed().as_secs_f64() * SLOWDOWN / 60.0).ceil() * 60.0;
        self.manifest.judge.timeout = Some(format!("{}m", limit_s / 60.0));
        let before = run(false, limit_s).await?;
        let has_report = before.is_some();
        let before = before.unwrap_or_default();
        ensure!(!after.is_subset(&before), "no test fails without the fix and passes with it");
        let (mut flaky, mut rounds_left) = (BTreeSet::new(), ROUNDS - 1);
        for _ in 1..MAX_ROUNDS {
            let (known, again) = (
                flaky.len(),
                [
                    run(true, limit_s).await?,
                    if has_report { run(false, limit_s).await? } else { None },
                ],
            );
            for (first, again) in [&after, &before].into_iter().zip(again) {
                flaky.extend(first ^ &again.unwrap_or_default());
            }
            rounds_left = if flaky.len() > known { QUIET_ROUNDS } else { rounds_left - 1 };
            if rounds_left == 0 {
                break;
            }
        }
        let (kept, fixed): (Vec<_>, Vec<_>) =
            after.difference(&flaky).partition(|test| before.contains(*test));
        ensure!(!fixed.is_empty(), "every test that the fix makes pass is flaky");

        let has_file = |file: &str| {
            ["repo", "hidden"].iter().any(|tree| Path::is_file(&self.folder.join(tree).join(file)))
        };
        let spelt = |tests: Vec<&(String, usize)>| {
            tests
                .into_iter()
                .map(|(test, _)| pytest_node(test, has_file).unwrap_or_else(|| test.clone()))
                .collect()
        };
        (self.manifest.judge.fail_to_pass, self.manifest.judge.pass_to_pass) =
            (spelt(fixed), spelt(kept));
        if !flaky.is_empty() {
            self.label(
                "flaky-tests-dropped",
                Vec::from_iter(flaky.into_iter().map(|(test, _)| test)).join(", "),
            );
        }
        if !has_report {
            self.label(
                "base-has-no-report",
                "the tests do not build or end without the fix, so all count as fail_to_pass"
                    .into(),
            );
        }
        Ok(())
    }
}

/// Each with its number among the tests of that id.
fn passed(report: &Report) -> BTreeSet<(String, usize)> {
    let passed = report.tests.iter().filter(|(_, (status, _))| *status == Status::Passed);
    passed.flat_map(|(test, (_, cases))| (0..*cases).map(|case| (test.clone(), case))).collect()
}

fn plant(canary: &str, tests: &mut Edits) {
    for (path, (kind, content)) in
        tests.iter_mut().filter_map(|(path, edit)| Some((path, edit.as_mut()?)))
    {
        content.extend(
            canary::comment(path, canary)
                .filter(|_| *kind != Kind::Link)
                .unwrap_or_default()
                .bytes(),
        );
    }
}
