//! Bundles as read-only volumes, so that one install joins any image with no host mount.
//!
//! The engine fills an empty volume from the image of the first container that mounts it. A crash
//! can leave that half done, so each try has a name of its own, and an empty marker volume, whose
//! creation is atomic, names the one that is whole.

use anyhow::{Context, Result};
use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType, VolumeCreateRequest};
use bollard::query_parameters::RemoveVolumeOptions;
use ceteris_base::Digest;

use super::export::never_started;
use super::{Engine, found};
use crate::Bundle;
use crate::owner::OWNER_LABEL;

/// On a marker: the volume that holds the files.
pub(super) const FILLED_LABEL: &str = "ceteris.filled";
/// On a marker: the image that they came from.
pub(super) const IMAGE_LABEL: &str = "ceteris.image";

impl Engine {
    pub(super) async fn volume_of(&self, bundle: &Bundle) -> Result<String> {
        let marker =
            format!("ceteris-bundle-{}", Digest::of_json(&(&bundle.image, &bundle.path)).short());
        if let Some(existing) = found(self.api.inspect_volume(&marker).await)? {
            let filled = existing.labels.get(FILLED_LABEL).cloned().unwrap_or_default();
            // Mounting a pruned volume makes it anew: empty, and without our label.
            let volume = found(self.api.inspect_volume(&filled).await)?;
            if volume.is_some_and(|volume| volume.labels.contains_key(OWNER_LABEL)) {
                return Ok(filled);
            }
            self.remove_volume(&marker).await?;
        }
        let mine = self
            .fill(bundle)
            .await
            .with_context(|| format!("cannot unpack {} into a volume", bundle.path))?;
        let labels = [(FILLED_LABEL, mine.as_str()), (IMAGE_LABEL, &bundle.image)];
        let winner = self.create_volume(&marker, &labels).await?.labels.remove(FILLED_LABEL);
        match winner.filter(|winner| *winner != mine) {
            Some(winner) => self.remove_volume(&mine).await.map(|()| winner),
            None => Ok(mine),
        }
    }

    async fn fill(&self, bundle: &Bundle) -> Result<String> {
        let name = self.unique_name();
        self.create_volume(&name, &[]).await?;
        let mount = Mount {
            typ: Some(MountType::VOLUME),
            source: Some(name.clone()),
            target: Some(bundle.path.clone()),
            ..Default::default()
        };
        let host_config = Some(HostConfig { mounts: Some(vec![mount]), ..Default::default() });
        let filler = ContainerCreateBody { host_config, ..never_started(&bundle.image) };
        self.remove(&self.create(filler).await?).await?;
        Ok(name)
    }

    async fn create_volume(
        &self,
        name: &str,
        labels: &[(&str, &str)],
    ) -> Result<bollard::models::Volume> {
        let owner = [(OWNER_LABEL, &*self.owner)];
        let labels =
            labels.iter().chain(&owner).map(|(key, value)| (key.to_string(), value.to_string()));
        let request = VolumeCreateRequest {
            name: Some(name.into()),
            labels: Some(labels.collect()),
            ..Default::default()
        };
        Ok(self.api.create_volume(request).await?)
    }

    pub(super) async fn remove_volume(&self, name: &str) -> Result<()> {
        found(self.api.remove_volume(name, None::<RemoveVolumeOptions>).await).map(drop)
    }
}
