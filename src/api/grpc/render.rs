//! Converts executions and events to their protobuf messages.

use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::pb::event::Kind;
use super::pb::{self, block};
use crate::core::protocol::{
    ApprovalScope, ChangeConflict, ChangeSummary, Content, ContentBlock, DecisionKind, Event, EventBody, Execution,
    ExecutionError, ExecutionStatus, Interrupt, InterruptKind, Message, MessageCall, Role, Todo, TodoStatus,
};

fn convert_all<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}

impl From<Execution> for pb::Execution {
    fn from(execution: Execution) -> Self {
        let status = match execution.status {
            ExecutionStatus::Queued => pb::ExecutionStatus::Queued,
            ExecutionStatus::Running => pb::ExecutionStatus::Running,
            ExecutionStatus::Interrupted => pb::ExecutionStatus::Interrupted,
            ExecutionStatus::Completed => pb::ExecutionStatus::Completed,
            ExecutionStatus::Failed => pb::ExecutionStatus::Failed,
            ExecutionStatus::Cancelled => pb::ExecutionStatus::Cancelled,
        };
        Self {
            id: execution.id.to_string(),
            thread_id: execution.thread_id.to_string(),
            agent: execution.agent,
            agent_version: execution.agent_version,
            status: status.into(),
            output: execution.output,
            structured_output: execution.structured_output.map(Into::into),
            interrupts: convert_all(execution.interrupts),
            error: execution.error.map(Into::into),
            usage: Some(pb::Usage {
                input_tokens: execution.usage.input_tokens,
                output_tokens: execution.usage.output_tokens,
                cached_tokens: execution.usage.cached_tokens,
                cache_write_tokens: execution.usage.cache_write_tokens,
                reasoning_tokens: execution.usage.reasoning_tokens,
                cost_usd: execution.usage.cost_usd.map(f64::from),
                partial_cost_usd: execution.usage.partial_cost_usd.map(f64::from),
            }),
            checkpoint_id: execution.checkpoint_id,
            metadata: Some(execution.metadata.into()),
            created_at: Some(SystemTime::from(execution.created_at).into()),
            updated_at: Some(SystemTime::from(execution.updated_at).into()),
            user: execution.user,
            cancelled_by_admin: execution.cancelled_by_admin,
        }
    }
}

impl From<ExecutionError> for pb::ExecutionError {
    fn from(ExecutionError { code, message, retryable }: ExecutionError) -> Self {
        Self { code: <&str>::from(code).to_owned(), message, retryable }
    }
}

impl From<Interrupt> for pb::Interrupt {
    fn from(interrupt: Interrupt) -> Self {
        let kind = match interrupt.kind {
            InterruptKind::Approval => pb::InterruptKind::Approval,
            InterruptKind::Changes => pb::InterruptKind::Changes,
            InterruptKind::Question => pb::InterruptKind::Question,
            InterruptKind::ClientTool => pb::InterruptKind::ClientTool,
            InterruptKind::Authorization => pb::InterruptKind::Authorization,
            InterruptKind::Elicitation => pb::InterruptKind::Elicitation,
        };
        Self {
            id: interrupt.id,
            kind: kind.into(),
            tool_call_id: interrupt.tool_call_id,
            name: interrupt.name,
            args: Some(interrupt.args.into()),
            subagent_name: interrupt.subagent_name,
            allowed_decisions: interrupt.allowed_decisions.into_iter().map(decision_kind_number).collect(),
            preview: interrupt.preview,
            paths: interrupt.paths,
            changes: interrupt.changes.map(Into::into),
            hosts: interrupt.hosts,
            scopes: interrupt.scopes.into_iter().map(scope_number).collect(),
            reason: interrupt.reason,
            reviewers: interrupt.reviewers,
            tenant: (!interrupt.tenant.is_empty()).then(|| serde_json::Map::from_iter(interrupt.tenant).into()),
            server: interrupt.server,
            message: interrupt.message,
            url: interrupt.url,
            form: interrupt.form.and_then(|form| form.as_object().cloned()).map(Into::into),
            expires_at: interrupt.expires_at.map(Into::into),
        }
    }
}

impl From<ChangeSummary> for pb::ChangeSummary {
    fn from(ChangeSummary { files, additions, deletions, ignored_paths, protected_paths }: ChangeSummary) -> Self {
        Self { files, additions, deletions, ignored_paths, protected_paths }
    }
}

impl From<ChangeConflict> for pb::ChangeConflict {
    fn from(ChangeConflict { path, cause }: ChangeConflict) -> Self {
        Self { path, cause }
    }
}

fn scope_number(scope: ApprovalScope) -> i32 {
    i32::from(match scope {
        ApprovalScope::Call => pb::ApprovalScope::Call,
        ApprovalScope::Tool => pb::ApprovalScope::Tool,
    })
}

fn decision_kind_number(kind: DecisionKind) -> i32 {
    i32::from(match kind {
        DecisionKind::Approve => pb::DecisionKind::Approve,
        DecisionKind::Edit => pb::DecisionKind::Edit,
        DecisionKind::Reject => pb::DecisionKind::Reject,
        DecisionKind::Respond => pb::DecisionKind::Respond,
    })
}

