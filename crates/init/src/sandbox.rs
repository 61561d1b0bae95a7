//! Waits for the host's setup, confines this process as a container would, and becomes the guest.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use ceteris_init::{READY, Setup};
use fs_err as fs;
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::{devices, mounts};

const GROUP: &str = "/sys/fs/cgroup/sandbox";
const CPU_PERIOD_US: f64 = 100_000.0;
/// As a container has.
const OPEN_FILES: u64 = 1 << 20;

pub fn enter() -> Result<Infallible> {
    join_group()?;
    nix::unistd::sethostname("sandbox")?;
    setrlimit(Resource::RLIMIT_NOFILE, OPEN_FILES, OPEN_FILES)?;
    setrlimit(Resource::RLIMIT_NPROC, RLIM_INFINITY, RLIM_INFINITY)?;
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    devices::await_first_seed()?;
    // The standard handles would buffer.
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    output.write_all(&[READY])?;

    let setup = Setup::read(&mut input)?;
    devices::refresh(setup.now, &setup.entropy)?;
    mounts::enter_root(&setup, &limit_group(&setup).and_then(|()| devices::bind_disks())?)?;
    keep_only(&setup.capabilities)?;
    output.write_all(&[READY])?;
    Err(Command::new(&setup.guest[0]).args(&setup.guest[1..]).env_clear().envs(setup.env).exec())?
}

fn join_group() -> Result<()> {
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpu +memory +pids")?;
    fs::create_dir(GROUP)?;
    fs::write(format!("{GROUP}/cgroup.procs"), "0")?;
    Ok(unshare(CloneFlags::CLONE_NEWCGROUP)?)
}

fn limit_group(setup: &Setup) -> Result<()> {
    fs::write(format!("{GROUP}/memory.max"), setup.memory_bytes.to_string())?;
    fs::write(format!("{GROUP}/pids.max"), setup.processes.to_string())?;
    let quota = format!("{:.0} {CPU_PERIOD_US}", setup.cpus * CPU_PERIOD_US);
    Ok(fs::write(format!("{GROUP}/cpu.max"), quota)?)
}

pub fn has_run_out_of_memory() -> bool {
    let events = fs::read_to_string(format!("{GROUP}/memory.events")).unwrap_or_default();
    events.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
}

fn keep_only(names: &[String]) -> Result<()> {
    let named = |name: &String| CapabilitySet::from_name(name).context("unknown capability");
    let kept: CapabilitySet = names.iter().map(named).collect::<Result<_>>()?;
    let every = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in every.filter(|capability| !kept.contains(*capability)) {
        if thread::capability_is_in_bounding_set(capability).unwrap_or(false) {
            thread::remove_capability_from_bounding_set(capability)?;
        }
    }
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    thread::set_capabilities(None, sets)?;
    Ok(thread::set_no_new_privs(true)?)
}
