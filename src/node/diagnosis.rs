//! Checks an installation by trying each thing that a server would need. It serves nothing, and runs no thread.

use std::sync::Arc;
use std::time::Duration;

use super::folders::open_layout;
use crate::agent::{
    AgentDefinition, ContextTemplate, ExecutionContext, Isolation, ProviderKind, RemoteProtocol, header_value,
};
use crate::config::{DatabaseLocation, NodeOptions};
use crate::core::protocol::{ConversationTurn, RetryProgress, TurnBlock};
use crate::db::Db;
use crate::engine::{AgentSetupError, ServedAgent};
use crate::extension::Scope;
use crate::files::ContentStore;
use crate::model::{ModelAttemptRequest, RequestBodyCache};
use crate::secret_values::UserSecrets;
use crate::secrets::SecretStore;
use crate::task::{Shutdown, run_blocking};

const MODEL_TIMEOUT: Duration = Duration::from_secs(60);

/// Whether a finding needs the operator's attention.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FindingSeverity {
    Fine,
    Warning,
    Problem,
}

/// The result of one check.
#[derive(Debug)]
pub struct DiagnosisFinding {
    pub severity: FindingSeverity,
    /// One word for what was checked, such as `database`.
    pub subject: &'static str,
    /// For a warning or a problem, the text ends with the remedy.
    pub text: String,
}

/// Runs all checks, and reports each finding as soon as it is known.
///
/// This opens and migrates the database as a server's start would, and asks each agent's models for one word.
pub async fn diagnose(
    options: &NodeOptions,
    definitions: Vec<AgentDefinition>,
    report: &mut dyn FnMut(DiagnosisFinding),
) {
    let mut checker = InstallationChecker { report };
    let layout = match open_layout(options) {
        Ok(layout) => layout,
        Err(why) => return checker.report(FindingSeverity::Problem, "folders", why),
    };
    checker.report(FindingSeverity::Fine, "folders", options.paths.data_dir.display().to_string());
    checker.check_storage(options).await;
    for definition in definitions {
        if let Err(error) = AgentSetupError::check_secret_key(&definition, !options.secret_keys.is_empty()) {
            checker.report(FindingSeverity::Problem, "agent", error.to_string());
            continue;
        }
        let layout = layout.clone();
        match run_blocking(move || ServedAgent::open(definition, layout)).await {
            Ok(agent) => checker.check_agent(&agent).await,
            Err(error) => checker.report(FindingSeverity::Problem, "agent", error.to_string()),
        }
    }
}

struct InstallationChecker<'a> {
    report: &'a mut dyn FnMut(DiagnosisFinding),
}

