use std::process::ExitCode;

use crate::terminal;

/// Why a command stopped. Any other failure exits with 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    BadInput = 2,
    Drift = 3,
    Unverified = 4,
    Budget = 5,
    Inconclusive = 6,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
struct Coded {
    exit: Exit,
    cause: anyhow::Error,
}

impl Exit {
    pub fn because(self, message: impl Into<String>) -> anyhow::Error {
        Coded { exit: self, cause: anyhow::Error::msg(message.into()) }.into()
    }

    pub fn of(error: &anyhow::Error) -> Option<Self> {
        error.downcast_ref::<Coded>().map(|coded| coded.exit)
    }
}

/// Gives a failure its exit code, unless it already has one.
pub trait OrExit<T> {
    fn or_exit(self, exit: Exit) -> anyhow::Result<T>;
}

impl<T, E: Into<anyhow::Error>> OrExit<T> for Result<T, E> {
    fn or_exit(self, exit: Exit) -> anyhow::Result<T> {
        self.map_err(|error| {
            let cause = error.into();
            Coded { exit: Exit::of(&cause).unwrap_or(exit), cause }.into()
        })
    }
}

/// The end of `main`: prints the failure and picks the exit code.
pub fn finish(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    let text = format!("error: {error:#}");
    terminal::note(&text);
    // By its words, since git and the engine report it too.
    let says = |words| text.to_lowercase().contains(words);
    if (says("no space left on device") || says("disk quota exceeded")) && !says("make room") {
        terminal::note("make room on that disk, then run this again");
    }
    ExitCode::from(Exit::of(&error).map_or(1, |exit| exit as u8))
}
