//! Removes what a killed process left, and nothing that a live one may still use.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use bollard::models::ContainerSummaryStateEnum;
use bollard::query_parameters::{ListContainersOptions, ListVolumesOptions};

use super::Engine;
use super::volumes::{FILLED_LABEL, IMAGE_LABEL};
use crate::owner::{OWNER_LABEL, is_abandoned};

fn ours() -> Option<HashMap<String, Vec<String>>> {
    Some([("label".into(), vec![OWNER_LABEL.into()])].into())
}

impl Engine {
    /// Gives the number of containers removed.
    pub async fn reap_containers(&self) -> Result<usize> {
        let options = ListContainersOptions { all: true, filters: ours(), ..Default::default() };
        let mut removed = 0;
        for container in self.api.list_containers(Some(options)).await? {
            let idle_since = container
                .created
                .filter(|_| container.state != Some(ContainerSummaryStateEnum::RUNNING));
            if is_abandoned(container.labels.unwrap_or_default().get(OWNER_LABEL), idle_since)? {
                self.remove(&container.id.unwrap_or_default()).await?;
                removed += 1;
            }
        }
        Ok(removed)
    }

    /// Removes half-filled volumes, and those whose image is gone. Gives their number.
    pub async fn reap_volumes(&self) -> Result<usize> {
        let listed = self.api.list_volumes(Some(ListVolumesOptions { filters: ours() })).await?;
        let volumes = listed.volumes.unwrap_or_default();
        let mut wanted = HashSet::new();
        for marker in &volumes {
            if let Some(image) = marker.labels.get(IMAGE_LABEL)
                && self.find_image(image).await?.is_some()
            {
                wanted.insert(&marker.name);
                wanted.extend(marker.labels.get(FILLED_LABEL));
            }
        }
        let mut removed = 0;
        for volume in volumes.iter().filter(|volume| !wanted.contains(&volume.name)) {
            let created =
                volume.created_at.as_ref().and_then(|time| time.parse::<jiff::Timestamp>().ok());
            // The engine refuses to remove a volume that is in use.
            if is_abandoned(volume.labels.get(OWNER_LABEL), created.map(|time| time.as_second()))? {
                removed += usize::from(self.remove_volume(&volume.name).await.is_ok());
            }
        }
        Ok(removed)
    }
}
