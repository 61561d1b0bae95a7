//! Reads a commit, and splits it into a fix and its tests.

use anyhow::{Context, Result, ensure};
use bstr::{BString, ByteSlice};
use ceteris_base::Patterns;
use ceteris_base::files::os_path;
use ceteris_coding::Edits;
use ceteris_coding::git::Git;
use ceteris_coding::paths::is_test;

use crate::tasks::writing::read_blobs;

/// More than this is a reorganisation, which no instruction describes.
const MAX_SOURCE_FILES: usize = 30;
/// A commit that changes only these and tests fixes nothing.
const NOT_SOURCE: [&str; 13] = [
    "*.md", "*.rst", "*.adoc", "*.txt", "*.lock", "*-lock.*", "docs/", "doc/", ".*", "LICENSE*",
    "CHANGE*", "NEWS*", "AUTHORS*",
];

pub struct Commit {
    pub id: String,
    /// The first parent.
    pub base: String,
    pub message: String,
}

/// The branch's own line of history, newest first. A merge stands for all that it brought.
pub fn history(git: &Git) -> Result<Vec<Commit>> {
    let log = git.run(&[
        "log",
        "--first-parent",
        "--no-show-signature",
        "--no-notes",
        "--encoding=UTF-8",
        "-z",
        "--format=%H %P%n%B",
        "HEAD",
        "--",
    ])?;
    let commit = |entry: &str| {
        let (ids, message) = entry.split_once('\n')?;
        let mut ids = ids.split_whitespace();
        Some(Commit { id: ids.next()?.into(), base: ids.next()?.into(), message: message.into() })
    };
    Ok(log.to_str_lossy().split('\0').filter_map(commit).collect())
}

impl Commit {
    pub fn short(&self) -> &str {
        &self.id[..10]
    }

    /// The first day on which any of the work existed, since a model could have seen it from then on.
    pub fn day(&self, git: &Git) -> Result<jiff::civil::Date> {
        let days = git.text(&[
            "log",
            "--no-show-signature",
            "--format=%as",
            &format!("{}..{}", self.base, self.id),
            "--",
        ])?;
        days.lines().filter_map(|day| day.parse().ok()).min().context("it has no date")
    }

    /// The fix and the tests. The error says why the commit makes no task.
    pub fn split(&self, git: &Git) -> Result<(Edits, Edits)> {
        let changed = git.changed("diff-tree", &[&self.base, &self.id])?;
        let not_source = Patterns::new(NOT_SOURCE);
        let sources =
            changed.iter().filter(|(path, _)| !is_test(path) && !not_source.cover(path)).count();
        let has_test = changed.iter().any(|(path, blob)| {
            is_test(path) && blob.as_ref().is_some_and(|blob| blob.kind.is_some())
        });
        ensure!(has_test, "it adds or changes no test file");
        ensure!(sources > 0, "it changes no source file");
        ensure!(
            sources <= MAX_SOURCE_FILES,
            "it changes {sources} source files, and the limit is {MAX_SOURCE_FILES}"
        );

        let (mut edits, mut blobs) = (Edits::new(), Vec::new());
        for (path, blob) in changed {
            match blob {
                Some(blob) => blobs.push((path, blob)),
                None => drop(edits.insert(path, None)),
            }
        }
        read_blobs(git, &blobs, |path, kind, content| {
            edits.insert(path.clone(), Some((kind, content)));
            Ok(())
        })?;
        Ok(edits.into_iter().partition(|(path, _)| !is_test(path)))
    }
}

/// The lines of each file that its version under `base` does not have.
pub fn added_lines(edits: &Edits, base: &std::path::Path) -> Vec<(BString, String)> {
    let mut added = Vec::new();
    for (path, (_, content)) in edits.iter().filter_map(|(path, edit)| Some((path, edit.as_ref()?)))
    {
        let file = base.join(os_path(path));
        let before = Some(&file)
            .filter(|file| !file.is_symlink())
            .and_then(|file| std::fs::read(file).ok())
            .unwrap_or_default();
        let known: std::collections::HashSet<_> = before.lines().map(<[u8]>::trim_ascii).collect();
        let new = content.lines().filter(|line| !known.contains(line.trim_ascii()));
        added.extend(new.map(|line| (path.clone(), line.to_str_lossy().into_owned())));
    }
    added
}

pub fn is_source(path: &[u8]) -> bool {
    !Patterns::new(NOT_SOURCE).cover(path)
}
