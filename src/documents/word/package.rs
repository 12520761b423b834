//! Finds the parts of a docx archive: the body, its styles and lists, and the notes around it.

use std::collections::HashMap;
use std::io::{Cursor, Read};

use encoding_rs::UTF_8;
use roxmltree::Document;
use zip::ZipArchive;

use super::content::ContentWriter;
use super::numbering::ListNumbering;
use super::xml::{attribute, children};
use crate::documents::conversion::{ConversionError, ConversionResult};
use crate::documents::text_buffer::TextBuffer;

/// The parts whose text follows the body, in their order.
const SIDE_PARTS: [&str; 5] = ["footnotes", "endnotes", "comments", "header", "footer"];
/// Stands in for a part that a document does not have.
const EMPTY_PART: &str = "<empty/>";

struct Package<'a>(ZipArchive<Cursor<&'a [u8]>>);

/// A link from a part to another part, or to a URL.
struct Relationship {
    id: String,
    /// The last segment of the relationship's type, such as `styles`.
    kind: String,
    target: String,
}

pub(in crate::documents) fn convert(archive: ZipArchive<Cursor<&[u8]>>, text: &mut TextBuffer) -> ConversionResult<()> {
    let mut package = Package(archive);
    let body_path = package.related_parts("", "officeDocument")?.pop().unwrap_or_else(|| "word/document.xml".into());
    let styles = package.read_related(&body_path, "styles")?;
    let styles = parse(&styles)?;
    let numbering = package.read_related(&body_path, "numbering")?;
    let numbering = parse(&numbering)?;
    let mut writer = ContentWriter::new(styles.root_element(), ListNumbering::new(numbering.root_element()));

    let body = package.read(&body_path)?.unwrap_or_else(|| EMPTY_PART.into());
    let body = parse(&body)?;
    if body.root_element().tag_name().name() != "document" {
        return Err(ConversionError::invalid("it is an archive, but holds no Word document or spreadsheet"));
    }
    writer.links = package.links(&body_path)?;
    let mut blocks = writer.blocks(body.root_element());
    let body_length = blocks.len();
    for kind in SIDE_PARTS {
        for path in package.related_parts(&body_path, kind)? {
            let Some(part) = package.read(&path)? else { continue };
            writer.links = package.links(&path)?;
            for note in writer.notes(parse(&part)?.root_element()) {
                // Each section of a document may repeat the same header.
                if !matches!(kind, "header" | "footer") || !blocks[body_length..].contains(&note) {
                    blocks.push(note);
                }
            }
        }
    }
    if !blocks.is_empty() {
        text.push_line(&blocks.join("\n\n"));
    }
    Ok(())
}

/// The parser refuses a DTD, and with it all entities.
fn parse(xml: &str) -> ConversionResult<Document<'_>> {
    Document::parse(xml).map_err(ConversionError::damaged)
}

impl Package<'_> {
    /// Returns `None` if there is no such part.
    fn read(&mut self, path: &str) -> ConversionResult<Option<String>> {
        let Some(index) = self.0.index_for_name(path) else { return Ok(None) };
        let mut bytes = Vec::new();
        let mut entry = self.0.by_index(index).map_err(ConversionError::damaged)?;
        let stated_size = entry.size();
        entry.by_ref().take(stated_size).read_to_end(&mut bytes).map_err(ConversionError::damaged)?;
        // Reading on to the end makes the archive compare its checksum.
        if entry.read(&mut [0]).map_err(ConversionError::damaged)? > 0 {
            return Err(ConversionError::damaged(format!("{path} is larger than the archive says")));
        }
        Ok(Some(UTF_8.decode(&bytes).0.into_owned()))
    }

    fn read_related(&mut self, from: &str, kind: &str) -> ConversionResult<String> {
        let Some(path) = self.related_parts(from, kind)?.pop() else { return Ok(EMPTY_PART.into()) };
        Ok(self.read(&path)?.unwrap_or_else(|| EMPTY_PART.into()))
    }

    /// Returns the paths of the parts of one kind that the part at `from` links to. The empty path is the package.
    fn related_parts(&mut self, from: &str, kind: &str) -> ConversionResult<Vec<String>> {
        let to_path = |Relationship { target, .. }| match target.strip_prefix('/') {
            Some(absolute) => absolute.to_owned(),
            None => format!("{}{target}", folder_of(from)),
        };
        Ok(self.relationships(from)?.into_iter().filter(|link| link.kind == kind).map(to_path).collect())
    }

    /// Returns the URLs of a part's hyperlinks, by id.
    fn links(&mut self, from: &str) -> ConversionResult<HashMap<String, String>> {
        let hyperlinks = self.relationships(from)?.into_iter().filter(|link| link.kind == "hyperlink");
        Ok(hyperlinks.map(|link| (link.id, link.target)).collect())
    }

    fn relationships(&mut self, from: &str) -> ConversionResult<Vec<Relationship>> {
        let (folder, name) = from.split_at(folder_of(from).len());
        let Some(xml) = self.read(&format!("{folder}_rels/{name}.rels"))? else { return Ok(Vec::new()) };
        let document = parse(&xml)?;
        let relationships = children(document.root_element(), "Relationship").filter_map(|element| {
            Some(Relationship {
                id: attribute(element, "Id")?.into(),
                kind: attribute(element, "Type")?.rsplit('/').next()?.into(),
                target: attribute(element, "Target")?.into(),
            })
        });
        Ok(relationships.collect())
    }
}

/// Returns the path up to and with its last slash.
fn folder_of(path: &str) -> &str {
    path.trim_end_matches(|character| character != '/')
}
