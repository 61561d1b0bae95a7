//! Patterns of paths, as in `.gitignore`.

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::files::os_path;

pub struct Patterns(Gitignore);

impl Patterns {
    /// Like git, it skips a line that it cannot read.
    pub fn new(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut builder = GitignoreBuilder::new(".");
        for line in lines {
            // To git a brace is a plain character.
            let literal = |text: String, brace: char| {
                text.replace(&format!("\\{brace}"), &brace.to_string())
                    .replace(brace, &format!("\\{brace}"))
            };
            let _ = builder
                .add_line(None, &['{', '}'].into_iter().fold(line.as_ref().to_owned(), literal));
        }
        Self(builder.build().unwrap_or_else(|_| Gitignore::empty()))
    }

    /// Whether the path, or a folder above it, is matched.
    pub fn cover(&self, path: &[u8]) -> bool {
        self.0.matched_path_or_any_parents(os_path(path), false).is_ignore()
    }

    /// `None` if no pattern speaks of the path itself, and false if the last that does is negated.
    pub fn say(&self, path: &[u8], is_folder: bool) -> Option<bool> {
        let found = self.0.matched(os_path(path), is_folder);
        (!found.is_none()).then(|| found.is_ignore())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_are_plain() {
        let patterns = Patterns::new(["*.{py,js}", r"\{a"]);
        assert_eq!(
            ["x.py", "x.{py,js}", "{a"].map(|path| patterns.cover(path.as_bytes())),
            [false, true, true]
        );
    }
}
