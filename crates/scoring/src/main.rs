//! Runs in the judge's offline container: one submission in, one score out, per line.

use std::io::{self, BufRead, BufWriter, Write};

use ceteris_scoring::{Submission, score};

fn main() -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for line in io::stdin().lock().lines() {
        let Submission { key, report } = serde_json::from_str(&line?)?;
        serde_json::to_writer(&mut out, &score(&key, report.as_ref()))?;
        out.write_all(b"\n")?;
    }
    out.flush()
}
