//! The lines of a conversation that begin with a slash.

use serde_json::{Value, json};

use super::session::Session;
use super::{Flags, opening};
use crate::agent::{Registries, nearest};
use crate::cli::Outcome;
use crate::cli::client::{escaped, list, text};
use crate::cli::screen::{Screen, Tone};
use crate::cli::threads::{parse_id, view};
use crate::core::protocol::ThreadId;
use crate::export::content_text;

/// Each with its argument and its help.
pub const ALL: [(&str, &str, &str); 11] = [
    ("/model", "[PROVIDER:NAME]", "Show the model, or change it"),
    ("/agent", "[PATH or NAME]", "List agents, or change to one"),
    ("/skills", "", "List the agent's skills, with any warnings"),
    ("/tools", "", "List its tools"),
    ("/threads", "", "List the newest threads"),
    ("/resume", "[ID]", "Go on with that thread, or with the newest other one"),
    ("/new", "", "Begin a new thread"),
    ("/retry", "", "Go on from the turn that failed"),
    ("/rewind", "[N]", "List your messages, or go back to before number N"),
    ("/help", "", "Show this"),
    ("/exit", "", "Leave"),
];
const LISTED_THREADS: u16 = 15;
/// How many of the person's messages show again, with what followed, on coming back to a thread.
const RECALLED: usize = 2;

pub enum Next {
    Read,
    /// Go on with the thread's unfinished turn, if it has one.
    Join,
    Send(String),
    /// Go on from the turn that failed.
    Retry,
    Leave,
}

pub async fn perform(line: &str, session: &mut Session, screen: &mut Screen, flags: &Flags) -> Outcome<Next> {
    let (name, argument) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
    // A message may begin with a path.
    if !line.starts_with('/') || !name[1..].chars().all(|c| c.is_ascii_alphabetic()) {
        return Ok(if name.is_empty() { Next::Read } else { Next::Send(line.into()) });
    }
    let agent = format!("/agents/{}", escaped(&session.agent));
    let unchanged = |why| format!("Nothing was changed: {why}");
    match (&*name.to_lowercase(), argument.trim()) {
        ("/model", "") => screen.line(Tone::Plain, text(&session.api.get(&agent).await?["model"])),
        ("/model", model) => {
            session.switch_model(model).await.map_err(unchanged)?;
            opening::show(session, screen).await?;
        }
        ("/agent", "") => agents(session, screen).await?,
        ("/agent", name) => {
            session.switch_agent(name).await.map_err(unchanged)?;
            opening::show(session, screen).await?;
        }
        ("/skills", "") => skills(screen, &session.api.get(&format!("{agent}/skills")).await?),
        ("/tools", "") => table(screen, &session.api.all(&format!("{agent}/tools")).await?, tool_state),
        ("/threads", "") => view::table(&session.api, screen, LISTED_THREADS).await?,
        ("/resume", id) => {
            let thread = if id.is_empty() { newest_other(session).await? } else { parse_id(id)? };
            session.switch_thread(thread, flags).await.map_err(unchanged)?;
            opening::show(session, screen).await?;
            recall(session, screen).await?;
            return Ok(Next::Join);
        }
        ("/new", "") => {
            session.thread = ThreadId::random();
            screen.line(Tone::Dim, &format!("thread: {}", session.thread));
        }
        ("/retry", "") => return Ok(Next::Retry),
        ("/rewind", number) => rewind(session, screen, number).await?,
        ("/help" | "/", _) => help(screen),
        ("/exit" | "/quit", "") => return Ok(Next::Leave),
        (name, _) => {
            let skills = session.api.get(&format!("{agent}/skills")).await?;
            let is_command = ALL.iter().any(|(command, ..)| *command == name);
            if !is_command
                && list(&skills["items"]).iter().any(|skill| text(&skill["name"]).eq_ignore_ascii_case(&name[1..]))
            {
                return Ok(Next::Send(line.into()));
            }
            return Err(match nearest(name, ALL.iter().map(|(name, ..)| *name)) {
                Some(known) if known == name => format!("{name} takes no argument."),
                Some(known) => format!("There is no {name}. Did you mean {known}?"),
                None => format!("There is no {name}; see /help. To send it as a message, put a space before it."),
            });
        }
    }
    Ok(Next::Read)
}

fn help(screen: &mut Screen) {
    for (name, argument, help) in ALL {
        screen.parts(&[(Tone::Bold, &format!("{:24}", format!("{name} {argument}"))), (Tone::Plain, help)]);
    }
    screen
        .line(Tone::Dim, "Tab completes a command. Up and Ctrl-R search the history. A paste may have several lines.");
    screen.line(Tone::Dim, "/NAME starts the skill of that name, with the rest of the line as its arguments.");
    screen.line(Tone::Dim, "Ctrl-C cancels a turn and keeps the thread. Ctrl-D leaves.");
}

