//! An execution's events, as a person watches them.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::Value;
use similar::TextDiff;

use super::card::diff_tone;
use crate::cli::client::{list, text};
use crate::cli::screen::{Screen, Tone};
use crate::cli::threads::view;
use crate::core::protocol::Timestamp;
use crate::export::content_text;

/// Beyond these, a command's newest line shows in the status line, and its last lines at its end.
const LIVE_LINES: usize = 12;
const MAX_LINE_BYTES: usize = 2048;
const DIFF_LINES: usize = 16;
const MAX_DIFF_BYTES: usize = 64 << 10;
/// These overlap and are soon over, so each is named with its result.
const BRIEF: [&str; 5] = ["ls", "read_file", "glob", "grep", "write_todos"];
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

pub struct Progress {
    /// Whether replies show as they come. Otherwise the answer is left for standard output.
    streams: bool,
    pub began: Instant,
    activity: String,
    /// When the model is asked again, after a failure.
    retry_at: Option<Instant>,
    /// The last failure that was shown, so that an outage does not fill the screen with the same line.
    failure: String,
    /// The id of the reply under way, and its text so far.
    reply: (String, String),
    /// The last reply that showed.
    pub said: String,
    calls: HashMap<String, Call>,
    /// The call that the last row belongs to. The plan's rows have the empty id.
    current: Option<String>,
    /// The calls whose change a card has shown.
    previewed: HashSet<String>,
}

#[derive(Default)]
struct Call {
    started: Value,
    received: usize,
    line: String,
    shown: Vec<String>,
}

/// What is new in a delta, after `received` bytes. A client that reconnects gets the text so far again.
fn fresh(delta: &Value, received: usize) -> &str {
    let offset = delta["offset"].as_u64().map_or(received, |offset| offset as usize);
    text(&delta["text"]).get(received.saturating_sub(offset)..).unwrap_or_default()
}

fn indent(event: &Value) -> String {
    event["subagent_name"].as_str().map(|name| format!("  {name} ")).unwrap_or_default()
}

impl Progress {
    pub fn new(streams: bool) -> Self {
        Self {
            streams,
            began: Instant::now(),
            activity: "working".into(),
            retry_at: None,
            failure: String::new(),
            reply: Default::default(),
            said: String::new(),
            calls: HashMap::new(),
            current: None,
            previewed: HashSet::new(),
        }
    }

