//! Folders that are too large to hold in memory, such as a repository or gigabytes of test cases.
//!
//! A folder is known by the digest of its listing, and every read is checked against that listing.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use bstr::{BString, ByteSlice};
use sha2::{Digest as _, Sha256};

use crate::tree::walk;
use crate::{Digest, Exit, cache};

const MAX_FILES: usize = 1_000_000;
/// A file this new could change again within one tick of the file system's clock.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Files {
    pub digest: Digest,
    home: Home,
}

#[derive(Clone, Debug)]
enum Home {
    Nowhere,
    /// And whether it is taken whole.
    Folder(PathBuf, bool),
    /// Each file, and the listing, is named by its digest.
    Store(PathBuf),
}

pub type Listing = BTreeMap<BString, Item>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Item {
    pub kind: Kind,
    pub digest: Digest,
    pub size: u64,
}

/// What git tells apart. A link's content is its target, and it is never followed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    Executable,
    Link,
    /// Only in a folder that is taken whole.
    EmptyFolder,
}

impl Kind {
    pub fn git_mode(self) -> &'static str {
        match self {
            Self::Plain => "100644",
            Self::Executable => "100755",
            Self::Link => "120000",
            Self::EmptyFolder => "040000",
        }
    }

    pub fn of_git_mode(mode: &[u8]) -> Option<Self> {
        [Self::Plain, Self::Executable, Self::Link, Self::EmptyFolder]
            .into_iter()
            .find(|kind| kind.git_mode().as_bytes() == mode)
    }

    pub fn of_permissions(mode: u32) -> Self {
        if mode & 0o100 == 0 { Self::Plain } else { Self::Executable }
    }

    pub fn permissions(self) -> u32 {
        if self == Self::Plain { 0o644 } else { 0o755 }
    }
}

pub fn os_path(path: &[u8]) -> &Path {
    OsStr::from_bytes(path).as_ref()
}

/// Whether a path stays under the folder that it is joined to.
pub fn stays_inside(path: &[u8]) -> bool {
    !path.contains(&0) && path.split_str("/").all(|part| !matches!(part, b"" | b"." | b".."))
}

impl serde::Serialize for Files {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.digest.serialize(serializer)
    }
}

impl Default for Files {
    fn default() -> Self {
        Self { digest: Digest::of(""), home: Home::Nowhere }
    }
}

impl Files {
    /// As git would take it.
    pub fn in_folder(root: &Path) -> Result<Self> {
        Ok(Self { digest: Digest::of(scan(root, false)?), home: Home::Folder(root.into(), false) })
    }

    /// With any `.git` and empty folder, as a build context needs.
    pub fn in_whole_folder(root: &Path) -> Result<Self> {
        Ok(Self { digest: Digest::of(scan(root, true)?), home: Home::Folder(root.into(), true) })
    }

    pub fn in_store(store: &Path, digest: Digest) -> Self {
        Self { digest, home: Home::Store(store.into()) }
    }

    pub fn is_empty(&self) -> bool {
        self.digest == Self::default().digest
    }

    /// Each entry is `mode digest size path` and a zero byte, in the order of the paths.
    fn manifest(&self) -> Result<Vec<u8>> {
        let (manifest, place) = match &self.home {
            Home::Nowhere => return Ok(Vec::new()),
            Home::Folder(root, whole) => (scan(root, *whole)?, root.clone()),
            Home::Store(store) => {
                let object = store.join(self.digest.to_string());
                (std::fs::read(&object).unwrap_or_default(), object)
            }
        };
        if Digest::of(&manifest) == self.digest { Ok(manifest) } else { Err(self.changed(&place)) }
    }

    fn changed(&self, place: &Path) -> anyhow::Error {
        let place = place.display();
        match self.home {
            Home::Store(_) => Exit::Unverified.because(format!(
                "{place} does not verify: it was changed or removed; restore it from a copy"
            )),
            _ => anyhow::anyhow!("{place} changed while it was being read; run this again"),
        }
    }

    pub fn list(&self) -> Result<Listing> {
        let entry = |line: &[u8]| {
            let mut fields = line.strip_suffix(b"\0")?.splitn_str(4, " ");
            let kind = Kind::of_git_mode(fields.next()?)?;
            let digest = fields.next()?.to_str().ok()?.parse().ok()?;
            let size = fields.next()?.to_str().ok()?.parse().ok()?;
            Some((
                fields.next().filter(|path| stays_inside(path))?.into(),
                Item { kind, digest, size },
            ))
        };
        let listing: Option<_> =
            self.manifest()?.split_inclusive(|byte| *byte == 0).map(entry).collect();
        listing.with_context(|| format!("the object {} is not a listing", self.digest))
    }

