//! The life of one container.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::models::{
    ContainerCreateBody, ContainerStateStatusEnum, HealthConfig, HostConfig, HostConfigLogConfig,
    Mount, MountType, MountVolumeOptions, ResourcesUlimits,
};
use bollard::query_parameters::{AttachContainerOptions, EventsOptions};
use futures_util::{StreamExt, TryStreamExt, future};
use tokio_util::io::StreamReader;

use super::Engine;
use crate::{Booted, Loss, Machine, Spec, confinement};

/// For the engine to report the death of a container whose stream has ended.
const DEATH_NOTICE: Duration = Duration::from_secs(3);

struct Container {
    engine: Engine,
    name: String,
}

pub(super) async fn boot(
    engine: &Engine,
    spec: &Spec,
    mounts: Vec<(String, String)>,
    disk_bytes: u64,
) -> Result<Booted> {
    let name = engine.create(settings(spec, mounts, engine.capacity.cpus, disk_bytes)).await?;
    let options = AttachContainerOptions {
        stream: true,
        stdin: true,
        stdout: true,
        stderr: true,
        ..Default::default()
    };
    let started = async {
        let attached = engine.api.attach_container(&name, Some(options)).await?;
        engine.api.start_container(&name, None).await.map(|_| attached)
    };
    let attached = match started.await {
        Ok(attached) => attached,
        Err(error) => {
            engine.remove(&name).await?;
            return Err(error).context("Docker could not start the sandbox");
        }
    };
    let stdout = attached.output.map_err(io::Error::other).try_filter_map(|output| {
        future::ok(match output {
            LogOutput::StdOut { message } => Some(message),
            other => {
                tracing::debug!("guest: {other}");
                None
            }
        })
    });
    Ok(Booted {
        reader: Box::new(StreamReader::new(stdout)),
        writer: Box::new(attached.input),
        machine: Box::new(Container { engine: engine.clone(), name }),
    })
}

fn settings(
    spec: &Spec,
    mounts: Vec<(String, String)>,
    engine_cpus: u32,
    disk_bytes: u64,
) -> ContainerCreateBody {
    let mount = |(volume, path)| Mount {
        typ: Some(MountType::VOLUME),
        source: Some(volume),
        target: Some(path),
        read_only: Some(true),
        volume_options: Some(MountVolumeOptions { no_copy: Some(true), ..Default::default() }),
        ..Default::default()
    };
    let memory = Some(i64::try_from(spec.memory_bytes).unwrap_or(i64::MAX));
    #[expect(clippy::cast_possible_truncation, reason = "bounded by the engine's CPUs")]
    let nano_cpus = (spec.cpus.min(engine_cpus.into()) * 1e9) as i64;
    let host = HostConfig {
        network_mode: Some("none".into()),
        ipc_mode: Some("private".into()),
        cap_drop: Some(vec!["ALL".into()]),
        cap_add: Some(confinement::capabilities(spec)),
        security_opt: Some(vec!["no-new-privileges".into()]),
        readonly_rootfs: Some(spec.read_only),
        mounts: Some(mounts.into_iter().map(mount).collect()),
        memory,
        memory_swap: memory,
        nano_cpus: Some(nano_cpus),
        pids_limit: Some(spec.processes.into()),
        ulimits: Some(vec![ResourcesUlimits {
            name: Some("core".into()),
            soft: Some(0),
            hard: Some(0),
        }]),
        // The engine may default to an init of its own, and would log the whole stream.
        init: Some(false),
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        auto_remove: Some(true),
        ..Default::default()
    };
    ContainerCreateBody {
        image: Some(spec.image.clone()),
        // With an entry point, the engine leaves out the image's own command.
        entrypoint: Some(confinement::guest_command(spec, disk_bytes)),
        user: Some("0:0".into()),
        working_dir: Some("/".into()),
        hostname: Some("sandbox".into()),
        // Skips the engine's network set-up, which is half of a container's start time.
        network_disabled: Some(true),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        // Stdin closes when we go away, whatever the cause, and the guest then exits.
        open_stdin: Some(true),
        stdin_once: Some(true),
        attach_stdin: Some(true),
        stop_signal: Some("SIGKILL".into()),
        host_config: Some(host),
        ..Default::default()
    }
}

#[async_trait]
impl Machine for Container {
    /// The container removes itself, so only the engine's events still know how it died.
    async fn explain_loss(&self) -> Option<Loss> {
        let filters = HashMap::from([("container".into(), vec![self.name.clone()])]);
        let options =
            EventsOptions { since: Some("1".into()), until: None, filters: Some(filters) };
        let events = self.engine.api.events(Some(options));
        let mut events = std::pin::pin!(events.take_until(tokio::time::sleep(DEATH_NOTICE)));
        let mut out_of_memory = false;
        while let Some(Ok(event)) = events.next().await {
            let attributes = event.actor.and_then(|actor| actor.attributes).unwrap_or_default();
            // The engine's filter also passes every name that starts with ours.
            if attributes.get("name") != Some(&self.name) {
                continue;
            }
            return Some(
                match (event.action.as_deref(), attributes.get("exitCode").map(String::as_str)) {
                    (Some("kill"), _) => {
                        Loss::Infra("the container was killed through the engine".into())
                    }
                    (Some("die"), _) if out_of_memory => Loss::OutOfMemory,
                    // Nothing inside can close the guest's stdin or send it SIGKILL.
                    (Some("die"), Some("0" | "137" | "255")) => {
                        Loss::Infra("the engine or the host ended the container".into())
                    }
                    (Some("die"), Some(code)) => {
                        Loss::GuestBroken(format!("the guest crashed with status {code}"))
                    }
                    (action, _) => {
                        out_of_memory |= action == Some("oom");
                        continue;
                    }
                },
            );
        }
        let inspected =
            tokio::time::timeout(DEATH_NOTICE, self.engine.api.inspect_container(&self.name, None))
                .await;
        let status = inspected.ok().and_then(|container| container.ok()?.state?.status);
        (status != Some(ContainerStateStatusEnum::RUNNING)).then(|| {
            Loss::Infra("the container is paused or gone, or the engine does not answer".into())
        })
    }

    async fn destroy(&self) -> Result<()> {
        self.engine.remove(&self.name).await
    }
}
