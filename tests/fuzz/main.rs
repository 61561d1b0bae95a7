//! Our parsers against mutated inputs, under caps on memory and file size that the programs started here inherit.
//!
//! Each test tries a few fixed cases. `scripts/fuzz` sets `FUZZ_SECONDS` and `FUZZ_SEED` to try others.
#![allow(clippy::unwrap_used)]

mod mutate;
mod stored;
mod stream;
mod text;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use nix::sys::resource::{Resource, setrlimit};

use self::mutate::Mutator;

const MEMORY_CAP_BYTES: u64 = 512 << 20;
const FILE_CAP_BYTES: u64 = 16 << 20;
const FAILURES_SHOWN: usize = 20;

fn cap_resources() {
    setrlimit(Resource::RLIMIT_DATA, MEMORY_CAP_BYTES, MEMORY_CAP_BYTES).unwrap();
    setrlimit(Resource::RLIMIT_FSIZE, FILE_CAP_BYTES, FILE_CAP_BYTES).unwrap();
}

/// A case says whether its input was accepted. Both answers must occur, or the mutations reach nothing.
fn fuzz(cases: u64, mut case: impl FnMut(&mut Mutator) -> bool) {
    cap_resources();
    let setting = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let (first, seconds) = (setting("FUZZ_SEED").unwrap_or(0), setting("FUZZ_SECONDS"));
    let (started, mut tried, mut accepted, mut failed) = (Instant::now(), 0, 0, Vec::new());
    while failed.len() < FAILURES_SHOWN
        && seconds.map_or(tried < cases, |seconds| started.elapsed().as_secs() < seconds)
    {
        let seed = first + tried;
        match catch_unwind(AssertUnwindSafe(|| case(&mut Mutator::new(seed)))) {
            Ok(is_accepted) => accepted += u64::from(is_accepted),
            Err(_) => failed.push(seed),
        }
        tried += 1;
    }
    println!("{tried} inputs from seed {first}, of which {accepted} were accepted");
    assert!(failed.is_empty(), "to start at a failure, set FUZZ_SEED to one of {failed:?}");
    assert!(0 < accepted && accepted < tried);
}
