//! One document, for the terminal and as Markdown. Every text is escaped, so none can become markup.

use ceteris_base::terminal::plain;
use comfy_table::{CellAlignment, ContentArrangement, Table, presets};

const TERMINAL_WIDTH: u16 = 120;

pub enum Block {
    /// With its level, from 1.
    Heading(usize, String),
    Notice(String),
    Text(String),
    List(Vec<String>),
    /// The first row is the header.
    Table(Vec<Vec<String>>),
    Code(String),
}

pub fn terminal(blocks: &[Block]) -> String {
    let render = |block: &Block| match block {
        Block::Heading(_, text) => format!("{text}\n{}", "=".repeat(text.chars().count())),
        Block::Notice(text) | Block::Text(text) | Block::Code(text) => text.clone(),
        Block::List(items) => joined(items, "\n", |item| format!("- {item}")),
        Block::Table(rows) => {
            let mut table = Table::new();
            table
                .load_style(presets::NOTHING)
                .set_content_arrangement(ContentArrangement::Dynamic)
                .set_width(TERMINAL_WIDTH);
            table.add_rows(rows.iter().map(|row| row.iter().map(|cell| plain(cell))));
            table
                .column_iter_mut()
                .skip(1)
                .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
            table.trim_fmt()
        }
    };
    joined(blocks, "\n\n", render)
}

pub fn markdown(blocks: &[Block]) -> String {
    let escape = |text: &String| -> String {
        let one = |c: char| match c {
            '\n' => " ".into(),
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '#' | '&' | '~' | '$' => {
                format!("\\{c}")
            }
            _ => String::from(c),
        };
        plain(text).chars().map(one).collect()
    };
    let line = |row: &Vec<String>| format!("| {} |", joined(row, " | ", escape));
    let render = |block: &Block| match block {
        Block::Heading(level, text) => format!("{} {}", "#".repeat(*level), escape(text)),
        Block::Notice(text) => format!("> **{}**", escape(text)),
        Block::Text(text) => escape(text),
        Block::List(items) => joined(items, "\n", |item| format!("- {}", escape(item))),
        Block::Table(rows) => format!(
            "{}\n|{}\n{}",
            line(&rows[0]),
            "---|".repeat(rows[0].len()),
            joined(&rows[1..], "\n", line)
        ),
        Block::Code(text) => {
            let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
            let fence = "`".repeat(longest.max(2) + 1);
            format!("{fence}diff\n{}\n{fence}", plain(text))
        }
    };
    joined(blocks, "\n\n", render) + "\n"
}

fn joined<T>(items: &[T], separator: &str, render: impl Fn(&T) -> String) -> String {
    items.iter().map(render).collect::<Vec<_>>().join(separator)
}
