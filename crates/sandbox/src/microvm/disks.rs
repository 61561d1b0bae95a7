//! A microVM's disks. A file has a name only once it is whole, so a crash leaves none behind.

use std::fs::{File, Permissions};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use ceteris_base::{cache, terminal};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use tokio::task::spawn_blocking;
use tokio_util::io::SyncIoBridge;

use super::programs::{Programs, clean, succeed};
use crate::docker::Engine;

pub const CACHE: &str = "microvm";
/// Room for the file system's own tables, and for what an agent writes before the guest stops it.
const SCRATCH_MARGIN_BYTES: u64 = 1 << 30;

const PIECE_BYTES: usize = 256 << 10;
/// The user's and the group's, in a tar header.
const OWNER_NAMES: std::ops::Range<usize> = 265..329;

/// A file with no name, which QEMU can open again as another user.
pub fn unnamed(mode: u32) -> Result<File> {
    let folder = cache::folder(CACHE)?;
    let file = tempfile::tempfile_in(&folder)
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(file)
}

/// How this process, and a program that it starts, can name an open file.
pub fn path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

/// An empty file system, which takes room on the host only as it fills.
pub async fn scratch(programs: &Programs, disk_bytes: u64) -> Result<File> {
    let file = unnamed(0o666)?;
    file.set_len(disk_bytes + disk_bytes / 8 + SCRATCH_MARGIN_BYTES)?;
    let mut format = clean(&programs.mke2fs);
    format.args(["-q", "-F", "-t", "ext4", "-b", "4096", "-m", "0", "-G", "4096"]);
    // With an inode for each block, empty files meet the guest's limit before the disk's.
    format.args(["-i", "4096", "-O", "^has_journal,^resize_inode,sparse_super2"]);
    format.args(["-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0"]).arg(path_of(&file));
    succeed(&mut format).await.context("cannot make a scratch disk")?;
    Ok(file)
}

/// A read-only disk that holds an image's files, from the cache if it is there.
pub async fn of(engine: &Engine, programs: &Programs, image: &str) -> Result<File> {
    let path = cache::folder(CACHE)?.join(format!("{}.squashfs", image.replace(':', "-")));
    if let Ok(file) = File::open(&path) {
        return Ok(file);
    }
    terminal::note(&format!("making a disk of the image {image:.19}, once"));
    let file = pack(engine, programs, image).await.with_context(|| {
        format!("cannot make a disk of {image}; check the room for {}", path.display())
    })?;
    let follow = AtFlags::AT_SYMLINK_FOLLOW;
    match nix::unistd::linkat(AT_FDCWD, path_of(&file).as_str(), AT_FDCWD, &path, follow) {
        Ok(()) | Err(Errno::EEXIST) => {}
        Err(error) => tracing::warn!("cannot keep {}: {error}", path.display()),
    }
    Ok(file)
}

/// The archive goes straight into a file system, so nothing of an image is unpacked on the host.
async fn pack(engine: &Engine, programs: &Programs, image: &str) -> Result<File> {
    let file = unnamed(0o644)?;
    let mut command = clean(&programs.sqfstar);
    // Uncompressed, since an emulated machine would spend its time on that.
    command.args(["-noI", "-noD", "-noF", "-noX", "-no-duplicates", "-no-fragments"]);
    command.args(["-quiet", "-no-progress", "-exit-on-error", "-mem", "256M", "-root-mode", "755"]);
    let (packer_input, archive) = io::pipe()?;
    let packer = command.arg("-force").arg(path_of(&file)).stdin(packer_input).spawn()?;
    drop(command);
    let (mut exported, source) = tokio::io::duplex(PIECE_BYTES);
    let source = SyncIoBridge::new(source);
    let export = async move { engine.copy_files(image, None, &mut exported).await };
    let copy = spawn_blocking(|| without_owner_names(source, archive));
    let (exported, copied, packed) = tokio::join!(export, copy, packer.wait_with_output());
    let packed = packed?;
    let complaint = String::from_utf8_lossy(&packed.stderr);
    ensure!(packed.status.success(), "sqfstar failed: {}", complaint.trim());
    exported.and(copied?)?;
    let synced = spawn_blocking(|| file.sync_all().map(|()| file));
    Ok(synced.await??)
}

/// `sqfstar` would look a name up among the host's users, and prefer that to the image's number.
fn without_owner_names(source: impl Read, sink: impl Write) -> Result<()> {
    let mut source = tar::Archive::new(BufReader::with_capacity(PIECE_BYTES, source));
    let mut sink = tar::Builder::new(BufWriter::with_capacity(PIECE_BYTES, sink));
    for entry in source.entries()?.raw(true) {
        let entry = entry?;
        let mut header = entry.header().clone();
        header.as_mut_bytes()[OWNER_NAMES].fill(0);
        header.set_cksum();
        sink.append(&header, entry)?;
    }
    io::copy(&mut source.into_inner(), &mut io::sink())?;
    Ok(sink.into_inner()?.flush()?)
}

/// Removes the disks whose image the engine no longer has, and gives their number.
pub async fn reap_disks(engine: &Engine) -> Result<usize> {
    let mut removed = 0;
    for entry in fs_err::read_dir(cache::folder(CACHE)?)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().replacen('-', ":", 1);
        if let Some(image) = name.strip_suffix(".squashfs")
            && engine.find_image(image).await?.is_none()
        {
            fs_err::remove_file(entry.path())?;
            removed += 1;
        }
    }
    Ok(removed)
}
