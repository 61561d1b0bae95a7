//! Writes a task's folder.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, ensure};
use bstr::{BString, ByteSlice};
use ceteris_base::files::{Kind, os_path, stays_inside};
use ceteris_coding::Edits;
use ceteris_coding::git::{Blob, Git};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Manifest {
    pub image: Option<String>,
    pub environment: Option<String>,
    pub workdir: Option<String>,
    pub published: Option<toml::value::Datetime>,
    pub canary: Option<String>,
    pub labels: Vec<&'static str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<&'static str, String>,
    pub judge: JudgeTable,
}

#[derive(Default, Serialize)]
pub struct JudgeTable {
    pub command: String,
    pub report: Option<String>,
    pub timeout: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remove: Vec<String>,
    pub fail_to_pass: Vec<String>,
    pub pass_to_pass: Vec<String>,
}

impl Manifest {
    /// Each note becomes a comment at the top.
    pub fn write(&self, task: &Path, notes: &[String]) -> Result<()> {
        let comment = |note: &String| {
            format!(
                "# {}\n",
                ceteris_base::terminal::plain(&ceteris_base::terminal::excerpt(note, 300))
            )
        };
        Ok(fs_err::write(
            task.join("task.toml"),
            notes.iter().map(comment).collect::<String>() + &toml::to_string_pretty(self)?,
        )?)
    }
}

/// pytest is told where to report, and to go on past a test file that only imports once it is fixed.
pub fn with_pytest_options(command: &str) -> String {
    let report = if command.contains("CETERIS_JUNIT") { "" } else { " --junitxml=$CETERIS_JUNIT" };
    match runs_pytest(command) {
        true => format!(
            "export PYTEST_ADDOPTS=\"$PYTEST_ADDOPTS --continue-on-collection-errors{report}\"; {command}"
        ),
        false => command.into(),
    }
}

pub fn runs_pytest(command: &str) -> bool {
    command.contains("pytest")
}

/// The paths come from someone else's repository, so none may lead out of `root`.
fn write_file(root: &Path, path: &[u8], kind: Kind, content: &[u8]) -> Result<()> {
    let full = root.join(os_path(path));
    let is_plain =
        stays_inside(path) && !path.split_str("/").any(|part| part.eq_ignore_ascii_case(b".git"));
    let through_link = full.ancestors().take_while(|part| *part != root).any(Path::is_symlink);
    ensure!(is_plain && !through_link, "the path {} leads out of the tree", path.as_bstr());
    fs_err::create_dir_all(full.parent().unwrap_or(root))?;
    if kind == Kind::Link {
        return Ok(fs_err::os::unix::fs::symlink(os_path(content), full)?);
    }
    fs_err::write(&full, content)?;
    Ok(fs_err::set_permissions(full, Permissions::from_mode(kind.permissions()))?)
}

/// Writes the tests that the edits add or change, and gives those that they delete.
pub fn write_hidden(task: &Path, edits: &Edits) -> Result<Vec<String>> {
    let root = &task.join("hidden");
    let mut written = edits.iter().filter_map(|(path, edit)| Some((path, edit.as_ref()?)));
    written.try_for_each(|(path, (kind, content))| write_file(root, path, *kind, content))?;
    Ok(edits.iter().filter(|(_, edit)| edit.is_none()).map(|(path, _)| path.to_string()).collect())
}

/// Visits the content of each blob that is not a submodule.
pub fn read_blobs(
    git: &Git,
    blobs: &[(BString, Blob)],
    mut visit: impl FnMut(&BString, Kind, Vec<u8>) -> Result<()>,
) -> Result<()> {
    let files: Vec<_> = blobs
        .iter()
        .filter_map(|(path, blob)| Some((path, blob.kind?, blob.id.as_str())))
        .collect();
    git.read_objects(&Vec::from_iter(files.iter().map(|(.., id)| *id)), |index, content| {
        visit(files[index].0, files[index].1, content)
    })
}

/// A revision's files as git stores them, with no history and no filter.
pub fn write_tree(git: &Git, revision: &str, root: &Path) -> Result<()> {
    fs_err::create_dir_all(root)?;
    read_blobs(git, &git.tree(revision)?, |path, kind, content| {
        write_file(root, path, kind, &content)
    })
}