    pub fn tick(&self, screen: &mut Screen) {
        let elapsed = self.began.elapsed();
        let frame = SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()];
        // A reply that has just ended a line is about to begin the next.
        if self.reply.1.is_empty() {
            let activity = match self.retry_at.and_then(|at| at.checked_duration_since(Instant::now())) {
                Some(left) => format!("waiting for the model, next try in {} s", left.as_secs() + 1),
                None => self.activity.clone(),
            };
            screen.status(&format!("{frame} {}s · {activity}", elapsed.as_secs()));
        }
    }

    /// A card has shown this call.
    pub fn note_card(&mut self, interrupt: &Value) {
        self.previewed.insert(text(&interrupt["tool_call_id"]).into());
        self.current = None;
    }

    pub fn show(&mut self, screen: &mut Screen, event: &Value) {
        let is_main = event["subagent_name"].is_null();
        let indent = indent(event);
        let mut notice = |message: String| screen.parts(&[(Tone::Dim, &indent), (Tone::Warn, &message)]);
        match text(&event["type"]) {
            "reasoning_delta" => self.activity = "thinking".into(),
            "message_delta" if is_main && self.streams => self.stream(screen, event),
            "message_delta" => self.activity = "writing".into(),
            "message_completed" if is_main => self.complete(screen, &event["message"]),
            "tool_call_started" => self.start(screen, event),
            "tool_output_delta" => self.output(screen, event),
            "tool_call_completed" => self.finish(screen, event),
            "todos_updated" => {
                self.current = Some(String::new());
                todos(screen, &indent, list(&event["todos"]));
            }
            "model_retry" => self.retry(screen, event),
            "context_compacted" => notice("The earlier messages were summarised, to make room.".into()),
            "warning" => notice(format!("Warning: {}", text(&event["message"]))),
            _ => {}
        }
    }

    fn retry(&mut self, screen: &mut Screen, event: &Value) {
        if event["subagent_name"].is_null() {
            self.reply = Default::default();
        }
        // A turn that is joined late replays waits that are partly over.
        let retry_at: Option<jiff::Timestamp> = text(&event["retry_at"]).parse().ok();
        let left_ms = retry_at.and_then(|at| u64::try_from(at.as_millisecond() - Timestamp::now().0).ok());
        let wait = Duration::from_millis(left_ms.min(event["delay_ms"].as_u64()).unwrap_or(0));
        self.retry_at = Some(Instant::now() + wait);

        // A terminal counts the wait down in its status line. A log has only these lines.
        let reason = text(&event["reason"]);
        if reason != self.failure || !screen.is_terminal() {
            let when = if wait.as_secs() == 0 { String::new() } else { format!(" in {:.0} s", wait.as_secs_f64()) };
            let notice = format!("The model failed, and is asked again{when}: {reason}");
            screen.parts(&[(Tone::Dim, &indent(event)), (Tone::Warn, &notice)]);
            self.failure = reason.into();
        }
    }

    fn stream(&mut self, screen: &mut Screen, delta: &Value) {
        if delta["message_id"] != self.reply.0 {
            self.begin_reply(screen);
            self.reply = (text(&delta["message_id"]).into(), String::new());
        }
        let fresh = fresh(delta, self.reply.1.len());
        screen.flow(Tone::Plain, fresh);
        self.reply.1.push_str(fresh);
    }

    /// A blank line sets it off from the calls before it.
    fn begin_reply(&mut self, screen: &mut Screen) {
        screen.settle();
        if self.current.take().is_some() {
            screen.line(Tone::Plain, "");
        }
    }

    fn complete(&mut self, screen: &mut Screen, message: &Value) {
        let content = content_text(&message["content"]);
        let (_, streamed) = std::mem::take(&mut self.reply);
        self.activity = "working".into();
        self.failure.clear();
        if !content.is_empty() && (self.streams || !list(&message["tool_calls"]).is_empty()) {
            if streamed.is_empty() {
                self.begin_reply(screen);
            }
            match content.strip_prefix(&streamed) {
                Some(rest) => screen.flow(Tone::Plain, rest),
                None => screen.line(Tone::Plain, &content),
            }
            screen.settle();
            self.said = content;
        }
    }

    fn start(&mut self, screen: &mut Screen, event: &Value) {
        let id = text(&event["tool_call_id"]);
        self.calls.insert(id.into(), Call { started: event.clone(), ..Call::default() });
        self.activity = text(&event["name"]).into();
        if !BRIEF.contains(&text(&event["name"])) {
            self.turn_to(screen, event);
        }
        if !self.previewed.remove(id) {
            change(screen, event);
        }
    }

    /// Calls overlap, so a call is named again where another's rows have come between.
    fn turn_to(&mut self, screen: &mut Screen, event: &Value) {
        let id = text(&event["tool_call_id"]);
        if self.current.replace(id.into()).as_deref() != Some(id) {
            view::call(screen, &indent(event), self.calls.get(id).map_or(event, |call| &call.started));
        }
    }

    fn output(&mut self, screen: &mut Screen, delta: &Value) {
        let Some(call) = self.calls.get_mut(text(&delta["tool_call_id"])) else { return };
        let fresh = fresh(delta, call.received);
        let mut whole = Vec::new();
        call.received += fresh.len();
        for piece in fresh.split_inclusive('\n') {
            call.line.push_str(&piece[..piece.floor_char_boundary(MAX_LINE_BYTES.saturating_sub(call.line.len()))]);
            if piece.ends_with('\n') {
                let line = std::mem::take(&mut call.line).trim_end().to_owned();
                if call.shown.len() < LIVE_LINES {
                    call.shown.push(line.clone());
                    whole.push(line);
                } else {
                    self.activity = line;
                }
            }
        }
        for line in whole {
            self.turn_to(screen, delta);
            screen.row(&[(Tone::Dim, &format!("{}  │ {line}", indent(delta)))]);
        }
    }

    fn finish(&mut self, screen: &mut Screen, event: &Value) {
        let id = text(&event["tool_call_id"]);
        let name = text(&event["name"]);
        if name != "write_todos" || event["status"] == "error" {
            self.turn_to(screen, event);
        }
        view::result(screen, &indent(event), name, event, &self.calls.remove(id).unwrap_or_default().shown);
        self.activity = "working".into();
    }
}

/// The start of the diff of a change that nobody was asked about.
fn change(screen: &mut Screen, call: &Value) {
    let (old, new) = match (text(&call["name"]), &call["args"]) {
        ("write_file", args) => ("", text(&args["content"])),
        ("edit_file", args) => (text(&args["old_string"]), text(&args["new_string"])),
        _ => return,
    };
    if old.len() + new.len() > MAX_DIFF_BYTES {
        return;
    }
    let diff = TextDiff::from_lines(old, new);
    let gutter = format!("{}  │ ", indent(call));
    let mut lines = diff.iter_all_changes().map(|change| format!("{}{}", change.tag(), change.value().trim_end()));
    for line in lines.by_ref().take(DIFF_LINES) {
        screen.row(&[(Tone::Dim, &gutter), (diff_tone(&line), &line)]);
    }
    if let left @ 1.. = lines.count() {
        screen.row(&[(Tone::Dim, &format!("{gutter}… {left} more"))]);
    }
}

fn todos(screen: &mut Screen, indent: &str, todos: &[Value]) {
    screen.row(&[(Tone::Dim, indent), (Tone::Accent, "● "), (Tone::Bold, "plan")]);
    for todo in todos {
        let (mark, tone) = match text(&todo["status"]) {
            "completed" => ("  [x] ", Tone::Dim),
            "in_progress" => ("  [>] ", Tone::Bold),
            _ => ("  [ ] ", Tone::Plain),
        };
        screen.row(&[(Tone::Dim, indent), (tone, mark), (tone, text(&todo["content"]))]);
    }
}
