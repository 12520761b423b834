//! The command line of `holdfast run`.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::agent::{AgentOverrides, ReviewMode};
use crate::cli::thread_location::ThreadLocationFlags;
use crate::cli::threads::parse_thread_id;
use crate::core::protocol::{ApprovalScope, Decision, ThreadId};

#[derive(Args)]
#[command(after_help = "Exit codes: 0 completed, 1 failed, 2 bad flags, 3 a decision is needed, 130 cancelled")]
pub struct RunFlags {
    /// The task. Without one, or with `-`, it is read from standard input; at a terminal, a conversation begins
    pub prompt: Option<String>,
    /// Hold a conversation
    #[arg(short, long, conflicts_with_all = ["json", "decide"])]
    pub interactive: bool,
    /// Go on with this thread, with the flags that it was run with. It is made on first use
    #[arg(long, value_name = "ID", value_parser = parse_thread_id)]
    pub thread: Option<ThreadId>,
    /// Answer an interrupt with approve, approve_always:call, approve_always:tool, reject, reject:REASON, respond:TEXT or edit:JSON; repeat it for each
    #[arg(long, value_name = "ID=DECISION", value_parser = parse_decision, requires = "thread", conflicts_with = "prompt")]
    pub decide: Vec<(String, Decision)>,
    /// Go on from the thread's failed turn, with no new prompt
    #[arg(long, requires = "thread", conflicts_with_all = ["prompt", "interactive", "decide"])]
    pub retry: bool,
    /// Print each event as a line of JSON, in place of the answer
    #[arg(long)]
    pub json: bool,
    /// An agent.yaml, its folder, or a name from `agents list` or on the server [default: ./agent.yaml, else a built-in agent]
    #[arg(long, value_name = "PATH")]
    pub agent: Option<PathBuf>,
    /// The model, such as anthropic:claude-sonnet-5-6
    #[arg(long, value_name = "PROVIDER:NAME", conflicts_with = "server")]
    pub model: Option<String>,
    /// A folder of yours for the agent to work in [default: the agent's, else a private one]
    #[arg(long, value_name = "DIR", conflicts_with = "server")]
    workspace: Option<PathBuf>,
    /// What to ask about: each write and command (calls), or only what leaves the thread, with its real diff (effects)
    #[arg(long, value_name = "MODE", value_parser = review_parser(), ignore_case = true, conflicts_with = "server")]
    review: Option<ReviewMode>,
    /// A skill, or a folder of skills, in place of the agent's host folders; repeat it for several
    #[arg(long, value_name = "DIR", conflicts_with = "server")]
    skill: Vec<PathBuf>,
    /// Look for personal and project skills, whatever the agent says
    #[arg(long, overrides_with = "no_discover_skills", conflicts_with = "server")]
    discover_skills: bool,
    /// Leave out the personal and project skills
    #[arg(long, conflicts_with = "server")]
    no_discover_skills: bool,
    /// A tool for the catalog, in place of the agent's, or ask_human; repeat it for several
    #[arg(long, value_name = "NAME", conflicts_with = "server")]
    tool: Vec<String>,
    /// Let the agent ask you questions
    #[arg(long, conflicts_with = "server")]
    human_supervised: bool,
    /// Run every call without asking
    #[arg(long, overrides_with = "no_auto_approve")]
    auto_approve: bool,
    /// Take back a thread's --auto-approve
    #[arg(long)]
    no_auto_approve: bool,
    #[command(flatten)]
    pub location: ThreadLocationFlags,
}

impl RunFlags {
    /// Returns the changes that these flags make to the agent.
    pub fn overrides(&self) -> AgentOverrides {
        let switch = |yes: bool, no: bool| (yes || no).then_some(yes);
        AgentOverrides {
            workspace: self.workspace.clone(),
            review: self.review,
            skills: (!self.skill.is_empty()).then(|| self.skill.clone()),
            discover_skills: switch(self.discover_skills, self.no_discover_skills),
            tools: (!self.tool.is_empty()).then(|| self.tool.clone()),
            human_supervised: self.human_supervised,
            auto_approve: switch(self.auto_approve, self.no_auto_approve),
        }
    }
}

fn review_parser() -> impl TypedValueParser<Value = ReviewMode> {
    let mode =
        |name: String| if name.eq_ignore_ascii_case("effects") { ReviewMode::Effects } else { ReviewMode::Calls };
    PossibleValuesParser::new(["effects", "calls"]).map(mode)
}

fn parse_decision(text: &str) -> Result<(String, Decision), String> {
    const FORMS: &str = "expected an interrupt's id, `=`, and approve, approve_always:call, approve_always:tool, \
                         reject, reject:REASON, respond:TEXT or edit:JSON";

    let (id, decision) = text.split_once('=').ok_or(FORMS)?;
    let (kind, rest) = decision.split_once(':').map_or((decision, None), |(kind, rest)| (kind, Some(rest)));
    let decision = match (&*kind.to_lowercase(), rest) {
        ("approve", None) => Decision::Approve {},
        ("approve_always", Some(scope)) if scope.eq_ignore_ascii_case("call") => {
            Decision::ApproveAlways { scope: ApprovalScope::Call }
        }
        ("approve_always", Some(scope)) if scope.eq_ignore_ascii_case("tool") => {
            Decision::ApproveAlways { scope: ApprovalScope::Tool }
        }
        ("reject", reason) => Decision::Reject { message: reason.map(Into::into) },
        ("respond", Some(message)) => Decision::Respond { message: message.into() },
        ("edit", Some(json)) => Decision::Edit {
            args: serde_json::from_str(json).map_err(|error| format!("the arguments are no JSON object: {error}"))?,
        },
        _ => return Err(FORMS.into()),
    };
    Ok((id.to_lowercase(), decision))
}
