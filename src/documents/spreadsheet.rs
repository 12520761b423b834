//! Converts an xlsx workbook, with one line for each row that holds anything.
//!
//! Cells are streamed, so the first rows of a large sheet come quickly, and a sparse sheet costs only its cells.

use std::io::Cursor;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};

use super::conversion::{ConversionError, ConversionResult};
use super::page_ranges::PageRanges;
use super::table::escape_cell;
use super::text_buffer::TextBuffer;
use crate::text::pluralize;

/// After more empty cells than this, the next cell is given with its address.
const MAX_EMPTY_CELLS: u32 = 3;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

pub(super) fn convert(bytes: &[u8], chosen: Option<&PageRanges>, text: &mut TextBuffer) -> ConversionResult<()> {
    let mut workbook = Workbook::new(Cursor::new(bytes)).map_err(ConversionError::damaged)?;
    let sheets = workbook.sheets_metadata().to_vec();
    let numbers = PageRanges::choose(chosen, sheets.len())
        .ok_or_else(|| ConversionError::invalid(format!("it has only {}", pluralize(sheets.len(), "sheet"))))?;
    if chosen.is_none() && sheets.len() > 1 {
        let names: Vec<_> = sheets.iter().zip(1..).map(|(sheet, number)| format!("{number} {}", sheet.name)).collect();
        text.push_line(&format!("[Sheets: {}]", names.join(", ")));
    }
    for number in numbers {
        if text.is_full() {
            break;
        }
        let sheet = &sheets[number - 1];
        let hidden = if sheet.visible == SheetVisible::Visible { "" } else { " (hidden)" };
        text.push_line(&format!("[Sheet {number} of {}: {}{hidden}]", sheets.len(), sheet.name));
        if sheet.typ == SheetType::WorkSheet {
            write_rows(&mut workbook, &sheet.name, text)?;
        }
    }
    Ok(())
}

/// Writes each row as the address of its first cell, and then its cells, as in `B2: pears | 12`.
fn write_rows(workbook: &mut Workbook, sheet: &str, text: &mut TextBuffer) -> ConversionResult<()> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(ConversionError::damaged)?;
    let mut line = String::new();
    let mut last_row = 0;
    let mut last_column = 0;
    while let Some(cell) = cells.next_cell_with_formula().map_err(ConversionError::damaged)? {
        let content = cell_text(&cell.value, cell.formula.as_deref());
        if content.is_empty() {
            continue;
        }
        let (row, column) = cell.pos;
        if row != last_row && !line.is_empty() {
            text.push_line(&std::mem::take(&mut line));
            if text.is_full() {
                return Ok(());
            }
        }
        let address = || format!("{}{}: ", column_name(column), u64::from(row) + 1);
        line += &match column.checked_sub(last_column) {
            _ if line.is_empty() => address(),
            Some(step) if (1..=MAX_EMPTY_CELLS + 1).contains(&step) => " |".repeat(step as usize) + " ",
            _ => format!(" | {}", address()),
        };
        line += &escape_cell(&content);
        last_row = row;
        last_column = column;
    }
    if !line.is_empty() {
        text.push_line(&line);
    }
    Ok(())
}

/// A workbook that a program wrote often has formulas whose values were never computed.
fn cell_text(value: &DataRef, formula: Option<&str>) -> String {
    let value = match value {
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => number_text(*number),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
        DataRef::SharedString(text) => (*text).into(),
        DataRef::Bool(value) => value.to_string().to_uppercase(),
        DataRef::DateTime(time) => time_text(time),
        DataRef::Error(error) => error.to_string(),
        DataRef::Empty => String::new(),
    };
    match formula.filter(|formula| !formula.is_empty()) {
        Some(formula) if value.is_empty() => format!("={formula}"),
        Some(formula) => format!("{value} (={formula})"),
        None => value,
    }
}

/// Rounds to the 15 digits that a spreadsheet shows, so that 0.1 + 0.2 reads as 0.3.
fn number_text(number: f64) -> String {
    let rounded: f64 = if number.fract() == 0.0 { number } else { format!("{number:.14e}").parse().unwrap_or(number) };
    if rounded == 0.0 || (1e-9..1e21).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

fn time_text(time: &ExcelDateTime) -> String {
    let days = time.as_f64();
    if time.is_duration() || days < 1.0 {
        let seconds = (days.abs() * 86_400.0).round() as u64;
        let sign = if days < 0.0 { "-" } else { "" };
        return format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    if days.fract() == 0.0 { date } else { format!("{date} {hour:02}:{minute:02}:{second:02}") }
}

/// Column 0 is `A`, and column 26 is `AA`.
fn column_name(column: u32) -> String {
    let mut name = (column / 26).checked_sub(1).map_or_else(String::new, column_name);
    name.push(char::from(b'A' + (column % 26) as u8));
    name
}
