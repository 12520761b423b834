//! Builds small documents.

use std::io::{Cursor, Write};

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

/// Returns the content of a PDF page that shows these lines.
pub fn text_page(lines: &[&str]) -> String {
    let shown: String = lines.iter().map(|line| format!("({line}) ' ")).collect();
    format!("BT /F 12 Tf 14 TL 20 180 Td {shown}ET")
}

/// Returns a PDF with one page of 200 by 200 points for each content.
pub fn pdf(contents: &[String]) -> Vec<u8> {
    let streams: Vec<_> = contents.iter().map(|content| pdf_stream("", content)).collect();
    pdf_of_streams(&streams, &[])
}

pub fn pdf_stream(keys: &str, content: &str) -> String {
    format!("<<{keys}/Length {}>>\nstream\n{content}\nendstream", content.len())
}

/// Returns a PDF that takes years to draw: each of its forms draws the next one ten times.
pub fn endless_pdf() -> Vec<u8> {
    let form = |next| pdf_stream("/Subtype/Form/BBox[0 0 200 200]", &format!("/X{next} Do ").repeat(10));
    pdf_of_streams(&[pdf_stream("", "/X0 Do")], &(1..=15).map(form).collect::<Vec<_>>())
}

/// The pages can draw the `forms`, as `/X0` and so on.
pub fn pdf_of_streams(pages: &[String], forms: &[String]) -> Vec<u8> {
    let first_page = 3 + forms.len();
    let kids: String = (0..pages.len()).map(|index| format!("{} 0 R ", first_page + 2 * index)).collect();
    let names: String = (0..forms.len()).map(|index| format!("/X{index} {} 0 R", 3 + index)).collect();
    let resources = format!("<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>/XObject<<{names}>>>>");
    let mut objects = vec![
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        format!("<</Type/Pages/Count {}/Kids[{kids}]/MediaBox[0 0 200 200]>>", pages.len()),
    ];
    objects.extend_from_slice(forms);
    for stream in pages {
        objects.push(format!("<</Type/Page/Parent 2 0 R/Resources{resources}/Contents {} 0 R>>", objects.len() + 2));
        objects.push(stream.clone());
    }
    let size = objects.len() + 1;
    let mut body = "%PDF-1.4\n".to_owned();
    let mut table = format!("xref\n0 {size}\n0000000000 65535 f \n");
    for (object, number) in objects.iter().zip(1..) {
        table += &format!("{:010} 00000 n \n", body.len());
        body += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!("{body}{table}trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{}\n%%EOF\n", body.len()).into()
}

pub fn archive(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in entries {
        writer.start_file(*name, SimpleFileOptions::default()).unwrap();
        writer.write_all(content.as_bytes()).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// Returns the relationships of a part, from their kinds and targets. Their ids are `r1`, `r2` and so on.
pub fn relationships(links: &[(&str, &str)]) -> String {
    let base = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let elements = links.iter().zip(1..).map(|((kind, target), number)| {
        format!(r#"<Relationship Id="r{number}" Type="{base}/{kind}" Target="{target}"/>"#)
    });
    format!("<Relationships>{}</Relationships>", elements.collect::<String>())
}

/// Returns a part of a Word document.
pub fn word_part(root: &str, content: &str) -> String {
    format!(r#"<{root} xmlns="http://schemas.openxmlformats.org/wordprocessingml/2006/main">{content}</{root}>"#)
}

pub fn docx(body: &str) -> Vec<u8> {
    archive(&[("word/document.xml", &word_part("document", body))])
}
