//! A tool of an MCP server. Its images are prepared as those of files are.

use std::sync::Arc;

use serde_json::Value;

use super::entry::{Entry, Traits};
use super::image::image_block;
use super::tool::{Context, Output, Reach, Running, Tool, Touched, parse};
use crate::core::protocol::{Block, ToolErrorCode, ToolSpec};
use crate::mcp::{self, Content, Failure, Reply};

const MAX_IMAGES: usize = 8;

struct Served {
    tool: Arc<mcp::Tool>,
    sees_images: bool,
}

pub(super) fn entry(tool: Arc<mcp::Tool>, sees_images: bool) -> Arc<Entry> {
    let traits = Traits { action: Some("mcp".into()), asks: !tool.read_only, ..Traits::default() };
    Entry::new(Served { tool, sees_images }, traits)
}

impl Tool for Served {
    fn spec(&self) -> ToolSpec {
        self.tool.spec.clone()
    }

    fn reach(&self) -> Reach {
        Reach::Outside
    }

    fn run(&self, args: Value, mut context: Context) -> Running<'_> {
        Box::pin(async move {
            let sees_images = self.sees_images;
            let output = match self.tool.call(parse(args)?, &context.cancel, &mut *context.on_output).await {
                Ok(reply) => {
                    let converting = tokio::task::spawn_blocking(move || convert(reply, sees_images));
                    converting.await.unwrap_or_else(|_| Output::crashed())
                }
                Err(Failure { error, message }) => Output { error: Some(error), ..Output::text(message) },
            };
            // A server on this host may work in a mounted folder.
            Ok(Output { touched: if self.tool.read_only { Touched::Nothing } else { Touched::Anything }, ..output })
        })
    }
}

/// An image that cannot be shown leaves a note, and does not fail the call. This blocks.
fn convert(reply: Reply, sees_images: bool) -> Output {
    let left_out = |why: &str| Block::Text(format!("[An image is left out: {why}]"));
    let mut images = 0..MAX_IMAGES;
    let blocks = reply.content.into_iter().map(|content| match content {
        Content::Text(text) => Block::Text(text),
        Content::Image(_) if !sees_images => left_out("this model cannot see it"),
        Content::Image(bytes) => match images.next() {
            Some(_) => image_block(bytes).unwrap_or_else(|error| left_out(&error.message)),
            None => left_out(&format!("a result shows at most {MAX_IMAGES}")),
        },
    });
    let (content, error): (Vec<_>, _) = (blocks.collect(), reply.is_error.then(|| ToolErrorCode::ToolFailed.into()));
    let empty = Output { error, ..Output::text("The tool gave no content.") };
    if content.is_empty() { empty } else { Output { content, ..empty } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_are_shown_where_they_can_be_and_noted_where_not() {
        let mut png = Vec::new();
        image::RgbImage::new(1, 1).write_to(&mut std::io::Cursor::new(&mut png), image::ImageFormat::Png).unwrap();
        let reply = || Reply { content: vec![Content::Image(png.clone()), Content::Image(vec![0])], is_error: true };
        let note = |why| Block::Text(format!("[An image is left out: {why}]"));
        let seen = convert(reply(), true);
        assert_eq!(
            seen.content,
            [image_block(png.clone()).unwrap(), note("an image must be a PNG, JPEG, GIF or WebP")]
        );
        assert_eq!(seen.error, Some(ToolErrorCode::ToolFailed.into()));
        assert_eq!(convert(reply(), false).content, vec![note("this model cannot see it"); 2]);
    }
}
