//! Rewrites tables into the one shape that Markdown has: a header row, and rows with one cell for each column.

use dom_query::Selection;

/// HTML's own limit on `colspan`, which here also bounds `rowspan`.
const MAX_SPAN: usize = 1_000;
/// A table that holds any of these lays out a page, or would not survive with each cell on one line.
const BLOCK_CONTENT: &str = "table, pre, h1, h2, h3";

pub(super) fn make_rectangular(content: &Selection) {
    // A table is judged before the tables in it are rewritten.
    let tables: Vec<_> = content.select("table").iter().collect();
    let (layouts, grids): (Vec<_>, Vec<_>) = tables.into_iter().partition(|table| table.select(BLOCK_CONTENT).exists());
    for table in grids {
        table.replace_with_html(format!("<table>{}</table>", grid_html(&table)));
    }
    for table in layouts {
        let sections = table.children();
        let rows = sections.children();
        let cells = rows.filter("tr").children();
        for parts in [cells, rows.filter("tr"), sections, table] {
            parts.rename("div");
        }
    }
}

/// A cell that spans rows is repeated in each, so that a row reads by itself. One that spans columns fills the first.
fn grid_html(table: &Selection) -> String {
    let rows = table.select("tr");
    let mut grid: Vec<Vec<Option<String>>> = vec![Vec::new(); rows.length()];
    for (row_index, row) in rows.iter().enumerate() {
        let mut column = 0;
        for cell in row.children().filter("td, th").iter() {
            while grid[row_index].get(column).is_some_and(Option::is_some) {
                column += 1;
            }
            let span = |name| cell.attr(name).and_then(|it| it.trim().parse().ok()).unwrap_or(1).clamp(1, MAX_SPAN);
            let end = column + span("colspan");
            for slots in grid[row_index..].iter_mut().take(span("rowspan")) {
                slots.resize(slots.len().max(end), None);
                slots[column..end].fill(Some(String::new()));
                slots[column] = Some(cell.inner_html().to_string());
            }
            column = end;
        }
    }
    let mut html = table.select("caption").html().to_string();
    for (row_index, slots) in grid.into_iter().filter(|slots| !slots.is_empty()).enumerate() {
        let tag = if row_index == 0 { "th" } else { "td" };
        html += "<tr>";
        html.extend(slots.into_iter().map(|slot| format!("<{tag}>{}</{tag}>", slot.unwrap_or_default())));
        html += "</tr>";
    }
    html
}
