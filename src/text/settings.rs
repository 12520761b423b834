//! Finds the mistakes of typing and pasting that would make a settings file mean something that its writer did not
//! intend.
//!
//! A Markdown fence around the whole file is removed. Any other mistake is an error that names its line and its cause.
//! No error quotes a value, because the value could be a secret.

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::look_alike::plain_form;
use super::yaml::SettingsSyntaxError;

/// The YAML readers refuse a document that is nested this deep, so the check need not go further.
const MAX_DEPTH: usize = 64;
/// The keys whose values are prose or shell commands, in which a `#` is often part of the value.
const TEXT_KEYS: [&str; 8] =
    ["system_prompt", "description", "remedy", "when", "text", "content", "command", "new_string"];
/// The keys for which no value, an empty value and leaving the key out all mean the same.
const MAY_BE_BLANK: [&str; 12] = [
    "description",
    "extra_body",
    "features",
    "headers",
    "limits",
    "mcp_servers",
    "mounts",
    "options",
    "permissions",
    "sandbox",
    "skills",
    "subagents",
];
/// The keys that take a host folder, where a bare `~` is meant as the home folder.
const FOLDER_KEYS: [&str; 4] = ["workspace", "dir", "cwd", "user_skills_dir"];

const ODD_SPACE: &str =
    "this line holds a no-break space, or another character that cannot be seen; type a plain space";
const CURLY_QUOTE: &str = "this line holds a curly (smart) quote; type a straight one, \" or '";
const LONG_DASH: &str = "a value begins with a typographic dash; type a plain `-`, or put the value in quotes";
const FENCE: &str = "this line is a Markdown fence; remove the fences, and all that is outside them";
const CUT_BY_COMMENT: &str = "`#` begins a comment, which would cut this value short; put the whole value in quotes, or \
                              put two spaces before the `#` if it is a comment";
const NO_COLON: &str = "an entry between { and } is not `key: value`; put a space after each colon, write a number \
                        with a point and no comma, and put text that holds a comma in quotes";
pub const COMMA_IN_NUMBER: &str =
    "a number holds a comma; write it as in 0.5 or 4096, or put it in quotes if it is text";

/// Returns the text to parse, with its line numbers unchanged. A syntax error that no known mistake explains is left to
/// the parser.
pub fn check_yaml(text: &str) -> Result<String, SettingsSyntaxError> {
    let text = without_fence(text);
    match find_misreading(&text) {
        Ok(()) => Ok(text),
        Err(YamlProblem::Misreading(error)) => Err(error),
        Err(YamlProblem::Syntax { line }) => {
            let parses = |text: &str| !matches!(find_misreading(text), Err(YamlProblem::Syntax { .. }));
            explain_syntax_error(&text, line, parses).map_or(Ok(text), Err)
        }
    }
}

/// Blanks the first and the last line if they are a Markdown fence, as in a reply that was copied from a chat.
pub fn without_fence(text: &str) -> String {
    let mut lines: Vec<&str> = text.split('\n').collect();
    let first = lines.iter().position(|line| !line.trim().is_empty());
    let last = lines.iter().rposition(|line| !line.trim().is_empty());
    if let Some((first, last)) = first.zip(last)
        && is_fence(lines[first])
        && is_fence(lines[last])
    {
        lines[first] = "";
        lines[last] = "";
    }
    lines.join("\n")
}

/// Explains a syntax error at `line`, if its cause is a fence or a character that only looks like the right character.
/// `parses` says whether a text is free of syntax errors.
pub fn explain_syntax_error(text: &str, line: usize, parses: impl Fn(&str) -> bool) -> Option<SettingsSyntaxError> {
    let lines: Vec<&str> = text.lines().collect();
    let error = |index: usize, message: &str| SettingsSyntaxError { line: index + 1, message: message.into() };
    if let Some(index) = lines.iter().position(|line| is_fence(line)) {
        return Some(error(index, FENCE));
    }
    let suspects: [fn(char) -> bool; 3] = [is_odd_space, is_curly_quote, |c| is_odd_space(c) || is_curly_quote(c)];
    // A kind of character is the cause if the text parses once all such characters are replaced.
    let is_cause = suspects.into_iter().find(|&is_suspect| {
        let mut plain = String::with_capacity(text.len());
        for character in text.chars() {
            match plain_form(character) {
                Some(form) if is_suspect(character) => plain.push_str(form),
                _ => plain.push(character),
            }
        }
        plain != text && parses(&plain)
    })?;
    // A parser notices a mistake on its line, or soon after that line.
    let index = lines.iter().take(line).rposition(|line| line.contains(is_cause));
    let index = index.or_else(|| lines.iter().position(|line| line.contains(is_cause)))?;
    let character = lines[index].chars().find(|&character| is_cause(character))?;
    Some(error(index, if is_odd_space(character) { ODD_SPACE } else { CURLY_QUOTE }))
}