    pub fn open(&self, path: &[u8], item: &Item) -> Result<Pieces<'_>> {
        let place = match &self.home {
            Home::Nowhere => bail!("there is no file {}", path.as_bstr()),
            Home::Folder(root, _) => root.join(os_path(path)),
            Home::Store(store) => store.join(item.digest.to_string()),
        };
        let kind = if matches!(self.home, Home::Folder(..)) { item.kind } else { Kind::Plain };
        let source = match content(&place, kind) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(self.changed(&place));
            }
            source => source?,
        };
        Ok(Pieces {
            files: self,
            place,
            source,
            left: item.size,
            hasher: Sha256::new(),
            expected: item.digest,
        })
    }

    pub fn read(&self, path: &[u8], item: &Item) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(path, item)?.copy_to(&mut bytes)?;
        Ok(bytes)
    }

    /// Copies what `store` lacks. The caller waits for the disk.
    pub fn copy_to(&self, store: &Path) -> Result<()> {
        let mut copied = std::collections::HashSet::new();
        for (path, item) in self.list()?.iter().filter(|(_, item)| copied.insert(item.digest)) {
            let object = store.join(item.digest.to_string());
            if std::fs::metadata(&object).map_or(true, |found| found.len() != item.size) {
                self.open(path, item)?.copy_to(&mut fs_err::File::create(object)?)?;
            }
        }
        let (object, manifest) = (store.join(self.digest.to_string()), self.manifest()?);
        if std::fs::read(&object).ok().as_ref() != Some(&manifest) {
            fs_err::write(object, manifest)?;
        }
        Ok(())
    }

    /// Reads everything, to find a changed file before it is needed.
    pub fn verify(&self, known: &mut std::collections::HashSet<Digest>) -> Result<()> {
        if known.insert(self.digest) {
            for (path, item) in
                self.list()?.iter().filter(|(_, item)| item.size == 0 || known.insert(item.digest))
            {
                self.open(path, item)?.copy_to(&mut io::sink())?;
            }
        }
        Ok(())
    }
}

fn content(place: &Path, kind: Kind) -> io::Result<Box<dyn Read + Send>> {
    Ok(match kind {
        Kind::Link => {
            Box::new(io::Cursor::new(fs_err::read_link(place)?.into_os_string().into_vec()))
        }
        Kind::EmptyFolder => Box::new(io::empty()),
        Kind::Plain | Kind::Executable => Box::new(fs_err::File::open(place)?),
    })
}

/// A file in pieces. The last is given only if the whole has the right digest.
pub struct Pieces<'a> {
    files: &'a Files,
    place: PathBuf,
    source: Box<dyn Read + Send>,
    left: u64,
    hasher: Sha256,
    expected: Digest,
}

impl Pieces<'_> {
    pub fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        if self.left == 0 {
            return Ok(None);
        }
        let wanted = self.left.min(128 << 10);
        let mut piece = Vec::with_capacity(usize::try_from(wanted)?);
        self.source.by_ref().take(wanted).read_to_end(&mut piece)?;
        self.hasher.update(&piece);
        self.left -= wanted;
        if self.left == 0 && Digest::from(std::mem::take(&mut self.hasher)) != self.expected {
            return Err(self.files.changed(&self.place));
        }
        Ok(Some(piece))
    }

    pub fn copy_to(mut self, sink: &mut impl Write) -> Result<()> {
        while let Some(piece) = self.next_piece()? {
            sink.write_all(&piece)?;
        }
        Ok(())
    }
}

/// The manifest of a folder. Files are read only if the folder has changed since the last scan.
fn scan(root: &Path, whole: bool) -> Result<Vec<u8>> {
    let (mut found, mut newest) = (BTreeMap::new(), 0);
    for entry in walk(root, whole)? {
        let (path, metadata) = entry?;
        ensure!(
            found.len() < MAX_FILES,
            "{} is over the limit of 1,000,000 files; move what is large into an image",
            root.display()
        );
        let kind = if metadata.is_symlink() {
            Kind::Link
        } else if metadata.is_dir() {
            Kind::EmptyFolder
        } else {
            Kind::of_permissions(metadata.mode())
        };
        let stamp = (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
        newest = newest.max(metadata.ctime().unsigned_abs());
        found.insert(
            path.strip_prefix(root)?.as_os_str().as_bytes().to_vec(),
            (kind, metadata.len(), stamp),
        );
    }
    let mut state = Sha256::new();
    for (path, (_, size, stamp)) in &found {
        state.update(path);
        state.update(format!("\0{size} {stamp:?}\0"));
    }
    let state = Digest::from(state);
    if let Some(manifest) = cache::get("listings", state) {
        return Ok(manifest);
    }
    let is_settled =
        Duration::from_secs(newest) + SETTLED_AFTER < SystemTime::UNIX_EPOCH.elapsed()?;
    let mut manifest = Vec::new();
    for (path, (kind, ..)) in found {
        let (digest, size) = Digest::of_reader(content(&root.join(os_path(&path)), kind)?)?;
        write!(manifest, "{} {digest} {size} ", kind.git_mode())?;
        manifest.extend(path.into_iter().chain([0]));
    }
    if is_settled {
        cache::put("listings", state, &manifest);
    }
    Ok(manifest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_folder_reads_back_and_a_changed_object_does_not() {
        let (folder, store) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let large = vec![7; 300_000];
        std::fs::write(folder.path().join(os_path(b"a \xff\n")), &large).unwrap();
        std::os::unix::fs::symlink("/etc/passwd", folder.path().join("link")).unwrap();
        let original = Files::in_folder(folder.path()).unwrap();
        original.copy_to(store.path()).unwrap();

        let stored = Files::in_store(store.path(), original.digest);
        let listing = stored.list().unwrap();
        let contents: Vec<_> = listing
            .iter()
            .map(|(path, item)| (item.kind, stored.read(path, item).unwrap()))
            .collect();
        assert_eq!(contents, [(Kind::Plain, large.clone()), (Kind::Link, b"/etc/passwd".into())]);

        std::fs::write(store.path().join(Digest::of(&large).to_string()), &large[1..]).unwrap();
        let error = stored.verify(&mut Default::default()).unwrap_err();
        assert_eq!(Exit::of(&error), Some(Exit::Unverified));
    }
}
