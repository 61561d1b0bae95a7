//! The disk limit, on file systems that have no quota and may be shared with other sandboxes.
//!
//! Free space is cheap to read but moves with every neighbour, so it only says when to measure.

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

use ceteris_guest::Disk;
use nix::sys::statvfs::{FsFlags, statvfs};

use crate::written::{self, MIN_FILE_BYTES};

const FULL_BELOW_BYTES: u64 = 1 << 20;
/// A neighbour that frees space can hide a write, so a measurement is also due after this long.
const RECHECK: Duration = Duration::from_secs(60);

thread_local! {
    static METER: Cell<Option<Meter>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct Meter {
    limit: u64,
    started: SystemTime,
    space: Space,
    /// The last measurement, plus all that free space has moved since.
    suspected: u64,
    not_before: Instant,
    due: Instant,
}

#[derive(Clone, Copy)]
struct Space {
    free_bytes: u64,
    free_files: u64,
    is_full: bool,
}

/// `None` if nothing can be written.
fn space() -> Option<Space> {
    let disk = statvfs("/").ok().filter(|disk| !disk.flags().contains(FsFlags::ST_RDONLY))?;
    let has_no_inode = disk.files() > 0 && disk.files_available() == 0;
    Some(Space {
        free_bytes: disk.blocks_free() * disk.fragment_size(),
        free_files: disk.files_free(),
        is_full: has_no_inode || disk.blocks_available() * disk.fragment_size() < FULL_BELOW_BYTES,
    })
}

/// All that is written from now on counts.
pub fn limit_to(limit: u64) {
    let (started, now) = (SystemTime::now(), Instant::now());
    let meter =
        |space| Meter { limit, started, space, suspected: 0, not_before: now, due: now + RECHECK };
    METER.set(space().map(meter));
}

/// The last check of a job is never put off.
pub async fn check(is_last: bool) -> Disk {
    let Some((mut meter, space)) = METER.get().zip(space()) else { return Disk::Fine };
    let moved = space
        .free_bytes
        .abs_diff(meter.space.free_bytes)
        .max(space.free_files.abs_diff(meter.space.free_files).saturating_mul(MIN_FILE_BYTES));
    (meter.space, meter.suspected) = (space, meter.suspected.saturating_add(moved));
    // A disk of the limit's own size holds a little less than that.
    let limit = if space.is_full { meter.limit / 10 * 9 } else { meter.limit };
    let (now, mut is_over) = (Instant::now(), false);
    if (meter.suspected > limit && (is_last || now >= meter.not_before)) || now >= meter.due {
        meter.suspected = written::since(meter.started, limit).await;
        is_over = meter.suspected > limit;
        // Measuring uses the agent's CPU time.
        let took = now.elapsed();
        (meter.not_before, meter.due) = (now + took * 3, now + RECHECK.max(took * 100));
    }
    METER.set(Some(meter));
    match (is_over, space.is_full) {
        (true, _) => Disk::OverLimit,
        (_, true) => Disk::Full,
        _ => Disk::Fine,
    }
}
