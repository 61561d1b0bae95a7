//! Parts of a machine that a test may break, since they are its own. Making them needs root.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use nix::unistd::Uid;

use crate::{Finished, Study, repository};

fn as_root(program: &str) -> Command {
    let mut command = Command::new(if Uid::effective().is_root() { "env" } else { "sudo" });
    command.args((!Uid::effective().is_root()).then_some("-n")).arg(program);
    command
}

pub fn has_root() -> bool {
    let is_root = as_root("true").output().is_ok_and(|output| output.status.success());
    assert!(is_root || !crate::is_ci(), "CI=true, and neither root nor `sudo -n` is available");
    is_root
}

/// A tmpfs.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    pub fn at(path: PathBuf, kib: u64) -> Self {
        std::fs::create_dir_all(&path).unwrap();
        let disk = Self(path);
        disk.mount(&format!("size={kib}k"));
        disk
    }

    pub fn resize(&self, kib: u64) {
        self.mount(&format!("remount,size={kib}k"));
    }

    fn mount(&self, options: &str) {
        let mut mount = as_root("mount");
        mount.args(["-t", "tmpfs", "-o", options, "tmpfs"]).arg(&self.0);
        Finished::from(mount.output().unwrap()).exits(0, &[]);
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = as_root("umount").arg("--lazy").arg(&self.0).status();
    }
}

/// An engine on a small disk, whose one image, `tiny`, holds this machine's bash and sleep.
pub struct PrivateEngine {
    keeper: Mutex<Child>,
    folder: tempfile::TempDir,
}

impl PrivateEngine {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut keeper = as_root("unshare");
        keeper.args(["--pid", "--fork", "--kill-child", "--mount-proc", "--net"]);
        keeper.arg(repository().join("tests/engine.sh")).arg(folder.path());
        keeper.arg(Uid::effective().to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let engine = Self { keeper: Mutex::new(keeper.spawn().unwrap()), folder };
        engine.order("start");
        engine.docker(
            "import <(tar ch /bin/bash /bin/sleep $(ldd /bin/bash /bin/sleep | grep -o '\\s/\\S*' | sort -u)) tiny",
        );
        engine
    }

    pub fn host(&self) -> String {
        format!("unix://{}/docker.sock", self.folder.path().display())
    }

    /// One of those in `engine.sh`.
    pub fn order(&self, order: &str) {
        let (mut keeper, mut answer) = (self.keeper.lock().unwrap(), String::new());
        writeln!(keeper.stdin.as_ref().unwrap(), "{order}").unwrap();
        BufReader::new(keeper.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
        let log = std::fs::read_to_string(self.folder.path().join("engine.log"));
        assert_eq!(answer.trim(), order, "{}", log.unwrap_or_default());
    }

    pub fn docker(&self, arguments: &str) -> String {
        Study::with_plan("").shell(&format!("docker --host {} {arguments}", self.host()))
    }
}

impl Drop for PrivateEngine {
    fn drop(&mut self) {
        // Waiting closes its stdin.
        let _ = self.keeper.get_mut().map(Child::wait);
    }
}
