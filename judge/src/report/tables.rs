//! The shapes that the report's tables take.

use super::cells::CellSummary;
use super::render::Block::{self, Table};

pub type Line<'a> = (&'a str, &'a dyn Fn(&CellSummary) -> String);

/// A column for each cell.
pub fn by_cell(cells: &[CellSummary], lines: &[Line]) -> Block {
    let row = |(label, show): &Line| {
        std::iter::once(label.to_string()).chain(cells.iter().map(show)).collect()
    };
    Table(
        std::iter::once(row(&("", &|cell| cell.cell.clone())))
            .chain(lines.iter().map(row))
            .collect(),
    )
}

pub fn listed(items: impl IntoIterator<Item = String>, none: &str) -> String {
    Some(items.into_iter().collect::<Vec<_>>().join(", "))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| none.into())
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Block {
    Table(std::iter::once(header.map(String::from)).chain(rows).map(Vec::from).collect())
}
