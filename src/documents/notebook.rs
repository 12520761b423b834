//! Converts a Jupyter notebook to its cells, each followed by its outputs.

use std::collections::BTreeMap;

use encoding_rs::UTF_8;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::conversion::{ConversionError, ConversionResult};
use super::text_buffer::TextBuffer;

/// The forms of an output that are shown, best first.
const TEXT_TYPES: [&str; 4] = ["text/markdown", "text/plain", "text/latex", "text/html"];

#[derive(Deserialize)]
struct Notebook {
    cells: Vec<NotebookCell>,
}

#[derive(Deserialize)]
struct NotebookCell {
    cell_type: String,
    source: Option<MultilineText>,
    outputs: Option<Vec<CellOutput>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CellOutput {
    text: Option<MultilineText>,
    /// The forms of a result, by media type.
    data: BTreeMap<String, Box<RawValue>>,
    ename: Option<String>,
    evalue: String,
    traceback: Vec<String>,
}

/// A notebook holds text either whole, or as lines that keep their line feeds.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum MultilineText {
    Whole(String),
    Lines(Vec<String>),
}

impl MultilineText {
    pub fn joined(self) -> String {
        match self {
            Self::Whole(text) => text,
            Self::Lines(lines) => lines.concat(),
        }
    }
}

pub(super) fn convert(bytes: &[u8], text: &mut TextBuffer) -> ConversionResult<()> {
    let notebook: Notebook = serde_json::from_str(&UTF_8.decode(bytes).0).map_err(ConversionError::damaged)?;
    for (cell, number) in notebook.cells.into_iter().zip(1..) {
        text.push_line(&format!("[Cell {number}: {}]", cell.cell_type));
        let source = cell.source.map(MultilineText::joined).unwrap_or_default();
        source.lines().for_each(|line| text.push_line(line));
        let outputs = cell.outputs.unwrap_or_default();
        if !outputs.is_empty() {
            text.push_line(&format!("[Output of cell {number}]"));
        }
        for output in outputs {
            without_escapes(&output_text(output)).lines().for_each(|line| text.push_line(line));
        }
    }
    Ok(())
}

fn output_text(output: CellOutput) -> String {
    if let Some(name) = output.ename {
        let summary = format!("{name}: {}", output.evalue);
        let traceback = without_escapes(&output.traceback.join("\n"));
        return if traceback.contains(&summary) { traceback } else { format!("{summary}\n{traceback}") };
    }
    let best_form = TEXT_TYPES.iter().find_map(|name| serde_json::from_str(output.data.get(*name)?.get()).ok());
    let mut parts = Vec::from_iter(output.text.or(best_form).map(MultilineText::joined));
    let is_left_out = |name: &&String| parts.is_empty() || name.starts_with("image/");
    let notes: Vec<_> = output.data.keys().filter(is_left_out).map(|name| format!("[{name} is not shown]")).collect();
    parts.extend(notes);
    parts.join("\n")
}

/// Drops a terminal's colours, and the frames of a progress bar that a carriage return drew over.
fn without_escapes(text: &str) -> String {
    let mut printer = PlainPrinter::default();
    vte::Parser::new().advance(&mut printer, text.as_bytes());
    let lines = printer.0.lines().map(|line| line.rsplit('\r').find(|frame| !frame.is_empty()).unwrap_or_default());
    lines.collect::<Vec<_>>().join("\n")
}

#[derive(Default)]
struct PlainPrinter(String);

impl vte::Perform for PlainPrinter {
    fn print(&mut self, character: char) {
        self.0.push(character);
    }

    fn execute(&mut self, byte: u8) {
        if b"\n\r\t".contains(&byte) {
            self.0.push(byte.into());
        }
    }
}
