//! The first process of a microVM. The machine ends with it, and its last line says why.
//!
//! It starts itself again as process 1 of a new namespace, which hides the kernel's threads. That
//! copy builds the sandbox and becomes the guest, so an agent finds what it finds in a container.

mod devices;
mod mounts;
mod sandbox;

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use ceteris_init::{FAILED, FAREWELL_FILE, OUT_OF_MEMORY, STREAM_CLOSED};
use nix::sched::{CloneFlags, unshare};
use nix::sys::reboot::{RebootMode, reboot};

const SECOND_STAGE: &str = "sandbox";
/// The kernel's log takes no longer line.
const MAX_FAREWELL_CHARS: usize = 200;

fn main() -> Result<()> {
    ensure!(std::process::id() == 1, "this runs only as process 1 of a microVM");
    if std::env::args().nth(1).as_deref() == Some(SECOND_STAGE) {
        let Err(error) = sandbox::enter();
        eprint!("{error:#}");
        std::process::exit(1);
    }
    end(&supervise().unwrap_or_else(|error| format!("{FAILED}{error:#}")))
}

/// Gives the reason why the guest has ended.
fn supervise() -> Result<String> {
    mounts::system()?;
    devices::load_drivers()?;
    devices::raise_loopback()?;
    let port = devices::open_port()?;

    // Through pipes, since a port's short read does not mean that it is empty, as Tokio assumes.
    let ((guest_in, to_guest), (from_guest, guest_out)) = (io::pipe()?, io::pipe()?);
    let inward = port.try_clone()?;
    std::thread::spawn(|| {
        if relay(inward, to_guest).is_ok() {
            end(STREAM_CLOSED)
        }
    });
    std::thread::spawn(|| relay(from_guest, port));

    unshare(CloneFlags::CLONE_NEWPID)?;
    let mut guest = Command::new("/init");
    guest.arg(SECOND_STAGE).stdin(guest_in).stdout(guest_out).stderr(Stdio::piped());
    let ended = guest.spawn()?.wait_with_output()?;
    let was_killed = ended.status.code().is_none();
    Ok(match was_killed && sandbox::has_run_out_of_memory() {
        true => OUT_OF_MEMORY.into(),
        false => format!("{FAILED}{}; {}", ended.status, String::from_utf8_lossy(&ended.stderr)),
    })
}

/// `io::copy` would splice, which holds a pipe's lock while it waits for the port.
fn relay(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 32 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            read => to.write_all(&buffer[..read])?,
        }
    }
}

fn end(reason: &str) -> ! {
    // The kernel prints a line of this priority at once, where the terminal would queue it.
    let reason: String = reason.replace('\n', " ").chars().take(MAX_FAREWELL_CHARS).collect();
    let secret = std::fs::read_to_string(FAREWELL_FILE).unwrap_or_default();
    let line = format!("<0>{secret}{reason}\n");
    let _ = File::create("/dev/kmsg").and_then(|mut log| log.write_all(line.as_bytes()));
    let _ = reboot(RebootMode::RB_AUTOBOOT);
    std::process::exit(1)
}
