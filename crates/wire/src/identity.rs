//! Whether the model that answered is the one that was pinned.

/// A pin is met by itself, by a dated snapshot of itself, or by a declared alias.
pub fn matches(pin: &str, aliases: &[String], served: &str) -> bool {
    let served = Name::parse(served);
    std::iter::once(pin).chain(aliases.iter().map(String::as_str)).any(|accepted| {
        let accepted = Name::parse(accepted);
        let differ = |a: &Option<String>, b: &Option<String>| a.is_some() && b.is_some() && a != b;
        accepted.family == served.family
            && !differ(&accepted.vendor, &served.vendor)
            && (accepted.date.is_none() || accepted.date == served.date)
    })
}

/// Whether two served ids are spellings of one snapshot.
pub fn same_snapshot(a: &str, b: &str) -> bool {
    matches(a, &[], b) && matches(b, &[], a)
}

/// OpenRouter pins a back end by slug (`deepinfra/fp4`) and reports a display name (`DeepInfra`).
pub fn same_backend(route: &str, reported: &str) -> bool {
    let letters = |name: &str| -> String {
        let name = name.split('/').next().unwrap_or(name);
        name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
    };
    let (route, reported) = (letters(route), letters(reported));
    route == reported || (route == "googlevertex" && reported == "google")
}

struct Name {
    vendor: Option<String>,
    family: String,
    date: Option<String>,
}

impl Name {
    fn parse(id: &str) -> Self {
        let id = id.to_lowercase();
        let id = id.strip_prefix("models/").unwrap_or(&id);
        let (vendor, id) = id.rsplit_once('/').map_or((None, id), |(v, id)| (Some(v.into()), id));
        let (family, date) = split_date(id);
        if !family.starts_with("claude-") {
            return Self { vendor, family: family.into(), date };
        }
        // Anthropic and its resellers write `sonnet-4-6` and `4.6-sonnet`, `sonnet-4-0` and `sonnet-4`.
        let family = family.trim_end_matches("-latest").trim_end_matches("-0");
        let (numbers, words): (Vec<_>, Vec<_>) =
            family.split(['-', '.']).partition(|part| part.bytes().all(|b| b.is_ascii_digit()));
        Self { vendor, family: [words, numbers].concat().join("-"), date }
    }
}

/// Only a whole date counts: `-0324` or `-05-06` can mark a different model.
fn split_date(id: &str) -> (&str, Option<String>) {
    for shape in ["-20dd-dd-dd", "-20dddddd", "@20dddddd"] {
        let parts = id.len().checked_sub(shape.len()).and_then(|at| id.split_at_checked(at));
        let fits = |(want, got): (u8, u8)| want == got || (want == b'd' && got.is_ascii_digit());
        if let Some((family, date)) = parts
            && shape.bytes().zip(date.bytes()).all(fits)
        {
            return (family, Some(date.chars().filter(char::is_ascii_digit).collect()));
        }
    }
    (id, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snapshots_and_spellings_match() {
        for (pin, served) in [
            ("claude-sonnet-4-6", "claude-sonnet-4-6"),
            ("claude-sonnet-4-5", "claude-sonnet-4-5-20250929"),
            ("claude-sonnet-4-0", "claude-sonnet-4-20250514"),
            ("claude-3-opus-latest", "claude-3-opus-20240229"),
            ("gpt-5.5", "gpt-5.5-2026-04-23"),
            ("gemini-3.5-flash", "models/gemini-3.5-flash"),
            ("anthropic/claude-sonnet-4.6", "anthropic/claude-4.6-sonnet-20260217"),
        ] {
            assert!(matches(pin, &[], served), "{pin} {served}");
        }
        assert!(matches("gpt-5.6", &["gpt-5.6-sol".into()], "gpt-5.6-sol"));
    }

    #[test]
    fn siblings_do_not_match() {
        for (pin, served) in [
            ("gemini-3.5-flash", "gemini-3.5-flash-lite"),
            ("gpt-5.5", "gpt-5.5-mini-2026-04-23"),
            ("gpt-5", "gpt-5.5"),
            ("claude-sonnet-4", "claude-sonnet-4-6"),
            ("claude-sonnet-4-5", "claude-sonnet-5-4"),
            ("claude-sonnet-4-6", "claude-opus-4-6"),
            ("gpt-5.5-2026-04-23", "gpt-5.5-2026-05-01"),
            ("gpt-5.5-2026-04-23", "gpt-5.5"),
            ("deepseek-v3", "deepseek-v3-0324"),
            ("one/model", "another/model"),
            ("m", ""),
        ] {
            assert!(!matches(pin, &[], served), "{pin} {served}");
        }
    }

    #[test]
    fn a_back_end_is_known_by_slug_or_display_name() {
        assert!(same_backend("deepinfra/fp4", "DeepInfra"));
        assert!(same_backend("amazon-bedrock", "Amazon Bedrock"));
        assert!(!same_backend("google-ai-studio", "Google"));
    }
}
