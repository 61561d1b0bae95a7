//! Measures what this sandbox holds on disk. Its own files are those with a new change time.

use std::collections::HashSet;
use std::fs::{self, File, Metadata, Permissions, ReadDir};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use nix::fcntl::OFlag;
use nix::sys::statfs::{PROC_SUPER_MAGIC, SYSFS_MAGIC, TMPFS_MAGIC, statfs};
use nix::sys::statvfs::FsFlags;
use nix::unistd::{setfsgid, setfsuid};

use crate::changes::{CLOCK_TICK, stamp};

/// So that empty files cannot use up the inodes.
pub const MIN_FILE_BYTES: u64 = 4096;
/// The agent's connections are served in between.
const ENTRIES_PER_TURN: u32 = 256;

struct Tally {
    since: std::time::Duration,
    seen: HashSet<(u64, u64)>,
    bytes: u64,
}

impl Tally {
    fn is_own(&self, found: &Metadata) -> bool {
        stamp(found).1 + CLOCK_TICK >= self.since
    }

    fn add(&mut self, found: &Metadata) {
        let is_shared = !found.is_dir() && found.nlink() != 1;
        if self.is_own(found) && (!is_shared || self.seen.insert((found.dev(), found.ino()))) {
            self.bytes += (found.blocks() * 512).max(MIN_FILE_BYTES);
        }
    }
}

/// Stops counting once it is past `enough`.
pub async fn since(start: SystemTime, enough: u64) -> u64 {
    let since = start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let mut tally = Tally { since, seen: HashSet::new(), bytes: 0 };
    add_deleted_but_open(&mut tally);
    let mut open = Vec::from_iter(Folder::open(Path::new("/"), None));
    let mut visited = 0u32;
    while let Some(folder) = open.last_mut().filter(|_| tally.bytes <= enough) {
        let Some(Ok(entry)) = folder.entries.next() else {
            open.pop();
            continue;
        };
        let Ok(found) = entry.metadata() else { continue };
        tally.add(&found);
        if found.is_dir() && is_on_disk(&entry.path()) {
            let is_locked = tally.is_own(&found) && found.mode() & 0o500 != 0o500;
            open.extend(Folder::open(&entry.path(), is_locked.then(|| found.permissions())));
        }
        visited = visited.wrapping_add(1);
        if visited.is_multiple_of(ENTRIES_PER_TURN) {
            tokio::task::yield_now().await;
        }
    }
    tally.bytes
}

/// What is in memory counts towards the memory limit instead.
fn is_on_disk(path: &Path) -> bool {
    statfs(path).is_ok_and(|mount| {
        !mount.flags().contains(FsFlags::ST_RDONLY)
            && ![PROC_SUPER_MAGIC, SYSFS_MAGIC, TMPFS_MAGIC].contains(&mount.filesystem_type())
    })
}

/// Read through its descriptor, so that no depth makes a path too long.
struct Folder {
    handle: File,
    entries: ReadDir,
    /// Permissions that would keep us out, to put back afterwards.
    locked: Option<Permissions>,
}

fn path_of(handle: &File) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

impl Folder {
    fn open(path: &Path, locked: Option<Permissions>) -> Option<Self> {
        let flags = (OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW).bits();
        let handle = File::options().read(true).custom_flags(flags).open(path).ok()?;
        if let Some(locked) = &locked {
            fs::set_permissions(path_of(&handle), Permissions::from_mode(locked.mode() | 0o500))
                .ok()?;
        }
        Some(Self { entries: fs::read_dir(path_of(&handle)).ok()?, handle, locked })
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Some(locked) = self.locked.take() {
            let _ = fs::set_permissions(path_of(&self.handle), locked);
        }
    }
}

fn add_deleted_but_open(tally: &mut Tally) {
    for pid in crate::children::others() {
        let Ok(owner) = fs::metadata(format!("/proc/{pid}")) else { continue };
        // Without the right to trace, only a process's own user may see its files.
        let (group, user) = (setfsgid(owner.gid().into()), setfsuid(owner.uid().into()));
        for entry in fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten() {
            let found = fs::metadata(entry.path()).ok();
            let deleted = found.filter(|found| found.is_file() && found.nlink() == 0);
            deleted.filter(|_| is_on_disk(&entry.path())).inspect(|found| tally.add(found));
        }
        setfsuid(user);
        setfsgid(group);
    }
    // A change of user resets this.
    let _ = nix::sys::prctl::set_dumpable(false);
}
