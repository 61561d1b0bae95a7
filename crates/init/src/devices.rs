//! The machine's drivers, port, disks, clock and randomness.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ceteris_init::{MODULE_FOLDER, MODULES, PORT_OPEN};
use fs_err as fs;
use nix::kmod::{ModuleInitFlags, finit_module};
use nix::libc;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use nix::time::{ClockId, clock_settime};

const DISK_DRIVER: &str = "/sys/bus/virtio/drivers/virtio_blk";
const PORT_PATIENCE: Duration = Duration::from_secs(20);

/// Leaves the disks unbound, since each machine restored from this one has others.
pub fn load_drivers() -> Result<()> {
    let files = MODULES.map(|name| Path::new(MODULE_FOLDER).join(format!("{name}.ko")));
    let mut waiting = Vec::from_iter(files.iter().filter(|file| file.exists()));
    // Kernels differ in which module needs which.
    while let Some(first) = waiting.first().copied() {
        let before = waiting.len();
        waiting.retain(|file| load(file).is_err());
        if waiting.len() == before {
            load(first).with_context(|| format!("the kernel refuses {}", first.display()))?;
        }
    }
    for device in disks()
        .context("the kernel has no virtio drivers; name their folder as `kernel_modules`")?
    {
        fs::write(Path::new(DISK_DRIVER).join("unbind"), device)?;
    }
    Ok(())
}

fn load(file: &Path) -> Result<()> {
    Ok(finit_module(File::open(file)?, c"", ModuleInitFlags::empty())?)
}

fn disks() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir("/sys/bus/virtio/devices")? {
        let entry = entry?;
        if fs::read_to_string(entry.path().join("device"))?.trim() == "0x0002" {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    Ok(names)
}

/// Gives each disk's device, relative to the initramfs, in the order of their serial numbers.
pub fn bind_disks() -> Result<Vec<PathBuf>> {
    for device in disks()? {
        fs::write(Path::new(DISK_DRIVER).join("bind"), device)?;
    }
    let mut found = Vec::new();
    for entry in fs::read_dir("/sys/block")? {
        let entry = entry?;
        if let Ok(serial) = fs::read_to_string(entry.path().join("serial")) {
            found.push((serial.parse::<usize>()?, Path::new("dev").join(entry.file_name())));
        }
    }
    found.sort();
    Ok(found.into_iter().map(|(_, device)| device).collect())
}

/// The driver announces the port, and then the host's end of it, a moment after it loads.
pub fn open_port() -> Result<File> {
    let deadline = Instant::now() + PORT_PATIENCE;
    while Instant::now() < deadline {
        let mut ports = fs::read_dir("/sys/class/virtio-ports")
            .context("the kernel has no virtio_console driver")?;
        let device = ports.next().transpose()?.map(|port| Path::new("/dev").join(port.file_name()));
        if let Some(Ok(mut port)) =
            device.map(|device| File::options().read(true).write(true).open(device))
        {
            // A write waits for the host's end, where a read would take its absence for the end.
            port.write_all(&[PORT_OPEN])?;
            return Ok(port);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    bail!("the kernel found no virtio serial port")
}

pub fn raise_loopback() -> Result<()> {
    let route = SockProtocol::NetlinkRoute;
    let kernel = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, route)?;
    let kind = u32::from(libc::RTM_NEWLINK) | libc::NLM_F_REQUEST.cast_unsigned() << 16;
    let up = libc::IFF_UP.cast_unsigned();
    // An `nlmsghdr`, then an `ifinfomsg` for interface 1.
    let message = [32, kind, 0, 0, 0, 1, up, up].map(u32::to_le_bytes);
    Ok(File::from(kernel).write_all(message.as_flattened())?)
}

nix::ioctl_none!(reseed_generator, b'R', 0x07);

/// Every machine restored from one snapshot wakes with the same time and random state.
pub fn refresh(now: Duration, entropy: &[u8]) -> Result<()> {
    clock_settime(ClockId::CLOCK_REALTIME, now.into())?;
    let mut pool = File::create("/dev/urandom")?;
    pool.write_all(entropy)?;
    // SAFETY: RNDRESEEDCRNG takes no argument, so the kernel touches none of our memory.
    #[expect(unsafe_code, reason = "a write alone reaches the generator up to a minute later")]
    unsafe { reseed_generator(pool.as_raw_fd()) }.context("the kernel does not reseed")?;
    Ok(())
}

/// Returns once the kernel's generator has its first seed, without which it cannot be given another.
pub fn await_first_seed() -> Result<()> {
    Ok(File::open("/dev/random")?.read_exact(&mut [0])?)
}
