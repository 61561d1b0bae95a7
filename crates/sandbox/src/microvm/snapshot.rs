//! A machine that has booted and seen no image yet. It lasts as long as this process.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;

use anyhow::Result;
use ceteris_init::{PORT_OPEN, READY, Setup};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;

use super::disks::{path_of, unnamed};
use super::machine::{Vm, expect};
use super::qemu::{Qemu, Shape};
use crate::{Booted, Machine};

const COPY_BYTES: usize = 256 << 10;

pub struct Snapshot {
    shape: Shape,
    state: File,
}

impl Snapshot {
    pub async fn take(qemu: &Qemu, shape: Shape) -> Result<Self> {
        let mut state = unnamed(0o600)?;
        let (vm, mut port) = Vm::start(qemu.launch(shape, None)?).await?;
        let save = async {
            expect(&mut port, PORT_OPEN).await?;
            expect(&mut port, READY).await?;
            let (mut ours, theirs) = UnixStream::pair()?;
            let events = json!([{"capability": "events", "state": true}]);
            let commands = [
                json!({"execute": "migrate-set-capabilities", "arguments": {"capabilities": events}}),
                json!({"execute": "migrate-set-parameters", "arguments": {"max-bandwidth": 1u64 << 40}}),
                json!({"execute": "migrate", "arguments": {"uri": "fd:state"}}),
            ];
            vm.command(theirs.into(), &commands)?;
            let state =
                spawn_blocking(move || io::copy(&mut ours, &mut state).map(|_| state)).await??;
            vm.migrated().await.map(|()| state)
        };
        let state = vm.boot_step(qemu.boot_timeout, save).await?;
        vm.destroy().await?;
        Ok(Self { shape, state })
    }

    /// Starts a machine from it, and in that the guest. `setup` is called late, as it holds the time.
    pub async fn restore(
        &self,
        qemu: &Qemu,
        disks: &[&File],
        setup: impl FnOnce() -> Result<Setup>,
    ) -> Result<Booted> {
        let (vm, mut port) = self.resume(qemu, disks).await?;
        let set_up = async {
            port.write_all(&setup()?.to_frame()?).await?;
            expect(&mut port, READY).await
        };
        vm.boot_step(qemu.boot_timeout, set_up).await?;
        let (reader, writer) = port.into_split();
        Ok(Booted { reader: Box::new(reader), writer: Box::new(writer), machine: Box::new(vm) })
    }

    pub async fn resume(
        &self,
        qemu: &Qemu,
        disks: &[&File],
    ) -> Result<(Vm, tokio::net::UnixStream)> {
        // Opened again, for a position of its own.
        let mut state = BufReader::with_capacity(COPY_BYTES, File::open(path_of(&self.state))?);
        let (vm, port) = Vm::start(qemu.launch(self.shape, Some(disks))?).await?;
        let load = async {
            let (mut ours, theirs) = UnixStream::pair()?;
            let command = json!({"execute": "migrate-incoming", "arguments": {"uri": "fd:state"}});
            vm.command(theirs.into(), &[command])?;
            // QEMU may hang up before the end, which only describes the rest.
            spawn_blocking(move || io::copy(&mut state, &mut ours));
            vm.migrated().await
        };
        vm.boot_step(qemu.boot_timeout, load).await?;
        Ok((vm, port))
    }
}
