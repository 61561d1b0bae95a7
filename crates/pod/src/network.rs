//! The pod's network interfaces.

use std::{fs, io};

use rustix::net::{AddressFamily, SendFlags, SocketType};

const UP: u32 = 0x1;
const LOOPBACK: u32 = 0x8;

struct Interface {
    name: String,
    index: u32,
}

fn ways_out() -> io::Result<Vec<Interface>> {
    let mut found = Vec::new();
    for entry in fs::read_dir("/sys/class/net")? {
        let folder = entry?.path();
        if !folder.is_dir() {
            continue;
        }
        let number = |file, radix| {
            let text = fs::read_to_string(folder.join(file))?;
            u32::from_str_radix(text.trim().trim_start_matches("0x"), radix)
                .map_err(io::Error::other)
        };
        if number("flags", 16)? & (UP | LOOPBACK) == UP {
            let name = folder.file_name().unwrap_or_default().display().to_string();
            found.push(Interface { name, index: number("ifindex", 10)? });
        }
    }
    Ok(found)
}

pub fn require_loopback_only() -> io::Result<()> {
    let names: Vec<_> = ways_out()?.into_iter().map(|interface| interface.name).collect();
    if names.is_empty() {
        return Ok(());
    }
    Err(io::Error::other(format!("the pod is not isolated: it still has {}", names.join(", "))))
}

/// They stay in place, or the network plug-in would not clean up after the pod. The kernel's answers
/// are not read, since the gate checks what is left.
pub fn shut_all_but_loopback() -> io::Result<()> {
    const NEW_LINK_REQUEST: u32 = 16 | 1 << 16;
    let kernel = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    for interface in ways_out()? {
        // An `nlmsghdr` and an `ifinfomsg`, as rtnetlink(7) lays them out.
        let message = [32, NEW_LINK_REQUEST, 0, 0, 0, interface.index, 0, UP].map(u32::to_le_bytes);
        rustix::net::send(&kernel, message.as_flattened(), SendFlags::empty())?;
    }
    Ok(())
}