impl From<Message> for pb::Message {
    fn from(message: Message) -> Self {
        let role = match message.role {
            Role::User => pb::Role::User,
            Role::Assistant => pb::Role::Assistant,
            Role::Tool => pb::Role::Tool,
        };
        let blocks = match message.content {
            Content::Text(text) if text.is_empty() => Vec::new(),
            Content::Text(text) => vec![ContentBlock::Text { text }],
            Content::Blocks(blocks) => blocks,
        };
        Self {
            id: message.id,
            role: role.into(),
            content: convert_all(blocks),
            reasoning: message.reasoning,
            tool_calls: convert_all(message.tool_calls),
        }
    }
}

impl From<ContentBlock> for pb::Block {
    fn from(block: ContentBlock) -> Self {
        let kind = match block {
            ContentBlock::Text { text } => Some(block::Kind::Text(text)),
            ContentBlock::Image { data, .. } => BASE64_STANDARD.decode(data).ok().map(block::Kind::Image),
            ContentBlock::File { data, .. } => BASE64_STANDARD.decode(data).ok().map(block::Kind::Pdf),
        };
        Self { kind }
    }
}

impl From<MessageCall> for pb::ToolCall {
    fn from(MessageCall { id, name, args }: MessageCall) -> Self {
        Self { id, name, args: Some(args.into()) }
    }
}

impl From<Todo> for pb::Todo {
    fn from(Todo { content, status }: Todo) -> Self {
        let status = match status {
            TodoStatus::Pending => pb::TodoStatus::Pending,
            TodoStatus::InProgress => pb::TodoStatus::InProgress,
            TodoStatus::Completed => pb::TodoStatus::Completed,
        };
        Self { content, status: status.into() }
    }
}

impl From<Event> for pb::Event {
    fn from(Event { body, execution_id, subagent_name, parent_tool_call_id, position }: Event) -> Self {
        let position = position.map(|position| position.0);
        let execution_id = execution_id.to_string();
        Self { position, execution_id, subagent_name, parent_tool_call_id, kind: Some(body.into()) }
    }
}

impl From<EventBody> for Kind {
    fn from(body: EventBody) -> Self {
        match body {
            EventBody::ExecutionStarted => Self::ExecutionStarted(pb::ExecutionStarted {}),
            EventBody::ExecutionInterrupted { interrupts } => {
                Self::ExecutionInterrupted(pb::ExecutionInterrupted { interrupts: convert_all(interrupts) })
            }
            EventBody::ExecutionResumed { decided_by, decisions, expired } => {
                let decisions = decisions.into_iter().map(|(call, kind)| (call, decision_kind_number(kind))).collect();
                Self::ExecutionResumed(pb::ExecutionResumed { decided_by, decisions, expired })
            }
            EventBody::ExecutionCompleted { output, structured_output } => {
                let structured_output = structured_output.map(Into::into);
                Self::ExecutionCompleted(pb::ExecutionCompleted { output, structured_output })
            }
            EventBody::ExecutionFailed { error } => {
                Self::ExecutionFailed(pb::ExecutionFailed { error: Some(error.into()) })
            }
            EventBody::ExecutionCancelled => Self::ExecutionCancelled(pb::ExecutionCancelled {}),
            EventBody::MessageCompleted { message } => {
                Self::MessageCompleted(pb::MessageCompleted { message: Some(message.into()) })
            }
            EventBody::ToolCallStarted { tool_call_id, name, args, approval_id } => {
                Self::ToolCallStarted(pb::ToolCallStarted { tool_call_id, name, args: Some(args.into()), approval_id })
            }
            EventBody::ToolCallCompleted { tool_call_id, name, content, error, .. } => {
                let error = error.map(|error| pb::ToolError {
                    code: <&str>::from(error.code).to_owned(),
                    retryable: error.retryable,
                });
                Self::ToolCallCompleted(pb::ToolCallCompleted { tool_call_id, name, content, error })
            }
            EventBody::TodosUpdated { todos } => Self::TodosUpdated(pb::TodosUpdated { todos: convert_all(todos) }),
            EventBody::ModelRetry { reason, delay_ms, retry_at } => {
                Self::ModelRetry(pb::ModelRetry { reason, delay_ms, retry_at: Some(retry_at.into()) })
            }
            EventBody::ContextCompacted { summary } => Self::ContextCompacted(pb::ContextCompacted { summary }),
            EventBody::ChangesWritten { paths, files } => Self::ChangesWritten(pb::ChangesWritten { paths, files }),
            EventBody::ChangesNotWritten { message, conflicts } => {
                Self::ChangesNotWritten(pb::ChangesNotWritten { message, conflicts: convert_all(conflicts) })
            }
            EventBody::Warning { message } => Self::Warning(pb::Warning { message }),
            EventBody::MessageDelta { message_id, text, offset } => {
                Self::MessageDelta(pb::MessageDelta { message_id, text, offset: offset as u64 })
            }
            EventBody::ReasoningDelta { message_id, text, offset } => {
                Self::ReasoningDelta(pb::MessageDelta { message_id, text, offset: offset as u64 })
            }
            EventBody::ToolOutputDelta { tool_call_id, text, offset } => {
                Self::ToolOutputDelta(pb::ToolOutputDelta { tool_call_id, text, offset: offset as u64 })
            }
        }
    }
}
