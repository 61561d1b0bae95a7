//! The record's `objects/`: the suite's files and the agents' work, each named by its digest.

use std::collections::{BTreeMap, HashSet};
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;
use ceteris_base::{Digest, Files, Tree};
use fs_err::File;
use tempfile::NamedTempFile;

use crate::chain::unverified;
use crate::folder::is_absent;
use crate::{Folder, History, Study};

const DRAFT_PREFIX: &str = ".tmp";

impl Folder {
    fn objects(&self) -> PathBuf {
        self.root().join("objects")
    }

    pub fn keep_suite(&self, files: &Tree, folders: &BTreeMap<String, Files>) -> Result<()> {
        fs_err::create_dir_all(self.objects())?;
        for (_, bytes) in files.files() {
            // An object that an earlier plan relies on is never written again.
            let object = self.objects().join(Digest::of(bytes).to_string());
            if std::fs::read(&object).ok().as_deref() != Some(bytes) {
                fs_err::write(object, bytes)?;
            }
        }
        let mut kept = HashSet::new();
        folders
            .values()
            .filter(|folder| kept.insert(folder.digest))
            .try_for_each(|folder| folder.copy_to(&self.objects()))?;
        // One wait for the disk, however many files there are.
        Ok(nix::unistd::syncfs(File::open(self.objects())?.file())?)
    }

    /// The suite's files and folders as they were when the study began. A folder is verified as it is read.
    pub fn suite(&self, study: &Study) -> Result<(Tree, BTreeMap<String, Files>)> {
        let mut tree = Tree::default();
        for (name, digest) in &study.suite.files {
            tree.add(name, fs_err::read(self.object(digest, &format!("the suite's {name}"))?)?);
        }
        let folders = study
            .suite
            .folders
            .iter()
            .map(|(name, digest)| (name.clone(), Files::in_store(&self.objects(), *digest)));
        Ok((tree, folders.collect()))
    }

    /// Reads every file of the suite, as each plan had it.
    pub fn verify_suite(&self, history: &History) -> Result<()> {
        let mut known = HashSet::new();
        for revision in &history.revisions {
            self.suite(&revision.study)?
                .1
                .values()
                .try_for_each(|folder| folder.verify(&mut known))?;
        }
        Ok(())
    }

    /// The path of an object that has just been verified. `what` names it in the error.
    pub fn object(&self, digest: &Digest, what: &str) -> Result<PathBuf> {
        let path = self.objects().join(digest.to_string());
        match File::open(&path).and_then(Digest::of_reader) {
            Ok((found, _)) if found == *digest => Ok(path),
            Err(error) if !is_absent(&error) => Err(error.into()),
            _ => Err(unverified(&path, &format!("{what} was changed or removed"))),
        }
    }

    /// A file to fill and then [`Folder::keep`].
    pub fn draft(&self) -> std::io::Result<NamedTempFile> {
        tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(self.objects())
    }

    /// Those that a killed process left. Only the holder of the lock may call this.
    pub(crate) fn remove_drafts(&self) -> std::io::Result<()> {
        for entry in std::fs::read_dir(self.objects()).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) {
                fs_err::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// The object is on disk when this gives its digest and length.
    pub fn keep(&self, draft: NamedTempFile) -> std::io::Result<(Digest, u64)> {
        let (digest, length) = Digest::of_reader(draft.reopen()?)?;
        draft.as_file().sync_data()?;
        draft.persist(self.objects().join(digest.to_string()))?;
        File::open(self.objects())?.sync_all()?;
        Ok((digest, length))
    }
}
