//! Blocks as HTML. Every text on the page goes through [`escape`].

use ceteris_base::terminal::plain;

use crate::report::render::Block;

/// Fit for an element, and for an attribute in double quotes.
pub fn escape(text: &str) -> String {
    plain(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

pub fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", escape(text))
}

pub fn blocks(blocks: &[Block]) -> String {
    blocks.iter().map(block).collect::<Vec<_>>().join("\n")
}

/// Each section under its own second-level heading, folded.
pub fn folds(blocks: &[Block]) -> String {
    let sections = blocks.chunk_by(|_, next| !matches!(next, Block::Heading(2, _)));
    sections.map(|section| fold(section, "")).collect()
}

/// The first block names the fold. `more` is markup.
pub fn fold(section: &[Block], more: &str) -> String {
    let (title, body) = section.split_at(section.len().min(1));
    format!("<details><summary>{}</summary>\n{}{more}</details>\n", blocks(title), blocks(body))
}

/// `drawing` is markup.
pub fn figure(title: &str, drawing: &str, note: &str) -> String {
    let (title, note) = (element("h3", title), element("figcaption", note));
    format!("<figure>{title}\n{drawing}\n{note}</figure>\n")
}

fn block(block: &Block) -> String {
    let each = |tag: &str, texts: &[String]| -> String {
        texts.iter().map(|text| element(tag, text)).collect()
    };
    match block {
        Block::Heading(level, text) => element(&format!("h{level}"), text),
        Block::Notice(text) => element("aside", text),
        Block::Text(text) => element("p", text),
        Block::List(items) => format!("<ul>{}</ul>", each("li", items)),
        Block::Table(rows) => {
            let body: String =
                rows[1..].iter().map(|row| format!("<tr>{}</tr>\n", each("td", row))).collect();
            let head = each("th", &rows[0]);
            format!(
                "<div class=\"table\"><table><thead><tr>{head}</tr></thead>\n{body}</table></div>"
            )
        }
        Block::Code(diff) => {
            let line = |line: &str| match line.chars().next() {
                Some('+') => element("ins", line),
                Some('-') => element("del", line),
                _ => escape(line),
            };
            format!("<pre>{}</pre>", diff.lines().map(line).collect::<Vec<_>>().join("\n"))
        }
    }
}
