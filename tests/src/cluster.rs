//! The cluster of `scripts/cluster`. No test uses any other.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use ceteris_sandbox::kubernetes::Settings;

use crate::{Finished, repository};

pub struct Cluster(PathBuf);

impl Cluster {
    /// Without a cluster a test is skipped, unless `CI=true`.
    pub fn find() -> Option<Self> {
        let folder = std::env::var_os("CETERIS_TEST_CLUSTER").map(|path| repository().join(path));
        let found = folder.filter(|folder| folder.join("ready").exists()).map(Self);
        if found.is_none() {
            let cause = "CETERIS_TEST_CLUSTER names no cluster that `scripts/cluster up` started";
            assert!(std::env::var("CI").as_deref() != Ok("true"), "CI=true, and {cause}");
            eprintln!("skipped: {cause}");
        }
        found
    }

    /// Of a user who has only what `deploy/kubernetes.yaml` grants.
    pub fn kubeconfig(&self) -> PathBuf {
        self.0.join("user.yaml")
    }

    pub fn registry(&self) -> String {
        std::fs::read_to_string(self.0.join("registry")).unwrap()
    }

    /// It takes the user `test` with the password `test`.
    pub fn locked_registry(&self) -> String {
        std::fs::read_to_string(self.0.join("locked-registry")).unwrap()
    }

    pub fn settings(&self) -> Settings {
        Settings {
            registry: Some(format!("{}/ceteris", self.registry()).parse().unwrap()),
            kubeconfig: Some(self.kubeconfig()),
            ..Settings::default()
        }
    }

    /// As its administrator.
    pub fn try_kubectl(&self, line: &str, input: &str) -> Finished {
        let mut command = Command::new(repository().join("target/tools/cluster/conda/bin/kubectl"));
        command.env_clear().env("HOME", &self.0).env("KUBECONFIG", self.0.join("admin.yaml"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.args(line.split(' ')).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.try_kubectl(line, "").exits(0, &[]).stdout
    }

    /// One of the orders that `tests/cluster/node` takes.
    pub fn order(&self, order: &str) {
        std::fs::write(self.0.join("orders"), format!("{order}\n")).unwrap();
    }
}
