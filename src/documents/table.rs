//! Writes tables as Markdown.

/// Returns a cell's text on one line, with nothing in it that would end the cell.
pub(super) fn escape_cell(text: &str) -> String {
    let lines: Vec<_> = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()).collect();
    lines.join("<br>").replace('|', "\\|")
}

/// The first row becomes the header, since a Markdown table must have one.
pub(super) fn markdown_table(rows: &[Vec<String>]) -> String {
    let width = rows.iter().map(Vec::len).max().unwrap_or_default();
    let mut lines = Vec::new();
    for row in rows {
        let cells = (0..width).map(|column| row.get(column).map_or_else(String::new, |cell| escape_cell(cell)));
        lines.push(format!("| {} |", cells.collect::<Vec<_>>().join(" | ")));
        if lines.len() == 1 {
            lines.push(format!("|{}", " --- |".repeat(width)));
        }
    }
    lines.join("\n")
}