/// Whether the text is digits with commas between them, such as `0,5` or `4,096`.
pub fn is_number_with_comma(text: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.contains(',') && text.trim().trim_start_matches('-').split(',').all(is_digits)
}

fn is_fence(line: &str) -> bool {
    line.starts_with("```") || line.starts_with("~~~")
}

fn is_odd_space(character: char) -> bool {
    matches!(plain_form(character), Some(" " | ""))
}

fn is_curly_quote(character: char) -> bool {
    matches!(plain_form(character), Some("'" | "\""))
}

/// Why the search for mistakes in a YAML text stopped.
enum YamlProblem {
    /// The text is not valid YAML.
    Syntax { line: usize },
    /// The text is valid YAML, but does not mean what its writer intended.
    Misreading(SettingsSyntaxError),
}

/// A list or a map that the parser has entered and not yet left.
enum OpenYamlCollection {
    List,
    /// `key` is the key of the value that comes next, with its line. It is `None` if a key comes next.
    Map {
        key: Option<(String, usize)>,
    },
}

fn find_misreading(text: &str) -> Result<(), YamlProblem> {
    let mut levels: Vec<OpenYamlCollection> = Vec::new();
    for step in Parser::new_from_str(text) {
        let (event, span) = step.map_err(|error| YamlProblem::Syntax { line: error.marker().line() })?;
        let mut scalar_text = String::new();
        match event {
            Event::SequenceStart { .. } | Event::MappingStart { .. } if levels.len() == MAX_DEPTH => return Ok(()),
            Event::SequenceStart { .. } => {
                levels.push(OpenYamlCollection::List);
                continue;
            }
            Event::MappingStart { .. } => {
                levels.push(OpenYamlCollection::Map { key: None });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                levels.pop();
            }
            Event::Alias { .. } => {}
            Event::Scalar { value, style, .. } => {
                if let (ScalarStyle::Plain { .. }, Some(range)) = (style, span.byte_range()) {
                    // The parser reports a missing value as `~`.
                    let is_blank = value == "~" && text.get(range.clone()) != Some("~");
                    if is_blank {
                        check_blank(text, &levels).map_err(YamlProblem::Misreading)?;
                    } else if let Err(message) = check_plain(&value, text.get(range.end..).unwrap_or_default(), &levels)
                    {
                        return Err(YamlProblem::Misreading(SettingsSyntaxError {
                            line: span.end.line(),
                            message: message.into(),
                        }));
                    }
                }
                scalar_text = value.into_owned();
            }
            _ => continue,
        }
        // A node has ended, so a map goes on from its key to its value, or from its value to the next key.
        if let Some(OpenYamlCollection::Map { key }) = levels.last_mut() {
            *key = key.is_none().then(|| (scalar_text, span.start.line()));
        }
    }
    Ok(())
}

/// Returns the keys that lead to the next value, outermost first.
fn keys(levels: &[OpenYamlCollection]) -> impl DoubleEndedIterator<Item = &str> {
    levels.iter().filter_map(|level| match level {
        OpenYamlCollection::Map { key: Some((key, _)) } => Some(key.as_str()),
        _ => None,
    })
}

/// Checks a scalar that has no quotes. `rest` is the text that follows it in the file.
fn check_plain(value: &str, rest: &str, levels: &[OpenYamlCollection]) -> Result<(), &'static str> {
    let is_key = matches!(levels.last(), Some(OpenYamlCollection::Map { key: None }));
    let is_map_value = matches!(levels.last(), Some(OpenYamlCollection::Map { key: Some(_) }));
    let key = keys(levels).next_back().unwrap_or_default();

    // Between two words of a value, an odd space is intended. Anywhere else, it has replaced a space that YAML needs.
    let mut pairs = value.chars().zip(value.chars().skip(1));
    let touches_syntax = pairs.any(|(left, right)| {
        (is_odd_space(right) && matches!(left, ':' | '-' | ' ')) || (is_odd_space(left) && right == '#')
    });
    let is_at_edge = value.starts_with(is_odd_space) || value.ends_with(is_odd_space);
    if touches_syntax || is_at_edge || (is_key && value.contains(is_odd_space)) {
        return Err(ODD_SPACE);
    }
    if let Some(quoted) = value.strip_prefix(is_curly_quote)
        && (quoted.ends_with(is_curly_quote) || !quoted.contains(is_curly_quote))
    {
        return Err(CURLY_QUOTE);
    }
    if value.starts_with(|character| plain_form(character) == Some("-")) {
        return Err(LONG_DASH);
    }
    if is_key {
        return if rest.trim_start().starts_with([',', '}']) { Err(NO_COLON) } else { Ok(()) };
    }
    if let Some(comment) = rest.strip_prefix(" #") {
        let is_text = TEXT_KEYS.contains(&key);
        let is_cut = if comment.starts_with(|character: char| !character.is_whitespace()) {
            is_text || value.contains(' ')
        } else {
            is_text && !value.ends_with(['.', '!', '?'])
        };
        if is_cut {
            return Err(CUT_BY_COMMENT);
        }
    }
    if is_map_value && is_number_with_comma(value) && keys(levels).any(|key| key == "extra_body") {
        return Err(COMMA_IN_NUMBER);
    }
    if value == "~" && is_map_value && FOLDER_KEYS.contains(&key) {
        return Err("a bare `~` is YAML for no value; write `~/` for the home folder, or remove the key");
    }
    Ok(())
}

