//! Shows an execution's events to the user as they arrive.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::Value;
use similar::TextDiff;

use super::approval_card::diff_style;
use super::changes::{show_not_written, show_written};
use crate::cli::client::{json_items, json_str};
use crate::cli::screen::{TerminalWriter, TextStyle};
use crate::cli::threads::view;
use crate::core::protocol::Timestamp;
use crate::export::content_text;

/// How many lines of a command's output are shown as they arrive. After that, the newest line appears in the status
/// line, and the last lines are shown when the command ends.
const LIVE_LINES: usize = 12;
const MAX_LINE_BYTES: usize = 2048;
const DIFF_LINES: usize = 16;
const MAX_DIFF_BYTES: usize = 64 << 10;
/// Calls of these tools overlap and end quickly, so each call is shown only together with its result.
const QUICK_TOOLS: [&str; 5] = ["ls", "read_file", "glob", "grep", "write_todos"];
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

/// Turns the events of one execution into lines on the screen.
pub struct ProgressDisplay {
    /// Whether replies are shown as they stream. Otherwise the answer is left for standard output.
    streams_replies: bool,
    pub started_at: Instant,
    /// What the status line says that the agent is doing.
    activity: String,
    /// When the model will be asked again, after a failure.
    retry_at: Option<Instant>,
    /// The last failure that was shown, so that an outage does not fill the screen with the same line.
    last_failure: String,
    reply: StreamingReply,
    /// The text of the last reply that was shown.
    pub last_reply: String,
    calls: HashMap<String, RunningToolCall>,
    /// The id of the call that the last row belongs to. The rows of the plan have the empty id.
    current_call: Option<String>,
    /// The ids of the calls whose file change an approval card has already shown.
    previewed: HashSet<String>,
    /// The text of the main agent's last reply, if it was held back for standard output.
    held_reply: String,
    /// The `tool_call_id` of the `changes` interrupt that waits, by which an event names the decision on it.
    waiting_changes: Option<String>,
}

/// The reply that the model is writing.
#[derive(Default)]
struct StreamingReply {
    id: String,
    text: String,
}

#[derive(Default)]
struct RunningToolCall {
    /// The call's `tool_call_started` event.
    started: Value,
    received_bytes: usize,
    /// The last line of output, which has no line break yet.
    line: String,
    shown_lines: Vec<String>,
}

/// Returns the part of a delta that follows the bytes already received. A client that reconnects is sent earlier text
/// again.
fn unseen_text(delta: &Value, received_bytes: usize) -> &str {
    let offset = delta["offset"].as_u64().map_or(received_bytes, |offset| offset as usize);
    json_str(&delta["text"]).get(received_bytes.saturating_sub(offset)..).unwrap_or_default()
}

fn indent(event: &Value) -> String {
    event["subagent_name"].as_str().map(|name| format!("  {name} ")).unwrap_or_default()
}

impl ProgressDisplay {
    pub fn new(streams_replies: bool) -> Self {
        Self {
            streams_replies,
            started_at: Instant::now(),
            activity: "working".into(),
            retry_at: None,
            last_failure: String::new(),
            reply: Default::default(),
            last_reply: String::new(),
            calls: HashMap::new(),
            current_call: None,
            previewed: HashSet::new(),
            held_reply: String::new(),
            waiting_changes: None,
        }
    }

