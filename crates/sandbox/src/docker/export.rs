//! An image's files, as one tar archive.

use anyhow::Result;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::DownloadFromContainerOptions;
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::Engine;

/// For a container whose files are all that is wanted.
pub(super) fn never_started(image: &str) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image.into()),
        cmd: Some(vec!["none".into()]),
        network_disabled: Some(true),
        ..Default::default()
    }
}

impl Engine {
    /// All of them, or those of one folder.
    pub(crate) async fn copy_files(
        &self,
        image: &str,
        folder: Option<&str>,
        archive: &mut (impl AsyncWrite + Unpin),
    ) -> Result<()> {
        let container = self.create(never_started(image)).await?;
        let mut pieces = match folder.map(|path| DownloadFromContainerOptions { path: path.into() })
        {
            None => self.api.export_container(&container).boxed(),
            options => self.api.download_from_container(&container, options).boxed(),
        };
        let copy = async {
            while let Some(piece) = pieces.try_next().await? {
                archive.write_all(&piece).await?;
            }
            anyhow::Ok(archive.flush().await?)
        };
        let copied = copy.await;
        drop(pieces);
        self.remove(&container).await.and(copied)
    }
}
