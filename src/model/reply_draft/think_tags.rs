//! Separates out the thinking that a model writes between tags at the start of its text, for servers that leave the
//! tags in.

use serde_json::{Value, json};

use crate::core::protocol::ReplyPart;

const TAGS: [(&str, &str); 4] =
    [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("<thought>", "</thought>"), ("[THINK]", "[/THINK]")];
/// The most white space that is held back while an opening tag may still come.
const MAX_LEADING_BYTES: usize = 256;

/// A piece of a reply that is known to be inside or outside the thinking tags. The piece may be empty.
pub enum ThinkingOrText<'a> {
    Text(&'a str),
    Thought(&'a str),
}

/// Splits a reply into thinking and text as it arrives. A tag may be spread over any number of chunks.
#[derive(Default)]
pub struct ThinkTagSplitter {
    stage: ThinkTagStage,
    /// Text that is held back, because it may turn out to be the start of a tag.
    possible_tag: String,
    /// The opening tag, with the white space before it.
    opening: String,
    thought: String,
    /// The closing tag, with the white space after it.
    closing: String,
}

#[derive(Clone, Copy, Default)]
enum ThinkTagStage {
    #[default]
    Start,
    Thinking {
        closing_tag: &'static str,
    },
    AfterThinking,
    Text,
}

impl ThinkTagSplitter {
    /// Reads the next chunk, and calls `emit` with each piece that can now be classified.
    pub fn read(&mut self, content: &str, emit: &mut dyn FnMut(ThinkingOrText<'_>)) {
        match self.stage {
            ThinkTagStage::Start => {
                let text = std::mem::take(&mut self.possible_tag) + content;
                let start = text.trim_start();
                if let Some((opening_tag, closing_tag)) = TAGS.into_iter().find(|(tag, _)| start.starts_with(tag)) {
                    let (opening, rest) = text.split_at(text.len() - start.len() + opening_tag.len());
                    self.opening = opening.into();
                    self.stage = ThinkTagStage::Thinking { closing_tag };
                    self.read(rest, emit);
                } else if text.len() <= MAX_LEADING_BYTES && TAGS.iter().any(|(tag, _)| tag.starts_with(start)) {
                    self.possible_tag = text;
                } else {
                    self.stage = ThinkTagStage::Text;
                    emit(ThinkingOrText::Text(&text));
                }
            }
            ThinkTagStage::Thinking { closing_tag } => {
                let text = std::mem::take(&mut self.possible_tag) + content;
                if let Some((thought, rest)) = text.split_once(closing_tag) {
                    self.add_thought(thought, emit);
                    self.closing = closing_tag.into();
                    self.stage = ThinkTagStage::AfterThinking;
                    self.read(rest, emit);
                } else {
                    let partial_tag_length =
                        (1..closing_tag.len()).rfind(|length| text.ends_with(&closing_tag[..*length]));
                    let (thought, possible_tag) = text.split_at(text.len() - partial_tag_length.unwrap_or(0));
                    self.add_thought(thought, emit);
                    self.possible_tag = possible_tag.into();
                }
            }
            ThinkTagStage::AfterThinking => {
                let answer = content.trim_start();
                self.closing.push_str(&content[..content.len() - answer.len()]);
                if !answer.is_empty() {
                    self.stage = ThinkTagStage::Text;
                    emit(ThinkingOrText::Text(answer));
                }
            }
            ThinkTagStage::Text => emit(ThinkingOrText::Text(content)),
        }
    }

    fn add_thought(&mut self, thought: &str, emit: &mut dyn FnMut(ThinkingOrText<'_>)) {
        self.thought.push_str(thought);
        emit(ThinkingOrText::Thought(thought));
    }

    /// Ends the text. If the text began with thinking, returns the text and the `opaque` data for a part that holds the
    /// thinking.
    pub fn close(mut self, emit: &mut dyn FnMut(ThinkingOrText<'_>)) -> Option<(String, Value)> {
        let possible_tag = std::mem::take(&mut self.possible_tag);
        if let ThinkTagStage::Thinking { closing_tag } = self.stage {
            self.add_thought(&possible_tag, emit);
            self.closing = closing_tag.into();
        } else {
            emit(ThinkingOrText::Text(&possible_tag));
        }
        (!self.opening.is_empty()).then(|| (self.thought, json!({"tags": [self.opening, self.closing]})))
    }
}

/// Removes the thinking before a lone closing tag from `text`, and returns it as [`ThinkTagSplitter::close`] does.
///
/// Some chat templates write the opening tag themselves, so the reply contains only the closing tag, on a line of its
/// own.
pub fn take_unopened_thinking(text: &mut String) -> Option<(String, Value)> {
    let (thought, rest) = text.split_once("\n</think>\n")?;
    // An answer that quotes such tags, for example in a code block, is left unchanged.
    if thought.contains("<think>") || thought.matches("```").count() % 2 == 1 {
        return None;
    }
    let answer = rest.trim_start().to_owned();
    let closing = &text[thought.len()..text.len() - answer.len()];
    let thinking = (thought.to_owned(), json!({"tags": ["", closing]}));
    *text = answer;
    Some(thinking)
}

/// If the part is thinking that arrived between tags, returns the text that the model wrote, with the tags.
pub fn restore_tags(part: &ReplyPart) -> Option<String> {
    let ReplyPart::Reasoning { text, opaque: Some(opaque) } = part else { return None };
    Some(format!("{}{text}{}", opaque["tags"][0].as_str()?, opaque["tags"][1].as_str()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the thinking and the text that are emitted when `content` arrives `size` characters at a time.
    fn split(content: &str, size: usize) -> (String, String) {
        let mut thought = String::new();
        let mut text = String::new();
        let mut emit = |piece: ThinkingOrText<'_>| match piece {
            ThinkingOrText::Thought(piece) => thought.push_str(piece),
            ThinkingOrText::Text(piece) => text.push_str(piece),
        };
        let mut splitter = ThinkTagSplitter::default();
        for piece in content.chars().collect::<Vec<_>>().chunks(size) {
            splitter.read(&piece.iter().collect::<String>(), &mut emit);
        }
        let stored = splitter.close(&mut emit).map(|(stored, _)| stored);
        assert_eq!(stored.unwrap_or_default(), thought);
        (thought, text)
    }

    #[test]
    fn a_closing_tag_alone_ends_thinking_unless_it_is_quoted() {
        let mut text = "Two and two.\n</think>\n\n4".to_owned();
        assert_eq!(
            take_unopened_thinking(&mut text),
            Some(("Two and two.".into(), json!({"tags": ["", "\n</think>\n\n"]})))
        );
        assert_eq!(text, "4");
        assert_eq!(take_unopened_thinking(&mut "End it so:\n```\n</think>\n```".to_owned()), None);
    }

    #[test]
    fn the_split_does_not_depend_on_where_the_pieces_end() {
        let cases = [
            ("\n<think>é < </thin 2</think>\n\nFour <think>x</think>", "é < </thin 2", "Four <think>x</think>"),
            ("<thinking>Hm.</thinking>{}", "Hm.", "{}"),
            ("[THINK]Hm.[/THINK]Yes.", "Hm.", "Yes."),
            ("<think>Never closed </th", "Never closed </th", ""),
            ("Use <think> tags.</think>", "", "Use <think> tags.</think>"),
            (" <thin", "", " <thin"),
            ("[TH] <thinker>", "", "[TH] <thinker>"),
        ];
        for (content, thought, text) in cases {
            for size in 1..=content.len() {
                assert_eq!(split(content, size), (thought.into(), text.into()), "{content:?} by {size}");
            }
        }
    }
}
