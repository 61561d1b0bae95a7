//! What a pod's status means for its sandbox.

use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

use super::cluster::PodObject;
use super::manifest::AGENT;
use crate::Loss;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Status {
    /// With the scheduler's reason, once it has found no node.
    Unplaced(Option<String>),
    /// With what keeps a container from starting, if something does.
    Starting(Option<String>),
    /// With the id of the agent's container.
    Running(String),
    Ended(Loss),
}

impl Status {
    pub fn deleted() -> Self {
        Self::Ended(Loss::Infra("the pod was deleted".into()))
    }

    pub fn of(pod: &PodObject) -> Self {
        let Some(status) = &pod.status else { return Self::Unplaced(None) };
        let condition = |kind: &str, value: &str| {
            status.conditions.iter().flatten().find(|it| it.type_ == kind && it.status == value)
        };
        let containers = status.container_statuses.as_deref().unwrap_or_default();
        let agent = containers.iter().find(|container| container.name == AGENT);
        // Only the control plane, missing the node, calls a pod unready whose containers are ready.
        let is_node_lost = condition("ContainersReady", "True").is_some()
            && condition("Ready", "False").is_some_and(|ready| ready.reason.is_none());

        if status.reason.is_some() && status.phase.as_deref() == Some("Failed") {
            Self::Ended(ended_by_the_node(status))
        } else if let Some(cause) = condition("DisruptionTarget", "True") {
            let cause = words(&cause.reason, &cause.message);
            Self::Ended(Loss::Infra(format!("the pod was evicted: {cause}")))
        } else if pod.metadata.deletion_timestamp.is_some() {
            Self::deleted()
        } else if let Some(loss) = agent.and_then(exit) {
            Self::Ended(loss)
        } else if is_node_lost {
            Self::Ended(Loss::Infra("the pod's node was lost".into()))
        } else if pod.spec["nodeName"].is_null() {
            Self::Unplaced(condition("PodScheduled", "False").and_then(|it| it.message.clone()))
        } else if let Some(id) = agent.and_then(|agent| agent.container_id.as_ref())
            && containers.iter().all(|it| it.state.as_ref().is_some_and(|it| it.running.is_some()))
        {
            Self::Running(id.rsplit('/').next().unwrap_or(id).into())
        } else {
            Self::Starting(containers.iter().find_map(trouble))
        }
    }
}

fn words(reason: &Option<String>, message: &Option<String>) -> String {
    Vec::from_iter([reason, message].into_iter().flatten().map(|text| text.trim())).join(": ")
}

fn ended_by_the_node(status: &PodStatus) -> Loss {
    let cause = words(&status.reason, &status.message);
    // A pod past its own limit on the disk. A node that is short of room uses other words.
    match cause.contains("local ephemeral storage limit")
        || cause.contains("total limit of containers")
    {
        true => Loss::GuestBroken("it wrote far more than its disk limit".into()),
        false => Loss::Infra(format!("the node ended the pod: {cause}")),
    }
}

fn exit(agent: &ContainerStatus) -> Option<Loss> {
    let ended = agent.state.as_ref()?.terminated.as_ref()?;
    Some(match (ended.exit_code, ended.reason.as_deref()) {
        // The reason is also given if the kernel killed only an agent, long before.
        (137, Some("OOMKilled")) => Loss::OutOfMemory,
        (0, _) => Loss::Infra("the pod's stream was closed".into()),
        // Nothing inside can send the guest a signal that ends it. 128 is a failure to start.
        (128 | 137 | 143 | 255, _) => Loss::Infra(format!(
            "the node ended the container: {}",
            words(&ended.reason, &ended.message)
        )),
        (code, _) => Loss::GuestBroken(format!("the guest crashed with status {code}")),
    })
}

fn trouble(container: &ContainerStatus) -> Option<String> {
    let state = container.state.as_ref()?;
    let waiting = state.waiting.as_ref().filter(|waiting| waiting.message.is_some());
    let ended = state.terminated.as_ref().map(|ended| words(&ended.reason, &ended.message));
    waiting.map(|waiting| words(&waiting.reason, &waiting.message)).or(ended)
}

#[test]
fn a_pod_that_ends_is_the_agents_doing_only_if_it_passed_a_limit_or_broke_the_guest() {
    use serde_json::{Value, json};
    let loss = |status: Value| {
        let pod = json!({"metadata": {}, "spec": {"nodeName": "n"}, "status": status});
        match serde_json::from_value(pod).as_ref().map(Status::of) {
            Ok(Status::Ended(loss)) => loss,
            other => panic!("{other:?}"),
        }
    };
    let exited = |code: i32, reason: &str| {
        let state = json!({"terminated": {"exitCode": code, "reason": reason}});
        loss(json!({"containerStatuses": [{"name": AGENT, "state": state}]}))
    };
    let evicted = |why: &str| loss(json!({"phase": "Failed", "reason": "Evicted", "message": why}));
    assert_eq!(exited(137, "OOMKilled"), Loss::OutOfMemory);
    for own in [
        exited(139, "Error"),
        evicted("Container sandbox exceeded its local ephemeral storage limit \"3Gi\"."),
    ] {
        assert!(matches!(own, Loss::GuestBroken(_)), "{own:?}");
    }
    for infra in [
        exited(0, "OOMKilled"),
        exited(137, "Error"),
        evicted("The node was low on resource: ephemeral-storage."),
    ] {
        assert!(matches!(infra, Loss::Infra(_)), "{infra:?}");
    }
}
