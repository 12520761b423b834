//! `read_file` and `ls`.

use std::io::Cursor;

use ::image::{DynamicImage, ImageFormat, RgbImage};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn read(content: impl AsRef<[u8]>, mut args: Value) -> String {
    let fixture = SandboxFixture::new();
    fixture.put("work/a", content);
    args["file_path"] = "a".into();
    run_ok(&fixture, "read_file", args)
}

#[test]
fn a_page_is_numbered_and_points_to_the_next() {
    let text = "a\nb\n\nd\n";
    assert_eq!(read(text, json!({})), "1\ta\n2\tb\n3\t\n4\td");
    assert_eq!(read(text, json!({"offset": 1, "limit": 2})), "2\tb\n3\t\n[There is more. Continue with offset=3.]");
    assert_eq!(read(text, json!({"offset": 3, "limit": 1e30, "column": 1e30})), "4\t");
    assert_eq!(read("", json!({})), "/workspace/a is empty.");
    let fixture = SandboxFixture::new();
    fixture.put("work/a", text);
    assert_eq!(run_error(&fixture, "read_file", json!({"file_path": "a", "offset": 4})), InvalidArguments);
}

#[test]
fn text_reads_alike_however_it_was_saved() {
    let big_endian = "\u{feff}é\nb".encode_utf16().flat_map(u16::to_be_bytes).collect();
    for content in ["é\nb".into(), "\u{feff}é\r\nb\r\n".into(), utf16("é\r\nb\r\n"), big_endian] {
        assert_eq!(read(content, json!({})), "1\té\n2\tb");
    }
    assert_eq!(read(b"caf\xe9 au lait", json!({})), "1\tcaf\u{fffd} au lait");
    for text in ["x", "GIF89a is a format", &format!("{}€", "x".repeat(8191))] {
        assert_eq!(read(text, json!({})), format!("1\t{text}"));
    }
}

#[test]
fn a_binary_file_gets_a_note() {
    assert_eq!(read(b"PK\x03\x04\0\0", json!({})), "/workspace/a is a binary file of 6 bytes, and is not shown.");
}

#[test]
fn following_the_notes_reads_a_whole_file_in_bounded_pages() {
    let fixture = SandboxFixture::new();
    let content =
        [b"top\n", "a€".repeat(3000).as_bytes(), &[0xff; 3000], &b"\nshort".repeat(600), &[b'\n'; 900]].concat();
    fixture.put("work/a", &content);
    let mut args = json!({"file_path": "a"});
    let mut lines = BTreeMap::<usize, String>::new();
    loop {
        let output = run_with(
            TestAgentSettings { context_window: Some(2000), ..settings() },
            &fixture,
            "read_file",
            args.clone(),
        );
        let page = join_text_blocks(&output.content);
        assert!(page.len() <= 2000 && output.touched == TouchedFiles::Nothing);
        for (number, line) in page.lines().filter_map(|line| line.split_once('\t')) {
            lines.entry(number.parse().unwrap()).or_default().push_str(line);
        }
        let Some((_, note)) = page.split_once("\n[") else { break };
        for name in ["offset", "column"] {
            let value = note.split_once(&format!("{name}=")).and_then(|(_, rest)| rest.split([',', '.']).next());
            args[name] = value.map(|value| value.parse::<u64>().unwrap()).into();
        }
    }
    assert_eq!(lines.into_values().map(|line| line + "\n").collect::<String>(), String::from_utf8_lossy(&content));
}

fn random_image(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut bytes = Vec::new();
    let image = RgbImage::from_fn(width, height, |_, _| [random.u8(..), random.u8(..), random.u8(..)].into());
    DynamicImage::from(image).write_to(Cursor::new(&mut bytes), format).unwrap();
    bytes
}

/// Returns the media type, the width and the height of the image that the model is shown.
fn shown_image(content: &[u8]) -> (String, u32, u32) {
    let fixture = SandboxFixture::new();
    fixture.put("work/a.txt", content);
    let output = run(&fixture, "read_file", json!({"file_path": "a.txt"}));
    let [TurnBlock::Text(_), TurnBlock::Image { media_type, data }] = &output.content[..] else { panic!("{output:?}") };
    let bytes = BASE64_STANDARD.decode(data).unwrap();
    assert!(bytes.len() <= 1 << 20);
    let image =
        ::image::load_from_memory_with_format(&bytes, ImageFormat::from_mime_type(media_type).unwrap()).unwrap();
    (media_type.clone(), image.width(), image.height())
}

#[test]
fn images_are_known_by_content_and_made_to_fit() {
    for format in [ImageFormat::Png, ImageFormat::Gif, ImageFormat::WebP] {
        assert_eq!(shown_image(&random_image(8, 4, format)), ("image/png".into(), 8, 4));
    }
    assert_eq!(shown_image(&random_image(8, 4, ImageFormat::Jpeg)), ("image/jpeg".into(), 8, 4));
    assert_eq!(shown_image(&random_image(9000, 1, ImageFormat::Png)), ("image/png".into(), 2000, 1));
    assert_eq!(shown_image(&random_image(600, 600, ImageFormat::Png)), ("image/jpeg".into(), 600, 600));
}

#[test]
fn an_image_that_cannot_be_shown_is_a_text_result() {
    let fixture = SandboxFixture::new();
    let png = random_image(64, 64, ImageFormat::Png);
    let mut vast = random_image(1, 1, ImageFormat::Gif);
    vast[6..10].fill(0xff);
    let damaged = [8, 33, png.len() / 2].map(|length| (&png[..length], InvalidArguments));
    for (content, code) in damaged.into_iter().chain([(&vast[..], LimitExceeded)]) {
        fixture.put("work/a.png", content);
        let output = run(&fixture, "read_file", json!({"file_path": "a.png"}));
        assert!(matches!(output.content[..], [TurnBlock::Text(_)]) && output.error == Some(code.into()), "{output:?}");
    }
    fixture.put("work/a.png", &png);
    let blind = run_with(
        TestAgentSettings { sees_images: false, ..settings() },
        &fixture,
        "read_file",
        json!({"file_path": "a.png"}),
    );
    let note = format!("/workspace/a.png is an image of {} bytes, which this model cannot see.", png.len());
    assert_eq!(blind, ToolCallOutput::text(note));
}

#[test]
fn ls_tells_the_kinds_apart() {
    let fixture = SandboxFixture::new();
    assert_eq!(run_ok(&fixture, "ls", json!({})), "/workspace is empty.");
    fixture.put("work/d/a", "");
    fixture.put("work/two\nlines", "xy");
    fixture.link("work/link", fixture.host("outside"));
    assert_eq!(
        run_ok(&fixture, "ls", json!({})),
        "/workspace/d/\n/workspace/link (link)\n\"/workspace/two\\nlines\" (2 bytes)"
    );
    assert_eq!(run_ok(&fixture, "ls", json!({"path": "d/a"})), "/workspace/d/a (0 bytes)");
}
