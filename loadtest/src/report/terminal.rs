//! The report as plain text.

use comfy_table::{CellAlignment, presets};

use super::content::{self, Table};
use crate::{base::text::printable, results::Results};

pub fn terminal(results: &Results) -> String {
    let mut paragraphs = vec![format!("{}\n{}", printable(&results.label), content::method(results))];
    paragraphs.extend(content::tables(results).iter().map(table));
    let warnings: Vec<_> = content::warnings(results).iter().map(|it| format!("Warning: {it}")).collect();
    paragraphs.extend((!warnings.is_empty()).then(|| warnings.join("\n")));
    paragraphs.extend(results.capacity.as_ref().map(content::capacity));
    paragraphs.push(content::verdict(results).join("\n"));
    paragraphs.join("\n\n") + "\n\n"
}

fn table(content: &Table) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(content.columns.iter().map(|column| column.heading)).add_rows(&content.rows);
    for (column, content) in table.column_iter_mut().zip(&content.columns) {
        column.set_padding((2, 0));
        column.set_cell_alignment(if content.is_number { CellAlignment::Right } else { CellAlignment::Left });
    }
    format!("{}\n{}", content.title, table.trim_fmt())
}
