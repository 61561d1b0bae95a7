//! Finds the tasks of a suite's folder, and the files and folders of each.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ceteris_base::{Files, Tree, input};

const FILES: [&str; 4] = ["task.toml", "instruction.md", "solution.patch", "trajectory.json"];
const FOLDERS: [&str; 7] =
    ["repo", "environment", "tests", "hidden", "cases", "checker", "solution"];
/// These lose any `.git`, which could hold the fix. The others can be build contexts, and are taken whole.
const TREES: [&str; 5] = ["repo", "hidden", "cases", "checker", "solution"];
/// Keys of `task.toml` that name a shared folder in place of the task's own.
const SHAREABLE: [&str; 2] = ["repo", "environment"];
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Gathered {
    /// The folder that the tasks are in, for messages.
    pub origin: PathBuf,
    pub files: Tree,
    pub folders: BTreeMap<String, Files>,
    scanned: HashMap<(PathBuf, bool), Files>,
}

/// `folder` is a suite or a single task.
pub fn gather(folder: &Path, limit: usize) -> Result<Gathered> {
    let (origin, mut ids) = if folder.join("task.toml").exists() {
        let task = fs_err::canonicalize(folder)?;
        (
            task.parent().unwrap_or(&task).into(),
            vec![task.file_name().unwrap_or_default().to_string_lossy().into()],
        )
    } else {
        (folder.to_owned(), task_ids(folder)?)
    };
    ids.truncate(limit);
    let mut gathered = Gathered { origin, ..Gathered::default() };
    ids.iter().try_for_each(|id| gathered.add_task(id))?;
    Ok(gathered)
}

fn task_ids(suite: &Path) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for entry in fs_err::read_dir(suite)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with(['.', '_']) && !entry.path().is_file() {
            ids.push(name);
        }
    }
    ids.sort();
    let has_toml = |id: &&String| suite.join(id).join("task.toml").is_file();
    ensure!(
        ids.iter().any(|id| has_toml(&id)),
        "{} has no suite.toml and no folder with a task.toml; check the path",
        suite.display()
    );
    match ids.iter().find(|id| !has_toml(id)) {
        Some(id) => anyhow::bail!(
            "{} has no task.toml; add one, or start the folder's name with `_` if it is not a task",
            suite.join(id).display()
        ),
        None => Ok(ids),
    }
}

impl Gathered {
    fn add_task(&mut self, id: &str) -> Result<()> {
        let task = self.origin.join(id);
        for name in FILES.into_iter().filter(|name| task.join(name).exists()) {
            let path = within(&task, name)?;
            ensure!(
                fs_err::metadata(&path)?.len() <= MAX_FILE_BYTES,
                "{} is over the limit of 64 MiB",
                path.display()
            );
            self.files.add(format!("{id}/{name}"), fs_err::read(path)?);
        }
        let manifest = task.join("task.toml");
        let keys: toml::Table =
            input::toml(&manifest.display().to_string(), &input::read(&manifest)?)?;
        let mut wanted = Vec::new();
        for name in FOLDERS {
            let is_own = task.join(name).symlink_metadata().is_ok();
            let shared =
                keys.get(name).and_then(toml::Value::as_str).filter(|_| SHAREABLE.contains(&name));
            ensure!(
                !is_own
                    || shared.is_none_or(|shared| Path::new(shared)
                        .components()
                        .filter(|part| *part != std::path::Component::CurDir)
                        .eq(Path::new(name).components())),
                "{}: the task has both the key `{name}` and a folder {name}/; remove one",
                manifest.display()
            );
            wanted.extend(shared.or(is_own.then_some(name)).map(|path| (name.to_owned(), path)));
        }
        for (index, service) in
            keys.get("services").and_then(toml::Value::as_array).into_iter().flatten().enumerate()
        {
            let path = service.get("environment").and_then(toml::Value::as_str);
            wanted.extend(path.map(|path| (service_folder(index), path)));
        }
        for (name, written) in wanted {
            let is_tree = TREES.contains(&name.as_str());
            let files = match self.scanned.entry((within(&task, written)?, is_tree)) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => {
                    let files = if is_tree {
                        Files::in_folder(&new.key().0)?
                    } else {
                        Files::in_whole_folder(&new.key().0)?
                    };
                    new.insert(files).clone()
                }
            };
            self.folders.insert(format!("{id}/{name}"), files);
        }
        Ok(())
    }
}

pub(super) fn service_folder(index: usize) -> String {
    format!("services/{index}")
}

/// A task from someone else must not be able to pull the host's files into a sandbox.
fn within(task: &Path, written: &str) -> Result<PathBuf> {
    let named = task.join(written);
    let found = named.canonicalize().with_context(|| {
        format!("cannot find {}; check the path, which is relative to the task", named.display())
    })?;
    let task = fs_err::canonicalize(task)?;
    let in_suite = found.strip_prefix(task.parent().unwrap_or(&task));
    ensure!(
        (found.starts_with(&task) && found != task)
            || in_suite.is_ok_and(|path| path.to_string_lossy().starts_with('_')),
        "{} is not inside its task; copy it there, or to a folder of the suite whose name starts with `_`",
        named.display()
    );
    Ok(found)
}
