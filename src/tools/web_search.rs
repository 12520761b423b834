//! `web_search`: lists what the agent's search provider finds.

use std::sync::Arc;

use serde_json::{Value, json};

use super::deadline::until_cancelled;
use super::handler::{
    Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, check_not_blank,
};
use super::result_limit::shorten;
use super::schema::built_in_spec;
use crate::agent::WEB_SEARCH;
use crate::core::protocol::ToolSpec;
use crate::sandbox::Sandbox;
use crate::web::SearchClient;

/// Brave's limit.
const MAX_QUERY_CHARACTERS: usize = 400;
const MAX_TITLE_BYTES: usize = 300;
const MAX_SNIPPET_BYTES: usize = 1_500;

pub(super) struct WebSearchTool(pub Arc<SearchClient>);

impl ToolHandler for WebSearchTool {
    fn spec(&self) -> ToolSpec {
        built_in_spec(
            WEB_SEARCH,
            "Search the web. Gives the title, the URL and an excerpt of each result.",
            &["query"],
            json!({"query": {"type": "string", "maxLength": MAX_QUERY_CHARACTERS}}),
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::ReadOnly
    }

    fn check(&self, args: &Value, _: &Sandbox) -> Result<()> {
        check_not_blank(args, "query")
    }

    fn run(&self, args: Value, context: ToolCallContext) -> ToolFuture<'_> {
        Box::pin(async move {
            let query = args["query"].as_str().unwrap_or_default().trim();
            let results = until_cancelled(&context.cancel, self.0.search(query)).await?;
            let entries = results.iter().zip(1..).map(|(result, number)| {
                let title = format!("{number}. {}", shorten(&result.title, MAX_TITLE_BYTES));
                let date = shorten(&result.date, MAX_TITLE_BYTES);
                let snippet = shorten(&result.snippet, MAX_SNIPPET_BYTES);
                let lines = [title.trim_end(), &result.url, &date, &snippet];
                lines.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n   ")
            });
            let text = entries.collect::<Vec<_>>().join("\n\n");
            Ok(ToolCallOutput::text(if text.is_empty() { "Nothing was found.".into() } else { text }))
        })
    }
}
