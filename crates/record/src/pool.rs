//! The pool: the tasks that screening selects for the main phase, and its lock file.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use ceteris_base::Digest;
use serde::{Deserialize, Serialize};

use crate::Folder;
use crate::chain::unverified;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Screened {
    Disagree,
    BothPass,
    BothFail,
    /// A run was lost to infra on every attempt, so the task cannot be chosen.
    Missing,
}

impl Screened {
    /// From whether each of a task's screening runs passed.
    pub fn of(passed: impl IntoIterator<Item = Option<bool>>) -> Self {
        match passed.into_iter().collect::<Option<Vec<_>>>() {
            None => Self::Missing,
            Some(runs) if !runs.contains(&false) => Self::BothPass,
            Some(runs) if !runs.contains(&true) => Self::BothFail,
            Some(_) => Self::Disagree,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    /// The target. `tasks` is shorter if screening gave too few.
    pub size: usize,
    pub simulated: bool,
    /// In the order in which they were chosen.
    pub tasks: Vec<String>,
    pub screened: BTreeMap<String, Screened>,
}

impl Pool {
    /// Every disagreement, then both-pass and both-fail in turn, each in the order of sha256(task id).
    /// A larger size therefore only adds tasks.
    pub fn choose(screened: BTreeMap<String, Screened>, size: usize, simulated: bool) -> Self {
        let group = |wanted: Screened| {
            let mut tasks: Vec<_> = screened
                .iter()
                .filter(|(_, found)| **found == wanted)
                .map(|(task, _)| task)
                .collect();
            tasks.sort_by_cached_key(|task| Digest::of(task.as_bytes()));
            tasks
        };
        let (passed, failed) = (group(Screened::BothPass), group(Screened::BothFail));
        let in_turn = (0..passed.len().max(failed.len()))
            .flat_map(|place| [passed.get(place).copied(), failed.get(place).copied()]);
        let tasks = group(Screened::Disagree)
            .into_iter()
            .chain(in_turn.flatten())
            .take(size)
            .cloned()
            .collect();
        Self { size, simulated, tasks, screened }
    }

    /// How many of the pool's tasks are in a group, and how many of the screened ones.
    pub fn count(&self, group: Screened) -> (usize, usize) {
        let chosen =
            self.tasks.iter().filter(|task| self.screened.get(*task) == Some(&group)).count();
        (chosen, self.screened.values().filter(|found| **found == group).count())
    }

    fn lock_file(&self) -> String {
        serde_json::to_string_pretty(self).expect("our types have string keys") + "\n"
    }

    /// The sha256 of its lock file.
    pub fn digest(&self) -> Digest {
        Digest::of(self.lock_file())
    }
}

impl Folder {
    /// `number` counts from 1, and grows when an amendment changes the size.
    pub fn pool_lock(&self, number: usize) -> PathBuf {
        self.root().join(if number == 1 {
            "pool.lock".into()
        } else {
            format!("pool-{number}.lock")
        })
    }

    /// The lock, and its sum as `sha256sum --check` reads it.
    fn pool_files(&self, number: usize, pool: &Pool) -> [(PathBuf, String); 2] {
        let lock = self.pool_lock(number);
        let sum =
            format!("{}  {}\n", pool.digest(), lock.file_name().unwrap_or_default().display());
        [(lock.with_extension("lock.sha256"), sum), (lock, pool.lock_file())]
    }

    pub(crate) fn write_pool(&self, number: usize, pool: &Pool) -> Result<()> {
        for (path, text) in self.pool_files(number, pool) {
            let mut file = fs_err::File::create(path)?;
            file.write_all(text.as_bytes())?;
            file.sync_data()?;
        }
        Ok(fs_err::File::open(self.root())?.sync_all()?)
    }

    pub(crate) fn verify_pool(&self, number: usize, pool: &Pool) -> Result<()> {
        let mut files = self.pool_files(number, pool).into_iter().rev();
        match files
            .find(|(path, text)| std::fs::read(path).ok().as_deref() != Some(text.as_bytes()))
        {
            Some((path, _)) => Err(unverified(
                &path,
                &format!(
                    "the pool was frozen with the sha256 {}, and the file was changed or removed",
                    pool.digest()
                ),
            )),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Screened::*;
    use super::*;

    fn choose(counts: [usize; 4], size: usize) -> Pool {
        let groups = [Disagree, BothPass, BothFail, Missing]
            .into_iter()
            .zip(counts)
            .flat_map(|(group, count)| vec![group; count]);
        Pool::choose(
            groups.enumerate().map(|(number, group)| (format!("t{number}"), group)).collect(),
            size,
            false,
        )
    }

    fn chosen(counts: [usize; 4], size: usize) -> [usize; 4] {
        [Disagree, BothPass, BothFail, Missing].map(|group| choose(counts, size).count(group).0)
    }

    #[test]
    fn disagreements_come_first_and_the_other_groups_fill_in_turn() {
        assert_eq!(chosen([24, 130, 102, 0], 80), [24, 28, 28, 0]);
        assert_eq!(chosen([24, 130, 102, 0], 79), [24, 28, 27, 0]);
        assert_eq!(chosen([24, 5, 227, 0], 80), [24, 5, 51, 0]);
        assert_eq!(chosen([90, 83, 83, 0], 80), [80, 0, 0, 0]);
        assert_eq!(chosen([2, 3, 4, 9], 80), [2, 3, 4, 0]);
        assert!(
            choose([24, 130, 102, 0], 100).tasks.starts_with(&choose([24, 130, 102, 0], 80).tasks)
        );
    }

    #[test]
    fn a_group_is_in_the_order_of_its_digests() {
        // By `printf t0 | sha256sum` and so on.
        assert_eq!(choose([0, 4, 0, 0], 4).tasks, ["t0", "t1", "t2", "t3"]);
    }
}
