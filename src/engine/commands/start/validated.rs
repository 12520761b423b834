//! The checks of a start that need no database.

use crate::config::Quota;
use crate::core::journal::{ExecutionBudget, ExecutionRequest, InputTurn, MountLocation};
use crate::core::protocol::{Metadata, OnBusy, Owner, RequestError, StartRequest, TextOr, ThreadId, check_metadata};
use crate::engine::ServedAgent;
use crate::engine::authorization::{authorize_context, refuse_claims};
use crate::engine::commands::MAX_IDEMPOTENCY_KEY_BYTES;
use crate::engine::commands::input::{InputFiles, stored_files, stored_messages};
use crate::engine::commands::limits::{budget_of, check_within_agent_limits};
use crate::engine::owner_files::check_store_size;
use crate::files::{TreeUsage, backend};

/// A request with its input and files in their stored form.
pub(super) struct ValidatedRequest {
    pub agent: Option<String>,
    pub agent_version: Option<i64>,
    pub thread_id: ThreadId,
    pub input: Vec<InputTurn>,
    pub files: InputFiles,
    pub context: Option<Metadata>,
    pub metadata: Metadata,
    pub on_busy: OnBusy,
    pub budget: ExecutionBudget,
    pub webhook: Option<String>,
    pub idempotency: Option<IdempotencyCheck>,
}

pub(super) struct IdempotencyCheck {
    pub key: String,
    pub request_digest: blake3::Hash,
}

impl ValidatedRequest {
    /// This blocks, since it decodes images and cuts files into chunks.
    pub fn of(
        request: StartRequest,
        idempotency_key: Option<String>,
        allow_empty_input: bool,
    ) -> Result<Self, RequestError> {
        if let Some(metadata) = &request.metadata {
            check_metadata("metadata", metadata)?;
        }
        if let Some(context) = &request.context {
            check_metadata("context", context)?;
        }
        let idempotency = idempotency_key.map(|key| IdempotencyCheck::of(key, &request)).transpose()?;
        let input = match request.input {
            TextOr::Other(messages) if messages.is_empty() && allow_empty_input => Vec::new(),
            input => stored_messages(input)?,
        };
        let new_thread_id = if request.on_busy == Some(OnBusy::Join) { ThreadId::unnamed } else { ThreadId::random };
        Ok(Self {
            agent: request.agent,
            agent_version: request.agent_version,
            thread_id: request.thread_id.unwrap_or_else(new_thread_id),
            input,
            files: stored_files(request.files.unwrap_or_default())?,
            context: request.context,
            metadata: request.metadata.unwrap_or_default(),
            on_busy: request.on_busy.unwrap_or_default(),
            budget: budget_of(request.limits.unwrap_or_default())?,
            webhook: request.webhook,
            idempotency,
        })
    }

    /// Returns the request as the journal stores it, if the agent can take it and the thread has room for its files.
    /// `context` is the one that the execution would run with, and `usage` measures the thread's present files.
    pub fn for_agent(
        &self,
        owner: &Owner,
        agent: &ServedAgent,
        context: Metadata,
        quota: Quota,
        usage: &TreeUsage,
    ) -> Result<ExecutionRequest, RequestError> {
        self.context.iter().try_for_each(|given| refuse_claims(owner, given))?;
        let context = authorize_context(owner, agent, context)?;
        check_within_agent_limits(self.budget, &agent.definition)?;
        if self.budget.max_cost.is_some() {
            agent.require_prices("limits.max_cost").map_err(RequestError::invalid)?;
        }
        let topology = agent.file_view.topology(&context, None).map_err(RequestError::invalid)?;
        let mut counted = Vec::new();
        for (path, content) in &self.files.contents {
            let checked = match agent.file_view.destination(path, &topology) {
                Some(MountLocation::Store(_)) => check_store_size(content.size),
                Some(MountLocation::Backend) => backend::check_size(content.size),
                Some(MountLocation::Thread | MountLocation::Staged(_)) => {
                    counted.extend(Quota::counted_path(path, &topology).map(|stored| (stored, content.size)));
                    Ok(())
                }
                Some(MountLocation::Host(_)) => Ok(()),
                None => Err("it is not a file within /workspace, /tmp or another mount that can be written".into()),
            };
            checked.map_err(|why| RequestError::invalid(format!("files: {path}: {why}")))?;
        }
        quota.check_room_for(usage, &counted)?;
        Ok(ExecutionRequest {
            agent: agent.definition.name.clone(),
            stored_agent: agent.stored.clone(),
            input: self.input.clone(),
            files: self.files.contents.iter().map(|(path, content)| (path.to_string(), content.clone())).collect(),
            context,
            drops_pauses: false,
            budget: self.budget,
            relies_on_key: owner.has_attributes_of_key(),
            tenant: owner.tenant(),
        })
    }
}

impl IdempotencyCheck {
    /// The digest is stored. It is the same for the same request, in whatever order the keys came, and whatever optional
    /// fields a later version adds.
    fn of(key: String, request: &StartRequest) -> Result<Self, RequestError> {
        if !(1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()) {
            return Err(RequestError::invalid(format!(
                "an Idempotency-Key is 1 to {MAX_IDEMPOTENCY_KEY_BYTES} characters"
            )));
        }
        let mut json = serde_json::to_value(request).map_err(RequestError::internal)?;
        if let Some(fields) = json.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        json.sort_all_objects();
        Ok(Self { key, request_digest: blake3::hash(json.to_string().as_bytes()) })
    }
}
