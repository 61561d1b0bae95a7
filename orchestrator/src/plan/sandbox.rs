//! The back end that a plan asks for.

use std::time::Duration;

use anyhow::Result;
use ceteris_sandbox::microvm::{Accelerator, OwnKernel, Settings};
use ceteris_sandbox::{Choice, DEFAULT_DISK_BYTES, Kind, kubernetes};

use super::file::SandboxTable;
use super::source::{Source, Spanned};

pub fn resolve(source: &Source, table: &SandboxTable) -> Result<Choice> {
    let kinds = Kind::ALL.map(|kind| (kind.name(), kind));
    let kind = table.backend.as_ref().map(|word| source.choice("back end", word, kinds));
    Ok(Choice {
        kind: kind.transpose()?.unwrap_or_default(),
        disk_bytes: source.memory(table.disk.as_ref())?.unwrap_or(DEFAULT_DISK_BYTES),
        microvm: microvm(source, table)?,
        kubernetes: kubernetes(source, table)?,
    })
}

fn microvm(source: &Source, table: &SandboxTable) -> Result<Settings> {
    let (kernel, modules) = (table.kernel.as_ref(), table.kernel_modules.as_ref());
    let advice = "check the path, which is relative to the plan";
    if let Some(file) = kernel {
        source.ensure(
            source.path(file).is_file(),
            file,
            format!("this is not a file; {advice}"),
        )?;
    }
    if let Some(folder) = modules {
        source.ensure(kernel.is_some(), folder, "these need their kernel; name it as `kernel`")?;
        source.ensure(
            source.path(folder).is_dir(),
            folder,
            format!("this is not a folder; {advice}"),
        )?;
    }
    let own = |file| OwnKernel {
        file: source.path(file),
        modules: modules.map(|folder| source.path(folder)),
    };
    let choices = Accelerator::ALL.map(|accelerator| (accelerator.name(), accelerator));
    let accelerator =
        table.accelerator.as_ref().map(|word| source.choice("accelerator", word, choices));
    let boot_timeout =
        source.seconds(table.boot_timeout.as_ref(), 1.0)?.map(Duration::from_secs_f64);
    Ok(Settings {
        kernel: kernel.map(own),
        accelerator: accelerator.transpose()?,
        boot_timeout: boot_timeout.unwrap_or(Settings::default().boot_timeout),
    })
}

fn kubernetes(source: &Source, table: &SandboxTable) -> Result<kubernetes::Settings> {
    let registry = table.registry.as_ref();
    let registry =
        registry.map(|name| name.get_ref().parse().map_err(|error| source.error(name, error)));
    let name = |written: &Option<Spanned<String>>, is_fit: fn(char) -> bool, example| {
        let Some(written) = written else { return Ok(None) };
        let name = written.get_ref();
        let advice = format!("the cluster can have no such name; write it like \"{example}\"");
        source
            .ensure(!name.is_empty() && name.chars().all(is_fit), written, advice)
            .map(|()| Some(name.clone()))
    };
    let in_an_object_name = |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.');
    Ok(kubernetes::Settings {
        registry: registry.transpose()?,
        namespace: name(&table.namespace, in_an_object_name, "my-team")?,
        context: name(&table.context, |_| true, "my-cluster")?,
        pull_secret: name(&table.pull_secret, in_an_object_name, "my-secret")?,
        wait: source.seconds(table.wait.as_ref(), 1.0)?.map(Duration::from_secs_f64),
        kubeconfig: None,
    })
}
