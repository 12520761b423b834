//! Threads, messages and calls, as a person reads them.

use serde_json::Value;

use crate::cli::Outcome;
use crate::cli::client::{Api, escaped, list, text};
use crate::cli::screen::{Screen, Tone};
use crate::export::content_text;
use crate::text::count;

/// The lines of a result that show. An export has them all.
const RESULT_LINES: usize = 6;
/// The argument that says most about a call, in order of preference.
const TELLING: [&str; 7] = ["command", "file_path", "pattern", "description", "question", "query", "path"];

pub async fn table(api: &Api, screen: &mut Screen, limit: u16) -> Outcome {
    let page = api.get(&format!("/threads?limit={limit}")).await?;
    let threads = list(&page["items"]);
    if threads.is_empty() {
        screen.line(Tone::Dim, "There are no threads yet.");
        return Ok(());
    }
    let width = |field, least| threads.iter().map(|it| text(&it[field]).len()).fold(least, usize::max);
    let ids = width("id", 2);
    let states = width("status", 6);
    let agents = width("agent", 5);
    let head = format!("{:ids$}  {:states$}  {:agents$}  {:>4}  FIRST MESSAGE", "ID", "STATUS", "AGENT", "AGE");
    screen.row(&[(Tone::Dim, &head)]);
    for thread in threads {
        let [id, status, agent] = ["id", "status", "agent"].map(|field| text(&thread[field]));
        // It may have been deleted meanwhile.
        let first = api.get(&format!("/threads/{}/messages?limit=1", escaped(id))).await.unwrap_or_default();
        let parts = [
            (Tone::Plain, &*format!("{id:ids$}  ")),
            (if status == "idle" { Tone::Dim } else { Tone::Warn }, &format!("{status:states$}  ")),
            (Tone::Dim, &format!("{agent:agents$}  {:>4}  ", age(&thread["updated_at"]))),
            (Tone::Plain, &content_text(&first["items"][0]["content"])),
        ];
        // An id is of no use unless it is whole.
        if ids + states + agents + 12 < screen.size().0 { screen.row(&parts) } else { screen.parts(&parts[..3]) }
    }
    if !page["next"].is_null() {
        screen.line(Tone::Dim, "There are older ones, which `holdfast threads list --limit 1000` shows.");
    }
    Ok(())
}

/// Such as `5m`.
pub fn age(time: &Value) -> String {
    let Ok(then) = text(time).parse::<jiff::Timestamp>() else { return String::new() };
    match jiff::Timestamp::now().as_second() - then.as_second() {
        ..60 => "now".into(),
        seconds @ 60..3600 => format!("{}m", seconds / 60),
        seconds @ 3600..86_400 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn heading(screen: &mut Screen, thread: &Value) {
    let about = ["agent", "status", "updated_at"].map(|field| text(&thread[field])).join(" · ");
    screen.parts(&[(Tone::Bold, text(&thread["id"])), (Tone::Dim, &format!(" · {about}"))]);
}

pub fn conversation(screen: &mut Screen, messages: &[Value]) {
    for (place, message) in messages.iter().enumerate() {
        let content = content_text(&message["content"]);
        match text(&message["role"]) {
            "user" => screen.parts(&[(Tone::Accent, "\n> "), (Tone::Bold, content.trim_end())]),
            "assistant" if !content.trim().is_empty() => screen.line(Tone::Plain, content.trim_end()),
            _ => {}
        }
        let results = || messages[place + 1..].iter().take_while(|later| later["role"] == "tool");
        for asked in list(&message["tool_calls"]) {
            call(screen, "", asked);
            match results().find(|it| it["tool_call_id"] == asked["id"]) {
                Some(it) => result(screen, "", text(&asked["name"]), it, &[]),
                None => screen.line(Tone::Warn, "  no result yet"),
            }
        }
    }
}

/// One row for anything that has a `name` and `args`.
pub fn call(screen: &mut Screen, indent: &str, call: &Value) {
    let args = &call["args"];
    let summary = match TELLING.iter().find_map(|name| args[name].as_str()) {
        Some(telling) => telling.into(),
        None if args.as_object().is_none_or(|args| args.is_empty()) || call["name"] == "write_todos" => String::new(),
        None => args.to_string(),
    };
    let name = format!("{} ", text(&call["name"]));
    screen.row(&[(Tone::Dim, indent), (Tone::Accent, "● "), (Tone::Bold, &name), (Tone::Plain, &summary)]);
}

/// The gist of anything that has a `status` and a `content`, without the lines that were `shown` as they came.
pub fn result(screen: &mut Screen, indent: &str, tool: &str, result: &Value, shown: &[String]) {
    let content = content_text(&result["content"]);
    let failed = result["status"] == "error";
    let mut shown = shown.iter().peekable();
    let is_new = |line: &&str| {
        shown.next_if(|start| line.starts_with(*start) && start.is_empty() == line.trim().is_empty()).is_none()
    };
    let lines: Vec<_> = content.lines().filter(is_new).collect();
    let mut row = |tone, line: &str| screen.row(&[(Tone::Dim, indent), (Tone::Dim, "  │ "), (tone, line)]);
    match tool {
        "write_todos" if !failed => return,
        "read_file" if !failed => return row(Tone::Dim, &count(lines.len(), "line")),
        _ => {}
    }
    let tone = if failed { Tone::Bad } else { Tone::Dim };
    let left_out = lines.len().saturating_sub(RESULT_LINES);
    // A command's end says how it went. Any other result leads with what matters.
    let head = if left_out < 2 {
        lines.len()
    } else if tool == "execute" {
        0
    } else {
        RESULT_LINES
    };
    lines[..head].iter().for_each(|line| row(tone, line));
    if head < lines.len() {
        row(Tone::Dim, &format!("… {left_out} more lines"));
        lines[head + left_out..].iter().for_each(|line| row(tone, line));
    }
}
