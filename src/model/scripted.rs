//! Replies from a file, for testing agents. The conversation alone picks the reply, so a restart changes nothing.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::draft::{Draft, End, Kind};
use super::fault::Fault;
use crate::agent::BadSetting;
use crate::core::protocol::{Args, Turn, text_of};
use crate::text::settings::check_yaml;

pub struct Scripts(Vec<Script>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Script {
    /// Empty matches every message.
    #[serde(default)]
    when: String,
    replies: Vec<Line>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    #[serde(default)]
    text: String,
    #[serde(default)]
    calls: Vec<Call>,
    #[serde(default)]
    delay_ms: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    name: String,
    #[serde(default)]
    args: Args,
}

impl Scripts {
    pub fn parse(text: &str) -> Result<Self, BadSetting> {
        let bad = |problem: String| BadSetting::new("script", problem);
        let text = check_yaml(text).map_err(|error| bad(error.to_string()))?;
        // Without strict booleans, an argument such as `content: no` would reach its tool as `false`.
        let options = serde_saphyr::options! { strict_booleans: true };
        let scripts: Vec<Script> = serde_saphyr::from_str_with_options(&text, options)
            .map_err(|error| bad(format!("expected a list of {{when, replies}}: {error}")))?;
        if scripts.is_empty() {
            return Err(bad("the file is empty; start with `- replies: [{text: Hello.}]`".into()));
        }
        if let Some(at) = scripts.iter().position(|script| script.replies.is_empty()) {
            return Err(bad(format!("script {} has no replies; add one, such as `{{text: Hello.}}`", at + 1)));
        }
        Ok(Self(scripts))
    }

    pub async fn play(&self, turns: &[Arc<Turn>], draft: &mut Draft<'_>) -> Result<(), Fault> {
        let line = self.choose(turns)?;
        let text = draft.open(Kind::Text)?;
        for word in line.text.split_inclusive(char::is_whitespace) {
            if line.delay_ms > 0 && !word.trim().is_empty() {
                tokio::time::sleep(Duration::from_millis(line.delay_ms.into())).await;
            }
            draft.append(text, word)?;
        }
        for call in &line.calls {
            let part = draft.open(Kind::Call)?;
            draft.identify(part, "", &call.name)?;
            draft.append(part, &json!(call.args).to_string())?;
        }
        draft.end = Some(End::Complete);
        Ok(())
    }

    fn choose(&self, turns: &[Arc<Turn>]) -> Result<&Line, Fault> {
        let mut given = 0;
        let asked = turns.iter().rev().filter(|turn| !turn.is_reminder()).find_map(|turn| {
            given += usize::from(matches!(turn.as_ref(), Turn::Assistant(_)));
            if let Turn::User(blocks) = turn.as_ref() { Some(text_of(blocks)) } else { None }
        });
        let asked = asked.unwrap_or_default();
        let Some(at) = self.0.iter().position(|script| asked.contains(&script.when)) else {
            let known: Vec<_> = self.0.iter().map(|script| &script.when).collect();
            return Err(Fault::lasting(format!("no script matches the message; it must contain one of {known:?}")));
        };
        self.0[at].replies.get(given).ok_or_else(|| {
            Fault::lasting(format!("script {} has no reply {}; end it with one that has no calls", at + 1, given + 1))
        })
    }
}
