//! Writes the paragraphs, tables and notes of a docx part as Markdown.

use std::collections::HashMap;

use super::numbering::ListNumbering;
use super::symbols::symbol_text;
use super::xml::{Element, attribute, child, children, property};
use crate::documents::table::markdown_table;

/// Styles may be based on each other in a loop.
const MAX_STYLE_DEPTH: usize = 16;
/// Word's own limit on the columns of a table.
const MAX_COLUMNS: usize = 63;

pub(super) struct ContentWriter<'a> {
    styles: HashMap<&'a str, Element<'a>>,
    numbering: ListNumbering<'a>,
    /// The URLs of the hyperlinks in the part that is being written, by id.
    pub links: HashMap<String, String>,
}

impl<'a> ContentWriter<'a> {
    pub fn new(styles: Element<'a>, numbering: ListNumbering<'a>) -> Self {
        let styles = children(styles, "style").filter_map(|style| Some((attribute(style, "styleId")?, style)));
        Self { styles: styles.collect(), numbering, links: HashMap::new() }
    }

    /// Returns each paragraph and table below `parent` that holds anything.
    pub fn blocks(&mut self, parent: Element) -> Vec<String> {
        let mut blocks = Vec::new();
        for element in parent.children().filter(|element| !is_left_out(*element)) {
            match element.tag_name().name() {
                "p" => blocks.extend(self.paragraph(element)),
                "tbl" => blocks.push(self.table(element)),
                _ => blocks.extend(self.blocks(element)),
            }
        }
        blocks
    }

    /// Returns the text of a header or a footer, or of each footnote, endnote or comment, after its label.
    pub fn notes(&mut self, root: Element) -> Vec<String> {
        let is_single = matches!(root.tag_name().name(), "hdr" | "ftr");
        let elements = if is_single { vec![root] } else { root.children().collect() };
        let write = |note: Element| {
            let label = match note.tag_name().name() {
                "hdr" => "[Header]".into(),
                "ftr" => "[Footer]".into(),
                kind => format!("{}:", note_label(kind, note)),
            };
            let author = attribute(note, "author").map(|author| format!(" ({author})")).unwrap_or_default();
            let text = self.blocks(note).join("\n");
            (!text.is_empty()).then(|| format!("{label}{author} {text}"))
        };
        elements.into_iter().filter_map(write).collect()
    }

    fn paragraph(&mut self, paragraph: Element) -> Option<String> {
        let text = self.inline_text(paragraph);
        let styles = self.styles_of(paragraph);
        let setting = |path: &[&'static str]| {
            let found = property(paragraph, path).or_else(|| styles.iter().find_map(|style| property(*style, path)));
            found.map(str::to_owned)
        };
        let number = |path: &[&'static str]| setting(path).and_then(|value| value.parse::<usize>().ok());
        let list_level = number(&["pPr", "numPr", "ilvl"]).unwrap_or_default();
        let is_deleted = child(paragraph, "pPr").and_then(|it| child(child(it, "rPr")?, "del")).is_some();
        let list = setting(&["pPr", "numPr", "numId"]).filter(|_| !is_deleted);
        let label = list.and_then(|list| self.numbering.next_label(&list, list_level));
        if text.trim().is_empty() {
            return None;
        }
        let style_name = setting(&["name"]).or_else(|| setting(&["pPr", "pStyle"])).unwrap_or_default().to_lowercase();
        let heading_level = match style_name.strip_prefix("heading") {
            Some(level) => level.trim().parse().ok(),
            None if style_name == "title" => Some(1),
            None => number(&["pPr", "outlineLvl"]).map(|level| level.saturating_add(1)),
        };
        let prefix = match heading_level {
            Some(level @ 1..=9) => "#".repeat(level.min(6)) + " ",
            _ if label.is_some() => "  ".repeat(list_level),
            _ => String::new(),
        };
        Some(format!("{prefix}{}{}", label.map(|label| label + " ").unwrap_or_default(), text.trim_end()))
    }

    /// Returns a paragraph's style, followed by the styles that it is based on.
    fn styles_of(&self, paragraph: Element) -> Vec<Element<'a>> {
        let own = property(paragraph, &["pPr", "pStyle"]).and_then(|id| self.styles.get(id).copied());
        let base = |style: &Element<'a>| self.styles.get(property(*style, &["basedOn"])?).copied();
        std::iter::successors(own, base).take(MAX_STYLE_DEPTH).collect()
    }

