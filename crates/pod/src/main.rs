//! What runs in a pod before its guest does.
//!
//! The agent's container starts as the `gate`, and a privileged one beside it as `hold`. The
//! orchestrator then executes `seal` in the second. That confines the first, and passes it the
//! stream. Neither container's own output, which the node logs, ever carries the stream.

mod cgroup;
mod gate;
mod network;
mod seal;
mod socket;

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let done = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["gate", guest, ref arguments @ ..] => gate::wait(guest, arguments),
        ["hold"] => seal::hold(),
        ["seal", container, processes, ref read_only @ ..] => {
            seal::seal(container, processes, read_only)
        }
        _ => Err(io::Error::other("this program runs only in a pod that Ceteris made")),
    };
    done.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn cannot<E: Display>(what: impl Display) -> impl FnOnce(E) -> io::Error {
    move |cause| io::Error::other(format!("cannot {what}: {cause}"))
}
