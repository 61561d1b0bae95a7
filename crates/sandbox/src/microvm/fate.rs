//! Whose doing the end of a machine was.

use std::process::ExitStatus;

use ceteris_base::terminal::excerpt;
use ceteris_init::{FAILED, OUT_OF_MEMORY, STREAM_CLOSED};
use serde_json::Value;

use crate::Loss;

const PANIC: &str = "Kernel panic - not syncing: ";
const MAX_CHARS: usize = 300;

/// All that a machine has said about its end.
#[derive(Default)]
pub struct Signs {
    on_console: Option<Loss>,
    disk_error: Option<String>,
    was_shut_down_from_inside: bool,
    complaint: String,
}

impl Signs {
    pub fn console(&mut self, line: &str, secret: &str) {
        let after = |mark| line.split_once(mark).map(|(_, words)| excerpt(words.trim(), MAX_CHARS));
        let farewell = after(secret).map(|words| match words.as_str() {
            STREAM_CLOSED => Loss::Infra("the microVM's stream closed".into()),
            OUT_OF_MEMORY => Loss::OutOfMemory,
            _ => Loss::GuestBroken(format!(
                "the guest crashed: {}",
                words.trim_start_matches(FAILED)
            )),
        });
        let panic =
            after(PANIC).map(|words| Loss::GuestBroken(format!("the kernel panicked: {words}")));
        self.on_console = self.on_console.take().or(farewell).or(panic);
    }

    pub fn event(&mut self, event: &Value) {
        match event["event"].as_str() {
            Some("BLOCK_IO_ERROR") => {
                self.disk_error = Some(event["data"]["reason"].as_str().unwrap_or_default().into())
            }
            Some("SHUTDOWN") => self.was_shut_down_from_inside |= event["data"]["guest"] == true,
            _ => {}
        }
        if let Some(refusal) = event["error"]["desc"].as_str() {
            self.complaint(refusal);
        }
    }

    /// A line of QEMU's stderr.
    pub fn complaint(&mut self, line: &str) {
        if !line.contains("warning:") && self.complaint.len() < MAX_CHARS {
            self.complaint += &format!("; {}", excerpt(line.trim(), MAX_CHARS));
        }
    }

    /// Whether nothing more can come of the machine, even if QEMU is still there.
    pub fn are_final(&self) -> bool {
        self.on_console.is_some() || self.disk_error.is_some()
    }

    pub fn loss(self, status: Option<ExitStatus>) -> Loss {
        match (self.disk_error, self.on_console) {
            (Some(reason), _) => {
                Loss::Infra(format!("the host's disk failed the microVM: {reason}"))
            }
            (None, Some(loss)) => loss,
            _ if self.was_shut_down_from_inside => {
                Loss::GuestBroken("the machine was shut down from inside".into())
            }
            _ => Loss::Infra(format!(
                "QEMU ended ({}){}",
                status.map_or("unknown status".into(), |status| status.to_string()),
                self.complaint
            )),
        }
    }
}
