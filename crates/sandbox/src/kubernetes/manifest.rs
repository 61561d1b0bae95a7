//! The pod that we ask for, and the check that we got it.

use std::time::Duration;

use anyhow::{Result, ensure};
use ceteris_base::Digest;
use serde_json::{Value, json};

use super::Kubernetes;
use super::cluster::{PodObject, resource};
use crate::Spec;
use crate::confinement::{self, GUEST_FOLDER};
use crate::owner::OWNER_LABEL;

pub(super) const AGENT: &str = "sandbox";
pub(super) const SEALER: &str = "seal";
/// A file of the node, which the kubelet mounts for a container's last words.
pub(super) const TERMINATION_LOG: &str = "/dev/termination-log";
/// For a node to pull the images and start the containers.
pub(super) const START_LIMIT: Duration = Duration::from_secs(3600);
/// Most runs write little, and asking for the whole limit would leave nodes half empty.
const REQUESTED_DISK_BYTES: u64 = 1 << 30;

/// A command line of the program in `crates/pod`.
pub(super) fn pod_program(arguments: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    [format!("{GUEST_FOLDER}/pod")]
        .into_iter()
        .chain(arguments.into_iter().map(Into::into))
        .collect()
}

/// A label cannot hold the owner itself, so that is in an annotation.
pub(super) fn owner_label(owner: &str) -> String {
    Digest::of(owner).short()
}

impl Kubernetes {
    pub(super) fn manifest(&self, spec: &Spec, image: &str, sealer_image: &str) -> PodObject {
        let (cpu, memory) = (format!("{:.0}m", spec.cpus * 1e3), spec.memory_bytes.to_string());
        let guest =
            [vec!["gate".into()], confinement::guest_command(spec, self.disk_bytes)].concat();
        let agent = json!({
            "name": AGENT,
            "image": image,
            "command": pod_program(guest),
            "workingDir": "/",
            "terminationMessagePath": TERMINATION_LOG,
            "resources": {
                "requests": {
                    "cpu": cpu,
                    "memory": memory,
                    "ephemeral-storage": self.disk_bytes.min(REQUESTED_DISK_BYTES).to_string(),
                },
                "limits": {
                    "cpu": cpu,
                    "memory": memory,
                    // The guest's own limit comes first, since it keeps the work.
                    "ephemeral-storage": self.disk_bytes.saturating_mul(2).saturating_add(REQUESTED_DISK_BYTES).to_string(),
                },
            },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"], "add": confinement::capabilities(spec)},
                "readOnlyRootFilesystem": spec.read_only,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        });
        let sealer = json!({
            "name": SEALER,
            "image": sealer_image,
            "command": pod_program(["hold"]),
            "resources": {
                "requests": {"cpu": "0", "memory": "8Mi", "ephemeral-storage": "1Mi"},
                "limits": {"cpu": "250m", "memory": "64Mi", "ephemeral-storage": "16Mi"},
            },
            "securityContext": {"privileged": true},
        });
        let pull_secrets = self.settings.pull_secret.iter().map(|name| json!({"name": name}));
        let spec = json!({
            // A node starts them in this order, so the slow pull comes before either one waits.
            "containers": [agent, sealer],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": (START_LIMIT + spec.lifetime).as_secs(),
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostname": "sandbox",
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "securityContext": {"runAsUser": 0, "runAsGroup": 0},
            "nodeSelector": {"kubernetes.io/os": "linux", "kubernetes.io/arch": self.engine.architecture},
            "imagePullSecrets": Vec::from_iter(pull_secrets),
        });
        let mut pod = PodObject::new(&self.engine.unique_name(), &resource("", "Pod"), spec);
        let pairs = |pairs: &[(&str, &str)]| {
            Some(pairs.iter().map(|&(k, v)| (k.into(), v.into())).collect())
        };
        let owner = &*self.engine.owner;
        pod.metadata.labels = pairs(&[
            ("app.kubernetes.io/managed-by", "ceteris"),
            (OWNER_LABEL, &owner_label(owner)),
        ]);
        pod.metadata.annotations = pairs(&[
            ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
            ("karpenter.sh/do-not-disrupt", "true"),
            (OWNER_LABEL, owner),
        ]);
        pod
    }
}

/// A cluster's admission rules may change a pod. Sealing one on the node's own network would
/// also cut the node off.
pub(super) fn check_admitted(asked: &Value, admitted: &Value) -> Result<()> {
    let shared = ["hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace"];
    let mut changed = Vec::from_iter(shared.into_iter().filter(|field| admitted[field] == true));
    let length = |spec: &Value, list: &str| spec[list].as_array().map_or(0, Vec::len);
    let lists = ["containers", "initContainers", "volumes"];
    changed.extend(lists.iter().filter(|list| length(admitted, list) != length(asked, list)));
    let [wanted, given] = [asked, admitted].map(|spec| &spec["containers"][0]);
    if !is_within(&given["securityContext"], &wanted["securityContext"])
        || !is_within(&wanted["securityContext"], &given["securityContext"])
    {
        changed.push("securityContext");
    }
    changed.extend(["name", "command", "envFrom"].iter().filter(|key| wanted[key] != given[key]));
    ensure!(
        changed.is_empty(),
        "the pod is not isolated: the cluster changed its {}; exempt this namespace from the policy or webhook that does so",
        changed.join(", ")
    );
    Ok(())
}

/// Whether `whole` says all that `part` does. Null, false and an empty list say nothing.
fn is_within(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(key, value)| is_within(value, &whole[key])),
        Value::Null => true,
        Value::Array(items) if items.is_empty() => true,
        Value::Bool(false) => whole != true,
        _ => part == whole,
    }
}
