//! An execution's input: earlier messages, images and PDFs.

use std::io::Cursor;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::*;

on_each_database!(earlier_messages_reach_the_model_and_keep_their_ids, images_and_pdfs_reach_the_model_and_are_kept);

const PDF: &[u8] = b"%PDF-1.4\n1 0 obj << /Type /Catalog >> endobj\ntrailer << /Root 1 0 R >>\n%%EOF\n";

fn png() -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image::RgbImage::new(16, 16).write_to(&mut file, image::ImageFormat::Png).unwrap();
    file.into_inner()
}

fn from_user(content: Value) -> Value {
    json!([{"role": "user", "content": content}])
}

fn earlier_messages_reach_the_model_and_keep_their_ids(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).agent(json!({"system_prompt": "You add numbers."})).start();
    server.begin(json!([
        {"id": "a", "role": "user", "content": "1 + 1?"},
        {"id": "b", "role": "assistant", "content": "2"},
        {"id": "c", "role": "user", "content": [{"type": "text", "text": "And 1 more?"}]},
    ]));
    let request = model.request();
    assert!(request.system_prompt().starts_with("You add numbers."));
    assert_eq!(request.transcript(), ["user: 1 + 1?", "assistant: 2", "user: And 1 more?"]);
    assert_eq!(column(&server.items("/threads/main/messages"), "id"), ["a", "b", "c"]);
}

fn images_and_pdfs_reach_the_model_and_are_kept(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let png = BASE64_STANDARD.encode(png());
    let pdf = BASE64_STANDARD.encode(PDF);
    let question = json!({"type": "text", "text": "What are these?"});
    let image = json!({"type": "image", "media_type": "image/png", "data": png});
    let linked = json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{png}")}});
    let file = json!({"type": "file", "media_type": "application/pdf", "data": pdf});
    server.begin(from_user(json!([question, image, linked, file])));

    let sent = model.request().body["messages"][1]["content"].take();
    assert_contains(text(&sent[0]["text"]), "<reminder>");
    assert_eq!(list(&sent)[1..4], [question.clone(), linked.clone(), linked]);
    assert_eq!(sent[4]["file"]["file_data"], format!("data:application/pdf;base64,{pdf}"));
    assert_eq!(server.items("/threads/main/messages")[0]["content"], json!([question, image, image, file]));
}

#[test]
fn input_that_a_provider_would_refuse_never_enters_a_thread() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let block = |kind: &str, bytes: &[u8]| from_user(json!([{"type": kind, "data": BASE64_STANDARD.encode(bytes)}]));
    let twice = json!({"id": "a", "role": "user", "content": "Hello."});
    for (input, cause) in [
        (json!(" \n"), "blank"),
        (json!([]), "must end with"),
        (json!([{"role": "assistant", "content": "Hello."}]), "must end with"),
        (json!([{"role": "system", "content": "Hello."}]), "input[0].role"),
        (json!([twice, twice]), "used twice"),
        (from_user(json!([{"type": "audio"}])), "audio"),
        (from_user(json!([{"type": "image", "data": "not base64!"}])), "not base64"),
        (from_user(json!([{"type": "image_url", "image_url": {"url": model.url}}])), "fetches nothing"),
        (block("image", &png()[..33]), "image"),
        (block("image", PDF), "image"),
        (block("file", &PDF[..20]), "whole PDF"),
    ] {
        assert_contains(
            &server.post("/executions", json!({"input": input})).assert_problem(422, "invalid_request"),
            cause,
        );
    }
    assert_eq!(server.items("/threads").len(), 0);
    model.assert_not_asked();
}
