//! Middleware around the request for an agent's next step.

use std::sync::Arc;

use crate::core::protocol::{Reply, ToolSpec, Turn, Usage};
use crate::extension::{Hooks, Scope};
use crate::model::{Request, exchange};

/// The most of a hook's error that is stored.
const MAX_ERROR_BYTES: usize = 2_000;

/// A request as the hooks left it.
pub(super) struct Revised {
    system: String,
    turns: Vec<Arc<Turn>>,
    tools: Vec<ToolSpec>,
}

impl Revised {
    pub fn over<'a>(&'a self, request: Request<'a>) -> Request<'a> {
        Request { system: &self.system, turns: &self.turns, tools: &self.tools, ..request }
    }
}

pub(super) async fn before(hooks: Hooks<'_>, request: Request<'_>) -> Result<Revised, String> {
    let mut shown = exchange::show(request);
    hooks.before_model(&mut shown).await.map_err(|why| failed("before_model", &why))?;
    Ok(Revised { system: shown.system, turns: exchange::take_turns(shown.messages, request.turns), tools: shown.tools })
}

/// `turns` are those that are stored, of which the model may have seen only some.
pub(super) async fn after(
    hooks: Hooks<'_>,
    reply: Reply,
    usage: Usage,
    scope: &Scope,
    turns: &[Arc<Turn>],
) -> Result<Reply, String> {
    let mut shown = exchange::show_reply(&reply, usage);
    let verdict = hooks.after_model(&mut shown, scope).await;
    verdict.and_then(|()| exchange::take_reply(shown, reply, turns)).map_err(|why| failed("after_model", &why))
}

fn failed(hook: &str, why: &str) -> String {
    format!("the middleware's {hook} failed: {}", &why[..why.floor_char_boundary(MAX_ERROR_BYTES)])
}