    fn inline_text(&mut self, parent: Element) -> String {
        let mut text = String::new();
        let mut is_in_struck_text = false;
        for element in parent.children().filter(|element| !is_left_out(*element)) {
            let piece: String = match element.tag_name().name() {
                "t" => element.text().unwrap_or_default().into(),
                "tab" | "ptab" => "\t".into(),
                "br" | "cr" => "\n".into(),
                "noBreakHyphen" => "-".into(),
                "sym" => symbol_text(element),
                "pPr" | "rPr" => continue,
                // A fraction of an equation, and its raised and lowered parts.
                "den" => format!("/({})", self.inline_text(element)),
                "num" => format!("({})", self.inline_text(element)),
                "sup" => format!("^({})", self.inline_text(element)),
                "sub" => format!("_({})", self.inline_text(element)),
                "rad" => format!("√({})", self.inline_text(element)),
                "r" if property(element, &["rPr", "vertAlign"]) == Some("superscript")
                    && child(element, "t").is_some() =>
                {
                    format!("^({})", self.inline_text(element))
                }
                "hyperlink" => self.hyperlink(element),
                "footnoteReference" => note_label("footnote", element),
                "endnoteReference" => note_label("endnote", element),
                "commentReference" => note_label("comment", element),
                "txbxContent" => format!("\n{}\n", self.blocks(element).join("\n")),
                "pic" => picture_note(element),
                _ => self.inline_text(element),
            };
            if !piece.is_empty() && is_struck(element) != is_in_struck_text {
                is_in_struck_text = !is_in_struck_text;
                text += "~~";
            }
            text += &piece;
        }
        if is_in_struck_text {
            text += "~~";
        }
        text
    }

    fn hyperlink(&mut self, element: Element) -> String {
        let text = self.inline_text(element);
        match attribute(element, "id").and_then(|id| self.links.get(id)) {
            Some(url) => format!("[{text}]({url})"),
            None => text,
        }
    }

    fn table(&mut self, table: Element) -> String {
        let columns = |element: Element, path: &[&'static str]| {
            property(element, path).and_then(|count| count.parse::<usize>().ok()).map(|count| count.min(MAX_COLUMNS))
        };
        let mut rows = Vec::new();
        for row in nearest(table, "tr") {
            if child(row, "trPr").and_then(|properties| child(properties, "del")).is_some() {
                continue;
            }
            let mut cells = vec![String::new(); columns(row, &["trPr", "gridBefore"]).unwrap_or_default()];
            for cell in nearest(row, "tc") {
                cells.push(self.blocks(cell).join("\n"));
                let span = columns(cell, &["tcPr", "gridSpan"]).unwrap_or(1);
                cells.resize(cells.len() + span.saturating_sub(1), String::new());
            }
            rows.push(cells);
        }
        markdown_table(&rows)
    }
}

/// Deleted text is left out, and so is the copy of a drawing that is there for older programs.
fn is_left_out(element: Element) -> bool {
    matches!(element.tag_name().name(), "del" | "moveFrom" | "Fallback")
}

fn is_struck(run: Element) -> bool {
    let line = |name: &'static str| child(child(run, "rPr")?, name);
    let mut lines = [line("strike"), line("dstrike")].into_iter().flatten();
    lines.any(|line| !matches!(attribute(line, "val"), Some("0" | "false" | "off")))
}

/// Returns the outermost elements of this name below `parent`. A content control may be wrapped around a row or a cell.
fn nearest<'a>(parent: Element<'a>, name: &str) -> Vec<Element<'a>> {
    let search = |it: Element<'a>| if it.tag_name().name() == name { vec![it] } else { nearest(it, name) };
    parent.children().flat_map(search).collect()
}

fn note_label(kind: &str, element: Element) -> String {
    format!("[^{kind}{}]", attribute(element, "id").unwrap_or_default())
}

fn picture_note(picture: Element) -> String {
    let frame = picture.ancestors().find_map(|ancestor| child(ancestor, "docPr"));
    match frame.and_then(|frame| attribute(frame, "descr")).filter(|text| !text.is_empty()) {
        Some(description) => format!("[Picture: {description}]"),
        None => "[Picture]".into(),
    }
}
