//! Removes the pods that a killed process left, and none that a live one may still use.

use anyhow::{Context, Result};
use kube::ResourceExt;
use kube::api::ListParams;

use super::Cluster;
use super::cluster::plain;
use crate::owner::{OWNER_LABEL, is_abandoned};

impl Cluster {
    /// Gives the number removed. Another machine's pods are left until they have ended.
    pub async fn reap_pods(&self) -> Result<usize> {
        let (ours, mut removed) = (ListParams::default().labels(OWNER_LABEL), 0);
        let listed = self.ask(|| self.pods.list(&ours)).await.map_err(plain);
        for pod in listed.context("cannot list the pods")? {
            let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
            let has_ended = matches!(phase, Some("Succeeded" | "Failed"));
            let idle_since = pod.creation_timestamp().filter(|_| has_ended);
            let owner = pod.annotations().get(OWNER_LABEL);
            if is_abandoned(owner, idle_since.map(|time| time.0.as_second()))? {
                self.delete(&pod.name_any(), 0).await?;
                removed += 1;
            }
        }
        Ok(removed)
    }
}