impl InstallationChecker<'_> {
    fn report(&mut self, severity: FindingSeverity, subject: &'static str, text: String) {
        (self.report)(DiagnosisFinding { severity, subject, text });
    }

    /// Checks the database, and then the bucket if there is a bucket.
    async fn check_storage(&mut self, options: &NodeOptions) {
        let db = match Db::open(&options.database, options.lease).await {
            Ok(db) => Arc::new(db),
            Err(error) => {
                let remedy = match options.database {
                    DatabaseLocation::Sqlite(_) => "check the file, or name another with --database",
                    DatabaseLocation::Postgres(_) => {
                        "check that the server runs, that the database exists and that the user may create tables"
                    }
                };
                return self.report(FindingSeverity::Problem, "database", format!("{error}; {remedy}"));
            }
        };
        self.report(FindingSeverity::Fine, "database", options.database.to_string());
        self.check_secrets(&SecretStore::new(db.clone(), options.secret_keys.clone())).await;
        if let Err(why) = ContentStore::open(options.storage.clone(), db, Shutdown::default()).await {
            self.report(FindingSeverity::Problem, "contents", why);
        } else if let Some(bucket) = &options.storage.bucket {
            self.report(FindingSeverity::Fine, "contents", bucket.to_string());
        }
    }

    /// Reports what a change of the key has still to do. It says nothing if there is neither a key nor a secret.
    async fn check_secrets(&mut self, secrets: &SecretStore) {
        let usage = match secrets.key_usage().await {
            Ok(usage) => usage,
            Err(error) => return self.report(FindingSeverity::Problem, "secrets", error.to_string()),
        };
        if let Some(problem) = usage.problem() {
            self.report(FindingSeverity::Problem, "secrets", problem);
        }
        if usage.under_other_keys > 0 {
            let text = format!(
                "{} under another key than the first; once every node has the same first key, run `holdfast secrets rekey`",
                usage.under_other_keys
            );
            self.report(FindingSeverity::Warning, "secrets", text);
        }
        if secrets.has_key() {
            self.report(FindingSeverity::Fine, "secrets", format!("{} under the first key", usage.under_first_key));
        }
    }

    async fn check_agent(&mut self, agent: &ServedAgent) {
        self.report(FindingSeverity::Fine, "agent", agent.definition.name.clone());
        self.check_sandbox(agent);
        if agent.definition.asks_about_effects() {
            let text =
                "effects: what can be undone runs unasked, and a person is asked before anything leaves the thread";
            self.report(FindingSeverity::Fine, "review", text.into());
        }
        self.check_skills(agent);
        for hook in agent.definition.hooks.iter() {
            let text = format!("{}: a {}, which was not called", hook.point.as_str(), hook.action.key());
            self.report(FindingSeverity::Fine, "hooks", text);
        }
        let context = agent.definition.context_schema.as_ref().map(|schema| schema.defaults()).unwrap_or_default();
        self.check_tools(agent, &context).await;
        self.check_remote_subagents(agent).await;
        self.check_models(agent, &context).await;
    }

    /// `context` has the schema's defaults. A server that needs more is not contacted.
    async fn check_tools(&mut self, agent: &ServedAgent, context: &ExecutionContext) {
        let all_servers = agent.tool_provider.mcp_servers();
        let servers = all_servers.for_context(context, &UserSecrets::default()).unwrap_or_else(|_| all_servers.clone());
        for name in servers.servers_that_need_context() {
            let text = format!(
                "the MCP server {name} was not tried, since its headers need a context or a user's secret; try it in \
                 an execution, or with `holdfast tools call --context`"
            );
            self.report(FindingSeverity::Warning, "tools", text);
        }
        for name in all_servers.servers_that_need_user() {
            let text = format!(
                "the MCP server {name} was not tried, since each user signs in to it, which needs HOLDFAST_SECRET_KEY"
            );
            self.report(FindingSeverity::Warning, "tools", text);
        }
        let (_, warnings) = agent.tool_provider.new_executor_with(&servers).await;
        for warning in warnings {
            self.report(FindingSeverity::Problem, "tools", warning);
        }
    }

    fn check_sandbox(&mut self, agent: &ServedAgent) {
        match &agent.shell {
            Ok(None) => self.report(FindingSeverity::Fine, "sandbox", "the agent has no shell".into()),
            Ok(Some(shell)) => {
                let severity =
                    if shell.isolation() == Isolation::None { FindingSeverity::Warning } else { FindingSeverity::Fine };
                self.report(severity, "sandbox", format!("isolation: {}", shell.isolation().as_str()));
                for note in [shell.notes(), agent.file_view.notes(shell)].concat() {
                    self.report(FindingSeverity::Warning, "sandbox", note);
                }
            }
            Err(why) => self.report(FindingSeverity::Problem, "sandbox", format!("the shell is off: {why}")),
        }
    }

    fn check_skills(&mut self, agent: &ServedAgent) {
        let Ok(catalog) = agent.file_view.catalog() else { return };
        self.report(FindingSeverity::Fine, "skills", format!("{} found", catalog.skills.len()));
        for warning in catalog.warnings {
            self.report(FindingSeverity::Warning, "skills", format!("{}: {}", warning.path, warning.message));
        }
    }

    /// Checks the remote subagents of the agent, and of its subagents at any depth.
    async fn check_remote_subagents(&mut self, agent: &ServedAgent) {
        let mut to_visit = vec![agent];
        while let Some(agent) = to_visit.pop() {
            for remote in agent.remotes.iter() {
                let name = &remote.config.name;
                let server = match remote.probe().await {
                    Ok(RemoteProtocol::Holdfast) => "a Holdfast",
                    Ok(RemoteProtocol::LangGraph) => "a LangGraph server",
                    Err(failure) => {
                        let text = format!("{name}: {}; check the subagent's url, agent and key", failure.message);
                        self.report(FindingSeverity::Problem, "remote", text);
                        continue;
                    }
                };
                self.report(FindingSeverity::Fine, "remote", format!("{name}: {} on {server}", remote.config.agent));
            }
            to_visit.extend(agent.subagents().map(Arc::as_ref));
        }
    }

    /// Checks the agent's model, and then each of its fallbacks.
    async fn check_models(&mut self, agent: &ServedAgent, context: &ExecutionContext) {
        let models = std::iter::successors(Some(&agent.definition.model), |model| model.fallback.as_deref());
        for (config, model) in models.zip(0..) {
            let label = config.label();
            if !config.secret_names().is_empty() {
                let text =
                    format!("{label} was not tried, since it needs a user's secret; start an execution as a user");
                self.report(FindingSeverity::Warning, "model", text);
                continue;
            }
            let can_fill =
                |text: &String| ContextTemplate::parse(text).fill(|name| header_value(name, context)).is_ok();
            if !config.headers.values().all(can_fill) {
                let text =
                    format!("{label} was not tried, since its headers need a context; start an execution with one");
                self.report(FindingSeverity::Warning, "model", text);
                continue;
            }
            let result = match config.provider {
                ProviderKind::Scripted(_) => Ok("replies from its script".into()),
                _ => probe_model(agent, RetryProgress { model, ..RetryProgress::default() }, context).await,
            };
            match result {
                Ok(text) => self.report(FindingSeverity::Fine, "model", format!("{label} {text}")),
                Err(text) => {
                    let text = format!("{label} {text}; check the model's name, base_url and key");
                    self.report(FindingSeverity::Problem, "model", text);
                }
            }
        }
    }
}

/// Asks a model for one word. Either result is the rest of a sentence that begins with the model's name.
async fn probe_model(
    agent: &ServedAgent,
    which_model: RetryProgress,
    context: &ExecutionContext,
) -> Result<String, String> {
    let turns = [Arc::new(ConversationTurn::User(vec![TurnBlock::Text("Say OK.".into())]))];
    let request = ModelAttemptRequest {
        scope: &Scope { context: Arc::new(context.clone()), ..Scope::default() },
        system: "Answer in one word.",
        turns: &turns,
        tools: &[],
        cache: &RequestBodyCache::default(),
    };
    let Ok(attempt) = tokio::time::timeout(MODEL_TIMEOUT, agent.model.attempt(request, which_model, &mut |_| {})).await
    else {
        return Err(format!("did not answer in {} s", MODEL_TIMEOUT.as_secs()));
    };
    match attempt.outcome {
        Ok(_) => Ok(format!("answered in {} ms", attempt.call.duration_ms)),
        Err(failure) => Err(format!("failed: {}", failure.message)),
    }
}
