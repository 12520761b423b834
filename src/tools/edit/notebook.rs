//! Finds and rewrites the sources of a notebook's cells, and leaves every other byte of the file as it was.
//!
//! `read_file` shows a cell's source as plain text, so that is what a model quotes, while the file holds it as JSON.

use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::documents::MultilineText;

#[derive(Deserialize)]
struct RawNotebook<'a> {
    #[serde(borrow)]
    cells: Vec<RawCell<'a>>,
}

#[derive(Deserialize)]
struct RawCell<'a> {
    #[serde(borrow)]
    source: Option<&'a RawValue>,
}

pub(super) struct CellSource {
    /// The first cell is number 1.
    pub number: usize,
    pub text: String,
    /// Where the source's JSON is in the file.
    span: Range<usize>,
}

/// Returns `None` if the file is not a valid notebook.
pub(super) fn cell_sources(file: &str) -> Option<Vec<CellSource>> {
    let notebook: RawNotebook = serde_json::from_str(file).ok()?;
    let mut sources = Vec::new();
    for (cell, number) in notebook.cells.into_iter().zip(1..) {
        let Some(json) = cell.source.map(RawValue::get) else { continue };
        let start = json.as_ptr().addr() - file.as_ptr().addr();
        let text = serde_json::from_str::<MultilineText>(json).ok()?.joined();
        sources.push(CellSource { number, text, span: start..start + json.len() });
    }
    Some(sources)
}

/// Returns the file with the text of each of `cells` in the place of that cell's source.
pub(super) fn with_sources(file: &str, cells: &[CellSource]) -> String {
    let mut result = String::new();
    let mut copied = 0;
    for cell in cells {
        result.extend([&file[copied..cell.span.start], &encode_like(&file[cell.span.clone()], &cell.text)]);
        copied = cell.span.end;
    }
    result + &file[copied..]
}

/// Encodes `text` in the form and with the indentation of `old_json`, so that a diff shows only the changed lines.
fn encode_like(old_json: &str, text: &str) -> String {
    let Some(items) = old_json.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else {
        return Value::from(text).to_string();
    };
    if text.is_empty() {
        return "[]".into();
    }
    let before_item = &items[..items.len() - items.trim_start().len()];
    let before_end = &items[items.trim_end().len()..];
    let lines: Vec<_> = text.split_inclusive('\n').map(|line| format!("{before_item}{}", Value::from(line))).collect();
    format!("[{}{before_end}]", lines.join(","))
}
