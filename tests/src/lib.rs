//! Support for tests of the real binaries: studies in temporary folders, and a loopback provider.
#![allow(clippy::unwrap_used)]

mod browser;
mod cluster;
mod machine;
pub mod provider;
mod study;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use self::browser::Browser;
pub use self::cluster::Cluster;
pub use self::machine::{PrivateEngine, SmallDisk, has_root};
pub use self::study::{Finished, KEY, SIMULATED, Study, agent, containers_of, framework};

/// Without an engine a test is skipped, unless `CI=true`.
#[macro_export]
macro_rules! require_engine {
    () => {
        if !$crate::has_engine() {
            return eprintln!("skipped: no Docker engine answers");
        }
    };
}

/// The same for a test that mounts a disk or starts an engine.
#[macro_export]
macro_rules! require_root {
    () => {
        $crate::require_engine!();
        if !$crate::has_root() {
            return eprintln!("skipped: it needs root, or `sudo -n`");
        }
    };
}

fn is_ci() -> bool {
    std::env::var("CI").as_deref() == Ok("true")
}

pub fn has_engine() -> bool {
    static ANSWERS: LazyLock<bool> = LazyLock::new(|| {
        let info =
            Command::new("docker").arg("info").stdout(Stdio::null()).stderr(Stdio::null()).status();
        info.is_ok_and(|status| status.success())
    });
    assert!(*ANSWERS || !is_ci(), "CI=true, and no Docker engine answers");
    *ANSWERS
}

pub fn repository() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

pub fn signal(child: &std::process::Child, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id().cast_signed()), signal).unwrap();
}

/// The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Checks the fields that `expected` has, at any depth, and ignores the others.
#[track_caller]
pub fn assert_fields(found: &serde_json::Value, expected: serde_json::Value) {
    fn fits(found: &serde_json::Value, expected: &serde_json::Value) -> bool {
        match expected.as_object() {
            Some(fields) if !fields.is_empty() => fields
                .iter()
                .all(|(key, value)| found.get(key).is_some_and(|found| fits(found, value))),
            _ => found == expected || (found.is_number() && found.as_f64() == expected.as_f64()),
        }
    }
    assert!(fits(found, &expected), "expected {expected}\nin {found}");
}