/// A row for each item: its name, its `state` and its description.
fn table(screen: &mut Screen, items: &[Value], state: impl Fn(&Value) -> String) {
    let widest = |cell: &dyn Fn(&Value) -> usize| items.iter().map(cell).max().unwrap_or_default().min(32);
    let names = widest(&|item| text(&item["name"]).len());
    let states = widest(&|item| state(item).len());
    for item in items {
        let name = format!("{:names$}  ", text(&item["name"]));
        let state = format!("{:states$}  ", state(item));
        screen.row(&[(Tone::Bold, &name), (Tone::Accent, &state), (Tone::Dim, text(&item["description"]))]);
        list(&item["lacking"]).iter().for_each(|lack| screen.line(Tone::Warn, &format!("  {}", text(lack))));
    }
}

fn tool_state(tool: &Value) -> String {
    let states = [("attached", false, "catalog"), ("approval", true, "asks"), ("available", false, "unavailable")];
    let held = states.iter().filter(|(field, value, _)| tool[field] == *value);
    held.map(|(.., word)| *word).collect::<Vec<_>>().join(", ")
}

fn skills(screen: &mut Screen, skills: &Value) {
    if list(&skills["items"]).is_empty() {
        screen.line(Tone::Dim, "This agent has no skills.");
    }
    table(screen, list(&skills["items"]), |skill| {
        let note = if skill["disable_model_invocation"] == true { ", on request" } else { "" };
        format!("{}{note}", text(&skill["source"]))
    });
    for warning in list(&skills["warnings"]) {
        screen.line(Tone::Warn, &format!("{}: {}", text(&warning["path"]), text(&warning["message"])));
    }
}

async fn agents(session: &Session, screen: &mut Screen) -> Outcome {
    let mut agents = session.api.all("/agents").await?;
    if session.local.is_some() {
        let others = Registries::bundled().agents.iter().filter(|entry| entry.name != session.agent);
        agents.extend(others.map(|entry| json!({"name": entry.name, "description": entry.description})));
    }
    table(screen, &agents, |agent| if agent["name"] == session.agent { "current" } else { "" }.into());
    Ok(())
}

async fn newest_other(session: &Session) -> Outcome<ThreadId> {
    let page = session.api.get("/threads?limit=2").await?;
    let other = list(&page["items"]).iter().map(|it| text(&it["id"])).find(|id| *id != session.thread.as_str());
    Ok(parse_id(other.ok_or("There is no other thread.")?)?)
}

/// A list below the thread, which exists only from its first message.
async fn of_thread(session: &Session, route: &str) -> Outcome<Vec<Value>> {
    match session.api.all(&format!("/threads/{}/{route}", session.thread)).await {
        Err(refusal) if refusal.code == "not_found" => Ok(Vec::new()),
        items => Ok(items?),
    }
}

/// Shows where the conversation stood.
pub async fn recall(session: &Session, screen: &mut Screen) -> Outcome {
    let messages = of_thread(session, "messages").await?;
    let asked = messages.iter().enumerate().filter(|(_, message)| message["role"] == "user");
    let from = asked.rev().nth(RECALLED - 1).map_or(0, |(place, _)| place);
    if from > 0 {
        screen.line(Tone::Dim, &format!("\n… {from} earlier messages, which `holdfast threads show` prints"));
    }
    view::conversation(screen, &messages[from..]);
    Ok(())
}

async fn rewind(session: &Session, screen: &mut Screen, number: &str) -> Outcome {
    let mut inputs = of_thread(session, "checkpoints").await?;
    inputs.retain(|checkpoint| checkpoint["kind"] == "input" && checkpoint["abandoned"] == false);
    if inputs.is_empty() {
        return Err("There is nothing to go back to yet.".into());
    }
    if number.is_empty() {
        let mut asked = of_thread(session, "messages").await?;
        asked.retain(|message| message["role"] == "user");
        for (place, input) in inputs.iter().enumerate() {
            // Another client's input may hold several messages, and then they do not pair up.
            let message = asked.get(place).filter(|_| asked.len() == inputs.len());
            let label = message.map_or_else(|| text(&input["created_at"]).into(), |it| content_text(&it["content"]));
            screen.row(&[(Tone::Bold, &format!("{:>3}  ", place + 1)), (Tone::Plain, &label)]);
        }
        screen.line(Tone::Dim, "/rewind N takes the messages and the thread's files back to before number N.");
        return Ok(());
    }
    let input = number.parse::<usize>().ok().and_then(|number| inputs.get(number.checked_sub(1)?));
    let input = input.ok_or_else(|| format!("Expected a number from 1 to {}; /rewind lists them.", inputs.len()))?;
    let body = json!({"checkpoint_id": input["parent_id"]});
    let rewound = session.api.post(&format!("/threads/{}/rewind", session.thread), body).await?;
    screen.line(Tone::Plain, &format!("The thread is back to before message {number}."));
    for mount in list(&rewound["unchanged_mounts"]) {
        screen.line(Tone::Warn, &format!("The files in {} are not the thread's own, and stay.", text(mount)));
    }
    session.leave_export(screen).await;
    Ok(())
}
