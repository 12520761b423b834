//! Adapts a tool of an MCP server to the executor. Images in its results are prepared in the same way as image files.

use std::sync::Arc;

use serde_json::Value;

use super::file_access::DeclaredFileAccess;
use super::handler::{
    ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, TouchedFiles, parse_arguments,
};
use super::image::image_block;
use super::registered_tool::{RegisteredTool, ToolAttributes};
use crate::core::protocol::{ToolArgs, ToolErrorCode, ToolSpec, TurnBlock};
use crate::mcp::{self, McpCallError, McpCallOutcome, McpContent, McpToolResult};
use crate::sandbox::Sandbox;
use crate::secret_values::UserSecrets;

const MAX_IMAGES: usize = 8;

struct McpToolHandler {
    tool: Arc<mcp::McpTool>,
    sees_images: bool,
}

pub(super) fn build(tool: Arc<mcp::McpTool>, sees_images: bool) -> Arc<RegisteredTool> {
    let attributes = ToolAttributes {
        action: Some("mcp".into()),
        needs_approval_by_default: !tool.read_only,
        ..ToolAttributes::default()
    };
    RegisteredTool::new(McpToolHandler { tool, sees_images }, attributes)
}

impl ToolHandler for McpToolHandler {
    fn spec(&self) -> ToolSpec {
        self.tool.spec.clone()
    }

    fn effect_scope(&self) -> ToolEffectScope {
        if self.tool.is_idempotent() { ToolEffectScope::Idempotent } else { ToolEffectScope::External }
    }

    fn file_access(&self, _args: &ToolArgs, _sandbox: &Sandbox) -> DeclaredFileAccess {
        if self.tool.read_only { DeclaredFileAccess::NoChange } else { DeclaredFileAccess::MayChangeAnything }
    }

    fn run(&self, args: Value, mut context: ToolCallContext) -> ToolFuture<'_> {
        Box::pin(async move {
            let sees_images = self.sees_images;
            let call_id = context.scope.call_id.as_deref();
            let contact = &context.user_contact;
            let call =
                self.tool.call(parse_arguments(args)?, call_id, contact, &context.cancel, &mut *context.on_output);
            let output = match call.await {
                Ok(McpCallOutcome::AwaitsUser(request)) => ToolCallOutput {
                    user_request: Some(request.into()),
                    ..ToolCallOutput::text("The call waits for the user.")
                },
                Ok(McpCallOutcome::Finished(reply)) => {
                    let secrets = context.scope.user_secrets.clone();
                    let conversion =
                        tokio::task::spawn_blocking(move || to_output(masked(reply, &secrets), sees_images));
                    conversion.await.unwrap_or_else(|_| ToolCallOutput::panicked())
                }
                Err(McpCallError { error, message }) => {
                    ToolCallOutput { error: Some(error), ..ToolCallOutput::text(message) }
                }
            };
            // A server on this host may work in a mounted folder.
            Ok(ToolCallOutput {
                touched: if self.tool.read_only { TouchedFiles::Nothing } else { TouchedFiles::Anything },
                ..output
            })
        })
    }
}

/// Hides the user's secrets in a result, whichever server or host they were sent to. This function blocks.
fn masked(reply: McpToolResult, secrets: &UserSecrets) -> McpToolResult {
    let mask = |item| match item {
        McpContent::Text(text) => McpContent::Text(secrets.hide_in(text)),
        McpContent::Image(bytes) => McpContent::Image(secrets.hide_in_bytes(bytes)),
    };
    McpToolResult { content: reply.content.into_iter().map(mask).collect(), ..reply }
}

/// Converts a server's result into the call's output. An image that cannot be shown is replaced by a note, and does not
/// fail the call. This function blocks.
fn to_output(reply: McpToolResult, sees_images: bool) -> ToolCallOutput {
    let omission_note = |reason: &str| TurnBlock::Text(format!("[An image is left out: {reason}]"));
    let mut image_count = 0;
    let mut content = Vec::new();
    for item in reply.content {
        content.push(match item {
            McpContent::Text(text) => TurnBlock::Text(text),
            McpContent::Image(_) if !sees_images => omission_note("this model cannot see it"),
            McpContent::Image(_) if image_count == MAX_IMAGES => {
                omission_note(&format!("a result shows at most {MAX_IMAGES}"))
            }
            McpContent::Image(bytes) => {
                image_count += 1;
                image_block(bytes).unwrap_or_else(|error| omission_note(&error.message))
            }
        });
    }
    let mut output = ToolCallOutput::text("The tool gave no content.");
    if !content.is_empty() {
        output.content = content;
    }
    if reply.is_error {
        output.error = Some(ToolErrorCode::ToolFailed.into());
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_are_shown_where_they_can_be_and_noted_where_not() {
        let mut png = Vec::new();
        image::RgbImage::new(1, 1).write_to(&mut std::io::Cursor::new(&mut png), image::ImageFormat::Png).unwrap();
        let reply = || McpToolResult {
            content: vec![McpContent::Image(png.clone()), McpContent::Image(vec![0])],
            is_error: true,
        };
        let note = |reason| TurnBlock::Text(format!("[An image is left out: {reason}]"));
        let output = to_output(reply(), true);
        assert_eq!(
            output.content,
            [image_block(png.clone()).unwrap(), note("an image must be a PNG, JPEG, GIF or WebP")]
        );
        assert_eq!(output.error, Some(ToolErrorCode::ToolFailed.into()));
        assert_eq!(to_output(reply(), false).content, vec![note("this model cannot see it"); 2]);
    }
}
