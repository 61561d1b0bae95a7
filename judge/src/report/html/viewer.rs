//! The transcript viewer and its data: for each task, deflated JSON in base64, which cannot hold
//! markup and costs the browser nothing until the task is chosen.

use std::io::Write;
use std::num::NonZeroUsize;

use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use ceteris_record::{Folder, History};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde::Serialize;

use super::excerpt::Excerpt;
use super::grid::{Grid, Row};

pub const SCRIPT: &str = include_str!("viewer.js");

/// Text before compression, shared evenly among the runs.
const PAGE_BYTES: usize = 32 << 20;
const MAX_RUN_BYTES: usize = 256 << 10;
/// Each is read from the record a second time.
const MAX_RUNS: usize = 2000;
/// Each thread holds a whole transcript.
const MAX_THREADS: usize = 4;

#[derive(Serialize)]
struct Task<'a> {
    /// The cells to show first.
    pair: Option<[&'a str; 2]>,
    runs: Vec<Excerpt<'a>>,
}

pub fn write(
    out: &mut dyn Write,
    grids: &[Grid],
    folder: &Folder,
    history: &History,
) -> Result<()> {
    let rows = chosen(grids, MAX_RUNS);
    let held: usize = rows.iter().map(|(_, row)| row.runs.len()).sum();
    let all: usize = grids.iter().map(|grid| grid.phase.attempted).sum();
    let share = MAX_RUN_BYTES.min(PAGE_BYTES / held.max(1));
    write!(out, include_str!("viewer.html"), held = held, all = all, kib = share >> 10)?;

    let pack = |(grid, row): &(&Grid, &Row)| -> Result<String> {
        let runs = row.runs.iter().map(|run| Excerpt::read(run, folder, history, share));
        let pair = grid.disagreement(row).or_else(|| grid.pairs().next());
        let task = Task { pair, runs: runs.collect::<Result<_>>()? };
        let mut packed = ZlibEncoder::new(Vec::new(), Compression::new(3));
        packed.write_all(&serde_json::to_vec(&task)?)?;
        let (id, data) = (row.id(), BASE64_STANDARD.encode(packed.finish()?));
        Ok(format!("<script type=\"text/plain\" id=\"task-{id}\">{data}</script>\n"))
    };
    let threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    for batch in rows.chunks(threads.min(MAX_THREADS)) {
        std::thread::scope(|scope| {
            let packers: Vec<_> = batch.iter().map(|row| scope.spawn(|| pack(row))).collect();
            packers.into_iter().try_for_each(|packer| {
                let packed = packer.join().map_err(|_| anyhow!("a reader of the record panicked"));
                anyhow::Ok(out.write_all(packed??.as_bytes())?)
            })
        })?;
    }
    Ok(writeln!(out, "<script type=\"module\">{SCRIPT}</script>")?)
}

/// Whole tasks, with those first on which a contrast's cells disagree.
pub fn chosen<'a>(grids: &'a [Grid<'a>], mut room: usize) -> Vec<(&'a Grid<'a>, &'a Row<'a>)> {
    let rows = grids.iter().flat_map(|grid| grid.rows.iter().map(move |row| (grid, row)));
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_cached_key(|(grid, row)| grid.disagreement(row).is_none());
    rows.retain(|(_, row)| room.checked_sub(row.runs.len()).map(|left| room = left).is_some());
    rows
}
