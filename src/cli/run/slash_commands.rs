//! The slash commands of a conversation, such as `/model` and `/rewind`.

use serde_json::{Value, json};

use super::session::ThreadSession;
use super::{RunFlags, banner, revert, standing_approvals};
use crate::agent::{AgentRegistries, nearest_word};
use crate::cli::CliResult;
use crate::cli::client::{json_items, json_str, url_encode};
use crate::cli::screen::{TerminalWriter, TextStyle};
use crate::cli::threads::patch::show_changes;
use crate::cli::threads::{parse_thread_id, view};
use crate::core::protocol::ThreadId;
use crate::export::content_text;

pub struct SlashCommand {
    pub name: &'static str,
    /// How `/help` shows the argument. It is empty if the command takes none.
    argument: &'static str,
    help: &'static str,
}

impl SlashCommand {
    const fn new(name: &'static str, argument: &'static str, help: &'static str) -> Self {
        Self { name, argument, help }
    }
}

pub const SLASH_COMMANDS: [SlashCommand; 15] = [
    SlashCommand::new("/model", "[PROVIDER:NAME]", "Show the model, or change it"),
    SlashCommand::new("/agent", "[PATH or NAME]", "List agents, or change to one"),
    SlashCommand::new("/skills", "", "List the agent's skills, with any warnings"),
    SlashCommand::new("/tools", "", "List its tools"),
    SlashCommand::new("/threads", "", "List the newest threads"),
    SlashCommand::new("/resume", "[ID]", "Go on with that thread, or with the newest other one"),
    SlashCommand::new("/new", "", "Begin a new thread"),
    SlashCommand::new("/retry", "", "Go on from the turn that failed"),
    SlashCommand::new("/diff", "", "Show what has changed in the thread's workspace"),
    SlashCommand::new("/rewind", "[N]", "List your messages, or go back to before number N"),
    SlashCommand::new("/revert", "[N]", "List the steps that changed files, or take back step N"),
    SlashCommand::new("/approvals", "", "List what is approved for the rest of the thread"),
    SlashCommand::new("/revoke", "N or all", "End that standing approval, so that it asks again"),
    SlashCommand::new("/help", "", "Show this"),
    SlashCommand::new("/exit", "", "Leave"),
];
const LISTED_THREADS: u16 = 15;
/// How many of the user's messages are shown again, with what followed them, when the user returns to a thread.
const RECALLED_USER_MESSAGES: usize = 2;

/// What the conversation does next.
pub enum ConversationStep {
    /// Read a line from the user.
    Read,
    /// Go on with the thread's unfinished turn, if it has one.
    Join,
    Send(String),
    /// Go on from the turn that failed.
    Retry,
    Leave,
}

