//! Keeps the agent, which has our user id, from reaching into the guest.

use std::io;

use nix::libc;
use seccompiler::sock_filter;

/// `prlimit64` for the machine's own programs, then for those of its 32-bit ABIs.
#[cfg(target_arch = "x86_64")]
const PRLIMIT: [u32; 3] = [302, 340, 0x4000_0000 | 302];
#[cfg(target_arch = "aarch64")]
const PRLIMIT: [u32; 3] = [261, 369, 369];

const LOAD: u16 = 0x20;
const SKIP_IF_EQUAL: u16 = 0x15;
const RETURN: u16 = 0x06;
/// Offsets in `seccomp_data`.
const CALL: u32 = 0;
const FIRST_ARGUMENT: u32 = 16;

pub fn raise() -> io::Result<()> {
    // No tracing, and no opening the stream in /proc.
    nix::sys::prctl::set_dumpable(false)?;
    // A lower limit on our CPU time would have the kernel kill us, which looks like the host's doing.
    let step = |code, k, jt, jf| sock_filter { code, jt, jf, k };
    let refuse_limits_of_process_1 = [
        step(LOAD, CALL, 0, 0),
        step(SKIP_IF_EQUAL, PRLIMIT[0], 2, 0),
        step(SKIP_IF_EQUAL, PRLIMIT[1], 1, 0),
        step(SKIP_IF_EQUAL, PRLIMIT[2], 0, 3),
        step(LOAD, FIRST_ARGUMENT, 0, 0),
        step(SKIP_IF_EQUAL, 1, 0, 1),
        step(RETURN, libc::SECCOMP_RET_ERRNO | libc::EPERM.cast_unsigned(), 0, 0),
        step(RETURN, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    seccompiler::apply_filter(&refuse_limits_of_process_1).map_err(io::Error::other)
}
