//! Plain Debian, from a registry or else from Debian's packages.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;
use tokio_util::io::ReaderStream;

use super::{Progress, without_proxy_credentials};
use crate::docker::Engine;

const RELEASE: &str = "bookworm";

impl Engine {
    pub(super) async fn debian_image(&self, progress: Progress<'_>) -> Result<String> {
        let bootstrapped = format!("ceteris/debian:{RELEASE}");
        if let Some(id) = self.find_image(&bootstrapped).await? {
            return Ok(id);
        }
        let pull_error = match self.named_image(&format!("debian:{RELEASE}-slim"), progress).await {
            Ok(id) => return Ok(id),
            Err(error) => error,
        };
        progress("no registry answers, so bootstrapping Debian from its packages");
        self.bootstrap(&bootstrapped).await.with_context(|| {
            format!(
                "no registry answers ({}), and bootstrapping Debian failed",
                pull_error.to_string().lines().next().unwrap_or_default()
            )
        })?;
        self.expect_image(&bootstrapped).await
    }

    async fn bootstrap(&self, tag: &str) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let archive = folder.path().join("debian.tar");
        let mut command = tokio::process::Command::new("mmdebstrap");
        // The hook drops the files that mmdebstrap copies from the host.
        let forget_host = r#"--customize-hook=rm -f "$1/etc/hostname" "$1/etc/resolv.conf""#;
        command.args(["--variant=apt", forget_host, RELEASE]).arg(&archive).stdin(Stdio::null());
        let output =
            command.output().await.context("cannot run mmdebstrap; install that package")?;
        let log = without_proxy_credentials(String::from_utf8_lossy(&output.stderr).into());
        ensure!(output.status.success(), "mmdebstrap said:\n{log}");

        let bytes = ReaderStream::with_capacity(tokio::fs::File::open(&archive).await?, 256 << 10);
        let options = CreateImageOptions {
            from_src: Some("-".into()),
            repo: Some(tag.into()),
            ..Default::default()
        };
        let import =
            self.api.create_image(Some(options), Some(bollard::body_try_stream(bytes)), None);
        Ok(import.try_for_each(async |_| Ok(())).await?)
    }
}
