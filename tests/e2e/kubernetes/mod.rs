//! Runs on the cluster of `scripts/cluster`, as a user who has only the Role that we ship.

mod faults;
mod isolation;
mod registries;
mod room;
mod studies;

use std::any::Any;
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use ceteris_sandbox::docker::Engine;
use ceteris_sandbox::kubernetes::{Kubernetes, Settings};
use ceteris_sandbox::{DEFAULT_DISK_BYTES, Spec};
use ceteris_tests::{Cluster, Study, repository, wait_until};

/// A test that stops the API server or the node has the cluster to itself.
static CLUSTER_USE: RwLock<()> = RwLock::new(());

/// A namespace of one test's own.
struct Namespace {
    cluster: Cluster,
    name: String,
    _turn: Box<dyn Any>,
}

impl Namespace {
    fn new(name: &str) -> Option<Self> {
        Self::with(name, Box::new(CLUSTER_USE.read().unwrap_or_else(PoisonError::into_inner)))
    }

    fn alone(name: &str) -> Option<Self> {
        Self::with(name, Box::new(CLUSTER_USE.write().unwrap_or_else(PoisonError::into_inner)))
    }

    fn with(name: &str, _turn: Box<dyn Any>) -> Option<Self> {
        let name = format!("{name}-{}", std::process::id());
        let namespace = Self { cluster: Cluster::find()?, name, _turn };
        let shipped = std::fs::read_to_string(repository().join("deploy/kubernetes.yaml")).unwrap();
        let own = shipped.replace("namespace: ceteris", &format!("namespace: {}", namespace.name));
        namespace.apply(&own.replacen("name: ceteris", &format!("name: {}", namespace.name), 1));
        wait_until("the namespace is ready", || !namespace.kubectl("get sa -o name").is_empty());
        Some(namespace)
    }

    #[track_caller]
    fn apply(&self, yaml: &str) {
        self.cluster.try_kubectl(&format!("-n {} apply -f -", self.name), yaml).exits(0, &[]);
    }

    #[track_caller]
    fn kubectl(&self, line: &str) -> String {
        self.cluster.kubectl(&format!("-n {} {line}", self.name))
    }

    fn pods(&self) -> Vec<String> {
        let names = self.kubectl("get pods -o jsonpath={.items[*].metadata.name}");
        names.split_whitespace().map(String::from).collect()
    }

    /// Adds a `[sandbox]` table for this namespace to the study's plan.
    fn host(&self, mut study: Study, more: &str) -> Study {
        let table = format!(
            "\n[sandbox]\nbackend = 'kubernetes'\nregistry = '{}/ceteris'\nnamespace = '{}'\n{more}\n",
            self.cluster.registry(),
            self.name
        );
        study.write("plan.toml", &(study.read("plan.toml") + &table));
        study.env.push(("KUBECONFIG", self.cluster.kubeconfig().display().to_string()));
        study
    }

    /// With a small spec.
    async fn backend(&self, wait: Option<Duration>) -> (Kubernetes, Spec) {
        let engine = Engine::connect().await.unwrap();
        let image = engine.base_image(&|_| ()).await.unwrap();
        let settings =
            Settings { namespace: Some(self.name.clone()), wait, ..self.cluster.settings() };
        let backend = Kubernetes::new(engine, &settings, DEFAULT_DISK_BYTES).await.unwrap();
        (backend, Spec { cpus: 0.25, ..Spec::for_task(image, 128 << 20, Duration::from_secs(300)) })
    }
}

fn wait_for_agent(study: &Study, attempt: u64) {
    wait_until("the agent runs", || !study.events(attempt, "agent_started").is_empty());
}
