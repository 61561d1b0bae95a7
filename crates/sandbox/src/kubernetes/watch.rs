//! One watch for all of this process's pods, so that no pod is polled.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use futures_util::TryStreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use tokio::sync::watch::{Receiver, Sender, channel};
use tokio_util::task::AbortOnDropHandle;

use super::Cluster;
use super::cluster::{Pauses, PodObject};
use super::manifest::owner_label;
use super::status::Status;
use crate::owner::OWNER_LABEL;

/// The server ends each watch sooner, so only a connection that died silently meets this.
const SILENCE: Duration = Duration::from_secs(330);

struct Followed {
    status: Sender<Status>,
    exists: bool,
}

#[derive(Clone, Default)]
struct Pods(Arc<Mutex<HashMap<String, Followed>>>);

pub(super) struct Watch {
    pods: Pods,
    _task: AbortOnDropHandle<()>,
}

impl Watch {
    pub fn start(cluster: &Cluster, owner: &str) -> Self {
        let (pods, selector) = (Pods::default(), format!("{OWNER_LABEL}={}", owner_label(owner)));
        let task = tokio::spawn(pods.clone().keep_up(cluster.pods.clone(), selector));
        Self { pods, _task: AbortOnDropHandle::new(task) }
    }

    /// Called before the pod is made. The channel closes when the pod is gone.
    pub fn follow(&self, pod: &str) -> Receiver<Status> {
        let (status, receiver) = channel(Status::Unplaced(None));
        let mut pods = self.pods.lock();
        pods.retain(|_, followed| !followed.status.is_closed());
        pods.insert(pod.into(), Followed { status, exists: false });
        receiver
    }

    /// From now on, a list that lacks the pod means that it is gone.
    pub fn expect(&self, pod: &str) {
        self.pods.lock().entry(pod.into()).and_modify(|followed| followed.exists = true);
    }
}

impl Pods {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Followed>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn keep_up(self, api: Api<PodObject>, selector: String) {
        let mut pauses = Pauses::default();
        loop {
            let round = self.list_and_watch(&api, &selector, &mut pauses);
            if let Ok(Err(error)) = tokio::time::timeout(SILENCE, round).await {
                tracing::debug!(
                    "the watch of the pods: {:#}",
                    error.downcast().map_or_else(|other| other, super::cluster::plain)
                );
            }
            tokio::time::sleep(pauses.next()).await;
        }
    }

    async fn list_and_watch(
        &self,
        api: &Api<PodObject>,
        selector: &str,
        pauses: &mut Pauses,
    ) -> Result<()> {
        let mut missing: std::collections::HashSet<_> = self
            .lock()
            .iter()
            .filter(|(_, pod)| pod.exists)
            .map(|(name, _)| name.clone())
            .collect();
        // In pages, since a pod takes far more memory than its status.
        let mut page = ListParams::default().labels(selector).limit(100);
        let version = loop {
            let listed = api.list(&page).await?;
            for pod in &listed.items {
                missing.remove(&pod.name_any());
                self.update(&pod.name_any(), Status::of(pod));
            }
            page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                break listed.metadata.resource_version.unwrap_or_default();
            }
        };
        missing.iter().for_each(|name| self.remove(name));

        let events = api.watch(&WatchParams::default().labels(selector), &version).await?;
        let mut events = std::pin::pin!(events);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    self.update(&pod.name_any(), Status::of(&pod));
                }
                WatchEvent::Deleted(pod) => self.remove(&pod.name_any()),
                WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(status) => anyhow::bail!(status.message),
            }
            *pauses = Pauses::default();
        }
        Ok(())
    }

    /// The first cause of a pod's end is the one that is kept.
    fn update(&self, name: &str, new: Status) {
        if let Some(followed) = self.lock().get(name) {
            followed.status.send_if_modified(|old| {
                !matches!(old, Status::Ended(_)) && std::mem::replace(old, new) != *old
            });
        }
    }

    fn remove(&self, name: &str) {
        self.update(name, Status::deleted());
        self.lock().remove(name);
    }
}
