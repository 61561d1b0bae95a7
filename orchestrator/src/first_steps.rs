//! `init`, and the first plan that it and `tasks mine` write.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use ceteris_base::{Exit, OrExit, terminal};
use ceteris_suite::{Suite, reconciliation};

const TEMPLATE: &str = include_str!("first_plan.toml");
const PRIVATE: &str = "private = true                 # a package then needs --public or --full\n";
/// The quickest two to build, for each kind of task.
const TOOL_CELLS: [&str; 2] = ["vercel-ai-sdk", "claude-agent-sdk"];
const CODING_CELLS: [&str; 2] = ["claude-agent-sdk", "deepagents"];

/// Without a suite of the user's, it also writes the example's, or a small one.
pub fn init(plan: &Path, suite: Option<&Path>, example: Option<&str>) -> Result<()> {
    if plan.symlink_metadata().is_ok() {
        return Err(
            Exit::BadInput.because(format!("{} exists; pass another --plan", plan.display()))
        );
    }
    let folder = std::path::absolute(plan)?.parent().map(Path::to_owned).unwrap_or_default();
    fs_err::create_dir_all(&folder)?;
    let free = (1..)
        .map(|number| if number == 1 { "suite".into() } else { format!("suite-{number}") })
        .find(|name| !folder.join(name).exists())
        .unwrap_or_default();
    if let Some(suite) = suite {
        let read = Suite::load(suite, &Default::default(), 1).or_exit(Exit::BadInput)?;
        let suite = fs_err::canonicalize(suite)?;
        let path = suite.strip_prefix(fs_err::canonicalize(&folder)?).unwrap_or(&suite);
        write_plan(plan, path, read.is_coding())?;
    } else if let Some(example) = example {
        write_new(plan, &crate::examples::unpack(example, &folder, &free)?)?;
    } else {
        let settings = reconciliation::Settings { seed: 1, cases: 5, size: 16, difficulty: 3 };
        crate::tasks::write_reconciliation(&folder.join(&free), settings)?;
        write_plan(plan, free.as_ref(), false)?;
    }
    terminal::note(&format!("wrote {0}; next: orchestrator run --plan {0}", plan.display()));
    Ok(())
}

/// `suite` is relative to the plan.
pub fn write_plan(plan: &Path, suite: &Path, is_coding: bool) -> Result<()> {
    let suite = suite
        .to_str()
        .with_context(|| format!("the path {} is not UTF-8; rename it", suite.display()))?;
    let [first, second] = if is_coding { CODING_CELLS } else { TOOL_CELLS };
    let path = toml::Value::from(if suite.is_empty() { "." } else { suite }).to_string();
    let text = TEMPLATE
        .replace("FIRST", first)
        .replace("SECOND", second)
        .replace("[suite]\n", &format!("[suite]\n{}", if is_coding { PRIVATE } else { "" }))
        .replace("\"SUITE\"", &path);
    write_new(plan, &text)
}

fn write_new(plan: &Path, text: &str) -> Result<()> {
    Ok(fs_err::File::create_new(plan)?.write_all(text.as_bytes())?)
}
