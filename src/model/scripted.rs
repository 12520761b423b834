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
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Call")]
struct ScriptedCall {
    name: String,
    #[serde(default)]
    args: ToolArgs,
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
        Ok(Self(scripts))
    }

    pub async fn write_reply(
        &self,
        turns: &[Arc<ConversationTurn>],
        draft: &mut ReplyDraft<'_>,
    ) -> Result<(), AttemptError> {
        let reply = self.choose_reply(turns)?;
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

    fn choose_reply(&self, turns: &[Arc<ConversationTurn>]) -> Result<&ScriptedReply, AttemptError> {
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
        self.0[index].replies.get(replies_so_far).ok_or_else(|| {
            AttemptError::permanent(format!(
                "script {} has no reply {}; end it with one that has no calls",
                index + 1,
                replies_so_far + 1
            ))
        })
    }
}
