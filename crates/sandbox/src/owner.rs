//! Which process made a container, volume or pod, and whether it still lives.

use anyhow::{Context, Result};
use ceteris_base::Digest;

/// Holds `<machine>:<process id>:<start time>`.
pub const OWNER_LABEL: &str = "ceteris.owner";
/// No live owner leaves a container unstarted, or a volume unmarked, for this long.
const ABANDONED_AFTER_S: i64 = 3600;

pub fn own_identity() -> Result<String> {
    let pid = std::process::id().to_string();
    let started = start_time(&pid).context("cannot read this process in /proc")?;
    Ok(format!("{}:{pid}:{started}", machine()?))
}

/// The same for all processes that see the same process ids.
fn machine() -> Result<String> {
    let boot = fs_err::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(Digest::of_json(&(boot, fs_err::read_link("/proc/self/ns/pid")?)).short())
}

/// `None` once the process has ended.
fn start_time(pid: &str) -> Option<String> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    fields.get(19).filter(|_| fields[0] != "Z").map(|ticks| ticks.to_string())
}

/// `idle_since` is the creation time of something that is not running.
pub fn is_abandoned(owner: Option<&String>, idle_since: Option<i64>) -> Result<bool> {
    let owner: Vec<&str> = owner.map_or("", String::as_str).split(':').collect();
    Ok(match owner[..] {
        [at, pid, started] if at == machine()? => start_time(pid).as_deref() != Some(started),
        _ => idle_since
            .is_some_and(|since| jiff::Timestamp::now().as_second() - since > ABANDONED_AFTER_S),
    })
}
