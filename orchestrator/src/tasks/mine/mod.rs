//! `tasks mine`: a repository's commits as validated tasks.

mod commit;
mod draft;
mod review;

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use ceteris_base::{Exit, OrExit, terminal};
use ceteris_coding::git::Git;
use ceteris_coding::{Grader, Stage, Validator};
use ceteris_sandbox::docker::Engine;
use futures_util::stream::{FuturesUnordered, StreamExt};

use self::commit::Commit;
use self::draft::{DoesNotRun, Draft};
use super::MineArgs;
use super::environment::origin_of_dependencies;

/// Also marks a folder as one that can be added to.
const REJECTED_FILE: &str = "rejected.txt";
const DRAFTS: &str = "_drafts";
/// Tasks are validated together, since those that share an image share its search.
const BATCH: usize = 10;
/// If the first commits all fail to run, so will the rest.
const PATIENCE: usize = 4;

struct Miner<'a> {
    arguments: &'a MineArgs,
    git: Git,
    engine: Engine,
    grader: Grader,
    jobs: usize,
    /// A suite of its own, so that `--out` only ever holds validated tasks.
    drafts: &'a Path,
    rejected: fs_err::File,
    /// The error of each commit whose tree does not install.
    unbuildable: HashMap<String, String>,
    /// Until some commit's tests have run.
    failed_to_run: Option<usize>,
}

/// With the commit whose tree its image is made from.
struct Candidate<'a> {
    commit: &'a Commit,
    draft: Draft,
    origin: String,
}

pub async fn mine(arguments: &MineArgs) -> Result<()> {
    let (git, out) = (Git::of_user(&arguments.repo), &arguments.out);
    let history = commit::history(&git).with_context(|| {
        format!("cannot read the history of {}; name a local clone", arguments.repo.display())
    });
    let history = history.or_exit(Exit::BadInput)?;
    if history.is_empty() {
        return Err(Exit::BadInput.because(format!("{} has no commit with a parent; if it is a shallow clone, run `git fetch --unshallow` in it", arguments.repo.display())));
    }
    if !out.join(REJECTED_FILE).exists() {
        super::require_empty(out)?;
    }
    let (engine, grader) = super::connect().await?;
    fs_err::create_dir_all(out)?;
    let rejected =
        fs_err::OpenOptions::new().create(true).append(true).open(out.join(REJECTED_FILE))?;
    rejected
        .file()
        .try_lock()
        .map_err(|_| anyhow!("another process is mining into {}; wait for it", out.display()))?;
    // An interrupted run leaves its own behind.
    let _ = std::fs::remove_dir_all(out.join(DRAFTS));
    let drafts = tempfile::Builder::new().prefix(DRAFTS).rand_bytes(0).tempdir_in(out)?;
    let jobs = arguments.jobs.map_or_else(|| grader.default_jobs([]), usize::from);
    let mut miner = Miner {
        arguments,
        git,
        engine,
        grader,
        jobs,
        drafts: drafts.path(),
        rejected,
        unbuildable: HashMap::new(),
        failed_to_run: Some(0),
    };

    let (done, left): (Vec<_>, Vec<_>) =
        history.iter().partition(|commit| out.join(commit.short()).exists());
    let (mut kept, mut left) = (done.len(), left.into_iter().peekable());
    if kept < arguments.limit.get() {
        // Every commit that was rejected is about to be tried again.
        miner.rejected.set_len(0)?;
    }
    while kept < arguments.limit.get() && left.peek().is_some() {
        let batch = miner.draft_batch(&mut left, BATCH.min(arguments.limit.get() - kept)).await?;
        kept += miner.keep_valid(batch).await?;
    }
    let plan = out.join("plan.toml");
    if kept > 0 && !plan.exists() {
        crate::first_steps::write_plan(&plan, Path::new("."), true)?;
    }
    let (out, reasons) = (out.display(), out.join(REJECTED_FILE));
    ensure!(
        kept > 0,
        "none of the {} commits makes a task; {} says why",
        history.len(),
        reasons.display()
    );
    terminal::note(&format!(
        "{out} has {kept} valid tasks. Their instructions are commit messages: read them, and the notes in each task.toml.\nnext: orchestrator run --plan {0}, which uses the simulated model until you name yours there",
        plan.display()
    ));
    Ok(())
}

