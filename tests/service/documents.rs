//! `read_file` on PDFs, spreadsheets, Word documents and notebooks, sound or not, and `edit_file` on notebooks.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::samples::*;
use crate::support::*;

const NOTEBOOK: &str = r##"{
 "cells": [
  {"cell_type": "markdown", "source": "# Café"},
  {
   "cell_type": "code",
   "outputs": [
    {"output_type": "stream", "text": ["10%\r100%\n", "hi\n"]},
    {"output_type": "display_data", "data": {"image/png": "AAAA", "text/plain": ["<Figure>"]}},
    {"output_type": "error", "ename": "KeyError", "evalue": "1", "traceback": ["\u001b[31mKeyError\u001b[0m: 1"]}
   ],
   "source": [
    "x = 1\n",
    "print(\"hi\")"
   ]
  },
  {"cell_type": "code", "outputs": [], "source": ["x = 1"]}
 ],
 "nbformat": 4
}
"##;

fn site_with(files: &[(&str, &[u8])]) -> Site {
    let mut site = Site::new();
    site.host_workspace().auto_approve().agent(json!({"sandbox": {"shell": false}}));
    site.agent(json!({"model": {"provider": "scripted", "script": "script.json", "vision": false}}));
    for (name, content) in files {
        site.write(&format!("workspace/{name}"), content);
    }
    site
}

fn read(args: Value) -> Value {
    call("read_file", args)
}

/// Returns the lines of a result without their numbers.
#[track_caller]
fn shown(result: &Value) -> Vec<&str> {
    assert_eq!(result["status"], "ok", "{result}");
    text(&result["content"]).lines().map(|line| line.split_once('\t').map_or(line, |(_, rest)| rest)).collect()
}

#[test]
fn a_pdf_is_read_by_page_whatever_its_name() {
    let file = pdf(&[text_page(&["One a", "One b"]), text_page(&["Two"]), String::new(), "0 0 9 9 re f".into()]);
    let pages = |pages: &str| read(json!({"file_path": "A.PDF", "pages": pages}));
    let [whole, middle, scattered, past, backwards, not_paged] = results_of(
        &mut site_with(&[("A.PDF", &file), ("download", &file), ("a.txt", b"a")]),
        [
            read_file("download"),
            pages("2-3"),
            pages("4-, 2"),
            pages("5"),
            pages("3-2"),
            read(json!({"file_path": "a.txt", "pages": 1})),
        ],
    );
    let blank = "[Page 3 of 4 is blank.]";
    let scan = "[Page 4 of 4 has no text to extract. It may be a scan.]";
    assert_eq!(shown(&whole), ["[Page 1 of 4]", "One a", "One b", "[Page 2 of 4]", "Two", blank, scan]);
    assert_eq!(shown(&middle), ["[Page 2 of 4]", "Two", blank]);
    assert_eq!(shown(&scattered), ["[Page 2 of 4]", "Two", scan]);
    assert_failed(&past, "invalid_arguments", "it has only 4 pages");
    assert_failed(&backwards, "invalid_arguments", "pages must be like");
    assert_failed(&not_paged, "invalid_arguments", "is not read in pages");
}

#[test]
fn a_pdf_that_is_cut_short_says_so() {
    let whole = pdf(&[text_page(&["One"])]);
    let padded = [&whole[..], b"\r\n\0\0"].concat();
    let cut_update = [&whole[..], b"9 0 obj\n<<"].concat();
    let cut = &whole[..whole.len() - "%%EOF\n".len()];
    let mut site = site_with(&[("padded.pdf", &padded[..]), ("update.pdf", &cut_update[..]), ("cut.pdf", cut)]);
    let [padded, cut_update, cut] = results_of(&mut site, ["padded.pdf", "update.pdf", "cut.pdf"].map(read_file));
    assert_eq!(shown(&padded), ["[Page 1 of 1]", "One"]);
    for result in [cut_update, cut] {
        assert_contains(shown(&result)[0], "The file is cut short");
        assert_eq!(shown(&result)[1..], ["[Page 1 of 1]", "One"]);
    }
}

#[test]
fn spaces_and_exponents_follow_from_where_glyphs_are() {
    let content = "BT /F 12 Tf 20 100 Td [(Ke) 40 (rn) -300 (10)] TJ /F 8 Tf 5 Ts (6) Tj ET \
                   BT /F 12 Tf 0 Ts 2 Tr 0 1 -1 0 150 20 Tm [(Turned) -2000 (outline)] TJ ET";
    let [result] = results_of(&mut site_with(&[("a.pdf", &pdf(&[content.into()]))]), [read_file("a.pdf")]);
    assert_eq!(shown(&result), ["[Page 1 of 1]", "Kern 10^6", "", "Turned   outline"]);
}

