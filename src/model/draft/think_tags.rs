//! Thinking that a model writes between tags at the start of its text, where its server does not take it out.

use serde_json::{Value, json};

use crate::core::protocol::Part;

const TAGS: [(&str, &str); 4] =
    [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("<thought>", "</thought>"), ("[THINK]", "[/THINK]")];
/// The most white space that is held back while an opening tag may still come.
const MAX_LEADING_BYTES: usize = 256;

/// A piece of the text, once it is known on which side of the tags it lies. It may be empty.
pub enum Piece<'a> {
    Text(&'a str),
    Thought(&'a str),
}

/// Splits a text as it arrives. A tag may be spread over any number of pieces.
#[derive(Default)]
pub struct ThinkTags {
    stage: Stage,
    /// What may turn out to be the start of a tag.
    held: String,
    /// The opening tag, with the white space before it.
    opening: String,
    thought: String,
    /// The closing tag, with the white space after it.
    closing: String,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Start,
    Thinking {
        closing_tag: &'static str,
    },
    AfterThinking,
    Text,
}

impl ThinkTags {
    pub fn read(&mut self, content: &str, pass_on: &mut dyn FnMut(Piece<'_>)) {
        match self.stage {
            Stage::Start => {
                let text = std::mem::take(&mut self.held) + content;
                let start = text.trim_start();
                if let Some((opening_tag, closing_tag)) = TAGS.into_iter().find(|(tag, _)| start.starts_with(tag)) {
                    let (opening, rest) = text.split_at(text.len() - start.len() + opening_tag.len());
                    self.opening = opening.into();
                    self.stage = Stage::Thinking { closing_tag };
                    self.read(rest, pass_on);
                } else if text.len() <= MAX_LEADING_BYTES && TAGS.iter().any(|(tag, _)| tag.starts_with(start)) {
                    self.held = text;
                } else {
                    self.stage = Stage::Text;
                    pass_on(Piece::Text(&text));
                }
            }
            Stage::Thinking { closing_tag } => {
                let text = std::mem::take(&mut self.held) + content;
                if let Some((thought, rest)) = text.split_once(closing_tag) {
                    self.think(thought, pass_on);
                    self.closing = closing_tag.into();
                    self.stage = Stage::AfterThinking;
                    self.read(rest, pass_on);
                } else {
                    let begun = (1..closing_tag.len()).rfind(|length| text.ends_with(&closing_tag[..*length]));
                    let (thought, held) = text.split_at(text.len() - begun.unwrap_or(0));
                    self.think(thought, pass_on);
                    self.held = held.into();
                }
            }
            Stage::AfterThinking => {
                let answer = content.trim_start();
                self.closing.push_str(&content[..content.len() - answer.len()]);
                if !answer.is_empty() {
                    self.stage = Stage::Text;
                    pass_on(Piece::Text(answer));
                }
            }
            Stage::Text => pass_on(Piece::Text(content)),
        }
    }

    fn think(&mut self, thought: &str, pass_on: &mut dyn FnMut(Piece<'_>)) {
        self.thought.push_str(thought);
        pass_on(Piece::Thought(thought));
    }

    /// Ends the text. If it began with thinking, gives the text and the `opaque` of a part that holds the thinking.
    pub fn close(mut self, pass_on: &mut dyn FnMut(Piece<'_>)) -> Option<(String, Value)> {
        let held = std::mem::take(&mut self.held);
        if let Stage::Thinking { closing_tag } = self.stage {
            self.think(&held, pass_on);
            self.closing = closing_tag.into();
        } else {
            pass_on(Piece::Text(&held));
        }
        (!self.opening.is_empty()).then(|| (self.thought, json!({"tags": [self.opening, self.closing]})))
    }
}

/// Some chat templates write the opening tag themselves, so the reply has only the closing one, on a line of its own.
/// Takes the thinking before it out of `text`, and gives it as [`ThinkTags::close`] does.
pub fn take_unopened(text: &mut String) -> Option<(String, Value)> {
    let (thought, rest) = text.split_once("\n</think>\n")?;
    // An answer that shows such tags, as in a block of code, is left whole.
    if thought.contains("<think>") || thought.matches("```").count() % 2 == 1 {
        return None;
    }
    let answer = rest.trim_start().to_owned();
    let closing = &text[thought.len()..text.len() - answer.len()];
    let thinking = (thought.to_owned(), json!({"tags": ["", closing]}));
    *text = answer;
    Some(thinking)
}

/// The text that the model wrote for a part, if the part is thinking that came between tags.
pub fn as_written(part: &Part) -> Option<String> {
    let Part::Reasoning { text, opaque: Some(opaque) } = part else { return None };
    Some(format!("{}{text}{}", opaque["tags"][0].as_str()?, opaque["tags"][1].as_str()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The thought and the text that are passed on, when `content` comes `size` characters at a time.
    fn split(content: &str, size: usize) -> (String, String) {
        let mut thought = String::new();
        let mut text = String::new();
        let mut pass_on = |piece: Piece<'_>| match piece {
            Piece::Thought(piece) => thought.push_str(piece),
            Piece::Text(piece) => text.push_str(piece),
        };
        let mut tags = ThinkTags::default();
        for piece in content.chars().collect::<Vec<_>>().chunks(size) {
            tags.read(&piece.iter().collect::<String>(), &mut pass_on);
        }
        let kept = tags.close(&mut pass_on).map(|(kept, _)| kept);
        assert_eq!(kept.unwrap_or_default(), thought);
        (thought, text)
    }

    #[test]
    fn a_closing_tag_alone_ends_thinking_unless_it_is_quoted() {
        let mut text = "Two and two.\n</think>\n\n4".to_owned();
        assert_eq!(take_unopened(&mut text), Some(("Two and two.".into(), json!({"tags": ["", "\n</think>\n\n"]}))));
        assert_eq!(text, "4");
        assert_eq!(take_unopened(&mut "End it so:\n```\n</think>\n```".to_owned()), None);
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
