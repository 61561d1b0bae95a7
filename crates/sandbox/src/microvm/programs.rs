//! The host's programs that a microVM needs.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

/// Each with its package on Debian and Ubuntu.
const NEEDED: [(&str, &str); 4] = [
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("setpriv", "util-linux"),
    ("sqfstar", "squashfs-tools"),
    ("mke2fs", "e2fsprogs"),
];

#[derive(Clone, Debug)]
pub struct Programs {
    pub(super) qemu: PathBuf,
    pub(super) setpriv: PathBuf,
    pub(super) sqfstar: PathBuf,
    pub(super) mke2fs: PathBuf,
    /// Such as `QEMU 7.2.19`.
    pub version: String,
}

impl Programs {
    pub async fn find() -> Result<Self> {
        ensure!(cfg!(target_arch = "x86_64"), "microVMs need an x86-64 host; use another back end");
        // Debian keeps mke2fs off the path of every user but root.
        let mut path = std::env::var_os("PATH").unwrap_or_default();
        path.push(":/usr/sbin:/sbin");
        let found = NEEDED.map(|(name, _)| {
            let mut places = std::env::split_paths(&path).map(|folder| folder.join(name));
            places.find(|file| file.is_absolute() && file.is_file())
        });
        let [Some(qemu), Some(setpriv), Some(sqfstar), Some(mke2fs)] = found else {
            let missing = NEEDED.iter().zip(&found).filter(|(_, found)| found.is_none());
            let (names, packages): (Vec<_>, Vec<_>) = missing.map(|(needed, _)| *needed).unzip();
            anyhow::bail!(
                "microVMs need {}; on Debian or Ubuntu: apt-get install {}",
                names.join(", "),
                packages.join(" ")
            )
        };
        let banner = succeed(clean(&qemu).arg("--version")).await?;
        let number = banner.split_whitespace().nth(3).context("QEMU does not name its version")?;
        Ok(Self { qemu, setpriv, sqfstar, mke2fs, version: format!("QEMU {number}") })
    }
}

/// It gets none of our variables, which hold keys, and no signal from our terminal.
pub fn clean(program: &PathBuf) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir("/").process_group(0).kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Gives what it prints.
pub async fn succeed(command: &mut Command) -> Result<String> {
    let name = command.as_std().get_program().display().to_string();
    let output = command.output().await.with_context(|| format!("cannot run {name}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
