//! Sockets that exist only in the pod's network namespace, and carry open files.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use crate::cannot;

pub const GATE: &str = "ceteris-gate";
pub const HOLDER: &str = "ceteris-holder";

/// Outlasts a restart of the API server. After it, the pod's orchestrator is taken for dead.
const ACCEPT_PATIENCE: Duration = Duration::from_secs(300);
/// A container counts as running a moment before its program listens.
const CONNECT_PATIENCE: Duration = Duration::from_secs(20);
const FILES_BYTES: usize = rustix::cmsg_space!(ScmRights(2));

pub fn accept_one(name: &str) -> io::Result<UnixStream> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    set_socket_timeout(&listener, Timeout::Recv, Some(ACCEPT_PATIENCE))?;
    Ok(listener.accept().map_err(|_| io::Error::other("no orchestrator came for this pod"))?.0)
}

pub fn connect(name: &str) -> io::Result<UnixStream> {
    let (address, started) = (SocketAddr::from_abstract_name(name)?, Instant::now());
    loop {
        match UnixStream::connect_addr(&address) {
            Err(_) if started.elapsed() < CONNECT_PATIENCE => {
                std::thread::sleep(Duration::from_millis(10));
            }
            connected => return connected.map_err(cannot(format!("reach {name}"))),
        }
    }
}

pub fn send<const N: usize>(socket: &UnixStream, files: [BorrowedFd; N]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); FILES_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

/// Text in place of the files is the other side's reason for refusing.
pub fn receive<const N: usize>(mut socket: &UnixStream) -> io::Result<[OwnedFd; N]> {
    let (mut space, mut first) = ([MaybeUninit::uninit(); FILES_BYTES], [0]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let read = recvmsg(socket, &mut [IoSliceMut::new(&mut first)], &mut control, flags)?.bytes;
    if let Some(RecvAncillaryMessage::ScmRights(files)) = control.drain().next()
        && let Ok(files) = Vec::from_iter(files).try_into()
    {
        return Ok(files);
    }
    let mut reason = first[..read].to_vec();
    socket.read_to_end(&mut reason)?;
    Err(io::Error::other(match reason.is_empty() {
        true => "the pod's other container gave up".into(),
        false => String::from_utf8_lossy(&reason),
    }))
}
