//! The plans under `plans/` and their suites under `fixtures/`, which travel inside the binary.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry, include_dir};

static PLANS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../plans");
static SUITES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fixtures");

/// What comes before the suite's name in a plan.
const SUITES_PATH: &str = "\"../fixtures/";
const REGISTRY: &str = "cutoffs.toml";

pub fn names() -> Vec<&'static str> {
    let files = PLANS.files().filter_map(|file| file.path().to_str());
    files.filter(|name| *name != REGISTRY).filter_map(|name| name.strip_suffix(".toml")).collect()
}

/// Writes the suite to `suite` in `folder`, and gives the plan's text.
pub fn unpack(name: &str, folder: &Path, suite: &str) -> Result<String> {
    let text = |name: &str| {
        PLANS.get_file(name).and_then(|file| file.contents_utf8()).context("no such example")
    };
    let plan = text(&format!("{name}.toml"))?;
    let (before, rest) = plan.split_once(SUITES_PATH).context("the example has no suite")?;
    let (own_suite, after) = rest.split_once('"').unwrap_or_default();
    copy(
        SUITES.get_dir(own_suite).context("the example's suite is missing")?,
        &folder.join(suite),
    )?;
    // A registry that is already there is the user's.
    if plan.contains(REGISTRY) && !folder.join(REGISTRY).exists() {
        fs_err::File::create_new(folder.join(REGISTRY))?.write_all(text(REGISTRY)?.as_bytes())?;
    }
    Ok(format!("{before}\"{suite}\"{after}"))
}

fn copy(from: &Dir, to: &Path) -> Result<()> {
    fs_err::create_dir(to)?;
    for entry in from.entries() {
        let path = to.join(entry.path().file_name().unwrap_or_default());
        match entry {
            DirEntry::Dir(inner) => copy(inner, &path)?,
            DirEntry::File(file) => fs_err::write(path, file.contents())?,
        }
    }
    Ok(())
}
