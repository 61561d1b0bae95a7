//! Brings the engine's images to the registry. Each is pushed once. A sandbox's image is then only
//! a manifest, which stacks the layers of a task's image, its bundles and the guest.

use anyhow::{Context, Result, ensure};
use bollard::query_parameters::{InspectImageOptions, PushImageOptions, TagImageOptions};
use ceteris_base::{Digest, Entry, Tree, terminal};
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::registry::{MANIFEST_TYPE, Registry};
use crate::Spec;
use crate::confinement::GUEST_FOLDER;
use crate::docker::Engine;
use crate::once::Once;

#[derive(Clone)]
struct Pushed {
    env: Option<Vec<String>>,
    /// The engine's digests of the unpacked layers. A node checks each layer against them.
    contents: Vec<String>,
    layers: Vec<Value>,
}

pub(super) struct Images {
    engine: Engine,
    registry: Registry,
    guest: String,
    pushed: Once<String, Pushed>,
    stacked: Once<String, String>,
}

impl Images {
    pub async fn new(engine: Engine, registry: Registry) -> Result<Self> {
        let mut files = Tree::default();
        for (name, bytes) in [("guest", ceteris_payloads::GUEST), ("pod", ceteris_payloads::POD)] {
            let path = format!("{}/{name}", GUEST_FOLDER.trim_start_matches('/'));
            files.insert(path, Entry::File { bytes: bytes.into(), executable: true });
        }
        let guest = engine.image_of_files("pod", &files).await?;
        let (pushed, stacked) = Default::default();
        Ok(Self { engine, registry, guest, pushed, stacked })
    }

    /// The agent's image and the sealer's, by digest. The second holds nothing of the user's.
    pub async fn of(&self, spec: &Spec) -> Result<(String, String)> {
        let bundles = spec.bundles.iter().map(|bundle| &*bundle.image);
        let all: Vec<_> = [&*spec.image].into_iter().chain(bundles).chain([&*self.guest]).collect();
        Ok((self.stacked(&all).await?, self.stacked(&[&self.guest]).await?))
    }

    async fn stacked(&self, images: &[&str]) -> Result<String> {
        // A registry may refuse a blob that another process is writing at the same moment.
        let twice = async {
            if let Ok(reference) = self.stack(images).await {
                return Ok(reference);
            }
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            self.stack(images).await
        };
        self.stacked.get(images.join(" "), Box::pin(twice)).await
    }

    async fn stack(&self, images: &[&str]) -> Result<String> {
        let mut parts = Vec::new();
        for image in images {
            parts.push(self.pushed.get(image.to_string(), self.push(image)).await?);
        }
        let contents = Vec::from_iter(parts.iter().flat_map(|part| &part.contents));
        let config = json!({
            "architecture": self.engine.architecture,
            "os": "linux",
            "config": {"Env": parts[0].env},
            "rootfs": {"type": "layers", "diff_ids": contents},
        })
        .to_string();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": {
                "mediaType": "application/vnd.oci.image.config.v1+json",
                "digest": format!("sha256:{}", Digest::of(&config)),
                "size": config.len(),
            },
            "layers": Vec::from_iter(parts.iter().flat_map(|part| &part.layers)),
        })
        .to_string();
        let digest = Digest::of(&manifest);
        if self.registry.manifest(&format!("sha256:{digest}")).await?.is_none() {
            self.registry.put_blob(config).await?;
            // The tag only keeps the registry from collecting it.
            self.registry.put_manifest(&format!("sandbox-{}", digest.short()), manifest).await?;
        }
        Ok(format!("{}@sha256:{digest}", self.registry.repository))
    }

    async fn push(&self, image: &str) -> Result<Pushed> {
        let (api, repository) = (&self.engine.api, &self.registry.repository);
        let found = api.inspect_image(image, None::<InspectImageOptions>).await?;
        let contents = found.root_fs.and_then(|root| root.layers).unwrap_or_default();
        let tag = format!("layers-{}", Digest::of_json(&contents).short());
        let mut layers = self.layers_of(&tag).await?;
        if layers.is_none() {
            let names = found.repo_tags.unwrap_or_default();
            let name = names.iter().find(|name| !name.ends_with(&tag));
            terminal::note(&format!("pushing {}, once", name.map_or(image, |name| name)));
            let (name, tagged) = (repository.to_string(), Some(tag.clone()));
            let options = TagImageOptions { repo: Some(name.clone()), tag: tagged.clone() };
            api.tag_image(image, Some(options)).await?;
            let options = PushImageOptions { tag: tagged, ..Default::default() };
            let push = api.push_image(&name, Some(options), self.registry.credentials().await);
            push.try_for_each(async |_| Ok(())).await.with_context(|| {
                format!("the engine cannot push to {name}; check that `docker push` works")
            })?;
            layers = self.layers_of(&tag).await?;
        }
        let layers = layers.unwrap_or_default();
        ensure!(
            layers.len() == contents.len(),
            "{repository}:{tag} is not the image that was pushed; delete that tag"
        );
        Ok(Pushed { env: found.config.and_then(|config| config.env), contents, layers })
    }

    async fn layers_of(&self, tag: &str) -> Result<Option<Vec<Value>>> {
        let Some(mut manifest) = self.registry.manifest(tag).await? else { return Ok(None) };
        // An engine that keeps its images in containerd pushes a list of platforms.
        if let Some(platforms) = manifest["manifests"].as_array() {
            let is_ours = |it: &&Value| it["platform"]["architecture"] == *self.engine.architecture;
            let digest = platforms.iter().find(is_ours).and_then(|it| it["digest"].as_str());
            let digest = digest.context("an image is for another kind of processor")?;
            manifest = self.registry.manifest(digest).await?.unwrap_or_default();
        }
        let in_oci_terms = |layer: &Value| {
            let kind = layer["mediaType"].as_str().unwrap_or_default();
            let kind = kind.replace("docker.image.rootfs.diff.tar", "oci.image.layer.v1.tar");
            let kind = kind.replace("tar.", "tar+");
            json!({"mediaType": kind, "digest": layer["digest"], "size": layer["size"]})
        };
        Ok(manifest["layers"].as_array().map(|layers| layers.iter().map(in_oci_terms).collect()))
    }
}
