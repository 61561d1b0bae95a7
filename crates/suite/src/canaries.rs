//! Finds the canaries of a suite's tasks in a text.

use aho_corasick::AhoCorasick;
use anyhow::Result;

use crate::Suite;

pub struct Canaries {
    finder: AhoCorasick,
    /// Each task's id and canary.
    pub all: Vec<(String, String)>,
}

impl Canaries {
    pub fn of(suite: &Suite) -> Result<Self> {
        let canary =
            |task: &crate::Task| Some((task.id.clone(), task.coding()?.about.canary.clone()?));
        let all: Vec<_> = suite.tasks.iter().filter_map(canary).collect();
        Ok(Self { finder: AhoCorasick::new(all.iter().map(|(_, canary)| canary))?, all })
    }

    /// The task whose canary is in these bytes.
    pub fn find(&self, bytes: &[u8]) -> Option<&str> {
        self.all.first()?;
        self.finder.find(bytes).map(|found| self.all[found.pattern().as_usize()].0.as_str())
    }
}
