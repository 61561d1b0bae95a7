//! Drafts an instruction, and notes what a person should look at. Nothing here does I/O.

use std::collections::BTreeSet;

const TRAILERS: [&str; 7] = [
    "signed-off-by:",
    "co-authored-by:",
    "reviewed-by:",
    "acked-by:",
    "change-id:",
    "(cherry picked",
    "---------",
];
const MERGES: [&str; 3] = ["Merge pull request ", "Merge branch ", "Merge remote-tracking "];
const DEFINERS: [&str; 12] = [
    "def",
    "class",
    "fn",
    "struct",
    "enum",
    "trait",
    "type",
    "const",
    "function",
    "func",
    "interface",
    "static",
];
/// A shorter line of code can be in a sentence by chance.
const MIN_QUOTED_CHARS: usize = 20;

/// The message without what names people or leads to the fix. `None` if too little is left.
pub fn instruction(message: &str) -> Option<String> {
    let is_prose = |line: &&str| {
        let lower = line.trim().to_lowercase();
        !TRAILERS.iter().any(|start| lower.starts_with(start))
            && !MERGES.iter().any(|start| line.starts_with(start))
    };
    let is_pull_request =
        |tail: &str| tail.strip_suffix(')').is_some_and(|number| number.parse::<u32>().is_ok());
    let lines =
        message.lines().filter(is_prose).map(|line| match line.trim_end().rsplit_once(" (#") {
            Some((text, tail)) if is_pull_request(tail) => text,
            _ => line.trim_end(),
        });
    let text = lines.collect::<Vec<_>>().join("\n");
    (text.split_whitespace().count() >= 3)
        .then(|| format!("Make this change to the repository:\n\n{}\n", text.trim()))
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The names that these lines define: functions, types, and variables at the top level.
pub fn defined<'a>(lines: impl IntoIterator<Item = &'a str>) -> BTreeSet<&'a str> {
    let name = |line: &'a str| {
        let mut after_keyword =
            words(line).take(5).skip_while(|word| !DEFINERS.contains(word)).skip(1);
        let assigned = line
            .split_once(" = ")
            .and_then(|(left, _)| words(left).next())
            .filter(|name| line.starts_with(name));
        after_keyword.next().or(assigned)
    };
    lines.into_iter().filter_map(name).collect()
}

/// How the instruction may give the fix away.
pub fn spoiler<'a>(
    instruction: &str,
    code: impl IntoIterator<Item = &'a str>,
    files: &[String],
    private_names: &[&str],
) -> Option<String> {
    let quoted = code
        .into_iter()
        .map(str::trim)
        .find(|line| line.len() >= MIN_QUOTED_CHARS && instruction.contains(line));
    let file = files.iter().find(|file| {
        file.rsplit('/').next().is_some_and(|name| name.contains('.') && instruction.contains(name))
    });
    let name = words(instruction).find(|word| private_names.contains(word));
    let has_diff =
        instruction.lines().any(|line| line.starts_with("@@ ") || line.starts_with("diff --git"));
    quoted
        .map(|line| format!("it quotes a line of the fix: {line}"))
        .or(has_diff.then(|| "it holds a diff".into()))
        .or(name.map(|name| format!("it names {name}, which the fix adds and no test uses")))
        .or(file.map(|file| format!("it names {file}, which the fix changes")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instruction_keeps_the_prose_alone() {
        let message = "Merge pull request #4 from a/b\n\nKeep the order of keys (#12)\n\nSee (#x).\nSigned-off-by: A <a@b>\n";
        assert_eq!(
            instruction(message).unwrap(),
            "Make this change to the repository:\n\nKeep the order of keys\n\nSee (#x).\n"
        );
        assert_eq!(instruction("wip (#3)"), None);
    }

    #[test]
    fn definitions_are_found_in_several_languages() {
        let lines = [
            "    def parse(self):",
            "pub(crate) fn split() {",
            "export const MAX = 3;",
            "LIMIT = 4",
            "    local = 5",
        ];
        assert_eq!(defined(lines), ["LIMIT", "MAX", "parse", "split"].into());
    }

    #[test]
    fn code_files_and_private_names_are_spoilers() {
        let spoils = |text| {
            spoiler(text, ["  return sorted(keys, key=len)"], &["src/order.py".into()], &["_rank"])
                .is_some()
        };
        assert!(
            spoils("use return sorted(keys, key=len)")
                && spoils("fix order.py")
                && spoils("add _rank()")
        );
        assert!(!spoils("Keys come back in the wrong order; rank them."));
    }
}