    /// Redraws the status line.
    pub fn tick(&self, screen: &mut TerminalWriter) {
        let elapsed = self.started_at.elapsed();
        let frame = SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()];
        // No status is shown during a reply, because a reply that has just ended a line is about to begin the next.
        if self.reply.text.is_empty() {
            let activity = match self.retry_at.and_then(|at| at.checked_duration_since(Instant::now())) {
                Some(remaining) => format!("waiting for the model, next try in {} s", remaining.as_secs() + 1),
                None => self.activity.clone(),
            };
            screen.status(&format!("{frame} {}s · {activity}", elapsed.as_secs()));
        }
    }

    /// Notes that an approval card has shown this call, so that its file change is not shown twice.
    pub fn note_card_shown(&mut self, interrupt: &Value) {
        self.previewed.insert(json_str(&interrupt["tool_call_id"]).into());
        self.current_call = None;
    }

    pub fn show(&mut self, screen: &mut TerminalWriter, event: &Value) {
        let is_main = event["subagent_name"].is_null();
        let indent = indent(event);
        let mut notice =
            |message: String| screen.styled_line(&[(TextStyle::Dim, &indent), (TextStyle::Warn, &message)]);
        match json_str(&event["type"]) {
            "reasoning_delta" => self.activity = "thinking".into(),
            "message_delta" if is_main && self.streams_replies => self.show_reply_delta(screen, event),
            "message_delta" => self.activity = "writing".into(),
            "message_completed" if is_main => self.show_completed_reply(screen, &event["message"]),
            "tool_call_started" => self.show_call_start(screen, event),
            "tool_output_delta" => self.show_call_output(screen, event),
            "tool_call_completed" => self.show_call_result(screen, event),
            "todos_updated" => {
                self.current_call = Some(String::new());
                show_todos(screen, &indent, json_items(&event["todos"]));
            }
            "model_retry" => self.show_retry(screen, event),
            "context_compacted" => notice("The earlier messages were summarised, to make room.".into()),
            "warning" => notice(format!("Warning: {}", json_str(&event["message"]))),
            "execution_interrupted" => self.note_pause(screen, json_items(&event["interrupts"])),
            "execution_resumed" => {
                let is_rejection = self.waiting_changes.take().is_some_and(|id| event["decisions"][id] == "reject");
                if is_rejection {
                    notice("Nothing was written to the folder. The changes stay in the thread.".into());
                }
            }
            "changes_written" => show_written(screen, event),
            "changes_not_written" => show_not_written(screen, event),
            _ => {}
        }
    }

    /// If the pause is for changes, shows what the agent said of them, since the reviewer needs that before the answer
    /// is printed.
    fn note_pause(&mut self, screen: &mut TerminalWriter, interrupts: &[Value]) {
        let changes = interrupts.iter().find(|interrupt| interrupt["kind"] == "changes");
        self.waiting_changes = changes.map(|interrupt| json_str(&interrupt["tool_call_id"]).into());
        if changes.is_some() && !self.held_reply.is_empty() {
            self.begin_reply(screen);
            screen.line(TextStyle::Plain, std::mem::take(&mut self.held_reply).trim_end());
        }
    }

    fn show_retry(&mut self, screen: &mut TerminalWriter, event: &Value) {
        if event["subagent_name"].is_null() {
            self.reply = Default::default();
        }
        // A turn that is joined late replays waits that are already partly over.
        let retry_at: Option<jiff::Timestamp> = json_str(&event["retry_at"]).parse().ok();
        let left_ms = retry_at.and_then(|at| u64::try_from(at.as_millisecond() - Timestamp::now().0).ok());
        let wait = Duration::from_millis(left_ms.min(event["delay_ms"].as_u64()).unwrap_or(0));
        self.retry_at = Some(Instant::now() + wait);

        // A terminal counts the wait down in its status line, but a log has only these lines, so a log gets every
        // retry.
        let reason = json_str(&event["reason"]);
        if reason != self.last_failure || !screen.is_terminal() {
            let when = if wait.as_secs() == 0 { String::new() } else { format!(" in {:.0} s", wait.as_secs_f64()) };
            let notice = format!("The model failed, and is asked again{when}: {reason}");
            screen.styled_line(&[(TextStyle::Dim, &indent(event)), (TextStyle::Warn, &notice)]);
            self.last_failure = reason.into();
        }
    }

    fn show_reply_delta(&mut self, screen: &mut TerminalWriter, delta: &Value) {
        if delta["message_id"] != self.reply.id {
            self.begin_reply(screen);
            self.reply = StreamingReply { id: json_str(&delta["message_id"]).into(), text: String::new() };
        }
        let new_text = unseen_text(delta, self.reply.text.len());
        screen.append(TextStyle::Plain, new_text);
        self.reply.text.push_str(new_text);
    }

    /// Separates a reply from the calls before it with a blank line.
    fn begin_reply(&mut self, screen: &mut TerminalWriter) {
        screen.end_line();
        if self.current_call.take().is_some() {
            screen.line(TextStyle::Plain, "");
        }
    }

    fn show_completed_reply(&mut self, screen: &mut TerminalWriter, message: &Value) {
        let content = content_text(&message["content"]);
        let streamed = std::mem::take(&mut self.reply).text;
        self.activity = "working".into();
        self.last_failure.clear();
        if !content.is_empty() && (self.streams_replies || !json_items(&message["tool_calls"]).is_empty()) {
            if streamed.is_empty() {
                self.begin_reply(screen);
            }
            match content.strip_prefix(&streamed) {
                Some(rest) => screen.append(TextStyle::Plain, rest),
                None => screen.line(TextStyle::Plain, &content),
            }
            screen.end_line();
            self.last_reply = content;
        } else {
            self.held_reply = content;
        }
    }

    fn show_call_start(&mut self, screen: &mut TerminalWriter, event: &Value) {
        let id = json_str(&event["tool_call_id"]);
        self.calls.insert(id.into(), RunningToolCall { started: event.clone(), ..RunningToolCall::default() });
        self.activity = json_str(&event["name"]).into();
        if !QUICK_TOOLS.contains(&json_str(&event["name"])) {
            self.show_call_heading(screen, event);
        }
        if !self.previewed.remove(id) {
            show_file_change(screen, event);
        }
    }

    /// Names the call, unless the last row already belongs to it. Calls overlap, so one call may be named several
    /// times.
    fn show_call_heading(&mut self, screen: &mut TerminalWriter, event: &Value) {
        let id = json_str(&event["tool_call_id"]);
        if self.current_call.replace(id.into()).as_deref() != Some(id) {
            view::show_call(screen, &indent(event), self.calls.get(id).map_or(event, |call| &call.started));
        }
    }

    fn show_call_output(&mut self, screen: &mut TerminalWriter, delta: &Value) {
        let Some(call) = self.calls.get_mut(json_str(&delta["tool_call_id"])) else { return };
        let new_text = unseen_text(delta, call.received_bytes);
        let mut complete_lines = Vec::new();
        call.received_bytes += new_text.len();
        for piece in new_text.split_inclusive('\n') {
            call.line.push_str(&piece[..piece.floor_char_boundary(MAX_LINE_BYTES.saturating_sub(call.line.len()))]);
            if piece.ends_with('\n') {
                let line = std::mem::take(&mut call.line).trim_end().to_owned();
                if call.shown_lines.len() < LIVE_LINES {
                    call.shown_lines.push(line.clone());
                    complete_lines.push(line);
                } else {
                    self.activity = line;
                }
            }
        }
        for line in complete_lines {
            self.show_call_heading(screen, delta);
            screen.truncated_line(&[(TextStyle::Dim, &format!("{}  │ {line}", indent(delta)))]);
        }
    }

    fn show_call_result(&mut self, screen: &mut TerminalWriter, event: &Value) {
        let id = json_str(&event["tool_call_id"]);
        let name = json_str(&event["name"]);
        if name != "write_todos" || event["status"] == "error" {
            self.show_call_heading(screen, event);
        }
        view::show_result(screen, &indent(event), name, event, &self.calls.remove(id).unwrap_or_default().shown_lines);
        self.activity = "working".into();
    }
}

