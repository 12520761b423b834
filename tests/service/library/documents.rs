//! Documents in a program whose `main` is not Holdfast's.

use std::fs;

use super::*;
use crate::support::samples::{endless_pdf, pdf, text_page};
use crate::support::{assert_contains, until};

/// Returns the folder in `/proc` of a child of this process that is a confined parser.
fn confined_parser() -> Option<std::path::PathBuf> {
    let marks =
        ["Name:\tdocument parser\n".into(), format!("PPid:\t{}\n", std::process::id()), "NoNewPrivs:\t1\n".into()];
    let mut processes = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    processes.find(|it| fs::read_to_string(it.join("status")).is_ok_and(|s| marks.iter().all(|mark| s.contains(mark))))
}

#[tokio::test]
async fn a_document_is_parsed_in_a_confined_process_that_a_cancel_ends() {
    let read = || call("read_file", json!({"file_path": "a.pdf"}));
    let script = Script::new([read(), ModelReply::new("Done."), read()]);
    let holdfast = start(script.agent("a")).await;
    let (_, texts) = results(holdfast.run("Go.").file("a.pdf", pdf(&[text_page(&["Embedded"])]))).await;
    assert_contains(&texts[0], "Embedded");

    let mut events = holdfast.run("Go.").file("a.pdf", endless_pdf()).stream();
    let execution_id = events.try_next().await.unwrap().unwrap().execution_id;
    let wait_until = |what, is_running: bool| {
        tokio::task::spawn_blocking(move || until(what, || confined_parser().is_some() == is_running))
    };
    wait_until("the parser to start", true).await.unwrap();
    let parser = confined_parser().unwrap();
    let limits = fs::read_to_string(parser.join("limits")).unwrap();
    let is_limited = |name| limits.lines().any(|line| line.starts_with(name) && !line.contains("unlimited"));
    assert!(is_limited("Max cpu time") && is_limited("Max address space"), "{limits}");
    holdfast.cancel(&execution_id).await.unwrap();
    wait_until("the parser to end", false).await.unwrap();
    let outcome = holdfast.outcome(&execution_id).await;
    assert_eq!(outcome.unwrap_err().code(), "cancelled");
}
