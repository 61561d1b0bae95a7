//! The file systems of the machine, and those of the sandbox.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ceteris_init::{GUEST_FOLDER, ROOT_DISK, SCRATCH_DISK, Setup};
use fs_err as fs;
use nix::mount::MsFlags;
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

const WRITABLE: MsFlags = MsFlags::empty();
const READ_ONLY: MsFlags = MsFlags::MS_RDONLY;
/// An image may hold device nodes, such as one for the scratch disk.
const NO_DEVICES: MsFlags = MsFlags::MS_NODEV;

/// Those that Docker gives a container.
const DEVICES: [(&str, u64, u64); 6] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

fn mount(
    source: impl AsRef<Path>,
    at: &str,
    kind: &str,
    flags: MsFlags,
    options: &str,
) -> Result<()> {
    fs::create_dir_all(at)?;
    nix::mount::mount(Some(source.as_ref()), at, Some(kind), flags, Some(options))
        .with_context(|| format!("cannot mount {kind} at {at}"))
}

fn make_read_only(at: &str) -> Result<()> {
    mount(at, at, "bind", MsFlags::MS_REMOUNT | MsFlags::MS_BIND | READ_ONLY | NO_DEVICES, "")
}

fn bind_read_only(source: impl AsRef<Path>, at: &str) -> Result<()> {
    mount(source, at, "bind", MsFlags::MS_BIND, "")?;
    make_read_only(at)
}

pub fn system() -> Result<()> {
    mount("dev", "/dev", "devtmpfs", WRITABLE, "")?;
    mount("sys", "/sys", "sysfs", WRITABLE, "")?;
    mount("cgroup", "/sys/fs/cgroup", "cgroup2", WRITABLE, "")
}

/// Makes the image, under a writable layer, this process's root.
pub fn enter_root(setup: &Setup, disks: &[PathBuf]) -> Result<()> {
    mount(&disks[SCRATCH_DISK], "/scratch", "ext4", WRITABLE, "noinit_itable,nobarrier")?;
    for (index, disk) in disks.iter().enumerate().skip(ROOT_DISK) {
        mount(disk, &format!("/disks/{index}"), "squashfs", READ_ONLY, "")?;
    }
    fs::create_dir("/scratch/upper")?;
    fs::create_dir("/scratch/work")?;
    // Without `xino`, a folder's inode number changes when the kernel forgets it.
    let layers = format!(
        "xino=on,lowerdir=/disks/{ROOT_DISK},upperdir=/scratch/upper,workdir=/scratch/work"
    );
    mount("overlay", "/root", "overlay", NO_DEVICES, &layers)?;

    // The working directory stays outside for now. So a relative path is the machine's, and an
    // absolute one follows the image's links within the image.
    std::os::unix::fs::chroot("/root")?;
    let guest = Path::new(&setup.guest[0]).parent().and_then(Path::to_str);
    bind_read_only(GUEST_FOLDER, guest.context("the guest has no folder")?)?;
    for (index, path) in (ROOT_DISK + 1..).zip(&setup.bundles) {
        bind_read_only(format!("disks/{index}{path}"), path)?;
    }
    std::env::set_current_dir("/")?;

    mount("proc", "/proc", "proc", WRITABLE, "")?;
    // Root could otherwise have the kernel run a program with every capability.
    bind_read_only("/proc/sys", "/proc/sys")?;
    mount("sys", "/sys", "sysfs", WRITABLE, "")?;
    mount("cgroup", "/sys/fs/cgroup", "cgroup2", WRITABLE, "")?;
    ["/sys", "/sys/fs/cgroup"].into_iter().try_for_each(make_read_only)?;
    populate_dev()?;
    // As a container has it, whatever the image holds there.
    let _ = std::fs::write("/etc/hostname", "sandbox\n");
    if setup.read_only { make_read_only("/") } else { Ok(()) }
}

fn populate_dev() -> Result<()> {
    mount("dev", "/dev", "tmpfs", WRITABLE, "mode=755,size=64m")?;
    mount("pts", "/dev/pts", "devpts", WRITABLE, "newinstance,ptmxmode=666,mode=620,gid=5")?;
    mount("shm", "/dev/shm", "tmpfs", NO_DEVICES, "mode=1777,size=64m")?;
    for (name, major, minor) in DEVICES {
        let path = Path::new("/dev").join(name);
        mknod(&path, SFlag::S_IFCHR, Mode::empty(), makedev(major, minor))?;
        fs::set_permissions(path, PermissionsExt::from_mode(0o666))?;
    }
    for (name, target) in DEVICE_LINKS {
        symlink(target, Path::new("/dev").join(name))?;
    }
    Ok(())
}