/// Runs the line if it is a slash command. Any other line, and a line that names a skill, is a message to send.
pub async fn handle_line(
    line: &str,
    session: &mut ThreadSession,
    screen: &mut TerminalWriter,
    flags: &RunFlags,
) -> CliResult<ConversationStep> {
    let (name, argument) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
    // A message may begin with a path such as `/etc/hosts`, which is not a command.
    if !line.starts_with('/') || !name[1..].chars().all(|c| c.is_ascii_alphabetic()) {
        return Ok(if name.is_empty() { ConversationStep::Read } else { ConversationStep::Send(line.into()) });
    }
    let agent = format!("/agents/{}", url_encode(&session.agent));
    let unchanged = |reason| format!("Nothing was changed: {reason}");
    match (&*name.to_lowercase(), argument.trim()) {
        ("/model", "") => screen.line(TextStyle::Plain, json_str(&session.api.get(&agent).await?["model"])),
        ("/model", model) => {
            session.switch_model(model).await.map_err(unchanged)?;
            banner::show(session, screen).await?;
        }
        ("/agent", "") => show_agents(session, screen).await?,
        ("/agent", name) => {
            session.switch_agent(name).await.map_err(unchanged)?;
            banner::show(session, screen).await?;
        }
        ("/skills", "") => show_skills(screen, &session.api.get(&format!("{agent}/skills")).await?),
        ("/tools", "") => show_table(screen, &session.api.get_all_pages(&format!("{agent}/tools")).await?, tool_state),
        ("/threads", "") => view::show_thread_table(&session.api, screen, LISTED_THREADS).await?,
        ("/resume", id) => {
            let thread = if id.is_empty() { newest_other_thread(session).await? } else { parse_thread_id(id)? };
            session.switch_thread(thread, flags).await.map_err(unchanged)?;
            banner::show(session, screen).await?;
            show_recent_messages(session, screen).await?;
            return Ok(ConversationStep::Join);
        }
        ("/new", "") => {
            session.thread = ThreadId::random();
            screen.line(TextStyle::Dim, &format!("thread: {}", session.thread));
        }
        ("/retry", "") => return Ok(ConversationStep::Retry),
        ("/diff", "") => show_changes(&session.api, &session.thread, screen).await?,
        ("/rewind", number) => rewind(session, screen, number).await?,
        ("/revert", "") => revert::list_steps(session, screen).await?,
        ("/revert", number) => revert::take_back(session, screen, number).await?,
        ("/approvals", "") => standing_approvals::list(session, screen).await?,
        ("/revoke", number) => standing_approvals::revoke(session, screen, number).await?,
        ("/help" | "/", _) => show_help(screen),
        ("/exit" | "/quit", "") => return Ok(ConversationStep::Leave),
        (name, _) => {
            let skills = session.api.get(&format!("{agent}/skills")).await?;
            let is_command = SLASH_COMMANDS.iter().any(|command| command.name == name);
            if !is_command
                && json_items(&skills["items"])
                    .iter()
                    .any(|skill| json_str(&skill["name"]).eq_ignore_ascii_case(&name[1..]))
            {
                return Ok(ConversationStep::Send(line.into()));
            }
            return Err(match nearest_word(name, SLASH_COMMANDS.iter().map(|command| command.name)) {
                Some(known) if known == name => format!("{name} takes no argument."),
                Some(known) => format!("There is no {name}. Did you mean {known}?"),
                None => format!("There is no {name}; see /help. To send it as a message, put a space before it."),
            });
        }
    }
    Ok(ConversationStep::Read)
}

fn show_help(screen: &mut TerminalWriter) {
    for SlashCommand { name, argument, help } in SLASH_COMMANDS {
        screen.styled_line(&[
            (TextStyle::Bold, &format!("{:24}", format!("{name} {argument}"))),
            (TextStyle::Plain, help),
        ]);
    }
    screen.line(
        TextStyle::Dim,
        "Tab completes a command. Up and Ctrl-R search the history. A paste may have several lines.",
    );
    screen.line(TextStyle::Dim, "/NAME starts the skill of that name, with the rest of the line as its arguments.");
    screen.line(TextStyle::Dim, "Ctrl-C cancels a turn and keeps the thread. Ctrl-D leaves.");
}

/// Shows a row for each item, with its name, its `state` and its description.
fn show_table(screen: &mut TerminalWriter, items: &[Value], state: impl Fn(&Value) -> String) {
    let widest = |cell: &dyn Fn(&Value) -> usize| items.iter().map(cell).max().unwrap_or_default().min(32);
    let name_width = widest(&|item| json_str(&item["name"]).len());
    let state_width = widest(&|item| state(item).len());
    for item in items {
        let name = format!("{:name_width$}  ", json_str(&item["name"]));
        let state = format!("{:state_width$}  ", state(item));
        screen.truncated_line(&[
            (TextStyle::Bold, &name),
            (TextStyle::Accent, &state),
            (TextStyle::Dim, json_str(&item["description"])),
        ]);
        json_items(&item["lacking"])
            .iter()
            .for_each(|requirement| screen.line(TextStyle::Warn, &format!("  {}", json_str(requirement))));
    }
}

fn tool_state(tool: &Value) -> String {
    let mut labels = Vec::new();
    if tool["attached"] == false {
        labels.push("catalog");
    }
    if tool["approval"] == true {
        labels.push("asks");
    }
    if tool["available"] == false {
        labels.push("unavailable");
    }
    labels.join(", ")
}

