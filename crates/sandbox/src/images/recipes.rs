//! The recipes under `images/`, which travel inside the binaries.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use ceteris_base::{Digest, Tree};
use include_dir::{Dir, include_dir};
use serde_json::Value;

/// Holds `run`, which starts the adapter, and `runtime/bin`, with its Python or Node.
pub const FRAMEWORK_FOLDER: &str = "/opt/ceteris/framework";

static IMAGES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../images");

/// Their adapters share the files of `images/langchain`.
const ON_LANGCHAIN: [&str; 2] = ["deepagents", "langgraph-temporal"];

pub(super) fn folder(name: &str) -> Tree {
    let mut tree = Tree::default();
    for file in IMAGES.get_dir(name).into_iter().flat_map(Dir::files) {
        tree.add(file.path().file_name().unwrap_or_default().to_string_lossy(), file.contents());
    }
    tree
}

/// A user's own choice of packages.
pub enum Lock {
    Python { requirements: String },
    Node { package: String, lock: String },
}

/// A runtime, locked packages and an adapter, ready to build.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub(super) name: String,
    pub(super) files: Tree,
}

impl Recipe {
    pub fn framework(name: &str, lock: Option<Lock>) -> Result<Self> {
        let mut recipe = Self { name: name.into(), files: folder("framework") };
        if ON_LANGCHAIN.contains(&name) {
            recipe.files.overlay(folder("langchain"));
        }
        recipe.files.overlay(folder(name));
        if let Some(lock) = lock {
            let wanted =
                if recipe.is_node() { "package-lock.json" } else { "requirements .txt file" };
            ensure!(
                recipe.is_node() == matches!(lock, Lock::Node { .. }),
                "the lock of {name} must be a {wanted}"
            );
            recipe.set(lock);
        }
        Ok(recipe)
    }

    /// Packages for a user's own agent, on a runtime that one of our frameworks uses.
    pub fn packages(lock: Lock) -> Self {
        let (lender, adapter) = match lock {
            Lock::Python { .. } => ("openai-agents", "adapter.py"),
            Lock::Node { .. } => ("vercel-ai-sdk", "adapter.ts"),
        };
        let mut recipe = Self { name: "packages".into(), files: folder("framework") };
        recipe
            .files
            .add("runtime.txt", folder(lender).file("runtime.txt").cloned().unwrap_or_default());
        recipe.files.add(adapter, "");
        recipe.set(lock);
        recipe
    }

    fn set(&mut self, lock: Lock) {
        match lock {
            Lock::Python { requirements } => self.files.add("requirements.txt", requirements),
            Lock::Node { package, lock } => {
                self.files.add("package.json", package);
                self.files.add("package-lock.json", lock);
            }
        }
    }

    pub fn is_node(&self) -> bool {
        self.files.file("adapter.ts").is_some()
    }

    pub fn files(&self) -> &Tree {
        &self.files
    }

    pub fn digest(&self) -> Digest {
        self.files.digest()
    }

    /// The locked version of each package.
    pub fn libraries(&self) -> BTreeMap<String, String> {
        let text = |name| {
            String::from_utf8_lossy(self.files.file(name).map_or(&[], |bytes| bytes)).into_owned()
        };
        let pinned = text("runtime.txt") + "\n" + &text("requirements.txt");
        let pins = pinned
            .lines()
            .filter(|line| line.starts_with(char::is_alphanumeric))
            .filter_map(|line| {
                let (name, rest) = line.split_once("==")?;
                Some((name.trim().to_owned(), rest.trim().split([' ', ';']).next()?.to_owned()))
            });
        let lock: Value = serde_json::from_str(&text("package-lock.json")).unwrap_or_default();
        let locked = lock["packages"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, package)| package["dev"] != true);
        let locked = locked.filter_map(|(path, package)| {
            Some((
                path.strip_prefix("node_modules/")?.to_owned(),
                package["version"].as_str()?.to_owned(),
            ))
        });
        pins.chain(locked).collect()
    }
}
