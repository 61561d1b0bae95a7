//! Data goes to stdout, everything else to stderr, and foreign text stays text on both.

use std::borrow::Cow;
use std::io::{self, Write};

use tracing::level_filters::LevelFilter;

/// Escapes whatever could move the cursor, recolour the screen or reorder a line.
pub fn plain(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_active) {
        return text.into();
    }
    let escape = |c: char| if is_active(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

/// The first `most` items, then how many are left out.
pub fn first_few(items: impl ExactSizeIterator<Item = String>, most: usize) -> Vec<String> {
    let more = items.len().saturating_sub(most);
    items.take(most).chain((more > 0).then(|| format!("and {more} more"))).collect()
}

/// The start of a text, on one line.
pub fn excerpt(text: &str, max_chars: usize) -> String {
    let mut words =
        text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let start: String = words.by_ref().take(max_chars).collect();
    if words.next().is_some() { start + "…" } else { start }
}

pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Prints data. A reader that has had enough, such as `head`, is no failure.
pub fn print(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", plain(text.trim_end())) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Prints a line of progress. A closed stderr must not end a study.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", plain(text));
}

/// Sends warnings, or the level in `CETERIS_LOG`, to stderr.
pub fn init_logging() {
    let level = std::env::var("CETERIS_LOG").ok().and_then(|level| level.parse().ok());
    let ours = tracing_subscriber::filter::Targets::new()
        .with_target("ceteris", level.unwrap_or(LevelFilter::WARN))
        .with_target("orchestrator", level.unwrap_or(LevelFilter::WARN));
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    use tracing_subscriber::prelude::*;
    tracing_subscriber::registry().with(layer).with(ours).init();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_stay_text() {
        assert_eq!(plain("a\x1b[2J\r\u{202e}b\n\té"), "a\\u{1b}[2J\\r\\u{202e}b\n\té");
    }

    #[test]
    fn an_excerpt_is_one_short_line() {
        assert_eq!(excerpt(" é\n  b ", 3), "é b");
        assert_eq!(excerpt("éééé", 3), "ééé…");
    }
}
