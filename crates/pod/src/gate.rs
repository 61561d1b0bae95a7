//! Process 1 of the agent's container, until it has the stream and becomes the guest.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::{cannot, network, socket};

/// Nothing listens any more by the time an agent runs, so it can neither take nor reopen the stream.
pub fn wait(guest: &str, arguments: &[&str]) -> io::Result<()> {
    // The other container's image can wait long behind a node's other pulls. The pod's deadline ends this.
    while !std::fs::read_to_string("/proc/net/unix")?.contains(socket::HOLDER) {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let mut sealer = socket::accept_one(socket::GATE)?;
    if let Err(refusal) = network::require_loopback_only() {
        write!(sealer, "{refusal}")?;
        return Err(refusal);
    }
    socket::send(&sealer, [File::open("/proc/self/ns/mnt")?.as_fd()])?;
    let [input, output] = socket::receive(&sealer)?;

    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // It gives our name an address that now leads nowhere. The guest writes its own line.
    let _ = File::create("/etc/hosts");
    let mut guest = Command::new(guest);
    // The kubelet sets these whatever a pod asks for.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"KUBERNETES_") {
            guest.env_remove(name);
        }
    }
    // As its stderr, the socket tells the other side when the guest has ended.
    guest.args(arguments).stdin(input).stdout(output).stderr(OwnedFd::from(sealer));
    Err(cannot("start the guest")(guest.exec()))
}
