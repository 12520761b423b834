//! Reviews a model's reply. Each tool call gets the tool executor's verdict. A reply without calls is checked against
//! the agent's response format.

use std::collections::BTreeMap;

use super::answer;
use super::environment::AgentEnvironment;
use super::runner::{ActingAgent, EffectRunner};
use crate::core::journal::{StructuredAnswer, ToolCallAccess, ToolCallPlan};
use crate::core::machine::AgentFrame;
use crate::core::protocol::{AssistantReply, DecisionKind, ToolArgs};
use crate::task::run_blocking;
use crate::tools::{ToolCallVerdict, ToolEffectScope, ToolExecutor};

/// The result of a review. Each field becomes the field of the same name in `JournalFact::ModelReplied`.
pub(super) struct ReplyReview {
    pub plans: Vec<ToolCallPlan>,
    pub converted: BTreeMap<String, ToolArgs>,
    pub direct: bool,
    pub answer: Option<StructuredAnswer>,
}

pub(super) async fn review_reply(
    runner: &EffectRunner,
    acting: &ActingAgent,
    environment: &AgentEnvironment,
    tool_executor: &ToolExecutor,
    frame: &AgentFrame,
    reply: &AssistantReply,
) -> ReplyReview {
    let mut plans = Vec::new();
    let mut converted = BTreeMap::new();
    let mut all_direct = true;
    let calls: Vec<_> = reply.calls().collect();
    let reviews = tool_executor.review_reply(&calls, &frame.loaded_tools, &environment.sandbox).await;
    for (call, review) in calls.into_iter().zip(reviews) {
        converted.extend(review.converted.map(|args| (call.id.clone(), args)));
        plans.push(match review.verdict {
            ToolCallVerdict::Refuse { error, message } => ToolCallPlan::Refuse { error, message },
            ToolCallVerdict::Client => {
                all_direct = false;
                ToolCallPlan::Client {}
            }
            ToolCallVerdict::Allow {
                effect_scope: reach,
                allowed_decisions: ask,
                is_question: question,
                return_direct: direct,
            } => {
                all_direct &= direct;
                let access = access_of(reach);
                let reason = review.reason_to_ask;
                match ask {
                    Some(allowed) => {
                        // A hook asks about this very call, so no earlier decision answers it.
                        let terms = if reason.is_none() && allowed.contains(&DecisionKind::Approve) {
                            let args = converted.get(&call.id).unwrap_or(&call.args);
                            runner.approval_terms(acting, environment, &call.name, args).await
                        } else {
                            None
                        };
                        ToolCallPlan::Ask { access, allowed, question, reason, reviewers: review.reviewers, terms }
                    }
                    None => ToolCallPlan::Run(access),
                }
            }
        });
    }
    let answer = match environment.agent.response_format.clone() {
        Some(schema) if plans.is_empty() => {
            let text = reply.text();
            let source = environment.agent.definition.response_format.clone().unwrap_or_default();
            Some(run_blocking(move || answer::check(&text, &schema, &source)).await)
        }
        _ => None,
    };
    ReplyReview { direct: all_direct && !plans.is_empty(), plans, converted, answer }
}

fn access_of(reach: ToolEffectScope) -> ToolCallAccess {
    match reach {
        ToolEffectScope::ReadOnly => ToolCallAccess::Reads,
        ToolEffectScope::SandboxFiles => ToolCallAccess::Writes,
        ToolEffectScope::External => ToolCallAccess::Outside,
        ToolEffectScope::Idempotent => ToolCallAccess::Repeatable,
        ToolEffectScope::Delegates => ToolCallAccess::Delegates,
    }
}
