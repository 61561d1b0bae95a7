//! The Docker back end: one container per sandbox, with the attach stream as its stream.

mod container;
mod engine;
mod export;
mod leftovers;
mod volumes;

use std::collections::HashMap;

use anyhow::Result;
use async_trait::async_trait;
use ceteris_base::{Entry, Tree};
use tokio::sync::Mutex;

pub use self::engine::Engine;
pub(crate) use self::engine::found;
use crate::confinement::GUEST_FOLDER;
use crate::{Backend, Booted, Bundle, Capacity, Spec};

pub struct Docker {
    engine: Engine,
    guest: Bundle,
    disk_bytes: u64,
    volumes: Mutex<HashMap<Bundle, String>>,
}

impl Docker {
    pub async fn new(engine: Engine, disk_bytes: u64) -> Result<Self> {
        let mut files = Tree::default();
        let path = format!("{}/guest", GUEST_FOLDER.trim_start_matches('/'));
        files.insert(path, Entry::File { bytes: ceteris_payloads::GUEST.into(), executable: true });
        let guest = Bundle {
            image: engine.image_of_files("guest", &files).await?,
            path: GUEST_FOLDER.into(),
        };
        Ok(Self { engine, guest, disk_bytes, volumes: Mutex::default() })
    }

    /// The volume and path of the guest and of each bundle.
    async fn mounts(&self, spec: &Spec) -> Result<Vec<(String, String)>> {
        let mut known = self.volumes.lock().await;
        let mut mounts = Vec::new();
        for bundle in std::iter::once(&self.guest).chain(&spec.bundles) {
            if !known.contains_key(bundle) {
                known.insert(bundle.clone(), self.engine.volume_of(bundle).await?);
            }
            mounts.push((known[bundle].clone(), bundle.path.clone()));
        }
        Ok(mounts)
    }
}

#[async_trait]
impl Backend for Docker {
    fn capacity(&self) -> &Capacity {
        &self.engine.capacity
    }

    async fn prepare(&self, spec: &Spec) -> Result<()> {
        self.mounts(spec).await.map(drop)
    }

    async fn boot(&self, spec: &Spec) -> Result<Booted> {
        let boot = || async {
            container::boot(&self.engine, spec, self.mounts(spec).await?, self.disk_bytes).await
        };
        let booted = self.engine.across_a_restart(boot).await;
        if booted.is_err() {
            // The volumes may have been pruned, so the next boot looks for them again.
            self.volumes.lock().await.clear();
        }
        booted
    }
}