fn show_skills(screen: &mut TerminalWriter, skills: &Value) {
    if json_items(&skills["items"]).is_empty() {
        screen.line(TextStyle::Dim, "This agent has no skills.");
    }
    show_table(screen, json_items(&skills["items"]), |skill| {
        let note = if skill["disable_model_invocation"] == true { ", on request" } else { "" };
        format!("{}{note}", json_str(&skill["source"]))
    });
    for warning in json_items(&skills["warnings"]) {
        screen.line(TextStyle::Warn, &format!("{}: {}", json_str(&warning["path"]), json_str(&warning["message"])));
    }
}

async fn show_agents(session: &ThreadSession, screen: &mut TerminalWriter) -> CliResult {
    let mut agents = session.api.get_all_pages("/agents").await?;
    if session.local.is_some() {
        let others = AgentRegistries::bundled().agents.iter().filter(|entry| entry.name != session.agent);
        agents.extend(others.map(|entry| json!({"name": entry.name, "description": entry.description})));
    }
    show_table(screen, &agents, |agent| if agent["name"] == session.agent { "current" } else { "" }.into());
    Ok(())
}

async fn newest_other_thread(session: &ThreadSession) -> CliResult<ThreadId> {
    let page = session.api.get("/threads?limit=2").await?;
    let other =
        json_items(&page["items"]).iter().map(|item| json_str(&item["id"])).find(|id| *id != session.thread.as_str());
    Ok(parse_thread_id(other.ok_or("There is no other thread.")?)?)
}

/// Shows the end of the conversation so far.
pub async fn show_recent_messages(session: &ThreadSession, screen: &mut TerminalWriter) -> CliResult {
    let messages = session.list_thread_items("messages").await?;
    let user_messages = messages.iter().enumerate().filter(|(_, message)| message["role"] == "user");
    let first_shown = user_messages.rev().nth(RECALLED_USER_MESSAGES - 1).map_or(0, |(index, _)| index);
    if first_shown > 0 {
        screen
            .line(TextStyle::Dim, &format!("\n… {first_shown} earlier messages, which `holdfast threads show` prints"));
    }
    view::show_conversation(screen, &messages[first_shown..]);
    Ok(())
}

async fn rewind(session: &ThreadSession, screen: &mut TerminalWriter, number: &str) -> CliResult {
    let mut inputs = session.list_thread_items("checkpoints").await?;
    inputs.retain(|checkpoint| checkpoint["kind"] == "input" && checkpoint["abandoned"] == false);
    if inputs.is_empty() {
        return Err("There is nothing to go back to yet.".into());
    }
    if number.is_empty() {
        let mut user_messages = session.list_thread_items("messages").await?;
        user_messages.retain(|message| message["role"] == "user");
        for (index, input) in inputs.iter().enumerate() {
            // An input from another client may hold several messages, and then inputs and messages do not pair up.
            let message = if user_messages.len() == inputs.len() { user_messages.get(index) } else { None };
            let label =
                message.map_or_else(|| json_str(&input["created_at"]).into(), |item| content_text(&item["content"]));
            screen.truncated_line(&[(TextStyle::Bold, &format!("{:>3}  ", index + 1)), (TextStyle::Plain, &label)]);
        }
        screen.line(TextStyle::Dim, "/rewind N takes the messages and the thread's files back to before number N.");
        return Ok(());
    }
    let input = number.parse::<usize>().ok().and_then(|number| inputs.get(number.checked_sub(1)?));
    let input = input.ok_or_else(|| format!("Expected a number from 1 to {}; /rewind lists them.", inputs.len()))?;
    let body = json!({"checkpoint_id": input["parent_id"]});
    let rewound = session.api.post(&format!("/threads/{}/rewind", session.thread), body).await?;
    screen.line(TextStyle::Plain, &format!("The thread is back to before message {number}."));
    for mount in json_items(&rewound["unchanged_mounts"]) {
        screen.line(TextStyle::Warn, &format!("The files in {} are not the thread's own, and stay.", json_str(mount)));
    }
    session.export_to_log_dir(screen).await;
    Ok(())
}
