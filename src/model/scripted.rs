//! A model that reads its replies from a file, for testing agents.
//!
//! The reply depends only on the conversation, so a restart does not change which reply comes next.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::error::AttemptError;
use super::reply_draft::{FinishReason, ReplyDraft, ReplyPartKind};
use crate::agent::BadSetting;
use crate::core::protocol::{ConversationTurn, ToolArgs, join_text_blocks};
use crate::expectation::{Expectation, ExpectationCheck, NamedCall, is_default};
use crate::text::settings::check_yaml;

pub struct ScriptedModel(Vec<ReplyScript>);

/// The replies to one kind of message from the user, in the order in which they are sent.
#[derive(Deserialize)]
// `expecting` fixes the name that a parse error shows for a type.
#[serde(deny_unknown_fields, expecting = "struct Script")]
struct ReplyScript {
    /// The text that the user's last message must contain. An empty text matches every message.
    #[serde(default)]
    when: String,
    replies: Vec<ScriptedReply>,
    /// What must hold when the last reply is due. Its `output` is that reply's text.
    #[serde(default)]
    expect: Expectation,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Line")]
struct ScriptedReply {
    #[serde(default)]
    text: String,
    #[serde(default)]
    calls: Vec<ScriptedCall>,
    #[serde(default)]
    delay_ms: u32,
    /// What must hold when this reply is due. Its `output` is what the model has been sent since its last reply.
    #[serde(default)]
    expect: Expectation,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Call")]
struct ScriptedCall {
    name: String,
    #[serde(default)]
    args: ToolArgs,
}

/// An entry of a script, as far as `holdfast test` needs it in order to run the entry.
pub struct ScriptOutline {
    /// A message that the entry replies to.
    pub input: String,
    /// The names of the tools that its replies call.
    pub tools: Vec<String>,
    pub expect: Expectation,
}

/// Returns the entries of a script that expect something.
pub fn script_outlines(text: &str) -> Result<Vec<ScriptOutline>, BadSetting> {
    let mut scripts = ScriptedModel::parse(text)?.0;
    let calls = scripts.iter().flat_map(|script| &script.replies).flat_map(|reply| &reply.calls);
    let tools = Vec::from_iter(calls.map(|call| call.name.clone()).chain(["write_changes".into()]));
    scripts.retain(|script| script.expectations().any(|expect| !is_default(expect)));
    let outline = |script: ReplyScript| ScriptOutline {
        input: if script.when.trim().is_empty() { "Begin.".into() } else { script.when },
        tools: tools.clone(),
        expect: script.expect,
    };
    Ok(scripts.into_iter().map(outline).collect())
}

impl ReplyScript {
    fn expectations(&self) -> impl Iterator<Item = &Expectation> {
        self.replies.iter().map(|reply| &reply.expect).chain([&self.expect])
    }
}

impl ScriptedModel {
    pub fn parse(text: &str) -> Result<Self, BadSetting> {
        let bad_setting = |problem: String| BadSetting::new("script", problem);
        let text = check_yaml(text).map_err(|error| bad_setting(error.to_string()))?;
        // Without strict booleans, an argument such as `content: no` would reach its tool as `false`.
        let options = serde_saphyr::options! { strict_booleans: true };
        let scripts: Vec<ReplyScript> = serde_saphyr::from_str_with_options(&text, options)
            .map_err(|error| bad_setting(format!("expected a list of {{when, replies}}: {error}")))?;
        if scripts.is_empty() {
            return Err(bad_setting("the file is empty; start with `- replies: [{text: Hello.}]`".into()));
        }
        if let Some(index) = scripts.iter().position(|script| script.replies.is_empty()) {
            return Err(bad_setting(format!(
                "script {} has no replies; add one, such as `{{text: Hello.}}`",
                index + 1
            )));
        }
        scripts.iter().flat_map(ReplyScript::expectations).try_for_each(Expectation::validate).map_err(bad_setting)?;
        Ok(Self(scripts))
    }

    /// Returns what must hold before the next reply is given.
    pub fn checks(&self, turns: &[Arc<ConversationTurn>]) -> Vec<ExpectationCheck> {
        let Ok((script, reply)) = self.choose_reply(turns) else { return Vec::new() };
        let is_last = script.replies.last().is_some_and(|last| std::ptr::eq(last, reply));
        if is_default(&reply.expect) && (!is_last || is_default(&script.expect)) {
            return Vec::new();
        }
        let said = Vec::from_iter(turns.iter().filter(|turn| !turn.is_reminder()).map(Arc::as_ref));
        let start = said.iter().rposition(|turn| matches!(turn, ConversationTurn::User(_))).unwrap_or_default();
        let mut calls = Vec::new();
        let mut sent = Vec::new();
        for turn in &said[start..] {
            match turn {
                ConversationTurn::User(blocks) => sent.push(join_text_blocks(blocks)),
                ConversationTurn::Tool(result) => sent.push(join_text_blocks(&result.content)),
                ConversationTurn::Assistant(earlier) => {
                    calls.extend(
                        earlier.calls().map(|call| NamedCall { name: call.name.clone(), args: call.args.clone() }),
                    );
                    sent.clear();
                }
            }
        }
        let mut checks =
            vec![ExpectationCheck { expect: reply.expect.clone(), output: sent.join("\n"), calls: calls.clone() }];
        if is_last {
            checks.push(ExpectationCheck { expect: script.expect.clone(), output: reply.text.clone(), calls });
        }
        checks
    }

    pub async fn write_reply(
        &self,
        turns: &[Arc<ConversationTurn>],
        draft: &mut ReplyDraft<'_>,
    ) -> Result<(), AttemptError> {
        let (_, reply) = self.choose_reply(turns)?;
        let text_part = draft.open_part(ReplyPartKind::Text)?;
        for word in reply.text.split_inclusive(char::is_whitespace) {
            if reply.delay_ms > 0 && !word.trim().is_empty() {
                tokio::time::sleep(Duration::from_millis(reply.delay_ms.into())).await;
            }
            draft.append(text_part, word)?;
        }
        for call in &reply.calls {
            draft.add_call("", &call.name, &json!(call.args).to_string())?;
        }
        draft.finish_reason = Some(FinishReason::Complete);
        Ok(())
    }

    fn choose_reply(&self, turns: &[Arc<ConversationTurn>]) -> Result<(&ReplyScript, &ScriptedReply), AttemptError> {
        let mut replies_so_far = 0;
        let mut user_message = String::new();
        for turn in turns.iter().rev().filter(|turn| !turn.is_reminder()) {
            match turn.as_ref() {
                ConversationTurn::Assistant(_) => replies_so_far += 1,
                ConversationTurn::Tool(_) => {}
                ConversationTurn::User(blocks) => {
                    user_message = join_text_blocks(blocks);
                    break;
                }
            }
        }
        let Some(index) = self.0.iter().position(|script| user_message.contains(&script.when)) else {
            let known: Vec<_> = self.0.iter().map(|script| &script.when).collect();
            return Err(AttemptError::permanent(format!(
                "no script matches the message; it must contain one of {known:?}"
            )));
        };
        let script = &self.0[index];
        script.replies.get(replies_so_far).map(|reply| (script, reply)).ok_or_else(|| {
            AttemptError::permanent(format!(
                "script {} has no reply {}; end it with one that has no calls",
                index + 1,
                replies_so_far + 1
            ))
        })
    }
}