/// Shows the start of the diff of a file change that the user was not asked to approve.
fn show_file_change(screen: &mut TerminalWriter, call: &Value) {
    let (old, new) = match (json_str(&call["name"]), &call["args"]) {
        ("write_file", args) => ("", json_str(&args["content"])),
        ("edit_file", args) => (json_str(&args["old_string"]), json_str(&args["new_string"])),
        _ => return,
    };
    if old.len() + new.len() > MAX_DIFF_BYTES {
        return;
    }
    let diff = TextDiff::from_lines(old, new);
    let gutter = format!("{}  │ ", indent(call));
    let mut lines = diff.iter_all_changes().map(|change| format!("{}{}", change.tag(), change.value().trim_end()));
    for line in lines.by_ref().take(DIFF_LINES) {
        screen.truncated_line(&[(TextStyle::Dim, &gutter), (diff_style(&line), &line)]);
    }
    if let remaining @ 1.. = lines.count() {
        screen.truncated_line(&[(TextStyle::Dim, &format!("{gutter}… {remaining} more"))]);
    }
}

fn show_todos(screen: &mut TerminalWriter, indent: &str, todos: &[Value]) {
    screen.truncated_line(&[(TextStyle::Dim, indent), (TextStyle::Accent, "● "), (TextStyle::Bold, "plan")]);
    for todo in todos {
        let (mark, style) = match json_str(&todo["status"]) {
            "completed" => ("  [x] ", TextStyle::Dim),
            "in_progress" => ("  [>] ", TextStyle::Bold),
            _ => ("  [ ] ", TextStyle::Plain),
        };
        screen.truncated_line(&[(TextStyle::Dim, indent), (style, mark), (style, json_str(&todo["content"]))]);
    }
}
