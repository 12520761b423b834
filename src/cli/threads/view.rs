//! Shows threads, messages and tool calls to the user.

use serde_json::Value;

use crate::cli::CliResult;
use crate::cli::client::{ApiClient, json_items, json_str, url_encode};
use crate::cli::screen::{TerminalWriter, TextStyle};
use crate::export::content_text;
use crate::text::pluralize;

/// How many lines of a tool's result are shown. An export has all the lines.
const RESULT_LINES: usize = 6;
/// The arguments that best summarise a call, in order of preference.
const SUMMARY_ARGUMENTS: [&str; 8] =
    ["command", "file_path", "pattern", "description", "question", "query", "path", "url"];

pub async fn show_thread_table(api: &ApiClient, screen: &mut TerminalWriter, limit: u16) -> CliResult {
    let page = api.get(&format!("/threads?limit={limit}")).await?;
    let threads = json_items(&page["items"]);
    if threads.is_empty() {
        screen.line(TextStyle::Dim, "There are no threads yet.");
        return Ok(());
    }
    let width =
        |field, min_width| threads.iter().map(|thread| json_str(&thread[field]).len()).fold(min_width, usize::max);
    let id_width = width("id", 2);
    let status_width = width("status", 6);
    let agent_width = width("agent", 5);
    let head = format!(
        "{:id_width$}  {:status_width$}  {:agent_width$}  {:>4}  FIRST MESSAGE",
        "ID", "STATUS", "AGENT", "AGE"
    );
    screen.truncated_line(&[(TextStyle::Dim, &head)]);
    for thread in threads {
        let id = json_str(&thread["id"]);
        let status = json_str(&thread["status"]);
        let agent = json_str(&thread["agent"]);
        // An error is ignored, because the thread may have been deleted since it was listed.
        let first = api.get(&format!("/threads/{}/messages?limit=1", url_encode(id))).await.unwrap_or_default();
        let parts = [
            (TextStyle::Plain, &*format!("{id:id_width$}  ")),
            (if status == "idle" { TextStyle::Dim } else { TextStyle::Warn }, &format!("{status:status_width$}  ")),
            (TextStyle::Dim, &format!("{agent:agent_width$}  {:>4}  ", format_age(&thread["updated_at"]))),
            (TextStyle::Plain, &content_text(&first["items"][0]["content"])),
        ];
        // A truncated id is useless, so a narrow screen gets the whole id and no message.
        if id_width + status_width + agent_width + 12 < screen.size().columns {
            screen.truncated_line(&parts)
        } else {
            screen.styled_line(&parts[..3])
        }
    }
    if !page["next"].is_null() {
        screen.line(TextStyle::Dim, "There are older ones, which `holdfast threads list --limit 1000` shows.");
    }
    Ok(())
}

/// Returns how long ago a time was, in a short form such as `5m`.
fn format_age(time: &Value) -> String {
    let Ok(then) = json_str(time).parse::<jiff::Timestamp>() else { return String::new() };
    match jiff::Timestamp::now().as_second() - then.as_second() {
        ..60 => "now".into(),
        seconds @ 60..3600 => format!("{}m", seconds / 60),
        seconds @ 3600..86_400 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn show_heading(screen: &mut TerminalWriter, thread: &Value) {
    let about = ["agent", "status", "updated_at"].map(|field| json_str(&thread[field])).join(" · ");
    screen.styled_line(&[(TextStyle::Bold, json_str(&thread["id"])), (TextStyle::Dim, &format!(" · {about}"))]);
}

pub fn show_conversation(screen: &mut TerminalWriter, messages: &[Value]) {
    for (index, message) in messages.iter().enumerate() {
        let content = content_text(&message["content"]);
        match json_str(&message["role"]) {
            "user" => screen.styled_line(&[(TextStyle::Accent, "\n> "), (TextStyle::Bold, content.trim_end())]),
            "assistant" if !content.trim().is_empty() => screen.line(TextStyle::Plain, content.trim_end()),
            _ => {}
        }
        let results = || messages[index + 1..].iter().take_while(|later| later["role"] == "tool");
        for tool_call in json_items(&message["tool_calls"]) {
            show_call(screen, "", tool_call);
            match results().find(|answer| answer["tool_call_id"] == tool_call["id"]) {
                Some(answer) => show_result(screen, "", json_str(&tool_call["name"]), answer, &[]),
                None => screen.line(TextStyle::Warn, "  no result yet"),
            }
        }
    }
}

/// Shows a tool call in one row. `call` is any object that has a `name` and `args`.
pub fn show_call(screen: &mut TerminalWriter, indent: &str, call: &Value) {
    let args = &call["args"];
    let summary = match SUMMARY_ARGUMENTS.iter().find_map(|name| args[name].as_str()) {
        Some(summary) => summary.into(),
        None if args.as_object().is_none_or(|args| args.is_empty()) || call["name"] == "write_todos" => String::new(),
        None => args.to_string(),
    };
    let name = format!("{} ", json_str(&call["name"]));
    screen.truncated_line(&[
        (TextStyle::Dim, indent),
        (TextStyle::Accent, "● "),
        (TextStyle::Bold, &name),
        (TextStyle::Plain, &summary),
    ]);
}

/// Shows a short form of a tool's result, which is any object that has a `status` and a `content`. `shown` holds the
/// lines that were already shown while the tool ran, and those are left out.
pub fn show_result(screen: &mut TerminalWriter, indent: &str, tool: &str, result: &Value, shown: &[String]) {
    let content = content_text(&result["content"]);
    let failed = result["status"] == "error";
    let mut shown = shown.iter().peekable();
    let is_new = |line: &&str| {
        shown.next_if(|start| line.starts_with(*start) && start.is_empty() == line.trim().is_empty()).is_none()
    };
    let lines: Vec<_> = content.lines().filter(is_new).collect();
    let mut row =
        |style, line: &str| screen.truncated_line(&[(TextStyle::Dim, indent), (TextStyle::Dim, "  │ "), (style, line)]);
    match tool {
        "write_todos" if !failed => return,
        "read_file" if !failed => return row(TextStyle::Dim, &pluralize(lines.len(), "line")),
        _ => {}
    }
    let style = if failed { TextStyle::Bad } else { TextStyle::Dim };
    let left_out = lines.len().saturating_sub(RESULT_LINES);
    // The end of a command's output says how it went. Any other result begins with what matters most.
    let head = if left_out < 2 {
        lines.len()
    } else if matches!(tool, "execute" | "process") {
        0
    } else {
        RESULT_LINES
    };
    lines[..head].iter().for_each(|line| row(style, line));
    if head < lines.len() {
        row(TextStyle::Dim, &format!("… {left_out} more lines"));
        lines[head + left_out..].iter().for_each(|line| row(style, line));
    }
}