/// Checks a key that has no value, which could mean "none" as well as "the default".
fn check_blank(text: &str, levels: &[OpenYamlCollection]) -> Result<(), SettingsSyntaxError> {
    let Some(OpenYamlCollection::Map { key: Some((key, line)) }) = levels.last() else { return Ok(()) };
    let parent = keys(levels).nth_back(1);
    // An MCP server's `tools` is a filter: an empty list keeps no tool, and no list keeps every tool.
    let is_agents_tools = key == "tools" && !keys(levels).any(|key| key == "mcp_servers");
    // The reader of `interrupt_on` refuses a blank itself, and lists the values that it takes.
    if MAY_BE_BLANK.contains(&key.as_str()) || is_agents_tools || parent == Some("interrupt_on") {
        return Ok(());
    }
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let name = key.split([' ', ':', '=']).next().unwrap_or_default().escape_debug();
    let message = if source.contains(": #") {
        format!("`{name}` has no value, since `#` begins a comment; put the value in quotes, or remove the key")
    } else {
        format!(
            "`{name}` is empty; give it a value (`[]` is an empty list, `{{}}` an empty map), or remove it for its default"
        )
    };
    Err(SettingsSyntaxError { line: *line, message })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, cause) in [
            ("system_prompt: Work on ticket #12 and never delete files.", "`#` begins a comment"),
            ("system_prompt: Count the # of files.", "`#` begins a comment"),
            ("system_prompt: #1 rule is brevity", "`#` begins a comment"),
            ("subagents: [{description: Reads, writes and lists}]", "text that holds a comma"),
            ("model: {extra_body: {temperature: 0,5}}", "a point and no comma"),
            ("model: {extra_body: {temperature:0.5}}", "a space after each colon"),
            ("extra_body: {a: [1]}\ncatalog:", "`catalog` is empty"),
            ("model:\n  extra_body:\n    temperature: 0,5", "a number holds a comma"),
            ("mcp_servers:\n  git:\n    tools:", "`tools` is empty"),
            ("workspace: ~", "write `~/`"),
            ("model:\u{a0}openai:m", "no-break space"),
            ("model: \u{a0}openai:m", "no-break space"),
            ("sandbox:\n\u{a0}\u{a0}shell: false", "no-break space"),
            ("auto_approve\u{200b}: false", "cannot be seen"),
            ("skills:\n  -\u{a0}a", "no-break space"),
            ("system_prompt: \u{201c}Be brief.\u{201d}", "curly"),
            ("system_prompt: \u{201c}Rule: be brief.\u{201d}", "curly"),
            ("system_prompt: \"Be brief.\u{201d}", "curly"),
            ("tools: [\u{2018}a\u{2019}]", "curly"),
            ("skills:\n  \u{2013} a", "typographic dash"),
            ("```", "Markdown fence"),
        ] {
            let text = format!("name: a\n{text}\n");
            let error = check_yaml(&text).expect_err(&text);
            assert!(error.message.contains(cause) && error.line == text.lines().count(), "{text}{error}");
        }
    }

    #[test]
    fn what_has_one_meaning_stays_as_it_is() {
        for text in [
            "system_prompt: 'Ticket #12: \u{201c}a\u{a0}b\u{201d}'",
            "system_prompt: |\n  # Rules\n  ```sh\n  ls #1\n  ```\n",
            "system_prompt: Write C# well. # A comment.",
            "description: Finds sources  # a comment",
            "description: \u{201c}Atlas\u{201d} isn\u{2019}t 5\u{a0}km away",
            "sandbox: {timeout: 5} #seconds\nlimits:\n  max_steps: 5 #steps",
            "skills:\ntools:\ncatalog: null\nmemory: ~",
            "env: {GPUS: '0,1'}\nports: [80,443]",
            r#"{"name":"a","catalog":null,"n":1}"#,
            "description: Use when: asked",
        ] {
            assert_eq!(check_yaml(text).as_deref(), Ok(text));
        }
    }

    #[test]
    fn a_fence_around_the_file_is_blanked_and_the_lines_keep_their_numbers() {
        assert_eq!(check_yaml("\n```yaml\nname: a\n```\n").unwrap(), "\n\nname: a\n\n");
        assert_eq!(check_yaml("Here it is:\n\n```yaml\nname: a\n```\n").unwrap_err().line, 3);
    }
}
