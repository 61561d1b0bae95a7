//! What is the same inside a sandbox on every back end.

use crate::Spec;

pub const GUEST_FOLDER: &str = "/opt/ceteris/guest";

/// A part of Docker's default set. Tracing and raw sockets stay out.
const USER_CAPABILITIES: [&str; 8] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETGID", "SETUID"];

pub fn capabilities(spec: &Spec) -> Vec<String> {
    USER_CAPABILITIES.iter().filter(|_| spec.has_users).map(|name| name.to_string()).collect()
}

pub fn guest_command(spec: &Spec, disk_bytes: u64) -> Vec<String> {
    vec![
        format!("{GUEST_FOLDER}/guest"),
        spec.lifetime.as_secs().to_string(),
        disk_bytes.to_string(),
    ]
}
