//! The user's cache. Everything in it is named by its content, and is made again if it is missing.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::Digest;

/// The folder for one kind of entry, made if it is missing.
pub fn folder(kind: &str) -> Result<PathBuf> {
    let advice = "cannot use a cache folder; set XDG_CACHE_HOME to a folder that you can write to";
    let chosen =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let root = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache"))).context(advice)?;
    let folder = root.join("ceteris").join(kind);
    // It holds private source code and test output.
    std::os::unix::fs::DirBuilderExt::mode(std::fs::DirBuilder::new().recursive(true), 0o700)
        .create(&folder)
        .context(advice)?;
    Ok(folder)
}

/// An entry starts with the digest of the rest, so one that a crash tore reads as absent.
pub fn get(kind: &str, key: Digest) -> Option<Vec<u8>> {
    let mut entry = std::fs::read(folder(kind).ok()?.join(key.to_string())).ok()?;
    let content = entry.split_off(entry.len().min(32));
    (entry == Digest::of(&content).bytes()).then_some(content)
}

/// A failure only costs time later.
pub fn put(kind: &str, key: Digest, content: &[u8]) {
    let write = || {
        let folder = folder(kind)?;
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        draft.write_all(&[&Digest::of(content).bytes(), content].concat())?;
        anyhow::Ok(draft.persist(folder.join(key.to_string()))?)
    };
    if let Err(error) = write() {
        tracing::debug!("{error:#}");
    }
}
