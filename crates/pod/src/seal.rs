//! The pod's privileged container. None of its processes keeps a privilege once an agent runs.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::mount::{MountFlags, mount_bind_recursive, mount_remount};
use rustix::thread::{LinkNameSpaceType, Uid, move_into_link_name_space, set_thread_uid};

use crate::{cannot, cgroup, network, socket};

const NOBODY: u32 = 65_534;
const HEARTBEAT: Duration = Duration::from_secs(2);

/// Process 1 of this container, which lasts as long as `seal` does.
pub fn hold() -> io::Result<()> {
    give_up_root()?;
    io::copy(&mut socket::accept_one(socket::HOLDER)?, &mut io::sink()).map(drop)
}

/// Its stdin and stdout are the stream, whose first byte says that the pod is sealed.
pub fn seal(container: &str, processes: &str, read_only: &[&str]) -> io::Result<()> {
    // Open until we exit, or the container could end before an error of ours is printed.
    std::mem::forget(socket::connect(socket::HOLDER)?);
    network::shut_all_but_loopback()?;
    let mut gate = socket::connect(socket::GATE)?;
    let [mounts] = socket::receive(&gate)?;
    let mut limit =
        cgroup::limit(container, processes).map_err(cannot("limit the pod's processes"))?;
    make_read_only(&mounts, read_only)?;
    give_up_root()?;

    let mut stdout = io::stdout();
    stdout.write_all(&[0])?;
    stdout.flush()?;
    socket::send(&gate, [io::stdin().as_fd(), stdout.as_fd()])?;
    // The cluster closes the stream when this process ends.
    gate.set_read_timeout(Some(HEARTBEAT))?;
    loop {
        match io::copy(&mut gate, &mut io::stderr()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            ended => return ended.map(drop),
        }
        // It tells a dead stream from a silent guest, and the agent cannot hold it up.
        io::stderr().write_all(&[0])?;
        // systemd puts its own value back whenever it reloads.
        let _ = limit.write_all(processes.as_bytes());
    }
}

/// Bundles are layers of the container's image, so root could otherwise write to them.
fn make_read_only(mounts: &OwnedFd, paths: &[&str]) -> io::Result<()> {
    move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))
        .map_err(cannot("enter the agent's container"))?;
    paths.iter().try_for_each(|path| {
        mount_bind_recursive(*path, *path)
            .and_then(|()| mount_remount(*path, MountFlags::BIND | MountFlags::RDONLY, ""))
            .map_err(cannot(format!("make {path} read-only")))
    })
}

/// The kernel takes every capability with it. This program has one thread.
fn give_up_root() -> io::Result<()> {
    set_thread_uid(Uid::from_raw(NOBODY)).map_err(cannot("give up root"))
}
