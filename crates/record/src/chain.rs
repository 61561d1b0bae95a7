//! Hash-chained JSON Lines.
//!
//! A line ends in `,"hash":"<hex>"}`: the SHA-256 of the hash before it, in hex, followed by the
//! line's bytes up to that ending. The check is on bytes, so it needs no canonical JSON.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow};
use ceteris_base::{Digest, Exit};
use fs_err::File;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const ENDING_BYTES: usize = r#","hash":""}"#.len() + 64 + 1;
const MAX_LINE_BYTES: u64 = 512 << 20;

/// The state of a chain after some lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub events: u64,
    pub hash: Digest,
}

impl Head {
    /// An empty chain that hangs from a line of another.
    pub fn after(hash: Digest) -> Self {
        Self { events: 0, hash }
    }

    /// The next line, with the fields of `content`, which must serialise as a non-empty object.
    pub fn seal(&mut self, content: &impl Serialize) -> Vec<u8> {
        let mut line = format!(r#"{{"seq":{}"#, self.events + 1).into_bytes();
        let brace = line.len();
        serde_json::to_writer(&mut line, content).expect("our types have string keys");
        line[brace] = b',';
        line.pop();
        *self = self.then(&line);
        line.extend(self.ending().bytes());
        line
    }

    fn then(&self, content: &[u8]) -> Self {
        let hash = Digest::of_parts(&[self.hash.to_string().as_bytes(), content]);
        Self { events: self.events + 1, hash }
    }

    fn ending(&self) -> String {
        format!(",\"hash\":\"{}\"}}\n", self.hash)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Entry<Event> {
    pub time: jiff::Timestamp,
    /// Microseconds on a monotonic clock since the writer opened the file.
    pub us: u64,
    pub event: Event,
}

pub struct Writer {
    file: File,
    head: Head,
    opened: Instant,
    length: u64,
    /// After a failed write or `finish`, one more line would make the file unreadable.
    stopped: bool,
}

impl Writer {
    /// Continues a file whose first `length` bytes end at `head`. A torn line after them is dropped.
    pub(crate) fn resume(file: File, head: Head, length: u64) -> io::Result<Self> {
        if file.metadata()?.len() > length {
            file.set_len(length)?;
        }
        Ok(Self { file, head, opened: Instant::now(), length, stopped: false })
    }

    pub fn append(&mut self, event: &impl Serialize) -> io::Result<Head> {
        if self.stopped {
            return Err(io::Error::other(format!(
                "{} takes no more events",
                self.file.path().display()
            )));
        }
        let mut head = self.head;
        let line = head.seal(&Entry { time: jiff::Timestamp::now(), us: self.elapsed_us(), event });
        self.file.write_all(&line).inspect_err(|_| self.stopped = true)?;
        (self.head, self.length) = (head, self.length + line.len() as u64);
        Ok(head)
    }

    pub fn elapsed_us(&self) -> u64 {
        u64::try_from(self.opened.elapsed().as_micros()).unwrap_or(u64::MAX)
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    /// Waits for the disk, and refuses every later event.
    pub fn finish(&mut self) -> io::Result<()> {
        self.stopped = true;
        self.sync()
    }
}

/// Hands out only lines that verify.
pub struct Reader {
    path: PathBuf,
    source: BufReader<File>,
    line: Vec<u8>,
    head: Head,
    length: u64,
}

impl Reader {
    pub fn open(path: &Path, start: Head) -> io::Result<Self> {
        let source = BufReader::with_capacity(64 << 10, File::open(path)?);
        Ok(Self { path: path.into(), source, line: Vec::new(), head: start, length: 0 })
    }

    /// Verifies the next line. Gives false at the end, or at a last line that a crash tore.
    pub fn advance(&mut self) -> Result<bool> {
        self.line.clear();
        let read =
            (&mut self.source).take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line)? as u64;
        if self.line.last() != Some(&b'\n') && read < MAX_LINE_BYTES {
            return Ok(false);
        }
        let (content, ending) = self.line.split_at(self.line.len().saturating_sub(ENDING_BYTES));
        let next = self.head.then(content);
        if ending != next.ending().as_bytes() {
            #[derive(Deserialize)]
            struct Numbered {
                seq: u64,
            }
            let number = next.events;
            return Err(self.fault(&match serde_json::from_slice(&self.line) {
                Ok(Numbered { seq }) if seq != number => {
                    format!("event {seq} stands where event {number} belongs, so events were dropped or reordered")
                }
                _ if self.line.ends_with(b"\r\n") => "its line ends were changed to CRLF".into(),
                _ => format!("event {number} was changed"),
            }));
        }
        (self.head, self.length) = (next, self.length + read);
        Ok(true)
    }

    /// The line that `advance` last verified.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.line).map_err(|error| {
            let (path, number) = (self.path.display(), self.head.events);
            anyhow!(
                "{path}: cannot read event {number} ({error}); a newer Ceteris may have written it"
            )
        })
    }

    pub fn head(&self) -> Head {
        self.head
    }

    /// The bytes verified so far.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// At the end, checks that the file holds what `sealed` says and nothing more.
    pub fn expect_end(&self, sealed: Head) -> Result<()> {
        match self.head {
            head if head == sealed && self.line.is_empty() => Ok(()),
            head if head.events < sealed.events => Err(self.fault(&format!(
                "it was cut off after event {} of {}",
                head.events, sealed.events
            ))),
            _ => Err(self.fault("it was rewritten or extended after the run ended")),
        }
    }

    pub fn fault(&self, what: &str) -> anyhow::Error {
        unverified(&self.path, what)
    }
}

pub(crate) fn unverified(path: &Path, what: &str) -> anyhow::Error {
    let path = path.display();
    Exit::Unverified.because(format!("{path} does not verify: {what}; restore it from a copy"))
}