impl Miner<'_> {
    fn reject(&mut self, commit: &Commit, why: &anyhow::Error) -> Result<()> {
        let subject = terminal::excerpt(commit.message.lines().next().unwrap_or_default(), 50);
        let reason = format!("rejected  {} {subject:?}: {why:#}", commit.short());
        writeln!(self.rejected, "{}", terminal::plain(&reason))?;
        terminal::print(reason.lines().next().unwrap_or_default())?;
        let _ = std::fs::remove_dir_all(self.drafts.join(commit.short()));
        let Some(count) = self.failed_to_run.as_mut().filter(|_| why.is::<DoesNotRun>()) else {
            return Ok(());
        };
        *count += 1;
        ensure!(
            *count < PATIENCE,
            "{why:#}\nthe tests of the first {PATIENCE} commits did not run; check --setup-command and --image, and that \
             --test-command works offline and writes JUnit XML to $CETERIS_JUNIT"
        );
        Ok(())
    }

    /// Drafts commits until `wanted` have their test lists, or none is left.
    async fn draft_batch<'c>(
        &mut self,
        commits: &mut impl Iterator<Item = &'c Commit>,
        wanted: usize,
    ) -> Result<Vec<Candidate<'c>>> {
        let (mut batch, mut running, mut result) = (Vec::new(), FuturesUnordered::new(), Ok(()));
        loop {
            let has_room =
                result.is_ok() && running.len() < self.jobs && batch.len() + running.len() < wanted;
            let handled = if let Some(commit) = has_room.then(|| commits.next()).flatten() {
                match self.draft(commit).await {
                    Ok((mut draft, origin, stage)) => {
                        let grader = self.grader.clone();
                        let found = tokio::spawn(async move {
                            draft.find_tests(&grader, &stage).await.map(|()| draft)
                        });
                        running.push(async move { (commit, origin, found.await) });
                        Ok(())
                    }
                    Err(why) => self.reject(commit, &why),
                }
            } else if let Some((commit, origin, found)) = running.next().await {
                let found = found?;
                self.failed_to_run
                    .take_if(|_| !found.as_ref().is_err_and(anyhow::Error::is::<DoesNotRun>));
                found
                    .map(|draft| batch.push(Candidate { commit, draft, origin }))
                    .or_else(|why| self.reject(commit, &why))
            } else {
                return result.map(|()| batch);
            };
            result = result.and(handled);
        }
    }

    async fn draft(&mut self, commit: &Commit) -> Result<(Draft, String, Arc<Stage>)> {
        let parts = commit.split(&self.git)?;
        if let Some(since) = self.arguments.since {
            ensure!(commit.day(&self.git)? >= since, "it is from before {since}");
        }
        let mut draft = Draft::write(
            &self.git,
            commit,
            parts,
            self.drafts.join(commit.short()),
            self.arguments,
        )?;
        // An old ancestor may lack what the set-up needs, and then the base has an image of its own.
        let mut failure = String::new();
        for origin in [origin_of_dependencies(&self.git, &commit.base)?, commit.base.clone()] {
            if !self.unbuildable.contains_key(&origin) {
                self.arguments.setup.apply(&self.git, &origin, self.drafts, &mut draft.manifest)?;
                match draft.stage(&self.engine).await {
                    Ok(stage) => return Ok((draft, origin, stage)),
                    Err(error) => self.unbuildable.insert(origin.clone(), format!("{error:#}")),
                };
            }
            failure.clone_from(&self.unbuildable[&origin]);
        }
        Err(anyhow!(DoesNotRun(failure)))
    }

    /// Moves the tasks that validate to `--out`, and counts them.
    async fn keep_valid(&mut self, batch: Vec<Candidate<'_>>) -> Result<usize> {
        let (mut stages, mut flaws, mut kept) = (Vec::new(), HashMap::new(), 0);
        for candidate in &batch {
            stages.push(candidate.draft.stage(&self.engine).await?);
        }
        let validator =
            Validator { engine: &self.engine, grader: &self.grader, jobs: self.jobs, force: false };
        validator
            .validate(&stages, |stage, flaw| {
                flaws.extend(flaw.map(|flaw| (stage.id.clone(), flaw)))
            })
            .await?;
        for Candidate { commit, mut draft, origin } in batch {
            if let Some(flaw) = flaws.remove(commit.short()) {
                self.reject(commit, &anyhow!("it is not valid: {flaw}"))?;
                continue;
            }
            self.arguments.setup.apply(
                &self.git,
                &origin,
                &self.arguments.out,
                &mut draft.manifest,
            )?;
            fs_err::rename(&draft.folder, self.arguments.out.join(commit.short()))?;
            let judge = &draft.manifest.judge;
            let labels: String =
                draft.manifest.labels.iter().map(|label| format!(", {label}")).collect();
            terminal::print(&format!(
                "kept      {}: {} fail to pass, {} pass to pass{labels}",
                commit.short(),
                judge.fail_to_pass.len(),
                judge.pass_to_pass.len()
            ))?;
            kept += 1;
        }
        Ok(kept)
    }
}