#[test]
fn the_notes_lead_through_a_long_pdf() {
    let file = pdf(&[text_page(&["a", "b", "c"]), text_page(&["d"]), text_page(&["e"]), text_page(&["f"])]);
    let [start, rest_of_page, next_pages] = results_of(
        &mut site_with(&[("a.pdf", &file)]),
        [
            read(json!({"file_path": "a.pdf", "limit": 3})),
            read(json!({"file_path": "a.pdf", "limit": 3, "offset": 3})),
            read(json!({"file_path": "a.pdf", "limit": 3, "pages": "3-4"})),
        ],
    );
    assert_eq!(shown(&start), ["[Page 1 of 4]", "a", "b", "[There is more. Continue with offset=3.]"]);
    let note = r#"[There is more. Continue with pages="3-4" and no offset.]"#;
    assert_eq!(shown(&rest_of_page), ["c", "[Page 2 of 4]", "d", note]);
    assert_eq!(shown(&next_pages), ["[Page 3 of 4]", "e", r#"[There is more. Continue with pages="4".]"#]);
}

#[test]
fn a_model_that_sees_is_shown_scans_and_the_pages_that_it_names() {
    let mut pages = vec![text_page(&["Words"]); 6];
    // The left half of this page is one red pixel.
    pages[3] = "q 100 0 0 200 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /RGB /F /AHx ID ff0000> EI Q".into();
    let model = Model::new();
    let mut site = site_with(&[("a.pdf", &pdf(&pages))]);
    let server = site.model(&model).start();
    let pictures = |request: &Request| -> Vec<_> {
        let parts = list(&request.body["messages"]).iter().filter_map(|it| it["content"].as_array()).flatten();
        let data = parts.filter_map(|part| part["image_url"]["url"].as_str()?.split_once(','));
        data.map(|(_, data)| image::load_from_memory(&BASE64_STANDARD.decode(data).unwrap()).unwrap()).collect()
    };
    server.begin("Read.");
    model.request().call("read_file", json!({"file_path": "a.pdf"}));
    let request = model.request();
    assert_contains(&request.body.to_string(), "[Page 4 is shown in the next picture.]");
    let [scan] = pictures(&request).try_into().unwrap();
    let scan = scan.into_rgb8();
    assert_eq!([scan[(300, 700)].0, scan[(1200, 700)].0], [[255, 0, 0], [255, 255, 255]]);

    request.call("read_file", json!({"file_path": "a.pdf", "pages": "2"}));
    let [_, words] = pictures(&model.request()).try_into().unwrap();
    assert!(words.into_luma8().pixels().any(|pixel| pixel.0 == [0]));
}

#[test]
fn a_spreadsheet_shows_addresses_dates_and_formulas() {
    let word = |at: &str, text: &str| format!(r#"<c r="{at}" t="inlineStr"><is><t>{text}</t></is></c>"#);
    let sheet = |rows: &str| format!("<worksheet><sheetData>{rows}</sheetData></worksheet>");
    let first = sheet(&format!(
        r#"<row r="1">{}{}</row>
        <row r="3"><c r="B3" s="1"><v>45351</v></c><c r="C3"><f>0.1+0.2</f><v>0.30000000000000004</v></c>
        <c r="D3"><f>C3*2</f></c></row><row r="1048576">{}{}</row>"#,
        word("A1", "a|b"),
        word("C1", "two\nlines"),
        word("A1048576", "near"),
        word("XFD1048576", "far"),
    ));
    let file = archive(&[
        ("_rels/.rels", &relationships(&[("officeDocument", "xl/workbook.xml")])),
        (
            "xl/workbook.xml",
            r#"<workbook xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships"><sheets>
            <sheet name="Sales" r:id="r1"/><sheet name="Old" state="hidden" r:id="r2"/></sheets></workbook>"#,
        ),
        (
            "xl/_rels/workbook.xml.rels",
            &relationships(&[("worksheet", "worksheets/a.xml"), ("worksheet", "worksheets/b.xml")]),
        ),
        ("xl/styles.xml", r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>"#),
        ("xl/worksheets/a.xml", &first),
        ("xl/worksheets/b.xml", &sheet(r#"<row r="2"><c r="AA2" t="b"><v>1</v></c></row>"#)),
    ]);
    let [whole, second, part] = results_of(
        &mut site_with(&[("a.Xlsx", &file)]),
        [
            read_file("a.Xlsx"),
            read(json!({"file_path": "a.Xlsx", "pages": "2"})),
            read(json!({"file_path": "a.Xlsx", "offset": 2, "limit": 1})),
        ],
    );
    let expected = [
        "[Sheets: 1 Sales, 2 Old]",
        "[Sheet 1 of 2: Sales]",
        r"A1: a\|b | | two<br>lines",
        "B3: 2024-02-29 | 0.3 (=0.1+0.2) | =C3*2",
        "A1048576: near | XFD1048576: far",
        "[Sheet 2 of 2: Old (hidden)]",
        "AA2: TRUE",
    ];
    assert_eq!(shown(&whole), expected);
    assert_eq!(shown(&second), expected[5..]);
    assert_eq!(shown(&part), [expected[2], "[There is more. Continue with offset=3.]"]);
}

#[test]
fn a_word_document_keeps_its_structure_and_its_accepted_text() {
    let run = |text: &str| format!("<r><t>{text}</t></r>");
    let item = |level: u8, text: &str| {
        format!(r#"<p><pPr><numPr><ilvl val="{level}"/><numId val="7"/></numPr></pPr>{}</p>"#, run(text))
    };
    let cell = |text: &str| format!("<tc><p>{}</p></tc>", run(text));
    let body = [
        format!(r#"<p><pPr><pStyle val="berschrift2"/></pPr>{}</p>"#, run("Terms &amp; fees")),
        format!(
            r#"<p>{}<del>{}</del><ins>{}</ins><r><footnoteReference id="2"/></r></p>"#,
            run("Pay "),
            run("5"),
            run("6")
        ),
        item(0, "First") + &item(1, "Inner") + &item(0, "Second") + &item(1, "Again"),
        format!(r#"<p><hyperlink id="r4">{}</hyperlink></p>"#, run("Site")),
        format!(r#"<tbl><tr><tc><tcPr><gridSpan val="2"/></tcPr><p>{}</p></tc>{}</tr>"#, run("Wide"), cell("C")),
        format!("<tr>{}{}{}</tr></tbl>", cell("1"), cell("2"), cell("3")),
    ];
    let numbering = r#"<abstractNum abstractNumId="0"><lvl ilvl="0"><numFmt val="decimal"/><lvlText val="%1."/></lvl>
        <lvl ilvl="1"><numFmt val="lowerLetter"/><lvlText val="%1(%2)"/></lvl></abstractNum>
        <num numId="7"><abstractNumId val="0"/></num>"#;
    let links = [
        ("styles", "s.xml"),
        ("numbering", "n.xml"),
        ("footnotes", "/word/f.xml"),
        ("hyperlink", "https://a.example/"),
    ];
    let file = archive(&[
        ("word/document.xml", &word_part("document", &body.concat())),
        ("word/_rels/document.xml.rels", &relationships(&links)),
        ("word/s.xml", &word_part("styles", r#"<style styleId="berschrift2"><name val="heading 2"/></style>"#)),
        ("word/n.xml", &word_part("numbering", numbering)),
        ("word/f.xml", &word_part("footnotes", &format!(r#"<footnote id="2"><p>{}</p></footnote>"#, run("Euros.")))),
    ]);
    let [result] = results_of(&mut site_with(&[("a.DOCX", &file)]), [read_file("a.DOCX")]);
    let expected = [
        "## Terms & fees",
        "Pay 6[^footnote2]",
        "1. First",
        "  1(a) Inner",
        "2. Second",
        "  2(a) Again",
        "[Site](https://a.example/)",
        "| Wide |  | C |\n| --- | --- | --- |\n| 1 | 2 | 3 |",
        "[^footnote2]: Euros.",
    ];
    assert_eq!(shown(&result).join("\n"), expected.join("\n\n"));
}

#[test]
fn a_word_document_keeps_its_symbols_and_marks_struck_text() {
    let file = docx(concat!(
        r#"<p><r><rPr><strike/></rPr><t>1</t></r><proofErr/><r><rPr><dstrike val="1"/></rPr><t>0</t></r>"#,
        r#"<r><rPr><strike val="0"/></rPr><t>5 </t><sym font="Symbol" char="F06D"/><t>g </t></r>"#,
        r#"<r><sym font="Wingdings" char="F0FC"/></r><r><rPr><strike/></rPr><t>daily</t></r></p>"#,
    ));
    let [result] = results_of(&mut site_with(&[("a.docx", &file)]), [read_file("a.docx")]);
    assert_eq!(shown(&result), ["~~10~~5 μg [Character F0FC of the font Wingdings]~~daily~~"]);
}

#[test]
fn a_notebook_reads_as_cells_or_as_json() {
    let saved_on_windows = format!("\u{feff}{}", NOTEBOOK.replace('\n', "\r\n"));
    let [cells, json] = results_of(
        &mut site_with(&[("a.IPYNB", saved_on_windows.as_bytes())]),
        [read_file("a.IPYNB"), read(json!({"file_path": "a.IPYNB", "raw": true}))],
    );
    let expected = "[Cell 1: markdown]\n# Café\n[Cell 2: code]\nx = 1\nprint(\"hi\")\n[Output of cell 2]\n100%\nhi\n\
                    <Figure>\n[image/png is not shown]\nKeyError: 1\n[Cell 3: code]\nx = 1";
    assert_eq!(shown(&cells).join("\n"), expected);
    assert_eq!(shown(&json).join("\n"), NOTEBOOK.trim_end());
}

#[test]
fn a_notebook_is_edited_as_it_is_shown_and_stays_valid() {
    let edit = |old: &str, new: &str| json!({"file_path": "a.ipynb", "old_string": old, "new_string": new});
    let mut everywhere = edit("x = 1", "x = 2");
    everywhere["replace_all"] = true.into();
    let mut site = site_with(&[("a.ipynb", NOTEBOOK.as_bytes())]);
    let edits = [
        edit("1\nprint(\"hi\")", "1\nif x:\n    print(\"a\\tb\")"),
        edit("x = 1", "x = 2"),
        everywhere,
        edit(r#""markdown""#, r#""raw""#),
        edit(r#""nbformat": 4"#, r#""nbformat": 4,"#),
    ];
    let [in_cell, ambiguous, all, in_json, breaking] = results_of(&mut site, edits.map(|args| call("edit_file", args)));
    assert_eq!(column(&[in_cell, all, in_json], "status"), ["ok"; 3]);
    assert_failed(&ambiguous, "invalid_arguments", "(cell 2, 3)");
    assert_failed(&breaking, "invalid_arguments", "no valid notebook");
    let new_lines = r#""if x:\n",
    "    print(\"a\\tb\")""#;
    let expected =
        NOTEBOOK.replace(r#""print(\"hi\")""#, new_lines).replace("x = 1", "x = 2").replace("markdown", "raw");
    assert_eq!(site.read("workspace/a.ipynb"), expected);
}

#[test]
fn a_broken_or_hostile_file_costs_one_error() {
    let sound = docx("<p><r><t>Sound</t></r></p>");
    let with_stated_size = |size: u32| {
        let mut file = sound.clone();
        let directory = memchr::memmem::find(&file, b"PK\x01\x02").unwrap();
        file[directory + 24..][..4].copy_from_slice(&size.to_le_bytes());
        file
    };
    let undecodable = pdf_of_streams(&[pdf_stream("/Filter/RunLengthDecode", "")], &[]);
    let entities = r#"<!DOCTYPE document [<!ENTITY a "aaaa">]><document>&a;</document>"#;
    let cases = [
        ("cut.pdf", b"%PDF-1.7\n1 0 obj".to_vec(), "invalid_arguments", "damaged"),
        ("page.pdf", undecodable, "invalid_arguments", "page 1 cannot be decoded"),
        ("cut.docx", sound[..sound.len() / 2].to_vec(), "invalid_arguments", "damaged"),
        ("bomb.docx", with_stated_size(u32::MAX - 1), "limit_exceeded", "unpacks to more than 512 MiB"),
        ("understated.docx", with_stated_size(10), "invalid_arguments", "damaged"),
        ("deep.docx", docx(&("<a>".repeat(500_000) + &"</a>".repeat(500_000))), "invalid_arguments", "damaged"),
        ("entities.docx", archive(&[("word/document.xml", entities)]), "invalid_arguments", "DTD"),
        ("other.docx", archive(&[("a.txt", "a")]), "invalid_arguments", "holds no Word document"),
        ("locked.xlsx", b"\xd0\xcf\x11\xe0\0".to_vec(), "invalid_arguments", "encrypted"),
        ("text.xlsx", b"a,b".to_vec(), "invalid_arguments", "raw=true"),
        ("deep.ipynb", "[".repeat(100_000).into(), "invalid_arguments", "damaged"),
    ];
    let mut site = site_with(&[("sound.docx", &sound)]);
    for (name, content, ..) in &cases {
        site.write(&format!("workspace/{name}"), content);
    }
    std::fs::File::create(site.path("workspace/vast.pdf")).unwrap().set_len(129 << 20).unwrap();
    let reads = together(cases.each_ref().map(|(name, ..)| read_file(name)));
    let server = site.replies([reads, read_file("vast.pdf"), read_file("sound.docx"), say("Done.")]).start();
    let results = results(&server.history(&server.begin("Read.")));
    let [failures @ .., vast, after] = &results[..] else { panic!("{results:?}") };
    for (name, _, code, cause) in cases {
        let result = failures.iter().find(|result| text(&result["content"]).contains(name));
        assert_failed(result.unwrap_or_else(|| panic!("{name}: {failures:#?}")), code, cause);
    }
    assert_failed(vast, "limit_exceeded", "larger than 128 MiB");
    assert_eq!(shown(after), ["Sound"]);
}
