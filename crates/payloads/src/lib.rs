//! The programs that run inside sandboxes, linked statically so that they need nothing there.

pub static GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ceteris-guest"));
pub static INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ceteris-init"));
pub static POD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ceteris-pod"));
pub static SCORER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ceteris-scoring"));
